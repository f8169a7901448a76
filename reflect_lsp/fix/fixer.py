"""Finds a verified fix for a finding, by asking the revisers in turn."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection, Iterable
from contextlib import aclosing
from dataclasses import dataclass, replace

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.tools import within_deadline
from reflect_lsp.findings import SYNTAX_ERROR, Candidate, Declined, Failure, Finding, Fix, Report
from reflect_lsp.fix.scope import changed_parameters, objection
from reflect_lsp.fix.verifier import Rejected, UncheckedError, Verifier
from reflect_lsp.jobs import Task
from reflect_lsp.model.budget import Budget
from reflect_lsp.model.errors import ModelError
from reflect_lsp.processes import together
from reflect_lsp.text import FileEdits, Patch, Snapshot, Span, cover
from reflect_lsp.text.spans import written

_LINES_AROUND_A_SYNTAX_ERROR = 12
# What is remembered of a failed check. The details hold code, and concern one finding only.
_GENERAL = {
    "scope": "they changed more than the flagged unit, or hid the fault",
    "syntax": "they did not parse",
    "lint": "they brought in a new lint finding, such as an undefined name",
    "types": "they brought in a type error",
    "resolved": "they left the fault in place",
    "witness": "the failing example still failed",
    "tests": "they broke a passing test",
    "behaviour": "they changed behaviour that had to stay",
}

_Proposals = AsyncGenerator[Candidate | Declined, None]
Contents = frozenset[bytes]
"""A version is known again by what its files hold."""


@dataclass(frozen=True)
class Attempt:
    """Holds a fix, or the reason why there is none. A fix that is withheld is `declined` too."""

    fix: Fix | None = None
    declined: Declined | None = None
    failure: Failure | None = None

    @property
    def reason(self) -> str:
        return self.failure.message if self.failure else self.declined.reason if self.declined else ""


def contents_of(snapshots: Iterable[Snapshot]) -> Contents:
    return frozenset(snapshot.data for snapshot in snapshots)


def bounds_of(finding: Finding) -> Span:
    snapshot = finding.snapshot
    if finding.rule != SYNTAX_ERROR:
        return cover([snapshot.unit_at(finding.span.start).span, finding.span])
    # Units are a guess where the code does not parse, and a parser notices a fault late.
    first = max(1, finding.line - _LINES_AROUND_A_SYNTAX_ERROR)
    return snapshot.line_range(first, min(finding.line + 2, len(snapshot.lines)))


class Fixer:
    def __init__(self, context: Context, why_withheld: Callable[[Finding, Fix], str | None] | None = None):
        """A caller that writes fixes unseen says by `why_withheld` which of them it leaves out."""
        self._context, self._verifier = context, Verifier(context)
        self._why_withheld = why_withheld or (lambda finding, fix: None)

    async def fix(self, task: Task, avoid: Collection[Contents] = ()) -> Attempt:
        """Returns the first candidate that passes, and whose result is not one of `avoid`.

        A withheld fix gives way to a model's that is not. The model is not pressed for a second one, which might
        only get around the objection. Where the finding rests on the model's word, any fix is withheld alike.
        """
        context, finding = self._context, task.finding
        if finding.ambiguous:
            return Attempt(declined=Declined("its quote fits several places, so the place is unsure"))
        first = await self._first_passing(task, self._without_model(task), avoid)
        suffices = first.fix and (finding.rests_on_model or not first.declined)
        if suffices or first.failure or not (task.budget and context.model):
            return first
        from reflect_lsp.fix.model_reviser import revisions

        revised = await self._first_passing(task, revisions(context, task), avoid)
        is_better = not first.fix or (revised.fix and not revised.declined)
        return revised if is_better else replace(first, failure=revised.failure)

    async def _without_model(self, task: Task) -> _Proposals:
        """Yields the cheapest first. The next is asked for only when one was rejected."""
        context, snapshot = self._context, task.finding.snapshot
        for candidate in context.language_of(snapshot).candidates(task.finding):
            yield candidate
        if task.budget and (runner := context.runner):
            async with within_deadline(task.budget):
                repairs = await runner.repairs(await context.with_buffers([snapshot]).change(), task)
            for repair in repairs:
                yield repair

    async def _first_passing(self, task: Task, proposals: _Proposals, avoid: Collection[Contents]) -> Attempt:
        """Of the candidates that fail, the first was the likeliest, so its failure is the one to tell."""
        context, finding, declined = self._context, task.finding, None
        try:
            async with aclosing(proposals):
                async for proposal in proposals:
                    if isinstance(proposal, Declined):
                        declined = proposal
                    elif isinstance(verdict := await self._judge(task, proposal, avoid), Fix):
                        if reason := await objection(context, task, verdict):
                            verdict = replace(verdict, notes=(*verdict.notes, reason), objection=reason)
                        why = self._why_withheld(finding, verdict)
                        withheld = Declined(f'the fix "{verdict.title}" is not written, because {why}')
                        return Attempt(verdict, withheld if why else None)
                    else:
                        task.lessons.append(f"Tried {described(proposal.patch)}. It failed {verdict}.")
                        name = f'the fix "{proposal.title}"' if proposal.title else "its fix"
                        declined = declined or Declined(f"{name} failed {verdict}")
        except ModelError as error:
            return Attempt(failure=error.failure(finding.path, "reviser", finding.symbol))
        except UncheckedError as error:
            return Attempt(failure=error.failure)
        no_tool = "no tool has a fix for it" + ("" if context.model else ", and no model is set")
        return Attempt(declined=declined or Declined(no_tool))

    async def _judge(self, task: Task, candidate: Candidate, avoid: Collection[Contents]) -> Fix | Rejected:
        verdict = await self._verifier.verify(task, candidate)
        if candidate.source == "model":
            flaw = _GENERAL[verdict.check] if isinstance(verdict, Rejected) else ""
            self._context.learning.record(task.finding, "rejected" if flaw else "verified", flaw)
        if isinstance(verdict, Fix) and contents_of(verdict.patch.results) in avoid:
            return Rejected("scope", "that version is known already; find another way")
        return verdict

    async def suggest(self, report: Report, budget: Budget, among: Iterable[Finding] | None = None) -> Report:
        """Gives each of a report's findings, or each of those `among` them, a verified fix where there is one."""
        wanted = set(map(id, report.findings if among is None else among))
        spent_before, slots = budget.usage, asyncio.Semaphore(self._context.settings.concurrency)

        async def with_fix(finding: Finding) -> Report:
            if id(finding) not in wanted:
                return Report((finding,))
            async with slots:
                attempt = await self.fix(Task(finding, bounds_of(finding), budget, try_again=False))
            return Report((finding.with_fix(attempt.fix),), (attempt.failure,) if attempt.failure else ())

        fixed = await together(*map(with_fix, report.findings))
        self._context.learning.memory.add_usage(spent := budget.usage - spent_before)
        return Report.merged([replace(report, findings=()), *fixed, Report(usage=spent)])


def described(patch: Patch) -> str:
    if patch.collides:
        return "edits that overlap"
    return " with ".join(_described(file) for file in patch.files if file.edits)


def _described(file: FileEdits) -> str:
    """Quotes the lines that edits produce, never cut short, so that the masker still knows a credential in them."""
    lines = file.after.lines
    rows = sorted({row for span in written(file.edits) for row in lines.covered(span)})
    result = " / ".join(filter(None, (lines.text(row).strip() for row in rows)))
    return f"`{result}`" if 0 < len(result) <= 300 else "a long edit" if result else "an empty edit"


def why_only_suggested(finding: Finding, fix: Fix) -> str | None:
    """Says why `--fix` does not write a fix, or returns None."""
    if finding.rests_on_model:
        return "only the model says what the right result is"
    changes = (change for file in fix.patch.files[1:] for change in changed_parameters(file))
    if any(new[: len(old)] != old for _, old, new in changes):
        return "it renames or drops a parameter, and a caller that no tool can follow may pass that"
    guess = "a search over small edits found it, and an edit can pass the tests without being right"
    return fix.objection or (guess if fix.source == "search" else None)
