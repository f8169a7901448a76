"""With --run, the model has to prove each grave claim with a test in the project's framework."""

import textwrap

import pytest

from reflect_lsp.app.batch import Batch
from reflect_lsp.app.request import Request
from reflect_lsp.jobs import Listeners
from tests.changes.samples import PYPROJECT, RUN, replace, write
from tests.support.model import claim, revision

FILES = {
    "pyproject.toml": PYPROJECT,
    "prices.py": "def price_of(prices, name):\n    if name not in prices:\n        return 0\n    return prices[name]\n",
    "tests/conftest.py": "import pytest\n\n\n@pytest.fixture\ndef menu():\n    return {'tea': 2}\n",
    "tests/test_prices.py": "from prices import *\n\n\ndef test_tea(menu):\n    assert price_of(menu, 'tea')\n",
}
CLAIM = claim("price_of", "return None", message="An unknown name has no price")
UPHELD = {"upheld": True, "reason": "it stands"}


def offering(*lines, **fields):
    body = textwrap.indent("\n".join(lines), "    ")
    source = f"import prices\n\n\ndef test_it(menu):\n{body}\n"
    return {**UPHELD, "test": {"path": "tests/test_proof.py", "source": source}, **fields}


PROOF = offering("assert prices.price_of(menu, 'rum') == 0")
BROKEN = offering("assert prices.cost_of(menu, 'rum') == 0")
PASSING = offering("assert not prices.price_of(menu, 'rum')")


@pytest.fixture
def shop(project, model):
    write(project, FILES)
    project.commit()
    project.git("switch", "--quiet", "--create", "work")
    replace(project, "prices.py", "return 0", "return None")
    project.commit("Unknown names have no price")
    model.flags(CLAIM)
    return project


def review(project, *arguments):
    return project.review("--diff", "main", *RUN, *arguments)


def groundings(run):
    return [finding["grounding"] for finding in run.json["findings"]]


def test_it_is_shown_how_tests_are_written_tries_again_and_its_proof_is_cached(shop, model):
    model.on("verdict", BROKEN, PROOF, UPHELD)
    run = review(shop)
    (finding,) = run.json["findings"]
    assert (run.code, finding["grounding"], finding["since"]) == (1, "reproduced", "change")
    assert finding["proof"] == PROOF["test"]
    first, second, third = model.asked("verdict")
    for part in ("pytest", "def test_tea(menu)", "def menu():"):
        assert part in first.user
    assert "cost_of" in second.messages[-1]["content"] and "Tries left: 2" in second.messages[-1]["content"]
    assert "is reproduced" in third.messages[-1]["content"]
    assert review(shop).json["findings"] == [finding] and len(model.requests) == 4
    assert "<details>" in shop.cli("review", "--diff", "main", *RUN, "--format", "markdown").out
    assert not (shop.root / "tests/test_proof.py").exists()


def test_it_has_three_tries(shop, model):
    model.on("verdict", lambda request: offering(f"assert prices.absent_{len(request.messages)}"))
    run = review(shop)
    assert (run.code, groundings(run), len(model.asked("verdict"))) == (0, ["unverified"], 4)
    assert any(note.startswith("The exit code is 0 despite") for note in run.json["notes"])


def test_a_reproduced_difference_that_was_intended_is_dropped(shop, model):
    model.on("verdict", PROOF, {"upheld": False, "because": {"quote": "Unknown names have no price"}})
    run = review(shop)
    assert (run.code, groundings(run), run.json["hidden"]) == (0, [], {"refuted": 1})


@pytest.mark.parametrize(("upheld", "left"), [(False, []), (True, ["unverified"])])
def test_a_passing_test_refutes_only_when_the_prover_agrees(shop, model, upheld, left):
    model.on("verdict", PASSING, {"upheld": upheld, "reason": "see the run"})
    assert groundings(review(shop)) == left


@pytest.mark.parametrize(("wanted", "grounding"), [(1, "reproduced"), (7, "unverified")])
def test_in_new_code_a_test_must_pass_under_a_fix(shop, model, wanted, grounding):
    shop.git("checkout", "main", "prices.py")
    write(
        shop, {"prices.py": shop.read("prices.py") + "\n\ndef count(prices):\n    return len(prices) * 0\n"}
    )
    model.flags(claim("count", "len(prices) * 0"))
    model.on(
        "verdict", offering(f"assert prices.count(menu) == {wanted}", "assert prices.count({}) == 0"), UPHELD
    )
    model.on("revision", revision(("len(prices) * 0", "len(list(prices))")))
    if wanted == 7:
        model.on(
            "verdict", offering("assert prices.count(menu) == 7", "assert prices.count(menu) == 8"), UPHELD
        )
    assert groundings(review(shop)) == [grounding]


def test_running_out_of_budget_leaves_a_claim_unverified_and_says_so(shop, model):
    run = review(shop, "--max-tokens", "3000")
    (finding,) = run.json["findings"]
    assert (run.code, finding["severity"], finding["grounding"]) == (3, "major", "unverified")
    assert "not proved, because the budget" in finding["evidence"][-1]["text"]


async def test_a_claim_shows_at_once_and_is_upgraded(shop, model):
    model.on("verdict", PROOF, UPHELD)
    seen = []
    request = Request(diff="main", settings={"run": True, "sandbox": False})
    listeners = Listeners(on_update=lambda report: seen.extend(f.grounding for f in report.findings))
    await Batch(request, listeners).run()
    assert list(dict.fromkeys(seen)) == ["unverified", "reproduced"]


def test_a_finding_is_proved_by_its_id(shop, model):
    model.flags(CLAIM | {"severity": "minor"})
    (finding,) = shop.review("--diff", "main").json["findings"]
    assert (shop.cli("prove", finding["id"]).code, shop.cli("prove", "0" * 10, *RUN).code) == (2, 2)
    run = shop.cli("prove", finding["id"], *RUN)
    assert (run.code, "the model gave no test" in run.out) == (3, True)
    model.on("verdict", PROOF, UPHELD)
    assert "--keep-proof" in shop.cli("prove", finding["id"], *RUN).out
    run = shop.cli("prove", finding["id"], *RUN, "--keep-proof")
    assert "--keep-proof" not in run.out
    assert (run.code, f"reproduced; id: {finding['id']}" in run.out, "passes at the base" in run.out) == (
        1,
        True,
        True,
    )
    assert shop.read("tests/test_proof.py") == PROOF["test"]["source"]
    write(shop, {"tests/test_proof.py": None})
    assert groundings(review(shop)) == ["reproduced"]
    replace(shop, "prices.py", "return None", "return 0")
    assert "its code has changed" in shop.cli("prove", finding["id"], *RUN).err


def test_a_test_that_fails_alike_at_the_base_leaves_a_note_with_the_claim(shop, model):
    model.on("verdict", offering("assert (prices.price_of(menu, 'rum') or 0) == 5"), UPHELD)
    model.on("revision", revision(("return None", "return 5")))
    run = review(shop)
    assert (run.code, groundings(run)) == (0, [])
    assert "Wrong alike before this change, at prices.py:3: An unknown name has no price" in run.json["notes"]
