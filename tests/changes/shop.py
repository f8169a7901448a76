"""A small application, a change to it, and a model's side of the conversation."""

import re

from tests.changes.samples import write

STOCK = """
def rounded(amount):
    return round(amount, 2)


def in_stock(shelf, name):
    return shelf.get(name, 0)
"""
PRICES = """
from stock import rounded


def price_of(prices, name):
    if name not in prices:
        return 0
    return rounded(prices[name])


def label(name):
    return name.strip().title()
"""
CART = """
from prices import price_of


def total(prices, names):
    return sum(price_of(prices, name) for name in names)
"""
FILES = {"stock.py": STOCK, "prices.py": PRICES, "cart.py": CART}
GUARD = "    if name not in prices:\n        return 0\n"


def edit(project, name, old, new):
    text = project.read(name)
    assert text.count(old) == 1
    write(project, {name: text.replace(old, new).encode()})


def shown(request, kind):
    """The blocks of one kind in a request, by their titles."""
    return {
        title: text
        for title, _, text in re.findall(rf"(?ms)^{kind} ([^\n]*)\n(```+)\n(.*?)\n\2$", request.user)
    }


def asking(*questions):
    return {"findings": [], "lookups": [{"kind": kind, "target": target} for kind, target in questions]}


def answer(project, model, kind, target, *arguments):
    """What the model is told when it asks one question."""
    model.on("critique", asking((kind, target)), {"findings": []})
    asked = len(model.requests)
    run = project.review("--diff", "main", *arguments)
    assert run.json["failures"] == []
    assert len(model.requests) == asked + 2
    return model.requests[-1].messages[-1]["content"]
