"""Defines a critic, and the context that holds all that it may use."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from reflect_lsp.critique.learning import Learning
from reflect_lsp.critique.rules import Rulebook
from reflect_lsp.findings import Finding, Fix, Method, Report
from reflect_lsp.jobs import Job
from reflect_lsp.languages import Language, Toolchain
from reflect_lsp.model.budget import Budget
from reflect_lsp.repo import Change, Revision
from reflect_lsp.settings import Settings
from reflect_lsp.store.database import Memo
from reflect_lsp.store.dismissals import Dismissed
from reflect_lsp.text import Snapshot

if TYPE_CHECKING:
    from reflect_lsp.execution.runner import Runner
    from reflect_lsp.model.client import ModelClient

Reports = AsyncGenerator[Report, None]


@dataclass(frozen=True, eq=False)
class Context:
    root: Path
    settings: Settings
    rulebook: Rulebook
    head: Revision
    saved_change: Callable[[], Awaitable[Change]]
    """It asks git once, and not before the tools have their work."""
    languages: Mapping[str, Language]
    toolchains: Mapping[str, Toolchain]
    """The keys of both are the languages' names."""
    runner: "Runner | None"
    """It is None without permission to run code."""
    memo: Memo
    learning: Learning
    dismissed: Dismissed
    model: "ModelClient | None"
    """It is None when no model may be asked."""
    budget: Callable[[], Budget]
    """It makes the budget of a new run."""
    guidance: str
    problems: Callable[[], Report]
    """It reports wrong settings and critics, and stores that could not be used so far."""
    fix_for: Callable[["Context", Finding, Budget], Awaitable[Fix | None]]
    """It gets a verified fix from the revisers, which are a layer above. Raises ModelError."""
    _changes: list[Change] = field(default_factory=list, init=False, repr=False)

    async def change(self) -> Change:
        if not self._changes:
            self._changes.append((await self.saved_change()).with_head(self.head))
        return self._changes[0]

    def with_buffers(self, snapshots: Iterable[Snapshot]) -> Self:
        head = self.head.with_buffers(snapshots)
        return self if head is self.head else replace(self, head=head)

    def language_of(self, snapshot: Snapshot) -> Language:
        return self.languages[snapshot.grammar.name]

    def toolchain_of(self, snapshot: Snapshot) -> Toolchain:
        return self.toolchains[snapshot.grammar.name]

    def is_test(self, snapshot: Snapshot) -> bool:
        return self.language_of(snapshot).is_test(snapshot, self.root)

    def name_of(self, snapshot: Snapshot) -> str | None:
        """Returns a file's path from the root."""
        return name_in(self.root, snapshot.path) if snapshot.path else None

    async def withheld(self, snapshots: Sequence[Snapshot]) -> dict[Snapshot, str]:
        """Returns the files that no model may see, each with a note that says why."""
        reasons = await self.head.withheld([snapshot.path for snapshot in snapshots if snapshot.path])
        found = [(snapshot, reasons[snapshot.path]) for snapshot in snapshots if snapshot.path in reasons]
        return {file: f"{self.name_of(file)} {why}, so it is not sent to the model" for file, why in found}


@dataclass(frozen=True)
class Critic:
    name: str
    method: Method
    """It marks its findings with this. An analysis is free and goes first; a run takes time, and an opinion tokens."""
    critique: Callable[[Context, Job], Reports]
    """It yields reports as they become ready. What could not be judged is a failure in one, not an exception."""
    requires: Callable[[Context], bool] = lambda context: True

    async def report(self, context: Context, job: Job) -> Report:
        return Report.merged([one async for one in self.critique(context.with_buffers(job.snapshots), job)])


def name_in(root: Path, path: Path) -> str:
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
