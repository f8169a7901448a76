"""Runs a failed test again: in a fresh process to rule out a flake, and at the base to see whether it is new."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from reflect_lsp.execution.results import RunRequest, SuiteResult, TestId, TestReport
from reflect_lsp.execution.testbed import Testbed
from reflect_lsp.findings import Since
from reflect_lsp.repo import Change

AT_THE_BASE = {"change": "it passes at the base", "before": "it fails alike at the base"}
_SLOWER = 3
"""A test hangs for sure when it takes this many times as long as at the base."""


@dataclass(frozen=True)
class FailedTest(TestReport):
    """Describes a failure at the head, and how it compares with the base."""

    since: Since | None = None
    at_base: TestReport | None = None
    failed_otherwise: bool = False
    """It fails at the base too, in another way."""
    patience: float | None = None
    """A hang that passed at the base is given this many seconds when it runs again."""


async def compare_with_base(head: Testbed, failures: Sequence[TestReport]) -> list[FailedTest]:
    """What fails alike on any side of a merge is not new."""
    own = await _compare_with(head, head.change, failures)
    for side in head.change.merged:
        others = await _compare_with(head, side, failures)
        own = [other if other.since == "before" else one for one, other in zip(own, others, strict=True)]
    return own


async def _compare_with(head: Testbed, side: Change, failures: Sequence[TestReport]) -> list[FailedTest]:
    base = await head.base(side) if failures else None
    if base is None:
        return [compare(head, failure, None) for failure in failures]
    moved = {failure.suite: side.moves.get(head.root / failure.suite) for failure in failures}
    earlier = {suite: head.name_of(old) if old else suite for suite, old in moved.items()}
    tests = [replace(f, suite=earlier[f.suite]) for f in failures if base.has_suite(earlier[f.suite])]
    results = await rerun_failures(base, tests)
    # What fails there by itself may pass after the tests that come before it.
    unsure = (t for t in tests if any(r.name in ("", t.name) for r in results[t.suite].failures))
    results |= await rerun(base, [(test.suite, "") for test in unsure])
    return [compare(head, failure, results.get(earlier[failure.suite])) for failure in failures]


def compare(head: Testbed, now: TestReport, at_base: SuiteResult | None) -> FailedTest:
    then = at_base.about(now.name) if at_base else None
    failure = FailedTest(**vars(now), at_base=then)
    if now.is_stray and at_base and any(report.is_stray for report in at_base.failures):
        return replace(failure, since="before")
    if at_base and at_base.passes(now.name):
        if then and not now.lacks <= then.lacks:
            return failure
        patience = max(head.settings.run_timeout, _SLOWER * at_base.seconds)
        return replace(failure, since="change", patience=patience if now.status == "hung" else None)
    if not (then and then.failing) or now.cases > max(then.cases, 1):
        return failure
    is_same_kind = (then.status, then.error) == (now.status, now.error)
    is_alike = then.symptom == now.symptom or (is_same_kind and (now.varies or now.status == "hung"))
    return replace(failure, since="before") if is_alike else replace(failure, failed_otherwise=True)


async def recurrence(head: Testbed, failure: FailedTest) -> FailedTest | None:
    """Runs a test a third time, to learn what it executes or whether it only needs the tests before it.

    Returns None unless it fails again.
    """
    suite, is_traced = failure.suite, head.traces == "always" and failure.status != "hung"
    if failure.status == "unloadable" or (head.traces == "never" and failure.status != "hung"):
        return failure
    whole = RunRequest((suite,), attempt=3, patience=failure.patience)
    requests = [whole]
    if head.traces == "on-request":
        watch = tuple(name for name in head.changed if suite in head.reaching([name]))
        traced = replace(whole, watch=watch if failure.since != "before" else ())
        # The test before it may be what makes it fail, and tracing what makes it pass.
        requests = [replace(traced, only={suite: (failure.name,)} if failure.name else {}), traced, whole]
    for request in requests:
        now = (await head.run(request))[suite].of(failure.name)
        if now and (now.status, now.error) == (failure.status, failure.error):
            now = replace(now, is_alone=failure.is_alone, is_optional=failure.is_optional)
            return failure if is_traced else replace(failure, **vars(now))
        if now and now.status == "passed" and not request.only:
            break
    return None


async def rerun(
    version: Testbed, tests: Iterable[TestId], attempt: int = 1, patience: float | None = None
) -> dict[str, SuiteResult]:
    """Runs some tests by themselves. An empty name asks for its whole suite."""
    names = defaultdict(list)
    for suite, name in tests:
        names[suite].append(name)
    only = {suite: tuple(some) for suite, some in names.items() if all(some)}
    whole = RunRequest(tuple(suite for suite in names if suite not in only), {}, attempt, patience=patience)
    return await version.run(RunRequest(tuple(only), only, attempt)) | await version.run(whole)


async def rerun_failures(
    version: Testbed, failures: Iterable[TestReport], patience: float | None = None
) -> dict[str, SuiteResult]:
    """Runs the tests that failed in another version, with their suites where they failed only so."""
    return await rerun(version, [f.id if f.is_alone else (f.suite, "") for f in failures], patience=patience)


async def confirmed(version: Testbed, first: Mapping[str, SuiteResult]) -> dict[str, SuiteResult]:
    """Runs the failing tests again by themselves, and their whole suite where they do not fail alike that way."""
    results = dict(first)
    # A hang is too slow to wait for twice. It is tried again once the base has shown how long is enough.
    due = {suite: r.failures for suite, r in first.items() if any(f.status != "hung" for f in r.failures)}
    separable = (some for some in due.values() if all(f.status == "failed" and f.name for f in some))
    for suite, second in (await rerun(version, [f.id for some in separable for f in some], 2)).items():
        if all((again := second.of(f.name)) and again.symptom == f.symptom for f in due[suite]):
            results[suite] = _updated(first[suite], second, is_alone=True)
            del due[suite]
    for suite, second in (await version.run(RunRequest(tuple(due), attempt=2))).items():
        results[suite] = _updated(first[suite], second, is_alone=False)
    return results


def _updated(first: SuiteResult, second: SuiteResult, is_alone: bool) -> SuiteResult:
    """Returns the first run's reports, with each failure as the second run had it."""

    def settled(report: TestReport) -> TestReport:
        again = second.about(report.name)
        if again and again.status in ("blocked", "hung"):
            return again
        varies = again is not None and again.symptom != report.symptom
        # An example that shows a random value never matches, and is no test of the code.
        if not (again and again.failing) or (varies and report.is_doctest):
            return replace(report, status="flaky")
        return replace(again, is_alone=is_alone, varies=varies, is_optional=report.is_optional)

    reports = {report.name: settled(report) if report.failing else report for report in first.reports}
    # What failed to load the first time kept its tests from running.
    later = () if first.of("") is None else (r for r in second.reports if r.name not in reports)
    others = (replace(report, status="flaky") if report.failing else report for report in later)
    return replace(first, reports=tuple(dict.fromkeys([*reports.values(), *others])))
