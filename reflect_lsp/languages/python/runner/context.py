"""Knows one version of a project: which files hold its tests, and what all of its runs share."""

import asyncio
import contextlib
import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

from reflect_lsp.execution.results import Author, Place, RunError, SuiteResult
from reflect_lsp.execution.testbed import Overlay, RunSetup, Testbed, is_prose_or_metadata
from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.languages.python.nodes import SUFFIXES
from reflect_lsp.languages.python.runner.discovery import TestFiles
from reflect_lsp.languages.python.runner.launch import Launch, find_interpreter
from reflect_lsp.languages.python.runner.records import ExampleResult, ResultStore
from reflect_lsp.languages.python.runner.sources import TracedSources, memoized
from reflect_lsp.processes import ToolError
from reflect_lsp.repo import Change, Revision
from reflect_lsp.store.database import Recording, cache_key, digest
from reflect_lsp.text import Masker, Snapshot
from reflect_lsp.version import VERSION

T = TypeVar("T")

UNTITLED = "untitled_buffer.py"
"""A module that has no file runs under this name."""
_FORMAT = 9


class Turns:
    """Decides who runs code when, among all the reviews of a project. A batch that is under way is never stopped."""

    def __init__(self) -> None:
        self.selecting = asyncio.Lock()
        """It is held for all the tests that some code needs. Whoever waits for it may find their results cached."""
        self._queue, self.cores = asyncio.Lock(), _cores()
        self._free = asyncio.Semaphore(self.cores)

    @contextlib.asynccontextmanager
    async def take(self, is_alone: bool) -> AsyncIterator[None]:
        """Takes one core, or all of them. Whoever asks first is served first."""
        async with contextlib.AsyncExitStack() as taken:
            async with self._queue:
                for _ in range(self.cores if is_alone else 1):
                    await taken.enter_async_context(self._free)
            yield


def _cores() -> int:
    """Counts those that we may use. A container sees all of its host's, and may have the time of two."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        count = min(count, math.ceil(quota / period))
    return count


async def open_version(
    setup: RunSetup, revision: Revision, named: Sequence[Snapshot] = ()
) -> tuple[Launch, TracedSources, TestFiles]:
    """`named` are files under review, besides the revision's buffers. Raises RunError."""
    try:
        checkout = await revision.tree.materialized()
    except ToolError as error:
        raise RunError(str(error)) from None
    root, interpreter = setup.root, find_interpreter(setup.root, setup.settings.python)
    given = (*revision.buffers.values(), *(snapshot for snapshot in named if snapshot.grammar is GRAMMAR))
    inside = (snapshot for snapshot in given if snapshot.path is None or snapshot.path.is_relative_to(root))
    buffers = {s.path.relative_to(root).as_posix() if s.path else UNTITLED: s for s in inside}
    overlays = {name: snapshot for name, snapshot in buffers.items() if snapshot.grammar is GRAMMAR}
    sources = TracedSources(revision, checkout, root, overlays)
    # Unsaved modules are imported in place of their files. Any other text has to be written.
    texts = ((n, s) for n, s in buffers.items() if n not in overlays and s.layout is None)
    used = ((n, s) for n, s in texts if not is_prose_or_metadata(n.rpartition("/")[2]))
    written = {name: snapshot.data for name, snapshot in used if not sources.is_saved(name, snapshot)}
    launch = Launch(root, setup.settings, setup.author, checkout, interpreter, written)
    # A grant or a `test-command` that is wrong raises here, whether or not anything has to run.
    _ = launch.grants, launch.suites.around("")
    return launch, sources, TestFiles(sources, launch.suites, setup.memo, interpreter.packages)


@dataclass(eq=False, repr=False)
class RunContext(Testbed):
    """This part of the testbed runs nothing."""

    setup: RunSetup
    turns: Turns
    change: Change
    may_run: bool
    launch: Launch
    sources: TracedSources
    tests: TestFiles
    """They stay those of the revision, whatever we edit."""
    edits: tuple[tuple[str, str], ...] = ()
    """The digests of the modules that we have edited tell this version from the revision."""
    fresh: dict[str, SuiteResult] = field(default_factory=dict)
    """It holds the results of fresh processes, also those that the cache must not, so that none runs twice."""

    def __post_init__(self) -> None:
        self.root, self.settings, self.memo = self.setup.root, self.setup.settings, self.setup.memo
        self.revision = self.sources.revision

    async def at(self, revision: Revision) -> Self:
        version = await open_version(self.setup, revision)
        return type(self)(self.setup, self.turns, self.change, self.may_run, *version)

    def edited(self, files: Overlay) -> Self:
        modules = {name: data for name, data in files.items() if data is not None and self.is_source(name)}
        overlays = {name: Snapshot(data, GRAMMAR, self.root / name) for name, data in modules.items()}
        # The worker imports an overlay in place of a file, so only what is new or no module has to be written.
        imported = {name for name in modules if name == UNTITLED or self.snapshot(name)}
        written = {name: data for name, data in files.items() if name not in imported}
        old, launch = self.sources, replace(self.launch, written={**self.launch.written, **written})
        sources = TracedSources(old.revision, old.checkout, old.root, {**old.overlays, **overlays})
        edits = (*self.edits, *((name, digest(modules[name])) for name in sorted(modules)))
        return replace(self, launch=launch, sources=sources, edits=edits)

    def name_of(self, path: Path | None) -> str:
        return super().name_of(path) if path else UNTITLED

    def snapshot(self, name: str) -> Snapshot | None:
        return self.sources.snapshot(name) if self.is_source(name) else super().snapshot(name)

    @property
    def test_files(self) -> Sequence[str]:
        return self.tests.runnable

    def has_suite(self, suite: str) -> bool:
        return suite in self.tests.runnable or self.tests.has_doctests(suite)

    def is_source(self, name: str) -> bool:
        return not name.endswith(".pyi") and bool(name.endswith(SUFFIXES) or self.sources.snapshot(name))

    def is_test(self, name: str) -> bool:
        return self.tests.is_test_code(name)

    def reaching(self, names: Iterable[str]) -> list[str]:
        sources = list(filter(self.is_source, names))
        related = (file for name in sources for file in self.tests.importers(name))
        return list(dict.fromkeys([*related, *filter(self.tests.has_doctests, sources)]))

    def around(self, name: str) -> list[str]:
        return list(self.tests.runnable)

    def users(self, name: str) -> Iterable[str]:
        return self.tests.nearest_users(name)

    def command_for(self, test_file: str) -> str:
        return self.launch.suites.command_for(test_file)

    def support_of(self, test_file: str) -> list[str]:
        """Returns each `conftest.py` above it, the helpers that it imports, and factories."""
        tests, holds_tests = self.tests, self.launch.suites.holds_tests
        others = [name for name in tests.files if not holds_tests(name) and not name.endswith("__init__.py")]
        names = {name for name in others if self.is_test(name) and test_file in tests.nearest_users(name)}
        names.update(name for name in others if os.path.basename(name) == "factories.py")
        shared = {name: len(os.path.commonpath([name, test_file])) for name in names}
        return sorted(names, key=lambda name: (not name.endswith("conftest.py"), -shared[name], name))

    @cached_property
    def deleted(self) -> list[str]:
        """These name the modules and packages that the change has deleted from this version."""
        gone = self.change.gone if self.revision is self.change.head else ()
        return sorted({part for path in gone for part in path.with_suffix("").parts[len(self.root.parts) :]})

    @memoized
    def for_author(self, author: Author) -> "RunContext":
        """In a version that a model wrote, the project's own tests run as that model's do."""
        return self if author == "project" else replace(self, launch=replace(self.launch, author=author))

    def key(self, kind: str, *parts: object) -> str:
        return cache_key(kind, _FORMAT, str(self.root), self._surroundings, *parts)

    @cached_property
    def _surroundings(self) -> list[object]:
        """It changes with the installed packages and the grants. Runs are traced only inside the project."""
        launch, tree = self.launch, self.revision.tree
        outside = (path for path in launch.interpreter.editables if not path.is_relative_to(launch.root))
        written = ((path, data is not None and digest(data)) for path, data in sorted(launch.written.items()))
        stamps = launch.stamp, launch.interpreter.stamp, self.tests.stamp
        return [*stamps, *map(tree.deep_stamp, outside), *written]

    async def cached(self, key: str, kind: type[T], run: Callable[[Recording], Awaitable[T]]) -> T | None:
        """Returns None when the answer is not cached and nothing may run."""
        return await self.memo.get(key, kind, run if self.may_run else None, self.sources.are_as)

    def stores(self, test_files: Iterable[str], modules: Iterable[str] = ()) -> list[ResultStore]:
        """Returns those of some modules' doctests, and of some files' tests."""
        doctests = [self._store("doctest", path) for path in modules]
        return doctests + [self._store("test", path) for path in test_files]

    @memoized
    def _store(self, kind: str, source: str) -> ResultStore:
        key, quick = self.key("examples", kind, source), self.settings.run_timeout / 10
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
