"""One revision's tests under a test tool."""

import asyncio
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from reflect_lsp.execution.permissions import may_run_in
from reflect_lsp.execution.results import RunError, RunRequest, SuiteResult, TestReport
from reflect_lsp.execution.sentences import some_of
from reflect_lsp.execution.suspects import on_the_stack, words_near
from reflect_lsp.execution.testbed import Overlay, RunScope, RunSetup, Suspect, Testbed, Tested
from reflect_lsp.findings import Ran
from reflect_lsp.languages.running.layout import folders_above
from reflect_lsp.languages.running.probes import Probes, by_coverage
from reflect_lsp.languages.running.runs import Shared, ToolRuns
from reflect_lsp.languages.running.sources import ToolSources
from reflect_lsp.languages.running.tool import TestTool, ToolRun
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.change import Change
from reflect_lsp.repo.revision import Revision
from reflect_lsp.settings.places import up_to_repository
from reflect_lsp.text.snapshot import FileUnit, Snapshot

_MOST_NAMED = 200
"""Tests whose names fit on a command line."""
_MOST_PROBED = 60
_MOST_SUITES = 8


class ToolAdapter:
    def __init__(self, setup: RunSetup, tool: TestTool[Any], runs_tests: bool = True) -> None:
        """Where `test-command` runs the tests, a tool is left with a model's scripts."""
        tops = [
            folder
            for folder in up_to_repository(setup.root)[1:]
            if may_run_in(folder, setup.root, setup.settings)
            and any(os.path.exists(folder / name) for name in tool.manifests)
        ]
        self._shared = Shared(replace(setup, root=tops[-1] if tops else setup.root), tool)
        self._runs_tests = runs_tests

    async def open(self, change: Change, snapshots: Sequence[Snapshot], may_run: bool) -> Testbed:
        layout = self._shared.tool.layout(await _sources(self._shared, change.head))
        return ToolTestbed(ToolRuns(self._shared, layout, may_run), change, self._runs_tests)


async def _sources(shared: Shared, revision: Revision) -> ToolSources:
    wanted = (*shared.tool.layout.suffixes, *shared.tool.manifests)
    try:
        return await ToolSources.open(revision, shared.setup.root, lambda name: name.endswith(wanted))
    except ToolError as error:
        raise RunError(str(error)) from None


class ToolTestbed(Testbed):
    def __init__(self, runs: ToolRuns, change: Change, runs_tests: bool) -> None:
        self._runs, self._change, self._runs_tests = runs, change, runs_tests
        self._tool, self._layout, self._sources = runs.shared.tool, runs.layout, runs.layout.sources
        self.root, self.revision = self._sources.root, self._sources.revision
        self.settings, self.may_run = runs.shared.setup.settings, runs.may_run
        self.traces = "on-request" if self._tool.blocks else "never"
        self.test_name = self._tool.test_name

    async def run(self, request: RunRequest) -> dict[str, SuiteResult]:
        probes = Probes(self._tool, self._sources, request.watch)
        # A tool takes one pattern for all the suites of a run.
        is_named = (
            request.only.keys() >= set(request.suites) and sum(map(len, request.only.values())) <= _MOST_NAMED
        )
        trial = ToolRun(**{**vars(request), "only": request.only if is_named else {}}, laid=probes.laid)
        results = await self._runs.run(trial)
        return {suite: probes.traced(result) if probes.laid else result for suite, result in results.items()}

    async def select(self, scope: RunScope) -> Tested:
        # In a large project the imports take a second to follow, and an editor is waiting.
        reaching = await asyncio.to_thread(self.reaching, scope.targets)
        trial = ToolRun(tuple(dict.fromkeys([*reaching, *scope.suites])))
        results = cached = await self._runs.known(trial)
        if self.may_run and trial.suites:
            scope.job.on_step(f"running the {self._tool.title} tests that reach the code", 0, 0)
            results = await self._runs.run(trial)
        old = sum(result.count for result in cached.values())
        ran = Ran(sum(result.count for result in results.values()) - old, old)
        notes, untested = self._untested(scope, results) if self._runs_tests else ([], [])
        return Tested(results, ran, notes, tuple(untested), is_due=len(results) < len(trial.suites))

    def _untested(
        self, scope: RunScope, results: dict[str, SuiteResult]
    ) -> tuple[Sequence[str], list[FileUnit]]:
        """What is said of code that no test reaches, and the changed files among it."""
        layout, targets = self._layout, scope.targets
        notes = self._tool.caveats(layout, list(targets))
        if notes or not targets:
            return notes, []
        if not any(result.reports for result in results.values()):
            return [] if scope.job.edited_only else [
                f"No test of {self._tool.tools} was found to run for this code"
            ], []
        others = (name for name in targets if not layout.is_test(name) and not layout.reaching([name]))
        changed = {
            name: s
            for name in others
            if self._change.base and self._change.alters(s := targets[name].snapshot)
        }
        notes = (
            [f"No test reaches these changed files: {some_of([*changed])}"]
            if changed and not scope.job.edited_only
            else []
        )
        return notes, [FileUnit(snapshot, snapshot.units[0]) for snapshot in changed.values()]

    async def script(self, name: str, source: str, request: RunRequest) -> SuiteResult:
        """Its one report has no frames in the script itself."""
        if not name:
            return SuiteResult()
        probes, own = Probes(self._tool, self._sources, request.watch), self._sources.read(name)
        trial = self._tool.script(self._layout, name, probes.laid.get(name, own), source)
        laid = {**probes.laid, **trial.laid}
        trial = replace(trial, laid=laid, module=name, attempt=request.attempt, author=request.author)
        (result,) = (await self._runs.run(trial)).values()
        absent = TestReport("", "", "blocked", "the project's test tool did not run it")
        report, end = result.worst or absent, own.count(b"\n") + 1
        frames = [
            (n, line) for n, line in report.frames if n not in trial.suites and (n != name or line <= end)
        ]
        result = replace(result, reports=(replace(report, name="", frames=tuple(frames)),))
        return probes.traced(result) if probes.laid else result

    async def locate(self, failure: TestReport, tested: Tested, scope: RunScope) -> list[Suspect]:
        """By the traceback, or else by the blocks that it enters and no passing test does."""
        suite, layout = failure.suite, self._layout
        if suspects := list(on_the_stack(self, failure, in_tests=False)):
            return suspects
        product = [name for name in layout.files_of(suite) if not layout.is_test(name)]
        probes = Probes(self._tool, self._sources, product[:_MOST_PROBED])
        if probes.laid and failure.status == "failed":
            only = {suite: (failure.name,)} if failure.is_alone else {}
            ran = probes.entered(*(await self._runs.run(ToolRun((suite,), only, laid=probes.laid))).values())
            results = {s: result for s, result in tested.results.items() if result.passes("")}
            nearest = sorted(results, key=lambda each: each != suite)[:_MOST_SUITES]
            others = (report for each in nearest for report in results[each].reports)
            without = tuple(report.name for report in others if report.status not in ("passed", "skipped"))
            trial = ToolRun(
                tuple(nearest) if ran and len(without) <= _MOST_NAMED else (),
                without=without,
                laid=probes.laid,
            )
            passing = set(probes.entered(*(await self._runs.run(trial)).values()))
            suspects = by_coverage(ran, passing, words_near(self, failure))
        return [*suspects, *on_the_stack(self, failure, in_tests=True)]

    async def at(self, revision: Revision) -> Testbed:
        return self._with(await _sources(self._runs.shared, revision))

    def edited(self, files: Overlay) -> Testbed:
        return self._with(self._sources.with_files(files))

    def _with(self, sources: ToolSources) -> Testbed:
        return ToolTestbed(
            replace(self._runs, layout=self._tool.layout(sources)), self._change, self._runs_tests
        )

    @property
    def test_files(self) -> Sequence[str]:
        return self._layout.test_sources if self._runs_tests else []

    def has_suite(self, suite: str) -> bool:
        return self._runs_tests and suite in self._layout.suites

    def is_source(self, name: str) -> bool:
        return self._layout.is_source(name)

    def is_test(self, name: str) -> bool:
        return self._layout.is_test(name)

    def reaching(self, names: Iterable[str]) -> list[str]:
        return self._layout.reaching(names) if self._runs_tests else []

    def around(self, name: str) -> list[str]:
        """Those of the packages that hold it."""

        def package_of(suite: str) -> str:
            folders = folders_above(suite.removeprefix("./"))
            marks = set(self._tool.manifests)
            return next((folder for folder in folders if marks & self._sources.children(folder)), "")

        return [
            suite
            for suite in filter(self.has_suite, self._layout.suites)
            if package_of(suite) in folders_above(name)
        ]

    def users(self, name: str) -> Iterable[str]:
        if self.is_source(name):
            return self._layout.users(name)
        last = re.escape(os.fsencode(os.path.basename(name)))
        mention = re.compile(rb"[\"'`/]%b[\"'`]|go:embed.*%b" % (last, last))
        return [each for each in self._layout.source_files if mention.search(self._sources.read(each))]

    def request_for(self, test_file: str) -> RunRequest:
        return self._tool.request_for(self._layout, test_file)

    def command_for(self, test_file: str) -> str:
        return self._tool.command_for(self._layout, test_file)

    def support_of(self, test_file: str) -> list[str]:
        return self._layout.support_of(test_file)

    def keep_unsure(self) -> None:
        self._runs.keep_unsure()
