"""Units, and what each of them uses."""

import ast
import inspect

import pytest

from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.text import Snapshot, Span
from tests.support.projects import dedented

SOURCE = dedented('''
    """A shop."""
    import math
    from decimal import Decimal as D, getcontext

    TAX = 0.2  # of the net price


    @cached
    def gross(net: float) -> float:
        """With tax."""
        def inner(): ...
        return math.ceil(net * (1 + TAX))


    class Cart(Base):
        limit = 10

        def __init__(self, items): self.items = items

        def total(self):
            return D(gross(self.count()))

        def count(self): ...

        currency = "EUR"


    if TAX:
        def rate(): return TAX
    else:
        rate = None
''')


def unit(snapshot, symbol):
    return next(unit for unit in snapshot.units if unit.symbol == symbol)


def test_a_unit_holds_its_own_statements_and_no_others():
    snapshot = Snapshot.from_text(SOURCE, GRAMMAR)
    assert [u.symbol for u in snapshot.units] == [
        "<module>",
        "gross",
        "Cart",
        "Cart.__init__",
        "Cart.total",
        "Cart.count",
        "rate",
    ]
    assert unit(snapshot, "gross").text.startswith("@cached\ndef gross")
    assert unit(snapshot, "Cart").text == 'class Cart(Base):\n    limit = 10\n    currency = "EUR"'
    assert unit(snapshot, "<module>").text.endswith(
        "TAX = 0.2  # of the net price\nif TAX:\nelse:\n    rate = None"
    )
    assert snapshot.unit_at(SOURCE.index("currency")).symbol == "Cart"


@pytest.mark.parametrize("module", [ast, inspect, pytest.MonkeyPatch])
def test_every_statement_of_real_code_is_in_exactly_one_unit(module):
    text = inspect.getsource(inspect.getmodule(module))
    snapshot = Snapshot.from_text(text, GRAMMAR)
    owners = [row + 1 for u in snapshot.units for piece in u.pieces for row in snapshot.lines.covered(piece)]
    assert len(owners) == len(set(owners))
    assert {node.lineno for node in ast.walk(ast.parse(text)) if isinstance(node, ast.stmt)} <= set(owners)


def test_moving_a_function_changes_no_units_text():
    start, end = SOURCE.index("@cached"), SOURCE.index("class Cart")
    moved = SOURCE[:start] + SOURCE[end:] + "\n" + SOURCE[start:end].rstrip()
    assert {u.identity for u in Snapshot.from_text(moved, GRAMMAR).units} == {
        u.identity for u in Snapshot.from_text(SOURCE, GRAMMAR).units
    }


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_offsets_map_into_a_unit_and_back(newline):
    snapshot = Snapshot.from_text(SOURCE.replace("\n", newline), GRAMMAR)
    cart, offset = unit(snapshot, "Cart"), snapshot.data.index(b"EUR")
    assert cart.text[cart.relative(offset) :].startswith("EUR")
    assert cart.absolute(cart.relative(offset)) == offset


def test_the_context_is_what_a_unit_uses():
    snapshot = Snapshot.from_text(SOURCE, GRAMMAR)
    assert snapshot.syntax.uses(unit(snapshot, "gross")) == ["TAX = 0.2", "import math"]
    assert snapshot.syntax.uses(unit(snapshot, "Cart.total")) == [
        "class Cart(Base)",
        "@cached def gross(net: float) -> float",
        "def Cart.count(self)",
        "from decimal import Decimal as D",
    ]


def test_a_very_long_sum_overflows_nothing():
    snapshot = Snapshot.from_text("def f(a):\n    return " + " + ".join(["a"] * 5000) + "\n", GRAMMAR)
    assert snapshot.syntax.uses(snapshot.units[1]) == []


def test_statements_know_their_kind_and_whether_they_can_run():
    text = dedented("""
        def f(a):
            "Doc."
            try:
                import b
            except OSError:
                pass
            if False:
                c, d = a
            else:
                raise NotImplementedError
            return
            ...
    """)
    snapshot = Snapshot.from_text(text, GRAMMAR)
    found = snapshot.syntax.statements_in(snapshot.span)
    assert [(snapshot.slice(s.head), s.kind, s.is_unreachable) for s in found] == [
        ("def f(a):", "definition", False),
        ('"Doc."', "docstring", False),
        ("try:", "other", False),
        ("import b", "import", False),
        ("except OSError:", "other", False),
        ("pass", "other", False),
        ("if False:", "other", False),
        ("c, d = a", "other", True),
        ("else:", "other", False),
        ("raise NotImplementedError", "stub", False),
        ("return", "other", False),
        ("...", "stub", True),
    ]
    assert [s.binds for s in found if s.binds] == [{"c", "d"}]


@pytest.mark.parametrize(
    ("body", "does_nothing"),
    [("pass", True), ("return 0", True), ("raise ValueError(a)", True), ("return a", False), ("g()", False)],
)
def test_a_function_that_only_gives_up_or_returns_a_constant_does_nothing(body, does_nothing):
    snapshot = Snapshot.from_text(f'def f(a):\n    """Doc."""\n    {body}\n', GRAMMAR)
    assert [f.does_nothing for f in snapshot.syntax.functions_in(snapshot.span)] == [does_nothing]


def test_a_comment_belongs_to_the_run_of_statements_that_it_is_quoted_with():
    snapshot = Snapshot.from_text("def f():\n    # Why.\n    a = 1\n    b = 2\n", GRAMMAR)
    quoted = Span(snapshot.data.index(b"#"), snapshot.data.index(b" = 1"))
    assert snapshot.slice(snapshot.syntax.statements_over(quoted)) == "# Why.\n    a = 1"


def test_only_an_import_gives_a_name_an_alias():
    text = "from a import E as F\ntry:\n    F()\nexcept E as error:\n    print(error)\n"
    snapshot = Snapshot.from_text(text, GRAMMAR)
    assert list(map(snapshot.slice, snapshot.syntax.sites_of("E"))) == ["F", "E"]
