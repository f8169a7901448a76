"""A file of Python as units, and as a flat list of statements."""

from functools import lru_cache
from typing import Literal

from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import Node, root_of
from reflect_lsp.languages.python.syntax.nodes import (
    code_children,
    definition_of,
    header,
    is_docstring,
    scope_statements,
    span_of,
    text_of,
    walk,
)
from reflect_lsp.languages.python.syntax.outline import parameters
from reflect_lsp.languages.python.syntax.tokens import tokens
from reflect_lsp.text.lines import LineIndex
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.syntax import Function, Statement, Tokens
from reflect_lsp.text.units import MODULE, Unit

_JUMPS = frozenset({"return_statement", "raise_statement", "break_statement", "continue_statement"})
_STUBS = (("...",), ("pass",), ("raise", "NotImplementedError"))
_KINDS: dict[str, Literal["import", "definition"]] = {
    **dict.fromkeys(grammar.IMPORTS, "import"),
    grammar.FUNCTION: "definition",
    grammar.CLASS: "definition",
}
_NEVER_TRUE = frozenset({"False", "0", "None"})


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
            own.insert(0, header(node))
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


def _split_body(body: Node | None) -> tuple[list[Span], list[Node], bool]:
    """A scope's own statements, its definitions (under `if` and `try` too), and whether it is trivial."""
    own: list[Span] = []
    definitions: list[Node] = []
    trivial = True
    for node in scope_statements(body) if body else ():
        if definition_of(node).type in (grammar.FUNCTION, grammar.CLASS):
            definitions.append(node)
        elif node.type in grammar.BRANCHES:
            trivial = False
            own.append(header(node))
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


def statements_in(snapshot: Snapshot, within: Span) -> list[Statement]:
    """The statements and clauses whose heads overlap a span, in source order."""
    found = []
    stack: list[tuple[Node, bool]] = [(root_of(snapshot), False)]
    while stack:
        node, dead = stack.pop()
        if node.end_byte < within.start or node.start_byte > within.end:
            continue
        if node.type in grammar.BODIES:
            children = code_children(node)
            jump = next((i for i, child in enumerate(children) if child.type in _JUMPS), len(children))
            stack += reversed([(child, dead or index > jump) for index, child in enumerate(children)])
            continue
        head, inner = header(node), definition_of(node)
        if head.overlaps(within):
            found.append(_statement(node, tokens(node, head), dead))
        never = text_of(inner.child_by_field_name("condition")) in _NEVER_TRUE
        parts = [child for child in inner.named_children if child.type in grammar.BODIES | grammar.CLAUSES]
        stack += reversed([(part, dead or (never and part.type == "block")) for part in parts])
    return found


def _statement(node: Node, words: Tokens, is_unreachable: bool) -> Statement:
    kind, clause = definition_of(node).type, node.parent and node.parent.parent
    is_handler = clause is not None and clause.type == "except_clause"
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
