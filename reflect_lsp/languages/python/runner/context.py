"""What the runs of one revision share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from reflect_lsp.execution.frameworks import is_prose_or_metadata
from reflect_lsp.execution.results import RunError
from reflect_lsp.execution.testbed import Overlay, RunSetup
from reflect_lsp.languages.python.runner.discovery import TestFiles, doctests
from reflect_lsp.languages.python.runner.interpreter import find_interpreter
from reflect_lsp.languages.python.runner.masking import Secrets
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome
from reflect_lsp.languages.python.runner.records import TestCache, TestResult
from reflect_lsp.languages.python.runner.session import Launch
from reflect_lsp.languages.python.runner.sources import TracedSources
from reflect_lsp.languages.python.runner.turns import Turns
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.revision import Revision
from reflect_lsp.store.cache import cache_key, digest
from reflect_lsp.store.memo import Memo
from reflect_lsp.text.snapshot import Snapshot

_FORMAT = 7
_QUICK = 10
"""A test that used to pass in a tenth of the time limit gets no patience."""


@dataclass(frozen=True)
class RunContext:
    launch: Launch
    memo: Memo
    sources: TracedSources
    tests: TestFiles
    may_run: bool
    turns: Turns
    records: dict[tuple[str, str], TestCache] = field(default_factory=dict)
    ran: dict[tuple[str, Example], TestResult] = field(default_factory=dict)
    """Holds what the cache must not, so that nothing runs twice in one review."""
    uncollected: dict[str, Outcome] = field(default_factory=dict)
    """The test files, and the modules with doctests, that cannot be loaded."""
    gone: frozenset[str] = frozenset()
    """The names of the modules and packages that the change deletes."""
    edits: tuple[tuple[str, str], ...] = ()
    """Tells a version that we made from the revision."""

    @classmethod
    async def open(
        cls,
        setup: RunSetup,
        revision: Revision,
        overlays: Mapping[str, Snapshot],
        may_run: bool,
        turns: Turns,
    ) -> Self:
        """Raises RunError."""
        try:
            checkout = await revision.materialized()
        except ToolError as error:
            raise RunError(str(error)) from None
        interpreter = find_interpreter(setup.root, setup.settings.python)
        sources = TracedSources(revision, checkout, setup.root, overlays)
        # Unsaved modules are imported in place of their files. Any other text has to be written.
        others = (s for s in revision.buffers.values() if s.path and s.path.is_relative_to(setup.root))
        texts = {
            s.path.relative_to(setup.root).as_posix(): s
            for s in others
            if s.path and s.layout is None and not is_prose_or_metadata(s.path.name)
        }
        laid = {
            path: snapshot.data
            for path, snapshot in texts.items()
            if path not in sources.overlays
            and sources.raw(path) != snapshot.text.encode(snapshot.encoding, "replace")
        }
        launch = Launch(sources.folder, interpreter, setup.settings, checkout, laid=laid)
        launch.check()
        tests = TestFiles(sources, launch.suites, setup.memo, interpreter.packages)
        return cls(launch, setup.memo, sources, tests, may_run, turns)

    def edited(self, overlays: Mapping[str, Snapshot], laid: Overlay | None = None) -> "RunContext":
        """`laid` are written where the code runs, and `overlays` only imported."""
        old, launch = self.sources, replace(self.launch, laid={**self.launch.laid, **(laid or {})})
        sources = TracedSources(old.revision, old.checkout, old.root, {**old.overlays, **overlays})
        texts = {**{path: snapshot.data for path, snapshot in overlays.items()}, **(laid or {})}
        edits = (
            *self.edits,
            *((path, "" if data is None else digest(data)) for path, data in sorted(texts.items())),
        )
        return replace(self, launch=launch, sources=sources, edits=edits, records={}, ran={}, uncollected={})

    def key(self, kind: str, *parts: object) -> str:
        return cache_key(kind, _FORMAT, str(self.sources.root), self._surroundings, *parts)

    def records_of(self, kind: str, source: str) -> TestCache:
        if (kind, source) not in self.records:
            key = self.key("examples", kind, source, self.tests.stamp)
            quick = self.launch.settings.run_timeout / _QUICK
            self.records[kind, source] = TestCache(self.memo, key, self.sources, source, quick)
        return self.records[kind, source]

    def examples_of(self, kind: str, source: str) -> list[Example] | None:
        """None for a test file that has to be collected first."""
        if kind != "doctest":
            return self.records_of(kind, source).tests
        snapshot = self.sources.snapshot(source)
        return doctests(snapshot) if snapshot else []

    def known(self, source: str, example: Example) -> TestResult | None:
        return self.ran.get((source, example)) or self.records_of(example.kind, source).current(example)

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(self.sources, self.memo)

    @cached_property
    def _surroundings(self) -> list[str]:
        """Changes with the installed packages and the grants. Runs are traced only inside the project."""
        interpreter, tree = self.launch.interpreter, self.sources.revision.tree
        outside = (path for path in interpreter.editables if not path.is_relative_to(self.sources.root))
        unsaved = (f"{path} {digest(data or b'')}" for path, data in sorted(self.launch.laid.items()))
        return [self.launch.stamp, *map(tree.deep_stamp, outside), *unsaved]
