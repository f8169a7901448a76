"""Walking a part of a tree."""

import itertools

from reflect_lsp.languages.python.nodes import parse
from reflect_lsp.languages.syntax.nodes import walk
from reflect_lsp.text import Span


def test_a_walk_of_a_span_meets_just_the_nodes_that_overlap_it_among_many_siblings():
    data = b"a = 1\n# note\n\n" * 20 + b"f(" + b"x, " * 40 + b"\ndef (:\nb = [1, 2\n"
    root = parse(data).root_node
    every = list(walk(root))
    for start, length in itertools.product(range(len(data)), (0, 1, 9, 200)):
        span = Span(start, start + length)
        overlapping = [node for node in every if node.start_byte < span.end and span.start < node.end_byte]
        assert list(walk(root, span)) == overlapping, span
