"""The code that every editor is shown, and what the scripted model says of it."""

import os
import re
import shlex
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.model import claim, revision
from tests.support.programs import require

REPOSITORY = Path(__file__).resolve().parents[2]
SERVER = Path(sys.executable).with_name("reflect-lsp")
PATIENCE = int(os.environ.get("EDITOR_PATIENCE", "90"))
SQUIGGLES = ".squiggly-error, .squiggly-warning, .squiggly-info"

SOUND = """\
def check(age):
    if age < 0:
        print("é😀"); raise ValueError("negative")
"""
FORGOTTEN_RAISE = SOUND.replace("raise ", "")

CART = '''\
"""A cart."""


def total(prices):
    result = 0
    for index in range(len(prices) - 1):
        result += prices[index]
    return result


LIMIT = 10
'''
TOTAL_LINES = (4, 8)
FAULT, MENDED = "len(prices) - 1", "len(prices)"
REVISED_CART = CART.replace(FAULT, MENDED)

STOCK = "def left(held, sold):\n    return held - sold\n"
BROKEN_STOCK = STOCK.replace("-", "+")
STOCK_TEST = "from stock import left\n\n\ndef test_left():\n    assert left(5, 2) == 3\n"

ORDER = "from tax import taxed\n\n\ndef total(net, country):\n    return taxed(net)\n"
TAX = "def taxed(net):\n    return net * 2\n\n\ndef other():\n    return 7\n"
NEW_ORDER = ORDER.replace("taxed(net)", "taxed(net, country)")
NEW_TAX = TAX.replace("(net)", '(net, country="uk")').replace("* 2", '* (2 if country == "uk" else 1)')


@dataclass(frozen=True)
class Sample:
    """A slip that the language's tool sees, and in `total` a fault that only the model does."""

    name: str
    text: str
    slip: str
    spelt: str
    fault: str
    files: dict[str, str]

    @property
    def fixed(self):
        return self.text.replace(self.slip, self.spelt)

    @property
    def refined(self):
        return self.fixed.replace(self.fault, self.mended)

    @property
    def mended(self):
        return self.fault.rstrip("1 -")

    def place(self, quote):
        """The line and column of a quote, from 1."""
        before = self.text[: self.text.index(quote)].split("\n")
        return len(before), len(before[-1]) + 1

    def script(self, model):
        model.flags(claim("total", self.fault, message="The last price is never added"))
        fixes = {True: (self.fault, self.mended), False: (self.slip, self.spelt)}
        model.on("revision", lambda request: revision(fixes["never added" in request.user]))


TYPESCRIPT = Sample(
    "basket.ts",
    """\
export function count(prices: number[]): number {
  return prices.amount;
}

export function total(prices: number[]): number {
  let result = 0;
  for (let index = 0; index < prices.length - 1; index++) {
    result += prices[index];
  }
  return result;
}
""",
    "amount",
    "length",
    "prices.length - 1",
    {"tsconfig.json": '{"compilerOptions": {"strict": true}}'},
)
GO = Sample(
    "basket.go",
    """\
package basket

func Count(prices []int) int {
    return len(things)
}

func total(prices []int) int {
    result := 0
    for index := 0; index < len(prices)-1; index++ {
        result += prices[index]
    }
    return result
}
""",
    "things",
    "prices",
    "len(prices)-1",
    {"go.mod": "module basket\n\ngo 1.21\n"},
)
JAVA = Sample(
    "Basket.java",
    """\
class Basket {
  int count(int[] prices) {
    return prices.length + 1;
  }

  int total(int[] prices) {
    int result = 0;
    for (int index = 0; index < prices.length - 1; index++) {
      result += prices[index];
    }
    return result;
  }
}
""",
    "prices.length + 1",
    "prices.length",
    "prices.length - 1",
    {},
)
TEMPLATE = Sample(
    "basket.tmpl2",
    """\
<h1>{{ basket.titel }}</h1>

{% for index in range(prices|length - 1) %}
  <li>{{ prices[index] }}</li>
{% endfor %}
""",
    "titel",
    "title",
    "prices|length - 1",
    {},
)
"""No editor knows its suffix."""


def script_both_faults(model, sample):
    """For a language with no tool, where the model has to see the slip too."""
    claims = {sample.slip: "The heading is wrong", sample.fault: "The last price is never added"}
    model.on(
        "critique",
        lambda request: {
            "findings": [
                claim(request.symbols[0], quote, message=message)
                for quote, message in claims.items()
                if any(quote in line and not line.startswith("-") for line in request.user.splitlines())
            ]
        },
    )
    fixes = {True: (sample.fault, sample.mended), False: (sample.slip, sample.spelt)}
    model.on("revision", lambda request: revision(fixes["never added" in request.user]))


def write_samples(project):
    for program in ("tsc", "go", "gopls"):
        require(program)
    for sample in (TYPESCRIPT, GO):
        for name, text in {sample.name: sample.text, **sample.files}.items():
            project.write(name, text)


def script_order(project, model):
    """A fix in order.py that needs an edit of tax.py."""
    project.write("tax.py", TAX)
    project.write("order.py", ORDER)
    ignores = claim("total", "return taxed(net)", message="It ignores the country")
    # Once it is committed, a request also shows the line that the fix removes.
    is_there = re.compile(r"\d\| +return taxed\(net\)").search
    model.on("critique", lambda r: {"findings": [ignores] * bool("total" in r.symbols and is_there(r.user))})
    edits = [
        {"quote": "return taxed(net)", "replacement": "return taxed(net, country)"},
        {"path": "tax.py", "quote": "def taxed(net)", "replacement": 'def taxed(net, country="uk")'},
        {"path": "tax.py", "quote": "net * 2", "replacement": 'net * (2 if country == "uk" else 1)'},
    ]
    model.on("revision", revision(edits=edits))


SUMMARY = "Shipping becomes free for large orders, and the basket gets a page of its own."
SHIPPING = '''\
"""What an order costs to send, in cents."""

FREE_FROM = 5000


def shipping(total: int) -> int:
    if total > FREE_FROM:
        return 0
    return 490


def rounded(cents: int) -> int:
    return round(cents, -1)
'''
FREE_TEST = """\
from shipping import shipping


def test_free_from_fifty():
    assert shipping(4999) == 490
    assert shipping(5000) == 0
"""


def write_branch(project, model):
    """Five changed files, with a fault that a test proves, two that only the model sees, and one of a tool's."""
    project.write("README.md", "# A shop\n")
    project.write("shipping.py", "def shipping(total: int) -> int:\n    return 490 if total < 5000 else 0\n")
    project.write(
        "test_shipping.py",
        "from shipping import shipping\n\n\ndef test_small():\n    assert shipping(1) == 490\n",
    )
    project.commit()
    project.git("switch", "--quiet", "--create", "free-shipping")
    project.write("shipping.py", SHIPPING)
    project.write("report.py", "def heading():\n    return SHOP_NAME\n")
    project.write(JAVA.name, JAVA.fixed)
    project.write("basket.html", "<h1>{{ basket.titel }}</h1>\n")
    project.write("Cargo.lock", "version = 3\n")
    project.commit()
    proof = {"path": "test_free.py", "source": FREE_TEST}
    why = "The limit is compared with `>`, so a total of exactly 5000 is charged 490. It was free before."
    faults = {
        "total > FREE_FROM": ("An order of exactly 50.00 pays for shipping", "total >= FREE_FROM"),
        JAVA.fault: ("The last price is never added", JAVA.mended),
        "titel": ("A basket has no such field", "title"),
    }

    def critique(request):
        added = "\n".join(line for line in request.user.splitlines() if not line.startswith("-"))
        found = [
            claim("", quote, message=message) for quote, (message, _) in faults.items() if quote in added
        ]
        more = {"test": proof, "explanation": why, "suggestion": "Compare with `>=`."}
        return {"summary": SUMMARY, "findings": [c | more if "FREE" in c["quote"] else c for c in found]}

    def revise(request):
        return revision(
            *[(quote, new) for quote, (message, new) in faults.items() if message in request.user]
        )

    model.on("critique", critique)
    model.on("revision", revise)


def script_cart(model):
    model.flags(claim("total", FAULT, line=6, message="The last price is never added"))
    model.on("revision", revision((FAULT, MENDED)))


def write_stock(project):
    project.write("stock.py", STOCK)
    project.write("test_stock.py", STOCK_TEST)
    project.commit()


def type_until(press, is_done):
    """Types at a person's pace, with no pause, and gives what it typed."""
    typed = ""
    while not is_done():
        # The server itself gives up after about this long.
        assert len(typed) < 375, "the edit waits for the typing to end"
        press("x")
        typed += "x"
        time.sleep(0.08)
    return typed


def python_without_network(path):
    """Its pip only links the server of this checkout, and notes in the returned file what it was asked for."""
    asked = path.with_name("asked")
    path.write_text(
        f"""#!/bin/sh
for last; do :; done
case "$*" in
  *"-m venv"*) mkdir -p "$last/bin" && cp "$0" "$last/bin/python" ;;
  *"-m pip install"*) test -e "$last" && echo "$last" > {shlex.quote(str(asked))} &&
    ln -s {shlex.quote(str(SERVER))} "$(dirname "$0")" ;;
  *) exec {shlex.quote(sys.executable)} "$@" ;;
esac
"""
    )
    path.chmod(0o755)
    return asked


def until(look, holds=bool, pause=0.05):
    """What `look` returns, once that `holds`. The time limit only ends a test that has failed."""
    deadline = time.monotonic() + PATIENCE
    while not holds(seen := look()):
        assert time.monotonic() < deadline, f"still {seen!r}"
        time.sleep(pause)
    return seen


def until_equal(look, expected):
    until(look, lambda seen: seen == expected)


def documented(page, opening):
    """The code block of a page under docs/ that starts with these words, so that the page cannot go stale."""
    blocks = (REPOSITORY / "docs" / page).read_text().split("```")[1::2]
    (block,) = [text for text in (block.split("\n", 1)[1] for block in blocks) if text.startswith(opening)]
    return block
