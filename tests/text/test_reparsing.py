"""A tree never depends on what was parsed before it."""

import pytest
from tree_sitter import Parser

from reflect_lsp.languages.python.nodes import LANGUAGE, parse
from reflect_lsp.languages.syntax.nodes import walk

SOURCE = '''\
class Shelf:
    """Holds things."""

    def add(self, item):
        if item:
            self.items.append("é" + item)
        # Counted too.
        return len(self.items)


def empty():
    return (
        Shelf()
    )
'''


def shape(tree):
    return [(node.type, node.byte_range, node.text) for node in walk(tree.root_node)]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("new", ["", "{}{}", "    {}", "#{}", "{}x = 1\n", '"""\n{}', "{}        pass\n"])
def test_an_edit_of_any_line_gives_the_tree_of_a_fresh_parse(new, line_end):
    lines, uncached = SOURCE.splitlines(keepends=True), parse.__wrapped__
    first = uncached(SOURCE.replace("\n", line_end).encode())
    before = shape(first)
    for row, line in enumerate(lines):
        text = "".join([*lines[:row], new.replace("{}", line), *lines[row + 1 :]])
        fresh = Parser(LANGUAGE).parse(text.replace("\n", "\r\n" if line_end == "\r\n" else "\n").encode())
        assert shape(uncached(text.replace("\n", line_end).encode())) == shape(fresh)
    assert shape(first) == before
