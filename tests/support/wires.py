"""Replies in the forms of Anthropic's Messages API and OpenAI's Responses API, for a `ScriptedModel`."""

import json
import uuid
from contextlib import closing
from dataclasses import replace

import pytest

from tests.support.model import DEFAULTS, Events, Http, ScriptedModel, pieces


def _named(events):
    return Events([f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events])


def message(said, tool=None, stop=None, before=(), **usage):
    """Text, or the input of a call of `tool`. `before` are the events that come before it."""
    text, identity = said if isinstance(said, str) else json.dumps(said), uuid.uuid4().hex
    if tool:
        block = {"type": "tool_use", "id": f"toolu_{identity}", "name": tool, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": text}]
    else:
        block = {"type": "text", "text": ""}
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(text)]
    start = {
        "id": f"msg_{identity}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [],
    }
    ending = {"stop_reason": stop or ("tool_use" if tool else "end_turn")}
    return _named(
        [
            {
                "type": "message_start",
                "message": start | {"usage": {"input_tokens": 10, "output_tokens": 1, **usage}},
            },
            *before,
            {"type": "content_block_start", "index": 0, "content_block": block},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 50}},
            {"type": "message_stop"},
        ]
    )


def response(said, tool=None):
    text = said if isinstance(said, str) else json.dumps(said)
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    call = {"type": "custom_tool_call", "call_id": "call_1", "name": tool, "input": text}
    usage = {"input_tokens": 10, "output_tokens": 50, "total_tokens": 60}
    return _named(
        [
            {"type": "response.created", "response": {"id": "resp_1"}},
            {"type": "response.output_item.done", "item": call if tool else item},
            {"type": "response.completed", "response": {"id": "resp_1", "usage": usage}},
        ]
    )


def refusal(status, kind, words):
    return Http(status, {"type": "error", "error": {"type": kind, "message": words}})


def _text(content):
    return content if isinstance(content, str) else "\n".join(block.get("text", "") for block in content)


class NativeModel(ScriptedModel):
    """Scripts read a request as if it were a chat completion, with what was really sent in `body["sent"]`.

    A reply that is a dict or a string goes back in the form that the request asks for.
    """

    def on(self, role, *replies):
        def wrapped(reply):
            def answer(request):
                said = reply(request) if callable(reply) else reply
                if not isinstance(said, dict | str):
                    return said
                if "input" in request.body["sent"]:
                    return response(said)
                tools = [tool["name"] for tool in request.body["sent"].get("tools", [])]
                return message(said, "StructuredOutput" if "StructuredOutput" in tools else None)

            return answer

        super().on(role, *map(wrapped, replies))

    def answer(self, request):
        sent = request.body
        said = [item for item in sent.get("messages") or sent["input"] if "content" in item]
        system = [sent.get("system", ""), *(item["content"] for item in said if item["role"] == "developer")]
        messages = [{"role": "system", "content": "\n".join(map(_text, system))}]
        messages += [
            {"role": item["role"], "content": _text(item["content"])}
            for item in said
            if item["role"] in ("user", "assistant")
        ]
        return super().answer(replace(request, body={"messages": messages, "sent": sent}))


@pytest.fixture
def native():
    """A server that upholds every claim. Nothing names it."""
    with closing(NativeModel()) as server:
        server.address = server.url.removesuffix("/v1")
        for role, reply in DEFAULTS.items():
            server.on(role, reply)
        yield server
