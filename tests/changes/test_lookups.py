"""What a model may ask about the project, and what it can never get."""

import pytest

from tests.changes.samples import PYPROJECT, write
from tests.changes.shop import FILES, GUARD, answer, asking, edit
from tests.support.model import claim
from tests.support.programs import require
from tests.support.projects import user_settings

TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
MORE = {
    "kinds.py": "class Kind:\n    def cost(self):\n        return 1\n"
    "class Dear(Kind):\n    def cost(self):\n        return 99\n",
    "test_stock.py": "from stock import in_stock\n\n\ndef test_empty():\n    assert in_stock({}, 'a') == 0\n",
    "login.py": f"TOKEN = {TOKEN!r}\n\n\ndef login():\n    return 'Bearer', {TOKEN!r}\n",
    "private/plans.py": "from prices import price_of\n\n\ndef plan():\n    return price_of('excluded words', 1)\n",
    ".gitignore": "local.py\nnotes.txt\ndeploy\n",
    "deploy/prices.py": "# ignored words\n",
    "local.py": "from prices import price_of\n\n\ndef mine():\n    return price_of('ignored words', 1)\n",
    "notes.txt": "ignored words",
    "pyproject.toml": f'{PYPROJECT}[tool.reflect]\nexclude = ["private"]\n',
}


@pytest.fixture
def shop(branch, project, tmp_path):
    (tmp_path / "outside.py").write_text("def outer():\n    return 'outside words'\n")
    (project.root / "linked.py").symlink_to(tmp_path / "outside.py")
    branch(FILES | MORE)
    edit(project, "prices.py", GUARD, "")
    return project


@pytest.mark.parametrize(
    ("kind", "target", "expected"),
    [
        ("definition", "in_stock", "6|    return shelf.get(name, 0)"),
        ("definition", "kinds.py:Dear.cost()", "return 99"),
        ("callers", "price_of", "total in cart.py"),
        ("subclasses", "Kind.cost", "return 99"),
        ("tests", "in_stock", "test_empty in test_stock.py"),
        ("search", "shelf.get", "stock.py:6|return shelf.get(name, 0)"),
        ("definition", "absent", "no function or class of that name"),
        ("definition", "../../etc/passwd", "no function or class of that name"),
        ("definition", "", "Give a target"),
        ("search", "\0(*[", "None found"),
        ("search", "x" * 5000, "too long"),
        ("run", "print(1)", "not permitted"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_each_question_gets_a_fenced_answer_and_none_fails_the_review(shop, model, kind, target, expected):
    text = answer(shop, model, kind, target)
    assert text.startswith(f"Look-up: {kind}") and expected in text.split("```")[1]


def test_answers_are_bounded(shop, model):
    write(shop, {"test_many.py": "".join(f"NEEDLE_{row} = {'x' * 400!r}\n" for row in range(300))})
    text = answer(shop, model, "search", "NEEDLE")
    assert len(text) < 4500 and " more." in text


@pytest.mark.parametrize(
    "questions",
    [
        [("definition", name) for name in ("plan", "mine", "outer", "login")],
        [("search", " words"), ("search", "ghp_"), ("search", "TOKEN"), ("callers", "price_of")],
    ],
)
def test_no_answer_holds_what_is_excluded_ignored_outside_or_a_credential(shop, model, questions):
    model.on("critique", asking(*questions), {"findings": []})
    shop.review("--diff", "main")
    sent = str(model.requests[-1].messages)
    assert "<masked-" in model.requests[-1].messages[-1]["content"]
    assert not any(part in sent for part in ("excluded words", "ignored words", "outside words", TOKEN[4:]))


def test_a_search_cannot_confirm_a_guess_at_a_credential(shop, model):
    assert "None found" in answer(shop, model, "search", TOKEN[:12])


def test_a_model_that_asks_for_ever_is_stopped_and_its_findings_stand(shop, model):
    endless = asking(*(("search", f"name{n}") for n in range(4)))
    model.on("critique", endless | {"findings": [claim("price_of", "prices[name]")]})
    report = shop.review("--diff", "main").json
    assert len(model.asked("critique")) == 3
    assert [finding["symbol"] for finding in report["findings"]] == ["price_of"]
    assert any("was stopped" in note for note in report["notes"])


@pytest.mark.parametrize(
    ("said", "status"), [([claim("price_of", "prices[name]")], "complete"), ([], "incomplete")]
)
def test_a_last_reply_of_look_ups_alone_is_never_a_clean_review(shop, model, said, status):
    question = asking(("search", "price"))
    model.on("critique", question | {"findings": said}, {"lookups": question["lookups"]})
    report = shop.review("--diff", "main").json
    assert (report["status"], len(report["findings"])) == (status, len(said))


def test_a_script_runs_before_and_after_the_change(shop, model):
    user_settings("sandbox = false")
    text = answer(shop, model, "run", "print('cost', price_of({}, 'tea'))", "--run")
    assert "Before the change:\ncost 0\n\nAfter the change:\n(it raised KeyError at prices.py:5" in text


@pytest.mark.real
def test_a_script_sees_nothing_that_is_withheld_and_its_output_is_masked(shop, model, tmp_path):
    require("bwrap")
    names = [
        "private/plans.py",
        "local.py",
        "deploy/prices.py",
        "notes.txt",
        "linked.py",
        str(tmp_path / "outside.py"),
        "login.py",
    ]
    script = f"""
import contextlib
for name in {names}:
    with contextlib.suppress(OSError):
        print(open(name).read())
"""
    text = answer(shop, model, "run", script, "--run")
    assert "def login" in text and "<masked-" in text
    assert " words" not in text and TOKEN[4:] not in text


@pytest.mark.real
def test_a_witness_sees_no_ignored_file_but_the_modules_that_the_project_imports(branch, model):
    require("bwrap")
    generated = {
        ".gitignore": "built.py\nnotes.txt\n",
        "built.py": "RATE = 2\n",
        "notes.txt": "ignored words",
    }
    project = branch(
        {"rates.py": "from built import RATE\n\n\ndef rate(n):\n    return n * RATE\n", **generated}
    )
    edit(project, "rates.py", "n * RATE", "n + RATE")
    witness = "import os\nseen = os.path.isfile('notes.txt') and open('notes.txt').read()\nassert rate(5) == 10, seen"
    model.flags(claim("rate", "n + RATE", witness=witness))
    run = project.review("--diff", "main", "--run")
    assert [finding["grounding"] for finding in run.json["findings"]] == ["reproduced"]
    assert "ignored words" not in run.out + str([request.messages for request in model.requests])
