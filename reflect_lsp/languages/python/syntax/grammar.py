"""Decodes and parses Python, and names its grammar's nodes."""

import re
import tokenize
from functools import lru_cache

import tree_sitter_python
from tree_sitter import Language, Node, Parser, Tree

from reflect_lsp.languages.syntax.nodes import tree_of, without_lone_returns
from reflect_lsp.text import Snapshot, UnreadableError
from reflect_lsp.text.diffing import common_ends
from reflect_lsp.text.limits import HOLDS_NUL, check_size

__all__ = ["Node"]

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

_CURE = "save it as UTF-8, or name its encoding in a `# coding:` line"
_INDENT = re.compile(rb"[\r\n]([ \t\f]+)")


# Checking the limits reads the whole text.
@lru_cache(maxsize=24)
def parse(data: bytes) -> Tree:
    """Returns a tree for any text within the limits. It is no syntax check: ruff judges that."""
    check_limits(data)
    return _PARSER.tree_of(data)


def root_of(snapshot: Snapshot) -> Node:
    return parse(snapshot.data).root_node


def decode(raw: bytes) -> tuple[str, str]:
    """Decodes as Python does. Returns the text, and the encoding that writes it back."""
    if b"\0" in raw:
        raise UnreadableError(HOLDS_NUL)
    encoding = "utf-8"
    try:
        encoding, _ = tokenize.detect_encoding(iter(raw.splitlines(keepends=True)).__next__)
        return raw.decode(encoding), encoding
    except LookupError:
        raise UnreadableError(f"declares the unknown encoding {encoding!r}; {_CURE}") from None
    except SyntaxError as error:
        if name := error.msg.partition("unknown encoding: ")[2]:
            raise UnreadableError(f"declares the unknown encoding {name!r}; {_CURE}") from None
        raise UnreadableError(f"is not valid utf-8 at line 1 or 2 ({error.msg}); {_CURE}") from None
    except UnicodeError as error:
        line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UnreadableError(f"is not valid {encoding} at line {line}; {_CURE}") from None


def check_limits(data: bytes) -> None:
    check_size(data)
    if b" " * MAX_INDENT_LEVELS not in data and b"\t" not in data and b"\f" not in data:
        return
    indents = _INDENT.findall(data)
    if len(set(indents)) <= MAX_INDENT_LEVELS:
        return
    levels: list[int] = []
    for width in (len(indent) + 7 * indent.count(b"\t") for indent in indents):
        while levels and levels[-1] >= width:
            levels.pop()
        levels.append(width)
        if len(levels) > MAX_INDENT_LEVELS:
            raise UnreadableError(f"is nested deeper than the limit of {MAX_INDENT_LEVELS} levels")


class Reparser:
    """Parses a text that is mostly the last one, as it is from one save to the next."""

    _last: tuple[bytes, Tree] | None = None

    def tree_of(self, data: bytes) -> Tree:
        """Returns the same tree as a fresh parse does."""
        data = without_lone_returns(data)
        tree = self._last and self._edited(*self._last, data)
        # How the parser gets past an error depends on what it reuses.
        if tree is None or tree.root_node.has_error:
            tree = tree_of(LANGUAGE, data)
        if not tree.root_node.has_error:
            self._last = data, tree
        return tree

    def _edited(self, before: bytes, tree: Tree, after: bytes) -> Tree | None:
        old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
        head, tail = common_ends(old, new)
        if not tail or 2 * (head + tail) <= len(new):
            return None
        start, kept = sum(map(len, new[:head])), sum(map(len, new[len(new) - tail :]))
        points = (head, 0), (len(old) - tail, 0), (len(new) - tail, 0)
        tree = tree.copy()
        tree.edit(start, len(before) - kept, len(after) - kept, *points)
        return Parser(LANGUAGE).parse(after, tree)


_PARSER = Reparser()
