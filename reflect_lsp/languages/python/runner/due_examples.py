"""Which examples have to run, in which order, and on how many workers. A test file is never split between workers."""

import asyncio
import contextlib
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence

from reflect_lsp.execution.results import RunError
from reflect_lsp.execution.sentences import some_of
from reflect_lsp.languages.python.runner.batches import Batches, RunTally
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.loaded_module import LoadedModule
from reflect_lsp.languages.python.runner.outcomes import Example, Loading
from reflect_lsp.languages.python.runner.records import TestResult

_WORTH_A_WORKER = 1.0
"""Seconds of tests."""
_UNKNOWN_TEST = 0.02
_OVERHEAD = 0.002
_BETWEEN_COUNTS = 0.1
_TEST = re.compile(rb"\bdef test")


def known_results(context: RunContext, test_files: Iterable[str], modules: Iterable[str]) -> list[TestResult]:
    """Those that hold for this version, of some files' tests and some modules' doctests."""
    listed = [*(("doctest", module) for module in modules), *(("test", file) for file in test_files)]
    known = (
        context.known(source, e) for kind, source in listed for e in context.examples_of(kind, source) or ()
    )
    return list(filter(None, known))


class DueExamples:
    """Those that may reach some units, and whose results no longer hold."""

    def __init__(
        self,
        context: RunContext,
        symbols: Mapping[str, set[str]],
        on_step: Callable[[str, int, int], None] = lambda step, done, total: None,
        on_failing: Callable[[str], Awaitable[None]] | None = None,
    ) -> None:
        """`symbols` are by file. `on_failing` is told of a test file with a failure, and its worker waits for it."""
        self._context, self._symbols, self._on_step, self._on_failing = context, symbols, on_step, on_failing
        self._tally = RunTally(self._count)
        self._queue: list[str] = []
        self._busy: set[LoadedModule] = set()
        self._is_slow = asyncio.Event()
        self._totals: dict[str, int] = {}
        self._done, self._told_at = 0, 0.0

    def exist(self, test_files: Sequence[str], modules: Sequence[str]) -> bool:
        return any(self._due("test", f) != [] for f in test_files) or any(
            self._due("doctest", m) for m in modules
        )

    async def run(self, test_files: Sequence[str], modules: Sequence[str]) -> int:
        """Gives how many were left after too many others ran out of time. Raises RunError."""
        context = self._context
        async with context.turns.selecting:
            if files := [
                f for f in test_files if f not in context.uncollected and self._due("test", f) != []
            ]:
                async with LoadedModule(context, "") as module:
                    await self._tests(module, files)
            for path in modules:
                if path not in context.uncollected and (due := self._due("doctest", path)):
                    await self._doctests(path, due)
        return self._tally.unrun

    async def _doctests(self, path: str, due: Sequence[Example]) -> None:
        self._totals[path] = len(due)
        async with LoadedModule(self._context, path) as module:
            if (outcome := (await module.imported()).module).status == "passed":
                await Batches(module, "doctest", path, self._tally).run(due)
            else:
                self._context.uncollected[path] = outcome

    async def _tests(self, module: LoadedModule, files: Sequence[str]) -> None:
        context = self._context
        seconds = {file: self._estimate(file) for file in files}
        self._queue = sorted(files, key=lambda file: (not self._names_a_symbol(file), -seconds[file]))
        at_once = int(sum(seconds.values()) / _WORTH_A_WORKER)
        helpers = [LoadedModule(context, "") for _ in range(min(context.launch.most_workers, len(files)) - 1)]
        tasks = {h: asyncio.create_task(self._help(h, i < at_once)) for i, h in enumerate(helpers)}
        try:
            await self._lead(module, files)
            for idle in tasks.keys() - self._busy:
                tasks[idle].cancel()
            await asyncio.gather(*tasks.values(), return_exceptions=True)
            # A helper that cannot go on leaves its file.
            await self._work(module)
        finally:
            for task in tasks.values():
                task.cancel()
            await asyncio.gather(*tasks.values(), return_exceptions=True)
            await asyncio.gather(*(helper.close() for helper in helpers))

    async def _lead(self, module: LoadedModule, files: Sequence[str]) -> None:
        began = time.monotonic()
        self._on_step(f"loading the tests in {some_of(files, 1)}", 0, 0)
        loading = await module.load(files)
        self._context.uncollected.update(loading.uncollected)
        self._list(loading)
        # Tests that outlast the estimate get the other cores once they have taken as long as loading did.
        wait = _WORTH_A_WORKER + time.monotonic() - began
        timer = asyncio.get_running_loop().call_later(wait, self._is_slow.set)
        try:
            await self._work(module)
        finally:
            timer.cancel()

    async def _help(self, helper: LoadedModule, at_once: bool) -> None:
        if not at_once:
            await self._is_slow.wait()
        with contextlib.suppress(RunError):
            # Each suite takes a process, so a helper keeps to the largest.
            suites = {file: self._context.launch.suites.of(file) for file in self._queue}
            for largest, _ in Counter(suites.values()).most_common(1):
                self._tally.is_parallel = True
                self._list(await helper.load(file for file, suite in suites.items() if suite == largest))
                await self._work(helper)

    async def _work(self, module: LoadedModule) -> None:
        collected = module.loading.tests if module.loading else {}
        while file := next((file for file in self._queue if file in collected), None):
            self._queue.remove(file)
            self._busy.add(module)
            try:
                has_failed = await Batches(module, "test", file, self._tally).run(
                    self._due("test", file) or []
                )
                if has_failed and self._queue and self._on_failing:
                    await self._on_failing(file)
            except Exception:
                self._queue.append(file)
                raise
            finally:
                self._busy.discard(module)

    def _list(self, loading: Loading) -> None:
        for file in self._queue:
            if file in loading.tests and file not in self._totals:
                self._context.records_of("test", file).list_tests(loading.tests[file])
                self._totals[file] = len(self._due("test", file) or ())

    def _count(self) -> None:
        self._done += 1
        total = max(sum(self._totals.values()), self._done)
        if self._done == total or time.monotonic() - self._told_at > _BETWEEN_COUNTS:
            self._told_at = time.monotonic()
            self._on_step(f"{self._done:,} of {total:,} tests", self._done, total)

    def _due(self, kind: str, source: str) -> list[Example] | None:
        """None for a test file that has to be collected first."""
        context, records = self._context, self._context.records_of(kind, source)
        examples = context.examples_of(kind, source)
        return examples and [
            example
            for example in examples
            if not context.known(source, example)
            and (example.name in self._symbols.get(source, ()) or records.may_reach(example, self._symbols))
        ]

    def _estimate(self, file: str) -> float:
        due, records = self._due("test", file), self._context.records_of("test", file)
        if due is None:
            return _UNKNOWN_TEST * len(_TEST.findall(self._context.sources.raw(file) or b""))
        return sum((records.seconds_of(example) or _UNKNOWN_TEST) + _OVERHEAD for example in due)

    def _names_a_symbol(self, file: str) -> bool:
        """Such a file is the likeliest to fail, so it goes first."""
        text = self._context.sources.raw(file) or b""
        symbols = (symbol for some in self._symbols.values() for symbol in some)
        return any(symbol.rpartition(".")[2].encode(errors="replace") in text for symbol in symbols)
