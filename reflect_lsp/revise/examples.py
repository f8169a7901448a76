"""A rule's good and bad examples, run as its tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from reflect_lsp.critique.critic import Job, Target
from reflect_lsp.critique.driver import collect, run_tools
from reflect_lsp.critique.model.critic import ModelCritic
from reflect_lsp.critique.project import Project
from reflect_lsp.critique.rules import Rule
from reflect_lsp.findings import SYNTAX_ERROR, Finding, Report
from reflect_lsp.revise.fixer import Fixer, bounds_of
from reflect_lsp.revise.reviser import Task
from reflect_lsp.syntax.snapshot import Snapshot


@dataclass(frozen=True)
class Trial:
    rule: Rule
    kind: Literal["bad", "good"]
    number: int
    snapshot: Snapshot
    status: Literal["passed", "failed", "not-run", "error"] = "passed"
    detail: str = ""


async def run_examples(project: Project, rules: Sequence[Rule]) -> list[Trial]:
    """A bad example must be flagged, and its fix must pass the checks. A good one must not be flagged."""
    project.rulebook = project.rulebook.unrestricted()
    trials = [
        Trial(rule, kind, number, Snapshot.from_text(code))
        for rule in rules
        for kind in ("bad", "good")
        for number, code in enumerate(getattr(rule, kind), 1)
    ]
    report = await run_tools(project, [trial.snapshot for trial in trials])
    asked = tuple(Target(trial.snapshot) for trial in trials if trial.rule.principle)
    if asked and project.has_model:
        report = Report.merged([report, await collect(ModelCritic(project), Job(asked, project.budget()))])
    if report.failures:
        return [replace(trial, status="error", detail=report.failures[0].message) for trial in trials]
    return [
        await _judged(project, t, [f for f in report.findings if f.snapshot is t.snapshot]) for t in trials
    ]


async def _judged(project: Project, trial: Trial, findings: list[Finding]) -> Trial:
    rule = trial.rule
    own = [finding for finding in findings if finding.rule == rule.id]
    if rule.id != SYNTAX_ERROR and (broken := next((f for f in findings if f.rule == SYNTAX_ERROR), None)):
        return replace(trial, status="failed", detail=f"line {broken.line} of the example: {broken.message}")
    if rule.principle and not project.has_model:
        return replace(trial, status="not-run", detail="a principle needs a model")
    if trial.kind == "good":
        return replace(trial, status="failed", detail=f"its line {own[0].line} is flagged") if own else trial
    if not own:
        return replace(trial, status="failed", detail="it is not flagged")
    if rule.fix is not None:
        attempt = await Fixer(project).fix(Task(own[0], bounds_of(own[0])))
        if not attempt.fix:
            return replace(trial, status="failed", detail=attempt.reason)
    return trial
