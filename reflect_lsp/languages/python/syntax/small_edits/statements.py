"""Proposes edits to whole statements: one too many, one missing, or one in the wrong place."""

from dataclasses import replace

from reflect_lsp.languages.python.syntax import nodes
from reflect_lsp.languages.python.syntax.nodes import Node, header
from reflect_lsp.languages.python.syntax.small_edits.edit import SmallEdit, exchange, quoted, rewrite
from reflect_lsp.languages.python.syntax.small_edits.expressions import Edits
from reflect_lsp.languages.python.syntax.small_edits.scope import JUMPS, Scope, is_variable, own_nodes
from reflect_lsp.languages.syntax.nodes import code_children, span_of, text_of
from reflect_lsp.text import Edit, Snapshot, Span

_LOOPS = ("for_statement", "while_statement")
_FILLERS = {"[]": "append", "list()": "append", "deque()": "append", "set()": "add"}


def statement_edits(scope: Scope, statement: Node) -> Edits:
    if nodes.definition_of(statement).type in (nodes.FUNCTION, nodes.CLASS, *nodes.IMPORTS):
        return
    yield from _keywords(statement)
    if _indent(scope.snapshot, statement) is not None:
        yield from _dropped(scope.snapshot, statement)
        if statement.type not in nodes.CLAUSES and scope.unit.kind == "function":
            yield from _moved(scope.snapshot, statement)
            yield from _restored(scope, statement)


def _keywords(statement: Node) -> Edits:
    word, previous = statement.children[0], statement.prev_named_sibling
    if statement.type in ("break_statement", "continue_statement"):
        yield rewrite(statement, "continue" if word.type == "break" else "break", 1.2)
    elif statement.type == "elif_clause":
        yield rewrite(word, "if", 1.9)
    elif statement.type == "if_statement":
        yield rewrite(word, "while", 2.0)
        if previous is not None and previous.type == "if_statement":
            yield rewrite(word, "elif", 1.9)
    elif statement.type == "while_statement":
        yield rewrite(word, "if", 2.4)
    elif statement.type == "expression_statement" and "assignment" not in word.type and word.type != "yield":
        text = text_of(statement)
        yield rewrite(statement, f"return {text}", 1.5 if statement.next_named_sibling is None else 2.6)
        # The result of a call that changes nothing in place is thrown away.
        names = [node for node in own_nodes(statement) if is_variable(node)]
        names = [node for node in names if node.parent is not None and node.parent.type != "call"]
        if word.type == "call" and names:
            yield rewrite(statement, f"{text_of(names[0])} = {text}", 1.7)


def _dropped(snapshot: Snapshot, statement: Node) -> Edits:
    lines, focus = _lines(snapshot, statement), header(statement)
    title = quoted(snapshot.slice(focus))
    others = [s for s in code_children(statement.parent) if s != statement] if statement.parent else []
    if others:
        cost = 1.8 + 0.15 * min(len(snapshot.lines.covered(lines)), 8)
        yield SmallEdit((Edit(lines, ""),), f"Remove {title}", cost, focus)
    if statement.type == "if_statement":
        otherwise = [c.child_by_field_name("body") for c in statement.children if c.type == "else_clause"]
        for body in (statement.child_by_field_name("consequence"), *otherwise):
            if body is not None and (inner := _indent(snapshot, body)) is not None:
                text = _shifted(snapshot, _lines(snapshot, body), inner, _indent(snapshot, statement) or "")
                yield SmallEdit((Edit(lines, text),), f"Remove the condition {title}", 2.3, focus)


def _moved(snapshot: Snapshot, statement: Node) -> Edits:
    lines, focus, indent = _lines(snapshot, statement), header(statement), _indent(snapshot, statement) or ""
    siblings = code_children(statement.parent) if statement.parent else []
    index, title = siblings.index(statement), quoted(snapshot.slice(focus))
    owner = statement.parent.parent if statement.parent else None
    if index + 1 < len(siblings) and statement.type not in JUMPS:
        yield replace(exchange(statement, siblings[index + 1], 2.3, statement), focus=focus)
    ends_owner = owner is not None and owner.type in nodes.BRANCHES and owner.end_byte == statement.end_byte
    if index > 0 and ends_owner and owner is not None and (outer := _indent(snapshot, owner)) is not None:
        text = _shifted(snapshot, lines, indent, outer)
        yield SmallEdit((Edit(lines, text),), f"Move {title} out of its block", 1.8, focus)
    before = siblings[index - 1] if index else None
    if before is not None and before.type in nodes.BRANCHES:
        last = code_children(before)[-1]
        body = last if last.type == "block" else code_children(last)[-1]
        if (inner := _indent(snapshot, body)) is not None:
            text = _shifted(snapshot, lines, indent, inner)
            yield SmallEdit((Edit(lines, text),), f"Move {title} into the block above", 2.2, focus)


def _restored(scope: Scope, statement: Node) -> Edits:
    """Adds statements that the code around this one suggests were lost after it."""
    if statement.type in JUMPS or nodes.is_docstring(statement):
        return
    snapshot, names = scope.snapshot, scope.names_at(statement.next_named_sibling or statement.children[-1])
    block, options = statement.parent, []
    is_last = block is not None and code_children(block)[-1] == statement
    loop = block
    while loop is not None and loop.type not in (*_LOOPS, nodes.FUNCTION):
        loop = loop.parent
    if loop is not None and loop.type in _LOOPS:
        tested = [text_of(node) for node in own_nodes(loop) if is_variable(node) and text_of(node) in names]
        if is_last and loop.type == "while_statement":
            options += [(f"{name} {step} 1", 2.0) for name in tested for step in ("+=", "-=")]
        if is_last and block is not None and block.parent != loop:
            options += [("break", 2.2), ("continue", 2.5)]
        starting_values = _starting_values(scope, loop)
        for name, value in starting_values:
            options.append((f"{name} = {value}", 2.6))
            if value in _FILLERS:
                options += [(f"{name}.{_FILLERS[value]}({item})", 2.6) for item in names[:5] if item != name]
            elif value.isdigit():
                options.append((f"{name} += 1", 2.7))
        if is_last:
            # The value of this turn is not kept for the next: `previous = current`.
            options += [(f"{old} = {new}", 2.8) for old, _ in starting_values for new in names[:5]]
    elif is_last and block is not None and block.parent == loop:
        options += [(f"return {value}", 2.0) for value in (*names[:6], "True", "False")]
    end = snapshot.lines.whole(span_of(statement)).end
    for text, cost in options:
        edit = Edit(Span(end, end), f"{snapshot.newline}{_indent(snapshot, statement)}{text}")
        yield SmallEdit((edit,), f"Add {quoted(text)}", cost, header(statement))


def _starting_values(scope: Scope, loop: Node) -> list[tuple[str, str]]:
    """Returns the variables that are set before a loop, with their values."""
    found = {}
    for node in scope.nodes:
        if node.type == "assignment" and node.end_byte < loop.start_byte:
            name, value = (text_of(node.child_by_field_name(side)) for side in ("left", "right"))
            if name.isidentifier() and 0 < len(value) <= 20:
                found[name] = value
    return list(found.items())[-5:]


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


def _shifted(snapshot: Snapshot, lines: Span, old: str, new: str) -> str:
    rows = map(bytes.decode, snapshot.data[lines.start : lines.end].splitlines(keepends=True))
    return "".join(new + row[len(old) :] if row.strip() and row.startswith(old) else row for row in rows)
