"""One reply in one shape, whether it came from Chat Completions, Responses or Messages, whole or as a stream."""

import json
from dataclasses import replace
from typing import Any

from reflect_lsp.model.conversation import Tokens
from reflect_lsp.model.provider import Completion, ending_of
from reflect_lsp.settings.tables import lookup

_GROWING = ("content", "reasoning_content", "reasoning", "refusal", "text", "summary")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def parsed(text: str | bytes) -> Any:
    """None for what is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def tokens_of(body: Any) -> Tokens:
    def count(*paths: str) -> int:
        values = [lookup(body, "usage", *path.split(".")) for path in paths]
        return max((value for value in values if type(value) is int and 0 < value < 10**9), default=0)

    # Anthropic counts what its cache read and stored beside the input, and the others within it.
    beside = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
    read = count("prompt_tokens") or count("input_tokens") + sum(beside)
    # Gemini bills thinking, and counts it only in the total.
    wrote = max(count("completion_tokens", "output_tokens"), count("total_tokens") - read if read else 0)
    reads = beside[0] or count(*_details("cached_tokens"), "prompt_cache_hit_tokens", "cached_input_tokens")
    writes = beside[1] or count(*_details("cache_write_tokens"), "cache_write_input_tokens")
    return Tokens(read, wrote, min(reads, read), max(0, min(writes, read - reads)))


def _details(name: str) -> tuple[str, str]:
    return f"prompt_tokens_details.{name}", f"input_tokens_details.{name}"


def completion_of(body: Any) -> Completion | None:
    if isinstance(lookup(body, "output"), list):
        return _from_responses(body)
    if lookup(body, "type") == "message":
        said = Completion.of_text(_text(body.get("content")), tokens_of(body))
        return replace(said, reason=str(body.get("stop_reason") or "no reason"))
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


def delta_text(event: Any) -> str:
    """What an event of the Messages API adds to the answer or to the reasoning."""
    return "".join(_text(lookup(event, "delta", name)) for name in ("text", "thinking", "partial_json"))


class Stream:
    """Puts a stream's events together into the body that the server would have sent whole."""

    def __init__(self) -> None:
        self.characters = 0
        self._message: dict[str, Any] = {}
        self._choice: dict[str, Any] = {"message": self._message}
        self.body: Any = {"choices": [self._choice]}
        self.has_ended = False

    def add(self, event: Any) -> int:
        """The number of characters that the event brings."""
        if not isinstance(event, dict):
            return 0
        kind, choice = event.get("type"), _first_choice(event)
        if kind in _LAST_EVENTS:
            self.body, self.has_ended = event.get("response"), True
        elif error := event if kind == "error" else event.get("error") or choice.get("error"):
            self.body, self.has_ended = {"error": error}, True
        elif isinstance(self.body, dict):
            # Messages gives some counts at the start and others at the end.
            usage = event.get("usage") or lookup(event, "message", "usage")
            _merge(self.body, {"usage": usage})
        reason = choice.get("finish_reason") or lookup(event, "delta", "stop_reason")
        # A gateway may add a `stop` of its own after the reason that counts.
        if reason and ending_of(self._choice.get("finish_reason", "")) == "finished":
            self._choice["finish_reason"], self.has_ended = str(reason), True
        delta = choice.get("delta")
        if kind == "content_block_delta":
            answer = lookup(event, "delta", "text")
            delta = {"content": answer} if answer else {"reasoning": delta_text(event)}
        if isinstance(delta, dict):
            delta = {**delta, "content": _text(delta.get("content"))}
            _merge(self._message, delta)
            added = len(delta["content"] + _text(delta.get("reasoning_content") or delta.get("reasoning")))
        else:
            added = len(_text(event.get("delta")))
        self.characters += added
        return added

    def cut_off(self) -> None:
        self._choice["finish_reason"], self.has_ended = "length", True


def _merge(whole: dict[str, Any], delta: dict[str, Any]) -> None:
    """The SDK's own merging joins every string, so it spoils a `role` or `format` that each piece repeats."""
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
    """Without a lone surrogate or a NaN, which could not be sent again."""
    text = json.dumps(message, ensure_ascii=False).encode(errors="replace")
    return dict(json.loads(text, parse_constant=lambda _: None))
