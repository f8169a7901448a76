"""Builds small edits with their titles, and the edits that take back a part of the user's change."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

from reflect_lsp.languages.python.syntax.nodes import Node, header, root_of, statement_at
from reflect_lsp.languages.syntax.nodes import node_at, span_of, text_of
from reflect_lsp.text import Edit, Snapshot, Span
from reflect_lsp.text.edits import line_edits, trimmed

_QUOTE_WIDTH = 32
_MOST_LINES = 4
_MOST_BYTES = 24
"""A longer piece of new code was meant. Taking it back passes the tests, and loses the user's work."""


@dataclass(frozen=True)
class SmallEdit:
    edits: tuple[Edit, ...]
    title: str
    cost: float
    """It grows with how rare the slip is and how easily the edit passes by luck: 1 for `<` to `<=`, 3 for a guess."""
    focus: Span
    """The edit calls this code wrong."""


def quoted(code: str) -> str:
    code = " ".join(code.split())
    return f"`{code}`" if len(code) <= _QUOTE_WIDTH else f"`{code[: _QUOTE_WIDTH - 3]}...`"


def rewrite(node: Node, text: str, cost: float, within: Node | None = None) -> SmallEdit:
    """Replaces a node. A single token is described by the expression that it stands `within`."""
    shown, edit = within or node, Edit(span_of(node), text)
    source, start = shown.text or b"", shown.start_byte
    after = source[: node.start_byte - start] + text.encode() + source[node.end_byte - start :]
    old, new = quoted(text_of(shown)), quoted(after.decode())
    if "..." in old + new:
        old, new = quoted(text_of(node)), quoted(text)
    title = f"Change {old} to {new}"
    if old == new or "..." in old:
        # Both are cut short, so only the part that differs says anything.
        change = trimmed(node.text or b"", Edit(Span(0, node.end_byte - node.start_byte), text))
        gone = (node.text or b"")[change.span.start : change.span.end].decode()
        title = f"Change {quoted(gone)} to {quoted(change.text)}"
        if not gone or not change.text:
            title = f"Remove {quoted(gone)}" if gone else f"Add {quoted(change.text)}"
    return SmallEdit((edit,), title, cost, span_of(shown))


def exchange(first: Node, second: Node, cost: float, within: Node) -> SmallEdit:
    one, other = text_of(first), text_of(second)
    edits = (Edit(span_of(first), other), Edit(span_of(second), one))
    return SmallEdit(edits, f"Swap {quoted(one)} and {quoted(other)}", cost, span_of(within))


def remove(node: Node, span: Span, cost: float) -> SmallEdit:
    """Removes a node, with the comma or the blanks that `span` adds."""
    return SmallEdit((Edit(span, ""),), f"Remove {quoted(text_of(node))}", cost, span_of(node))


def undoing_edits(snapshot: Snapshot, base: Snapshot) -> list[SmallEdit]:
    found = []
    for hunk in line_edits(snapshot.data, base.data):
        for edit in _pieces(snapshot, hunk):
            now, before = snapshot.slice(edit.span), edit.text
            is_small = len("".join(now.split())) <= _MOST_BYTES and before.count("\n") <= _MOST_LINES
            # A fix stays in its unit, though a slip and a new function below it are one hunk.
            is_in_one_unit = len(snapshot.units_over(snapshot.stripped(edit.span))) <= 1
            if is_small and is_in_one_unit and now != before:
                found.append(SmallEdit((edit,), _title(now, before), 0.0, _focus(snapshot, edit.span)))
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


def _title(now: str, before: str) -> str:
    if now.strip() and before.strip():
        return f"Change {quoted(now)} back to {quoted(before)}"
    if now.strip() or before.strip():
        return f"Remove the new {quoted(now)}" if now.strip() else f"Restore {quoted(before)}"
    return "Restore the earlier spacing"


def _focus(snapshot: Snapshot, span: Span) -> Span:
    """Returns the changed expression; for a lost line, the statement before it or else the one after."""
    data, root = snapshot.data, root_of(snapshot)
    at_line_start = span.start == snapshot.lines.start(snapshot.lines.line_of(span.start))
    after = len(data) - len(data[span.start :].lstrip())
    before = len(data[: span.start].rstrip()) - 1
    is_lost_line = at_line_start and span.start == span.end
    same_unit = snapshot.unit_at(after) == snapshot.unit_at(max(before, 0)) and after < len(data)
    statement = statement_at(root, max(before, 0) if is_lost_line and not same_unit else after)
    if statement is None:
        return span
    node = node_at(root, Span(after, max(span.end, after + 1)))
    node = node.parent if not node.child_count and node.parent else node
    head = header(statement)
    return span_of(node) if not at_line_start and head.contains(span_of(node)) else head
