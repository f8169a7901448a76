"""The critic that runs tests: one finding for each cause, and a failure for all that could not be told."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence

from reflect_lsp.findings import Evidence, Failure, Finding, Related, Report
from reflect_lsp.jobs import Job, Target
from reflect_lsp.languages import run_rules
from reflect_lsp.languages.running.dating import Dated, Dating
from reflect_lsp.languages.running.diagnosis import Diagnoser, Diagnosis
from reflect_lsp.languages.running.results import Outcome
from reflect_lsp.languages.running.sentences import (
    AT_THE_BASE,
    CRITIC,
    HEADLINE,
    caused_outside,
    clipped,
    failed_before,
    if_meant,
    some_of,
)
from reflect_lsp.languages.running.suspects import Suspect
from reflect_lsp.languages.running.version import Tested

_MOST_DIAGNOSED = 6
_SHORTEST_NAME = 24


class RunCritic:
    """For one job. `targets` are by name."""

    def __init__(self, dating: Dating, job: Job, targets: Mapping[str, Target]) -> None:
        self._dating, self._change, self._head = dating, dating.change, dating.head
        self._job, self._targets = job, targets

    async def reports(self) -> AsyncGenerator[Report, None]:
        """Raises RunError and NotCachedError."""
        head, job = self._head, self._job
        suites = await self._suites()
        if head.may_run and suites:
            job.on_step(f"running the {head.adapter.title} tests that reach the code", 0, 0)
        tested = await head.test(suites)
        if job.budget:
            yield Report(notes=tuple(self._untested(tested)), ran=tested.ran)
        failures = [outcome for outcome in tested.outcomes if outcome.failing]
        dates = dict(zip(failures, await self._dating.date(failures), strict=True))
        reasons = {outcome: outcome.message for outcome in tested.outcomes if outcome.status == "blocked"}
        reasons |= {
            failure: reason for failure in failures if (reason := self._doubt(failure, dates[failure]))
        }
        left = [failure for failure in failures if failure not in reasons]
        if job.only_new and (old := [failure for failure in left if dates[failure].since == "before"]):
            yield Report(notes=(failed_before([failure.label for failure in old]),))
            left = [failure for failure in left if failure not in old]
        flaky = [outcome for outcome in tested.outcomes if outcome.status == "flaky"]
        causes: dict[object, tuple[Diagnosis, list[Outcome]]] = {}
        async for failure, diagnosis in self._diagnoses(tested, left, dates):
            if diagnosis.is_flaky and failure.status == "hung":
                # The tests after it have not run.
                reasons[failure] = f"it {failure.message} once, and did the next time"
            elif diagnosis.is_flaky:
                flaky.append(failure)
            elif not diagnosis.suspects:
                reasons[failure] = f"{failure.sentence('it')}, and the cause could not be traced"
            else:
                top = diagnosis.suspects[0]
                cause = top.snapshot, top.span, dates[failure].since
                causes.setdefault(cause, (diagnosis, []))[1].extend([failure, *diagnosis.explains])
        if not any(outcome.failing for outcome in reasons):
            head.keep_unsure()
        for diagnosis, explained in causes.values():
            yield self._report(diagnosis.suspects, explained, dates[explained[0]])
        if flaky:
            labels = some_of([outcome.label for outcome in flaky])
            yield Report(notes=(f"Flaky, since it did not fail alike when run again: {labels}",))
        if job.budget:
            yield self._not_run(reasons)

    async def _suites(self) -> list[str]:
        head = self._head
        # In a large project the imports take a second to follow, and an editor is waiting.
        found = set(await asyncio.to_thread(head.layout.reaching, self._targets))
        gone = [name for name in map(head.sources.name_of, self._job.deleted) if head.layout.is_source(name)]
        if gone and (base := await self._dating.base()):
            found.update(base.layout.reaching(gone))
        return [suite for suite in head.layout.suites if suite in found]

    def _untested(self, tested: Tested) -> Iterator[str]:
        head, layout = self._head, self._head.layout
        notes = head.adapter.caveats(layout, list(self._targets))
        yield from notes
        if notes or self._job.edited_only:
            return
        if not tested.outcomes:
            yield f"No test of {head.adapter.tools} was found to run for this code"
        elif self._change.base:
            ran = {
                name for s, result in tested.results.items() if result.outcomes for name in layout.files_of(s)
            }
            others = (name for name in self._targets if name not in ran and not layout.is_test(name))
            if names := [name for name in others if self._change.alters(self._targets[name].snapshot)]:
                yield f"No test reaches these changed files: {some_of(names)}"

    def _doubt(self, failure: Outcome, dated: Dated) -> str:
        """Why a failure may say nothing of the code. A pass at the base, in the same surroundings, settles it."""
        if dated.since == "change":
            return ""
        if failure.doubt:
            return f"it fails here ({clipped(failure.detail, 120)}), but {failure.doubt}"
        if failure.status == "hung":
            return f"it {failure.message} (`run-timeout`)"
        if failure.status == "unloadable":
            return failure.sentence("it")
        if self._job.only_new and not dated.since and not dated.is_new:
            return "it fails, and could not be run at the base to tell whether it did before"
        return ""

    def _not_run(self, reasons: Mapping[Outcome, str]) -> Report:
        alike = defaultdict(list)
        for outcome, reason in reasons.items():
            alike[reason].append(outcome)
        return Report(
            failures=tuple(
                self._failure(some[0], f"{some_of([o.label for o in some])} could not be checked: {reason}")
                for reason, some in alike.items()
            )
        )

    def _failure(self, outcome: Outcome, message: str) -> Failure:
        reached = (name for name in self._head.layout.files_of(outcome.suite) if name in self._targets)
        return Failure(self._targets[next(reached, next(iter(self._targets)))].snapshot.path, CRITIC, message)

    async def _diagnoses(
        self, tested: Tested, failures: Sequence[Outcome], dates: Mapping[Outcome, Dated]
    ) -> AsyncGenerator[tuple[Outcome, Diagnosis], None]:
        diagnoser, layout = Diagnoser(self._change, self._head, tested), self._head.layout
        left = sorted(failures, key=lambda f: (f.status == "hung", len(layout.files_of(f.suite))))
        for count in range(len(left)):
            if not left:
                return
            failure, *left = left
            dated = dates[failure]
            if count < _MOST_DIAGNOSED:
                self._job.on_step(f"finding why {failure.label} fails", 0, 0)
                others = [other for other in left if dates[other].since == dated.since]
                diagnosis = await diagnoser.diagnose(failure, dated, others)
            else:
                diagnosis = diagnoser.at_a_glance(failure, dated)
            explained = set(diagnosis.explains)
            left = [other for other in left if other not in explained]
            yield failure, diagnosis

    def _report(self, suspects: Sequence[Suspect], failures: Sequence[Outcome], dated: Dated) -> Report:
        top, seed = suspects[0], failures[0]
        name = self._head.sources.name_of(top.snapshot.path)
        target = self._targets.get(name)
        is_inside = target is not None and (not target.selection or target.selection.overlaps(top.span))
        if not is_inside and not self._job.only_new:
            return caused_outside(
                seed.label, f"line {top.snapshot.lines.line_of(top.span.start) + 1} of {name}"
            )
        evidence = [Evidence("test", told(seed, self._head.layout.is_test))]
        if dated.since:
            evidence.append(Evidence("before", AT_THE_BASE[dated.since]))
        if failures[1:]:
            evidence.append(Evidence("also failing", some_of([other.label for other in failures[1:]])))
        evidence.append(Evidence("why here", top.reason))
        if dated.since == "change":
            evidence.append(if_meant(seed.label))
        nearby = [other for other in suspects[1:4] if other.snapshot is top.snapshot]
        finding = Finding(
            top.snapshot,
            top.span,
            CRITIC,
            "run",
            run_rules.FAILING_TEST,
            "logic",
            "critical",
            "reproduced",
            _headline(seed),
            evidence=tuple(evidence),
            related=tuple(Related(other.span, f"Or here: {other.reason}") for other in nearby),
            method="run",
            since=dated.since,
        )
        return Report((finding,))


def told(failure: Outcome, is_test: Callable[[str], bool]) -> str:
    place = next((f" (at {name}:{line})" for name, line in failure.frames if is_test(name)), "")
    return failure.sentence(failure.label) + place


def is_about(finding: Finding, outcome: Outcome) -> bool:
    """True for the failure that a finding tells of."""
    start = re.compile(rf"{re.escape(outcome.label)} (fails|does not load|did not finish)\b")
    return any(item.kind == "test" and start.match(item.text) for item in finding.evidence)


def _headline(failure: Outcome) -> str:
    if not failure.name:
        return clipped(failure.sentence(failure.label), HEADLINE)
    name = failure.name.rpartition(" > ")[2]
    room = max(_SHORTEST_NAME, HEADLINE - len(failure.sentence('""')))
    return clipped(failure.sentence(f'"{clipped(name, room)}"'), HEADLINE)
