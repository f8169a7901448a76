"""The map from tests to units: what runs again after a change, and what does not."""

import pytest

from reflect_lsp.critique.critic import Target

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
    warm.replace("calc.py", "def name():", "# Moved down.\ndef unused(): ...\n\ndef name():")
    await warm.critique("calc.py")
    assert short_names(runs) == {"scale"}
    runs.clear()
    warm.write(FILES)
    await warm.critique("calc.py")
    assert runs == []


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("rates.py", "return RATE", "return 3"),
        ("rates.py", "RATE = 2", "RATE = 3"),
        ("name.txt", "calc", "other"),
        ("test_calc.py", "== 6", "== 7"),
        ("calc.py", "    pass", "    def size(self):\n        return 2"),
        ("calc.py", "def scale", "def open(_): ...\n\ndef scale"),
    ],
)
async def test_a_cached_pass_is_dropped_when_anything_it_used_changes(warm, name, old, new):
    warm.replace(name, old, new)
    report = await warm.critique("calc.py")
    assert report.findings or "fails" in "".join(report.notes)


async def test_a_test_too_long_to_trace_still_depends_on_what_it_calls_late(shop):
    source = "def early():\n    return 1\n\ndef late():\n    return 2\n"
    test = """
    import time, thing

    def test_it():
        while time.process_time() < 0.8:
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
