"""From a finding to a verified fix: the revisers in turn, the cheapest first."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from pathlib import Path

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.moving import moved_edits, moved_finding
from reflect_lsp.critique.runs import within_deadline
from reflect_lsp.findings import SYNTAX_ERROR, Candidate, Failure, Finding, Fix, Report
from reflect_lsp.fix.taking_back import objection
from reflect_lsp.fix.verifier import Rejected, UncheckedError, Verifier
from reflect_lsp.jobs import Declined, Task
from reflect_lsp.model.budget import Budget
from reflect_lsp.model.errors import ModelError
from reflect_lsp.text.diffing import minimal_edits
from reflect_lsp.text.patch import FileEdits, Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span, cover, written

_LINES_AROUND_A_SYNTAX_ERROR = 12

Contents = frozenset[bytes]
"""What some files hold, by which a version is known again."""


@dataclass(frozen=True)
class Attempt:
    """A fix, or why there is none."""

    fix: Fix | None = None
    declined: Declined | None = None
    failure: Failure | None = None
    is_withheld: bool = False
    """There is a fix, but a person has to decide on it."""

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
    def __init__(self, context: Context) -> None:
        self._context = context
        self.verifier = Verifier(context)

    async def _proposals(self, task: Task) -> AsyncGenerator[Candidate | Declined, None]:
        """The cheapest first. The next is asked for only when one was rejected."""
        context, snapshot = self._context, task.finding.snapshot
        for candidate in context.language_of(snapshot).candidates(task.finding):
            yield candidate
        if task.budget and (runner := context.runner_of(snapshot)):
            async with within_deadline(task.budget):
                repairs = await runner.repairs(await context.with_buffers([snapshot]).change(), task)
            for repair in repairs:
                yield repair
        if task.budget and context.model:
            from reflect_lsp.fix.model_reviser import ModelReviser

            async with aclosing(ModelReviser(context).revise(task)) as revisions:
                async for revision in revisions:
                    yield revision

    async def fix(self, task: Task, avoid: Collection[Contents] = ()) -> Attempt:
        """The first candidate that passes, and whose result is not one of `avoid`."""
        finding = task.finding
        if finding.ambiguous:
            return Attempt(
                declined=Declined("the flagged code occurs more than once, so the place is unsure")
            )
        declined = Declined(
            "no tool has a fix for it" + ("" if self._context.model else ", and no model is set")
        )
        try:
            async with aclosing(self._proposals(task)) as proposals:
                async for proposal in proposals:
                    if isinstance(proposal, Declined):
                        declined = proposal
                    elif isinstance(verdict := await self._judge(task, proposal, avoid), Fix):
                        if doubt := await objection(self._context, finding, verdict):
                            verdict = replace(verdict, notes=(*verdict.notes, doubt), objection=doubt)
                        return Attempt(verdict)
                    else:
                        declined = Declined(f"{_named(proposal)} failed `{verdict.check}`: {verdict.reason}")
        except ModelError as error:
            return Attempt(failure=error.failure(finding.path, "reviser", finding.symbol))
        except UncheckedError as error:
            return Attempt(failure=error.failure)
        return Attempt(declined=declined)

    async def _judge(self, task: Task, candidate: Candidate, avoid: Collection[Contents]) -> Fix | Rejected:
        verdict = await self.verifier.verify(task, candidate)
        if candidate.source == "model" and isinstance(verdict, Fix):
            self._context.learning.record(task.finding, "verified")
        elif candidate.source == "model" and isinstance(verdict, Rejected):
            self._context.learning.record(task.finding, "rejected", _GENERAL[verdict.check])
        if isinstance(verdict, Fix) and avoid and contents_of(verdict.patch.results) in avoid:
            verdict = Rejected("scope", "that version is known already; find another way")
        if isinstance(verdict, Rejected):
            task.lessons.append(
                f"Tried {described(candidate.patch)}. It failed `{verdict.check}`: {verdict.reason}."
            )
        return verdict

    async def suggest(self, report: Report, budget: Budget) -> Report:
        """A report whose findings carry a verified fix wherever one was found."""
        spent_before, slots = budget.usage, asyncio.Semaphore(self._context.settings.concurrency)

        async def with_fix(finding: Finding) -> Report:
            async with slots:
                attempt = await self.fix(Task(finding, bounds_of(finding), budget, try_again=False))
            return Report((finding.with_fix(attempt.fix),), (attempt.failure,) if attempt.failure else ())

        fixed = await asyncio.gather(*map(with_fix, report.findings))
        self._context.learning.add_usage(spent := budget.usage - spent_before)
        return Report.merged([replace(report, findings=()), *fixed, Report(usage=spent)])

    async def combine(
        self,
        findings: Sequence[Finding],
        budget: Budget | None,
        on_top_of_others: bool = False,
        written: Patch | None = None,
    ) -> list[tuple[Finding, Fix]]:
        """The fixes that can be made together, each moved on top of those before.

        Each is verified again there, so fixes that overlap or break one another are left out. With
        `on_top_of_others` the first is too, since the revision is no longer the one that it passed on.
        `written` is what was done to their files since. Raises UncheckedError.
        """
        made: list[tuple[Finding, Fix]] = []
        context = self._context
        for finding in findings:
            fix = finding.fix
            moved = fix and _on_top(
                finding, fix.patch, [written or Patch(), *(earlier.patch for _, earlier in made)]
            )
            if not (fix and moved):
                continue
            verdict: Fix | Rejected = fix
            if made or on_top_of_others:
                candidate = Candidate(moved[1], fix.title, fix.source, fix.safe)
                verdict = await Verifier(context).verify(
                    Task(moved[0], bounds_of(moved[0]), budget), candidate
                )
            if isinstance(verdict, Fix):
                made.append((moved[0], verdict))
                context = context.with_buffers(verdict.patch.results)
        return made


def _on_top(finding: Finding, patch: Patch, earlier: Sequence[Patch]) -> tuple[Finding, Patch] | None:
    """None when one of the earlier patches changed the same text."""
    files = {file.before.path: file for file in patch.files}
    for done in (file for other in earlier for file in other.files):
        if done.before.path == finding.path:
            if not (moved := moved_finding(finding, done.edits, done.after)):
                return None
            finding = moved
        if file := files.get(done.before.path):
            # An import that two fixes both add is made once.
            own = [edit for edit in file.edits if not _is_same_import(edit, done)]
            if not (edits := moved_edits(own, done.edits)):
                return None
            files[done.before.path] = FileEdits(done.after, edits)
    return finding, Patch(tuple(files.values()))


def _named(candidate: Candidate) -> str:
    return f'the fix "{candidate.title}"' if candidate.title else "its fix"


def _is_same_import(edit: Edit, done: FileEdits) -> bool:
    lines = edit.text.strip().splitlines()
    return any(map(done.before.grammar.is_import, lines[:1])) and any(edit.text == e.text for e in done.edits)


def patch_of(fixes: Sequence[tuple[Finding, Fix]]) -> Patch:
    """What fixes that each build on those before come to."""
    versions: dict[Path | None, tuple[Snapshot, Snapshot]] = {}
    for file in (file for _, fix in fixes for file in fix.patch.files):
        first = versions.get(file.before.path, (file.before,))[0]
        versions[file.before.path] = first, file.after
    return Patch(tuple(FileEdits(old, minimal_edits(old.data, new.data)) for old, new in versions.values()))


def result_of(fixes: Sequence[tuple[Finding, Fix]]) -> Snapshot:
    """The text after fixes that each build on the one before."""
    return fixes[-1][1].patch.files[0].after


def described(patch: Patch) -> str:
    if patch.collides:
        return "edits that overlap"
    return " with ".join(_described(file.after, file.edits) for file in patch.files if file.edits)


def _described(after: Snapshot, edits: Sequence[Edit]) -> str:
    """The lines that edits produce, never cut short, so that the masker still knows a credential in them."""
    rows = sorted({row for span in written(edits) for row in after.lines.covered(span)})
    result = " / ".join(filter(None, (after.lines.text(row).strip() for row in rows)))
    return f"`{result}`" if 0 < len(result) <= 300 else "a long edit" if result else "an empty edit"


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
