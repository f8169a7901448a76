"""Findings and edits, carried over to a text that was edited around them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from reflect_lsp.findings import Finding
from reflect_lsp.text.diffing import minimal_edits, narrowed
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span, shift


def moved_edits(edits: Sequence[Edit], by: Sequence[Edit]) -> tuple[Edit, ...] | None:
    """Edits after other edits were made, or None when those changed the same text."""
    moved = [Edit(span, edit.text) for edit in edits if (span := shift(edit.span, by))]
    return tuple(moved) if len(moved) == len(edits) else None


def moved_finding(finding: Finding, by: Sequence[Edit], after: Snapshot) -> Finding | None:
    """A finding in the edited text, or None when its span was edited. A fix must be verified again."""
    span = shift(finding.span, by)
    if span is None:
        return None
    related = tuple(replace(r, span=moved) for r in finding.related if (moved := shift(r.span, by)))
    edits = moved_edits(finding.proposal.edits, by) if finding.proposal else None
    proposal = replace(finding.proposal, patch=Patch.of(after, edits)) if finding.proposal and edits else None
    return replace(finding, snapshot=after, span=span, related=related, proposal=proposal, fix=None)


def placed(finding: Finding, now: Snapshot) -> Finding | None:
    """A finding in a later text of its file, or None when its code was edited. It goes where its cell goes."""
    then = finding.snapshot
    names, new_names = (text.layout.names if text.layout else () for text in (then, now))
    if then.data == now.data and (names == new_names or not (names and new_names)):
        return replace(finding, snapshot=now)
    edits: Sequence[Edit]
    if names and new_names and (cell := then.cell_at(finding.span.start)):
        if (name := names[then.cells.index(cell)]) not in new_names:
            return None
        edits = _edits_around(then, cell.span, now, now.cells[new_names.index(name)].span)
    else:
        edits = _edits_between(then.data, now.data)
    edits = [part for edit in edits for part in _sparing(finding, edit)]
    for edit in edits:
        # Typing at the edge of a name makes it another name.
        glued = edit.text[-1:] if edit.span.end == finding.span.start else edit.text[:1]
        if edit.span.touches(finding.span) and (glued.isalnum() or glued == "_"):
            return None
    return moved_finding(finding, edits, now)


_edits_between = lru_cache(maxsize=8)(minimal_edits)


def _edits_around(then: Snapshot, old: Span, now: Snapshot, new: Span) -> list[Edit]:
    """What was typed in a cell, and one edit each for all before it and all after it."""
    return [
        Edit(Span(0, old.start), now.slice(Span(0, new.start))),
        *narrowed(then.data, Edit(old, now.slice(new))),
        Edit(Span(old.end, len(then.data)), now.slice(Span(new.end, len(now.data)))),
    ]


def _sparing(finding: Finding, edit: Edit) -> list[Edit]:
    """Typing on both sides of a finding's code looks like one edit of it, and is told apart here."""
    span, quote = finding.span, finding.snapshot.slice(finding.span)
    is_around = quote and edit.span.contains(span) and finding.snapshot.slice(edit.span).count(quote) == 1
    if not is_around or edit.text.count(quote) != 1:
        return [edit]
    before, _, after = edit.text.partition(quote)
    parts = Edit(Span(edit.span.start, span.start), before), Edit(Span(span.end, edit.span.end), after)
    return [part for part in parts if part.text != finding.snapshot.slice(part.span)]
