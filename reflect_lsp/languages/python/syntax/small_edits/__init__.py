"""Proposes small edits. Each undoes a slip that programmers make, or takes back a part of the user's change."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

from reflect_lsp.languages.python.syntax.nodes import CLASS, FUNCTION, IMPORTS, Node, definition_of, header
from reflect_lsp.languages.python.syntax.small_edits.expressions import replacements
from reflect_lsp.languages.python.syntax.small_edits.scope import Scope, own_nodes
from reflect_lsp.languages.python.syntax.small_edits.statements import statement_edits
from reflect_lsp.languages.syntax.nodes import span_of
from reflect_lsp.text import Edit, Snapshot, Span, apply_edits, cover
from reflect_lsp.text.edits import line_edits, trimmed

__all__ = ["Scope", "SmallEdit", "own_nodes", "small_edits", "undoing_edits"]

_MOST_NODES = 400
_MOST_LINES = 4
_MOST_BYTES = 24
"""A longer piece of new code was meant. Taking it back passes the tests, and loses the user's work."""


@dataclass(frozen=True)
class SmallEdit:
    edit: Edit
    cost: float
    """It grows with how rare the slip is and how easily the edit passes by luck: 1 for `<` to `<=`, 3 for a guess."""
    focus: Span
    """The edit calls this code wrong."""
    is_undoing: bool = False


def small_edits(scope: Scope, statement: Node) -> list[SmallEdit]:
    """Returns edits with distinct results, the likeliest first. Only the header of a compound statement is edited."""
    head, found = header(statement), list[SmallEdit]()
    names = scope.names_at(head.end)
    if definition_of(statement).type not in (FUNCTION, CLASS, *IMPORTS):
        found += (SmallEdit(edit, cost, head) for edit, cost in statement_edits(scope, statement, names))
    for node in own_nodes(statement)[:_MOST_NODES]:
        # A single token is shown with the expression around it.
        is_whole = node.child_count and node.type not in ("string", "argument_list", "slice")
        focus = span_of(node if is_whole else node.parent or node).clipped(head)
        found += (
            SmallEdit(Edit(span_of(node), text), cost, focus)
            for text, cost in replacements(scope, node, names)
        )
    window = cover([head, *(small.edit.span for small in found)])
    data, distinct = scope.snapshot.data[: window.end], dict[bytes, SmallEdit]()
    for small in sorted(found, key=lambda small: small.cost):
        distinct.setdefault(apply_edits(data, [small.edit])[window.start :], small)
    distinct.pop(data[window.start :], None)
    return list(distinct.values())


def undoing_edits(snapshot: Snapshot, base: Snapshot) -> list[SmallEdit]:
    found = []
    for hunk in line_edits(snapshot.data, base.data):
        for edit in _pieces(snapshot, hunk):
            now, before = snapshot.slice(edit.span), edit.text
            is_small = len("".join(now.split())) <= _MOST_BYTES and before.count("\n") <= _MOST_LINES
            # A fix stays in its unit, though a slip and a new function below it are one hunk.
            is_in_one_unit = len(snapshot.units_over(snapshot.stripped(edit.span))) <= 1
            if is_small and is_in_one_unit and now != before:
                # A lost line belongs to the code above it.
                end = len(snapshot.data[: edit.span.end].rstrip())
                found.append(SmallEdit(edit, 0.0, Span(max(end - 1, 0), end), is_undoing=True))
    return list(dict.fromkeys(found))


def _pieces(snapshot: Snapshot, hunk: Edit) -> Iterator[Edit]:
    """Yields the whole change, then each line of it against the line that it most resembles."""
    is_deletion = hunk.span.start == hunk.span.end
    yield hunk if is_deletion else trimmed(snapshot.data, hunk)
    old = [line.decode() for line in hunk.text.encode().splitlines()]
    rows = range(0) if is_deletion else snapshot.lines.covered(hunk.span)
    if old and len(rows) * len(old) <= 400:
        for row in rows:
            likeness, line = max((SequenceMatcher(None, snapshot.lines.text(row), o).ratio(), o) for o in old)
            if likeness >= 0.75:
                yield trimmed(snapshot.data, Edit(snapshot.lines.span(row), line))
