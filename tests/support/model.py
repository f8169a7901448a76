"""A scripted OpenAI-compatible server on loopback."""

import contextlib
import json
import re
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DEFAULTS = {
    "critique": {"findings": []},
    "revision": {"edits": [], "declined": "nothing is scripted"},
    "verdict": {"upheld": True, "reason": "it stands"},
}


@dataclass
class Request:
    body: dict
    headers: dict
    path: str = ""

    @property
    def messages(self):
        return self.body.get("messages") or self.body["input"]

    @property
    def limit(self):
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        return next((self.body[name] for name in names if name in self.body), 10**6)

    @property
    def tokens(self):
        return sum(len(str(message.get("content", ""))) for message in self.messages) // 4

    @property
    def system(self):
        return self.messages[0]["content"]

    @property
    def user(self):
        return self.messages[1]["content"]

    @property
    def role(self):
        return (
            "critique"
            if '"findings"' in self.system
            else "revision"
            if '"edits"' in self.system
            else "verdict"
        )

    @property
    def symbols(self):
        return re.findall(r"^Unit (\S+)", self.user, re.MULTILINE)


@dataclass
class Http:
    """A whole HTTP answer, in place of a model's words."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)


@dataclass
class Wire:
    """A function that is given the connection, to misbehave on it."""

    handle: object


@dataclass
class Events:
    """A stream. An event is a dict, or text to send as it is. `pause` is the seconds before each."""

    events: list
    pause: float = 0


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def pieces(text, size=40):
    return [text[at : at + size] for at in range(0, len(text), size)]


def streamed(content, finish="stop", usage=None, before=(), pause=0):
    """`before` are the events that come before the content."""
    last = [{"choices": [], "usage": usage}] if usage else []
    words = [chunk(content=piece) for piece in pieces(content)]
    return Events([chunk(role="assistant"), *before, *words, chunk(finish), *last, "data: [DONE]\n\n"], pause)


def completion(content, finish="stop", usage=None, **message):
    """One JSON body, as from a server that ignores `stream`."""
    choice = {
        "index": 0,
        "finish_reason": finish,
        "message": {"role": "assistant", "content": content, **message},
    }
    return Http(200, {"choices": [choice], "usage": usage})


def error(status, message, code=None, headers=None):
    return Http(status, {"error": {"message": message, "code": code}}, headers or {})


def claim(symbol, quote, **fields):
    """One finding, with only the fields of the contract."""
    usual = {"line": 1, "category": "logic", "severity": "major", "confidence": 0.9, "message": "It is wrong"}
    return {"symbol": symbol, "quote": quote, **usual, "suggestion": "Mend it", "witness": None, **fields}


def revision(*pairs, **fields):
    return {
        "edits": [{"quote": quote, "replacement": new} for quote, new in pairs],
        "declined": None,
        **fields,
    }


class ScriptedModel:
    """A reply is a dict, a string, `Events`, an `Http`, a `Wire`, or a function from the `Request` to one."""

    def __init__(self, tls=None):
        self.requests = []
        self.most_at_once = 0
        self._at_once = 0
        self._scripts = defaultdict(list)
        self._gates = {}
        self._changed = threading.Condition()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def environment(self):
        return {"REFLECT_MODEL": "scripted", "REFLECT_BASE_URL": self.url}

    def on(self, role, *replies):
        """Replies in turn. The last one repeats."""
        self._scripts[role] = list(replies)

    def flags(self, *claims):
        """A critic that makes each claim whenever it is shown that unit with the quote in it."""

        def critique(request):
            return {
                "findings": [
                    c for c in claims if c["symbol"] in request.symbols and c["quote"] in request.user
                ]
            }

        self.on("critique", critique)

    def yields_to_runs(self):
        """A second opinion that gives a claim up when a run speaks against it."""
        against = ("passes, and runs the flagged lines", "expects a result with which a passing test")
        self.on("verdict", lambda r: {"reason": "It ran.", "upheld": not any(s in r.user for s in against)})

    def asked(self, role):
        return [request for request in self.requests if request.role == role]

    def hold(self, role):
        """Requests of a role wait, after they are recorded, until the returned event is set."""
        self._gates[role] = threading.Event()
        return self._gates[role]

    def wait_for(self, role, count=1, timeout=60):
        with self._changed:
            assert self._changed.wait_for(lambda: len(self.asked(role)) >= count, timeout), (
                f"no {role} request"
            )

    def close(self):
        for gate in self._gates.values():
            gate.set()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request):
        with self._changed:
            self.requests.append(request)
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
            script = self._scripts[request.role] or [DEFAULTS[request.role]]
            reply = script.pop(0) if len(script) > 1 else script[0]
            # A test that has seen this request may set another gate at once, for later ones.
            gate = self._gates.get(request.role)
            self._changed.notify_all()
        try:
            if gate:
                gate.wait(120)
            reply = reply(request) if callable(reply) else reply
        finally:
            with self._changed:
                self._at_once -= 1
        if isinstance(reply, Events | Http | Wire):
            return reply
        text = reply if isinstance(reply, str) else json.dumps(reply)
        limit = request.limit
        usage = {"prompt_tokens": request.tokens, "completion_tokens": min(limit, len(text) // 4 + 1)}
        send = streamed if request.body.get("stream") else completion
        return send(text[: 4 * limit], "length" if len(text) > 4 * limit else "stop", usage)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """A client that hangs up is ordinary here."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.model.answer(Request(body, headers, self.path))
        with contextlib.suppress(OSError):
            if isinstance(reply, Wire):
                reply.handle(self)
                return
            if isinstance(reply, Events):
                self._stream(reply)
                return
            data = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
            self.send_response(reply.status)
            for name, value in {
                "content-type": "application/json",
                "content-length": len(data),
                **reply.headers,
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def _stream(self, reply):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream; charset=utf-8")
        self.end_headers()
        texts = [e if isinstance(e, str) else f"data: {json.dumps(e)}\n\n" for e in reply.events]
        for text in texts if reply.pause else ["".join(texts)]:
            time.sleep(reply.pause)
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
