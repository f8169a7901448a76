"""What the driver asks of a critic."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from reflect_lsp.findings import Finding, Report
from reflect_lsp.model.budget import Budget
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import Unit


@dataclass(frozen=True)
class Target:
    """A file to review, or a part of one."""

    snapshot: Snapshot
    selection: Span | None = None
    """Only findings that overlap it are reported, leads included."""
    only: frozenset[Unit] | None = None
    """The units worth the slow critics' work, when not all are. The tools still see the whole file."""
    edited: frozenset[Unit] = frozenset()
    """Units that the user just worked on. They go first."""

    asked_about: frozenset[str] = frozenset()
    """Symbols whose review the user asked for earlier. Their leads stay in view."""

    @property
    def units(self) -> list[Unit]:
        """What the slow critics look at."""
        return [u for u in self.snapshot.units_over(self.selection) if self.only is None or u in self.only]


@dataclass(frozen=True)
class Job:
    targets: tuple[Target, ...]
    budget: Budget | None = None
    """None asks for what is free: the tools, and whatever the slow critics have cached."""
    goal: str | None = None
    """What the code is meant to do or become."""
    must_meet_goal: bool = False
    """The goal is a criterion, as in refine. Otherwise it only explains the change."""
    show_all: bool = False
    """Report leads in settled code too."""
    edited_only: bool = False
    """Spend on edited units alone. The others get what is cached."""
    wanted: Callable[[Finding], bool] = lambda finding: True
    """False for a finding that is not this job's concern, such as one that the base has too."""
    on_progress: Callable[[int, int], None] = lambda done, total: None
    """Told how many of the units for the model are answered."""
    known: tuple[Finding, ...] = ()
    """What earlier critics found, before the gate."""


class Critic(Protocol):
    def critique(self, job: Job) -> AsyncIterator[Report]:
        """Reports as they become ready. What could not be judged is a failure in one, not an exception."""
        ...


class ClaimCheck(Protocol):
    async def check(self, claims: Sequence[Finding], job: Job) -> Report:
        """The model's claims about one file that still stand, with what was learned about each.

        Those that fall are counted in `hidden`.
        """
        ...
