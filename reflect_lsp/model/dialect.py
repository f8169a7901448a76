"""Which request fields an endpoint accepts, learned from its refusals."""

import re
from dataclasses import dataclass, replace
from typing import Any

_TOO_LONG = re.compile(
    r"context.?(length|size|window|limit)|maximum context|too long|too many tokens|token limit"
    r"|(prompt|input|request).{0,30}(too large|exceed)|reduce the length",
    re.IGNORECASE,
)
_FORMATS = ("json_schema", "json_object", "plain")
_LIMITS = ("max_tokens", "max_completion_tokens", "none")
_SHORTEST_CEILING = 512


@dataclass(frozen=True)
class Dialect:
    format: str = _FORMATS[0]
    temperature: bool = True
    limit: str = _LIMITS[0]
    ceiling: int = 1_000_000
    """The largest reply limit to ask for."""

    def fields(
        self, role: str, schema: dict[str, Any], reply_tokens: int, temperature: float
    ) -> dict[str, Any]:
        found: dict[str, Any] = {"temperature": temperature} if self.temperature else {}
        if self.limit != "none":
            found[self.limit] = min(reply_tokens, self.ceiling)
        if self.format == "json_schema":
            named = {"name": role, "strict": True, "schema": schema}
            found["response_format"] = {"type": "json_schema", "json_schema": named}
        elif self.format == "json_object":
            found["response_format"] = {"type": "json_object"}
        return found

    def stepped_down(self, complaint: str, reply_tokens: int) -> "Dialect | None":
        """What to try after a rejected request, or None when no change of fields can help."""
        names_limit = self.limit != "none" and self.limit in complaint
        asked = min(reply_tokens, self.ceiling)
        if names_limit and re.search(r"too large|less than|at most|<=|exceed", complaint):
            return replace(self, ceiling=asked // 2) if asked // 2 >= _SHORTEST_CEILING else None
        if is_too_long(complaint):
            return None
        if self.temperature and "temperature" in complaint.lower():
            return replace(self, temperature=False)
        if names_limit:
            return replace(self, limit=_LIMITS[_LIMITS.index(self.limit) + 1])
        # Servers that lack a format often do not say so.
        if self.format != "plain":
            return replace(self, format=_FORMATS[_FORMATS.index(self.format) + 1])
        return None


def is_too_long(complaint: str) -> bool:
    return bool(_TOO_LONG.search(complaint))


def was_cut(prompt: str, reported_tokens: int) -> bool:
    """Ollama cuts a prompt to its window without a word, and only `usage` shows it.

    A low count alone proves nothing, since some servers leave out a cached prefix. No tokenizer
    averages seven characters a token on code, and a count at a power of two is a full window.
    """
    characters = len(" ".join(prompt.split()))
    fills_window = any(0.99 * 2**power <= reported_tokens <= 2**power for power in range(8, 21))
    return reported_tokens * 5 < characters if fills_window else 1000 < reported_tokens < characters / 7
