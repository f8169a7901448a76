"""What is particular to Python's grammar."""

import re
from functools import lru_cache

import tree_sitter_python
from tree_sitter import Language, Node, Tree

from reflect_lsp.languages.python.syntax.decoding import check_limits
from reflect_lsp.languages.python.syntax.reparsing import Reparser
from reflect_lsp.languages.syntax.fitting import Blocks
from reflect_lsp.text.snapshot import Snapshot

__all__ = ["Node", "Tree"]

LANGUAGE = Language(tree_sitter_python.language())
_PARSER = Reparser(LANGUAGE)
SUFFIXES = (".py", ".pyw")
SOURCES = (*SUFFIXES, ".pyi")

FUNCTION, CLASS, DECORATED = "function_definition", "class_definition", "decorated_definition"
BODIES = frozenset({"module", "block"})
IMPORTS = frozenset({"import_statement", "import_from_statement", "future_import_statement"})
CLAUSES = frozenset({"elif_clause", "else_clause", "except_clause", "finally_clause", "case_clause"})
# Statements that can hold a definition without opening a scope.
BRANCHES = CLAUSES | {f"{word}_statement" for word in ("if", "try", "with", "for", "while", "match")}
BLOCKS = Blocks(
    start=re.compile(rb"(?m)^([ \t]*)(?:def|class|if|for|while|with|try)\b.*:\r?\n\1([ \t]+)\S"),
    opener=re.compile(r"[:(\[{]\s*(#.*)?$"),
    long_string=re.compile(r'""".*?"""|\'\'\'.*?\'\'\'', re.DOTALL),
    usual_step="    ",
)


# Checking the limits reads the whole text.
@lru_cache(maxsize=24)
def parse(data: bytes) -> Tree:
    """A tree for any text within the limits. It is no syntax check: ruff judges that."""
    check_limits(data)
    return _PARSER.tree_of(data)


def root_of(snapshot: Snapshot) -> Node:
    return parse(snapshot.data).root_node
