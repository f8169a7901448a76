"""Runs tests as a critic. It gives one finding for each cause, and a failure for all that it could not tell.

A failure is the change's only when a fresh process has it now, and the test passes or does not exist at the base.
"""

from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

from reflect_lsp.execution.blame import Blame, Cause, product_of
from reflect_lsp.execution.reruns import AT_THE_BASE, FailedTest, compare_with_base, confirmed, recurrence
from reflect_lsp.execution.results import CRITIC, KINDS, Place, RunRequest, SuiteResult, TestReport, clipped
from reflect_lsp.execution.testbed import RunScope, Suspect, Testbed, Tested
from reflect_lsp.findings import FAILING_TEST, Evidence, Failure, Finding, Related, Report, Reviewed
from reflect_lsp.repo.git import is_pointer
from reflect_lsp.store.database import digest
from reflect_lsp.text import listed

_MOST_DIAGNOSED = 6
_MOST_EARLY_TRIES = 3
"""Each takes a run at the base."""
_LONGEST_HEADLINE = 120
_ILLUSTRATES = "the project's own tests leave this docstring out, so it may only illustrate"
_FETCH = "run `git lfs fetch --all`"
_WITHHELD = "its message is withheld, since it may quote private data"
_Report = TypeVar("_Report", bound=TestReport)


class RunCritic:
    """Serves one job under one adapter."""

    def __init__(self, head: Testbed, scope: RunScope) -> None:
        self._head, self._scope, self._job = head, scope, scope.job
        self._early_tries = _MOST_EARLY_TRIES
        self._unchecked: dict[TestReport, str] = {}
        self._flaky: list[TestReport] = []
        self._data_of = cache(head.data_of)

    async def reports(self) -> AsyncGenerator[Report, None]:
        """Raises RunError and NotCachedError."""
        head, job = self._head, self._job
        tested = await head.select(replace(self._scope, on_failing=self._show_early))
        tested = replace(tested, results=await confirmed(head, tested.results))
        yield Report(untested=tested.untested, is_run_due=tested.is_due)
        if job.budget:
            yield Report(notes=tuple(tested.notes), ran=tested.ran, reviewed=tuple(self._reviewed(tested)))
        self._unchecked |= {report: report.message for report in tested.reports if report.status == "blocked"}
        self._flaky += (report for report in tested.reports if report.status == "flaky")
        failures = await compare_with_base(head, [r for r in tested.reports if r.failing])
        self._unchecked |= {failure: reason for failure in failures if (reason := self._excuse(failure))}
        failures = [failure for failure in failures if failure not in self._unchecked]
        for since, how in (("before", "alike"), (None, "in another way")):
            if labels := [f.label for f in failures if self._is_old(f) and f.since == since]:
                yield Report(notes=(f"Failing {how} before this change: {listed(labels, 3)}",))
        causes = await self._causes(tested, [failure for failure in failures if not self._is_old(failure)])
        # A test that could not be judged by itself, such as a new one, may raise the very error of a finding.
        traced = {f.symptom for _, some in causes for f in some if f.error and f.since == "change"}
        self._unchecked = {r: reason for r, reason in self._unchecked.items() if r.symptom not in traced}
        if not any(report.failing for report in self._unchecked):
            head.keep_unsure()
        job.on_early(())
        for suspects, explained in causes:
            rivals = [product_of(head, others[0]) for _, others in causes if others is not explained]
            if job.follows_model:
                explained[0] = await retold(head, explained[0])
            yield self._report(suspects, explained, [rival for rival in rivals if rival])
        if labels := [report.label for report in self._flaky]:
            yield Report(notes=(f"Flaky, since it did not fail alike when run again: {listed(labels, 3)}",))
        for report in self._unchecked_reports() if job.budget else ():
            yield report

    def _reviewed(self, tested: Tested) -> Iterator[Reviewed]:
        """Yields the files that a test with a result reaches. That all tests ran says nothing of a Dockerfile."""
        judged = {report.suite for report in tested.reports if report.status == "passed" or report.failing}
        for name, target in self._scope.targets.items():
            if target.snapshot.path and not judged.isdisjoint(self._head.reaching([name])):
                yield Reviewed(target.snapshot.path, ("tests",))

    async def _show_early(self, suite: str, result: SuiteResult) -> None:
        """Shows the first failure that is certain, on a likely place, until its cause is known."""
        if not self._early_tries:
            return
        self._early_tries -= 1
        result = (await confirmed(self._head, {suite: result}))[suite]
        failures = await compare_with_base(self._head, result.failures)
        certain = [failure for failure in failures if not self._excuse(failure) and not self._is_old(failure)]
        if certain and (failure := await recurrence(self._head, certain[0])):
            suspects = Blame(self._head, self._scope, failure).guess()[:1]
            if suspects and self._is_inside(suspects[0], failure):
                self._early_tries = 0
                self._job.on_early(self._report(suspects, [failure]).findings)

    def _excuse(self, failure: FailedTest) -> str:
        """Says why a failure may not be the code's. A pass at the base, in the same surroundings, rules that out."""
        if pointer := self._lfs_pointer(failure):
            return f"it may need {pointer}, of which Git LFS has only a pointer here; {_FETCH}"
        if failure.since == "change":
            return ""
        if failure.doubt:
            return f"it fails here ({clipped(failure.detail, 120)}), but {failure.doubt}"
        if failure.status == "hung" and all(self._head.is_test(name) for name, _ in failure.frames):
            return f"it {failure.message} (`run-timeout`)"
        if failure.status == "unloadable":
            return failure.sentence("it")
        if self._job.only_new and failure.at_base and failure.at_base.status == "blocked":
            return "it fails, and could not be run at the base to tell whether it did before"
        return ""

    def _lfs_pointer(self, failure: FailedTest) -> str:
        """Names a file that the test may read, and whose content is lacking in a version at which it fails."""
        change, head = self._head.change, self._head
        revisions, read = [change.head], failure.executed.files if failure.executed else None
        paths = [*change.moves] if read is None else [head.root / n for n in read if not head.is_source(n)]
        if read is None and failure.since != "change":
            paths += (head.root / name for name in self._data_of(failure.suite))
        if change.base and failure.at_base and failure.at_base.failing:
            revisions.append(change.base)
        pointers = (path for path in sorted(paths) if any(is_pointer(each.read(path)) for each in revisions))
        return next(map(head.name_of, pointers), "")

    def _is_old(self, failure: FailedTest) -> bool:
        """A review of the change only notes an old failure. A doctest that now shows another value is new."""
        failed_too = failure.failed_otherwise and not failure.is_doctest
        return self._job.only_new and (failure.since == "before" or failed_too)

    async def _causes(self, tested: Tested, failures: Sequence[FailedTest]) -> list[Cause]:
        head, diagnosed = self._head, 0

        def breadth(failure: FailedTest) -> tuple[int, bool, bool]:
            """The failure that ran the least says the most. A value beats a hang, and a test a doctest."""
            return len(product_of(head, failure)), failure.status == "hung", failure.is_doctest

        left, causes = sorted(failures, key=breadth), dict[object, Cause]()
        while left:
            first, may_diagnose = left.pop(0), diagnosed < _MOST_DIAGNOSED
            if may_diagnose and self._job.budget:
                self._job.listeners.on_step(f"finding why {first.label} fails", 0, 0)
            failure = await recurrence(head, first) if may_diagnose or head.selects_tests else first
            if failure is None:
                self._did_not_recur(first)
                continue
            blame = Blame(head, self._scope, failure)
            others = [other for other in left if other.since == failure.since]
            suspects, cured = await blame.diagnose(others, tested) if may_diagnose else (blame.guess(), [])
            diagnosed += 1
            settled = {other.id for other in cured}
            left = [other for other in left if other.id not in settled]
            if suspects and (failure.name or self._is_inside(suspects[0], failure)):
                _, alike = causes.setdefault((suspects[0], failure.since), (suspects, []))
                alike += [failure, *cured]
            else:
                self._unchecked[failure] = f"{failure.sentence('it')}, and the cause could not be traced"
        return list(causes.values())

    def _did_not_recur(self, failure: TestReport) -> None:
        """A test that failed only without those before it needs them, and the project's own command passes."""
        if failure.status == "hung":
            # The tests after it may not have run.
            self._unchecked[failure] = f"it {failure.message} once, and did the next time"
        elif not (self._head.selects_tests and failure.is_alone):
            self._flaky.append(failure)

    def _unchecked_reports(self) -> Iterator[Report]:
        targets, alike = self._scope.targets, defaultdict(list)
        for report, reason in self._unchecked.items():
            alike[reason, report.is_optional and not report.is_doctest].append(report)
        for (reason, is_optional), some in alike.items():
            labels = listed([report.label for report in some], 3)
            if is_optional:
                yield Report(notes=(f"{labels} could not be run, and names no changed code: {reason}",))
                continue
            reached = (t for name, t in targets.items() if some[0].suite in self._head.reaching([name]))
            path = next((target.snapshot.path for target in (*reached, *targets.values())), None)
            yield Report(failures=(Failure(path, CRITIC, f"{labels} could not be checked: {reason}"),))

    def _is_inside(self, suspect: Suspect, failure: FailedTest) -> bool:
        """What the change breaks is a finding wherever it is blamed. A selection still bounds a review."""
        targets = self._scope.targets
        target = targets.get(self._head.name_of(suspect.snapshot.path))
        if target and (not target.selection or target.selection.overlaps(suspect.span)):
            return True
        is_the_changes = failure.since == "change" or self._job.only_new
        return is_the_changes and not any(each.selection for each in targets.values())

    def _report(
        self, suspects: Sequence[Suspect], failures: Sequence[FailedTest], rivals: Sequence[set[Place]] = ()
    ) -> Report:
        """`rivals` are what the tests of other faults ran. A broad test that runs into one of those needs two fixes."""
        head, top, (seed, *others) = self._head, suspects[0], failures
        if not self._is_inside(top, seed):
            name, line = head.name_of(top.snapshot.path), top.snapshot.lines.line_of(top.span.start) + 1
            where = f"line {line} of" if name in self._scope.targets else f"`{top.unit.symbol}` in"
            note = f"{seed.label} fails, most likely because of {where} {name}, which is outside this review"
            return Report(notes=(note,))
        gravest = next((failure for failure in failures if failure.rule == FAILING_TEST), seed)
        # An example that nobody runs, and that failed already, often assumes what only its prose says.
        illustrates = gravest.is_doctest and seed.is_optional and seed.since == "before"
        remarks = {
            KINDS[seed.rule]: describe(head, seed),
            "before": AT_THE_BASE.get(seed.since or ""),
            "also failing": listed([other.label for other in others], 3),
            "why here": top.reason,
            "if the change is meant": f"update {seed.label}" if seed.since == "change" else "",
            "caveat": _ILLUSTRATES if illustrates else "",
        }
        nearby = [other for other in suspects[1:4] if other.snapshot is top.snapshot]
        curable = [other for other in others if not any(rival <= product_of(head, other) for rival in rivals)]
        finding = Finding(
            top.snapshot,
            top.span,
            CRITIC,
            "run",
            gravest.rule,
            "logic",
            # A docstring that nothing checks may be the one that is wrong.
            "minor" if illustrates else "major" if gravest.is_doctest else "critical",
            "reproduced",
            _headline(seed),
            evidence=tuple(Evidence(kind, text) for kind, text in remarks.items() if text),
            related=tuple(Related(other.span, f"Or here: {other.reason}") for other in nearby),
            lead=illustrates,
            method="run",
            since=seed.since,
            failing=tuple(failure.id for failure in (seed, *curable)),
            symptoms=tuple(digest(*each.id, *each.symptom, str(each.cases)) for each in failures),
        )
        # No test imports a template, so only its failure shows that it was tested.
        is_tested = top.snapshot.path in {snapshot.path for snapshot in self._job.snapshots}
        reviewed = (Reviewed(top.snapshot.path, ("tests",)),) if top.snapshot.path and is_tested else ()
        return Report((finding,), reviewed=reviewed)


def describe(head: Testbed, failure: TestReport) -> str:
    """Says what happened, and in which test."""
    name, line = next((frame for frame in failure.frames if head.is_test(frame[0])), ("", 0))
    if not failure.account:
        return failure.sentence(failure.label) + (f" (at {name}:{line})" if name else "")
    where = f", in {failure.label}" + (f" (line {line})" if name == failure.suite else "")
    return failure.account + (where if failure.name else "")


async def retold(version: Testbed, failure: _Report) -> _Report:
    """A model's fix can put what it reads into a message, so the one for the model is from a run as its own."""
    results = await version.run(RunRequest((failure.suite,), author="prover"))
    again = results[failure.suite].of(failure.name)
    if again and (again.status, again.error) == (failure.status, failure.error):
        return replace(failure, message=again.message, account=again.account, frames=again.frames)
    return replace(failure, status="failed", message=_WITHHELD, account="", error="")


def _headline(failure: TestReport) -> str:
    """Quotes no value that a test tool has shortened. What is too long to say here is in the evidence."""
    last = failure.name.rpartition(" > ")[2].rpartition("::")[2]
    subject = failure.title or (f'"{last}"' if failure.name else failure.label)
    whole = failure.sentence(subject)
    if len(whole) <= _LONGEST_HEADLINE and "..." not in (failure.account or failure.message):
        return whole
    verb = "does not finish" if failure.status == "hung" else "fails"
    return f"{subject} {verb} with {failure.error}" if failure.error else f"{subject} {verb}"
