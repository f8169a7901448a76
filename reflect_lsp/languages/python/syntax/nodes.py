"""Answers questions about a tree of Python. No function recurses: a long sum is thousands of levels deep."""

from collections.abc import Iterator

from reflect_lsp.languages.python.syntax.grammar import BODIES, BRANCHES, CLAUSES, DECORATED, Node
from reflect_lsp.languages.syntax.nodes import (
    ancestors,
    children_in,
    code_children,
    node_at,
    span_of,
    text_of,
    walk,
)
from reflect_lsp.text import Span

__all__ = ["ancestors", "children_in", "code_children", "node_at", "span_of", "text_of", "walk"]


def definition_of(statement: Node) -> Node:
    """Returns the `def` or `class` under any decorators. Other statements are returned as they are."""
    inner = statement.child_by_field_name("definition") if statement.type == DECORATED else None
    return inner or statement


def is_docstring(statement: Node) -> bool:
    parts = statement.named_children if statement.type == "expression_statement" else []
    return len(parts) == 1 and parts[0].type in ("string", "concatenated_string")


def statement_at(root: Node, offset: int) -> Node | None:
    """Returns the innermost statement or clause (`elif`, `except`) at an offset."""
    node: Node | None = root.descendant_for_byte_range(offset, offset + 1)
    while node is not None:
        parent = node.parent
        if node.type in CLAUSES or (parent is not None and parent.type in BODIES and node.type not in BODIES):
            return node
        node = parent
    return None


def header(statement: Node) -> Span:
    """Returns a compound statement up to its colon, or all of a simple one."""
    for child in definition_of(statement).children:
        if child.type == ":":
            return Span(statement.start_byte, child.end_byte)
    return span_of(statement)


def scope_statements(body: Node) -> Iterator[Node]:
    """Yields the statements and clauses of one scope in source order, with those under `if`, `try` and the like."""
    stack = [body]
    while stack:
        node = stack.pop()
        if node.type in BODIES:
            stack += reversed(code_children(node))
            continue
        yield node
        if node.type in BRANCHES:
            stack += (child for child in reversed(node.named_children) if child.type in CLAUSES | BODIES)
