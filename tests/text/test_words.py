"""Finding a name in a text."""

from reflect_lsp.text import Span
from reflect_lsp.text.spans import aliases_in, whole_words


def test_a_name_is_not_found_inside_a_longer_one():
    data = b"fee coffee fees f.fee $fee fe"
    assert whole_words(data, [b"fe", b"fee"]) == [Span(0, 3), Span(18, 21), Span(23, 26), Span(27, 29)]
    assert whole_words(data, [b"fee"], rb"[\w$]") == [Span(0, 3), Span(18, 21)]


def test_an_alias_belongs_to_the_whole_name():
    data = b"import fee as a, coffee as b, fees as c, x.fee  as d"
    assert [data[span.start : span.end] for span in aliases_in(data, b"fee")] == [b"a", b"d"]
