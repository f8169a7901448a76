"""Parsing a text that is mostly the last one, as it is from one save to the next."""

from tree_sitter import Language, Parser, Tree

from reflect_lsp.languages.syntax.nodes import tree_of, without_lone_returns
from reflect_lsp.text.diffing import common_ends


class Reparser:
    def __init__(self, language: Language) -> None:
        self._language = language
        self._last: tuple[bytes, Tree] | None = None

    def tree_of(self, data: bytes) -> Tree:
        """The same tree as a fresh parse gives."""
        data = without_lone_returns(data)
        tree = self._last and self._edited(*self._last, data)
        # How the parser gets past an error depends on what it reuses.
        if tree is None or tree.root_node.has_error:
            tree = tree_of(self._language, data)
        if not tree.root_node.has_error:
            self._last = data, tree
        return tree

    def _edited(self, before: bytes, tree: Tree, after: bytes) -> Tree | None:
        old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
        head, tail = common_ends(old, new)
        if 2 * (head + tail) <= len(new):
            return None
        start, kept = sum(map(len, new[:head])), sum(map(len, new[len(new) - tail :]))
        old_end, new_end = len(before) - kept, len(after) - kept
        points = _point(after, start), _point(before, old_end), _point(after, new_end)
        tree = tree.copy()
        tree.edit(start, old_end, new_end, *points)
        return Parser(self._language).parse(after, tree)


def _point(data: bytes, offset: int) -> tuple[int, int]:
    return data.count(b"\n", 0, offset), offset - data.rfind(b"\n", 0, offset) - 1
