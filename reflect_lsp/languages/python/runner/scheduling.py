"""Runs the examples that are due, on as many workers as pays. A test file is never split between workers."""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from reflect_lsp.execution.results import RunError
from reflect_lsp.execution.sentences import some_of
from reflect_lsp.languages.python.runner.connection import Worker
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunOptions
from reflect_lsp.languages.python.runner.records import ResultStore

_TRACED = RunOptions(trace="calls")
_WORTH_A_WORKER = 1.0
_UNKNOWN_TEST = 0.02
_OVERHEAD = 0.002
_BETWEEN_COUNTS = 0.1
"""These four are seconds."""
_BATCH = 200
"""Results are saved after this many examples, so a first run that is cancelled keeps what it has learned."""
_HANGS_ALONE = 2
"""After this many have run out of time alone too, the other workers are not what holds them up."""
_WORLDLY = "its value may depend on the clock or on this machine"
_WORLD = re.compile(
    r"\.(today|now|utcnow)\(|\btime\.(time|time_ns|localtime|ctime)\(\)|\bPath\.(home|cwd)\("
    r"|\b(expanduser|getcwd|gethostname|getuser|getlogin|getpid|cpu_count)\("
)


class Scheduler:
    """An example is due when it may run some units, and its result no longer holds."""

    def __init__(
        self,
        context: RunContext,
        symbols: Mapping[str, set[str]],
        on_step: Callable[[str, int, int], None] = lambda step, done, total: None,
        on_failing: Callable[[ResultStore], Awaitable[None]] | None = None,
    ) -> None:
        """`symbols` are by file. `on_failing` is told of a test file with a failure, and its worker waits for it."""
        self.left_out = 0
        """This many examples did not run, since too many others ran out of time."""
        self._context, self._symbols, self._on_step, self._on_failing = context, symbols, on_step, on_failing
        self._queue: dict[str, ResultStore] = {}
        self._working: set[object] = set()
        """It holds the tasks that have taken a file."""
        self._is_slow = asyncio.Event()
        self._totals: dict[ResultStore, int] = {}
        self._done, self._told_at, self._hung_alone = 0, 0.0, 0

    async def run(self, stores: Sequence[ResultStore]) -> None:
        """Raises RunError."""
        async with self._context.turns.selecting:
            due = [store for store in stores if store.due(self._symbols) != []]
            if tests := [store for store in due if store.kind == "test"]:
                await self._run_tests(tests)
            for store in (store for store in due if store.kind == "doctest"):
                self._totals[store] = len(store.due(self._symbols) or ())
                async with Worker(self._context, module=store.source) as worker:
                    if (imported := (await worker.import_module()).module).status == "passed":
                        await self._run_file(worker, store)
                    else:
                        store.failure_to_load = imported

    async def _run_tests(self, stores: Sequence[ResultStore]) -> None:
        launch, seconds = self._context.launch, {store: self._estimate(store) for store in stores}
        self._on_step(f"loading the tests in {some_of([store.source for store in stores], 1)}", 0, 0)
        ordered = sorted(stores, key=lambda store: (not self._names_a_symbol(store.source), -seconds[store]))
        self._queue = {store.source: store for store in ordered}
        suites = list(launch.suites.grouped(self._queue).values())
        at_once = sum(seconds.values()) // _WORTH_A_WORKER
        count = min(launch.most_workers, len(stores)) - 1
        helpers = [asyncio.create_task(self._help(suites, index < at_once)) for index in range(count)]
        try:
            await self._work(suites)
            for idle in set(helpers) - self._working:
                idle.cancel()
            await asyncio.gather(*helpers, return_exceptions=True)
            # A helper that cannot go on puts its file back.
            await self._work(suites)
        finally:
            for task in helpers:
                task.cancel()
            await asyncio.gather(*helpers, return_exceptions=True)

    async def _help(self, suites: Sequence[list[str]], at_once: bool) -> None:
        if not at_once:
            await self._is_slow.wait()
        with contextlib.suppress(RunError):
            await self._work(suites)

    async def _work(self, suites: Sequence[list[str]]) -> None:
        """Each suite takes a process, which loads all of its files, since one may set up what the others import."""
        for files in (files for files in suites if self._queue.keys() & files):
            async with Worker(self._context, files) as worker:
                began, loading = time.monotonic(), await worker.load()
                for file in self._queue.keys() & files:
                    if file not in loading.tests:
                        self._queue.pop(file).failure_to_load = loading.uncollected.get(file)
                    elif (store := self._queue[file]) not in self._totals:
                        store.list_tests(loading.tests[file])
                        self._totals[store] = len(store.due(self._symbols) or ())
                # Tests that outlast the estimate get the other cores once they have taken as long as loading did.
                wait = _WORTH_A_WORKER + time.monotonic() - began
                asyncio.get_running_loop().call_later(wait, self._is_slow.set)
                for store in (self._queue.pop(file) for file in files if file in self._queue):
                    self._working.add(asyncio.current_task())
                    try:
                        await self._run_file(worker, store)
                    except Exception:
                        self._queue[store.source] = store
                        raise

    async def _run_file(self, worker: Worker, store: ResultStore) -> None:
        turns, due = self._context.turns, store.due(self._symbols) or []
        # A file with nothing due is saved too, since its tests have been listed.
        for batch in [due[start : start + _BATCH] for start in range(0, len(due), _BATCH)] or [[]]:
            outcomes: list[Outcome] = []
            if batch and not self.left_out:
                async with turns.take("batch", self._context.launch.most_workers):
                    outcomes = await worker.run(batch, _TRACED, None, self._count)
            self.left_out += len(batch) - len(outcomes)
            settled = [(e, await self._settled(worker, e, o)) for e, o in zip(batch, outcomes, strict=False)]
            store.add(settled, await worker.load(), worker.module)
        if self._on_failing and self._queue and any(each.outcome.failing for each in store.fresh.values()):
            await self._on_failing(store)

    async def _settled(self, worker: Worker, example: Example, outcome: Outcome) -> Outcome:
        """Does not hold the load on the machine, or the date, against an example."""
        if outcome.timed_out and len(self._working) > 1 and self._hung_alone < _HANGS_ALONE:
            async with self._context.turns.take("alone"):
                (outcome,) = await worker.run([example], _TRACED)
            self._hung_alone += outcome.timed_out
        if example.kind == "doctest" and outcome.actual is not None:
            sources = self._context.sources
            places = sources.places(outcome.executed)
            texts = (unit.text for path, symbol in places for unit in sources.index(path).units[symbol])
            if any(map(_WORLD.search, [example.text, *texts])):
                return replace(outcome, status="broken", message=_WORLDLY)
        return outcome

    def _count(self) -> None:
        self._done += 1
        total = max(sum(self._totals.values()), self._done)
        if self._done == total or time.monotonic() - self._told_at > _BETWEEN_COUNTS:
            self._told_at = time.monotonic()
            self._on_step(f"{self._done:,} of {total:,} tests", self._done, total)

    def _estimate(self, store: ResultStore) -> float:
        if (due := store.due(self._symbols)) is None:
            return _UNKNOWN_TEST * (self._context.sources.saved(store.source) or b"").count(b"def test")
        return sum((store.seconds_of(example) or _UNKNOWN_TEST) + _OVERHEAD for example in due)

    def _names_a_symbol(self, file: str) -> bool:
        """Such a file is the likeliest to fail, so it goes first."""
        text = self._context.sources.saved(file) or b""
        symbols = (symbol for some in self._symbols.values() for symbol in some)
        return any(symbol.rpartition(".")[2].encode(errors="replace") in text for symbol in symbols)
