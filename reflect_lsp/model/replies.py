"""Reading a model's reply, which is untrusted input."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_MOST_STARTS = 200
_DECODER = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class Role(Generic[T]):
    """One kind of request: `critique`, `revision` or `verdict`."""

    name: str
    schema: dict[str, Any]
    read: Callable[[Any], T]
    """Raises ValueError with a message that a model can act on."""


def read_reply(role: Role[T], text: str) -> T:
    """Finds the answer in a fence, in prose, or after reasoning. Raises ValueError when there is none."""
    try:
        whole = _DECODER.decode(text)
    except (ValueError, RecursionError):
        pass
    else:
        return role.read(whole)
    # Some servers drop the opening tag. Drafts inside the reasoning are no answer.
    text = re.split(r"</think(?:ing)?>", text)[-1]
    if "<think" in text[:20]:
        raise ValueError("the reasoning never ended")
    wanted = set(role.schema["properties"])
    answers = [found for found in _objects(text) if wanted & found.keys()]
    if not answers:
        raise ValueError(f"no complete JSON object with the key `{next(iter(role.schema['properties']))}`")
    # Prose may echo the empty example before or after the real answer, which must not pass for approval.
    return role.read(max(reversed(answers), key=lambda found: any(found.values())))


def _objects(text: str) -> Iterator[dict[str, Any]]:
    at = 0
    for _ in range(_MOST_STARTS):
        if (at := text.find("{", at)) < 0:
            return
        try:
            found, at = _DECODER.raw_decode(text, at)
            yield found
        except (ValueError, RecursionError):
            at += 1
