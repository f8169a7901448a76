"""What a caller asks a model, and what it gets back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Message = Mapping[str, Any]


@dataclass(frozen=True)
class Turn:
    """An earlier exchange of the same conversation."""

    message: Message
    """An `Answer.message`. It goes back whole, since some providers need fields of their own again."""
    answer: str


@dataclass(frozen=True)
class Prompt:
    system: str
    """The part that is the same in every request. It comes first, so that prefix caches work."""
    user: str
    temperature: float = 0.0
    turns: tuple[Turn, ...] = ()

    def messages(self) -> list[Message]:
        messages: list[Message] = [
            {"role": "system", "content": self.system},
            {"role": "user", "content": self.user},
        ]
        for turn in self.turns:
            messages += [turn.message, {"role": "user", "content": turn.answer}]
        return messages

    def text(self) -> str:
        """All that the model has to read."""
        return "".join(message["content"] for message in self.messages())


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T
    message: Message
    """The assistant's message as plain JSON, for a `Turn`."""
    prompt_tokens: int = 0
    """As the server counted them, or 0 when it did not say."""
    repairs: int = 0
    """How many malformed replies came before this one."""
