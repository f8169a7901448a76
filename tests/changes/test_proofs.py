"""A witness on both versions."""

import pytest

from tests.changes.shop import FILES, GUARD, edit
from tests.support.model import claim, revision
from tests.support.projects import user_settings

RAISES = "    if name not in prices:\n        raise LookupError(name)\n"


@pytest.fixture
def shop(branch):
    user_settings("sandbox = false")
    return branch(FILES)


def findings(project, *arguments):
    report = project.review("--diff", "main", "--run", *arguments).json
    assert report["failures"] == []
    return report["findings"]


def evidence(finding):
    return {item["kind"]: item["text"] for item in finding["evidence"]}


@pytest.mark.parametrize(
    ("guard", "quote"),
    [
        ("", "prices[name]"),
        (RAISES, "raise LookupError(name)"),
        (RAISES, "return rounded(prices[name])"),
    ],
    ids=["a crash", "a deliberate raise", "it misses the quoted line"],
)
def test_a_witness_that_passed_before_shows_both_results(shop, model, guard, quote):
    edit(shop, "prices.py", GUARD, guard)
    model.flags(claim("price_of", quote, witness="assert price_of({}, 'tea') == 0"))
    (finding,) = findings(shop)
    assert (finding["grounding"], finding["since"]) == ("reproduced", "change")
    assert "Error" in evidence(finding)["witness"] and "passes at the base" in evidence(finding)["before"]


@pytest.mark.parametrize(
    ("witness", "now", "before"),
    [
        (
            "assert 'T' in label('tea')",
            "label('tea') returned 'tea', expected to hold 'T'",
            ": label('tea') gave 'Tea'",
        ),
        ("assert label('a') == 'A'\nassert label('') == ''", "label('a') returned 'a', expected 'A'", ""),
    ],
)
def test_both_results_are_of_the_same_call(shop, model, witness, now, before):
    edit(shop, "prices.py", ".title()", ".lower()")
    model.flags(claim("label", ".lower()", witness=witness))
    shown = evidence(findings(shop)[0])
    assert (shown["witness"], shown["before"]) == (now, f"it passes at the base{before}")


def test_a_check_that_new_code_skips_is_reproduced_by_a_script_that_raises(shop, model):
    new = "def taken(n):\n    if n > 0:\n        return n\n    if n > 9:\n        raise ValueError(n)\n\n\n"
    edit(shop, "stock.py", "def in_stock", f"{new}def in_stock")
    witness = "try:\n    taken(10)\nexcept ValueError:\n    pass\nelse:\n    raise SystemExit('10 is taken')"
    model.flags(claim("taken", "n > 9", witness=witness))
    (finding,) = findings(shop)
    assert (finding["grounding"], evidence(finding)["witness"]) == (
        "reproduced",
        "taken(10) failed: 10 is taken",
    )


@pytest.mark.parametrize(
    ("head", "grounding"), [("async def test_it", "reproduced"), ("def check", "unverified")]
)
def test_a_witness_whose_assertion_did_not_run_refutes_nothing(shop, model, head, grounding):
    edit(shop, "prices.py", GUARD, "")
    model.flags(
        claim("price_of", "prices[name]", witness=f"{head}():\n    assert price_of({{}}, 'tea') == 0")
    )
    assert [finding["grounding"] for finding in findings(shop)] == [grounding]


def test_an_intended_difference_is_dropped_by_the_second_opinion(shop, model):
    edit(shop, "prices.py", GUARD, RAISES)
    shop.commit("Refuse unknown names")
    model.flags(claim("price_of", "raise LookupError(name)", witness="assert price_of({}, 'tea') == 0"))
    model.on(
        "verdict", {"reason": "It is asked for", "upheld": False, "because": {"quote": "Refuse unknown"}}
    )
    assert findings(shop) == []
    (verdict,) = model.asked("verdict")
    assert "Refuse unknown names" in verdict.user and "At the base:\n- the file: passed" in verdict.user


def test_a_witness_that_reads_the_source_proves_nothing(shop, model):
    edit(shop, "prices.py", GUARD, "")
    model.flags(claim("price_of", "prices[name]", witness="assert 'return 0' in open('prices.py').read()"))
    assert [finding["grounding"] for finding in findings(shop)] == ["unverified"]


def test_where_only_the_model_expects_a_value_it_says_so_and_no_fix_is_written(shop, model):
    edit(shop, "stock.py", "def in_stock", "def doubled(amount):\n    return amount * 2\n\n\ndef in_stock")
    before = shop.read("stock.py")
    model.flags(claim("doubled", "amount * 2", witness="assert doubled(2) == 6"))
    model.on("revision", revision(("amount * 2", "amount * 3")))
    (finding,) = findings(shop, "--fix")
    assert "only the model says" in evidence(finding)["expectation"]
    assert finding["fix"] and shop.read("stock.py") == before


def test_the_doctest_of_a_caller_in_another_file_runs_on_both_versions(branch):
    user_settings("sandbox = false")
    example = '    """\n    >>> total({}, ["water"])\n    0\n    """\n    return sum'
    project = branch(FILES | {"cart.py": FILES["cart.py"].replace("    return sum", example)})
    edit(project, "prices.py", GUARD, "")
    report = project.review("--diff", "main", "--run").json
    (finding,) = report["findings"]
    assert (finding["rule"], finding["since"], report["notes"]) == ("failing-doctest", "change", [])
    assert "at the base" in evidence(finding)["before"]
