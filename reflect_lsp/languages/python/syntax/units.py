"""Splitting a file into units."""

from functools import lru_cache
from typing import Literal

from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import Node
from reflect_lsp.languages.python.syntax.nodes import (
    code_children,
    definition_of,
    is_docstring,
    span_of,
    text_of,
)
from reflect_lsp.text.lines import LineIndex
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import MODULE, Unit


# Each save reads the committed text anew.
@lru_cache(maxsize=8)
def split_units(data: bytes) -> tuple[Unit, ...]:
    """The module first, then the definitions in source order."""
    root, lines = grammar.parse(data).root_node, LineIndex(data)

    def joined(pieces: list[Span]) -> str:
        return b"\n".join(data[piece.start : piece.end] for piece in pieces).decode()

    units: list[Unit] = []
    scopes = [(MODULE, root)]
    while scopes:
        symbol, node = scopes.pop()
        is_module = node is root
        whole = Span(0, len(data)) if is_module else lines.whole(span_of(node))
        if not is_module and definition_of(node).type == grammar.FUNCTION:
            units.append(Unit(symbol, "function", whole, (whole,), joined([whole]), _is_declaration(node)))
            continue
        body = root if is_module else definition_of(node).child_by_field_name("body")
        own, definitions, trivial = _split_body(body)
        if not is_module:
            own.insert(0, _head(node))
        pieces = _whole_lines(own, lines)
        kind: Literal["class", "module"] = "module" if is_module else "class"
        units.append(Unit(symbol, kind, whole, tuple(pieces), joined(pieces), trivial))
        for definition in reversed(definitions):
            name = text_of(definition_of(definition).child_by_field_name("name"))
            scopes.append((name if is_module else f"{symbol}.{name}", definition))
    return tuple(units)


def _is_declaration(function: Node) -> bool:
    """An overload, a protocol's method or a stub file's function."""
    body = definition_of(function).child_by_field_name("body")
    if body is None or "..." not in text_of(body):
        return False
    return [text_of(s) for s in code_children(body) if not is_docstring(s)] == ["..."]


def _head(statement: Node) -> Span:
    colon = next((child for child in definition_of(statement).children if child.type == ":"), statement)
    return Span(statement.start_byte, colon.end_byte)


def _split_body(body: Node | None) -> tuple[list[Span], list[Node], bool]:
    """A scope's own statements, its definitions (under `if` and `try` too), and whether it is trivial."""
    own: list[Span] = []
    definitions: list[Node] = []
    trivial = True
    stack = code_children(body)[::-1] if body else []
    while stack:
        node = stack.pop()
        if definition_of(node).type in (grammar.FUNCTION, grammar.CLASS):
            definitions.append(node)
        elif node.type in grammar.BRANCHES:
            trivial = False
            own.append(_head(node))
            for child in reversed(node.named_children):
                if child.type == "block":
                    stack.extend(reversed(code_children(child)))
                elif child.type in grammar.CLAUSES:
                    stack.append(child)
        else:
            own.append(span_of(node))
            trivial &= node.type in grammar.IMPORTS or node.type == "pass_statement" or is_docstring(node)
    return own, definitions, trivial


def _whole_lines(spans: list[Span], lines: LineIndex) -> list[Span]:
    pieces: list[Span] = []
    for span in map(lines.whole, spans):
        if pieces and span.start <= pieces[-1].end:
            pieces[-1] = Span(pieces[-1].start, max(span.end, pieces[-1].end))
        else:
            pieces.append(span)
    return pieces
