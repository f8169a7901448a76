"""A file as a flat list of statements, for telling what an edit did to them."""

from dataclasses import dataclass

from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import Node
from reflect_lsp.languages.python.syntax.nodes import (
    code_children,
    definition_of,
    header,
    is_docstring,
    span_of,
    text_of,
    tokens,
    walk,
)
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_JUMPS = frozenset({"return_statement", "raise_statement", "break_statement", "continue_statement"})
_NEVER_TRUE = frozenset({"False", "0", "None"})


@dataclass(frozen=True)
class Statement:
    span: Span
    """With its body, if it has one."""
    head: Span
    tokens: tuple[str, ...]
    """Of its head: what stays the same when it is only indented or wrapped anew."""
    type: str
    is_docstring: bool
    is_unreachable: bool
    around: tuple[tuple[str, ...], ...]
    """The tokens of the heads that enclose it, the outermost first."""


def statements_in(snapshot: Snapshot, within: Span) -> list[Statement]:
    """The statements and clauses whose heads overlap a span, in source order."""
    found = []
    stack: list[tuple[Node, bool, tuple[tuple[str, ...], ...]]] = [(snapshot.root, False, ())]
    while stack:
        node, dead, around = stack.pop()
        if node.end_byte < within.start or node.start_byte > within.end:
            continue
        if node.type in grammar.BODIES:
            children = code_children(node)
            jump = next((i for i, child in enumerate(children) if child.type in _JUMPS), len(children))
            stack += reversed([(child, dead or index > jump, around) for index, child in enumerate(children)])
            continue
        head, inner = header(node), definition_of(node)
        words = tuple(tokens(node, head))
        if head.overlaps(within):
            found.append(Statement(span_of(node), head, words, inner.type, is_docstring(node), dead, around))
        never = text_of(inner.child_by_field_name("condition")) in _NEVER_TRUE
        parts = [child for child in inner.named_children if child.type in grammar.BODIES | grammar.CLAUSES]
        stack += reversed(
            [(part, dead or (never and part.type == "block"), (*around, words)) for part in parts]
        )
    return found


def comments_in(snapshot: Snapshot, within: Span) -> list[str]:
    return [text_of(node).strip() for node in walk(snapshot.root, within) if node.type == "comment"]


def functions_in(snapshot: Snapshot, within: Span) -> list[Node]:
    return [node for node in walk(snapshot.root, within) if node.type == grammar.FUNCTION]


def does_nothing(function: Node) -> bool:
    """Its body is at most a docstring and `pass`, `...`, a `raise` or the return of a constant."""
    body = function.child_by_field_name("body")
    for statement in code_children(body) if body else ():
        constant = not any(node.type == "identifier" for node in walk(statement))
        simple = statement.type in ("return_statement", "expression_statement", "pass_statement")
        if not (is_docstring(statement) or statement.type == "raise_statement" or (simple and constant)):
            return False
    return True
