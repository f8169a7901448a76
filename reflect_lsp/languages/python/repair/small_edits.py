"""Proposes small edits. Each undoes a slip that programmers make, or takes back a part of the user's change."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches

from reflect_lsp.languages.python import nodes
from reflect_lsp.languages.python.nodes import BRANCHES, CLAUSES, FUNCTION, Node
from reflect_lsp.languages.python.repair.expression_edits import Scope, is_variable, own_nodes, replacements
from reflect_lsp.languages.syntax.nodes import ancestors, code_children, span_of, text_of
from reflect_lsp.text import Edit, Snapshot, Span, apply_edits, cover
from reflect_lsp.text.spans import line_edits, trimmed

_MOST_NODES = 400
_MOST_LINES = 4
_MOST_BYTES = 24
"""A longer piece of new code was meant. Taking it back passes the tests, and loses the user's work."""
_KEYWORDS = {
    "break": {"continue": 1.2},
    "continue": {"break": 1.2},
    "if": {"elif": 1.9, "while": 2.0},
    "elif": {"if": 1.9},
    "while": {"if": 2.4},
}
_JUMPS = ("return_statement", "raise_statement", "break_statement", "continue_statement")
_LOOPS = ("for_statement", "while_statement")
_FILLERS = {"[]": "append", "list()": "append", "deque()": "append", "set()": "add"}


@dataclass(frozen=True)
class SmallEdit:
    edit: Edit
    cost: float
    """It grows with how rare the slip is and how easily the edit passes by luck: 1 for `<` to `<=`, 3 for a guess."""
    focus: Span
    """The edit calls this code wrong."""
    is_undoing: bool = False


def small_edits(scope: Scope, head: Span) -> list[SmallEdit]:
    """Returns edits of the statement that has a header, with distinct results and the likeliest first."""
    statement = next(each for each in scope.statements if each.start_byte == head.start)
    names, found = scope.names_at(head.end), list[SmallEdit]()
    if nodes.definition_of(statement).type not in (FUNCTION, nodes.CLASS, *nodes.IMPORTS):
        found += (SmallEdit(edit, cost, head) for edit, cost in _statement_edits(scope, statement))
    for node in own_nodes(statement)[:_MOST_NODES]:
        # A single token is shown with the expression around it.
        is_whole = node.child_count and node.type not in ("string", "argument_list", "slice")
        focus = span_of(node if is_whole else node.parent or node).clipped(head)
        for text, cost in replacements(scope, node, names):
            found.append(SmallEdit(Edit(span_of(node), text), cost, focus))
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
            for line in get_close_matches(snapshot.lines.text(row), old, 1, 0.75):
                yield trimmed(snapshot.data, Edit(snapshot.lines.span(row), line))


def _statement_edits(scope: Scope, statement: Node) -> Iterator[tuple[Edit, float]]:
    """Yields edits for a statement too many, one that is missing or one in the wrong place, with their costs."""
    snapshot, first, whole = scope.snapshot, statement.children[0], span_of(statement)
    yield from ((Edit(span_of(first), word), cost) for word, cost in _KEYWORDS.get(first.type, {}).items())
    if statement.type == "expression_statement" and not first.type.endswith(("assignment", "yield")):
        # Its value is thrown away, as when a call changes nothing in place.
        yield Edit(whole, f"return {text_of(statement)}"), 2.6 if statement.next_named_sibling else 1.5
        used = [node for node in own_nodes(statement) if is_variable(node) and node.parent != first]
        yield from ((Edit(whole, f"{text_of(name)} = {text_of(statement)}"), 1.7) for name in used[:1])
    if (indent := _indent(snapshot, statement)) is None or statement.parent is None:
        return
    lines, end = _lines(snapshot, statement), snapshot.lines.whole(whole).end
    if len(siblings := code_children(statement.parent)) > 1:
        yield Edit(lines, ""), 1.8 + 0.15 * min(len(snapshot.lines.covered(lines)), 8)
    for moved, like, cost in _moves(statement, statement.parent):
        old, new = _indent(snapshot, moved), _indent(snapshot, like)
        if old is not None and new is not None:
            margin = rf"(?<![^\r\n]){old}(?=[ \t]*\S)"
            yield Edit(lines, re.sub(margin, new, snapshot.slice(_lines(snapshot, moved)))), cost
    if statement.type in (*CLAUSES, *_JUMPS) or scope.unit.kind != "function":
        return
    if later := next((sibling for sibling in siblings if sibling.start_byte > whole.start), None):
        between = snapshot.slice(Span(statement.end_byte, later.start_byte))
        yield Edit(Span(whole.start, later.end_byte), text_of(later) + between + text_of(statement)), 2.3
    for text, cost in _lost_after(scope, statement):
        yield Edit(Span(end, end), snapshot.newline + indent + text), cost


def _moves(statement: Node, block: Node) -> Iterator[tuple[Node, Node, float]]:
    """Yields code to stand in a statement's place, the code whose indentation it takes, and the cost."""
    siblings, owner = code_children(block), block.parent
    if statement.type == "if_statement":
        # One of its branches stays, without the condition.
        otherwise = [clause.children[-1] for clause in statement.children if clause.type == "else_clause"]
        bodies = statement.children_by_field_name("consequence") + otherwise
        yield from ((body, statement, 2.3) for body in bodies)
    if statement.type in CLAUSES or statement == siblings[0]:
        return
    if owner and owner.type in BRANCHES and owner.end_byte == statement.end_byte:
        yield statement, owner, 1.8
    if (above := siblings[siblings.index(statement) - 1]).type in BRANCHES:
        last = code_children(above)[-1]
        yield statement, last if last.type == "block" else code_children(last)[-1], 2.2


def _lost_after(scope: Scope, statement: Node) -> Iterator[tuple[str, float]]:
    """Yields statements that the code around this one suggests were lost after it."""
    is_last = statement.parent is not None and code_children(statement.parent)[-1] == statement
    loop = next(node for node in ancestors(statement.parent) if node.type in (*_LOOPS, FUNCTION, "module"))
    names = scope.names_at(statement.end_byte)
    if loop.type not in _LOOPS:
        yield from ((f"return {value}", 2.0) for value in (*names[:6], "True", "False") if is_last)
        return
    if is_last:
        yield from [("break", 2.2), ("continue", 2.5)]
    if is_last and loop.type == "while_statement":
        tested = (text_of(node) for node in own_nodes(loop) if is_variable(node) and text_of(node) in names)
        yield from ((f"{name} {step} 1", 2.0) for name in tested for step in ("+=", "-="))
    # A variable that is set before a loop is reset, filled or counted in it, or keeps a value for the next turn.
    earlier = [node for node in scope.nodes if node.type == "assignment" and node.end_byte < loop.start_byte]
    for assignment in earlier[-5:]:
        name, value = text_of(assignment.children[0]), text_of(assignment.children[-1])
        yield f"{name} = {value}", 2.6
        if value.isdigit():
            yield f"{name} += 1", 2.7
        yield from ((f"{name}.{_FILLERS[value]}({item})", 2.6) for item in names[:5] if value in _FILLERS)
        yield from ((f"{name} = {other}", 2.8) for other in names[:5] if is_last)


def _lines(snapshot: Snapshot, node: Node) -> Span:
    """Returns a node's whole lines, with the last line end."""
    covered = snapshot.lines.covered(span_of(node))
    return Span(snapshot.lines.start(covered[0]), snapshot.lines.start(covered[-1] + 1))


def _indent(snapshot: Snapshot, node: Node) -> str | None:
    """Returns None for a node that shares a line with other code."""
    whole = snapshot.lines.whole(span_of(node))
    before = snapshot.slice(Span(whole.start, node.start_byte))
    after = snapshot.slice(Span(node.end_byte, max(whole.end, node.end_byte))).strip()
    return None if before.strip() or after[:1] not in ("", "#") else before
