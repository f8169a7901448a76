"""The results of the examples that may reach some code, and what is said of those that did not run."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from reflect_lsp.execution.results import Executed, SuiteResult, TestReport
from reflect_lsp.execution.sentences import some_of
from reflect_lsp.execution.testbed import RunScope, Tested
from reflect_lsp.findings import Ran
from reflect_lsp.jobs import Target
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.due_examples import DueExamples, known_results
from reflect_lsp.languages.python.runner.outcomes import Outcome
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.runner.reports import loading_report, report_of
from reflect_lsp.repo.change import Change
from reflect_lsp.text.snapshot import FileUnit
from reflect_lsp.text.units import MODULE, Unit

_NO_EXAMPLES = "No doctest or pytest test was found to run for this code"
_NAMED = 8


class SelectedExamples:
    def __init__(self, context: RunContext, change: Change, scope: RunScope) -> None:
        self._context, self._change, self._scope, self._job = context, change, scope, scope.job
        tests = context.tests
        self._symbols = {name: self._symbols_of(t, t.units) for name, t in scope.targets.items()}
        self._related = {file for name in scope.targets for file in tests.related(name)}
        # Where nothing imports a changed module by its name, we cannot tell which tests load it.
        unnamed = (n for n, t in scope.targets.items() if not tests.related(n) and not tests.nearest_users(n))
        is_open = self._job.only_new and any(
            not tests.is_test_code(n) and change.alters(scope.targets[n].snapshot) for n in unnamed
        )
        further = tests.holders if is_open else filter(tests.holders.__contains__, scope.suites)
        self._files = sorted({*self._related, *further})
        self._modules = list(dict.fromkeys([*scope.targets, *filter(tests.has_doctests, scope.suites)]))
        self.results: list[TestResult] = []

    async def run(self) -> Tested:
        """Raises RunError."""
        context, job, unrun = self._context, self._job, 0
        wanted = {name: self._symbols_of(t, self._spent_on(t)) for name, t in self._scope.targets.items()}
        due = DueExamples(context, wanted, job.on_step, self._tell if self._scope.on_failing else None)
        if context.may_run and (any(wanted.values()) or self._scope.suites):
            unrun = await due.run(self._files, self._modules)
        is_due = not context.may_run and due.exist(self._files, self._modules)
        self.results = known_results(context, self._files, self._modules)
        reports = [*self._reports(self.results), *self._loading_reports()]
        if unrun:
            left = "so many others ran out of time"
            reports.append(
                TestReport(
                    self._files[0] if self._files else "", "left", "blocked", left, title=f"{unrun} examples"
                )
            )
        by_suite = defaultdict(list)
        for report in reports:
            by_suite[report.suite].append(report)
        counted = {(r.source, r.example) for r in self.results if r.outcome.status != "blocked"}
        fresh = len(counted & context.ran.keys())
        unreached = {} if unrun or is_due else dict(self._unreached())
        notes = list(self._skipped(reports))
        for name, units in unreached.items():
            symbols = some_of([*dict.fromkeys(f"`{each.unit.symbol}`" for each in units)], _NAMED)
            notes.append(f"No test reaches these changed functions of {name}: {symbols}")
        if not self.results and not context.uncollected and not job.edited_only and context.tests.runs_tests:
            notes.append(_NO_EXAMPLES)
        results = {suite: SuiteResult(tuple(some)) for suite, some in by_suite.items()}
        untested = tuple(unit for units in unreached.values() for unit in units)
        return Tested(results, Ran(fresh, len(counted) - fresh), notes, untested, is_due)

    async def _tell(self, file: str) -> None:
        assert self._scope.on_failing is not None
        result = SuiteResult(tuple(self._reports(known_results(self._context, [file], []))))
        if result.failures:
            await self._scope.on_failing(file, result)

    def _spent_on(self, target: Target) -> list[Unit]:
        return [unit for unit in target.units if not self._job.edited_only or unit in target.edited]

    def _symbols_of(self, target: Target, units: list[Unit]) -> set[str]:
        """A change can break a file's tests without editing a unit: by deleting one, or a file that it uses."""
        symbols = {unit.symbol for unit in units}
        if self._job.only_new and not target.selection:
            symbols |= {MODULE, *(gone.unit.symbol for gone in self._change.of(target.snapshot).deleted)}
        return symbols

    def _reports(self, results: list[TestResult]) -> Iterator[TestReport]:
        """Without what went wrong apart from the code in question."""
        context, is_test = self._context, self._context.tests.is_test_code
        for result in results:
            outcome, is_further = (
                result.outcome,
                result.source not in self._related and result.example.kind == "test",
            )
            stopped_short = result.example.kind == "test" and all(is_test(path) for path, _ in result.reach)
            concerns = outcome.status == "passed" or self._is_reached_by(result)
            if outcome.failing:
                concerns |= self._job.only_new or result.source in self._scope.suites
            elif outcome.status == "blocked":
                concerns |= stopped_short or is_further
            if concerns:
                report = report_of(context, result.source, result.example, outcome, Executed(result.reach))
                is_optional = is_further and bool(self._related) and not self._is_reached_by(result)
                yield replace(report, is_optional=True) if is_optional and not report.failing else report

    def _is_reached_by(self, result: TestResult) -> bool:
        """A failure also counts when it may have read one of a file's constants."""
        tests = self._context.tests
        if result.example.name in self._symbols.get(result.source, ()):
            return True
        if any(symbol in self._symbols.get(path, ()) for path, symbol in result.reach):
            return True
        return result.outcome.failing and any(
            (result.source == name or result.source in tests.related(name))
            and not tests.is_test_code(name)
            and any(u.kind != "function" and u.symbol in self._symbols[name] for u in target.snapshot.units)
            for name, target in self._scope.targets.items()
        )

    def _loading_reports(self) -> Iterator[TestReport]:
        for path, outcome in self._context.uncollected.items():
            if path in self._files or path in self._modules:
                report = loading_report(self._context, path, outcome, None)
                yield replace(report, is_optional=self._job.only_new and not self._may_reach(path, outcome))

    def _may_reach(self, test_file: str, outcome: Outcome) -> bool:
        """Going by names, for a test file that cannot be loaded. Code that a framework finds needs no name."""
        context, targets = self._context, self._scope.targets
        sources, tests = context.sources, context.tests
        if test_file not in self._related and test_file not in self._modules:
            return not self._related
        is_own_fault = any(path == test_file for path, _ in outcome.frames) and test_file not in targets
        if not is_own_fault or context.launch.suites.around(test_file).django_settings:
            return True
        owns = [
            (name, self._change.of(t.snapshot))
            for name, t in targets.items()
            if test_file in tests.related(name)
        ]
        changed = [
            (name, u) for name, own in owns for u in (*own.units, *(gone.unit for gone in own.deleted))
        ]
        files = [test_file, *(path for path in tests.files if path.endswith("conftest.py"))]
        start = [
            (path, unit.symbol) for path in files if (own := sources.snapshot(path)) for unit in own.units
        ]
        start += [
            (n, u.symbol) for n, _ in owns for u in targets[n].snapshot.units if u.text.lstrip()[:1] == "@"
        ]
        named = sources.within_reach(start, tests.files)
        return not changed or any(u.kind != "function" or (name, u.symbol) in named for name, u in changed)

    def _skipped(self, reports: list[TestReport]) -> Iterator[str]:
        for report in reports:
            if report.status == "skipped" and not report.name:
                yield f"{report.suite} skips itself, so its tests did not run: {report.message}"
            elif report.status == "skipped" and report.message:
                yield f"{report.suite}: {report.label} is not checked to its end: {report.message}"

    def _unreached(self) -> Iterator[tuple[str, list[FileUnit]]]:
        """Silent where a test that did not run to its end may be the one that reaches them."""
        context, outcomes = self._context, [result.outcome for result in self.results]
        # A call with the wrong arguments never enters its function.
        is_unsure = context.uncollected or any(
            o.status in ("blocked", "slow") or o.error == "TypeError" for o in outcomes
        )
        if is_unsure or not (self._change.base and outcomes and context.tests.runs_tests):
            return
        reached = {place for result in self.results for place in result.reach}
        for name, target in self._scope.targets.items():
            changed = self._change.of(target.snapshot).units if not context.tests.is_test_code(name) else {}
            units = (u for u in self._spent_on(target) if u in changed and u.kind == "function")
            if found := [FileUnit(target.snapshot, u) for u in units if (name, u.symbol) not in reached]:
                yield name, found
