"""From a quote to a span."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.text import Snapshot
from reflect_lsp.text.anchoring import anchor, find_quote
from tests.support.projects import dedented

SNAPSHOT = Snapshot.from_text(
    dedented("""
    def total(items, é="😀"):
        # len(items) - 1 is the last index
        result = 0
        for i in range(len(items) - 1):
            result += items[i]
        if not result:
            result += items[i]
        return result

    def other():
        return elsewhere
    """),
    GRAMMAR,
)
TOTAL = SNAPSHOT.units[1]


def spot_of(quote, line):
    places = find_quote(SNAPSHOT, TOTAL.pieces, quote)
    return anchor(SNAPSHOT, TOTAL, places, line) if places else None


def found(quote, line=None):
    spot = spot_of(quote, line)
    return spot and (
        SNAPSHOT.slice(spot.span),
        spot.node,
        SNAPSHOT.lines.line_of(spot.span.start) + 1,
        spot.ambiguous,
    )


@pytest.mark.parametrize(
    "quote",
    [
        "len(items) - 1",
        "len( items )-1",
        "len(items)\n  - 1",
        "`len(items) - 1`",
        "```python\nlen(items) - 1\n```",
        "4|len(items) - 1",
        "4: len(items) - 1",
        "items) - 1",
    ],
)
def test_a_quote_snaps_to_the_smallest_node_in_code_whatever_its_line_says(quote):
    assert found(quote, line=24) == ("len(items) - 1", "binary_operator", 4, False)


def test_a_quote_over_statements_snaps_to_that_run_of_them():
    text, node, line, _ = found("3|    result = 0\n4|    for i in")
    assert (node, line) == ("block", 3)
    assert text.endswith("- 1):\n        result += items[i]")


@pytest.mark.parametrize("quote", ["elsewhere", "len(items) - 2", "", "  ", "esul", "tota"])
def test_a_quote_that_is_not_in_the_unit_is_not_anchored(quote):
    assert found(quote) is None


@pytest.mark.parametrize(
    ("line", "expected"), [(5, (5, False)), (7, (7, False)), (27, (7, True)), (None, (5, True))]
)
def test_the_line_breaks_a_tie_and_an_open_tie_is_marked(line, expected):
    assert found("result += items[i]", line)[2:] == expected


@settings(derandomize=True, deadline=None)
@given(
    st.one_of(
        st.text(), st.builds(lambda a, b: SNAPSHOT.text[a : a + b], st.integers(0, 230), st.integers(0, 99))
    ),
    st.integers(),
)
def test_any_quote_is_dropped_or_lands_inside_the_unit_between_characters(quote, line):
    if spot := spot_of(quote, line):
        assert TOTAL.span.contains(spot.span)
        assert SNAPSHOT.data[spot.span.start : spot.span.end].decode()
