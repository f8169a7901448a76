import pytest

from reflect_lsp.fix.verifier import title_of
from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.text import Snapshot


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
    assert title_of(Snapshot.from_text(before, GRAMMAR), Snapshot.from_text(after, GRAMMAR)) == title
