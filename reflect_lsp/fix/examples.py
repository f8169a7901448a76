"""Runs a rule's good and bad examples as its tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.driver import analyse
from reflect_lsp.critique.registry import MODEL
from reflect_lsp.critique.rules import DEFAULT_LANGUAGE, Rule
from reflect_lsp.findings import SYNTAX_ERROR, Report
from reflect_lsp.fix.fixer import Fixer, bounds_of
from reflect_lsp.jobs import Job, Target, Task
from reflect_lsp.text.snapshot import Snapshot

Outcome = tuple[Literal["passed", "failed", "not-run", "error"], str]
"""It says how an example fared, and why."""


@dataclass(frozen=True)
class RuleExample:
    rule: Rule
    kind: str
    number: int
    snapshot: Snapshot


async def run_examples(context: Context, rules: Sequence[Rule]) -> list[tuple[RuleExample, Outcome]]:
    """A bad example must be flagged, and its fix must pass the checks. A good one must not be flagged."""
    context = replace(context, rulebook=context.rulebook.unrestricted())
    examples: list[RuleExample] = []
    for rule in rules:
        grammar = context.languages[rule.language or DEFAULT_LANGUAGE].grammar
        for kind, codes in (("bad", rule.bad), ("good", rule.good)):
            snapshots = (Snapshot.from_text(code, grammar) for code in codes)
            examples += (RuleExample(rule, kind, number, code) for number, code in enumerate(snapshots, 1))
    report = await analyse(context, [example.snapshot for example in examples])
    asked = tuple(Target(example.snapshot) for example in examples if example.rule.principle)
    if asked and context.model:
        report = Report.merged([report, await MODEL.report(context, Job(asked, context.budget()))])
    if report.failures:
        return [(example, ("error", report.failures[0].message)) for example in examples]
    return [(example, await _judged(context, example, report)) for example in examples]


async def _judged(context: Context, example: RuleExample, report: Report) -> Outcome:
    rule, snapshot = example.rule, example.snapshot
    first = {finding.rule: finding for finding in reversed(report.findings) if finding.snapshot is snapshot}
    if rule.id != SYNTAX_ERROR and (broken := first.get(SYNTAX_ERROR)):
        return "failed", f"line {broken.line} of the example: {broken.message}"
    if rule.principle and not context.model:
        return "not-run", "a principle needs a model"
    if not (rule.principle or rule.query or context.toolchain_of(snapshot).judges(snapshot)):
        return "not-run", "its tool is not installed"
    if not (own := first.get(rule.id)):
        return ("passed", "") if example.kind == "good" else ("failed", "it is not flagged")
    if example.kind == "good":
        return "failed", f"its line {own.line} is flagged"
    if rule.fix is not None and not (attempt := await Fixer(context).fix(Task(own, bounds_of(own)))).fix:
        return "failed", attempt.reason
    return "passed", ""
