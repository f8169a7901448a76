"""A failure counts when it happens again, in a fresh process."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from reflect_lsp.execution.results import RunRequest, SuiteResult, TestReport
from reflect_lsp.execution.rules import FAILING_DOCTEST
from reflect_lsp.execution.testbed import RunScope, Testbed, Tested


async def surely_tested(version: Testbed, scope: RunScope) -> Tested:
    tested = await version.select(scope)
    return replace(tested, results=await confirmed(version, tested.results))


async def confirmed(version: Testbed, first: Mapping[str, SuiteResult]) -> dict[str, SuiteResult]:
    """The failing tests run by themselves. Where that does not bear them out, their whole suite does."""
    results = dict(first)
    # A hang is too slow to wait for twice. It is tried again once the base has shown how long is enough.
    due = {suite: r.failures for suite, r in first.items() if any(f.status != "hung" for f in r.failures)}
    alone = {suite: some for suite, some in due.items() if all(f.status == "failed" and f.name for f in some)}
    for suite, second in (await version.run(_request(alone, attempt=2))).items():
        if all((again := second.of(f.name)) and again.symptom == f.symptom for f in due[suite]):
            results[suite] = _updated(first[suite], second, is_alone=True)
            del due[suite]
    for suite, second in (await version.run(RunRequest(tuple(due), attempt=2))).items():
        results[suite] = _updated(first[suite], second, is_alone=False)
    return results


async def rerun(
    version: Testbed, failures: Mapping[str, Sequence[TestReport]], patience: float | None = None
) -> dict[str, SuiteResult]:
    """Runs the tests that failed in another version, each given under its suite's name here."""
    alone = {suite: some for suite, some in failures.items() if all(f.is_alone for f in some)}
    whole = RunRequest(tuple(suite for suite in failures if suite not in alone), patience=patience)
    return await version.run(_request(alone)) | await version.run(whole)


def by_suite(reports: Sequence[TestReport]) -> dict[str, list[TestReport]]:
    found: dict[str, list[TestReport]] = {}
    for report in reports:
        found.setdefault(report.suite, []).append(report)
    return found


def _request(tests: Mapping[str, Sequence[TestReport]], attempt: int = 1) -> RunRequest:
    return RunRequest(tuple(tests), {s: tuple(t.name for t in some) for s, some in tests.items()}, attempt)


def _updated(first: SuiteResult, second: SuiteResult, is_alone: bool) -> SuiteResult:
    """The first run's reports, with each failure as the second run had it."""

    def settled(report: TestReport) -> TestReport:
        again = second.of(report.name) or second.of("")
        if again and again.status in ("blocked", "hung"):
            return again
        varies = again is not None and again.symptom != report.symptom
        # An example that shows a random value never matches, and is no test of the code.
        if not (again and again.failing) or (varies and report.rule == FAILING_DOCTEST):
            return replace(report, status="flaky")
        return replace(again, is_alone=is_alone, varies=varies, is_optional=report.is_optional)

    reports = {report.name: settled(report) if report.failing else report for report in first.reports}
    # What failed to load the first time kept its tests from running.
    later = () if first.of("") is None else (r for r in second.reports if r.name not in reports)
    others = (replace(report, status="flaky") if report.failing else report for report in later)
    return replace(first, reports=tuple(dict.fromkeys([*reports.values(), *others])))
