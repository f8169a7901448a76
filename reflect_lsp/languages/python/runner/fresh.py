"""Runs in a new process that loads only what the project's own command would. Each is kept under all that it read."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

from reflect_lsp.execution.results import NotCachedError, RunRequest, SuiteResult, TestReport
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.discovery import doctests
from reflect_lsp.languages.python.runner.hiding import for_a_model
from reflect_lsp.languages.python.runner.loaded_module import LoadedModule
from reflect_lsp.languages.python.runner.outcomes import Example, Loading, Outcome, RunOptions
from reflect_lsp.languages.python.runner.reports import executed_by, loading_report, name_of, report_of
from reflect_lsp.languages.python.runner.sources import TracedSources
from reflect_lsp.store.memo import Codec, Recording, typed

_CODEC: Codec[SuiteResult] = typed(SuiteResult)
_MOST_HANGS = 3
_TRACED_SECONDS = 60
"""What a model's test executes decides its worth, so it is traced for as long as can be afforded."""


class FreshRuns:
    """Its methods raise RunError and NotCachedError."""

    def __init__(self, context: RunContext, documented: TracedSources) -> None:
        """Docstrings are taken from `documented`, so that rewriting an example proves nothing."""
        self._context, self._documented = context, documented
        self._results: dict[str, SuiteResult] = {}

    async def tests(self, request: RunRequest) -> dict[str, SuiteResult]:
        context = replace(self._context, launch=replace(self._context.launch, author=request.author))
        results = {suite: await self._kept(context, request, suite, None) for suite in request.suites}
        if due := [suite for suite, result in results.items() if result is None]:
            async with AsyncExitStack() as stack:
                shown = await self._turn(stack, context)
                module = LoadedModule(shown, next(iter(request.watch), ""), imports=False)
                await stack.enter_async_context(module)
                files = [suite for suite in due if shown.launch.suites.holds_tests(suite)]
                for suite in due:

                    async def run(read: set[str], suite: str = suite) -> SuiteResult:
                        own = (
                            await self._of_file(module, files, suite, request, read) if suite in files else []
                        )
                        reports = [*own, *await self._of_docstrings(shown, suite, request, read)]
                        worst_last = sorted(reports, key=lambda report: report.failing)
                        return SuiteResult(tuple({report.name: report for report in worst_last}.values()))

                    results[suite] = await self._kept(context, request, suite, run)
        return {suite: result or SuiteResult() for suite, result in results.items()}

    async def script(self, name: str, source: str, request: RunRequest) -> SuiteResult:
        context = replace(self._context, launch=replace(self._context.launch, author=request.author))
        example = Example("script" if request.author == "reader" else "witness", "", source)

        async def run(read: set[str]) -> SuiteResult:
            async with AsyncExitStack() as stack:
                module = await stack.enter_async_context(LoadedModule(await self._turn(stack, context), name))
                loading = await module.load()
                if loading.module.status != "passed":
                    read.update(loading.files, dict(loading.module.frames))
                    return SuiteResult((loading_report(module.context, name, loading.module, None),))
                (outcome,) = await module.run([example], _options(request))
                printed = (outcome.actual or "").replace(str(context.sources.folder), ".")
                reports = _reports(module, name, [(example, outcome)], read)
                return SuiteResult(tuple(reports), printed=printed if example.kind == "script" else "")

        return await self._kept(context, request, name, run, source) or SuiteResult()

    async def _kept(
        self,
        context: RunContext,
        request: RunRequest,
        suite: str,
        run: Callable[[set[str]], Awaitable[SuiteResult]] | None,
        script: str = "",
    ) -> SuiteResult | None:
        """`run` is given a set to which it adds the files that the result rests on."""
        sources, settings = context.sources, context.launch.settings

        async def recorded(recording: Recording) -> SuiteResult:
            assert run is not None
            result = await run(read := {suite})
            sources.record(recording, sources.needs([], read, whole=True))
            recording.lasts &= not result.is_blocked
            return result

        version = sources.revision.tree.commit, context.edits, context.tests.stamp, sorted(context.gone)
        asked = request.only.get(suite), request.attempt, request.watch[:1], request.author, script
        examples = [example.text for example in self._doctests(suite)]
        key = context.key(
            "run", suite, version, asked, examples, request.author != "project" and settings.exclude
        )
        known = self._results.get(key) or await context.memo.get(
            key, _CODEC, recorded if run and context.may_run else None, sources
        )
        if known:
            self._results[key] = known
        elif not context.may_run:
            raise NotCachedError
        return known

    async def _turn(self, stack: AsyncExitStack, context: RunContext) -> RunContext:
        """A failure is run again while no other test runs. A model's code goes first, unless it shares a server."""
        launch = context.launch
        if launch.author == "project" or launch.grants.ports or launch.grants.sockets:
            await stack.enter_async_context(context.turns.alone())
        else:
            stack.enter_context(context.turns.first())
        return context if launch.author == "project" else await for_a_model(context)

    async def _of_file(
        self, module: LoadedModule, files: Sequence[str], suite: str, request: RunRequest, read: set[str]
    ) -> list[TestReport]:
        loading = await module.load(files)
        read.update(loading.files)
        if failure := loading.uncollected.get(suite):
            return [_unloadable(module.context, suite, failure, loading, read)]
        is_quick = request.patience is not None
        listed = (Example("test", name, was_quick=is_quick) for name in loading.tests.get(suite, ()))
        return await _ran(module, suite, listed, request, read)

    async def _of_docstrings(
        self, context: RunContext, suite: str, request: RunRequest, read: set[str]
    ) -> list[TestReport]:
        examples = _wanted(self._doctests(suite) if request.author == "project" else (), suite, request)
        if not examples:
            return []
        async with LoadedModule(context, suite) as module:
            loading = await module.imported()
            if loading.module.status != "passed":
                return [_unloadable(context, suite, loading.module, loading, read)]
            return await _ran(module, suite, examples, request, read)

    def _doctests(self, suite: str) -> list[Example]:
        snapshot = self._documented.snapshot(suite)
        return doctests(snapshot) if snapshot else []


def _wanted(examples: Iterable[Example], suite: str, request: RunRequest) -> list[Example]:
    return [e for e in examples if suite not in request.only or name_of(e) in request.only[suite]]


def _options(request: RunRequest) -> RunOptions:
    options = RunOptions(trace="lines", hangs=_MOST_HANGS)
    return options if request.author == "project" else replace(options, traced_seconds=_TRACED_SECONDS)


async def _ran(
    module: LoadedModule, suite: str, examples: Iterable[Example], request: RunRequest, read: set[str]
) -> list[TestReport]:
    wanted = _wanted(examples, suite, request)
    outcomes = await module.run(wanted, _options(request)) if wanted else []
    left = Outcome("blocked", message="it was left, since other tests hang")
    return _reports(module, suite, zip(wanted, [*outcomes, *[left] * len(wanted)], strict=False), read)


def _reports(
    module: LoadedModule, suite: str, ran: Iterable[tuple[Example, Outcome]], read: set[str]
) -> list[TestReport]:
    context, loading, reports = module.context, module.loading, []
    assert loading is not None
    for example, outcome in ran:
        read.update(loading.files, outcome.files)
        read.update(f"{path}/" for path in (context.tests.files if outcome.spawns else ()))
        executed = executed_by(context, outcome, loading, module.path)
        reports.append(report_of(context, suite, example, outcome, executed))
    return reports


def _unloadable(
    context: RunContext, suite: str, outcome: Outcome, loading: Loading, read: set[str]
) -> TestReport:
    """A module that fails to import is not among those that are loaded, and one that is missing may appear."""
    read.update(loading.files, dict(outcome.frames), context.tests.files, ["./"])
    executed = executed_by(context, outcome, loading, "")
    return loading_report(context, suite, outcome, replace(executed, files=None))
