"""A job is what is asked of the critics, and a task is what is asked of the revisers."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from reflect_lsp.findings import Finding, Report
from reflect_lsp.model.budget import Budget
from reflect_lsp.text import Snapshot, Span, Unit


@dataclass(frozen=True)
class Target:
    """A target is a file to review, or a part of one."""

    snapshot: Snapshot
    selection: Span | None = None
    """Only findings that overlap it are reported, leads included."""
    only: frozenset[Unit] | None = None
    """The slow critics look at these units alone. The tools still see the whole file."""
    edited: frozenset[Unit] = frozenset()
    """The user just worked on these units, so they go first."""
    asked_about: frozenset[str] = frozenset()
    """The user asked about these symbols earlier, so their leads stay in view."""

    @property
    def units(self) -> list[Unit]:
        """Lists the units that the slow critics look at."""
        return [u for u in self.snapshot.units_over(self.selection) if self.only is None or u in self.only]


class Listeners(NamedTuple):
    """These are told how the work gets on, by the critics, the budget and the review."""

    on_progress: Callable[[int, int], None] = lambda done, total: None
    """It is told how many of the units for the model are answered."""
    on_tokens: Callable[[int], None] | None = None
    on_step: Callable[[str, int, int], None] = lambda step, done, total: None
    """It is told what a run is busy with, in words for a person, and how far it is. A total of 0 is unknown."""
    on_update: Callable[[Report], None] | None = None


@dataclass(frozen=True)
class Job:
    targets: tuple[Target, ...]
    budget: Budget | None = None
    """None asks for what is free: the tools, and whatever the slow critics have cached."""
    goal: str | None = None
    """It says what the code is meant to do or become."""
    must_meet_goal: bool = False
    """The goal is a criterion, as in refine. Otherwise it only explains the change."""
    show_all: bool = False
    """Leads in unchanged code are reported too."""
    edited_only: bool = False
    """Only edited units may cost anything. The others get what is cached."""
    is_save: bool = False
    """Somebody is waiting for it, so the model gets fewer rounds of look-ups."""
    scope: Path | None = None
    """A model may look things up in this folder, which by default is the project's root."""
    strict: bool = False
    """Critical faults are reported even where the tools' settings silence them."""
    only_new: bool = False
    """Only what the change brought in is of concern, so a failure from before it is a note."""
    follows_model: bool = False
    """The code holds a model's fix, and that model is told the findings."""
    deleted: tuple[Path, ...] = ()
    """The change deletes these files, and this job answers for them."""
    wanted: Callable[[Finding], bool] = lambda finding: True
    """It is False for a finding that is not this job's concern, such as one that the base has too."""
    analyse: Callable[[Sequence[Snapshot]], Awaitable[Report]] | None = None
    """It stands in for the free critics, when the caller has already asked them about most of these files."""
    listeners: Listeners = field(default_factory=Listeners)
    on_early: Callable[[Sequence[Finding]], None] = lambda findings: None
    """It is given failures that are certain, while their causes are looked for. Each call replaces the last."""
    known: tuple[Finding, ...] = ()
    """Earlier critics found these, and the gate has not seen them yet."""

    @property
    def snapshots(self) -> list[Snapshot]:
        return [target.snapshot for target in self.targets]


@dataclass(frozen=True)
class Task:
    """A task is one finding to fix."""

    finding: Finding
    bounds: Span
    """Edits other than imports must fall here: in the finding's unit, or the part of it that is selected."""
    budget: Budget | None = None
    """None allows only what is free."""
    goal: str | None = None
    try_again: bool = True
    """A model is asked even where it is known to have failed on this very code."""
    lessons: list[str] = field(default_factory=list)
    """They say why earlier candidates failed. The fixer adds one before it asks for the next."""
    follows_model: bool = False
    """The code holds an earlier fix of the model's."""
    others: Sequence[Finding] = ()
    """The same edits fix these further findings within the bounds."""
