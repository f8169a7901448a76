"""What every provider of a model does: it takes one request, and gives what the model wrote."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from reflect_lsp.model.complaints import Complaint
from reflect_lsp.model.conversation import ModelRequest, Tokens
from reflect_lsp.model.dialect import Dialect

Ending = Literal["finished", "length", "refused", "failed"]
OnText = Callable[[int], None]
"""Is told how many characters have just arrived."""

# A reason that is not listed is a failure, so a provider's new word for one never reads as an answer.
_ENDINGS: dict[Ending, str] = {
    "finished": r"|stop|stop_sequence|eos|eos_token|end|end_turn|completed?",
    "length": r"length|model_length|max_(output_)?tokens|model_context_window_exceeded",
    "refused": r"content_filter.*|refusal|safety|recitation|prohibited_content|blocklist|guardrail.*",
}


@dataclass(frozen=True)
class Completion:
    message: dict[str, Any]
    """What goes back in a later turn. Its `content` is text."""
    tokens: Tokens
    reason: str = ""
    """The provider's word for why it stopped."""
    reasoning: str = ""
    refusal: str = ""

    @classmethod
    def of_text(cls, text: str, tokens: Tokens) -> "Completion":
        return cls({"role": "assistant", "content": text.encode(errors="replace").decode()}, tokens)

    @property
    def content(self) -> str:
        return str(self.message["content"])

    @property
    def ending(self) -> Ending:
        return "refused" if self.refusal else ending_of(self.reason)


class Provider(Protocol):
    """Making one may be slow and may raise EndpointError. Budgets, time limits and retries are the caller's."""

    async def send(
        self, request: ModelRequest, dialect: Dialect, reply_tokens: int, on_text: OnText
    ) -> Completion | Complaint:
        """A complaint may lead to another try, in another dialect. A ModelError does not."""

    async def close(self) -> None: ...


def ending_of(reason: str) -> Ending:
    return next((name for name, words in _ENDINGS.items() if re.fullmatch(words, reason.lower())), "failed")
