"""A file as a flat list of statements, for telling what an edit did to them."""

from typing import Literal

from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import Node, root_of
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
from reflect_lsp.languages.python.syntax.outline import parameters
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.syntax import Function, Statement, Tokens

_JUMPS = frozenset({"return_statement", "raise_statement", "break_statement", "continue_statement"})
_STUBS = (("...",), ("pass",), ("raise", "NotImplementedError"))
_KINDS: dict[str, Literal["import", "definition", "loop"]] = {
    **dict.fromkeys(grammar.IMPORTS, "import"),
    grammar.FUNCTION: "definition",
    grammar.CLASS: "definition",
    "for_statement": "loop",
}
_NEVER_TRUE = frozenset({"False", "0", "None"})


def statements_in(snapshot: Snapshot, within: Span) -> list[Statement]:
    """The statements and clauses whose heads overlap a span, in source order."""
    found = []
    stack: list[tuple[Node, bool, tuple[tuple[str, ...], ...]]] = [(root_of(snapshot), False, ())]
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
            found.append(_statement(node, words, dead, around))
        never = text_of(inner.child_by_field_name("condition")) in _NEVER_TRUE
        parts = [child for child in inner.named_children if child.type in grammar.BODIES | grammar.CLAUSES]
        stack += reversed(
            [(part, dead or (never and part.type == "block"), (*around, words)) for part in parts]
        )
    return found


def _statement(node: Node, words: Tokens, is_unreachable: bool, around: tuple[Tokens, ...]) -> Statement:
    kind, is_handler = definition_of(node).type, bool(around) and around[-1][0] == "except"
    return Statement(
        span_of(node),
        header(node),
        words,
        "docstring"
        if is_docstring(node)
        # `except FileNotFoundError: pass` is a decision. The lint check objects to a handler of everything.
        else "stub"
        if words[:2] in _STUBS and not (is_handler and words == ("pass",))
        else _KINDS.get(kind, "other"),
        _assigned(words) if kind == "expression_statement" else frozenset(),
        is_unreachable,
        around,
    )


def _assigned(words: Tokens) -> frozenset[str]:
    operator = next((i for i, word in enumerate(words) if word in ("=", "+=", ":")), 0)
    targets = frozenset(words[:operator]) - {","}
    return targets if all(map(str.isidentifier, targets)) else frozenset()


def functions_in(snapshot: Snapshot, within: Span) -> list[Function]:
    return [
        Function(text_of(node.child_by_field_name("name")), tuple(parameters(node)), _does_nothing(node))
        for node in walk(root_of(snapshot), within)
        if node.type == grammar.FUNCTION
    ]


def _does_nothing(function: Node) -> bool:
    """Its body is at most a docstring and `pass`, `...`, a `raise` or the return of a constant."""
    body = function.child_by_field_name("body")
    for statement in code_children(body) if body else ():
        constant = not any(node.type == "identifier" for node in walk(statement))
        simple = statement.type in ("return_statement", "expression_statement", "pass_statement")
        if not (is_docstring(statement) or statement.type == "raise_statement" or (simple and constant)):
            return False
    return True
