"""A rule's good and bad examples, run as its tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.driver import analyse
from reflect_lsp.critique.opinions import MODEL
from reflect_lsp.critique.rules import DEFAULT_LANGUAGE, Rule
from reflect_lsp.findings import SYNTAX_ERROR, Finding, Report
from reflect_lsp.fix.fixer import Fixer, bounds_of
from reflect_lsp.jobs import Job, Target, Task
from reflect_lsp.text.snapshot import Snapshot


@dataclass(frozen=True)
class RuleExample:
    rule: Rule
    kind: Literal["bad", "good"]
    number: int
    snapshot: Snapshot
    status: Literal["passed", "failed", "not-run", "error"] = "passed"
    detail: str = ""


async def run_examples(context: Context, rules: Sequence[Rule]) -> list[RuleExample]:
    """A bad example must be flagged, and its fix must pass the checks. A good one must not be flagged."""
    context = replace(context, rulebook=context.rulebook.unrestricted())
    examples = [
        RuleExample(
            rule,
            kind,
            number,
            Snapshot.from_text(code, context.languages[rule.language or DEFAULT_LANGUAGE].grammar),
        )
        for rule in rules
        for kind in ("bad", "good")
        for number, code in enumerate(getattr(rule, kind), 1)
    ]
    report = await analyse(context, [example.snapshot for example in examples])
    asked = tuple(Target(example.snapshot) for example in examples if example.rule.principle)
    if asked and context.model:
        report = Report.merged([report, await MODEL.report(context, Job(asked, context.budget()))])
    if report.failures:
        return [replace(example, status="error", detail=report.failures[0].message) for example in examples]
    return [
        await _judged(context, t, [f for f in report.findings if f.snapshot is t.snapshot]) for t in examples
    ]


async def _judged(context: Context, example: RuleExample, findings: list[Finding]) -> RuleExample:
    rule = example.rule
    own = [finding for finding in findings if finding.rule == rule.id]
    if rule.id != SYNTAX_ERROR and (broken := next((f for f in findings if f.rule == SYNTAX_ERROR), None)):
        return replace(
            example, status="failed", detail=f"line {broken.line} of the example: {broken.message}"
        )
    if rule.principle and not context.model:
        return replace(example, status="not-run", detail="a principle needs a model")
    if not (rule.principle or rule.query or context.toolchain_of(example.snapshot).judges(example.snapshot)):
        return replace(example, status="not-run", detail="its tool is not installed")
    if example.kind == "good":
        return (
            replace(example, status="failed", detail=f"its line {own[0].line} is flagged") if own else example
        )
    if not own:
        return replace(example, status="failed", detail="it is not flagged")
    if rule.fix is not None:
        attempt = await Fixer(context).fix(Task(own[0], bounds_of(own[0])))
        if not attempt.fix:
            return replace(example, status="failed", detail=attempt.reason)
    return example
