"""Runs in a new process that loads only what the project's own command would. Each is kept under all that it read."""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from reflect_lsp.execution.results import Executed, NotCachedError, RunRequest, SuiteResult, TestReport
from reflect_lsp.languages.python.runner.connection import Worker
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.discovery import doctests
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunOptions
from reflect_lsp.languages.python.runner.reports import loading_report, report_of
from reflect_lsp.languages.python.runner.sources import TracedSources
from reflect_lsp.store.memo import Codec, typed

_Results = dict[str, SuiteResult]
_CODEC: Codec[SuiteResult] = typed(SuiteResult)


class FreshRun:
    """It serves one request. Its methods raise RunError and NotCachedError."""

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
        if result := self._known.get(key) or await context.memo.get(key, _CODEC, None, context.sources):
            self._known[key] = result
        elif not context.may_run:
            raise NotCachedError
        return result is not None

    def _keep(self, key: str, suite: str, result: SuiteResult) -> None:
        sources, read = self._context.sources, {suite, *self._read}
        self._known[key], self._read = result, set()
        if not result.is_blocked and not sources.were_saved_meanwhile(read):
            self._context.memo.keep(key, _CODEC, result, sources.needs([], read, whole=True))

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
        examples = [] if self._is_models else self._wanted(doctests(file, self._documented.snapshot(file)))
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
