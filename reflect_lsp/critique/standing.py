"""Which earlier findings still stand after a review that has not made them."""

from collections.abc import Sequence

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.gate import Gate
from reflect_lsp.critique.moving import placed
from reflect_lsp.findings import SYNTAX_ERROR, Failure, Finding, Report
from reflect_lsp.jobs import Job

MODEL, RUN = "model", "run"


def critic_of(failure: Failure) -> str:
    """As a finding's `engine` names it."""
    return MODEL if failure.critic in ("correctness", "second-opinion") else failure.critic


def is_unjudged(finding: Finding, report: Report) -> bool:
    """True when a review did not get the word of the finding's critic on its code, and so withdraws nothing."""
    # A claim about what a change broke elsewhere was made of the unit that is its cause.
    causes = [(one.snapshot.path, one.unit.symbol) for one in finding.read[: finding.blames_change]]
    places = {(finding.path, finding.symbol), *causes}
    for failure in report.failures:
        ends_all = failure.critic in ("review", "reader") and failure.path in (None, finding.path)
        is_of_it = not failure.symbols or any((failure.path, symbol) in places for symbol in failure.symbols)
        if ends_all or (critic_of(failure) == finding.engine and is_of_it):
            return True
    broken = {other.path for other in report.findings if other.rule == SYNTAX_ERROR}
    if finding.method != "opinion":
        return finding.method == "run" and (report.is_run_due or bool(broken))
    waiting = (one for one in report.waiting if (one.snapshot.path, one.unit.symbol) in places)
    # Blocks of text share their symbols.
    quote = finding.snapshot.slice(finding.span).strip().partition("\n")[0].strip()
    return finding.path in broken or any(
        not one.is_cell or causes or quote in one.unit.text for one in waiting
    )


async def silenced(context: Context, findings: Sequence[Finding]) -> set[str]:
    """The ids of those that were since dismissed, ignored or switched off."""
    if not findings:
        return set()
    gate, ids = Gate(context, Job(()), await context.change()), set()
    is_on = {"analysis": True, "run": context.settings.run, "opinion": context.model is not None}
    for finding in findings:
        text = context.head.find(finding.path) if finding.path else None
        now = (text and placed(finding, text)) or finding
        if not (is_on[now.method] and context.rulebook.configured(now) and gate.concerns(now)):
            ids.add(now.id)
    return ids


def is_part_of(finding: Finding, proven: Finding) -> bool:
    """The gate joins a tool's finding with the run that shows it."""
    is_there = (finding.path, finding.method, proven.method) == (proven.path, "analysis", "run")
    return is_there and finding.symbol == proven.symbol and set(finding.evidence) < set(proven.evidence)
