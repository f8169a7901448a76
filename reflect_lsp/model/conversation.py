"""Defines what a caller asks a model, and what it gets back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Message = Mapping[str, Any]


@dataclass(frozen=True)
class Turn:
    """A turn is an earlier reply of the model's, with our answer to it."""

    message: Message
    """This `Answer.message` goes back whole, since some providers need fields of their own again."""
    answer: str


@dataclass(frozen=True)
class Prompt:
    system: str
    """This part is the same in every request. It comes first, so that prefix caches work."""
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
        """Returns all that the model has to read."""
        return "".join(message["content"] for message in self.messages())


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T
    message: Message
    """A later `Turn` sends this back. It is plain JSON."""
    prompt_tokens: int = 0
    """The server counted them. It is 0 when the server did not say."""
    repairs: int = 0
    """This many malformed replies came before this one."""
