"""What a run shows outranks what a tool says, and one bug is one finding."""

from tests.execution.workshop import PYPROJECT

RUN = ("--run", "--no-sandbox")

SHOP = """
    class Cart:
        size = 1

    def extend(target, names):
        for name in names:
            setattr(target, name.lower(), 2)

    extend(Cart, ["TOTAL", "WEIGHT"])
    HEAVY = Cart.weight

    def total(cart: Cart):
        return f"{cart.total}"

    def tax(cart: Cart, exempt):
        return 0 if exempt else cart.rate

    def discount(cart: Cart):
        return cart.coupon
"""
TESTS = """
    import pytest
    from shop import Cart, discount, tax, total

    def test_total():
        assert total(Cart()) == "2"

    def test_tax():
        assert tax(Cart(), True) == 0

    def test_discount():
        with pytest.raises(AttributeError):
            discount(Cart())
"""


def claims(run):
    return [finding["message"].split("`")[-2] for finding in run.json["findings"]]


def test_a_claim_falls_only_when_a_passing_test_gets_through_its_code(project, runs):
    project.write("pyproject.toml", PYPROJECT)
    project.write("shop.py", SHOP)
    project.write("test_shop.py", TESTS)
    assert claims(project.review()) == ["weight", "total", "rate", "coupon"]
    run = project.review(*RUN)
    assert (claims(run), run.json["hidden"]) == (["rate", "coupon"], {"refuted": 2})
    runs.clear()
    assert (claims(project.review(*RUN)), runs) == (["rate", "coupon"], [])


def test_a_passing_test_does_not_refute_what_holds_for_some_values(project):
    project.write("pyproject.toml", PYPROJECT)
    project.write("shop.py", "def more(prices: dict[str, int]):\n    return prices.get('tea') + 1\n")
    project.write(
        "test_shop.py", "from shop import more\ndef test_more():\n    assert more({'tea': 1}) == 2\n"
    )
    (finding,) = project.review(*RUN).json["findings"]
    assert "ty" in [evidence["kind"] for evidence in finding["evidence"]]


def test_a_bug_that_a_tool_and_a_test_both_see_is_one_finding_with_the_tools_fix(project):
    project.write("pyproject.toml", PYPROJECT)
    project.write("shop.py", "def dump(order):\n    return json.dumps(order)\n")
    project.write("test_shop.py", "from shop import dump\ndef test_dump():\n    assert dump(1) == '1'\n")
    (finding,) = project.review(*RUN, "--suggest").json["findings"]
    assert (finding["rule"], finding["grounding"]) == ("failing-test", "reproduced")
    assert {"test", "ruff", "ty"} <= {evidence["kind"] for evidence in finding["evidence"]}
    assert finding["fix"]["title"] == "Add `import json`"


def test_silencing_the_tool_does_not_hide_the_failing_test(project):
    project.write("pyproject.toml", PYPROJECT)
    project.write("shop.py", "def dump(order):\n    return nope  # reflect: ignore[undefined-name]\n")
    project.write("test_shop.py", "from shop import dump\ndef test_dump():\n    assert dump(1)\n")
    assert project.review(*RUN).rules == ["failing-test"]
