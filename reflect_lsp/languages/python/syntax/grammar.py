"""What is particular to Python's grammar."""

import re
from functools import lru_cache

import tree_sitter_python
from tree_sitter import Language, Node, Parser, Tree

from reflect_lsp.languages.python.syntax.decoding import check_limits
from reflect_lsp.text.snapshot import Snapshot

__all__ = ["Node", "Tree"]

LANGUAGE = Language(tree_sitter_python.language())
SUFFIXES = (".py", ".pyw")
SOURCES = (*SUFFIXES, ".pyi")

FUNCTION, CLASS, DECORATED = "function_definition", "class_definition", "decorated_definition"
BODIES = frozenset({"module", "block"})
IMPORTS = frozenset({"import_statement", "import_from_statement", "future_import_statement"})
CLAUSES = frozenset({"elif_clause", "else_clause", "except_clause", "finally_clause", "case_clause"})
# Statements that can hold a definition without opening a scope.
BRANCHES = CLAUSES | {f"{word}_statement" for word in ("if", "try", "with", "for", "while", "match")}

_LONE_CR = re.compile(rb"\r(?!\n)")


# A tree is some thirty times its text, so a batch keeps only the latest.
@lru_cache(maxsize=24)
def parse(data: bytes) -> Tree:
    """A tree for any text within the limits. It is no syntax check: ruff judges that."""
    check_limits(data)
    # A parser is not thread-safe, and costs little to make.
    return Parser(LANGUAGE).parse(_LONE_CR.sub(b"\n", data) if b"\r" in data else data)


def root_of(snapshot: Snapshot) -> Node:
    return parse(snapshot.data).root_node
