"""What a model may ask about the project, and the form of an answer."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from reflect_lsp.critique.model.prompting import fenced, plain
from reflect_lsp.text.snapshot import FileUnit

KINDS = ("read", "old", "search", "list", "definition", "callers", "subclasses", "tests", "run")
IN_A_ROUND = 12


@dataclass(frozen=True)
class Question:
    kind: str
    target: str
    path: str = ""
    """A glob that narrows a search."""


@dataclass(frozen=True)
class Found:
    question: Question
    text: str
    """Masked."""
    units: tuple[FileUnit, ...] = ()
    """Those of the head that it quotes."""
    others: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """What else it rests on, as `Readings` records that."""

    @property
    def block(self) -> str:
        subject = "" if self.question.kind == "run" else f" {plain(self.question.target)[:200]}"
        subject += f" in {plain(self.question.path)[:200]}" if self.question.path else ""
        return fenced(f"Look-up: {plain(self.question.kind)[:20]}{subject}", self.text)


def fitting(parts: Iterable[str], characters: int) -> list[str]:
    """The first of some lines or blocks, as many as fit, and at least one."""
    kept: list[str] = []
    for part in parts:
        characters -= len(part) + 1
        if characters < 0 and kept:
            break
        kept.append(part)
    return kept
