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
from reflect_lsp.critique.given_claims import GivenClaims, Ruling
from reflect_lsp.critique.model.roles import Claim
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
        by_project: dict[Project, dict[int, tuple[Path, Claim]]] = defaultdict(dict)
        for number, (path, claim) in enumerate(claims):
            by_project[projects.project_of(path.parent)][number] = path, claim
        for project, some in by_project.items():
            budget = Budget(project.settings, project.ledger, after=budget)
            context = await projects.context(project)
            if must_prove and not (context.runner and context.model):
                raise UsageError("a proof needs a model, to write a test, and --run, to run it")
            given = GivenClaims(context, budget, request.goal, must_prove)
            reports.append(report := await given.check(some))
            if request.keep_proof:
                job = Job(tuple(Target(finding.snapshot) for finding in report.findings), budget)
                kept = await keep_proofs(
                    context, job, report.findings, asyncio.Event(), lambda _, r: reports.append(r)
                )
                reports.append(kept)
            rulings |= given.rulings
    finally:
        await projects.close()
    return ClaimCheck(Report.merged(reports), tuple(rulings[number] for number in sorted(rulings)))
