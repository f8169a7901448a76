"""What a server says when it gives no completion, and what kind of trouble that is."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any

from reflect_lsp.model.conversation import Tokens
from reflect_lsp.settings.tables import lookup

UNREACHED = 0
"""The status when no HTTP answer came."""

_LONGEST_TEXT = 1000
_TOO_LONG = (
    r"context.?(length|size|window|limit)|maximum (context|model length)|max_model_len|too many tokens"
    r"|token limit|(prompt|input|request|message).{0,40}(too large|too long|exceed)|reduce the length"
)
_BAD_KEY = (
    r"(valid|incorrect|expired|missing) (api|subscription).key|api.key (is )?(not valid|invalid|expired)"
)
_NO_QUOTA = r"insufficient.(quota|balance|credits)|credit balance|\blimit: 0\b(?!\.\d)"
_FILTERED = r"content.?(filter|policy|management)|moderation|flagged|invalid_prompt"


@dataclass(frozen=True)
class Complaint:
    status: int
    """The HTTP status, or the one that an error inside a 200 stands for. 200 when it stands for none."""
    text: str
    retry_after: float = 0
    is_broken_stream: bool = False
    tokens: Tokens = field(default_factory=Tokens)
    """What the try cost all the same."""

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text, re.IGNORECASE))

    @property
    def is_too_long(self) -> bool:
        if self.status == 429:
            # One request that is over the allowance for a minute never fits, however long it waits.
            return self.says("request too large")
        return self.status == 413 or (self.status not in (UNREACHED, 401, 403) and self.says(_TOO_LONG))

    @property
    def is_bad_key(self) -> bool:
        """Gemini answers a wrong key with 400."""
        return self.status == 401 or (self.status in (400, 403) and self.says(_BAD_KEY))

    @property
    def is_out_of_quota(self) -> bool:
        return self.status == 402 or self.says(_NO_QUOTA)

    @property
    def affordable_tokens(self) -> int:
        """OpenRouter refuses a reply limit that the credit left could not pay for, and names one that it could."""
        found = re.search(r"fewer max_tokens.*can only afford (\d{1,9})", self.text)
        return int(found[1]) if found else 0

    @property
    def is_filtered(self) -> bool:
        return self.status in (200, 400, 403) and self.says(_FILTERED)

    @property
    def is_overload(self) -> bool:
        return self.status in (429, 502, 503, 504, 529)

    @property
    def may_pass(self) -> bool:
        return self.status in (UNREACHED, 408, 409, 429) or self.status >= 500 or self.is_broken_stream


def complaint_of(status: int, body: Any, text: str, headers: Mapping[str, str]) -> Complaint:
    """From an HTTP error."""
    return Complaint(status, _words(_error(body) or body) or text[:_LONGEST_TEXT], _retry_after(headers))


def complaint_inside(body: Any) -> Complaint | None:
    """From an error inside a 200, which is how a gateway reports one once it has sent its headers."""
    error = _error(body)
    if not error:
        return None
    text, code = _words(error) or "an error with no message", str(lookup(error, "code"))
    kind = f"{code} {lookup(error, 'type')}"
    if re.fullmatch(r"[45]\d\d", code):
        return Complaint(int(code), text)
    if "rate_limit" in kind:
        return Complaint(429, text)
    return Complaint(503 if re.search("overloaded|server_error", kind) else 200, text)


def _error(body: Any) -> Any:
    # Gemini wraps its error in a list, and OpenRouter may put one in the choice.
    body = body[0] if isinstance(body, list) and body else body
    choices = lookup(body, "choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    return lookup(body, "error") or lookup(choice, "error")


def _words(error: Any) -> str:
    parts = [error, *(lookup(error, name) for name in ("message", "detail", "param"))]
    parts.append(lookup(error, "code") or lookup(error, "type"))
    # OpenRouter's own message is "Provider returned error".
    parts.append(lookup(error, "metadata", "raw"))
    return " ".join(part for part in parts if isinstance(part, str))[:_LONGEST_TEXT]


def _retry_after(headers: Mapping[str, str]) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    try:
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except ValueError:
        return 0
