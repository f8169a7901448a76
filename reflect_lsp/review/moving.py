"""Findings and edits, carried over to a text that was edited around them."""

from collections.abc import Sequence
from dataclasses import replace

from reflect_lsp.findings import Finding
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, shift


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
    return replace(
        finding, snapshot=after, span=span, related=related, proposal=proposal, fix=None, patch=None
    )
