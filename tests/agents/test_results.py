"""What an agent sends, and how much it gets back."""

import json

import pytest

from reflect_lsp.mcp.texts import MOST_CHARACTERS, fitted
from reflect_lsp.mcp.tools import ClaimsTool, ReviewTool
from tests.agents.shop import NOISY, RUN, STRICT, TRUE_CLAIM, diff, places, verdicts

JAVA = "class Cart {\n    int discount(int amount) {\n        return amount >= 100 ? 10 : 0;\n    }\n}\n"
TEMPLATE = "{% if amount >= 100 %}\n<p>Discount</p>\n{% endif %}\n"


@pytest.mark.parametrize(
    ("sent", "paths"),
    [
        ('["a.py", "b.py"]', ["a.py", "b.py"]),
        ("[id].tsx", ["[id].tsx"]),
        ("2024", ["2024"]),
        ("", []),
        ("null", []),
    ],
)
def test_paths_may_be_a_string(sent, paths):
    assert ReviewTool(paths=sent).paths == paths


@pytest.mark.parametrize("sent", [json.dumps([TRUE_CLAIM]), json.dumps(TRUE_CLAIM), TRUE_CLAIM])
def test_claims_may_be_a_string_or_one_claim(sent):
    assert [claim.quote for claim in ClaimsTool(claims=sent).claims] == [TRUE_CLAIM["quote"]]


@pytest.mark.parametrize("form", [dict, json.dumps])
def test_a_claim_may_bring_a_test(form):
    test = {"path": "test_discount.py", "source": "def test_it(): ..."}
    (claim,) = ClaimsTool(claims=[TRUE_CLAIM | {"test": form(test)}]).claims
    assert vars(claim.test) == test


async def test_many_findings_are_cut_to_the_worst_and_the_rest_counted(shop, ask):
    answer = await ask("check_patch", patch=diff("noisy.py", None, NOISY))
    data = answer.data
    assert 0.9 * MOST_CHARACTERS < len(json.dumps(data)) <= MOST_CHARACTERS >= len(answer.text)
    assert data["breaks"][0]["rule"] == "undefined-name"
    assert len(data["breaks"]) + data["left_out"]["breaks"] == 300
    assert (
        "No code was run" in data["outcome"]
        and f"{data['left_out']['breaks']} of `breaks`" in data["outcome"]
    )


def test_no_part_of_a_result_can_pass_the_limit():
    huge = {"message": "é" * 10**5, "fix": {"edits": [{"text": "x" * 10**5}]}}
    data = {
        "findings": [huge, {"message": "small"}],
        "claims": [{"reason": "\0" * 10**4}] * 20,
        "failures": [{"symbols": ["f"] * 10**4}] * 500,
        "notes": ["n" * 10**5] * 50,
    }
    result = fitted("Done.", data)
    assert len(json.dumps(result)) <= MOST_CHARACTERS
    first, second = result["findings"]
    assert (first["fix"], first["shortened"], second, len(result["claims"])) == (
        None,
        True,
        data["findings"][1],
        20,
    )
    assert result["left_out"].keys() == {"failures", "notes"}


async def test_the_outcome_says_whether_tests_ran(shop, ask):
    shop.write("cart.py", STRICT.replace("sum(prices)", "sum(list(prices))"))
    assert (await ask("review", RUN, diff="HEAD")).data["outcome"].endswith("and tests ran.")


async def test_a_long_request_comes_whole_in_pages_that_fit(shop, ask):
    lines = [f"    print('line {number} of a long function, with ünïcode')\n" for number in range(700)]
    shop.write("long.py", "def long():\n" + "".join(lines))
    first = (await ask("get_change")).data
    pages = [first, *[(await ask("get_change", page=page)).data for page in range(2, first["pages"] + 1)]]
    assert len(pages) > 1 and all(len(json.dumps(page)) <= MOST_CHARACTERS for page in pages)
    change = "".join(page["change"] for page in pages)
    assert all(line in change for line in lines)


@pytest.mark.parametrize(("name", "text"), [("src/Cart.java", JAVA), ("templates/cart.html.j2", TEMPLATE)])
async def test_each_tool_takes_any_file_type(shop, ask, model, name, text):
    shop.write(name, text)
    shop.commit()
    strict = text.replace(">=", ">")
    assert (await ask("check_patch", patch=diff(name, text, strict))).data["status"] == "complete"
    shop.write(name, strict)
    assert "amount > 100" in (await ask("get_change")).data["change"]
    claim = {"path": name, "quote": "amount > 100", "message": "An order of 100 loses its discount"}
    data = (await ask("check_claims", RUN, claims=[claim])).data
    assert (verdicts(data), data["status"]) == (["unverified"], "complete")
    (finding,) = data["findings"]
    model.on(
        "critique",
        {"findings": [{**claim, "symbol": finding["symbol"], "category": "logic", "severity": "major"}]},
    )
    data = (await ask("review", {"model": "scripted"}, diff="HEAD")).data
    assert places(data["findings"]) == places([finding])
