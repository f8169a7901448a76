"""Doctests and pytest tests as a critic."""

import pytest

import reflect_lsp
from reflect_lsp.jobs import Target
from reflect_lsp.languages.python.runner.connection import Worker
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
TORN_DOWN = """
import unittest
from cart import total

class Totals(unittest.TestCase):
    def tearDown(self): total([])

    def test_it(self):
        prices = [5]
        self.assertEqual(total(prices), 5)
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
        (">>> print(f(1))\n{2, 1}", "return {x, 2}"),
        (">>> f(0)\n2001", "return __import__('datetime').date.today().year + x"),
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
        (">>> f(0)\n1", "return 1 / x", "f(0) raised ZeroDivisionError: division by zero, expected 1"),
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
    finding = await shop.finding("thing.py", **({"run_timeout": 0.3} if "while" in body else {}))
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


@pytest.mark.parametrize(
    ("name", "test"),
    [
        (
            "test_cart.py",
            """
            import pytest
            from cart import total

            @pytest.fixture(autouse=True)
            def emptied():
                yield
                total([])

            def test_it():
                prices = [5]
                assert total(prices) == 5
            """,
        ),
        (
            "tests.py",
            """
            import unittest
            from cart import total

            class Totals(unittest.TestCase):
                def test_it(self):
                    for prices in ([5], []):
                        with self.subTest():
                            self.assertEqual(total(prices), sum(prices))
            """,
        ),
        ("test_cart.py", TORN_DOWN),
        ("tests.py", TORN_DOWN),
    ],
    ids=["a teardown", "a later subtest", "a tearDown under pytest", "a tearDown under unittest"],
)
async def test_a_call_after_the_failure_is_not_told_as_the_one_that_failed(shop, name, test):
    shop.write({"pyproject.toml": ""} if name == "tests.py" else {})
    shop.write({"cart.py": CART, name: test})
    assert (await shop.finding("cart.py")).message == "total([5]) returned 0, expected 5"


async def test_a_docstring_that_unittest_loads_is_still_told_by_its_call(shop):
    tests = """
        import doctest, unittest, thing

        class Own(unittest.TestCase): ...

        def load_tests(*_): return doctest.DocTestSuite(thing)
        """
    shop.write(
        {"pyproject.toml": "", "thing.py": documented(">>> f(1)\n3", "return x + 1"), "tests.py": tests}
    )
    finding = await shop.finding("thing.py")
    assert (finding.message, finding.rule) == ("f(1) returned 2, expected 3", "failing-doctest")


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
    assert [(f.path.name, f.symbol, f.since) for f in report.findings] == [("cart.py", "total", "change")]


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
    assert (finding.line, (await shop.fix(finding)).fix.patch.files[0].edits[0].text) == (1, "3")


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
    assert report.notes == ("Flaky, since it did not fail alike when run again: test_cart.py::test_it",)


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


@pytest.mark.parametrize(
    ("source", "statement", "place"),
    [
        ("def count(prices, rate):\n    return 1\n", "cart.count([])", "def count(prices, rate)"),
        ("class Cart:\n    def __init__(self, owner): ...\n", "cart.Cart()", "def __init__(self, owner)"),
        ("class Cart:\n    size = 1\n", "cart.Cart().total()", "class Cart"),
    ],
)
async def test_a_call_that_is_refused_at_the_door_is_a_finding(shop, source, statement, place):
    shop.write({"cart.py": source, "test_cart.py": f"import cart\n\ndef test_it(): {statement}\n"})
    assert flagged(await shop.finding("cart.py")).startswith(place)


async def test_a_test_of_a_function_that_is_gone_is_no_clean_review(shop):
    shop.write({"cart.py": CART, "test_cart.py": "import cart\n\ndef test_it(): cart.absent([])\n"})
    for _ in range(2):
        (failure,) = (await shop.critique("cart.py")).failures
        assert "has no attribute 'absent'" in failure.message


@pytest.mark.parametrize(
    ("source", "test", "reason"),
    [
        ("async def f():\n    return 1\n", "async def test_it(): await cart.f()", "async test"),
        ("def f():\n    return os.getenv('ABSENT') + '/'\n", "def test_it(): cart.f()", "variable ABSENT"),
        ("def f():\n    return os.getenv('SHOP', '')\n", "def test_it(): assert cart.f()", "variable SHOP"),
        (
            "NAME = os.environ.get('SHOP')\ndef f():\n    return NAME.upper()\n",
            "def test_it(): cart.f()",
            "variable SHOP",
        ),
    ],
)
async def test_a_missing_plugin_or_variable_is_no_bug(shop, monkeypatch, source, test, reason):
    monkeypatch.setenv("SHOP", "corner")
    shop.write({"cart.py": f"import os\n{source}", "test_cart.py": f"import cart\n\n{test}\n"})
    report = await shop.critique("cart.py")
    assert (report.findings, [reason in failure.message for failure in report.failures]) == ((), [True])


async def test_a_failing_case_is_not_told_as_the_blocked_one_before_it(shop):
    test = """
    import cart, os, pytest

    @pytest.mark.parametrize("n", [0, 1])
    def test_it(n):
        cart.share(int(os.environ["key"]) if n == 0 else 0)
    """
    shop.write({"cart.py": "def share(n):\n    return 1 / n\n", "test_cart.py": test})
    assert (await shop.finding("cart.py")).message == "share(0) raised ZeroDivisionError: division by zero"


async def test_a_variable_that_nobody_sets_excuses_no_wrong_value(shop):
    source = "import os\n\ndef f():\n    return int(os.getenv('ABSENT', '1')) + 1\n"
    shop.write({"cart.py": source, "test_cart.py": "import cart\n\ndef test_it(): assert cart.f() == 1\n"})
    assert (await shop.finding("cart.py")).symbol == "f"


@pytest.mark.parametrize(
    "script",
    [
        "words = sys.argv[1:]\nname = words[0]",
        "words = sys.stdin.read().split()\nname = words[0]",
        "def main():\n    words = sys.argv[1:]\n    return words[0]\nmain()",
    ],
)
async def test_a_script_that_lacks_its_input_has_no_bug(shop, script):
    shop.write({"cart.py": f'"""\n>>> 1\n1\n"""\nimport sys\n{script}\n'})
    report = await shop.critique("cart.py")
    assert (report.findings, len(report.failures)) == ((), 1)


@pytest.mark.parametrize(
    ("source", "test"),
    [
        (
            "from concurrent.futures import ThreadPoolExecutor\n"
            "POOL = ThreadPoolExecutor(1)\nPOOL.submit(int).result()\n"
            "def f():\n    return POOL.submit(lambda: 2).result()\n",
            "assert cart.f() == 2",
        ),
        (
            "import time\ndef f():\n    start = time.monotonic()\n    time.sleep(0.5)\n"
            "    return time.monotonic() - start\n",
            "with mock.patch('time.monotonic', side_effect=[1, 3]): assert cart.f() == 2",
        ),
        (
            "import os\ndef f():\n    return open(os.path.join('a', 'b')).close()\n",
            "with mock.patch('os.path.join', side_effect=['pyproject.toml']): cart.f()",
        ),
        (
            "import copy, os\ndef f():\n    return copy.deepcopy({'probe': os.stat})\n",
            "assert cart.f() == {'probe': cart.os.stat}",
        ),
    ],
    ids=["a thread started on import", "a mocked clock", "mocked paths", "a copy of os.stat"],
)
async def test_the_runner_does_not_make_a_good_test_fail(shop, source, test):
    shop.write(
        {
            "cart.py": source,
            "test_cart.py": f"import cart\nfrom unittest import mock\ndef test_it():\n    {test}\n",
        }
    )
    report = await shop.critique("cart.py")
    assert (report.findings, report.failures, report.notes) == ((), (), ())


@pytest.mark.parametrize(
    "files",
    [
        {
            "pytest.ini": "[pytest]\npython_files = check_*  # all\n",
            "check_it.py": "import shop.cart as cart\n",
        },
        {
            "shop/__init__.py": "import importlib\ndef load(name): return importlib.import_module(f'shop.{name}')\n",
            "test_it.py": "import shop\ncart = shop.load('cart')\n",
        },
    ],
    ids=["a pattern without a suffix", "a computed import"],
)
async def test_tests_are_found_however_they_come_by_the_module(shop, files):
    name, start = list(files.items())[-1]
    shop.write({**files, "shop/cart.py": CART, name: start + "def test_it(): assert cart.total([5]) == 5\n"})
    assert (await shop.finding("shop/cart.py")).symbol == "total"


async def test_tests_are_found_for_a_package_that_is_installed_under_another_name(shop):
    finder = ".venv/lib/python3/site-packages/__editable___acme_finder.py"
    shop.write(
        {"lib/cart.py": CART, "test_it.py": "import acme\n", ".venv/pyvenv.cfg": "", ".venv/bin/python": ""}
    )
    shop.write({finder: f"MAPPING = {{'acme': {str(shop.root / 'lib')!r}}}\n"})
    async with shop.runner("lib/cart.py") as runner:
        assert runner.context.tests.importers(runner.path) == ["test_it.py"]


async def test_a_wrong_default_of_a_field_is_found(shop):
    source = "import dataclasses\n\n@dataclasses.dataclass\nclass Item:\n    count: int = 1\n"
    test = "from cart import Item\n\ndef test_it(): assert Item() == Item(0)\n"
    shop.write({"cart.py": source, "test_cart.py": test})
    assert (await shop.finding("cart.py")).line == 5


async def test_a_fault_in_a_decorators_wrapper_has_its_fix(shop):
    source = "def twice(f):\n    def wrapper(x):\n        return f(x) * 3\n    return wrapper\n"
    test = "from cart import same\n\ndef test_it(): assert (same(2), same(5)) == (4, 10)\n"
    shop.write({"cart.py": source + "\n@twice\ndef same(x):\n    return x\n", "test_cart.py": test})
    assert (await shop.fix(await shop.finding("cart.py"))).fix.patch.files[0].edits[0].text == "2"


async def test_tests_that_did_not_run_are_said(shop):
    shop.write({"cart.py": CART})
    assert "No doctest or pytest test" in (await shop.critique("cart.py")).notes[0]
    shop.write(
        {"test_cart.py": "import cart, pytest\npytest.importorskip('absent_package')\ndef test_it(): 1 / 0\n"}
    )
    report = await shop.critique("cart.py")
    assert report.failures == ()
    assert any("test_cart.py skips itself" in note and "absent_package" in note for note in report.notes)


def test_a_failure_that_no_edit_cures_sits_where_a_tool_sees_a_fault(shop, monkeypatch):
    source = """
        import dataclasses

        @dataclasses.dataclass
        class Cart:
            items: list[int] = dataclasses.field(default_factory=list)

            def add(self, count):
                if count <= 0:
                    ValueError("not positive")
                self.items.append(count)
        """
    test = "import cart, pytest\ndef test_it():\n    with pytest.raises(ValueError): cart.Cart().add(0)\n"
    shop.write({"cart.py": source, "test_cart.py": test})
    workers, start = [], Worker._start
    monkeypatch.setattr(Worker, "_start", lambda *arguments: workers.append(1) or start(*arguments))
    report = reflect_lsp.review(shop.root / "cart.py", settings=shop.settings)
    assert [(f.rule, f.line) for f in report.findings] == [("failing-test", 9)]
    assert "ruff" in [evidence.kind for evidence in report.findings[0].evidence]
    assert len(workers) < 20
