"""Rules on claims that a caller brings: an agent's own, or one that an earlier review showed.

Such a claim is not cached as a critique, and does not count in the record of the user's model.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from reflect_lsp.app.project import Project, Projects
from reflect_lsp.app.request import Request
from reflect_lsp.critique.context import Context, name_in
from reflect_lsp.critique.dismissals import identified, recall
from reflect_lsp.critique.gate import Gate
from reflect_lsp.critique.model.claims import distance, placed_claim
from reflect_lsp.critique.model.judge import KIND, Judge
from reflect_lsp.critique.model.replies import Claim
from reflect_lsp.critique.model.scope import ModelScope
from reflect_lsp.findings import Finding, Report, UsageError
from reflect_lsp.fix.fixer import keep_proofs
from reflect_lsp.jobs import Job, Target
from reflect_lsp.languages import grouped
from reflect_lsp.model.budget import Budget
from reflect_lsp.processes import together
from reflect_lsp.settings.places import absolute, find_root
from reflect_lsp.text import FileUnit, UnreadableError
from reflect_lsp.text.anchoring import anchor

_NOT_ALLOWED = "its witness was not run, because the user has not allowed running code"
_SILENCED = "the user has dismissed this, ignored it by a comment, or switched its rule off"
_JUDGE_INTENT = (
    "A run shows what the code does, not what was meant, and no second model is set up to judge that: "
    "decide yourself whether each reproduced difference is intended"
)


@dataclass(frozen=True)
class Ruling:
    verdict: Literal["reproduced", "refuted", "unverified", "unanchored", "silenced"]
    reason: str
    finding: Finding | None = None


@dataclass(frozen=True)
class ClaimCheck:
    report: Report
    """Its findings are the claims that stand."""
    rulings: tuple[Ruling, ...]
    """They are in the order of the claims."""


async def check_claims(
    request: Request, claims: Sequence[tuple[Path, Claim]], must_prove: bool = False
) -> ClaimCheck:
    """Judges claims against the request's base, or else HEAD. With `must_prove`, even minor ones go to the prover.

    Raises UsageError and ToolError.
    """
    budget = None
    reports: list[Report] = []
    rulings: dict[int, Ruling] = {}
    async with Projects(request) as projects:
        if request.is_change:
            reports.append(await projects.open_change([path for path, _ in claims]))
        by_project = grouped(range(len(claims)), lambda number: projects.project_of(claims[number][0].parent))
        for project, numbers in by_project.items():
            budget = Budget(project.settings, project.ledger, after=budget)
            context = await projects.context(project)
            if must_prove and not (context.runner and context.model):
                raise UsageError("a proof needs a model, to write a test, and --run, to run it")
            placed = [await _placed(context, *claims[number]) for number in numbers]
            files = dict.fromkeys(claim.snapshot for claim in placed if isinstance(claim, Finding))
            # The caller asked about each claim, so none is hidden for its confidence or its rule's record.
            job = Job(tuple(map(Target, files)), budget, request.goal, show_all=True)
            check = await _checked(await ModelScope.of(context, job), placed, budget, must_prove)
            rulings.update(zip(numbers, check.rulings, strict=True))
            reports.append(check.report)
            if request.keep_proof:
                found = check.report.findings
                reports.append(await keep_proofs(context, job, found, lambda _, kept: reports.append(kept)))
    return ClaimCheck(Report.merged(reports), tuple(rulings[number] for number in sorted(rulings)))


async def _checked(
    scope: ModelScope, claims: Iterable[Finding | Ruling], budget: Budget, must_prove: bool
) -> ClaimCheck:
    context, gate, spent_before = scope.context, Gate(scope.context, scope.job, scope.change), budget.usage
    reports: list[Report] = []

    async def rule_on(claim: Finding | Ruling) -> Ruling:
        if isinstance(claim, Ruling):
            return claim
        if not gate.may_show(claim):
            return Ruling("silenced", _SILENCED)
        judgement = await Judge(scope, claim, must_prove).settle()
        if judgement.is_refuted:
            reports.append(Report(failures=judgement.failures, hidden={"refuted": 1}))
            hide = context.head.masker([claim.snapshot]).for_report
            return Ruling("refuted", _reason(judgement.finding.masked(hide)))
        reports.append(Report((judgement.finding,), judgement.failures))
        # A dismissal of another claim about this statement gives way only to a proof.
        if (shown := next(iter(gate.apply(reports[-1]).findings), None)) is None:
            return Ruling("silenced", _SILENCED)
        reason = "; ".join(filter(None, [_why_not_run(shown, context), _reason(shown)]))
        return Ruling("reproduced" if shown.grounding == "reproduced" else "unverified", reason, shown)

    rulings = await together(*map(rule_on, claims))
    is_judged = context.model and context.settings.second_opinion
    if not is_judged and any(ruling.verdict == "reproduced" for ruling in rulings):
        reports.append(Report(notes=(_JUDGE_INTENT,)))
    report = replace(Report.merged(reports), usage=budget.usage - spent_before, files=len(scope.job.targets))
    return ClaimCheck(Report.merged([gate.apply(report), context.problems()]), tuple(rulings))


async def _placed(context: Context, path: Path, claim: Claim) -> Finding | Ruling:
    """Places a claim by its quote. The symbol and then the line choose among the quote's places."""
    name = name_in(context.root, path)
    try:
        file = context.head.snapshot(path)
    except UnreadableError as error:
        return Ruling("unanchored", f"{name} {error}")
    if withheld := await context.withheld([file]):
        return Ruling("unanchored", withheld[file])
    quote = context.head.masker([file]).reveal(claim.quote)
    places = {unit: at for unit in file.units if (at := anchor(file, unit, quote, claim.line))}
    units = [unit for unit in places if f".{claim.symbol}." in f".{unit.symbol}."] or list(places)
    if not units:
        advice = "copy a short piece of one function as it is now"
        return Ruling("unanchored", f"the quote is not in {name}; {advice}")
    if len(units) > 1 and not claim.line:
        symbols = ", ".join(unit.symbol for unit in units)
        return Ruling("unanchored", f"the quote is in each of {symbols}; give `symbol` or `line`")
    one = FileUnit(file, min(units, key=lambda unit: distance(claim, file, places[unit].span)))
    return identified([placed_claim(claim, one, places[one.unit], context).finding(one, context)], name)[0]


def _why_not_run(finding: Finding, context: Context) -> str:
    if any(item.kind not in ("model", KIND) for item in finding.evidence):
        return ""
    if not (finding.witness or finding.test):
        return "it has no witness or test to run"
    return "its witness could not be run" if context.settings.run else _NOT_ALLOWED


def _reason(finding: Finding) -> str:
    said = (item for item in finding.evidence if item.kind != "model")
    return "; ".join(f"second opinion: {item.text}" if item.kind == KIND else item.text for item in said)


async def prove(request: Request, finding_id: str) -> ClaimCheck:
    """The base is that of the review that showed it, unless the request names one. Raises UsageError and ToolError."""
    async with Project(find_root(absolute(".")), request.settings) as project:
        shown = recall(await project.context(), finding_id)
        if shown is None or shown.claim is None:
            raise UsageError(f"no recent review showed a claim of the model with the id {finding_id}")
    path = Path(shown.root, shown.entry.path)
    request = replace(request, paths=[path], diff=request.diff or shown.base)
    return await check_claims(request, [(path, Claim.model_validate(shown.claim))], must_prove=True)
