"""Runs a rule's good and bad examples as its tests."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.driver import MODEL, analyse
from reflect_lsp.critique.rules import DEFAULT_LANGUAGE, Rule
from reflect_lsp.findings import SYNTAX_ERROR, Report
from reflect_lsp.fix.fixer import Fixer, bounds_of
from reflect_lsp.jobs import Job, Target, Task
from reflect_lsp.text import Snapshot

_Outcome = tuple[Literal["passed", "failed", "not-run", "error"], str]
"""It says how an example fared, and why."""


async def run_examples(context: Context, rules: Sequence[Rule]) -> dict[str, _Outcome]:
    """Returns each example's outcome by its name. A bad one must be flagged and fixed, and a good one not flagged."""
    context = replace(context, rulebook=context.rulebook.unrestricted())
    examples: dict[str, tuple[Rule, bool, Snapshot]] = {}
    for rule in rules:
        grammar = context.languages[rule.language or DEFAULT_LANGUAGE].grammar
        for kind, codes in (("bad", rule.bad), ("good", rule.good)):
            for number, code in enumerate(codes, 1):
                snapshot = Snapshot.from_text(code, grammar)
                examples[f"{rule.id}, {kind} example {number}"] = rule, kind == "good", snapshot
    report = await analyse(context, [snapshot for _, _, snapshot in examples.values()])
    asked = tuple(Target(snapshot) for rule, _, snapshot in examples.values() if rule.principle)
    if asked and context.model:
        report = Report.merged([report, await MODEL.report(context, Job(asked, context.budget()))])
    return {name: await _judged(context, report, *example) for name, example in examples.items()}


async def _judged(
    context: Context, report: Report, rule: Rule, is_good: bool, snapshot: Snapshot
) -> _Outcome:
    if report.failures:
        return "error", report.failures[0].message
    first = {finding.rule: finding for finding in reversed(report.findings) if finding.snapshot is snapshot}
    if rule.id != SYNTAX_ERROR and (broken := first.get(SYNTAX_ERROR)):
        return "failed", f"line {broken.line} of the example: {broken.message}"
    if rule.principle and not context.model:
        return "not-run", "a principle needs a model"
    if not (rule.principle or rule.query or context.toolchain_of(snapshot).judges(snapshot)):
        return "not-run", "its tool is not installed"
    if not (own := first.get(rule.id)):
        return ("passed", "") if is_good else ("failed", "it is not flagged")
    if is_good:
        return "failed", f"its line {own.line} is flagged"
    if rule.fix is not None and not (attempt := await Fixer(context).fix(Task(own, bounds_of(own)))).fix:
        return "failed", attempt.reason
    return "passed", ""
