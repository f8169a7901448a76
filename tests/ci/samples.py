"""Code with known faults, and a short way to say what a review found."""

OLD_BUG = "def old(items=[]):\n    items.append(1)\n    return items\n"
NEW_BUG = "def new(seen={}):\n    seen[1] = 2\n    return seen\n"
MUTABLE = "mutable-default"
PRICES = "def price(item):\n    return len(item)\n"
PRICES_WITH_TAX = "def price(item, tax):\n    return len(item) * tax\n"
CALLER = "from prices import price\n\n\ndef total():\n    return price('a')\n"
TOTAL = """\
def total(items):
    count = len(items) - 1
    result = 0
    for index in range(count):
        result += items[index]
    return result
"""


def found(run):
    assert not run.json["failures"], run.err
    return [(finding["path"], finding["symbol"], finding["rule"]) for finding in run.json["findings"]]


def notes(run):
    return "\n".join(run.json["notes"])
