"""A model's script, run for what it prints, or before it is kept as a test."""

from collections.abc import Awaitable
from dataclasses import replace

from reflect_lsp.execution.dating import Dating
from reflect_lsp.execution.proving import Exhibit, witness_of
from reflect_lsp.execution.results import RunRequest, SuiteResult, TestReport
from reflect_lsp.execution.testbed import Testbed
from reflect_lsp.findings import Finding
from reflect_lsp.text.snapshot import Snapshot

_SHOWN = 1500


async def on_both_versions(dating: Dating, name: str, source: str) -> str:
    """What it prints before and after the change."""

    def run(version: Testbed, name: str) -> Awaitable[SuiteResult]:
        return version.script(name, source, RunRequest((), author="reader"))

    after, then = _shown(await run(dating.head, name)), await dating.at_the_base(name, run)
    if not (then and then.reports):
        return f"There is no earlier version. It gives:\n{after}"
    if _shown(then) == after:
        return f"The same before and after the change:\n{after}"
    return f"Before the change:\n{_shown(then)}\n\nAfter the change:\n{after}"


def _shown(result: SuiteResult) -> str:
    printed = result.printed.rstrip()
    lines = [printed if len(printed) <= _SHOWN else printed[:_SHOWN] + "..."] if printed else []
    for report in result.reports:
        where = " at {}:{}".format(*report.frames[0]) if report.frames else ""
        if report.status == "blocked":
            lines.append(f"(it could not be run: {report.message})")
        elif report.failing:
            lines.append(f"({report.sentence('it')}{where})")
    return "\n".join(lines) or "(it printed nothing)"


async def differs_as_a_test(head: Testbed, finding: Finding, file: Snapshot, test: str) -> str | None:
    """None when the test throws the same as its witness, from the same line of the product or from none."""

    def reason(report: TestReport) -> object:
        return (
            report.failing,
            report.error,
            [frame for frame in report.frames if not head.is_test(frame[0])][:1],
        )

    expected = (await Exhibit(witness_of(finding)).run(head, head.name_of(finding.path))).worst
    if expected is None or expected.status != "failed":
        is_hung = expected and expected.status == "hung"
        return (
            "its witness never ends, so the test would hang the suite"
            if is_hung
            else "its witness no longer fails"
        )
    name = head.name_of(file.path)
    version = head.edited({name: file.data})
    request = replace(version.request_for(name), only={name: (test,)}, author="prover")
    got = (await version.run(request))[name].worst
    if got is None or got.status == "passed":
        return f"as a test, its witness {'does not fail' if got else 'is not collected'}"
    return (
        None
        if reason(got) == reason(expected)
        else f"as a test, its witness does not fail in the same way ({got.detail})"
    )
