"""Carrying finished fixes over to a text that the user went on typing in."""

from collections.abc import Sequence

from reflect_lsp.findings import UNMET_GOAL, Candidate, Finding, Fix
from reflect_lsp.fix.fixer import bounds_of
from reflect_lsp.fix.verifier import Rejected, UncheckedError, Verifier
from reflect_lsp.jobs import Task
from reflect_lsp.model.budget import Budget
from reflect_lsp.review.moving import moved_edits, moved_finding
from reflect_lsp.text.diffing import minimal_edits
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span, shift

_EDITED = "the code was edited while it was being revised"


class StaleError(Exception):
    """The fixes no longer apply. The message says why."""


async def rebased(
    fixes: Sequence[tuple[Finding, Fix]],
    guarded: Span,
    current: Snapshot,
    verifier: Verifier,
    budget: Budget | None,
    goal: str | None = None,
) -> Snapshot:
    """`current` with the fixes made, each verified again if anything was typed.

    Each fix builds on the one before. `guarded` is the text they were made for, in the first one's
    snapshot: typing on any of its lines ends them all.
    """
    before = fixes[0][0].snapshot
    typed = minimal_edits(before.data, current.data)
    lines = before.lines.whole(guarded)
    moved_lines = shift(lines, typed)
    if moved_lines is None or current.slice(current.lines.whole(moved_lines)) != before.slice(lines):
        raise StaleError(_EDITED)
    for finding, fix in fixes:
        edits, moved = moved_edits(fix.edits, typed), moved_finding(finding, typed, current)
        if edits is None or moved is None:
            raise StaleError(_EDITED)
        if typed:
            bounds = current.lines.whole(moved.span) if finding.rule == UNMET_GOAL else bounds_of(moved)
            try:
                verdict = await verifier.verify(
                    Task(moved, bounds, budget, goal),
                    Candidate(Patch.of(current, edits), fix.title, fix.source),
                )
            except UncheckedError as error:
                raise StaleError(f"it could not be checked again after your edit: {error}") from None
            if isinstance(verdict, Rejected):
                raise StaleError(f"after your edit it fails `{verdict.check}`: {verdict.reason}")
        current = current.edited(edits)
        typed = minimal_edits(finding.snapshot.edited(fix.edits).data, current.data)
    return current
