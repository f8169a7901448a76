"""Every candidate passes this one verifier. A candidate with a failed check is never offered."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.driver import MODEL
from reflect_lsp.critique.runs import within_deadline
from reflect_lsp.findings import CHECKS, UNMET_GOAL, Candidate, Failure, Finding, Fix
from reflect_lsp.fix.scope import changed_parameters, scope_problem
from reflect_lsp.fix.static_checks import PASSED, StaticChecks, edited_statements
from reflect_lsp.jobs import Check, Job, Target, Task
from reflect_lsp.model.errors import DeadlineError
from reflect_lsp.processes import ToolError
from reflect_lsp.text import Patch, Span
from reflect_lsp.text.edits import stretch
from reflect_lsp.text.titles import title_of


class UncheckedError(Exception):
    """A check could not be made, so the candidate is neither good nor bad."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


@dataclass(frozen=True)
class Rejected:
    check: str
    reason: str

    def __str__(self) -> str:
        return f"`{self.check}`: {self.reason}"


class Verifier:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._static = StaticChecks(context)

    async def verify(self, task: Task, candidate: Candidate) -> Fix | Rejected:
        """Runs the checks, the cheapest first, and stops at a failure. Raises UncheckedError.

        With no budget nothing is run and no model is asked; those checks are marked as not run.
        """
        context, finding, patch = self._context, task.finding, candidate.patch
        if problem := await scope_problem(context, task, candidate):
            return Rejected("scope", problem)
        try:
            checks = await self._static.check([finding], patch)
            if task.budget and not first_failure(checks) and (runner := context.runner):
                before = context.with_buffers(patch.originals)
                async with within_deadline(task.budget):
                    checks |= await runner.check(await before.change(), task, candidate)
        except ToolError as error:
            raise UncheckedError(Failure(finding.path, "verifier", str(error))) from None
        except DeadlineError as error:
            raise UncheckedError(error.failure(finding.path, "verifier")) from None
        if task.budget and finding.method == "opinion" and not first_failure(checks):
            checks["resolved"] = await self._critique_again(task, patch)
        hide = context.head.masker([*patch.originals, *patch.results]).hide
        if rejected := first_failure(checks):
            return Rejected(rejected.check, hide(rejected.reason))
        return fix_of(context, candidate, checks, hide)

    async def _critique_again(self, task: Task, patch: Patch) -> Check:
        """Asks as a review of the result would, so that review finds the answer cached."""
        finding, own, edits = task.finding, patch.files[0], patch.files[0].edits
        target = Target(own.after, stretch(task.bounds, edits))
        job = Job((target,), task.budget, task.goal, must_meet_goal=bool(task.goal))
        report = await MODEL.report(self._context.with_buffers(patch.results), job)
        if report.failures:
            raise UncheckedError(replace(report.failures[0], critic="verifier"))
        places = [stretch(finding.span, edits), *edited_statements(own)]
        remaining = [again for again in report.findings if _repeats(again, finding, places)]
        if remaining and finding.rule != UNMET_GOAL:
            # Another claim on the same statement, perhaps refuted or dismissed, is not this fix's to answer.
            cached = replace(job, targets=(Target(finding.snapshot, task.bounds),), budget=None)
            earlier = (await MODEL.report(self._context, cached)).findings
            others = {stretch(claim.span, edits) for claim in earlier if claim.span != finding.span}
            remaining = [again for again in remaining if again.span not in others - {places[0]}]
        return Check("failed", f"the critic still finds: {remaining[0].message}") if remaining else PASSED


def fix_of(
    context: Context, candidate: Candidate, checks: Mapping[str, Check], hide: Callable[[str], str]
) -> Fix:
    """Makes a fix of a candidate that is in scope and failed none of the other checks."""
    patch, checks = candidate.patch, {**checks, "scope": PASSED}
    notes = [check.detail for check in checks.values() if check.detail]
    notes += (
        f"It changes the parameters of `{symbol}` in {context.name_of(file.before)}; callers that the type "
        "checker cannot follow, or outside the project, are not checked"
        for file in patch.files[1:]
        for symbol, _, _ in changed_parameters(file)
    )
    title = hide(candidate.title or _title_of_patch(patch, hide))
    statuses = {name: checks[name].status if name in checks else "not-run" for name in CHECKS}
    return Fix(title, candidate.source, statuses, candidate.safe, tuple(map(hide, notes)), patch)


def _repeats(claim: Finding, finding: Finding, places: list[Span]) -> bool:
    """A model may name another criterion for the same fault, so the category counts too."""
    if UNMET_GOAL in (claim.rule, finding.rule):
        return claim.rule == finding.rule
    alike = claim.rule == finding.rule or claim.category == finding.category
    return alike and any(claim.span.overlaps(place) for place in places)


def first_failure(checks: Mapping[str, Check]) -> Rejected | None:
    failed = (Rejected(name, check.detail) for name, check in checks.items() if check.status == "failed")
    return next(failed, None)


def _title_of_patch(patch: Patch, hide: Callable[[str], str]) -> str:
    """Makes up a title for a candidate that came without one."""
    own, *others = patch.files
    parts = [title_of(own.before, own.after, hide)] if own.edits else []
    parts += (f"{'edit' if f.before.data else 'add'} {f.before.path.name}" for f in others if f.before.path)
    title = ", and ".join(parts)
    return title[0].upper() + title[1:]
