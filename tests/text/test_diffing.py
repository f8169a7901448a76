"""Edits between texts."""

from hypothesis import given, settings
from hypothesis import strategies as st

from reflect_lsp.text import Edit, Span, apply_edits
from reflect_lsp.text.spans import collide, minimal_edits, shift, stretch, unified

texts = st.lists(
    st.sampled_from(["a", "bb", " ", "\n", "\r\n", "\r", "é", "😀", "==", "\f"]), max_size=30
).map(lambda parts: "".join(parts).encode())


@settings(derandomize=True, deadline=None, max_examples=300)
@given(texts, texts)
def test_minimal_edits_turn_one_text_into_the_other(before, after):
    edits = minimal_edits(before, after)
    assert not collide(edits)
    assert apply_edits(before, edits) == after
    assert not any(
        before[at - 1 : at + 1] == b"\r\n" for edit in edits for at in (edit.span.start, edit.span.end)
    )


def test_an_edit_holds_only_the_tokens_that_differ():
    assert minimal_edits(b"a\nif x <= 10:\n", b"a\nif x < 10:\n") == (Edit(Span(7, 9), "<"),)


def test_a_span_moves_past_edits_around_it_and_grows_with_those_inside():
    span, before, inside = Span(10, 20), Edit(Span(0, 2), "abcde"), Edit(Span(12, 13), "xyz")
    assert shift(span, [before, Edit(Span(20, 25), "")]) == Span(13, 23)
    assert shift(span, [inside]) is None
    assert stretch(span, [before, inside]) == Span(13, 25)


def test_git_applies_our_diff_to_a_file_with_a_form_feed_and_no_last_line_end(project):
    before, after = b"a = 1\r\n\x0c\r\nb = 2", b"a = 1\r\n\x0c\r\nb = 3"
    project.write("a.py", before)
    project.write("change.diff", unified(before, after, "a.py").encode())
    project.git("apply", "change.diff")
    assert project.read("a.py").encode() == after
