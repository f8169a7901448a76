"""Reads what any provider answers into one shape: a completion, or an error reply.

It may come from Chat Completions, Responses or Messages, whole or as a stream.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from reflect_lsp.model.budget import TokenCounts
from reflect_lsp.settings.files import lookup

UNREACHED, BROKEN_OFF, SILENT, UNMARKED_STREAM = range(4)
"""These stand in for an HTTP status when no answer came that could be read."""
OVERLOADED = (429, 502, 503, 504, 529)

_LONGEST_TEXT = 1000
_GROWING = ("content", "reasoning_content", "reasoning", "refusal", "text", "summary")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# A reason that is not listed is a failure, so a provider's new word for one never reads as an answer.
_ENDINGS = {
    "finished": r"|stop|stop_sequence|eos|eos_token|end|end_turn|completed?",
    "length": r"length|model_length|max_(output_)?tokens|model_context_window_exceeded",
    "refused": r"content_filter.*|refusal|safety|recitation|prohibited_content|blocklist|guardrail.*",
}
_TOO_LONG = (
    r"context.?(length|size|window|limit)|maximum (context|model length)|max_model_len|too many tokens"
    r"|token limit|(prompt|input|request|message).{0,40}(too large|too long|exceed)|reduce the length"
)
_ONLY_REPLY_LIMIT = r"^\W*max_\w*tokens\b(?!.*context)"
_BAD_KEY = r"(valid|incorrect|expired|missing) (api|subscription).key|api.key (is )?((not |in)valid|expired)"
_NO_QUOTA = r"insufficient.(quota|balance|credits)|credit balance|\blimit: 0\b(?!\.\d)"
_FILTERED = r"content.?(filter|policy|management)|moderation|flagged|invalid_prompt"


@dataclass(frozen=True)
class Completion:
    message: dict[str, Any]
    """It goes back in a later turn. Its `content` is text."""
    tokens: TokenCounts
    reason: str = ""
    """The provider says why the model stopped, in a word of its own."""
    reasoning: str = ""
    refusal: str = ""

    @classmethod
    def of_text(cls, text: str, tokens: TokenCounts, reason: str = "") -> "Completion":
        return cls({"role": "assistant", "content": _text(text)}, tokens, reason)

    @property
    def content(self) -> str:
        return str(self.message["content"])

    @property
    def ending(self) -> str:
        return "refused" if self.refusal else _ending_of(self.reason)


@dataclass(frozen=True)
class ErrorReply:
    """A server gives this in place of a completion."""

    status: int
    """An error inside a 200 has the HTTP status that it stands for, or 200 if it stands for none."""
    text: str
    retry_after: float = 0
    tokens: TokenCounts = field(default_factory=TokenCounts)

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text, re.IGNORECASE))

    @property
    def cause(self) -> Literal["key", "quota", "filter", "length", "other"]:
        status, says = self.status, self.says
        # Gemini answers a wrong key with 400.
        if status == 401 or (status in (400, 403) and says(_BAD_KEY)):
            return "key"
        if status == 402 or says(_NO_QUOTA):
            return "quota"
        if status in (200, 400, 403) and says(_FILTERED):
            return "filter"
        # One request that is over the allowance for a minute never fits, however long it waits.
        if status == 413 or (status == 429 and says("request too large")):
            return "length"
        is_too_long = status not in (UNREACHED, 403, 429) and says(_TOO_LONG) and not says(_ONLY_REPLY_LIMIT)
        return "length" if is_too_long else "other"


def _ending_of(reason: str) -> str:
    return next((name for name, words in _ENDINGS.items() if re.fullmatch(words, reason.lower())), "failed")


def parsed(text: str | bytes) -> Any:
    """Returns None for what is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def tokens_of(body: Any) -> TokenCounts:
    usage = lookup(body, "usage")
    tables = usage, lookup(usage, "prompt_tokens_details"), lookup(usage, "input_tokens_details")

    def count(*names: str) -> int:
        values = (lookup(table, name) for table in tables for name in names)
        return max((value for value in values if type(value) is int and 0 < value < 10**9), default=0)

    # Anthropic counts what its cache read and stored beside the input, and the others within it.
    beside = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
    read = count("prompt_tokens") or count("input_tokens") + sum(beside)
    # Gemini bills thinking, and counts it only in the total.
    wrote = max(count("completion_tokens", "output_tokens"), count("total_tokens") - read if read else 0)
    reads = beside[0] or count("cached_tokens", "prompt_cache_hit_tokens", "cached_input_tokens")
    writes = beside[1] or count("cache_write_tokens", "cache_write_input_tokens")
    return TokenCounts(read, wrote, min(reads, read), max(0, min(writes, read - reads)))


def completion_of(body: Any) -> Completion | None:
    if isinstance(lookup(body, "output"), list):
        return _from_responses(body)
    if lookup(body, "type") == "message":
        reason = str(body.get("stop_reason") or "no reason")
        return Completion.of_text(_text(body.get("content")), tokens_of(body), reason)
    choice = _first_choice(body)
    message = lookup(choice, "message")
    if not isinstance(message, dict):
        return None
    content = message.get("content")
    kept = {name: value for name, value in message.items() if value not in (None, "", [], {})}
    return Completion(
        _plain({**kept, "role": "assistant", "content": _text(content)}),
        tokens_of(body),
        str(choice.get("finish_reason") or ""),
        _text(message.get("reasoning_content")) or _text(message.get("reasoning")),
        str(message.get("refusal") or "") or _refusal(content),
    )


def _from_responses(body: Any) -> Completion:
    items = [item for item in body["output"] if isinstance(item, dict)]
    said = [item.get("content") for item in items if item.get("type") == "message"]
    # Nothing is stored at the server, so reasoning can go back only with its encrypted content.
    kept = [item for item in items if item.get("type") == "message" or item.get("encrypted_content")]
    message = {"role": "assistant", "content": "\n".join(map(_text, said)), "output": kept}
    reason = lookup(body, "incomplete_details", "reason") or lookup(body, "status") or "no status"
    return Completion(_plain(message), tokens_of(body), str(reason), refusal="".join(map(_refusal, said)))


def error_words(body: Any) -> str:
    """Returns what the body of an HTTP error says, or nothing if it has no known shape."""
    error = _error(body) or body
    parts = [error, *(lookup(error, name) for name in ("message", "detail", "param"))]
    # OpenRouter's own message is "Provider returned error", and the provider's is in `raw`.
    parts += [lookup(error, "code") or lookup(error, "type"), lookup(error, "metadata", "raw")]
    return " ".join(part for part in parts if isinstance(part, str))[:_LONGEST_TEXT]


def error_inside(body: Any) -> ErrorReply | None:
    """Reads an error inside a 200, which is how a gateway reports one once it has sent its headers."""
    if not (error := _error(body)):
        return None
    code = str(lookup(error, "code"))
    kind = f"{code} {lookup(error, 'type')}"
    status = 429 if "rate_limit" in kind else 503 if re.search("overloaded|server_error", kind) else 200
    text = error_words(body) or "an error with no message"
    return ErrorReply(int(code) if re.fullmatch(r"[45]\d\d", code) else status, text, tokens=tokens_of(body))


def _error(body: Any) -> Any:
    # Gemini wraps its error in a list, and OpenRouter may put one in the choice.
    body = body[0] if isinstance(body, list) and body else body
    return lookup(body, "error") or _first_choice(body).get("error")


def delta_text(event: Any) -> str:
    """Returns what an event of the Messages API adds to the answer or to the reasoning."""
    return "".join(_text(lookup(event, "delta", name)) for name in ("text", "thinking", "partial_json"))


class Stream:
    """Puts a stream's events together into the body that the server would have sent whole."""

    def __init__(self) -> None:
        self._message: dict[str, Any] = {}
        self._choice: dict[str, Any] = {"message": self._message}
        self.body: Any = {"choices": [self._choice]}
        self.has_ended = False

    def add(self, event: Any) -> int:
        """Returns the number of characters that the event brings."""
        if not isinstance(event, dict):
            return 0
        kind, choice = event.get("type"), _first_choice(event)
        if kind in _LAST_EVENTS:
            self.body, self.has_ended = event.get("response"), True
        elif error := event.get("error") or choice.get("error") or (kind == "error" and event):
            self.body, self.has_ended = {"error": error}, True
        elif isinstance(self.body, dict):
            # Messages gives some counts at the start and others at the end.
            _merge(self.body, {"usage": event.get("usage") or lookup(event, "message", "usage")})
        reason = choice.get("finish_reason") or lookup(event, "delta", "stop_reason")
        # A gateway may add a `stop` of its own after the reason that counts.
        if reason and _ending_of(self._choice.get("finish_reason", "")) == "finished":
            self._choice["finish_reason"], self.has_ended = str(reason), True
        delta = choice.get("delta")
        if kind == "content_block_delta":
            answer = lookup(event, "delta", "text")
            delta = {"content": answer} if answer else {"reasoning": delta_text(event)}
        if not isinstance(delta, dict):
            return len(_text(event.get("delta")))
        delta = {**delta, "content": _text(delta.get("content"))}
        _merge(self._message, delta)
        return len(delta["content"] + _text(delta.get("reasoning_content") or delta.get("reasoning")))

    def cut_off(self) -> None:
        self._choice["finish_reason"], self.has_ended = "length", True


def _merge(whole: dict[str, Any], delta: dict[str, Any]) -> None:
    """Joins only the texts that grow, since each piece may repeat a `role` or a `format`."""
    for name, value in delta.items():
        held = whole.get(name)
        if name in _GROWING and isinstance(held, str) and isinstance(value, str):
            whole[name] = held + value
        elif isinstance(held, dict) and isinstance(value, dict):
            _merge(held, value)
        elif isinstance(held, list) and isinstance(value, list):
            for piece in value:
                if held and _continues(held[-1], piece):
                    _merge(held[-1], piece)
                else:
                    held.append(piece)
        elif value:
            whole[name] = value
        elif value is not None:
            whole.setdefault(name, value)


def _continues(block: Any, piece: Any) -> bool:
    """OpenRouter sends a block of `reasoning_details` in pieces, with its signature last."""
    if not (isinstance(block, dict) and isinstance(piece, dict)) or "data" in piece:
        return False
    return all(block.get(name) == piece.get(name) for name in ("type", "index"))


def _first_choice(body: Any) -> dict[str, Any]:
    choices = body.get("choices") if isinstance(body, dict) else None
    return choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}


def _text(content: Any) -> str:
    """Content is text or a list of parts, of which some hold reasoning."""
    if isinstance(content, list):
        parts = [part for part in content if lookup(part, "type") in (None, "text", "output_text")]
        content = "".join(text for part in parts if isinstance(text := lookup(part, "text"), str))
    return content.encode(errors="replace").decode() if isinstance(content, str) else ""


def _refusal(content: Any) -> str:
    parts = content if isinstance(content, list) else []
    return "".join(str(lookup(part, "refusal")) for part in parts if lookup(part, "type") == "refusal")


def _plain(message: dict[str, Any]) -> dict[str, Any]:
    """Removes any lone surrogate or NaN, which could not be sent again."""
    text = json.dumps(message, ensure_ascii=False).encode(errors="replace")
    return dict(json.loads(text, parse_constant=lambda _: None))
