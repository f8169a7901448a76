"""Units, tokens and imports, which two query files decide for each language."""

from pathlib import Path

import pytest

from reflect_lsp.app.languages import grammar_named
from reflect_lsp.settings import known_for
from reflect_lsp.text import Edit, Snapshot, Span
from reflect_lsp.text.anchoring import anchor, find_quote
from tests.support.projects import dedented


def snapshot(name, text):
    return Snapshot.from_text(dedented(text), grammar_named(known_for(Path(name)).name), Path(name))


def check_units(name, marked):
    """Each line ends in the symbol of the unit that it belongs to, and `?` if a model has nothing to judge."""
    code, marks = zip(*(line.partition(" « ")[::2] for line in dedented(marked).splitlines()), strict=True)
    for newline in ("\n", "\r\n"):
        found = Snapshot.from_text(newline.join(code), snapshot(name, "").grammar, Path(name))
        owners = [
            (row, unit.symbol + "?" * unit.trivial) for unit in found.units for row in found.rows_of(unit)
        ]
        assert sorted(owners) == [(row, mark) for row, mark in enumerate(marks) if mark]


def test_the_units_of_typescript():
    check_units(
        "a.ts",
        """
        import { a } from "a"; « <module>?

        /** Documented. */ « Cart
        @injectable() « Cart
        export default abstract class Cart<T> extends Base { « Cart
          items = [<T>a]; « Cart
          // Cached. « Cart.total
          @memo « Cart.total
          get total() { return 1; } « Cart.total
          add = async (item: T) => { « Cart.add
            function inner() {} « Cart.add
          }; « Cart.add
          abstract clear(): void; « Cart.clear?
        } « Cart
        export function parse(text: string): number; « parse?
        export function parse(text: unknown) { return 1; } « parse
        export const half = (n: number) => n / 2; « half
        const Row = memo(function (props) {}); « Row
        export const api = { « api?
          get(id) {}, « api.get
          "put-all": () => {}, « api.put_all
        } satisfies Api; « api?
        namespace Tax { « Tax?
          export function rate() {} « Tax.rate
        } « Tax?
        interface Shape { « Shape?
          area(): number; « Shape.area?
        } « Shape?
        class Small { size() {} } « Small
        """,
    )


def test_the_units_of_javascript_and_its_tests():
    check_units(
        "a.test.jsx",
        """
        const limits = { most: 3 }, other = () => 1; « <module>
        (function () { « <module>
          function hidden() { return <p>a</p>; } « hidden
        })(); « <module>
        module.exports.load = function () {}; « load
        Cart.prototype.total = function () {}; « Cart.total
        export default () => {}; « default
        app.get("/cart/:id", (request) => {}); « app_get_cart_id
        describe("Cart", () => { « describe_Cart
          beforeEach(() => reset()); « describe_Cart
          it("adds 1.5", async () => { « describe_Cart.it_adds_1_5
          }); « describe_Cart.it_adds_1_5
          test.each([1])("takes %d", (n) => {}); « describe_Cart.test_takes_d
        }); « describe_Cart
        """,
    )


def test_the_units_of_go():
    check_units(
        "a.go",
        """
        package shop « <module>

        const limit = 3 « <module>

        // Cart holds items. « Cart
        type Cart[T any] struct { « Cart
        \titems []T « Cart
        } « Cart
        type ( « <module>
        \tPricer interface { « Pricer?
        \t\tPrice() int « Pricer.Price?
        \t} « Pricer?
        \tCents = int « Cents?
        ) « <module>
        // Total adds up. « Cart.Total
        func (c *Cart[T]) Total() int { return 0 } « Cart.Total
        func (Money) String() string { return "" } « Money.String
        var half = func(n int) int { return n / 2 } « half
        func init() {} « init
        """,
    )


@pytest.mark.parametrize(
    ("name", "one", "same", "other"),
    [
        (
            "a.ts",
            "f(x => (a + b) * .50, {'k': 'it\\'s'})",
            'f(\n  (x) => ((a + b) * 0.5), // why\n  { k: "it\'s" },\n);',
            "f(x => a + b * .50, {'k': 'it\\'s'})",
        ),
        ("a.tsx", "<p a='b'>x y</p>", '<p a="b">\n  x\n  y\n</p>;', "<p a={b}>x y</p>"),
        ("a.go", "var a = T{1,2}", "var a = T{\n\t1,\n\t2,\n}", "var a = T{2, 1}"),
    ],
)
def test_tokens_outlast_a_formatter_and_no_edit(name, one, same, other):
    first, second, third = (
        s.syntax.tokens(s.span) for s in (snapshot(name, text) for text in (one, same, other))
    )
    assert first == second != third


def test_all_code_is_in_one_statement_and_dead_code_is_known():
    found = snapshot(
        "a.js",
        "function f() {\n  later(() => {\n    a();\n  }, 9);\n  if (b) { return; } else { c(); }\n  return;\n  d();\n}",
    )
    statements = [(found.slice(s.head), s.is_unreachable) for s in found.syntax.statements_in(found.span)]
    assert statements == [
        ("function f() {", False),
        ("later(() => {", False),
        ("a();", False),
        ("9);", False),
        ("if (b) {", False),
        ("return;", False),
        ("else {", False),
        ("c();", False),
        ("return;", False),
        ("d();", True),
    ]


@pytest.mark.parametrize(
    ("name", "before", "added", "after"),
    [
        (
            "a.ts",
            "import { a } from 'x'\n\nold(a)\n",
            ['import { a, b } from "x";'],
            "import { a } from 'x'\nimport { b } from 'x'\n\nnew1(a)\n",
        ),
        (
            "a.ts",
            '"use client";\n/** Doc. */\nfunction f() { old(); }\n',
            ["import b from 'y'"],
            '"use client";\nimport b from "y";\n\n/** Doc. */\nfunction f() { new1(); }\n',
        ),
        (
            "a.go",
            "package a\n\nvar v = old()\n",
            ['import "math"'],
            'package a\n\nimport "math"\n\nvar v = new1()\n',
        ),
        (
            "a.go",
            'package a\n\nimport (\n\t"fmt"\n\t"old"\n\n\t"b.org/c"\n)\n\nvar v = old.F(fmt.X, c.Y)\n',
            ['"math"', 'import "fmt"', 'import "a.org/d"'],
            'package a\n\nimport (\n\t"fmt"\n\t"math"\n\n\t"a.org/d"\n\t"b.org/c"\n)\n\nvar v = new1.F(fmt.X, c.Y)\n',
        ),
    ],
)
def test_imports_are_added_in_the_files_style_and_go_loses_the_unused(name, before, added, after):
    found, at = snapshot(name, before), before.rindex("old")
    assert all(map(found.grammar.is_import, added)) and not found.grammar.is_import(f"{added[0]}; run()")
    assert found.edited(found.syntax.with_imports([Edit(Span(at, at + 3), "new1")], added)).text == after


@pytest.mark.parametrize(("name", "step"), [("a.ts", "  "), ("a.go", "\t")])
def test_a_replacement_is_indented_as_the_file_is(name, step):
    text = f"{'func' if name == 'a.go' else 'function'} f() {{\r\n{step}use(a)\r\n}}\r\n"
    found = Snapshot.from_text(text, snapshot(name, "").grammar, Path(name))
    at = text.index("use")
    edit = found.syntax.fitted(Span(at, at + 6), "use(a)", "if (a) {\n    use(a)\n}")
    assert found.edited([edit]).text.split("\r\n")[1:4] == [
        f"{step}if (a) {{",
        f"{step * 2}use(a)",
        f"{step}}}",
    ]


@pytest.mark.parametrize(("name", "opening"), [("a.ts", "const a = "), ("a.go", "package a\nvar a = ")])
def test_deep_and_broken_code_has_units(name, opening):
    for rest in ("1 + " * 3000 + "1", "(" * 2000 + "1" + ")" * 2000, "f(func( {\n}}} class"):
        found = snapshot(name, opening + rest)
        assert found.units[0].text == found.text
        assert found.syntax.tokens(found.head_at(Span(len(opening), len(opening) + 1)))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.ts", "function f() {\n  a()\n  // Why.\n  b()\n}\n"),
        ("a.go", "func f() {\n  a()\n  // Why.\n  b()\n}\n"),
    ],
)
def test_a_quote_that_starts_at_a_comment_is_anchored_on_the_statement_below(name, text):
    """That statement decides the finding's id, and what its dismissal hides."""
    found = snapshot(name, text)
    spot = anchor(found, found.units[1], find_quote(found, found.units[1].pieces, "// Why.\nb()"), None)
    assert found.slice(found.head_at(spot.span)) == "b()"


def test_an_import_that_only_a_type_checker_sees_may_be_repeated_at_the_top():
    text = "import os\nfrom a import b\nif TYPE_CHECKING:\n    from shop import Cart\n    LIMIT = 1\n"
    assert snapshot("a.py", text).syntax.module_names() == {"<module>", "b", "LIMIT"}
