"""get_change and check_claims."""

import asyncio

import pytest

from reflect_lsp.findings import UsageError
from tests.agents.shop import CART, FALSE_CLAIM, RUN, STRICT, TRUE_CLAIM, verdicts
from tests.support.model import claim
from tests.support.programs import require
from tests.support.projects import user_settings


async def test_a_claim_without_a_place_says_why(shop, ask):
    shop.write("cart.py", STRICT.replace("return 0", "return 0  # reflect: ignore"))
    claims = [
        {**TRUE_CLAIM, "quote": "amount < 5"},
        {**TRUE_CLAIM, "path": "absent.py"},
        {**TRUE_CLAIM, "quote": "return"},
        {**TRUE_CLAIM, "quote": "return", "symbol": "total", "witness": None},
        {**TRUE_CLAIM, "quote": "return 0"},
    ]
    data = (await ask("check_claims", claims=claims)).data
    assert verdicts(data) == ["unanchored", "unanchored", "unanchored", "unverified", "silenced"]
    reasons = ["not in cart.py", "does not exist", "each of total, discount", "no witness", "by a comment"]
    assert all(reason in said["reason"] for reason, said in zip(reasons, data["claims"], strict=True))
    assert [finding["symbol"] for finding in data["findings"]] == ["total"]


def test_a_dismissed_statement_silences_another_claim_unless_a_run_proves_it(shop, ask, model):
    shop.write("cart.py", STRICT)
    model.flags(claim("discount", "amount > 100", severity="minor"))
    (finding,) = shop.review("--model", "scripted").json["findings"]
    assert shop.cli("dismiss", finding["id"]).code == 0
    claims = [{**TRUE_CLAIM, "witness": None}, TRUE_CLAIM]
    data = asyncio.run(ask("check_claims", RUN, claims=claims)).data
    assert verdicts(data) == ["silenced", "reproduced"]
    assert [finding["grounding"] for finding in data["findings"]] == ["reproduced"]


async def test_a_fault_is_dated_against_the_base_that_is_named(shop, ask):
    shop.write("cart.py", STRICT)
    shop.commit()
    for ref, since in ((None, "before"), ("HEAD~1", "change")):
        (ruling,) = (await ask("check_claims", RUN, claims=[TRUE_CLAIM], diff=ref)).data["claims"]
        assert (ruling["verdict"], ruling["since"]) == ("reproduced", since)


async def test_the_users_model_and_the_agent_do_not_stand_in_for_each_other(shop, ask, model):
    shop.write("cart.py", STRICT)
    named = {"model": "scripted"}
    data = (await ask("check_claims", named, claims=[TRUE_CLAIM])).data
    assert "second opinion: upheld" in data["claims"][0]["reason"]
    assert (await ask("review", named, diff="HEAD")).data["findings"] == []
    assert "Unit discount" in (await ask("get_change", named)).data["change"]
    assert [request.role for request in model.requests] == ["verdict", "critique"]


async def test_a_large_change_comes_in_pages_without_what_is_withheld(shop, ask):
    user_settings('batch-tokens = 100\nexclude = ["private/"]')
    key = "ghp_" + "a1B2c3D4e5F6" * 3
    body = "".join(f"    print('line {number} of a long function')\n" for number in range(4))
    shop.write("cart.py", f"{CART}\n\ndef one():\n{body}\n\ndef two():\n{body}    return {key!r}\n")
    shop.write("private/plan.py", "def merger():\n    return 1\n")
    first, second = [(await ask("get_change", page=page)) for page in (1, 2)]
    assert first.data["pages"] == 2
    assert "Unit one" in first.text and "Unit two" in second.text
    assert not any(word in first.text + second.text for word in (key, "merger"))
    for name, reason in (
        (".env", "ignored by git"),
        ("private", "excluded"),
        ("private/plan.py", "excluded"),
    ):
        with pytest.raises(UsageError, match=reason):
            await ask("review", paths=[name])


async def test_a_witness_that_cannot_run_makes_the_check_incomplete(shop, ask):
    answer = await ask("check_claims", RUN | {"max_seconds": 0}, claims=[FALSE_CLAIM])
    assert (verdicts(answer.data), answer.data["status"]) == (["unverified"], "incomplete")
    assert answer.text.startswith("Incomplete check.")


@pytest.mark.real
async def test_in_the_sandbox_a_witness_reads_nothing_outside_or_withheld(shop, ask, tmp_path):
    require("bwrap")
    shop.write("cart.py", STRICT)
    (outside := tmp_path / "outside.txt").write_text("hunter2")
    readers = [
        {**FALSE_CLAIM, "witness": f"assert total([]) == open({str(path)!r}).read()"}
        for path in (outside, shop.root / ".env")
    ]
    answer = await ask("check_claims", {"run": True}, claims=[TRUE_CLAIM, *readers])
    assert verdicts(answer.data)[0] == "reproduced"
    assert "hunter2" not in f"{answer.text} {answer.data}"


async def test_with_no_model_the_change_is_given_in_every_language(shop, ask):
    shop.write("cart.py", STRICT)
    shop.write("tax/Rate.java", "class Rate {\n    int percent() { return 21; }\n}\n")
    change, folder = (await ask("get_change")).data, (await ask("get_change", paths=["tax"])).data
    assert "Unit discount" in change["change"]
    assert ["return 21" in data["change"] for data in (change, folder)] == [True, True]
    no_model = "No model is asked: REFLECT_BASE_URL is set, but REFLECT_MODEL is not"
    assert (change["skipped"], folder["skipped"], folder["notes"]) == ([], [], [no_model])
