"""One small shop in each language, and a change to it that brings in a slip and a logic bug."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shop:
    language: str
    files: dict
    cart: str
    """The name of the file that the change edits."""
    symbol: str
    right: str
    wrong: str
    caller: str
    """A line of another file, which uses `symbol`."""

    def write(self, project):
        for name, text in self.files.items():
            project.write(name, text.encode())

    def changed(self, project):
        """Commits the shop, and brings in the logic bug."""
        self.write(project)
        project.commit()
        self.edit(project, self.right, self.wrong)

    def edit(self, project, old, new, name=None):
        text = project.read(name or self.cart)
        assert old in text
        project.write(name or self.cart, text.replace(old, new).encode())


TYPESCRIPT = Shop(
    "typescript",
    {
        "tsconfig.json": '{\n  // Strictly.\n  "compilerOptions": {"strict": true, "module": "nodenext",},\n}\n',
        "web/cart.ts": """\
export class Cart {
  constructor(private prices: number[]) {}

  /** The sum of all prices. */
  total(): number {
    const note = "é😀";
    let sum = note.length * 0;
    for (let i = 0; i < this.prices.length; i++) {
      sum += this.prices[i];
    }
    return sum;
  }
}

export const label = (name: string) => "é😀" + name.trim();
""",
        "web/page.ts": """\
import { Cart, label } from "./cart.js";

export function render(cart: Cart) {
  return `${label("Total")}: ${cart.total()}`;
}
""",
    },
    "web/cart.ts",
    "Cart.total",
    "i < this.prices.length;",
    "i < this.prices.length - 1;",
    "${cart.total()}",
)

GO = Shop(
    "go",
    {
        "go.mod": "module example.com/shop\n\ngo 1.22\n",
        "cart/cart.go": """\
package cart\x20

type Cart struct {
\tPrices []int
}

// Total is the sum of all prices.
func (c *Cart) Total() int {
\tsum := 0
\tfor i := 0; i < len(c.Prices); i++ {
\t\tsum += c.Prices[i]
\t}
\treturn sum
}

func Label(name string) string { return "é😀" + name }
""",
        "page/page.go": """\
package page

import "example.com/shop/cart"

func Render(c *cart.Cart) (string, int) {
\treturn cart.Label("Total"), c.Total()
}
""",
    },
    "cart/cart.go",
    "Cart.Total",
    "i < len(c.Prices);",
    "i < len(c.Prices)-1;",
    "c.Total()",
)
SHOPS = [TYPESCRIPT, GO]
DIFF = ("--diff", "HEAD")


def by_language(shop):
    return shop.language


def flagged(project, finding):
    """The text under a finding of one line."""
    start, end = finding["range"]["start"], finding["range"]["end"]
    return project.read(finding["path"]).splitlines()[start["line"] - 1][
        start["column"] - 1 : end["column"] - 1
    ]


def program(folder, name, script):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path
