"""What the runs of one revision share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from reflect_lsp.languages import Setup
from reflect_lsp.languages.python.runner.discovery import TestFiles
from reflect_lsp.languages.python.runner.interpreter import find_interpreter
from reflect_lsp.languages.python.runner.masking import Secrets
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunnerError
from reflect_lsp.languages.python.runner.records import TestCache, TestResult
from reflect_lsp.languages.python.runner.session import Launch
from reflect_lsp.languages.python.runner.sources import Sources
from reflect_lsp.languages.python.runner.turns import Turns
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.revision import Revision
from reflect_lsp.store.cache import cache_key
from reflect_lsp.store.memo import Memo
from reflect_lsp.text.snapshot import Snapshot

_FORMAT = 6
_QUICK = 10
"""A test that used to pass in a tenth of the time limit gets no patience."""


@dataclass(frozen=True)
class RunContext:
    launch: Launch
    memo: Memo
    sources: Sources
    tests: TestFiles
    may_run: bool
    turns: Turns
    records: dict[tuple[str, str], TestCache] = field(default_factory=dict)
    ran: dict[tuple[str, Example], TestResult] = field(default_factory=dict)
    """Holds what the cache must not, so that nothing runs twice in one review."""
    uncollected: dict[str, Outcome] = field(default_factory=dict)

    @classmethod
    async def open(
        cls, setup: Setup, revision: Revision, overlays: Mapping[str, Snapshot], may_run: bool, turns: Turns
    ) -> Self:
        """Raises RunnerError."""
        try:
            checkout = await revision.materialized()
        except ToolError as error:
            raise RunnerError(str(error)) from None
        interpreter = find_interpreter(setup.root, setup.settings.python)
        sources = Sources(revision, checkout, setup.root, overlays)
        launch = Launch(sources.folder, interpreter, setup.settings, checkout)
        launch.check()
        tests = TestFiles(sources, launch.suites, setup.memo, interpreter.packages)
        return cls(launch, setup.memo, sources, tests, may_run, turns)

    def edited(self, overlays: Mapping[str, Snapshot], beside: Iterable[Snapshot] = ()) -> "RunContext":
        old, beside = self.sources, list(beside)
        kept = {path: s for path, s in old.overlays.items() if all(s.path != other.path for other in beside)}
        sources = Sources(old.revision.with_buffers(beside), old.checkout, old.root, {**kept, **overlays})
        return replace(self, sources=sources, records={}, ran={}, uncollected={})

    def key(self, kind: str, *parts: object) -> str:
        return cache_key(kind, _FORMAT, str(self.sources.root), self._surroundings, *parts)

    def records_of(self, kind: str, source: str) -> TestCache:
        if (kind, source) not in self.records:
            key = self.key("examples", kind, source, self.tests.stamp)
            quick = self.launch.settings.run_timeout / _QUICK
            self.records[kind, source] = TestCache(self.memo, key, self.sources, source, quick)
        return self.records[kind, source]

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(self.sources, self.memo)

    @cached_property
    def _surroundings(self) -> list[str]:
        """Changes with the installed packages and the grants. Runs are traced only inside the project."""
        interpreter, tree = self.launch.interpreter, self.sources.revision.tree
        outside = (path for path in interpreter.editables if not path.is_relative_to(self.sources.root))
        untraced = [self.sources.root] if self.launch.suites.around("").runner == "command" else []
        return [self.launch.stamp, *map(tree.deep_stamp, [*outside, *untraced])]
