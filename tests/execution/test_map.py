"""The map from tests to units: what runs again after a change, and what does not."""

import sys

import pytest

from reflect_lsp.jobs import Target
from reflect_lsp.languages.python.runner.sources import TracedSources

FILES = {
    "rates.py": "RATE = 2\n\ndef rate():\n    return RATE\n",
    "calc.py": """
    from rates import rate

    def scale(n):
        return n * rate()

    def name():
        return open("name.txt").read()

    class Base:
        def size(self):
            return 1

    class Box(Base):
        pass
    """,
    "name.txt": "calc",
    "test_calc.py": """
    from calc import Box, name, scale

    def test_scale(): assert scale(3) == 6
    def test_name(): assert name() == "calc"
    def test_size(): assert Box().size() == 1
    """,
    "test_other.py": "def test_other(): ...\n",
}


@pytest.fixture
async def warm(shop, runs):
    shop.write(FILES)
    shop.commit()
    assert (await shop.critique("calc.py")).findings == ()
    assert runs == [f"test_calc.py::test_{name}" for name in ("scale", "name", "size")]
    runs.clear()
    return shop


def short_names(runs):
    return {name.partition("::test_")[2] for name in runs if "::" in name}


async def test_a_save_runs_only_the_tests_that_reach_the_edit_and_undoing_it_runs_none(warm, runs):
    await warm.critique("calc.py")
    assert runs == []
    warm.replace("calc.py", "n * rate()", "rate() * n")
    warm.replace("calc.py", "def scale(n):", 'def scale(n: int, by=1) -> int:\n    """Longer."""')
    warm.replace("calc.py", "def name():", "# Moved down.\ndef unused(): ...\n\ndef name():")
    await warm.critique("calc.py")
    assert short_names(runs) == {"scale"}
    runs.clear()
    warm.write(FILES)
    await warm.critique("calc.py")
    assert runs == []


@pytest.mark.parametrize(
    ("name", "old", "new", "failing"),
    [
        ("rates.py", "return RATE", "return 3", "test_scale"),
        ("rates.py", "RATE = 2", "RATE = 3", "test_scale"),
        ("name.txt", "calc", "other", "test_name"),
        ("test_calc.py", "== 6", "== 7", "test_scale"),
        ("calc.py", "    pass", "    def size(self):\n        return 2", "test_size"),
        ("calc.py", "def scale", "def open(_): ...\n\ndef scale", "test_name"),
    ],
)
async def test_a_cached_pass_is_dropped_when_anything_it_used_changes(warm, name, old, new, failing):
    warm.replace(name, old, new)
    finding = await warm.finding("calc.py")
    assert (finding.path.name, finding.failing) == (name, (("test_calc.py", failing),))


async def test_a_test_too_long_to_trace_still_depends_on_what_it_calls_late(shop):
    source = "def early():\n    return 1\n\ndef late():\n    return 2\n"
    test = """
    import thing

    def test_it():
        for _ in range(1_100_000):
            thing.early()
        assert thing.late() == 2
    """
    shop.write({"thing.py": source, "test_thing.py": test})
    shop.commit()
    assert (await shop.critique("thing.py")).findings == ()
    shop.replace("thing.py", "return 2", "return 3")
    assert (await shop.finding("thing.py")).symbol == "late"


async def test_a_function_that_ran_only_on_a_slow_import_is_a_dependency(shop):
    source = (
        "import time\n\ndef build():\n    return 2\n\nwhile time.process_time() < 1: pass\nTABLE = build()\n"
    )
    shop.write(
        {"thing.py": source, "test_thing.py": "import thing\n\ndef test_it(): assert thing.TABLE == 2\n"}
    )
    shop.commit()
    assert (await shop.critique("thing.py")).findings == ()
    shop.replace("thing.py", "return 2", "return 3")
    assert (await shop.finding("thing.py")).symbol == "build"


async def test_a_selection_runs_only_its_own_tests(warm, runs):
    warm.replace("calc.py", "n * rate()", "n + rate()")
    warm.replace("calc.py", "return 1", "return 2 - 1")
    snapshot = warm.snapshot("calc.py")
    report = await warm.critique(Target(snapshot, snapshot.line_range(11, 11)))
    assert (report.findings, short_names(runs)) == ((), {"size"})


async def test_opening_a_file_runs_nothing_and_shows_what_is_cached(warm, runs):
    warm.replace("calc.py", "n * rate()", "n + rate()")
    assert ((await warm.critique("calc.py", spend=False)).findings, runs) == ((), [])
    found = await warm.finding("calc.py")
    runs.clear()
    again = await warm.finding("calc.py", spend=False)
    assert (again.span, again.message, runs) == (found.span, found.message, [])


LOAD = "def load():\n    return 2\n"
TWO_TESTS = "import thing\n\ndef test_a(): assert thing.get() > 0\ndef test_b(): assert thing.get() == 2\n"
WRONG = ("thing.py", "return 2", "return 3")
UNSEEN = {
    "a shared fixture": (
        LOAD,
        """
        import pytest, thing

        @pytest.fixture(scope="module")
        def data(): return thing.load()

        def test_a(data): assert data > 0
        def test_b(data): assert data == 2
        """,
        WRONG,
    ),
    "a class's set-up": (
        LOAD,
        """
        import unittest, thing

        class Test(unittest.TestCase):
            @classmethod
            def setUpClass(cls): cls.data = thing.load()
            def test_a(self): assert self.data > 0
            def test_b(self): assert self.data == 2
        """,
        WRONG,
    ),
    "a cached result": ("import functools\n\n@functools.cache\ndef get():\n    return 2\n", TWO_TESTS, WRONG),
    "a result kept by hand": (
        LOAD
        + "\nKEPT = []\n\ndef get():\n    if not KEPT:\n        KEPT.append(load())\n    return KEPT[0]\n",
        TWO_TESTS,
        WRONG,
    ),
    "a fork": (
        LOAD,
        """
        import multiprocessing, thing

        def test_it():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.apply(thing.load) == 2
        """,
        WRONG,
    ),
    "another program": (
        LOAD + "\nif __name__ == '__main__':\n    print(load())\n",
        """
        import subprocess, sys

        def test_it(): assert int(subprocess.check_output([sys.executable, "thing.py"])) == 2
        """,
        WRONG,
    ),
    "a signature": (
        LOAD,
        "import inspect, thing\n\ndef test_it(): assert not inspect.signature(thing.load).parameters\n",
        ("thing.py", "load()", "load(size=1)"),
    ),
    "a default that is worked out on import": (
        "SEEN = []\n\ndef unused(first=len(SEEN)): ...\n",
        "import thing\n\ndef test_it(): assert not thing.SEEN\n",
        ("thing.py", "len(SEEN)", "SEEN.append(1)"),
    ),
    "a hint that cannot be worked out": (
        f"import os\n\n{LOAD}\ndef _unused(path: os.PathLike): ...\n",
        "import thing\n\ndef test_it(): assert thing.load() == 2\n",
        ("thing.py", "PathLike", "PathAlike"),
    ),
    "a docstring that a decorator reads": (
        'HELP = []\n\ndef command(f):\n    HELP.append(f.__doc__)\n\n@command\ndef pay():\n    "Pays."\n',
        "import thing\n\ndef test_it(): assert thing.HELP == ['Pays.']\n",
        ("thing.py", "Pays.", "Buys."),
    ),
    "a signature that another module reads": (
        "def load(size=1):\n    return 2\n",
        "import thing\n\nSHOWN = thing.load.__defaults__\n\ndef test_it(): assert SHOWN == (1,)\n",
        ("thing.py", "size=1", "size=2"),
    ),
    "a shared fixture that is asked for late": (
        LOAD,
        """
        import pytest, thing

        @pytest.fixture(scope="module", name="data")
        def make(): return thing.load()

        def test_a(data): assert data > 0
        def test_b(request): assert request.getfixturevalue("data") == 2
        """,
        WRONG,
    ),
    "a result kept by a function that knows no names": (
        LOAD + "\nMAKERS, KEPT = [load], {}\n\ndef get():\n"
        "    if not KEPT:\n        KEPT[0] = MAKERS[0]()\n    return KEPT[0]\n",
        TWO_TESTS,
        WRONG,
    ),
    "a variable that an earlier test set": (
        LOAD + "\nSIZE = 0\n\ndef start():\n    global SIZE\n    SIZE = load()\n",
        "import thing\n\ndef test_a(): thing.start()\ndef test_b(): assert thing.SIZE == 2\n",
        WRONG,
    ),
    "a tracer of its own": (
        LOAD + "\ndef get():\n    return load()\n",
        "import sys, thing\n\ndef test_it():\n    sys.settrace(None)\n    assert thing.get() == 2\n",
        WRONG,
    ),
    "another test file": (
        LOAD,
        "import thing\nfrom test_base import WANTED\n\ndef test_it(): assert thing.load() == WANTED\n",
        ("test_base.py", "2", "3"),
    ),
    "source that is read as text": (
        LOAD,
        "import thing\n\ndef test_it(): assert str(thing.load()) in open('rules.py').read()\n",
        ("rules.py", "2", "3"),
    ),
}


@pytest.mark.parametrize("route", UNSEEN)
async def test_a_cached_pass_is_dropped_when_it_used_the_change_without_calling_it(shop, route):
    if route == "a hint that cannot be worked out" and sys.version_info >= (3, 14):
        pytest.skip("a hint is no longer worked out on import")
    source, test, change = UNSEEN[route]
    others = {"test_base.py": "import thing\n\nWANTED = 2\n", "rules.py": "def rule(): return 2\n"}
    shop.write({"thing.py": source, "test_thing.py": test, **others})
    shop.commit()
    report = await shop.critique("thing.py")
    assert (report.findings, report.failures) == ((), ())
    shop.replace(*change)
    finding = await shop.finding("thing.py")
    assert "test_thing.py" in dict(finding.failing) and finding.since == "change"


@pytest.mark.parametrize(
    "probe", ["list(Path('cases').glob('*'))", "os.listdir('cases')", "os.path.exists('cases/new.txt')"]
)
async def test_a_new_file_reruns_only_the_tests_that_looked_for_it(shop, runs, probe):
    source = f"import os\nfrom pathlib import Path\n\ndef has_cases():\n    return bool({probe})\n\n{LOAD}"
    test = "import thing\n\ndef test_cases(): assert not thing.has_cases()\ndef test_load(): thing.load()\n"
    shop.write({"thing.py": source, "test_thing.py": test})
    (shop.root / "cases").mkdir()
    assert (await shop.critique("thing.py")).findings == ()
    runs.clear()
    shop.write({"notes.txt": ""})
    await shop.critique("thing.py")
    assert runs == []
    shop.write({"cases/new.txt": ""})
    report = await shop.critique("thing.py")
    assert ([f.symbol for f in report.findings], report.ran.tests, report.ran.cached) == (["has_cases"], 1, 1)


async def test_a_test_that_needs_the_one_before_it_does_not_fail_for_running_alone(shop):
    source = "ITEMS = []\n\ndef add():\n    ITEMS.append(1)\n\ndef size():\n    return len(ITEMS)\n"
    test = "import thing\n\ndef test_add(): thing.add()\ndef test_size(): assert thing.size() == 1\n"
    shop.write({"thing.py": source, "test_thing.py": test})
    await shop.critique("thing.py")
    shop.replace("thing.py", "len(ITEMS)", "sum(ITEMS)")
    assert (await shop.critique("thing.py")).findings == ()
    shop.replace("thing.py", "sum(ITEMS)", "sum(ITEMS) + 5")
    assert (await shop.finding("thing.py")).symbol == "size"


async def test_a_second_review_reads_no_file_but_those_that_were_saved_or_used(warm, monkeypatch):
    """Finding a file's tests takes the imports of all files."""
    read, saved = set(), TracedSources.saved.func
    noting = property(lambda self: lambda path: read.add(path) or saved(self)(path))
    monkeypatch.setattr(TracedSources, "saved", noting)
    assert (await warm.critique("calc.py")).ran.cached == 3 and "test_other.py" not in read
    warm.write({"test_other.py": "import calc\n\ndef test_other(): assert calc.scale(1) == 2\n"})
    assert (await warm.critique("calc.py")).ran.tests == 1
