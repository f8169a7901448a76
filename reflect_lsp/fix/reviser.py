"""What the fixer asks of a reviser, and of the checks that run code."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from reflect_lsp.findings import Candidate, CheckStatus, Finding
from reflect_lsp.model.budget import Budget
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span


@dataclass(frozen=True)
class Task:
    """One finding to fix."""

    finding: Finding
    bounds: Span
    """Where edits may fall, imports aside: the finding's unit, or the part of it that is selected."""
    budget: Budget | None = None
    """None allows only what is free."""
    goal: str | None = None
    try_again: bool = True
    """Ask a model even where it is known to have failed on this very code."""
    lessons: list[str] = field(default_factory=list)
    """Why earlier candidates failed. The fixer adds one before it asks for the next."""


@dataclass(frozen=True)
class Declined:
    """A reviser's reason for offering nothing."""

    reason: str
    by_model: bool = False


class Reviser(Protocol):
    def revise(self, task: Task) -> AsyncIterator[Candidate | Declined]:
        """Candidates, the best first. The next is asked for only when one was rejected."""
        ...


@dataclass(frozen=True)
class Check:
    status: CheckStatus
    detail: str = ""
    """For a failure, the lesson for the reviser. For a pass, a note for the person, if any."""


class RunChecker(Protocol):
    async def check(self, task: Task, candidate: Candidate, after: Snapshot) -> Mapping[str, Check]:
        """`witness`, `tests` and `behaviour`, and `resolved` for a finding that a run produced."""
        ...
