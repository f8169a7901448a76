"""Questions about a tree of Python. None recurses: a long sum is thousands of levels deep."""

from reflect_lsp.languages.python.syntax.grammar import BODIES, CLAUSES, DECORATED, Node
from reflect_lsp.languages.syntax.nodes import (
    ancestors,
    children_in,
    code_children,
    node_at,
    span_of,
    text_of,
    walk,
)
from reflect_lsp.text.spans import Span, cover

__all__ = ["ancestors", "children_in", "code_children", "node_at", "span_of", "text_of", "walk"]

_PROSE = ("comment", "string_content", "escape_sequence")


def definition_of(statement: Node) -> Node:
    """The `def` or `class` under any decorators. Other statements are returned as they are."""
    inner = statement.child_by_field_name("definition") if statement.type == DECORATED else None
    return inner or statement


def is_docstring(statement: Node) -> bool:
    parts = statement.named_children if statement.type == "expression_statement" else []
    return len(parts) == 1 and parts[0].type in ("string", "concatenated_string")


def statement_at(root: Node, offset: int) -> Node | None:
    """The innermost statement or clause (`elif`, `except`) at an offset."""
    node: Node | None = root.descendant_for_byte_range(offset, offset + 1)
    while node is not None:
        parent = node.parent
        if node.type in CLAUSES or (parent is not None and parent.type in BODIES and node.type not in BODIES):
            return node
        node = parent
    return None


def header(statement: Node) -> Span:
    """A compound statement up to its colon, or all of a simple one."""
    for child in definition_of(statement).children:
        if child.type == ":":
            return Span(statement.start_byte, child.end_byte)
    return span_of(statement)


def statements_over(root: Node, span: Span) -> Span:
    """A span grown to the shortest run of whole statements in one block."""
    node: Node | None = node_at(root, span)
    while node is not None:
        if node.type in BODIES:
            run = [span_of(child) for child in node.named_children if span_of(child).overlaps(span)]
            return cover(run) if run else span
        node = node.parent
    return span


def snap(root: Node, span: Span) -> tuple[Span, str]:
    """The smallest node or run of statements that covers a span, and its type."""
    node = node_at(root, span)
    if node.type in BODIES:
        return statements_over(root, span), "block"
    return span_of(node), node.type


def tokens(root: Node, span: Span, prose: bool = True) -> list[str]:
    """The tokens in a span, without comments and layout."""
    return [
        text_of(node).replace("\r\n", "\n")
        for node in walk(root, span)
        if (not node.child_count or node.type == "string_content")
        and not node.is_extra
        and (prose or node.type not in _PROSE)
    ]


def in_prose(root: Node, span: Span) -> bool:
    """True inside a comment or the text of a string."""
    return node_at(root, span).type in _PROSE
