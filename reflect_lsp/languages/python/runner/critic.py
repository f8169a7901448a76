"""The critic that runs code."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace

from reflect_lsp.findings import Finding, Report
from reflect_lsp.jobs import Job, Target
from reflect_lsp.languages import run_rules
from reflect_lsp.languages.python.runner.behaviour import preparing_inputs
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.coverage import counted, unreached
from reflect_lsp.languages.python.runner.crashes import search_crashes
from reflect_lsp.languages.python.runner.dating import IMPORT, Dating, Failing
from reflect_lsp.languages.python.runner.early_word import EarlyWord
from reflect_lsp.languages.python.runner.failure_findings import with_date
from reflect_lsp.languages.python.runner.failures import Failures
from reflect_lsp.languages.python.runner.loading_failures import newly_unloadable
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.new_crashes import new_crash
from reflect_lsp.languages.python.runner.obstacles import obstacles
from reflect_lsp.languages.python.runner.outcomes import Example, RunnerError, RunOptions
from reflect_lsp.languages.python.runner.starting import is_script, started
from reflect_lsp.languages.python.runner.subjects import Subject
from reflect_lsp.languages.running.sentences import failed, failed_before
from reflect_lsp.repo.change import Change
from reflect_lsp.text.units import MODULE, Unit

_NO_EXAMPLES = "No doctest or pytest test was found to run for this code"


class RunCritic:
    """For one job. No worker outlives it, and what lasts is in the cache."""

    def __init__(self, context: RunContext, change: Change, dating: Dating, job: Job) -> None:
        self._context, self._change, self._dating, self._job = context, change, dating, job

    async def reports(self, targets: Mapping[str, Target]) -> AsyncGenerator[Report, None]:
        job = self._job
        async with AsyncExitStack() as stack:
            subjects, early = [], EarlyWord(self._change, self._dating, job)
            unrunnable: dict[str, list[Target]] = defaultdict(list)
            for path, target in targets.items():
                runner = await stack.enter_async_context(ModuleRunner(self._context, path))
                try:
                    spent_on = self._spent_on(target)
                    with preparing_inputs(runner.snapshot, spent_on):
                        symbols = self._symbols(target, spent_on)
                        results = await runner.results(symbols, early.of(runner, target))
                    subjects.append(Subject(target, runner, self._symbols(target, target.units), results))
                except RunnerError as error:
                    unrunnable[str(error)].append(target)
                if len(targets) > 1:
                    await runner.close()
            for reason, some in unrunnable.items():
                yield failed(some, reason)
            if not subjects:
                return
            if (
                job.budget
                and not job.edited_only
                and not any(s.results for s in subjects)
                and not self._context.uncollected
            ):
                yield Report(notes=(_NO_EXAMPLES,))
            if job.budget:
                yield Report(ran=counted(subjects))
            quoted = {r.source for s in subjects for r in s.results if r.outcome.status != "passed"}
            hide = self._context.sources.masker([*targets, *quoted] if quoted else ()).hide
            try:
                async for report in Failures(subjects, self._change, self._dating, job).reports():
                    if report.findings:
                        job.on_early(())
                    yield report.masked(hide)
                job.on_early(())
            except RunnerError as error:
                yield failed(targets.values(), str(error))
            unloadable = await newly_unloadable(subjects, self._change, self._dating)
            yield Report(tuple({id(finding): finding for finding in unloadable.values()}.values()))
            for subject in subjects:
                own = self._change.of(subject.runner.snapshot)
                changed = [*own.units, *(gone.unit for gone in own.deleted)] if job.only_new else None
                report = Report.merged(
                    [await self._crashes(subject), obstacles(subject, unloadable, changed)]
                )
                report = await self._dated(subject, report)
                await subject.runner.close()
                if subject.runner.path not in unloadable:
                    report = Report.merged([report, await self._start(subject, report)])
                if job.budget and self._change.base and any(each.results for each in subjects):
                    spent_on = [unit for unit in self._spent_on(subject.target) if unit in own.units]
                    report = Report.merged([report, unreached(subject, spent_on, subjects)])
                yield report.masked(hide)

    def _spent_on(self, target: Target) -> list[Unit]:
        return [unit for unit in target.units if not self._job.edited_only or unit in target.edited]

    def _symbols(self, target: Target, units: Iterable[Unit]) -> frozenset[str]:
        """A change can break a file's tests without editing a unit: by deleting one, or a file that it uses."""
        symbols = {unit.symbol for unit in units}
        if self._job.only_new and not target.selection:
            symbols |= {MODULE, *(gone.unit.symbol for gone in self._change.of(target.snapshot).deleted)}
        return frozenset(symbols)

    async def _crashes(self, subject: Subject) -> Report:
        runner, target, job = subject.runner, subject.target, self._job
        if runner.context.tests.is_test_code(runner.path):
            return Report()
        changed = self._change.of(runner.snapshot).units
        spent_on, found = set(self._spent_on(target) if job.budget else ()), []
        try:
            if spent_on:
                job.on_step(f"trying generated inputs on {runner.path}", 0, 0)
            for unit in target.units:
                # Leads in settled code would be hidden, so they are not looked for.
                wants_leads = job.show_all or target.selection is not None or unit in changed
                crashes = await search_crashes(runner, unit, subject.results, wants_leads, unit in spent_on)
                is_explained = any(
                    r.outcome.failing and (runner.path, unit.symbol) in r.reach for r in subject.results
                ) or not all(crash.lead for crash in crashes)
                new = (
                    None
                    if is_explained
                    else await new_crash(
                        runner, unit, subject.results, self._change, self._dating, unit in spent_on
                    )
                )
                found += [new, *(crash for crash in crashes if crash.rule != new.rule)] if new else crashes
        except RunnerError as error:
            return Report(tuple(found), failed([target], str(error)).failures)
        return Report(tuple(found))

    async def _start(self, subject: Subject, so_far: Report) -> Report:
        """Starts a changed script, unless it is known to crash already."""
        runner = subject.runner
        is_changed = any(unit in self._change.of(runner.snapshot).units for unit in subject.target.units)
        is_told = runner.loading and runner.loading.module.status != "passed"
        if not is_changed or is_told or subject.target.selection or not is_script(runner):
            return Report()
        try:
            report = await started(runner, self._dating)
        except RunnerError as error:
            return failed([subject.target], str(error))
        for finding in report.findings:
            if self._job.only_new and finding.since == "before":
                return Report(notes=(failed_before([f"starting {runner.path}"]),))
            if any(other.span.overlaps(finding.span) and not other.lead for other in so_far.findings):
                return Report()
        return report

    async def _dated(self, subject: Subject, report: Report) -> Report:
        """Dates what importing a file and calling its functions showed."""
        if self._change.base is None:
            return report
        findings, old = [], []
        for finding in report.findings:
            failing = None if finding.since else await _failing(subject.runner, finding)
            if failing:
                finding = with_date(finding, (await self._dating.date([failing]))[0])
            if self._job.only_new and finding.since == "before":
                old.append(finding.witness or f"importing {subject.runner.path}")
            else:
                findings.append(finding)
        return replace(
            report, findings=tuple(findings), notes=(*report.notes, *([failed_before(old)] if old else ()))
        )


async def _failing(runner: ModuleRunner, finding: Finding) -> Failing | None:
    if finding.rule == run_rules.IMPORT_CRASH:
        return Failing(runner.path, IMPORT, runner.loading.module) if runner.loading else None
    if not runner.context.may_run or not finding.witness or finding.rule == run_rules.WRONG_RETURN_TYPE:
        return None
    symbol, _, arguments = finding.witness.removesuffix(")").partition("(")
    call = Example("call", symbol, arguments)
    try:
        (outcome,) = await runner.run([call], RunOptions(seconds=1))
    except RunnerError:
        return None
    return Failing(runner.path, call, outcome) if outcome.failing else None
