"""Units, and what each of them uses."""

import ast
import inspect

import pytest

from reflect_lsp.languages.python.syntax.answers import GRAMMAR
from reflect_lsp.text.snapshot import Snapshot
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
