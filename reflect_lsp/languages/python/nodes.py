"""Parses Python, and answers questions about its tree. No function recurses: a long sum is thousands of levels deep."""

import re
from collections import deque
from collections.abc import Iterator
from functools import lru_cache

import tree_sitter_python
from tree_sitter import Language, Node, Parser, Tree

from reflect_lsp.languages.syntax.nodes import code_children, text_of, tree_of, without_lone_returns
from reflect_lsp.text import Snapshot, Span, Unit, UnreadableError
from reflect_lsp.text.snapshot import check_size
from reflect_lsp.text.spans import common_ends

LANGUAGE = Language(tree_sitter_python.language())
SUFFIXES = (".py", ".pyw")
SOURCES = (*SUFFIXES, ".pyi")

FUNCTION, CLASS, DECORATED = "function_definition", "class_definition", "decorated_definition"
BODIES = frozenset({"module", "block"})
IMPORTS = frozenset({"import_statement", "import_from_statement", "future_import_statement"})
CLAUSES = frozenset({"elif_clause", "else_clause", "except_clause", "finally_clause", "case_clause"})
# Statements that can hold a definition without opening a scope.
BRANCHES = CLAUSES | {f"{word}_statement" for word in ("if", "try", "with", "for", "while", "match")}
# Python itself stops at 100 levels, and tree-sitter crashes at 511.
MAX_INDENT_LEVELS = 200

_INDENT = re.compile(rb"[\r\n]([ \t\f]+)")
_latest: deque[tuple[bytes, Tree]] = deque(maxlen=1)
"""Holds the last text that parsed, with its tree. From one save to the next, most of it stays."""


# Checking the limits reads the whole text.
@lru_cache(maxsize=24)
def parse(data: bytes) -> Tree:
    """Returns a tree for any text within the limits. It is no syntax check: ruff judges that."""
    check_limits(data)
    data = without_lone_returns(data)
    tree = _reparsed(*_latest[0], data) if _latest else None
    # How the parser gets past an error depends on what it reuses.
    if tree is None or tree.root_node.has_error:
        tree = tree_of(LANGUAGE, data)
    if not tree.root_node.has_error:
        _latest.append((data, tree))
    return tree


def _reparsed(before: bytes, tree: Tree, after: bytes) -> Tree | None:
    """Returns the same tree as a fresh parse does, unless it has an error. None where little can be reused."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    head, tail = common_ends(old, new)
    if not tail or 2 * (head + tail) <= len(new):
        return None
    start, kept = sum(map(len, new[:head])), sum(map(len, new[len(new) - tail :]))
    points = (head, 0), (len(old) - tail, 0), (len(new) - tail, 0)
    tree = tree.copy()
    tree.edit(start, len(before) - kept, len(after) - kept, *points)
    return Parser(LANGUAGE).parse(after, tree)


def root_of(snapshot: Snapshot) -> Node:
    return parse(snapshot.data).root_node


def check_limits(data: bytes) -> None:
    check_size(data)
    if b" " * MAX_INDENT_LEVELS not in data and b"\t" not in data and b"\f" not in data:
        return
    levels: list[int] = []
    for width in (len(indent) + 7 * indent.count(b"\t") for indent in _INDENT.findall(data)):
        while levels and levels[-1] >= width:
            levels.pop()
        levels.append(width)
        if len(levels) > MAX_INDENT_LEVELS:
            raise UnreadableError(f"is nested deeper than the limit of {MAX_INDENT_LEVELS} levels")


def definition_of(statement: Node) -> Node:
    """Returns the `def` or `class` under any decorators. Other statements are returned as they are."""
    return statement.child_by_field_name("definition") or statement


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
    last = next((child for child in definition_of(statement).children if child.type == ":"), statement)
    return Span(statement.start_byte, last.end_byte)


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


def statement_of(snapshot: Snapshot, unit: Unit) -> Node | None:
    """Returns the `def` or `class` statement of a unit, with its decorators."""
    start = snapshot.stripped(unit.span).start
    return None if unit.kind == "module" else statement_at(root_of(snapshot), start)


def docstring_of(snapshot: Snapshot, unit: Unit) -> Node | None:
    statement = statement_of(snapshot, unit)
    body = definition_of(statement).child_by_field_name("body") if statement else root_of(snapshot)
    return next((first for first in code_children(body)[:1] if is_docstring(first)), None) if body else None


def bound_names(statement: Node) -> dict[str, str]:
    """Returns each name that an import binds, with an import of that name alone."""
    module = statement.child_by_field_name("module_name")
    prefix = f"from {text_of(module)} import " if module else "import "
    bound = {}
    for item in statement.children_by_field_name("name"):
        name = text_of(item.child_by_field_name("alias") or item).partition(".")[0]
        bound[name] = prefix + " ".join(text_of(item).split())
    return bound


def assigned_name(statement: Node) -> str | None:
    first = statement.named_child(0) if statement.type == "expression_statement" else None
    target = first.child_by_field_name("left") if first and first.type == "assignment" else None
    return text_of(target) if target and target.type == "identifier" else None


def module_statements(snapshot: Snapshot) -> list[Node]:
    """Returns the simple statements and definitions of the module's scope, under `if` and `try` too."""
    found = scope_statements(root_of(snapshot))
    return [node for node in found if node.type not in BRANCHES and node.end_byte > node.start_byte]
