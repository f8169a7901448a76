"""Runs pytest, Django's runner, unittest and doctests, in a worker that traces them."""

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path

from reflect_lsp.execution.results import Executed, NotCachedError, RunRequest, SuiteResult, TestReport
from reflect_lsp.execution.testbed import Overlay, RunScope, RunSetup, Suspect, Testbed, Tested
from reflect_lsp.findings import Candidate, Finding
from reflect_lsp.jobs import Check, Declined
from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.languages.python.repair.search import repairs
from reflect_lsp.languages.python.runner.behaviour import compared
from reflect_lsp.languages.python.runner.claims import contradicts_tests, disproved, is_documented
from reflect_lsp.languages.python.runner.connection import Worker
from reflect_lsp.languages.python.runner.context import RunContext, Turns
from reflect_lsp.languages.python.runner.interpreter import workspace_of
from reflect_lsp.languages.python.runner.localization import Locator
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.records import Example, ExampleResult, Outcome, RunOptions, doctests
from reflect_lsp.languages.python.runner.reports import loading_report, report_of
from reflect_lsp.languages.python.runner.selection import ExampleSelection
from reflect_lsp.languages.python.runner.sources import TracedSources
from reflect_lsp.languages.python.syntax.nodes import SUFFIXES
from reflect_lsp.repo import Change, Revision
from reflect_lsp.text import Snapshot

_UNTITLED = "untitled_buffer.py"
"""A module that has no file runs under this name."""
_Results = dict[str, SuiteResult]


class PythonAdapter:
    def __init__(self, setup: RunSetup) -> None:
        self._setup = replace(setup, root=workspace_of(setup.root, setup.settings))
        self._turns = Turns()

    async def open(self, change: Change, snapshots: Sequence[Snapshot], may_run: bool) -> "PythonTestbed":
        root = self._setup.root
        python = (snapshot for snapshot in snapshots if snapshot.grammar is GRAMMAR)
        own = (s for s in python if s.path is None or s.path.is_relative_to(root))
        overlays = {s.path.relative_to(root).as_posix() if s.path else _UNTITLED: s for s in own}
        context = await RunContext.open(self._setup, change.head, overlays, may_run, self._turns)
        deleted = (part for path in change.gone for part in path.with_suffix("").parts[len(root.parts) :])
        return PythonTestbed(replace(context, deleted=frozenset(deleted)), change)


class PythonTestbed(Testbed):
    traces = "always"
    selects_tests = True
    test_name = "test_{}.py"

    def __init__(self, context: RunContext, change: Change, documented: TracedSources | None = None) -> None:
        self.context, self._change, self._tests = context, change, context.tests
        self.root, self.revision = context.sources.root, context.sources.revision
        self.settings, self.may_run = context.launch.settings, context.may_run
        self._documented = documented or context.sources
        self._fresh_results: _Results = {}
        self._selected: list[ExampleResult] = []

    async def run(self, request: RunRequest) -> dict[str, SuiteResult]:
        return await self._fresh(request).tests()

    def _fresh(self, request: RunRequest) -> "_FreshRun":
        watch = request.watch[:1]
        if request.author == "project" and request.attempt == 2:
            # A failure is blamed as its second run reports it, and changed code may have run only on import.
            watch = tuple(map(self.name_of, sorted(self._change.moves)))
        request = replace(request, watch=tuple(filter(self.is_source, watch))[:1])
        return _FreshRun(self.context, request, self._documented, self._fresh_results)

    async def select(self, scope: RunScope) -> Tested:
        selection = ExampleSelection(self.context, self._change, scope)
        tested = await selection.run()
        self._selected = selection.results
        return tested

    async def script(self, name: str, source: str, request: RunRequest) -> SuiteResult:
        """A script that imports what it needs can run where its module is missing."""
        version = self if name else self.edited({_UNTITLED: b""})
        return await version._fresh(request).script(name or _UNTITLED, source)

    async def at(self, revision: Revision) -> Testbed:
        old = self.context
        setup = RunSetup(self.root, self.settings, old.memo, old.launch.author)
        return PythonTestbed(await RunContext.open(setup, revision, {}, old.may_run, old.turns), self._change)

    def edited(self, files: Overlay) -> "PythonTestbed":
        overlays = {
            name: Snapshot(data, GRAMMAR, self.root / name)
            for name, data in files.items()
            if data is not None and self.is_source(name)
        }
        # The worker imports an overlay in place of a file, so only what is new or no module has to be written.
        imported = {name for name in overlays if name == _UNTITLED or self.snapshot(name)}
        laid = {name: data for name, data in files.items() if name not in imported}
        return PythonTestbed(self.context.edited(overlays, laid), self._change, self._documented)

    async def locate(self, failure: TestReport, tested: Tested, scope: RunScope) -> list[Suspect]:
        locator = self._locator(failure, tested)
        return await locator.anywhere(scope.targets, self._change.base is not None) if locator else []

    async def narrow(self, failure: TestReport, tested: Tested, suspect: Suspect) -> list[Suspect]:
        snapshot, unit, locator = suspect.snapshot, suspect.unit, self._locator(failure, tested)
        name = self.name_of(snapshot.path)
        rows = self._change.of(snapshot).rows.intersection(snapshot.rows_of(unit))
        is_runnable = self.is_source(name) and (name == failure.suite or failure.suite in self.test_files)
        if not (locator and is_runnable) or len({snapshot.first_head([row]) for row in rows} - {None}) < 2:
            return [suspect]
        base = self._change.before(snapshot.path) or Snapshot(b"", GRAMMAR)
        first, *others = await locator.changed(name, base, unit.span) or [suspect]
        reason = suspect.reason if suspect.is_proven else first.reason
        return [replace(suspect, span=first.span, reason=reason), *others]

    def _locator(self, failure: TestReport, tested: Tested) -> Locator | None:
        failing = {report.id for report in tested.reports if report.failing}
        results = {result.example.id: result for result in self._selected}
        sure = [result for key, result in results.items() if key in failing or not result.outcome.failing]
        return Locator(self.context, results[failure.id], sure) if failure.id in results else None

    async def repairs(self, finding: Finding) -> Sequence[Candidate | Declined]:
        base = self._change.before(finding.path) if finding.since != "before" else None
        async with self.module(finding.path) as runner:
            return await repairs(runner, base, finding)

    async def behaviour(self, finding: Finding, new: Testbed) -> Check:
        assert isinstance(new, PythonTestbed)
        name = self.name_of(finding.path)
        before, after = (ModuleRunner(each.context, name, tells_a_model=True) for each in (self, new))
        async with before, after:
            return await compared(before, after, finding)

    async def survivors(self, claims: Sequence[Finding]) -> Sequence[Finding]:
        async with self.module(claims[0].path) as runner:
            return await disproved(runner, claims)

    async def contradicts(self, claim: Finding, witness: str) -> bool:
        async with self.module(claim.path) as runner:
            return await contradicts_tests(runner, claim, witness)

    def documents(self, claim: Finding, witness: str) -> bool:
        return claim.snapshot.grammar is GRAMMAR and is_documented(claim, witness)

    def module(self, path: Path | None) -> ModuleRunner:
        """The caller closes it."""
        return ModuleRunner(self.context, self.name_of(path))

    def name_of(self, path: Path | None) -> str:
        return super().name_of(path) if path else _UNTITLED

    def snapshot(self, name: str) -> Snapshot | None:
        return self.context.sources.snapshot(name) if self.is_source(name) else super().snapshot(name)

    @property
    def test_files(self) -> Sequence[str]:
        return self._tests.runnable

    def has_suite(self, suite: str) -> bool:
        return suite in self._tests.runnable or self._tests.has_doctests(suite)

    def is_source(self, name: str) -> bool:
        if name.endswith(".pyi"):
            return False
        return name.endswith(SUFFIXES) or self.context.sources.snapshot(name) is not None

    def is_test(self, name: str) -> bool:
        return self._tests.is_test_code(name)

    def reaching(self, names: Iterable[str]) -> list[str]:
        sources = list(filter(self.is_source, names))
        related = (file for name in sources for file in self._tests.importers(name))
        return list(dict.fromkeys([*related, *filter(self._tests.has_doctests, sources)]))

    def around(self, name: str) -> list[str]:
        return list(self._tests.runnable)

    def users(self, name: str) -> Iterable[str]:
        return self._tests.nearest_users(name)

    def command_for(self, test_file: str) -> str:
        return self.context.launch.suites.command_for(test_file)

    def support_of(self, test_file: str) -> list[str]:
        """Returns each `conftest.py` above it, the helpers that it imports, and factories."""
        tests, holds_tests = self._tests, self.context.launch.suites.holds_tests
        others = [name for name in tests.files if not holds_tests(name) and not name.endswith("__init__.py")]
        names = {name for name in others if self.is_test(name) and test_file in tests.nearest_users(name)}
        names.update(name for name in others if os.path.basename(name) == "factories.py")
        shared = {name: len(os.path.commonpath([name, test_file])) for name in names}
        return sorted(names, key=lambda name: (not name.endswith("conftest.py"), -shared[name], name))


class _FreshRun:
    """Serves one request in a new process, which loads only what the project's own command would.

    Each result is kept under all that it read. Its methods raise RunError and NotCachedError.
    """

    def __init__(
        self, context: RunContext, request: RunRequest, documented: TracedSources, known: _Results
    ) -> None:
        """Docstrings are taken from `documented`, so that rewriting an example proves nothing.

        `known` also holds the results that the cache must not, so that nothing runs twice in one review.
        """
        self._context, self._request = context.for_author(request.author), request
        self._documented, self._known = documented, known
        self._is_models = request.author != "project"
        # What a model's test executes decides its worth, so it is traced for as long as can be afforded.
        self._options = RunOptions(trace="lines", is_thorough=self._is_models, most_hangs=3)
        self._read: set[str] = set()
        """The result that is being worked out rests on these files."""

    async def tests(self) -> dict[str, SuiteResult]:
        keys = {suite: self._key(suite) for suite in self._request.suites}
        if due := [suite for suite, key in keys.items() if not await self._is_known(key)]:
            async with self._turn():
                for files in self._context.launch.suites.grouped(due).values():
                    await self._run_suite({file: keys[file] for file in files})
        return {suite: self._known[key] for suite, key in keys.items()}

    async def _run_suite(self, keys: dict[str, str]) -> None:
        context, watched = self._context, "".join(self._request.watch)
        tests = filter(context.launch.suites.holds_tests, keys)
        async with Worker(context, tests, watched, imports=False) as worker:
            worker.traces_loading = bool(watched)
            for file, key in keys.items():
                reports = await self._tests_of(worker, file) + await self._doctests_of(file)
                worst = {report.name: report for report in sorted(reports, key=lambda each: each.failing)}
                self._keep(key, file, SuiteResult(tuple(worst.values())))

    async def script(self, module: str, source: str) -> SuiteResult:
        example = Example("script" if self._request.author == "reader" else "witness", module, text=source)
        if not await self._is_known(key := self._key(module, source)):
            async with self._turn(), Worker(self._context, module=module) as worker:
                if (imported := (await worker.load()).module).status != "passed":
                    result = SuiteResult((self._unloadable(module, imported, imported),))
                else:
                    (outcome,) = await worker.run([example], self._options)
                    printed = (outcome.actual or "").replace(str(self._context.sources.folder), ".")
                    report = self._report(example, outcome, imported, module)
                    result = SuiteResult((report,), printed=printed if example.kind == "script" else "")
                self._keep(key, module, result)
        return self._known[key]

    def _key(self, suite: str, script: str = "") -> str:
        context, request = self._context, self._request
        version = context.sources.revision.tree.commit, context.edits, sorted(context.deleted)
        asked = request.only.get(suite), request.attempt, request.watch, request.author, script
        examples = [example.text for example in doctests(suite, self._documented.snapshot(suite))]
        return context.key("run", suite, version, asked, examples)

    async def _is_known(self, key: str) -> bool:
        context = self._context
        if result := self._known.get(key) or await context.memo.get(key, SuiteResult, None, context.sources):
            self._known[key] = result
        elif not context.may_run:
            raise NotCachedError
        return result is not None

    def _keep(self, key: str, suite: str, result: SuiteResult) -> None:
        sources, read = self._context.sources, {suite, *self._read}
        self._known[key], self._read = result, set()
        if not result.is_blocked and not sources.were_saved_meanwhile(read):
            self._context.memo.keep(key, result, sources.needs([], read, whole=True))

    def _turn(self) -> AbstractAsyncContextManager[None]:
        """A failure is run again while no other test runs. A model's code goes first, unless it shares a server."""
        grants = self._context.launch.grants
        is_alone = not self._is_models or grants.ports or grants.sockets
        return self._context.turns.take("alone" if is_alone else "at once")

    async def _tests_of(self, worker: Worker, file: str) -> list[TestReport]:
        if file not in worker.tests:
            return []
        loading, is_quick = await worker.load(), self._request.patience is not None
        self._read.update(loading.module.files)
        if failure := loading.uncollected.get(file):
            return [self._unloadable(file, failure, loading.module)]
        tests = (Example("test", file, name, was_quick=is_quick) for name in loading.tests.get(file, ()))
        return await self._run(worker, self._wanted(tests))

    async def _doctests_of(self, file: str) -> list[TestReport]:
        examples = self._wanted(doctests(file, self._documented.snapshot(file)))
        if not examples:
            return []
        async with Worker(self._context, module=file) as worker:
            if (imported := (await worker.import_module()).module).status != "passed":
                return [self._unloadable(file, imported, imported)]
            return await self._run(worker, examples)

    def _wanted(self, examples: Iterable[Example]) -> list[Example]:
        only = self._request.only
        return [each for each in examples if each.source not in only or each.id[1] in only[each.source]]

    async def _run(self, worker: Worker, examples: list[Example]) -> list[TestReport]:
        on_import, outcomes = (await worker.load()).module, await worker.run(examples, self._options)
        outcomes += [Outcome("blocked", message="it was left, since other tests hang")] * len(examples)
        pairs = zip(examples, outcomes, strict=False)
        return [self._report(example, outcome, on_import, worker.module) for example, outcome in pairs]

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
