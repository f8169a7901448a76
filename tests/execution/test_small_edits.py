"""The edits that are tried. Nothing runs here."""

import ast
import inspect
import textwrap

import pytest

from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.languages.python.nodes import header
from reflect_lsp.languages.python.repair.expression_edits import Scope
from reflect_lsp.languages.python.repair.small_edits import small_edits
from reflect_lsp.text import Snapshot


def scope_of(body):
    snapshot = Snapshot.from_text("def f(a, b):\n" + textwrap.indent(body, "    ") + "\n", GRAMMAR)
    return Scope(snapshot, snapshot.units[1])


def results(scope):
    edits = [edit for statement in scope.statements for edit in small_edits(scope, header(statement))]
    return [scope.snapshot.edited([small.edit]).text for small in edits]


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("return a + b", "return a - b"),
        ("return a in b", "return a not in b"),
        ("return a is not b", "return a is b"),
        ("return range(a)", "return range(a + 1)"),
        ("return a[-2]", "return a[-1]"),
        ("return a[:b]", "return a[b:]"),
        ("return a + a", "return a + b"),
        ("return g(a, b)", "return g(b, a)"),
        ("return a + b / 2", "return (a + b) / 2"),
        ("return 2 * a", "return 2 * abs(a)"),
        ("return 2 * int(a + b)", "return 2 * (a + b)"),
        ("return a.startswith(b)", "return a.endswith(b)"),
        ("return a and b", "return a"),
        ("return [x for x in a if b]", "return [x for x in a if x]"),
        ("a.strip()\nreturn a", "a = a.strip()\nreturn a"),
        ("a + b", "return a + b"),
        ("if a:\n    return b", "if not a:\n    return b"),
        ("if a:\n    return b", "if a is not None:\n    return b"),
        ("a.pop()\nreturn a", "return a"),
        ("while a < b:\n    g(a)", "while a < b:\n    g(a)\n    a += 1"),
        ("for x in a:\n    continue", "for x in a:\n    break"),
        ("a -= b", "a //= b"),
        ("a = b", "a += b"),
        ("return a * b + 1", "return a * (b + 1)"),
        ("return g(a, b, c=1)", "return g(a, b)"),
        ("return a.x + a.x.y + a.z", "return a.z + a.x.y + a.z"),
        ("return [x for x in a if x]", "return [x for x in a]"),
        ("return sorted(a)", "return sorted(a, reverse=True)"),
        ("if a:\n    b()\nelse:\n    a()", "a()"),
        ("if a:\n    b()\na()", "if a:\n    b()\n    a()"),
        ("a()\n# Then.\nb()", "b()\n# Then.\na()"),
        ("def g(c):\n    return c + b", "def g(c):\n    return c + a"),
        ("return 'é' + a  # ü", "return a + 'é'  # ü"),
    ],
)
def test_a_slip_is_among_the_edits(wrong, right):
    assert scope_of(right).snapshot.text in results(scope_of(wrong))


def test_edits_of_real_code_change_it_and_nearly_all_parse():
    snapshot = Snapshot.from_text(
        inspect.getsource(textwrap.TextWrapper._wrap_chunks).replace("\n    ", "\n").lstrip(), GRAMMAR
    )
    texts, broken = results(Scope(snapshot, snapshot.units[1])), 0
    for text in texts:
        try:
            ast.parse(text)
        except SyntaxError:
            broken += 1
    assert len(texts) > 500 and snapshot.text not in texts
    assert broken < len(texts) / 50
