"""Finds what a file of Python defines and imports, and splits it into units."""

import re
from functools import lru_cache

from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import Node, root_of
from reflect_lsp.languages.python.syntax.nodes import (
    definition_of,
    header,
    is_docstring,
    scope_statements,
    statement_at,
)
from reflect_lsp.languages.syntax.nodes import code_children, span_of, text_of
from reflect_lsp.text import Snapshot, Span, Unit
from reflect_lsp.text.lines import LineIndex
from reflect_lsp.text.spans import merged
from reflect_lsp.text.units import MODULE


# Each save reads the committed text anew.
@lru_cache(maxsize=32)
def split_units(data: bytes) -> tuple[Unit, ...]:
    root, lines, units = grammar.parse(data).root_node, LineIndex(data), []
    scopes = [(MODULE, root)]
    while scopes:
        symbol, node = scopes.pop()
        is_module, definition = node is root, definition_of(node)
        body = root if is_module else definition.child_by_field_name("body")
        whole = Span(0, len(data)) if is_module else lines.whole(span_of(node))
        if definition.type == grammar.FUNCTION:
            text = data[whole.start : whole.end].decode()
            units.append(Unit(symbol, "function", whole, (whole,), text, _only_declares(body)))
            continue
        own, inner = [], []
        for statement in scope_statements(body) if body else ():
            if definition_of(statement).type in (grammar.FUNCTION, grammar.CLASS):
                name = text_of(definition_of(statement).child_by_field_name("name"))
                inner.append((name if is_module else f"{symbol}.{name}", statement))
            else:
                own.append(statement)
        scopes += reversed(inner)
        spans = [header(one) if one.type in grammar.BRANCHES else span_of(one) for one in own]
        pieces = merged(map(lines.whole, spans if is_module else [header(node), *spans]))
        text = b"\n".join(data[piece.start : piece.end] for piece in pieces).decode()
        trivial = all(one.type in (*grammar.IMPORTS, "pass_statement") or is_docstring(one) for one in own)
        units.append(Unit(symbol, "module" if is_module else "class", whole, pieces, text, trivial))
    return tuple(units)


def _only_declares(body: Node | None) -> bool:
    """Returns True for the body of an overload, of a protocol's method or of a stub file's function."""
    if body is None or "..." not in text_of(body):
        return False
    return [text_of(s) for s in code_children(body) if not is_docstring(s)] == ["..."]


def statement_of(snapshot: Snapshot, unit: Unit) -> Node | None:
    """Returns the `def` or `class` statement of a unit, with its decorators."""
    start = snapshot.stripped(unit.span).start
    return None if unit.kind == "module" else statement_at(root_of(snapshot), start)


def docstring_of(snapshot: Snapshot, unit: Unit) -> Node | None:
    statement = statement_of(snapshot, unit)
    body = definition_of(statement).child_by_field_name("body") if statement else root_of(snapshot)
    return next((first for first in code_children(body)[:1] if is_docstring(first)), None) if body else None


def imported_names(statement: Node) -> dict[str, str]:
    """Returns each name that an import binds, with an import of that name alone."""
    module = statement.child_by_field_name("module_name")
    prefix = f"from {text_of(module)} import " if module else "import "
    bound = {}
    for item in statement.children_by_field_name("name"):
        name = text_of(item.child_by_field_name("alias") or item).partition(".")[0]
        bound[name] = prefix + " ".join(text_of(item).split())
    return bound


def parameters(definition: Node) -> list[str]:
    """Returns a function's parameter names in order, with their stars and the `/` and `*` markers."""
    listed = definition.child_by_field_name("parameters")
    return [re.split(r"[:=]", text_of(item))[0].strip() for item in code_children(listed)] if listed else []


def assigned_name(statement: Node) -> str | None:
    first = statement.named_child(0) if statement.type == "expression_statement" else None
    target = first.child_by_field_name("left") if first and first.type == "assignment" else None
    return text_of(target) if target and target.type == "identifier" else None


def module_statements(snapshot: Snapshot) -> list[Node]:
    """Returns the simple statements and definitions of the module's scope, under `if` and `try` too."""
    found = scope_statements(root_of(snapshot))
    return [node for node in found if node.type not in grammar.BRANCHES and node.end_byte > node.start_byte]
