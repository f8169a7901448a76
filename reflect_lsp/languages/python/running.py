"""Runs pytest, Django's runner, unittest and doctests, in a worker that traces them."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from reflect_lsp.execution.results import Executed, NotCachedError, RunRequest, SuiteResult, TestReport
from reflect_lsp.execution.testbed import RunScope, RunSetup, Suspect, Testbed, Tested
from reflect_lsp.findings import Candidate, Check, Declined, Finding
from reflect_lsp.languages import grouped
from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.languages.python.repair.search import Locator, repairs
from reflect_lsp.languages.python.runner.behaviour import compared
from reflect_lsp.languages.python.runner.claims import contradicts_tests, disproved, is_documented
from reflect_lsp.languages.python.runner.connection import Worker
from reflect_lsp.languages.python.runner.context import UNTITLED, RunContext, Turns, open_version
from reflect_lsp.languages.python.runner.launch import workspace_of
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.records import Example, ExampleResult, Outcome, RunOptions, doctests
from reflect_lsp.languages.python.runner.reports import loading_report, report_of
from reflect_lsp.languages.python.runner.selection import ExampleSelection
from reflect_lsp.repo import Change
from reflect_lsp.store.database import Recording
from reflect_lsp.text import Snapshot


class PythonAdapter:
    def __init__(self, setup: RunSetup) -> None:
        self._setup = replace(setup, root=workspace_of(setup.root, setup.settings))
        self._turns = Turns()

    async def open(self, change: Change, snapshots: Sequence[Snapshot], may_run: bool) -> "PythonTestbed":
        version = await open_version(self._setup, change.head, snapshots)
        return PythonTestbed(self._setup, self._turns, change, may_run, *version)


class PythonTestbed(RunContext):
    traces = "always"
    selects_tests = True
    test_name = "test_{}.py"
    _selected: Sequence[ExampleResult] = ()

    async def run(self, request: RunRequest) -> dict[str, SuiteResult]:
        return await _FreshRun(self, request).tests()

    async def select(self, scope: RunScope) -> Tested:
        selection = ExampleSelection(self, scope)
        tested = await selection.run()
        self._selected = selection.results
        return tested

    async def script(self, name: str, source: str, request: RunRequest) -> SuiteResult:
        """A script that imports what it needs can run where its module is missing."""
        version = self if name else self.edited({UNTITLED: b""})
        return await _FreshRun(version, request).script(name or UNTITLED, source)

    async def locate(self, failure: TestReport, tested: Tested, scope: RunScope) -> list[Suspect]:
        locator = self._locator(failure, tested)
        return await locator.anywhere(scope.targets, self.change.base is not None) if locator else []

    async def narrow(self, failure: TestReport, tested: Tested, suspect: Suspect) -> list[Suspect]:
        snapshot, unit, locator = suspect.snapshot, suspect.unit, self._locator(failure, tested)
        name = self.name_of(snapshot.path)
        rows = self.change.of(snapshot).rows.intersection(snapshot.rows_of(unit))
        is_runnable = self.is_source(name) and (name == failure.suite or failure.suite in self.test_files)
        if not (locator and is_runnable) or len({snapshot.first_head([row]) for row in rows} - {None}) < 2:
            return [suspect]
        base = self.change.before(snapshot.path) or Snapshot(b"", GRAMMAR)
        first, *others = (await locator.localized(name, base, [unit.span]))[1] or [suspect]
        reason = suspect.reason if suspect.is_proven else first.reason
        return [replace(suspect, span=first.span, reason=reason), *others]

    def _locator(self, failure: TestReport, tested: Tested) -> Locator | None:
        failing = {report.id for report in tested.reports if report.failing}
        results = {result.example.id: result for result in self._selected}
        sure = [result for key, result in results.items() if key in failing or not result.outcome.failing]
        return Locator(self, results[failure.id], sure) if failure.id in results else None

    async def repairs(self, finding: Finding) -> Sequence[Candidate | Declined]:
        base = self.change.before(finding.path) if finding.since != "before" else None
        async with self.module(finding.path) as runner:
            return await repairs(runner, base, finding)

    async def behaviour(self, finding: Finding, new: Testbed) -> Check:
        assert isinstance(new, PythonTestbed)
        return await compared(self, new, finding)

    async def survivors(self, claims: Sequence[Finding]) -> Sequence[Finding]:
        return await disproved(self.module(claims[0].path), claims)

    async def contradicts(self, claim: Finding, witness: str) -> bool:
        async with self.module(claim.path) as runner:
            return await contradicts_tests(runner, claim, witness)

    def documents(self, claim: Finding, witness: str) -> bool:
        return claim.snapshot.grammar is GRAMMAR and is_documented(claim, witness)

    def module(self, path: Path | None) -> ModuleRunner:
        """A caller that runs examples on it closes it."""
        return ModuleRunner(self, self.name_of(path))


class _FreshRun:
    """Serves one request in a new process, which loads only what the project's own command would.

    Each result is kept under all that it read. Its methods raise RunError and NotCachedError.
    """

    def __init__(self, version: RunContext, request: RunRequest) -> None:
        self._context, self._request = version.for_author(request.author), request
        self._is_models = request.author != "project"
        watch = request.watch[:1]
        if not self._is_models and request.attempt == 2:
            # A failure is blamed as its second run reports it, and changed code may have run only on import.
            watch = tuple(map(version.name_of, sorted(version.change.moves)))
        self._watched = next(filter(version.is_source, watch), "")
        # What a model's test executes decides its worth, so it is traced for as long as can be afforded.
        self._options = RunOptions(trace="lines", is_thorough=self._is_models, most_hangs=3)
        self._read: set[str] = set()
        """The result that is being worked out rests on these files."""

    async def tests(self) -> dict[str, SuiteResult]:
        suites, results = self._context.launch.suites, {}
        for files in grouped(self._request.suites, suites.of).values():
            tests = filter(suites.holds_tests, files)
            async with Worker(self._context, tests, self._watched, imports=False) as worker:
                for file in files:
                    results[file] = await self._cached(file, "", partial(self._suite, worker, file))
        return results

    async def script(self, module: str, source: str) -> SuiteResult:
        example = Example("script" if self._request.author == "reader" else "witness", module, text=source)
        return await self._cached(module, source, partial(self._among_names, module, [example]))

    async def _cached(
        self, suite: str, script: str, run: Callable[[], Awaitable[SuiteResult]]
    ) -> SuiteResult:
        context, request, sources = self._context, self._request, self._context.sources
        version = context.revision.tree.commit, context.edits, context.deleted
        asked = request.only.get(suite), request.attempt, self._watched, request.author, script
        key = context.key("run", suite, version, asked, [each.text for each in self._doctests(suite)])

        async def compute(recording: Recording) -> SuiteResult:
            self._read, grants = {suite}, context.launch.grants
            # A failure is run again while no other test runs. A model's code waits only if it shares a server.
            is_alone = not self._is_models or grants.ports or grants.sockets
            async with context.turns.take(is_alone=True) if is_alone else nullcontext():
                result = await run()
            recording.reads = sources.needs([], self._read, whole=True)
            recording.lasts = not (result.is_blocked or sources.were_saved_meanwhile(self._read))
            return result

        result = context.fresh.get(key) or await context.cached(key, SuiteResult, compute)
        if result is None:
            raise NotCachedError
        return context.fresh.setdefault(key, result)

    async def _suite(self, worker: Worker, file: str) -> SuiteResult:
        reports = await self._tests_of(worker, file) if file in worker.tests else ()
        if examples := self._doctests(file):
            reports += (await self._among_names(file, examples)).reports
        worst = {report.name: report for report in sorted(reports, key=lambda each: each.failing)}
        return SuiteResult(tuple(worst.values()))

    async def _tests_of(self, worker: Worker, file: str) -> tuple[TestReport, ...]:
        loading, is_quick = await worker.load(), self._request.patience is not None
        self._read.update(loading.module.files)
        if failure := loading.uncollected.get(file):
            return (self._unloadable(file, failure, loading.module),)
        tests = (Example("test", file, name, was_quick=is_quick) for name in loading.tests.get(file, ()))
        return (await self._run(worker, self._wanted(tests))).reports

    async def _among_names(self, module: str, examples: list[Example]) -> SuiteResult:
        async with Worker(self._context, module=module) as worker:
            loading = await (worker.import_module() if examples[0].kind == "doctest" else worker.load())
            if loading.module.status != "passed":
                return SuiteResult((self._unloadable(module, loading.module, loading.module),))
            return await self._run(worker, examples)

    def _doctests(self, file: str) -> list[Example]:
        """They are those from before any edit of ours, so that rewriting an example proves nothing."""
        return self._wanted(doctests(file, self._context.tests.sources.snapshot(file)))

    def _wanted(self, examples: Iterable[Example]) -> list[Example]:
        only = self._request.only
        return [each for each in examples if each.source not in only or each.id[1] in only[each.source]]

    async def _run(self, worker: Worker, examples: list[Example]) -> SuiteResult:
        on_import, outcomes = (await worker.load()).module, await worker.run(examples, self._options)
        outcomes += [Outcome("blocked", message="it was left, since other tests hang")] * len(examples)
        pairs = list(zip(examples, outcomes, strict=False))
        reports = (self._report(example, outcome, on_import, worker.module) for example, outcome in pairs)
        printed = "".join(outcome.actual or "" for example, outcome in pairs if example.kind == "script")
        return SuiteResult(tuple(reports), printed=printed.replace(str(self._context.sources.folder), "."))

    def _report(self, example: Example, outcome: Outcome, on_import: Outcome, watched: str) -> TestReport:
        """Where a file is watched, what ran on import counts as executed, since the test may use what came of it."""
        context, files = self._context, {*outcome.files, *on_import.files}
        self._read.update(files, (f"{path}/" for path in (context.tests.files if outcome.spawns else ())))
        executed = Executed(
            frozenset(context.sources.places(outcome.executed) | context.sources.places(on_import.executed)),
            frozenset((watched, line) for _, lines in outcome.spectra for line in lines),
            None if outcome.spawns else frozenset(name.removesuffix("/") for name in files),
            frozenset() if outcome.partial or outcome.spawns else None,
        )
        return report_of(context, example, outcome, executed)

    def _unloadable(self, file: str, outcome: Outcome, on_import: Outcome) -> TestReport:
        """A module that fails to import is not among those that are loaded, and one that is missing may appear."""
        context = self._context
        self._read.update(on_import.files, dict(outcome.frames), context.tests.files, ["./"])
        executed = Executed(frozenset(context.sources.places(on_import.executed)))
        return replace(loading_report(context, file, outcome), executed=executed)
