"""What the runs of one version of a project share."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self, TypeVar

from reflect_lsp.execution.frameworks import is_prose_or_metadata
from reflect_lsp.execution.results import Author, Place, RunError
from reflect_lsp.execution.testbed import Overlay, RunSetup
from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.languages.python.runner.interpreter import find_interpreter
from reflect_lsp.languages.python.runner.launch import Launch
from reflect_lsp.languages.python.runner.records import ExampleResult, ResultStore
from reflect_lsp.languages.python.runner.sources import TracedSources, memoized
from reflect_lsp.languages.python.runner.suites import TestFiles
from reflect_lsp.processes import ToolError
from reflect_lsp.repo import Revision
from reflect_lsp.store.cache import Memo, Recording, cache_key, digest
from reflect_lsp.text import Masker, Snapshot
from reflect_lsp.version import VERSION

T = TypeVar("T")

_Turn = Literal["batch", "alone", "at once"]
_FORMAT = 8


class Turns:
    """Decides who runs code when, among all the reviews of a project. A batch that is under way is never stopped."""

    def __init__(self) -> None:
        self.selecting = asyncio.Lock()
        """It is held for all the tests that some code needs. Whoever waits for it may find their results cached."""
        self._running = 0
        self._urgent = 0
        self._ended = asyncio.Event()

    @contextlib.asynccontextmanager
    async def take(self, kind: _Turn, most_batches: int = 1) -> AsyncIterator[None]:
        """Further batches wait for a run of either other kind. One that is `at once` must not wait for a batch."""
        is_urgent, is_running = kind != "batch", False
        self._urgent += is_urgent
        try:
            while kind != "at once" and (self._running >= most_batches or (self._urgent and not is_urgent)):
                await self._ended.wait()
            is_running = kind != "at once"
            self._running += is_running
            yield
        finally:
            self._urgent -= is_urgent
            self._running -= is_running
            self._ended.set()
            self._ended = asyncio.Event()


@dataclass(frozen=True, eq=False)
class RunContext:
    launch: Launch
    memo: Memo
    sources: TracedSources
    tests: TestFiles
    may_run: bool
    turns: Turns
    deleted: frozenset[str] = frozenset()
    """These name the modules and packages that the change deletes."""
    edits: tuple[tuple[str, str], ...] = ()
    """The digests of the modules that we have edited tell this version from the revision."""

    @classmethod
    async def open(
        cls, setup: RunSetup, revision: Revision, named: Mapping[str, Snapshot], may_run: bool, turns: Turns
    ) -> Self:
        """`named` are modules besides the revision's buffers. Raises RunError."""
        try:
            checkout = await revision.materialized()
        except ToolError as error:
            raise RunError(str(error)) from None
        root, interpreter = setup.root, find_interpreter(setup.root, setup.settings.python)
        inside = (path for path in revision.buffers if path.is_relative_to(root))
        buffers = {path.relative_to(root).as_posix(): revision.buffers[path] for path in inside}
        overlays = {name: snapshot for name, snapshot in buffers.items() if snapshot.grammar is GRAMMAR}
        sources = TracedSources(revision, checkout, root, {**overlays, **named})
        # Unsaved modules are imported in place of their files. Any other text has to be written.
        texts = ((n, s) for n, s in buffers.items() if n not in overlays and s.layout is None)
        used = ((n, s) for n, s in texts if not is_prose_or_metadata(n.rpartition("/")[2]))
        written = {name: snapshot.data for name, snapshot in used if not sources.is_saved(name, snapshot)}
        launch = Launch(root, checkout, interpreter, setup.settings, written, setup.author)
        # A grant or a `test-command` that is wrong raises here, whether or not anything has to run.
        _ = launch.grants, launch.suites.around("")
        tests = TestFiles(sources, launch.suites, setup.memo, interpreter.packages)
        return cls(launch, setup.memo, sources, tests, may_run, turns)

    def edited(self, overlays: Mapping[str, Snapshot], written: Overlay | None = None) -> Self:
        """`written` are put where the code runs, and `overlays` are only imported."""
        old, launch = self.sources, replace(self.launch, written={**self.launch.written, **(written or {})})
        sources = TracedSources(old.revision, old.checkout, old.root, {**old.overlays, **overlays})
        edits = (*self.edits, *((path, digest(overlays[path].data)) for path in sorted(overlays)))
        return replace(self, launch=launch, sources=sources, edits=edits)

    @memoized
    def for_author(self, author: Author) -> "RunContext":
        """In a version that a model wrote, the project's own tests run as that model's do."""
        return self if author == "project" else replace(self, launch=replace(self.launch, author=author))

    def key(self, kind: str, *parts: object) -> str:
        return cache_key(kind, _FORMAT, str(self.sources.root), self._surroundings, *parts)

    @cached_property
    def _surroundings(self) -> list[object]:
        """It changes with the installed packages and the grants. Runs are traced only inside the project."""
        launch, tree = self.launch, self.sources.revision.tree
        outside = (path for path in launch.interpreter.editables if not path.is_relative_to(launch.root))
        written = ((path, data is not None and digest(data)) for path, data in sorted(launch.written.items()))
        return [launch.stamp, self.tests.stamp, *map(tree.deep_stamp, outside), *written]

    async def cached(self, key: str, kind: type[T], run: Callable[[Recording], Awaitable[T]]) -> T | None:
        """Returns None when the answer is not cached and nothing may run."""
        return await self.memo.get(key, kind, run if self.may_run else None)

    def stores(self, test_files: Iterable[str], modules: Iterable[str] = ()) -> list[ResultStore]:
        """Returns those of some modules' doctests, and of some files' tests."""
        doctests = [self._store("doctest", path) for path in modules]
        return doctests + [self._store("test", path) for path in test_files]

    @memoized
    def _store(self, kind: str, source: str) -> ResultStore:
        key, quick = self.key("examples", kind, source), self.launch.settings.run_timeout / 10
        return ResultStore(self.memo, key, self.tests, kind, source, quick)

    def product_of(self, result: ExampleResult) -> set[Place]:
        """Returns the functions that an example ran, apart from those of the tests."""
        return {place for place in result.executed if not self.tests.is_test_code(place[0])}

    @memoized
    def masker(self, paths: tuple[str, ...]) -> Masker:
        """It knows the credentials in some files, source or data."""
        names = (path.removesuffix("/") for path in paths)
        return self.sources.revision.masker(filter(None, map(self._if_it_has_credentials, names)))

    @memoized
    def _if_it_has_credentials(self, path: str) -> Snapshot | Path | None:
        """Searching a file takes longer than its tests do, so the cache knows which have none."""
        sources = self.sources
        if not sources.is_own(path):
            return None
        file = sources.overlays.get(path) or sources.root / path
        data = file.data if isinstance(file, Snapshot) else sources.revision.read(file) or b""
        key = cache_key("has credentials", VERSION, digest(data))
        has_any = self.memo.recall(key, bool)
        if has_any is None:
            has_any = sources.revision.masker([file]).knows_any
            self.memo.keep(key, has_any)
        return file if has_any else None
