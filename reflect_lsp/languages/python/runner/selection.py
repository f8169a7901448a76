"""Selects the examples that may reach some code, and runs those that are due on as many workers as pays.

A test file is never split between workers.
"""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from reflect_lsp.execution.results import Executed, SuiteResult, TestReport
from reflect_lsp.execution.testbed import RunScope, Tested
from reflect_lsp.findings import Ran
from reflect_lsp.jobs import Target
from reflect_lsp.languages import grouped
from reflect_lsp.languages.python.runner.connection import Worker
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.records import TRACED, Example, ExampleResult, Outcome, ResultStore
from reflect_lsp.languages.python.runner.reports import loading_report, report_of
from reflect_lsp.text import MODULE, FileUnit, Unit, listed

_WORTH_A_WORKER = 1.0
_UNKNOWN_TEST = 0.05
_BETWEEN_COUNTS = 0.1
"""These three are seconds."""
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
        self._totals: dict[ResultStore, int] = {}
        self._done, self._told_at, self._tries_alone = 0, 0.0, 0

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
        self._on_step(f"loading the tests in {listed([store.source for store in stores], 1)}", 0, 0)
        ordered = sorted(stores, key=lambda store: (not self._names_a_symbol(store.source), -seconds[store]))
        self._queue = {store.source: store for store in ordered}
        suites = list(grouped(self._queue, launch.suites.of).values())
        cores = 1 if launch.shares_servers else self._context.turns.cores
        count = min(cores, len(stores), 1 + int(sum(seconds.values()) / _WORTH_A_WORKER))
        if count > 1:
            self._tries_alone = _HANGS_ALONE
            # A worker that cannot go on puts its file back, and the last one below takes what is left.
            await asyncio.gather(*(self._work(suites) for _ in range(count)), return_exceptions=True)
        await self._work(suites)

    async def _work(self, suites: Sequence[list[str]]) -> None:
        """Each suite takes a process, which loads all of its files, since one may set up what the others import."""
        for files in (files for files in suites if self._queue.keys() & files):
            async with Worker(self._context, files) as worker:
                loading = await worker.load()
                for file in self._queue.keys() & files:
                    if file not in loading.tests:
                        self._queue.pop(file).failure_to_load = loading.uncollected.get(file)
                    elif (store := self._queue[file]) not in self._totals:
                        store.list_tests(loading.tests[file])
                        self._totals[store] = len(store.due(self._symbols) or ())
                for store in (self._queue.pop(file) for file in files if file in self._queue):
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
                async with turns.take(is_alone=False):
                    outcomes = await worker.run(batch, TRACED, self._count)
            self.left_out += len(batch) - len(outcomes)
            settled = [(e, await self._settled(worker, e, o)) for e, o in zip(batch, outcomes, strict=False)]
            store.add(settled, await worker.load(), worker.module)
        if self._on_failing and self._queue and any(each.outcome.failing for each in store.fresh.values()):
            await self._on_failing(store)

    async def _settled(self, worker: Worker, example: Example, outcome: Outcome) -> Outcome:
        """Does not hold the load on the machine, or the date, against an example."""
        if outcome.timed_out and self._tries_alone > 0:
            async with self._context.turns.take(is_alone=True):
                (outcome,) = await worker.run([example], TRACED)
            self._tries_alone -= outcome.timed_out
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
        return sum(store.seconds_of(example) or _UNKNOWN_TEST for example in due)

    def _names_a_symbol(self, file: str) -> bool:
        """Such a file is the likeliest to fail, so it goes first."""
        text = self._context.sources.saved(file) or b""
        symbols = (symbol for some in self._symbols.values() for symbol in some)
        return any(symbol.rpartition(".")[2].encode(errors="replace") in text for symbol in symbols)


class ExampleSelection:
    def __init__(self, context: RunContext, scope: RunScope) -> None:
        self._context, self._change, self._scope, self._job = context, context.change, scope, scope.job
        self._tests, self._targets = tests, targets = context.tests, scope.targets
        self._symbols = {name: self._symbols_of(target, target.units) for name, target in targets.items()}
        self._importers = {file for name in targets for file in tests.importers(name)}
        # Where nothing imports a changed module by its name, we cannot tell which tests load it.
        product = (name for name in targets if not tests.is_test_code(name))
        unnamed = (targets[n].snapshot for n in product if not (tests.importers(n) or tests.nearest_users(n)))
        needs_all = self._job.only_new and any(map(self._change.alters, unnamed))
        further = tests.runnable if needs_all else set(tests.runnable).intersection(scope.suites)
        self._modules = dict.fromkeys([*targets, *filter(tests.has_doctests, scope.suites)])
        self._stores = context.stores(sorted({*self._importers, *further}), self._modules)
        self.results: list[ExampleResult] = []

    async def run(self) -> Tested:
        """Raises RunError."""
        context, stores = self._context, self._stores
        wanted = {name: self._symbols_of(t, self._spent_on(t)) for name, t in self._targets.items()}
        scheduler = Scheduler(context, wanted, self._job.listeners.on_step, self._tell_early)
        if context.may_run and (any(wanted.values()) or self._scope.suites):
            await scheduler.run(stores)
        is_due = not context.may_run and any(store.due(wanted) != [] for store in stores)
        self.results = [result for store in stores for result in store.results()]
        unloadable = {store.source: store.failure_to_load for store in stores if store.failure_to_load}
        reports = list(self._reports(self.results))
        for path, outcome in unloadable.items():
            is_optional = self._job.only_new and not self._may_use_the_change(path, outcome)
            reports.append(replace(loading_report(context, path, outcome), is_optional=is_optional))
        if scheduler.left_out:
            reason, title = "so many others ran out of time", f"{scheduler.left_out} examples"
            reports.append(TestReport(stores[-1].source, "left", "blocked", reason, title=title))
        untested = {} if scheduler.left_out or is_due or unloadable else self._untested()
        notes = list(_notes(reports, untested))
        has_examples = self.results or unloadable or context.launch.suites.is_left_to_a_shell
        if not has_examples and not self._job.edited_only:
            notes.append("No doctest or pytest test was found to run for this code")
        by_suite = grouped(reports, lambda report: report.suite)
        counted = {result.example for result in self.results if result.outcome.status != "blocked"}
        fresh = sum(example in counted for store in stores for example in store.fresh)
        results = {suite: SuiteResult(tuple(some)) for suite, some in by_suite.items()}
        units = tuple(unit for some in untested.values() for unit in some)
        return Tested(results, Ran(fresh, len(counted) - fresh), notes, units, is_due)

    async def _tell_early(self, store: ResultStore) -> None:
        result = SuiteResult(tuple(self._reports(store.results())))
        if result.failures and self._scope.on_failing:
            await self._scope.on_failing(store.source, result)

    def _spent_on(self, target: Target) -> list[Unit]:
        return [unit for unit in target.units if not self._job.edited_only or unit in target.edited]

    def _symbols_of(self, target: Target, units: Iterable[Unit]) -> set[str]:
        """A change can break a file's tests without editing a unit: by deleting one, or a file that it uses."""
        symbols = {unit.symbol for unit in units}
        if self._job.only_new and not target.selection:
            symbols |= {MODULE, *(gone.unit.symbol for gone in self._change.of(target.snapshot).deleted)}
        return symbols

    def _reports(self, results: Iterable[ExampleResult]) -> Iterator[TestReport]:
        """Leaves out what went wrong apart from the code in question."""
        for result in results:
            example, outcome = result.example, result.outcome
            report = report_of(self._context, example, outcome, Executed(result.executed))
            is_affected = report.failing and (self._job.only_new or example.source in self._scope.suites)
            is_blocked_test = outcome.status == "blocked" and example.kind == "test"
            if outcome.status == "passed" or is_affected or self._runs_a_target(result):
                yield report
            elif is_blocked_test and example.source not in self._importers:
                yield replace(report, is_optional=bool(self._importers))
            elif is_blocked_test and not self._context.product_of(result):
                yield report

    def _runs_a_target(self, result: ExampleResult) -> bool:
        """A failure also counts when it may have read one of a file's constants."""
        source, tests = result.example.source, self._tests
        places = [(source, result.example.name), *result.executed]
        if any(symbol in self._symbols.get(path, ()) for path, symbol in places):
            return True
        return result.outcome.failing and any(
            source in (name, *tests.importers(name))
            and not tests.is_test_code(name)
            and any(u.kind != "function" and u.symbol in self._symbols[name] for u in target.snapshot.units)
            for name, target in self._targets.items()
        )

    def _may_use_the_change(self, file: str, outcome: Outcome) -> bool:
        """It goes by names, for a test file that cannot be loaded. Code that a framework finds needs no name."""
        sources, tests = self._context.sources, self._tests
        if file not in self._importers and file not in self._modules:
            return not self._importers
        is_own_fault = any(path == file for path, _ in outcome.frames) and file not in self._targets
        if not is_own_fault or self._context.launch.suites.around(file).django_settings:
            return True
        start = [(path, symbol) for path in (file, *tests.conftests) for symbol in sources.index(path).units]
        changed: list[tuple[str, Unit]] = []
        for name, target in self._targets.items():
            if file in tests.importers(name):
                own = self._change.of(target.snapshot)
                changed += ((name, unit) for unit in (*own.units, *(gone.unit for gone in own.deleted)))
                start += ((name, u.symbol) for u in target.snapshot.units if u.text.lstrip().startswith("@"))
        named = sources.callable_from(start, tests.files)
        return not changed or any(u.kind != "function" or (name, u.symbol) in named for name, u in changed)

    def _untested(self) -> dict[str, list[FileUnit]]:
        """Returns the changed functions that no test runs, unless one that did not run to its end may do so."""
        outcomes = [result.outcome for result in self.results]
        # A call with the wrong arguments never enters its function.
        is_unsure = any(each.status in ("blocked", "slow") or each.error == "TypeError" for each in outcomes)
        is_unsure |= self._context.launch.suites.is_left_to_a_shell
        if is_unsure or not (self._change.base and outcomes):
            return {}
        executed, found = {place for result in self.results for place in result.executed}, defaultdict(list)
        for name, target in self._targets.items():
            changed = self._change.of(target.snapshot).units if not self._tests.is_test_code(name) else {}
            for unit in self._spent_on(target):
                if unit in changed and unit.kind == "function" and (name, unit.symbol) not in executed:
                    found[name].append(FileUnit(target.snapshot, unit))
        return found


def _notes(reports: Iterable[TestReport], untested: dict[str, list[FileUnit]]) -> Iterator[str]:
    for report in reports:
        if report.status == "skipped" and not report.name:
            yield f"{report.suite} skips itself, so its tests did not run: {report.message}"
        elif report.status == "skipped" and report.message:
            yield f"{report.suite}: {report.label} is not checked to its end: {report.message}"
    for name, units in untested.items():
        symbols = listed([*dict.fromkeys(f"`{each.unit.symbol}`" for each in units)], 8)
        yield f"No test reaches these changed functions of {name}: {symbols}"
