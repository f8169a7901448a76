import pytest

from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.text import Masker, Patch, Snapshot, title_of
from reflect_lsp.text.spans import minimal_edits


def titled(before, after):
    patch = Patch.of(Snapshot.from_text(before, GRAMMAR), minimal_edits(before.encode(), after.encode()))
    return title_of(patch, Masker(before).hide)


@pytest.mark.parametrize(
    ("before", "after", "title"),
    [
        ("x = a < b\n", "x = a <= b\n", "Replace `<` with `<=`"),
        ("x = len(a) - 1\n", "x = len(a)\n", "Remove `- 1`"),
        ("x = abs(a)\n", "x = a\n", "Change to `x = a`"),
        ("if p < 1 and p > 9:\n    f()\n", "if not 1 <= p <= 9:\n    f()\n", "Change to `not 1 <= p <= 9`"),
        (
            "import a\n\nx = t.utcnow()\n",
            "import a\nimport z\n\nx = t.now(z.utc)\n",
            "Change to `x = t.now(z.utc)`",
        ),
        ("f()\n", "if a:\n    g()\nf()\n", "Add `if a: g()`"),
        ("f()\ng()\n", "f()\n", "Remove `g()`"),
        ("pay()\ncheck()\nlog()\n", "check()\nlog()\npay()\n", "Move `pay()`"),
        ("if a:\n    f()\n    g()\n", "if a:\n    f()\ng()\n", "Change the indentation of `g()`"),
        ("f()\n", "import a\nf()\n", "Add `import a`"),
    ],
)
def test_a_title_names_whole_pieces_of_code(before, after, title):
    assert titled(before, after) == title


def test_a_title_that_is_cut_short_shows_no_part_of_a_credential():
    line = 'connect(host, port, api_key="sk-live-0123456789abcdefghij", retries=3)\n'
    title = titled("f()\n" + line, "f()\n")
    assert title.startswith("Remove `connect(") and "sk-live" not in title
