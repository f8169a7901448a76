"""A caller's claims, each checked in the project that holds its file."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.app.project import Project
from reflect_lsp.app.projects import Projects
from reflect_lsp.app.request import Request
from reflect_lsp.findings import Report
from reflect_lsp.model.budget import Budget
from reflect_lsp.review.given_claims import GivenClaims, Ruling
from reflect_lsp.review.model.roles import Claim


@dataclass(frozen=True)
class ClaimCheck:
    report: Report
    """Its findings are the claims that stand."""
    rulings: tuple[Ruling, ...]
    """In the order of the claims."""


async def check_claims(request: Request, claims: Sequence[tuple[Path, Claim]]) -> ClaimCheck:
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
            given = GivenClaims(await projects.context(project), budget, request.goal)
            reports.append(await given.check(some))
            rulings |= given.rulings
    finally:
        await projects.close()
    return ClaimCheck(Report.merged(reports), tuple(rulings[number] for number in sorted(rulings)))
