"""Defines what a caller asks a model, and reads the reply, which is untrusted input."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from reflect_lsp.model.errors import RefusedError

T = TypeVar("T")
Message = Mapping[str, Any]

_MOST_STARTS = 200
_DECODER = json.JSONDecoder(strict=False)
_REASONING_TAGS = "think|thinking|thought|reasoning"
_FENCE = re.compile(r"```\w*")
_REFUSAL = re.compile(
    r"(?i)\bI(?: am|['’]m)? (?:cannot|can['’]t|can not|won['’]t|will not|refuse to|(?:unable|not able) to)"
    r" (?:help|assist|review|comply|analy[sz]e|fulfil|continue|proceed|process|complete|do (?:that|this|so))"
    r"|\bI (?:must|have to) (?:decline|refuse)"
)
_APPROVAL = re.compile(
    r"(?i)\b(?:no|not (?:find|see) any) (?:\w+ )?(?:fault|issue|problem|bug|finding|defect)s?"
    r"|\b(?:looks?|is|are) (?:good|fine|correct)|\bnothing (?:wrong|to report)"
    r"|\bhere(?: is|['’]s) (?:my|the) (?:review|result|answer|json)"
)
# Refusals come in any words, so the list is of the words that an approval needs.
_COURTESIES = re.compile(
    r"(?i)let me know (?:if|whether) you (?:need|want|have|would)[\w ]*|\b(?:"
    r"i|you|it|this|these|that|the|a|all|my|your|there|is|are|was|were|have|did|do|and|so|in|of|with|to|at|as|for|me"
    r"|after|sure|certainly|ok|okay|overall|hope|helps|thanks|here|found|see|looked|checked|careful(?:ly)?|requested"
    r"|review(?:ed|ing)?|analysis|result|answer|json|code|change|(?:function|unit|file)s?|provided|given|report)\b"
)


@dataclass(frozen=True)
class Turn:
    """A turn is an earlier reply of the model's, with our answer to it."""

    message: Message
    """This `Answer.message` goes back whole, since some providers need fields of their own again."""
    answer: str
    prompt_tokens: int = 0
    """The server counted them in the request that it replied to."""


@dataclass(frozen=True)
class Prompt:
    system: str
    """This part is the same in every request. It comes first, so that prefix caches work."""
    user: str
    temperature: float = 0.0
    turns: tuple[Turn, ...] = ()

    def messages(self) -> list[Message]:
        messages: list[Message] = [{"role": "system", "content": self.system}]
        messages.append({"role": "user", "content": self.user})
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


@dataclass(frozen=True)
class Role(Generic[T]):
    """A role is one kind of request: `critique`, `revision` or `verdict`."""

    name: str
    schema: dict[str, Any]
    read: Callable[[Any], T]
    """Raises ValueError with a message that a model can act on."""


def read_reply(role: Role[T], text: str, instructions: str = "", is_reasoning: bool = False) -> T:
    """Finds the answer in a fence, in prose, or after reasoning. Raises ValueError when there is none.

    Prose and reasoning quote the examples in the `instructions` and the empty answer, which would read as
    approval. So such an object counts only alone, or among words that plainly approve.
    A refusal raises RefusedError, since pressing the model for JSON would only get an empty answer.
    """
    try:
        whole = _DECODER.decode(text.strip())
    except (ValueError, RecursionError):
        pass
    else:
        return _read(role, whole)
    # Some servers drop the opening tag. Drafts inside the reasoning are no answer.
    text = re.split(f"</(?:{_REASONING_TAGS})>", text)[-1]
    objects = [found for found in _objects(text) if role.schema["properties"].keys() & found[0].keys()]
    prose = text
    for _, start, end in reversed(objects):
        prose = f"{prose[:start]} {prose[end:]}"
    prose = " ".join(_FENCE.sub("", prose).split())
    if re.search(f"<(?:{_REASONING_TAGS})>", prose):
        raise ValueError("the reasoning never ended")
    if _REFUSAL.search(prose) and not is_reasoning:
        raise RefusedError(prose)
    if not objects:
        raise ValueError(f"no complete JSON object with the key `{next(iter(role.schema['properties']))}`")
    examples = [example for example, _, _ in _objects(instructions)]
    own = [(value, end) for value, _, end in objects if any(value.values()) and value not in examples]
    if own and not (is_reasoning and _FENCE.sub("", text[own[-1][1] :]).strip()):
        return _read(role, own[-1][0])
    if prose and (is_reasoning or not _approves(prose)):
        raise ValueError("the JSON is only quoted among other words")
    return _read(role, objects[-1][0])


def _read(role: Role[T], value: Any) -> T:
    # A model that must write JSON refuses in JSON.
    if isinstance(value, dict) and (reason := value.get("refusal") or value.get("error")):
        raise RefusedError(str(reason))
    return role.read(value)


def _approves(prose: str) -> bool:
    rest, approvals = _APPROVAL.subn("", prose.replace("n't", " not").replace("n’t", " not"))
    return approvals > 0 and not re.search(r"[\w{?]", _COURTESIES.sub("", rest))


def _objects(text: str) -> Iterator[tuple[dict[str, Any], int, int]]:
    """Yields each outermost JSON object, with its start and its end."""
    at = 0
    for _ in range(_MOST_STARTS):
        if (start := text.find("{", at)) < 0:
            return
        try:
            found, at = _DECODER.raw_decode(text, start)
            yield found, start, at
        except (ValueError, RecursionError):
            at = start + 1
