"""Failing examples as findings: one for each cause, on the likeliest statement of the code under review."""

import math
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from reflect_lsp.findings import Failure, Finding, Report
from reflect_lsp.jobs import Job
from reflect_lsp.languages.python.runner.causes import Cause, changed_cause, nearest_user
from reflect_lsp.languages.python.runner.dating import Dated, Dating, Failing
from reflect_lsp.languages.python.runner.diagnosis import (
    Diagnosis,
    Location,
    diagnose,
    narrowest,
    symptoms_of,
)
from reflect_lsp.languages.python.runner.failure_findings import (
    as_illustration,
    at_the_example,
    failure_finding,
    unplaced,
    with_date,
    wrong_call,
)
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import Example
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.runner.sources import Place
from reflect_lsp.languages.python.runner.subjects import Subject
from reflect_lsp.languages.python.runner.suspects import CHANGED, is_circumstantial
from reflect_lsp.languages.python.syntax.outline import (
    assigned_name,
    module_statements,
)
from reflect_lsp.languages.running.sentences import (
    CRITIC,
    caused_outside,
    failed_before,
    if_meant,
)
from reflect_lsp.repo.change import Change
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_MOST_FILES = 4


class Failures:
    def __init__(self, subjects: Sequence[Subject], change: Change, dating: Dating, job: Job) -> None:
        self._subjects = subjects
        self._change = change
        self._dating = dating
        self._job = job
        self._known = [finding for finding in job.known if finding.at_least("major")]
        self._results = list({(r.source, r.example): r for s in subjects for r in s.results}.values())
        self._dates: dict[tuple[str, Example], Dated] = {}

    async def reports(self) -> AsyncIterator[Report]:
        left = [r for r in self._results if r.outcome.failing and (self._job.only_new or self._reaching(r))]
        dates = await self._dating.date([Failing(r.source, r.example, r.outcome) for r in left])
        self._dates = {(r.source, r.example): dated for r, dated in zip(left, dates, strict=True)}
        if self._job.only_new and (old := [r for r in left if self._dated(r).since == "before"]):
            yield Report(notes=(failed_before([result.label for result in old]),))
            left, self._results = ([r for r in some if r not in old] for some in (left, self._results))
        if unsure := [r for r in left if r.outcome.doubt and self._dated(r).since != "change"]:
            more = f" and {len(unsure) - 1} more fail" if len(unsure) > 1 else " fails"
            message = f"{unsure[0].label}{more} here, but {unsure[0].outcome.doubt}"
            yield Report(failures=(Failure(self._subjects[0].runner.snapshot.path, CRITIC, message),))
            left = [result for result in left if result not in unsure]
        while left:
            seed = narrowest(self._subjects[0].runner, left)
            dated = self._dated(seed)
            if self._job.budget:
                self._job.on_step(f"finding why {seed.label} fails", 0, 0)
            report, explains = await self._report(
                seed, [r for r in left if self._dated(r).since == dated.since]
            )
            left = [result for result in left if result is not seed and result not in explains]
            yield self._with_date(report, seed, dated)

    def _dated(self, result: TestResult) -> Dated:
        return self._dates[result.source, result.example]

    def _reaching(self, result: TestResult) -> list[Subject]:
        return [subject for subject in self._subjects if subject.is_reached_by(result)]

    def _is_the_changes(self, seed: TestResult) -> bool:
        """True for a failure that is a finding wherever it is blamed. A selection still bounds a review."""
        if any(subject.target.selection for subject in self._subjects):
            return False
        return self._dated(seed).since == "change" or (
            self._job.only_new and self._dated(seed).then is not None
        )

    def _with_date(self, report: Report, seed: TestResult, dated: Dated) -> Report:
        if self._job.only_new and dated.then is None:
            for finding in report.findings:
                if (
                    finding.snapshot.unit_at(finding.span.start)
                    not in self._change.of(finding.snapshot).units
                ):
                    message = (
                        f"{seed.label} fails, and could not be run at the base to tell whether it did before"
                    )
                    return Report(failures=(Failure(finding.path, CRITIC, message),))
        findings = [with_date(finding, dated) for finding in report.findings]
        if dated.since == "change":
            advice = if_meant(seed.label)
            findings = [replace(finding, evidence=(*finding.evidence, advice)) for finding in findings]
        tests = self._subjects[0].runner.context.tests
        if dated.since == "before" and tests.leaves_out_doctests(seed.source):
            findings = [as_illustration(finding) for finding in findings]
        return replace(report, findings=tuple(findings))

    def _at_cause(
        self, seed: TestResult, left: Sequence[TestResult], cause: Cause
    ) -> tuple[Report, list[TestResult]]:
        others = [r for r in left if r is not seed and self._cause(r) == cause]
        diagnosis = Diagnosis((Location(cause.span, 1, (cause.reason,)),))
        finding = failure_finding(self._subjects[0].runner, seed, others, diagnosis)
        return Report((replace(finding, snapshot=cause.snapshot),)), others

    def _cause(self, result: TestResult) -> Cause | None:
        context = self._subjects[0].runner.context
        return changed_cause(self._change, context, result.source, result.reach, self._dated(result).reach)

    async def _report(self, seed: TestResult, left: Sequence[TestResult]) -> tuple[Report, list[TestResult]]:
        """What there is to say about one failure, and the others that it accounts for."""
        report, others = await self._localized(seed, left)
        if report.findings or not self._is_the_changes(seed) or not (report.notes or report.failures):
            return report, others
        context = self._subjects[0].runner.context
        cause = self._cause(seed) or nearest_user(context, seed.outcome.frames, seed.reach)
        if cause is None:
            return unplaced(self._subjects[0].runner, seed), others
        return self._at_cause(seed, left, cause)

    async def _localized(
        self, seed: TestResult, left: Sequence[TestResult]
    ) -> tuple[Report, list[TestResult]]:
        involved = self._reaching(seed) or [s for s in self._subjects if seed in s.results]
        is_test = involved[0].runner.context.tests.is_test_code
        for subject in involved:
            if refusal := wrong_call(seed, subject):
                alike = seed.outcome.error, seed.outcome.message
                return refusal, [r for r in left if (r.outcome.error, r.outcome.message) == alike]
        best: tuple[Subject, Diagnosis] | None = None
        for subject in self._likeliest(seed, involved):
            diagnosis = await self._diagnosis(subject, seed)
            if diagnosis is None:
                return Report(), []
            if diagnosis.locations and (not best or diagnosis.strength > best[1].strength):
                best = subject, diagnosis
            if any(not cure.edit.cost for cure in diagnosis.cures):
                break
        if best is None:
            cause = self._cause(seed) if self._is_the_changes(seed) else None
            return self._at_cause(seed, left, cause) if cause else (at_the_example(seed, involved), [])
        subject, diagnosis = best[0], _corroborated(best[1], best[0].runner.snapshot, self._known)
        top = diagnosis.locations[0]
        place = (subject.runner.path, subject.runner.snapshot.unit_at(top.span.start).symbol)
        cause = None if CHANGED in top.reasons else self._cause(seed)
        # An edit that happens to make up for a deletion does not show where the fault is.
        if cause and self._is_the_changes(seed) and not (diagnosis.cures and cause.was_run):
            return self._at_cause(seed, left, cause)
        if cause and cause.was_run and not diagnosis.cures:
            symbol, name = (
                cause.snapshot.unit_at(cause.span.start).symbol,
                _name_of(subject.runner, cause.snapshot),
            )
            if all(name != other.runner.path for other in self._subjects):
                return caused_outside(seed.label, f"`{symbol}` in {name}"), [
                    r for r in left if (name, symbol) in r.reach
                ]
        shared = {place} if place in seed.reach else {p for p in seed.reach if not is_test(p[0])}
        others = [
            r for r in left if r is not seed and (r.reach & shared or self._uses_constant(r, place, top.span))
        ]
        if not diagnosis.cures and (rival := self._likelier_outside(seed, place, top)):
            return caused_outside(seed.label, f"`{rival[1]}` in {rival[0]}"), [
                r for r in left if rival in r.reach
            ]
        selection = subject.target.selection
        if selection and not selection.overlaps(top.span):
            line = subject.runner.snapshot.lines.line_of(top.span.start) + 1
            return caused_outside(seed.label, f"line {line} of {subject.runner.path}"), others
        return Report((failure_finding(subject.runner, seed, others, diagnosis),)), others

    def _passes(self, seed: TestResult) -> Counter[Place]:
        """How many passing examples run each function that a failing one ran."""
        return Counter(p for r in self._results if r.outcome.status == "passed" for p in r.reach & seed.reach)

    def _likelier_outside(self, seed: TestResult, place: Place, top: Location) -> Place | None:
        """An old failure is not put on a statement that it merely passed by, while other code is more in doubt."""
        if self._dated(seed).since != "before" or not all(map(is_circumstantial, top.reasons)):
            return None
        is_test, passes = self._subjects[0].runner.context.tests.is_test_code, self._passes(seed)
        reviewed = {subject.runner.path for subject in self._subjects}
        outside = sorted(p for p in seed.reach if p[0] not in reviewed and not is_test(p[0]))
        rival = min(outside, key=passes.__getitem__, default=None)
        passing = (result for result in self._results if result.outcome.status == "passed")
        own = passes[place] or sum(self._uses_constant(result, place, top.span) for result in passing)
        return rival if rival and passes[rival] < own else None

    def _likeliest(self, seed: TestResult, involved: Sequence[Subject]) -> list[Subject]:
        """The few files that are searched: those just changed, then those whose code fewest passing tests run."""
        passes = self._passes(seed)
        names = involved[0].runner.context.sources.names_in(seed.reach)
        ranks = []
        for subject in involved:
            runner = subject.runner
            if runner.context.tests.is_test_code(runner.path) or (
                seed.example.kind != "test" and seed.source != runner.path
            ):
                continue
            base = self._change.before(runner.snapshot.path)
            is_settled = base is None or base.data == runner.snapshot.data
            own = [passes[place] for place in seed.reach if place[0] == runner.path]
            has_constant = any(assigned_name(s) in names for s in module_statements(runner.snapshot))
            has_constant |= any(u.kind == "class" and u.name in names for u in runner.snapshot.units)
            if own or has_constant or not is_settled or len(involved) == 1:
                ranks.append(((is_settled, min(own, default=math.inf)), subject))
        return [subject for _, subject in sorted(ranks, key=lambda pair: pair[0])[:_MOST_FILES]]

    async def _diagnosis(self, subject: Subject, seed: TestResult) -> Diagnosis | None:
        runner = subject.runner
        try:
            return await diagnose(
                runner, self._change.before(runner.snapshot.path), symptoms_of(runner, seed, self._results)
            )
        finally:
            if len(self._subjects) > 1:
                await runner.close()

    def _uses_constant(self, result: TestResult, place: Place, span: Span) -> bool:
        """True when the fault is outside any function, in a statement that the example's code names."""
        sources = self._subjects[0].runner.context.sources
        snapshot = sources.overlays[place[0]]
        if snapshot.unit_at(span.start).kind == "function":
            return False
        name = (
            snapshot.lines.text(snapshot.lines.line_of(span.start))
            .replace(":", "=")
            .partition("=")[0]
            .strip()
        )
        return name in sources.names_in(result.reach) or (name.isidentifier() and name in result.example.text)


def _name_of(runner: ModuleRunner, snapshot: Snapshot) -> str:
    return snapshot.path.relative_to(runner.context.sources.root).as_posix() if snapshot.path else runner.path


def _corroborated(diagnosis: Diagnosis, snapshot: Snapshot, known: Sequence[Finding]) -> Diagnosis:
    """Where no edit has shown the cause, a suspect in which a tool sees a fault goes first."""
    for location in diagnosis.locations if not diagnosis.cures else ():
        for fault in known:
            if fault.path == snapshot.path and not fault.lead and fault.span.overlaps(location.span):
                first = replace(
                    location, reasons=(f"{fault.critic} finds {fault.rule} here", *location.reasons)
                )
                return replace(
                    diagnosis, locations=(first, *(x for x in diagnosis.locations if x != location))
                )
    return diagnosis
