"""The second opinion: when it is asked, what it is shown, and what it needs to drop a claim."""

import pytest

from tests.changes.samples import write
from tests.changes.shop import FILES, GUARD, asking, edit
from tests.support.model import claim
from tests.support.projects import user_settings

DOUBTFUL = claim("price_of", "prices[name]", confidence=0.6)
REFUTED = ([], {"refuted": 1})


def refuting(path, quote):
    return {"upheld": False, "reason": "it is meant", "because": {"path": path, "quote": quote}}


def outcome(project, *arguments):
    report = project.review("--diff", "main", *arguments).json
    return [finding["severity"] for finding in report["findings"]], report["hidden"]


@pytest.fixture
def shop(project, model):
    write(project, FILES)
    project.commit()
    project.git("switch", "--quiet", "--create", "work")
    edit(project, "prices.py", GUARD, "")
    project.commit("Unknown names are an error now")
    model.flags(DOUBTFUL)
    return project


@pytest.mark.parametrize(
    ("path", "quote"),
    [("cart.py", "for name in names"), ("prices.py", "if name not in prices:"), (None, "names are an error")],
)
def test_a_claim_is_dropped_by_a_real_quote_and_the_verdict_is_cached(shop, model, path, quote):
    user_settings('second-opinion-model = "judge"')
    model.on("verdict", refuting(path, quote))
    assert outcome(shop) == REFUTED
    (finding,) = shop.review("--diff", "main", "--all").json["findings"]
    assert (finding["severity"], finding["evidence"][-1]["text"]) == ("minor", "refuted: it is meant")
    assert [request.body["model"] for request in model.requests] == ["scripted", "judge"]


@pytest.mark.parametrize(
    "verdict",
    [
        {"upheld": False, "reason": "I cannot see the caller"},
        refuting("cart.py", "if name in prices"),
        refuting("absent.py", "for name in names"),
        refuting(None, "for name in names"),
        refuting("cart.py", ")"),
    ],
)
def test_without_a_real_quote_the_claim_stands(shop, model, verdict):
    model.on("verdict", verdict)
    assert outcome(shop) == (["major"], {})


def test_it_sees_what_the_critic_read_and_may_look_up_more(shop, model):
    model.on("critique", asking(("definition", "label")), {"findings": [DOUBTFUL]})
    model.on(
        "verdict", {"lookups": [{"kind": "read", "target": "stock.py"}]}, refuting("stock.py", "shelf.get")
    )
    assert outcome(shop) == REFUTED
    first, second = model.asked("verdict")
    for part in ("Unknown names", "-|        return 0", "def total(", "name.strip().title()"):
        assert part in first.user
    assert "shelf.get(name, 0)" in second.messages[-1]["content"]


def test_a_verdict_is_stale_when_the_test_that_excused_the_change_goes(shop, model):
    write(shop, {"test_prices.py": "def test_unknown():\n    assert KeyError\n"})
    model.on("verdict", refuting("test_prices.py", "assert KeyError"))
    assert outcome(shop) == REFUTED
    assert "Changed test test_unknown" in model.asked("verdict")[0].user
    write(shop, {"test_prices.py": None})
    assert outcome(shop) == (["major"], {})


def test_a_verdict_outlasts_a_new_commit_message_but_not_the_loss_of_the_one_that_it_quotes(shop, model):
    model.on("verdict", refuting(None, "names are an error"))
    assert outcome(shop) == REFUTED
    shop.git("commit", "--quiet", "--allow-empty", "--message", "More")
    assert (outcome(shop), len(model.asked("verdict"))) == (REFUTED, 1)
    shop.git("reset", "--quiet", "--soft", "main")
    shop.commit("Tidy")
    assert outcome(shop) == (["major"], {})


def test_a_claim_that_could_not_be_judged_is_minor_and_the_run_incomplete(shop, model):
    model.on("verdict", {"upheld": "perhaps"})
    run = shop.review("--diff", "main")
    assert (run.code, run.json["findings"][0]["severity"]) == (3, "minor")


@pytest.mark.parametrize("fields", [{"confidence": 0.8}, {"severity": "minor"}])
def test_with_no_run_a_sure_or_a_minor_claim_costs_no_verdict(shop, model, fields):
    model.flags(DOUBTFUL | fields)
    assert len(outcome(shop)[0]) == 1
    assert model.asked("verdict") == []


def test_an_ignored_claim_costs_no_verdict(shop, model):
    edit(shop, "prices.py", "prices[name])", "prices[name])  # reflect: ignore[logic]")
    assert outcome(shop) == ([], {"ignored": 1})
    assert model.asked("verdict") == []
