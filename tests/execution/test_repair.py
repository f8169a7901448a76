"""Localizing a failure, and repairing it with no model."""

import textwrap

import pytest

from reflect_lsp.api import refine_async
from tests.execution.workshop import fixed_text, flagged

SEARCH = '''
def position(items, wanted):
    """
    >>> [position([1, 3, 5, 7], n) for n in (1, 3, 5, 7)]
    [0, 1, 2, 3]
    >>> [position([1, 3, 5, 7], n) for n in (0, 4, 8)]
    [-1, -1, -1]
    """
    low, high = 0, len(items) - 1
    while low <= high:
        middle = (low + high) // 2
        if items[middle] == wanted:
            return middle
        if items[middle] < wanted:
            low = middle + 1
        else:
            high = middle - 1
    return -1
'''.lstrip()

RUNS = '''
def longest_run(text):
    """
    >>> [longest_run(text) for text in ("", "a", "aab", "abbb", "aaabbcc", "abab")]
    [0, 1, 2, 3, 3, 1]
    """
    best = length = 0
    previous = None
    for letter in text:
        length = length + 1 if letter == previous else 1
        best = max(best, length)
        previous = letter
    return best
'''.lstrip()


@pytest.mark.parametrize(
    ("program", "right", "wrong"),
    [
        (SEARCH, "low <= high", "low < high"),
        (SEARCH, ") // 2", ") / 2"),
        (RUNS, "return best", "return length"),
        (RUNS, "max(best", "min(best"),
        (RUNS, "    return best", "        return best"),
        (RUNS, "        previous = letter\n", ""),
    ],
)
async def test_a_slip_is_undone_exactly(shop, program, right, wrong):
    shop.write({"thing.py": program.replace(right, wrong)})
    finding = await shop.finding("thing.py")
    attempt = await shop.fix(finding)
    assert fixed_text(finding, attempt) == program
    assert (attempt.fix.source, attempt.fix.checks["witness"]) == ("search", "passed")


async def test_a_fix_keeps_tabs_line_ends_and_the_encoding(shop):
    right = "# coding: latin-1\n# é\n" + RUNS.replace("    ", "\t")
    right = right.replace("\n", "\r\n")
    (shop.root / "thing.py").write_bytes(right.replace("\t\tprevious = letter\r\n", "").encode("latin-1"))
    finding = await shop.finding("thing.py")
    assert fixed_text(finding, await shop.fix(finding)) == right


async def test_what_was_just_changed_is_suspected_first_and_a_lost_line_is_restored(shop):
    right = textwrap.dedent('''\
    def slug(title):
        """
        >>> slug(" A b ")
        'a-b'
        """
        title = title.strip()
        title = title.replace(" ", "-")
        return title.lower()
    ''')
    shop.write({"thing.py": right})
    shop.commit()
    shop.replace("thing.py", '    title = title.replace(" ", "-")\n', "")
    finding = await shop.finding("thing.py")
    assert "it was just changed" in "".join(evidence.text for evidence in finding.evidence)
    assert fixed_text(finding, await shop.fix(finding)) == right


async def test_a_rewrite_is_pointed_at_but_not_thrown_away(shop):
    shop.write({"thing.py": RUNS})
    shop.commit()
    shop.replace(
        "thing.py", "max(best, length)", "sorted(map(ord, text), key=abs).pop() * len(set(text.split()))"
    )
    finding = await shop.finding("thing.py")
    assert flagged(finding).startswith("best = sorted")
    assert (await shop.fix(finding)).fix is None


async def test_coverage_points_at_the_branch_that_only_failures_take(shop):
    source = '''
    def label(n):
        """
        >>> label(1)
        'small'
        >>> label(200)
        'large'
        >>> label(20)
        'medium'
        """
        if n < 10:
            return "small"
        if n < 100:
            return "so-so"
        return "large"
    '''
    shop.write({"thing.py": source})
    assert flagged(await shop.finding("thing.py")) == 'return "so-so"'


async def test_it_abstains_when_passing_edits_disagree_and_names_the_example_that_would_decide(shop):
    source = 'def f(a: int, b: int) -> bool:\n    """\n    >>> f(2, 2), f(3, 3)\n    (True, True)\n    """\n'
    shop.write({"thing.py": source + "    return a > b + 1 or b > a + 1\n"})
    attempt = await shop.fix(await shop.finding("thing.py"))
    assert attempt.fix is None
    assert "disagree on f(" in attempt.reason


async def test_refine_treats_a_failing_example_as_a_finding_to_resolve(shop):
    shop.write({"thing.py": RUNS.replace("max(", "min(")})
    refined = await refine_async(shop.root / "thing.py", settings=shop.settings)
    assert (refined.stop_reason, refined.text) == ("approved", RUNS)
