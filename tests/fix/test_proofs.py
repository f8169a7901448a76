"""A reproduced finding's witness becomes one of the project's tests."""

import asyncio
import subprocess
import sys

import pytest

import reflect_lsp
from reflect_lsp.app.project import Project
from reflect_lsp.findings import Declined, Finding
from reflect_lsp.fix.proofs import proof_of
from reflect_lsp.store.writing import write_sources
from reflect_lsp.text import Span
from tests.support.model import claim
from tests.support.projects import dedented

CART = """\
from decimal import Decimal

API_KEY = "sk-live-0123456789abcdefghij"
LIMIT = Decimal(10)


def total(prices):
    return sum(prices[1:])
"""
WITNESS = "assert total([2, 3]) == 5"
NAME = "test_total_skips_first_price"
PYTEST = "from shop.cart import total\n\n\ndef test_empty():\n    assert total([]) == 0\n"
UNITTEST = """\
import unittest

from shop import cart


class CartTest(unittest.TestCase):
\tdef test_empty(self):
\t\tself.assertEqual(cart.total([]), 0)


if __name__ == "__main__":
\tunittest.main()
"""
RUN = {"run": True, "sandbox": False, "python": sys.executable}


@pytest.fixture
def shop(project):
    project.write("pyproject.toml", '[tool.pytest.ini_options]\naddopts = "--disable-plugin-autoload"\n')
    project.write("src/shop/__init__.py", "")
    project.write("src/shop/cart.py", CART)
    return project


def keep(shop, witness=WITNESS, settings=None, **fields):
    """The path and the text that were written, or the reason why not."""

    async def work():
        async with Project(shop.root, settings) as project:
            context = await project.context()
            snapshot = context.head.snapshot(shop.root / "src/shop/cart.py")
            start = snapshot.data.index(b"return")
            about = (
                "model",
                "model",
                "logic",
                "logic",
                "major",
                "reproduced",
                "`total` skips the first price, so",
            )
            more = {"method": "opinion", "witness": witness, **fields}
            return await proof_of(context, Finding(snapshot, Span(start, start + 6), *about, **more))

    proof = asyncio.run(work())
    if isinstance(proof, Declined):
        return proof.reason
    write_sources(patch := proof.patch)
    name = patch.files[0].before.path.relative_to(shop.root).as_posix()
    return name, shop.read(name)


def test_it_joins_the_modules_tests_with_the_imports_it_needs_and_only_once(shop):
    shop.write("tests/test_cart.py", PYTEST.rstrip())
    witness = "import math\nprices = [Decimal(2), LIMIT]  # two\nassert math.isclose(total(prices), 12)"
    assert keep(shop, witness)[1] == dedented(f"""
        from shop.cart import total
        import math
        from decimal import Decimal
        from shop.cart import LIMIT


        def test_empty():
            assert total([]) == 0


        def {NAME}():
            prices = [Decimal(2), LIMIT]  # two
            assert math.isclose(total(prices), 12)
        """)
    assert keep(shop, witness) == f"tests/test_cart.py holds it already, as {NAME}"
    assert f"def {NAME}_2():" in keep(shop)[1]


def test_in_a_test_case_it_is_a_method_with_the_files_indentation_and_line_ends(shop):
    shop.write("tests/test_cart.py", UNITTEST.replace("\n", "\r\n").encode("utf-8-sig"))
    witness = 'text = """a\n  b"""\nfor n in [2]:\n    assert total([n, len(text)]) == 7'
    method = f'\n\tdef {NAME}(self):\n\t\ttext = """a\n  b"""\n\t\tfor n in [2]:\n'
    method += "\t\t\tself.assertEqual(total([n, len(text)]), 7)\n"
    expected = UNITTEST.replace(", 0)\n", f", 0)\n{method}").replace(
        "cart\n", "cart\nfrom shop.cart import total\n"
    )
    assert keep(shop, witness, RUN)[1] == "\ufeff" + expected.replace("\n", "\r\n")
    assert "holds it already" in keep(shop, witness)


def test_each_kind_of_assert_becomes_its_method_and_late_imports_stay_in_place(shop):
    shop.write("tests/test_cart.py", UNITTEST)
    witness = "assert (\n  total([]) is not None\n), 'why'\nimport os\nassert 2 in [total([2]), os.sep]"
    lines = [
        "self.assertTrue(total([]) is not None, 'why')",
        "import os",
        "self.assertIn(2, [total([2]), os.sep])",
    ]
    assert "".join(f"\t\t{line}\n" for line in lines) in keep(shop, witness)[1]


@pytest.mark.parametrize(
    ("others", "path", "line"),
    [
        ({}, "tests/test_cart.py", f"def {NAME}():"),
        (
            {"testing/unit/tax_test.py": "def test_a():\n  pass\n"},
            "testing/unit/cart_test.py",
            "\n  assert total",
        ),
        ({"tests/test_tax.py": UNITTEST}, "tests/test_cart.py", "class TestTotal(unittest.TestCase):\n\tdef"),
        (
            {"tests/test_cart.py": "import golf.cart\n"},
            "tests/test_shop_cart.py",
            "from shop.cart import total",
        ),
        ({"src/shop/tests.py": ""}, "src/shop/tests.py", "from shop.cart import total\n\n\ndef"),
        (
            {"tests/test_cart.py": "import shop\ntotal = 1\n"},
            "tests/test_cart.py",
            "    from shop.cart import total",
        ),
    ],
)
def test_its_place_and_form_follow_the_other_tests(shop, others, path, line):
    for name, text in others.items():
        shop.write(name, text)
    written, text = keep(shop)
    assert written == path and line in text
    assert "holds it already" in keep(shop)


@pytest.mark.parametrize(
    ("witness", "reason"),
    [
        ('assert total([1, 2]) == len("<masked-1>")', "holds a credential"),
        ('assert total([1, 2]) == len("sk-live-0123456789abcdefghij")', "holds a credential"),
        ("n = 0\ndef bump():\n    global n\n    n += 1\nbump()\nassert total([n]) == 1", "uses `global`"),
        ("from math import *\nassert total([pi]) == pi", "cannot be made a test"),
        (None, "with a witness"),
    ],
)
def test_what_cannot_be_a_test_is_declined(shop, witness, reason):
    assert reason in keep(shop, witness)
    assert not (shop.root / "tests").exists()


def test_a_test_file_that_does_not_parse_is_named(shop):
    shop.write("tests/test_cart.py", "import shop\ndef test(:\n")
    assert "(test_cart.py, line 2)" in keep(shop)


def test_a_test_that_would_fail_for_another_reason_is_not_written(shop):
    shop.write("tests/test_tax.py", PYTEST)
    witness = "import pickle\nassert 'LIMIT' in globals() or 1 / 0\n" + WITNESS
    assert "does not fail in the same way (ZeroDivisionError" in keep(shop, witness, RUN)
    assert not (shop.root / "tests/test_cart.py").exists()
    assert (
        "asyncio.run(scenario())" in keep(shop, f"import asyncio\nawait asyncio.sleep(0)\n{WITNESS}", RUN)[1]
    )


def test_the_flag_keeps_a_models_witness_and_its_test_file_as_tests_that_pass_once_fixed(shop, model):
    last = "\n\ndef last(prices):\n    return prices[len(prices)]\n"
    shop.write("src/shop/cart.py", CART + last)
    test = {
        "path": "tests/test_last.py",
        "source": "from shop.cart import last\n\n\ndef test_it():\n    last([1])\n",
    }
    model.flags(
        claim("total", "def total", witness=WITNESS, message="It skips the first price"),
        claim("last", "def last", test=test),
    )
    run = shop.review("--run", "--no-sandbox", "--keep-proof")
    kept = sorted(note.partition("kept as ")[2] for note in run.json["notes"] if "proof" in note)
    assert kept == [f"tests/test_cart.py::{NAME}", test["path"]]

    def outcome():
        command = [sys.executable, "-B", "-m", "pytest", "-q", "-o", "pythonpath=src"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout

    assert "2 failed" in outcome()
    second = shop.review("--run", "--no-sandbox", "--keep-proof").json
    assert sum("holds it already" in note for note in second["notes"]) == 2
    again = second["findings"]
    assert [(finding["symbol"], finding["rule"]) for finding in again] == [
        ("total", "failing-test"),
        ("last", "failing-test"),
    ]
    assert {"kind": "model", "text": "It skips the first price"} in again[0]["evidence"]
    assert again[1]["proof"] == test
    shop.write(
        "src/shop/cart.py", (CART + last).replace("[1:]", "").replace("[len(prices)]", " and prices[-1]")
    )
    assert "2 passed" in outcome()


def test_the_flag_says_when_it_can_do_nothing(shop):
    assert "add --run" in reflect_lsp.review(keep_proof=True).notes[0]
    shop.commit()
    assert "add --run" in shop.cli("review", "--keep-proof", "--diff", "HEAD").out
    assert shop.review("--keep-proof", "--dry-run").code == 2
