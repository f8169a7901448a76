"""A small project, and changes to it."""

import difflib

RUN = {"run": True, "sandbox": False}
CART = """\
def total(prices):
    return sum(prices)


def discount(amount):
    if amount >= 100:
        return 10
    return 0
"""
ORDERS = """\
from cart import discount, total


def due(prices):
    return total(prices) - discount(total(prices))
"""
TESTS = """\
from cart import total


def test_total():
    assert total([2, 3]) == 5
"""
STRICT = CART.replace(">= 100", "> 100")
"""No tool and no test sees what is wrong with it."""
SHORT = CART.replace("sum(prices)", "sum(prices[1:])")
"""Only the test does."""
RATED = CART.replace("discount(amount)", "discount(amount, rate)")
"""It breaks the call in orders.py."""

NOISY = "".join(f"def f{number}(items=[]):\n    items.append({number})\n\n\n" for number in range(299))
NOISY += "print(the_worst)\n"
"""It has 300 findings, and the last is the worst."""

TRUE_CLAIM = {
    "path": "cart.py",
    "quote": "amount > 100",
    "message": "An order of exactly 100 loses its discount",
    "witness": "assert discount(100) == 10",
}
FALSE_CLAIM = {
    "path": "cart.py",
    "quote": "sum(prices)",
    "message": "An empty cart has no total",
    "witness": "assert total([]) == 0",
}


def diff(name, old, new):
    """None is a file that does not exist."""
    ends = ("/dev/null" if text is None else f"{side}/{name}" for side, text in (("a", old), ("b", new)))
    return "".join(difflib.unified_diff((old or "").splitlines(True), (new or "").splitlines(True), *ends))


def places(findings):
    return [(finding["path"], finding["range"]["start"]["line"]) for finding in findings]


def verdicts(data):
    return [claim["verdict"] for claim in data["claims"]]
