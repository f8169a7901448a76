"""The critic that runs tests: one finding for each cause, and a failure for all that could not be told.

A failure is the change's only when a fresh process has it now, and the test passes or does not exist at the base.
"""

from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from dataclasses import replace

from reflect_lsp.execution.dating import Dated, Dating
from reflect_lsp.execution.diagnosis import Diagnoser, Diagnosis
from reflect_lsp.execution.flakes import confirmed, surely_tested
from reflect_lsp.execution.results import Place, SuiteResult, TestReport
from reflect_lsp.execution.rules import FAILING_DOCTEST, FAILING_TEST, IMPORT_CRASH
from reflect_lsp.execution.sentences import AT_THE_BASE, CRITIC, clipped, some_of
from reflect_lsp.execution.suspects import product_of
from reflect_lsp.execution.testbed import RunScope, Suspect, Testbed, Tested
from reflect_lsp.findings import Evidence, Failure, Finding, Related, Report, Reviewed
from reflect_lsp.repo.large_files import is_pointer

_MOST_DIAGNOSED = 6
_MOST_EARLY_TRIES = 3
"""Each takes a run at the base."""
_LONGEST_HEADLINE = 120
_KINDS = {FAILING_TEST: "test", FAILING_DOCTEST: "doctest", IMPORT_CRASH: "import"}
_ILLUSTRATES = "the project's own tests leave this docstring out, so it may only illustrate"


class RunCritic:
    """For one job and one adapter."""

    def __init__(self, dating: Dating, scope: RunScope) -> None:
        self._dating, self._head, self._scope, self._job = dating, dating.head, scope, scope.job
        self._diagnoser = Diagnoser(dating.change, dating.head, scope)
        self._early_tries = _MOST_EARLY_TRIES
        self._dates: dict[tuple[str, str], Dated] = {}
        self._unchecked: dict[TestReport, str] = {}
        self._flaky: list[TestReport] = []

    async def reports(self) -> AsyncGenerator[Report, None]:
        """Raises RunError and NotCachedError."""
        head, job = self._head, self._job
        tested = await surely_tested(head, replace(self._scope, on_failing=self._tell_early))
        yield Report(untested=tested.untested, is_run_due=tested.is_due)
        if job.budget:
            yield Report(notes=tuple(tested.notes), ran=tested.ran, reviewed=tuple(self._reviewed(tested)))
        self._unchecked |= {report: report.message for report in tested.reports if report.status == "blocked"}
        self._flaky += (report for report in tested.reports if report.status == "flaky")
        failures = await self._dated([report for report in tested.reports if report.failing])
        self._unchecked |= {failure: reason for failure in failures if (reason := self._doubt(failure))}
        failures = [failure for failure in failures if failure not in self._unchecked]
        yield Report(notes=tuple(self._old([failure for failure in failures if self._is_old(failure)])))
        causes = await self._causes(tested, [failure for failure in failures if not self._is_old(failure)])
        if not any(report.failing for report in self._unchecked):
            head.keep_unsure()
        job.on_early(())
        for suspects, explained in causes:
            rivals = [product_of(head, others[0]) for _, others in causes if others is not explained]
            yield self._report(suspects, explained, [rival for rival in rivals if rival])
        if labels := [report.label for report in self._flaky]:
            yield Report(notes=(f"Flaky, since it did not fail alike when run again: {some_of(labels)}",))
        if job.budget:
            yield self._not_checked(self._unchecked)

    def _reviewed(self, tested: Tested) -> Iterator[Reviewed]:
        """The job's files that a test with a result reaches. That all tests ran says nothing of a Dockerfile."""
        head, judged = self._head, {r.suite for r in tested.reports if r.status == "passed" or r.failing}
        for path in filter(None, (snapshot.path for snapshot in self._job.snapshots)):
            name = head.name_of(path)
            if name in self._scope.targets and not judged.isdisjoint(head.reaching([name])):
                yield Reviewed(path, ("tests",))

    async def _dated(self, failures: list[TestReport]) -> list[TestReport]:
        dates = await self._dating.date(failures)
        self._dates |= {failure.id: dated for failure, dated in zip(failures, dates, strict=True)}
        return failures

    async def _tell_early(self, suite: str, result: SuiteResult) -> None:
        """Shows the first failure that is certain, on a likely place, until its cause is known."""
        if not self._early_tries:
            return
        self._early_tries -= 1
        failures = await self._dated((await confirmed(self._head, {suite: result}))[suite].failures)
        for failure in [f for f in failures if not self._doubt(f) and not self._is_old(f)][:1]:
            dated = self._dates[failure.id]
            if again := await self._diagnoser.again(failure, dated):
                suspects = self._diagnoser.at_a_glance(again, dated).suspects[:1]
                if suspects and self._is_inside(suspects[0], dated):
                    self._early_tries = 0
                    self._job.on_early(self._report(suspects, [again]).findings)

    def _doubt(self, failure: TestReport) -> str:
        """Why a failure may say nothing of the code. A pass at the base, in the same surroundings, settles it."""
        dated = self._dates[failure.id]
        if pointer := self._pointer_for(failure, dated):
            return (
                f"it may need {pointer}, of which Git LFS has only a pointer here; run `git lfs fetch --all`"
            )
        if dated.since == "change":
            return ""
        if failure.doubt:
            return f"it fails here ({clipped(failure.detail, 120)}), but {failure.doubt}"
        if failure.status == "hung" and all(self._head.is_test(name) for name, _ in failure.frames):
            return f"it {failure.message} (`run-timeout`)"
        if failure.status == "unloadable":
            return failure.sentence("it")
        if self._job.only_new and dated.then and dated.then.status == "blocked":
            return "it fails, and could not be run at the base to tell whether it did before"
        return ""

    def _pointer_for(self, failure: TestReport, dated: Dated) -> str:
        """A file whose content is lacking in a version at which a test fails."""
        change, head = self._dating.change, self._head
        read = failure.executed.files if failure.executed else None
        paths = sorted(
            change.moves if read is None else (head.root / n for n in read if not head.is_source(n))
        )
        revisions = [
            change.head,
            *([change.base] if change.base and dated.then and dated.then.failing else []),
        ]
        return next(
            (head.name_of(p) for p in paths if any(is_pointer(each.read(p)) for each in revisions)), ""
        )

    def _is_old(self, failure: TestReport) -> bool:
        """True for one that a review of the change only notes. A doctest that shows another value is news."""
        dated = self._dates[failure.id]
        failed_too = dated.failed_otherwise and failure.rule != FAILING_DOCTEST
        return self._job.only_new and (dated.since == "before" or failed_too)

    def _old(self, failures: Sequence[TestReport]) -> Iterator[str]:
        for since, how in (("before", "alike"), (None, "in another way")):
            if labels := [failure.label for failure in failures if self._dates[failure.id].since == since]:
                yield f"Failing {how} before this change: {some_of(labels)}"

    async def _causes(
        self, tested: Tested, failures: Sequence[TestReport]
    ) -> list[tuple[Sequence[Suspect], list[TestReport]]]:
        head, diagnoser, diagnosed = self._head, self._diagnoser, 0
        # The failure that ran the least says the most. A value says more than a hang, and a test than a doctest.
        left = sorted(
            failures, key=lambda f: (len(product_of(head, f)), f.status == "hung", f.rule == FAILING_DOCTEST)
        )
        causes: dict[object, tuple[Sequence[Suspect], list[TestReport]]] = {}
        while left:
            failure, *left = left
            dated, is_diagnosed = self._dates[failure.id], diagnosed < _MOST_DIAGNOSED
            if is_diagnosed and self._job.budget:
                self._job.on_step(f"finding why {failure.label} fails", 0, 0)
            again = await diagnoser.again(failure, dated) if is_diagnosed or head.selects_tests else failure
            if again is None:
                self._did_not_recur(failure)
                continue
            others = [other for other in left if self._dates[other.id].since == dated.since]
            diagnosis: Diagnosis = (
                await diagnoser.diagnose(again, dated, others, tested)
                if is_diagnosed
                else diagnoser.at_a_glance(again, dated)
            )
            diagnosed += 1
            explained = {other.id for other in diagnosis.explains}
            left = [other for other in left if other.id not in explained]
            if diagnosis.suspects and (again.name or self._is_inside(diagnosis.suspects[0], dated)):
                cause = causes.setdefault((diagnosis.suspects[0], dated.since), (diagnosis.suspects, []))
                cause[1].extend([again, *diagnosis.explains])
            else:
                self._unchecked[again] = f"{again.sentence('it')}, and the cause could not be traced"
        return list(causes.values())

    def _did_not_recur(self, failure: TestReport) -> None:
        """Where it had run without the tests before it, it needs them, and the project's own command passes."""
        if failure.status == "hung":
            # The tests after it may not have run.
            self._unchecked[failure] = f"it {failure.message} once, and did the next time"
        elif not (self._head.selects_tests and failure.is_alone):
            self._flaky.append(failure)

    def _not_checked(self, reasons: Mapping[TestReport, str]) -> Report:
        alike, failures, notes = defaultdict(list), [], []
        for report, reason in reasons.items():
            alike[reason, report.is_optional and report.rule != FAILING_DOCTEST].append(report)
        for (reason, is_optional), some in alike.items():
            labels = some_of([report.label for report in some])
            if is_optional:
                notes.append(f"{labels} could not be run, and names no changed code: {reason}")
                continue
            targets = self._scope.targets
            reached = (t for name, t in targets.items() if some[0].suite in self._head.reaching([name]))
            path = next((target.snapshot.path for target in (*reached, *targets.values())), None)
            failures.append(Failure(path, CRITIC, f"{labels} could not be checked: {reason}"))
        return Report(failures=tuple(failures), notes=tuple(notes))

    def _is_inside(self, suspect: Suspect, dated: Dated) -> bool:
        """What the change breaks is a finding wherever it is blamed. A selection still bounds a review."""
        targets = self._scope.targets
        target = targets.get(self._head.name_of(suspect.snapshot.path))
        if target and (not target.selection or target.selection.overlaps(suspect.span)):
            return True
        is_the_changes = dated.since == "change" or self._job.only_new
        return is_the_changes and not any(each.selection for each in targets.values())

    def _report(
        self, suspects: Sequence[Suspect], failures: Sequence[TestReport], rivals: Sequence[set[Place]] = ()
    ) -> Report:
        """`rivals` are what the tests of other faults ran. A broad test that runs into one of those needs two fixes."""
        head, top, seed = self._head, suspects[0], failures[0]
        dated, name = self._dates[seed.id], head.name_of(top.snapshot.path)
        if not self._is_inside(top, dated):
            line = top.snapshot.lines.line_of(top.span.start) + 1
            where = f"line {line} of" if name in self._scope.targets else f"`{top.unit.symbol}` in"
            note = f"{seed.label} fails, most likely because of {where} {name}, which is outside this review"
            return Report(notes=(note,))
        rule = FAILING_TEST if any(failure.rule == FAILING_TEST for failure in failures) else seed.rule
        # An example that nobody runs, and that failed already, often assumes what only its prose says.
        illustrates = rule == FAILING_DOCTEST and seed.is_optional and dated.since == "before"
        remarks = {
            _KINDS[seed.rule]: told(head, seed),
            "before": AT_THE_BASE.get(dated.since or ""),
            "also failing": some_of([other.label for other in failures[1:]]),
            "why here": top.reason,
            "if the change is meant": f"update {seed.label}" if dated.since == "change" else "",
            "caveat": _ILLUSTRATES if illustrates else "",
        }
        nearby = [other for other in suspects[1:4] if other.snapshot is top.snapshot]
        finding = Finding(
            top.snapshot,
            top.span,
            CRITIC,
            "run",
            rule,
            "logic",
            # A docstring that nothing checks may be the one that is wrong.
            "minor" if illustrates else "major" if rule == FAILING_DOCTEST else "critical",
            "reproduced",
            _headline(seed),
            evidence=tuple(Evidence(kind, text) for kind, text in remarks.items() if text),
            related=tuple(Related(other.span, f"Or here: {other.reason}") for other in nearby),
            lead=illustrates,
            method="run",
            since=dated.since,
            failing=(
                seed.id,
                *(f.id for f in failures[1:] if not any(r <= product_of(head, f) for r in rivals)),
            ),
        )
        return Report((finding,))


def told(head: Testbed, failure: TestReport) -> str:
    """What happened, and in which test."""
    name, line = next((frame for frame in failure.frames if head.is_test(frame[0])), ("", 0))
    if not failure.account:
        return failure.sentence(failure.label) + (f" (at {name}:{line})" if name else "")
    where = f", in {failure.label}" + (f" (line {line})" if name == failure.suite else "")
    return failure.account + (where if failure.name else "")


def _headline(failure: TestReport) -> str:
    """Nothing is cut in its middle. What is too long to say here is in the evidence."""
    subject = failure.title or (
        f'"{failure.name.rpartition(" > ")[2].rpartition("::")[2]}"' if failure.name else failure.label
    )
    whole = failure.sentence(subject)
    if len(whole) <= _LONGEST_HEADLINE and "..." not in whole:
        return whole
    verb = "does not finish" if failure.status == "hung" else "fails"
    return f"{subject} {verb} with {failure.error}" if failure.error else f"{subject} {verb}"
