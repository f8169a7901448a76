"""Doctests and pytest tests as a critic."""

import pytest

from reflect_lsp.critique.critic import Target
from tests.execution.workshop import flagged

CART = """
def total(prices):
    result = 0
    for index in range(len(prices) - 1):
        result += prices[index]
    return result


def count(prices):
    return len(prices)
"""


def documented(examples, body):
    lines = "".join(f"    {line}\n" for line in examples.split("\n"))
    return f'def f(x):\n    """Does a thing.\n\n{lines}    """\n    {body}\n'


@pytest.mark.parametrize(
    ("examples", "body"),
    [
        ('>>> f("a")\n"a"', "return x"),
        (">>> f(1)\n[1,2]", "return [x, 2]"),
        (">>> f(1)\n{2, 1}", "return {x, 2}"),
        (">>> f(0.1)\n0.3", "return x + 0.2"),
        (">>> f(1) == 1", "return x"),
        (">>> f(1)", "return x"),
        (">>> f(1)\n1\nThat is all.", "return x"),
        ('>>> f("a\\nb")\n3', "return len(x)"),
        (">>> f(1)  # doctest: +SKIP\n2", "return x"),
        (">>> f(1)\nTraceback (most recent call last):\nValueError: no", "raise ValueError('not so')"),
        (">>> f(some_list)\n2", "return x"),
        (">>> f(1) [1]]\n2", "return x"),
        (">>> f(1)\n0.5", "return __import__('random').random()"),
        (">>> f(1)\n<object object at 0x7f00>", "return object()"),
    ],
)
async def test_a_docstring_that_is_loose_but_not_wrong_is_no_bug(shop, examples, body):
    shop.write({"thing.py": documented(examples, body)})
    report = await shop.critique("thing.py")
    assert ([f for f in report.findings if not f.lead], report.failures) == ([], ())


@pytest.mark.parametrize(
    ("examples", "body", "message"),
    [
        (">>> f(1)\n3", "return x + 1", "f(1) returned 2, expected 3"),
        (">>> f(1)\n'1'", "return x", "f(1) returned 1, expected '1'"),
        (">>> f(1) == 2", "return x", "f(1) == 2 was False, expected True"),
        (">>> f(0)\n1", "return 1 // x", "f(0) raised ZeroDivisionError: integer division or modulo by zero"),
        (">>> f(1)\n1", "while x: pass", "f(1) did not finish in 0.3 s"),
        (
            ">>> f(1)\nTraceback (most recent call last):\nKeyError",
            "return x",
            "f(1) returned 1, expected KeyError",
        ),
    ],
)
async def test_a_failing_doctest_gives_the_call_and_both_values(shop, examples, body, message):
    shop.write({"thing.py": documented(examples, body)})
    finding = await shop.finding("thing.py", run_timeout=0.3)
    assert (finding.message, finding.grounding, finding.rule) == (message, "reproduced", "failing-doctest")


@pytest.mark.parametrize(
    "test",
    [
        "def test_it():\n    assert total([5]) == 5",
        "def test_it():\n    assert 5 == total([5])",
        "@pytest.mark.parametrize('p, n', [([], 0), ([5], 5)])\ndef test_it(p, n):\n    assert total(p) == n",
        "class T(unittest.TestCase):\n    def test_it(self):\n        self.assertEqual(5, total([5]))",
        "class T(unittest.TestCase):\n    def test_it(self):\n        with self.subTest():\n"
        "            self.assertEqual(total([5]), 5)",
    ],
)
async def test_a_failing_test_gives_the_call_and_both_values(shop, test):
    shop.write({"cart.py": CART, "test_cart.py": f"import pytest, unittest\nfrom cart import *\n\n{test}\n"})
    finding = await shop.finding("cart.py")
    assert (finding.message, finding.severity) == ("total([5]) returned 0, expected 5", "critical")
    assert flagged(finding) == "len(prices) - 1"


async def test_many_failures_of_one_fault_are_one_finding_in_the_product(shop):
    shop.write(
        {
            "cart.py": CART,
            "till.py": "from cart import total\n\ndef due(prices):\n    return total(prices)\n",
            "test_all.py": """
            from cart import total
            from till import due

            def test_one(): assert due([5]) == 5
            def test_two(): assert due([5, 1]) == 6
            def test_none(): assert total([]) == 0
            """,
        }
    )
    finding = await shop.finding("test_all.py", "till.py", "cart.py")
    assert (finding.path.name, finding.symbol) == ("cart.py", "total")
    assert "test_all.py::test_two" in finding.evidence[1].text


async def test_two_faults_are_two_findings_and_each_has_its_fix(shop):
    tests = """
    from cart import *

    def test_total(): assert (total([5]), total([1, 2])) == (5, 3)
    def test_count(): assert (count([5]), count([])) == (1, 0)
    def test_both(): assert (total([4]), count([4])) == (4, 1)
    """
    shop.write(
        {"cart.py": CART.replace("return len(prices)", "return len(prices) + 1"), "test_cart.py": tests}
    )
    findings = (await shop.critique("cart.py")).findings
    assert sorted(map(flagged, findings)) == ["len(prices) + 1", "len(prices) - 1"]
    assert all([(await shop.fix(finding)).fix for finding in findings])


async def test_a_change_in_another_file_is_not_blamed_on_this_one(shop):
    till = "from cart import total\n\ndef due(prices):\n    return str(total(prices))\n"
    test = "from till import due\n\ndef test_it(): assert due([5, 2]) == '7'\n"
    shop.write({"cart.py": CART.replace(" - 1", ""), "till.py": till, "test_till.py": test})
    shop.commit()
    shop.write({"cart.py": CART})
    report = await shop.critique("till.py")
    assert report.findings == ()
    assert "most likely because of `total` in cart.py" in report.notes[0]


async def test_an_old_failure_is_not_blamed_on_a_harmless_change(shop):
    shop.write(
        {"cart.py": CART, "test_cart.py": "from cart import *\n\ndef test_it(): assert total([5, 2]) == 7\n"}
    )
    shop.commit()
    shop.replace("cart.py", "return result", "return int(result)")
    assert flagged(await shop.finding("cart.py")) == "len(prices) - 1"


async def test_a_failure_outside_the_selection_is_a_note(shop):
    shop.write(
        {"cart.py": CART, "test_cart.py": "from cart import *\n\ndef test_it(): assert total([5]) == 5\n"}
    )
    snapshot = shop.snapshot("cart.py")
    report = await shop.critique(Target(snapshot, snapshot.line_range(5, 5)))
    assert report.findings == ()
    assert "line 3 of cart.py" in report.notes[0]


async def test_a_wrong_constant_is_found(shop):
    source = 'LIMIT = 4\n\ndef fits(n):\n    """\n    >>> [fits(n) for n in (2, 3, 4)], LIMIT\n'
    shop.write({"thing.py": source + '    ([True, True, False], 3)\n    """\n    return n <= LIMIT\n'})
    finding = await shop.finding("thing.py")
    assert (finding.line, (await shop.fix(finding)).fix.edits[0].text) == (1, "3")


async def test_a_flaky_test_is_a_note(shop, tmp_path):
    test = f"""
    import pathlib, cart

    def test_it():
        mark = pathlib.Path({str(tmp_path / "mark")!r})
        is_first = not mark.exists()
        mark.touch()
        assert cart.count([]) == 0 and not is_first
    """
    shop.write({"cart.py": CART, "test_cart.py": test})
    report = await shop.critique("cart.py")
    assert (report.findings, report.failures) == ((), ())
    assert "test_cart.py::test_it is flaky" in report.notes[0]


async def test_tests_that_are_skipped_deselected_or_expected_to_fail_are_quiet(shop):
    test = """
    import pytest, cart

    @pytest.mark.xfail
    def test_known(): assert cart.total([1]) == 1
    @pytest.mark.skip
    def test_skipped(): assert cart.total([1]) == 1
    def test_slow(): assert cart.total([1]) == 1
    """
    shop.write({"cart.py": CART, "test_cart.py": test})
    shop.replace(
        "pyproject.toml",
        "--disable",
        "-x -k 'not slow' -p no:legacypath -p no:cacheprovider --strict-config --disable",
    )
    report = await shop.critique("cart.py")
    assert (report.findings, report.failures, report.notes) == ((), (), ())


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"test_cart.py": "import cart, absent_package"}, "the package `absent_package` is not installed"),
        ({"test_cart.py": "import cart\ndef test_it(mocker): ..."}, "the fixture `mocker` is not defined"),
        ({"test_cart.py": "import cart, os\ndef test_it(): os.environ['KEY']"}, "environment variable KEY"),
        ({"test_cart.py": "import cart", "conftest.py": "import absent_package"}, "`absent_package`"),
        ({"test_cart.py": "import cart", "pytest.ini": "[pytest]\naddopts = --absent"}, "--absent"),
        ({"test_cart.py": "import cart\ndef test_it(:"}, "SyntaxError"),
        ({"cart.py": '"""\n>>> 1\n1\n"""\nimport sys\nsys.exit(2)'}, "__main__"),
        ({"cart.py": '"""\n>>> 1\n1\n"""\nname = input()'}, "it reads standard input"),
    ],
)
async def test_what_cannot_be_run_is_a_failure_each_time_and_no_bug(shop, files, reason):
    shop.write({"cart.py": CART, **files})
    for _ in range(2):
        report = await shop.critique("cart.py")
        assert report.findings == ()
        assert [reason in failure.message for failure in report.failures] == [True], report.failures


async def test_a_crash_on_import_is_a_finding(shop):
    shop.write({"cart.py": "SIZES = [1]\nLAST = SIZES[1]\n", "test_cart.py": "import cart\n"})
    finding = await shop.finding("cart.py")
    assert (finding.rule, flagged(finding)) == ("import-crash", "LAST = SIZES[1]")
