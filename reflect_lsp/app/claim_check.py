"""A caller's claims, each checked in the project that holds its file."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.app.keeping import keep_proofs
from reflect_lsp.app.project import Project
from reflect_lsp.app.projects import Projects
from reflect_lsp.app.request import Request, UsageError
from reflect_lsp.critique.given_claims import Ruling, check_given
from reflect_lsp.critique.model.replies import Claim
from reflect_lsp.findings import Report
from reflect_lsp.jobs import Job, Target
from reflect_lsp.model.budget import Budget


@dataclass(frozen=True)
class ClaimCheck:
    report: Report
    """Its findings are the claims that stand."""
    rulings: tuple[Ruling, ...]
    """In the order of the claims."""


async def check_claims(
    request: Request, claims: Sequence[tuple[Path, Claim]], must_prove: bool = False
) -> ClaimCheck:
    """The base is the request's, or else HEAD. Raises UsageError and ToolError."""
    projects = Projects(request)
    reports: list[Report] = []
    rulings: dict[int, Ruling] = {}
    budget: Budget | None = None
    try:
        if request.is_change:
            reports.append(await projects.open_change([path for path, _ in claims]))
        by_project: dict[Project, list[int]] = defaultdict(list)
        for number, (path, _) in enumerate(claims):
            by_project[projects.project_of(path.parent)].append(number)
        for project, numbers in by_project.items():
            budget = Budget(project.settings, project.ledger, after=budget)
            context = await projects.context(project)
            if must_prove and not (context.runner and context.model):
                raise UsageError("a proof needs a model, to write a test, and --run, to run it")
            report, ruled = await check_given(
                context, [claims[n] for n in numbers], budget, request.goal, must_prove
            )
            reports.append(report)
            rulings.update(zip(numbers, ruled, strict=True))
            if request.keep_proof:
                job = Job(tuple(Target(finding.snapshot) for finding in report.findings), budget)
                kept = await keep_proofs(
                    context, job, report.findings, asyncio.Event(), lambda _, r: reports.append(r)
                )
                reports.append(kept)
    finally:
        await projects.close()
    return ClaimCheck(Report.merged(reports), tuple(rulings[number] for number in sorted(rulings)))
