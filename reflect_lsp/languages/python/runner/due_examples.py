"""Which examples have to run, in which order, and on how many workers. A test file is never split between workers."""

import asyncio
import contextlib
import re
import time
from collections import Counter
from collections.abc import Sequence

from reflect_lsp.languages.python.runner.batches import Batches, Tally
from reflect_lsp.languages.python.runner.loaded_module import LoadedModule
from reflect_lsp.languages.python.runner.outcomes import Example, Loading, RunnerError
from reflect_lsp.languages.python.runner.records import TestResult

_WORTH_A_WORKER = 1.0
"""Seconds of tests."""
_UNKNOWN_TEST = 0.02
_OVERHEAD = 0.002
_TEST = re.compile(rb"\bdef test")


class Listener:
    """Hears how a run goes."""

    def collecting(self, files: int) -> None:
        """A worker starts to load some test files."""

    def counted(self, done: int, total: int) -> None:
        """An example has run."""

    async def failed(self, result: TestResult) -> None:
        """A failure is certain. No test runs until this returns."""


class DueExamples:
    """Those that may reach some units of a module, and whose results no longer hold."""

    def __init__(self, module: LoadedModule, symbols: set[str], listener: Listener) -> None:
        self._module, self._symbols, self._listener = module, symbols, listener
        self._context = module.context
        self._tally = Tally(self._count, listener.failed)
        self._queue: list[str] = []
        self._busy: set[LoadedModule] = set()
        self._is_slow = asyncio.Event()
        self._totals: dict[str, int] = {}
        self._done = 0

    async def run(self, test_files: Sequence[str]) -> int:
        """Gives how many were left after too many others ran out of time. Raises RunnerError."""
        module, context = self._module, self._context
        files = [f for f in test_files if f not in context.uncollected and self._due("test", f) != []]
        # A test file that cannot be collected may be failing on this very module.
        is_doubtful = any(o.frames and o.frames[-1][0] == module.path for o in context.uncollected.values())
        if not (files or is_doubtful or self._due("doctest", module.path)):
            return 0
        seconds = {file: self._estimate(file) for file in files}
        self._queue = sorted(files, key=lambda file: (not self._names_a_symbol(file), -seconds[file]))
        at_once = int(sum(seconds.values()) / _WORTH_A_WORKER)
        count = min(context.launch.most_workers, len(files)) - 1
        helpers = [LoadedModule(context, module.path) for _ in range(count)]
        tasks = {h: asyncio.create_task(self._help(h, i < at_once)) for i, h in enumerate(helpers)}
        try:
            await self._lead(files)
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
        return self._tally.unrun

    async def _lead(self, files: Sequence[str]) -> None:
        module, began = self._module, time.monotonic()
        self._listener.collecting(len(files))
        loading = await module.load(files)
        self._context.uncollected.update(loading.uncollected)
        self._list(loading)
        # Tests that outlast the estimate get the other cores once they have taken as long as loading did.
        wait = _WORTH_A_WORKER + time.monotonic() - began
        timer = asyncio.get_running_loop().call_later(wait, self._is_slow.set)
        try:
            if loading.module.status == "passed":
                due = self._due("doctest", module.path) or []
                self._totals[""] = len(due)
                await Batches(module, "doctest", module.path, self._tally).run(due)
            await self._work(module)
        finally:
            timer.cancel()

    async def _help(self, helper: LoadedModule, at_once: bool) -> None:
        if not at_once:
            await self._is_slow.wait()
        with contextlib.suppress(RunnerError):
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
                await Batches(module, "test", file, self._tally).run(self._due("test", file) or [])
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
        self._listener.counted(self._done, max(sum(self._totals.values()), self._done))

    def _due(self, kind: str, source: str) -> list[Example] | None:
        """None for a test file that has to be collected first."""
        module, records = self._module, self._context.records_of(kind, source)
        examples = module.examples_of(kind, source)
        return examples and [
            example
            for example in examples
            if not module.known(source, example)
            and (example.name in self._symbols or records.may_reach(example, module.path, self._symbols))
        ]

    def _estimate(self, file: str) -> float:
        due, records = self._due("test", file), self._context.records_of("test", file)
        if due is None:
            return _UNKNOWN_TEST * len(_TEST.findall(self._context.sources.raw(file) or b""))
        return sum((records.seconds_of(example) or _UNKNOWN_TEST) + _OVERHEAD for example in due)

    def _names_a_symbol(self, file: str) -> bool:
        """Such a file is the likeliest to fail, so it goes first."""
        text = self._context.sources.raw(file) or b""
        return any(symbol.rpartition(".")[2].encode(errors="replace") in text for symbol in self._symbols)
