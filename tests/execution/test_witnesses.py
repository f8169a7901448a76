"""A scripted model's claims and fixes, settled by running them."""

import pytest

from reflect_lsp.api import review_async
from reflect_lsp.critique.driver import Review
from reflect_lsp.jobs import Job, Target
from tests.execution.claims import tried
from tests.support.model import claim, revision

PRICES = """
def discount(price, percent):
    if percent < 0:
        raise ValueError("negative")
    if percent > 100:
        return price
    return price - price * percent // 100
"""
TESTS = """
from prices import discount

def test_half(): assert discount(10, 50) == 5
def test_rounding(): assert discount(5, 50) == 3
"""
FORMULA = "price - price * percent // 100"


async def reviewed(shop, model, *claims, **options):
    shop.write({"prices.py": PRICES, "test_prices.py": TESTS})
    shop.commit()
    model.flags(*claims)
    model.yields_to_runs()
    report = await review_async(shop.root / "prices.py", settings=shop.settings, **options)
    assert report.failures == ()
    return report


async def test_a_false_claim_is_dropped_and_a_true_one_is_reproduced(shop, model):
    false = claim("discount", FORMULA, witness="assert discount(10, 100) == 0")
    true = claim("discount", "percent > 100", witness="assert discount(10, 150) == 0")
    report = await reviewed(shop, model, false, true)
    (finding,) = report.findings
    assert (finding.line, finding.grounding, report.hidden["refuted"]) == (4, "reproduced", 1)
    assert finding.evidence[0].text == "discount(10, 150) returned 10, expected 0"


@pytest.mark.parametrize(
    ("witness", "doubt"),
    [
        ("assert discount(10, ) ==", "it is not Python"),
        ("assert rebate(10, 50) == 5", "NameError"),
        ("assert discount(10) == 5", "TypeError"),
        ("assert False", "without running the flagged code"),
        ("assert discount(10, 150) == 0", "without running the flagged code"),
        ("import absent_package", "ModuleNotFoundError"),
    ],
)
async def test_a_broken_witness_leaves_the_claim_unverified(shop, model, witness, doubt):
    (finding,) = (await reviewed(shop, model, claim("discount", FORMULA, witness=witness))).findings
    assert finding.grounding == "unverified"
    assert any(doubt in evidence.text for evidence in finding.evidence)


async def test_a_witness_that_hangs_in_its_own_lines_leaves_the_claim_unverified(shop, model):
    # The project has no tests, since starting pytest could outlast so short a limit.
    shop.write({"prices.py": PRICES})
    shop.commit()
    model.flags(claim("discount", FORMULA, witness="while True: pass"))
    report = await review_async(shop.root / "prices.py", settings={**shop.settings, "run_timeout": 0.5})
    (finding,) = report.findings
    assert (finding.grounding, report.failures) == ("unverified", ())
    assert any("without running the flagged code" in evidence.text for evidence in finding.evidence)


async def test_opening_the_file_again_keeps_the_verdicts_and_runs_nothing(shop, model, runs):
    false = claim("discount", FORMULA, witness="assert discount(10, 100) == 0")
    true = claim("discount", "percent > 100", witness="assert discount(10, 150) == 0")
    first = await reviewed(shop, model, false, true)
    runs.clear()
    async with shop.project() as project:
        opened = await Review(await project.context(), Job((Target(shop.snapshot("prices.py")),))).run()
    assert [(f.grounding, f.evidence[0]) for f in opened.findings] == [
        ("reproduced", first.findings[0].evidence[0])
    ]
    assert runs == []


async def test_a_deliberate_raise_reproduces_nothing(shop, model):
    flagged = claim("discount", "percent < 0", witness="assert discount(10, -1) == 10")
    assert [f.grounding for f in (await reviewed(shop, model, flagged)).findings] == ["unverified"]


async def test_the_projects_tests_outrank_a_witness(shop, model):
    report = await reviewed(shop, model, claim("discount", FORMULA, witness="assert discount(5, 50) == 2"))
    assert (report.findings, report.hidden["refuted"]) == ((), 1)


SHAPES = """
def pairs(text):
    for at in range(0, len(text), 2):
        yield text[at : at + 2]

def lazily(text):
    def letters(): yield from text
    return letters()

def words(text, *, separator: str = " "):
    return text.split(separator)

def tags(text):
    return set(text)

async def fetched(text):
    return text.upper()

class Cart(list):
    def total(self):
        return sum(self) or None
"""
TEST_SHAPES = """
import asyncio
from shapes import *

def test_all():
    assert list(pairs("abc")) == ["ab", "c"] and next(lazily("abc")) == "a"
    assert words("a b") == words("a,b", separator=",") == ["a", "b"]
    assert asyncio.run(fetched("a")) == "A" and Cart([2]).total() == 2
    assert tags("Aa") >= {"a"}
"""


@pytest.mark.parametrize(
    ("quote", "witness", "outcome"),
    [
        ("yield text[", "assert list(pairs('abc')) == ['ab']", "REFUTED"),
        ("yield text[", "found = tuple(pairs('abc'))  # All.\nassert found == ('ab',), found", "REFUTED"),
        ("yield text[", "assert list(pairs('a')) == []", "REPRODUCED"),
        ("return letters()", "assert list(lazily('a')) == []", "REPRODUCED"),
        ("set(text)", "assert sorted(tags('Aa')) == ['a']", "REPRODUCED"),
        ("text.split(", "assert words('a b') == ['a b']", "REFUTED"),
        ("text.split(", "assert words('a,b') == ['a', 'c']", "REPRODUCED"),
        ("text.upper()", "assert await fetched('a') == 'a'", "REFUTED"),
        ("sum(self)", "assert Cart().total() == 0", "REPRODUCED"),
    ],
)
def test_a_test_contradicts_a_witness_about_the_same_call_alone(shop, quote, witness, outcome):
    shop.write({"shapes.py": SHAPES, "test_shapes.py": TEST_SHAPES})
    attempt = tried(shop, "shapes.py", quote, None, witness, sandbox=False)
    assert attempt.outcome.name == outcome, attempt.feedback


@pytest.mark.parametrize(
    ("replacement", "lesson"),
    [
        ("price * (100 - percent) / 100", "It breaks a test that passed: discount(5, 50) returned 2.5"),
        ("price - (price * percent // 100)", "The failing example still fails: discount(1, 50) returned 1"),
    ],
)
async def test_a_fix_that_fails_its_witness_or_breaks_a_test_is_not_offered(shop, model, replacement, lesson):
    model.on("revision", revision((FORMULA, replacement)))
    flagged = claim("discount", FORMULA, witness="assert discount(1, 50) == 0.5")
    (finding,) = (await reviewed(shop, model, flagged, suggest=True)).findings
    assert (finding.grounding, finding.fix) == ("reproduced", None)
    assert lesson in model.asked("revision")[1].user


async def test_a_good_fix_passes_each_check_and_shows_how_behaviour_changes(shop, model):
    model.on("revision", revision(("return price\n", "return max(price - price * percent, 0)\n")))
    flagged = claim(
        "discount", "percent > 100:\n        return price", witness="assert discount(10, 150) == 0"
    )
    shop.write({"prices.py": PRICES, "test_prices.py": TESTS})
    model.on("critique", {"findings": [flagged]}, {"findings": []})
    (finding,) = (await review_async(shop.root / "prices.py", settings=shop.settings, suggest=True)).findings
    assert set(finding.fix.checks.values()) == {"passed"}
    assert "Behaviour changes on" in finding.fix.notes[0]


@pytest.mark.parametrize(("replacement", "is_offered"), [("sum(items)", True), ("sum(set(items))", False)])
async def test_a_performance_fix_must_keep_behaviour(shop, model, replacement, is_offered):
    slow = "sum([item for item in items])"
    shop.write({"sums.py": f"def total(items: list[int]) -> int:\n    return {slow}\n"})
    model.flags(claim("total", slow, category="performance"))
    model.on("revision", revision((slow, replacement)))
    (finding,) = (await review_async(shop.root / "sums.py", settings=shop.settings, suggest=True)).findings
    assert (finding.fix and finding.fix.checks["behaviour"]) == ("passed" if is_offered else None)


async def test_a_fix_cannot_pass_by_rewriting_the_example(shop, model):
    source = 'def greet():\n    """\n    >>> greet()\n    "good morning"\n    """\n    return "hello"\n'
    shop.write({"thing.py": source})
    model.on("revision", revision(('"good morning"', '"hello"')))
    (finding,) = (await review_async(shop.root / "thing.py", settings=shop.settings, suggest=True)).findings
    assert model.asked("revision") and finding.fix is None
