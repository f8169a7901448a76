"""Crash search on functions that have type hints or examples."""

import pytest

from tests.execution.workshop import flagged


@pytest.mark.parametrize(
    ("source", "rule", "place", "message"),
    [
        (
            "def f(xs: list) -> int:\n    n = len(xs)\n    return xs[n]",
            "always-crashes",
            "return xs[n]",
            "f([]) raised IndexError: list index out of range",
        ),
        (
            "def f(name: str, *, age: int) -> str:\n    return name + age",
            "always-crashes",
            "return name + age",
            "f('', age=0) raised TypeError",
        ),
        (
            "def f(n: int) -> int:\n    while n * n >= 0:\n        n -= 1\n    return n",
            "always-crashes",
            "while n * n >= 0:",
            "did not finish",
        ),
        (
            "async def f(n: int) -> int:\n    return str(n)",
            "wrong-return-type",
            "return str(n)",
            "f(0) returned '0', expected int",
        ),
        (
            "def f(xs: list[int]) -> list[int]:\n    xs.sort()",
            "wrong-return-type",
            "list[int]",
            "f([]) returned None, expected list[int]",
        ),
    ],
)
async def test_a_function_that_never_works_is_major(shop, source, rule, place, message):
    shop.write({"thing.py": source + "\n"})
    finding = await shop.finding("thing.py", run_timeout=0.3)
    assert (finding.rule, finding.severity, finding.lead, flagged(finding)) == (rule, "major", False, place)
    assert message in finding.message


@pytest.mark.parametrize(
    ("source", "call"),
    [
        ("def f(xs: list[float]) -> float:\n    return sum(xs) / len(xs)", "f([])"),
        ("def f(xs: list[int]) -> int:\n    return 1 // (len(xs) < 3)", "f([0, 0, 0])"),
        ('def f(xs):\n    """\n    >>> f([2, 1])\n    2\n    """\n    return max(xs)', "f([])"),
        ("def f(text: str) -> str:\n    return text.split('=' * 20)[1]", "f('')"),
    ],
)
async def test_a_crash_on_some_inputs_or_on_random_text_is_a_lead_with_the_simplest(shop, source, call):
    shop.write({"thing.py": source + "\n"})
    finding = await shop.finding("thing.py")
    assert (finding.rule, finding.lead, finding.witness) == ("edge-crash", True, call)


async def test_a_function_that_needs_set_up_or_another_system_is_only_a_lead(shop):
    source = """
    import os, sys

    if sys.platform == "absent":
        import absent_module
    STACK, CLIENT = [], None

    def top(n: int) -> int: return STACK[-1] + n
    def ask(n: int) -> int: return CLIENT.ask(n)
    def main() -> int: return int(sys.argv[1])
    def beep(n: int) -> None: absent_module.beep(n)
    def launch(n: int) -> None: os.only_elsewhere(n)
    def column(row: list[int]) -> int: return row[40]
    """
    shop.write({"thing.py": source})
    assert [finding.lead for finding in (await shop.critique("thing.py")).findings] == [True] * 6


async def test_what_is_deliberate_or_cannot_be_called_is_quiet(shop, tmp_path):
    (tmp_path / "keep").touch()
    source = f'''
    import os

    def refuses(n: int) -> int:
        raise ValueError("never")

    def asserts(n: int) -> int:
        assert n > 1000
        return n

    def documents(xs: list[int]) -> int:
        """Raises IndexError for an empty list."""
        return xs[0]

    def guessed(names: list) -> list[str]:
        return [name.upper() for name in names[1:]] + names[:1]

    def stub(n: int) -> int: ...

    def widens(n: int) -> float | None:
        return n or None

    def takes_an_object(path: os.PathLike) -> int:
        return path.size

    def deletes(n: int) -> int:
        os.remove({str(tmp_path / "keep")!r})

    class Box:
        def method(self, n: int) -> int:
            return self.size
    '''
    shop.write({"thing.py": source})
    report = await shop.critique("thing.py")
    assert (report.findings, report.failures) == ((), ())
    assert (tmp_path / "keep").exists()


async def test_a_search_is_cached_until_the_code_that_it_ran_changes(shop, runs):
    shop.write({"thing.py": "def helper(n):\n    return n\n\ndef f(n: int) -> int:\n    return helper(n)\n"})
    assert (await shop.critique("thing.py")).findings == ()
    runs.clear()
    assert ((await shop.critique("thing.py")).findings, runs) == ((), [])
    shop.replace("thing.py", "return n", "return [n]")
    assert (await shop.finding("thing.py")).rule == "wrong-return-type"


async def test_a_function_that_waits_to_be_woken_does_not_hang(shop):
    source = "import threading\n\ndef serve(port: int) -> None:\n    threading.Event().wait()\n"
    shop.write({"thing.py": source})
    report = await shop.critique("thing.py", run_timeout=0.5)
    assert (report.findings, report.failures) == ((), ())
