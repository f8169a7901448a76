"""From a finding to a verified fix: the revisers in turn, the cheapest first."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, cast

from reflect_lsp.app.project import Project
from reflect_lsp.findings import SYNTAX_ERROR, Candidate, Failure, Finding, Fix, Report
from reflect_lsp.fix.reviser import Declined, Reviser, Task
from reflect_lsp.fix.tool_reviser import ToolReviser
from reflect_lsp.fix.verifier import Rejected, UncheckedError, Verifier
from reflect_lsp.model.budget import Budget
from reflect_lsp.model.errors import ModelError
from reflect_lsp.review.moving import moved_edits, moved_finding
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span, collide, cover, written

_LINES_AROUND_A_SYNTAX_ERROR = 12


@dataclass(frozen=True)
class Attempt:
    """A fix, or why there is none."""

    fix: Fix | None = None
    declined: Declined | None = None
    failure: Failure | None = None

    @property
    def reason(self) -> str:
        return self.failure.message if self.failure else self.declined.reason if self.declined else ""


def bounds_of(finding: Finding) -> Span:
    snapshot = finding.snapshot
    if finding.rule != SYNTAX_ERROR:
        return cover([snapshot.unit_at(finding.span.start).span, finding.span])
    # Units are a guess where the code does not parse, and a parser notices a fault late.
    first = max(1, finding.line - _LINES_AROUND_A_SYNTAX_ERROR)
    return snapshot.line_range(first, min(finding.line + 2, len(snapshot.lines)))


class Fixer:
    def __init__(self, project: Project) -> None:
        self._project = project
        self.verifier = Verifier(project)

    def _revisers(self, task: Task) -> list[Reviser]:
        revisers: list[Reviser] = [ToolReviser()]
        if task.budget and self._project.execution:
            from reflect_lsp.languages.python.repair.search import SearchReviser

            revisers.append(SearchReviser(self._project.execution))
        if task.budget and self._project.has_model:
            from reflect_lsp.fix.model_reviser import ModelReviser

            revisers.append(ModelReviser(self._project))
        return revisers

    async def fix(self, task: Task, avoid: Collection[bytes] = ()) -> Attempt:
        """The first candidate that passes, and whose result is not one of `avoid`."""
        finding = task.finding
        if finding.ambiguous:
            return Attempt(
                declined=Declined("the flagged code occurs more than once, so the place is unsure")
            )
        declined = Declined(
            "no tool has a fix for it" + ", and no model is set" * (not self._project.has_model)
        )
        try:
            for reviser in self._revisers(task):
                async with aclosing(cast(Any, reviser.revise(task))) as proposals:
                    async for proposal in proposals:
                        if isinstance(proposal, Declined):
                            declined = proposal
                        elif isinstance(verdict := await self._judge(task, proposal, avoid), Fix):
                            return Attempt(verdict)
                        else:
                            declined = Declined(
                                f"{_named(proposal)} failed `{verdict.check}`: {verdict.reason}"
                            )
        except ModelError as error:
            return Attempt(failure=error.failure(finding.path, "reviser", finding.symbol))
        except UncheckedError as error:
            return Attempt(failure=error.failure)
        return Attempt(declined=declined)

    async def _judge(self, task: Task, candidate: Candidate, avoid: Collection[bytes]) -> Fix | Rejected:
        snapshot = task.finding.snapshot
        verdict = await self.verifier.verify(task, candidate)
        if candidate.source == "model" and isinstance(verdict, Fix):
            self._project.learning.record(task.finding, "verified")
        elif candidate.source == "model" and isinstance(verdict, Rejected):
            self._project.learning.record(task.finding, "rejected", _GENERAL[verdict.check])
        if isinstance(verdict, Fix) and avoid and snapshot.edited(verdict.edits).data in avoid:
            verdict = Rejected("scope", "that version is known already; find another way")
        if isinstance(verdict, Rejected):
            task.lessons.append(
                f"Tried {described(snapshot, candidate.edits)}. It failed `{verdict.check}`: {verdict.reason}."
            )
        return verdict

    async def suggest(self, report: Report, budget: Budget) -> Report:
        """A report whose findings carry a verified fix wherever one was found."""
        spent_before, slots = budget.usage, asyncio.Semaphore(self._project.settings.concurrency)

        async def with_fix(finding: Finding) -> Report:
            async with slots:
                attempt = await self.fix(Task(finding, bounds_of(finding), budget, try_again=False))
            return Report((replace(finding, fix=attempt.fix),), (attempt.failure,) if attempt.failure else ())

        fixed = await asyncio.gather(*map(with_fix, report.findings))
        self._project.memory.add_usage(spent := budget.usage - spent_before)
        return Report.merged([replace(report, findings=()), *fixed, Report(usage=spent)])

    async def combine(self, findings: Sequence[Finding], budget: Budget | None) -> list[tuple[Finding, Fix]]:
        """The fixes of one file that can be made together, each moved on top of the one before.

        Each is verified again there, so fixes that overlap or break one another are left out.
        Raises UncheckedError.
        """
        made: list[tuple[Finding, Fix]] = []
        results: list[Snapshot] = []
        for finding in findings:
            moved: Finding | None = finding
            edits = finding.fix.edits if finding.fix else None
            for (_, earlier), after in zip(made, results, strict=True):
                moved = moved and moved_finding(moved, earlier.edits, after)
                # An import that two fixes both add is made once.
                edits = edits and moved_edits(
                    [e for e in edits if not _is_same_import(e, earlier)], earlier.edits
                )
            if not (finding.fix and moved and edits):
                continue
            verdict: Fix | Rejected = finding.fix
            if made:
                candidate = Candidate(edits, finding.fix.title, finding.fix.source, finding.fix.safe)
                verdict = await self.verifier.verify(Task(moved, bounds_of(moved), budget), candidate)
            if isinstance(verdict, Fix):
                made.append((moved, verdict))
                results.append(moved.snapshot.edited(edits))
        return made


def _named(candidate: Candidate) -> str:
    return f'the fix "{candidate.title}"' if candidate.title else "its fix"


def _is_same_import(edit: Edit, fix: Fix) -> bool:
    return edit.text.lstrip().startswith(("import ", "from ")) and any(edit.text == e.text for e in fix.edits)


def result_of(fixes: Sequence[tuple[Finding, Fix]]) -> Snapshot:
    """The text after fixes that each build on the one before."""
    finding, fix = fixes[-1]
    return finding.snapshot.edited(fix.edits)


def described(snapshot: Snapshot, edits: Sequence[Edit]) -> str:
    """The lines that edits produce, never cut short, so that the masker still knows a credential in them."""
    if collide(edits):
        return "edits that overlap"
    after = snapshot.edited(edits)
    rows = sorted({row for span in written(edits) for row in after.lines.covered(span)})
    result = " / ".join(filter(None, (after.lines.text(row).strip() for row in rows)))
    return f"`{result}`" if 0 < len(result) <= 300 else "a long edit" if result else "an empty edit"


# What is remembered of a failed check. The details hold code, and concern one finding only.
_GENERAL = {
    "scope": "they changed more than the flagged statement, or hid the fault",
    "syntax": "they did not parse",
    "lint": "they brought in a new lint finding, such as an undefined name",
    "types": "they brought in a type error",
    "resolved": "they left the fault in place",
    "witness": "the failing example still failed",
    "tests": "they broke a passing test",
    "behaviour": "they changed behaviour that had to stay",
}
