"""What a model may ask about the project, and what it can never get."""

import sys
from pathlib import Path

import pytest

from reflect_lsp.execution.runner import Runner
from tests.changes.samples import PYPROJECT, write
from tests.changes.shop import FILES, GUARD, answer, asking, edit
from tests.support.model import claim
from tests.support.programs import require
from tests.support.projects import user_settings

TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
MORE = {
    "kinds.py": "class Kind:\n    def cost(self):\n        return 1\n"
    "class Dear(Kind):\n    def cost(self):\n        return 99\nLIMIT = [\n    3,\n]\n",
    "other/kinds.py": "def cost():\n    return 7\n",
    "web/page.html": "<b>{{ price_of(tea) }}</b>\n",
    "Till.java": "class Till {\n    int open() {\n        return 1;\n    }\n}\n",
    ".env": "NOTE=credential words\n",
    "deploy.pem": "credential words\n",
    "test_stock.py": "from stock import in_stock\n\n\ndef test_empty():\n    assert in_stock({}, 'a') == 0\n",
    "login.py": f"TOKEN = {TOKEN!r}\n\n\ndef login():\n    return 'Bearer', {TOKEN!r}\n",
    "private/plans.py": "from prices import price_of\n\n\ndef plan():\n    return price_of('excluded words', 1)\n",
    ".gitignore": "local.py\nnotes.txt\ndeploy\n",
    "deploy/prices.py": "# ignored words\n",
    "local.py": "from prices import price_of\n\n\ndef mine():\n    return price_of('ignored words', 1)\n",
    "notes.txt": "ignored words",
    "pyproject.toml": f'{PYPROJECT}[tool.reflect]\nexclude = ["private"]\n',
}
WITHHELD = ("private/plans.py", "local.py", "linked.py", ".env", "deploy.pem", "../outside.py", ".git/config")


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
        ("search", "shelf.get", "stock.py\n5|def in_stock(shelf, name):\n6|    return shelf.get(name, 0)"),
        ("search", "rounded(", "prices.py"),
        ("search", "price_of", "page.html\n1|<b>{{ price_of(tea) }}</b>"),
        ("read", "stock.py", "1|def rounded(amount):"),
        ("read", "./stock.py:6-6", "\n6|    return shelf.get(name, 0)\nThe file has 6 lines."),
        ("read", "page.html", "price_of(tea)"),
        ("old", "prices.py:5-6", "5|    if name not in prices:"),
        ("list", "**/*.html", "web/page.html"),
        ("list", "web", "web/page.html"),
        ("list", "*.{html,css}", "web/page.html"),
        ("definition", "LIMIT", "kinds.py\n6|        return 99\n7|LIMIT = [\n8|    3,\n9|]"),
        ("definition", "Till.open", "Till.open in Till.java\n2|    int open() {"),
        ("definition", "other/kinds.py:cost", "return 7"),
        ("callers", "price_of", "web/page.html\n1|<b>{{ price_of(tea)"),
        ("callers", "Till.open", "No use could be resolved. This is a text search"),
        ("read", "absent.py", "No such file"),
        ("read", "stock.py:900-", "The file has 6 lines."),
        ("read", "\0", "No such file"),
        ("list", "[*" * 100, "Paths that match: 0"),
        ("list", "{x,y}" * 60, "Paths that match: 0"),
        ("list", "{web,other}/*.{html,py}", "Paths that match: 2"),
        ("definition", "absent", "No definition"),
        ("definition", "../../etc/passwd", "No definition"),
        ("definition", "", "Give a `target`"),
        ("search", "\0(*[", "None found"),
        ("search", "x" * 5000, "too long"),
        ("run", "print(1)", "not permitted"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_each_question_gets_a_fenced_answer_and_none_fails_the_review(shop, model, kind, target, expected):
    text = answer(shop, model, kind, target)
    assert text.startswith(f"Look-up: {kind}") and expected in text.split("```")[1]


@pytest.mark.parametrize(
    ("kind", "target", "advice"),
    [
        ("search", "NEEDLE", "Cut: these lines match too"),
        ("read", "many.py", "For the rest, ask for many.py:"),
        ("definition", "many", "The rest is at many.py:"),
    ],
)
def test_an_answer_that_is_cut_says_how_to_get_the_rest(branch, model, kind, target, advice):
    lines = "".join(f"    NEEDLE_{row} = {'x ' * 200!r}\n" for row in range(300))
    project = branch(FILES | {"many.py": f"def many():\n{lines}"})
    edit(project, "prices.py", GUARD, "")
    text = answer(project, model, kind, target)
    assert len(text) < 21_000 and advice in text


def test_a_path_narrows_a_search(shop, model):
    question = {"kind": "search", "target": "price_of", "path": "web/**"}
    model.on("critique", {"lookups": [question]}, {"findings": []})
    shop.review("--diff", "main")
    text = model.requests[-1].messages[-1]["content"]
    assert "page.html" in text and "cart.py" not in text


def test_a_search_of_what_cannot_be_searched_does_not_claim_absence(shop, model):
    model.on(
        "critique", {"lookups": [{"kind": "search", "target": "words", "path": ".env"}]}, {"findings": []}
    )
    shop.review("--diff", "main")
    assert "Nothing was searched" in model.requests[-1].messages[-1]["content"]


def test_deleted_code_can_be_looked_up(shop, model):
    write(shop, {"stock.py": None})
    assert "Deleted by the change: in_stock in stock.py" in answer(shop, model, "definition", "in_stock")
    shop.cli("cache", "clear")
    assert "shelf.get" in answer(shop, model, "old", "stock.py")


def test_each_round_only_adds_to_the_conversation(shop, model):
    model.on("critique", asking(("read", "cart.py")), asking(("read", "stock.py")), {"findings": []})
    shop.review("--diff", "main")
    first, second, third = model.requests
    assert third.messages[:4] == second.messages and second.messages[:2] == first.messages
    assert first.body["response_format"] == third.body["response_format"]


class TestInstalledPackages:
    @pytest.fixture
    def site(self, shop, tmp_path):
        environment = shop.root / ".venv"
        packages = environment / f"lib/python3.{sys.version_info.minor}/site-packages"
        (packages / "coins").mkdir(parents=True)
        (environment / "pyvenv.cfg").write_text(f"home = {Path(sys._base_executable).parent}\n")
        (environment / ".gitignore").write_text("*\n")
        (packages / "coins/__init__.py").write_text("def mint(n):\n    return n * 12345\n")
        (packages / "coins/keys.json").write_text('"outside words"')
        (tmp_path / "far").mkdir()
        (tmp_path / "far/distant.py").write_text("def away():\n    return 'outside words'\n")
        (packages / "far.pth").write_text(f"{tmp_path / 'far'}\n")
        (packages / "hop.py").symlink_to(tmp_path / "outside.py")
        (packages / "leap").symlink_to(tmp_path / "far")
        imports = "from coins import mint\nfrom distant import away\nfrom hop import outer\n"
        write(shop, {"bank.py": f"{imports}\n\ndef pay():\n    return mint(1), away(), outer()\n"})
        return shop

    @pytest.mark.parametrize(
        ("kind", "target"),
        [("definition", "mint"), ("definition", "coins.mint"), ("read", "site-packages/coins/__init__.py")],
    )
    def test_their_source_can_be_read(self, site, model, kind, target):
        assert "n * 12345" in answer(site, model, kind, target)

    def test_no_link_or_pth_file_leads_out_of_them(self, site, model):
        names = ("away", "outer", "distant.away", "hop.outer", "leap.distant.away", "hop.py:outer")
        paths = ("hop.py", "leap/distant.py", "coins/keys.json", "../../../../../outside.py", "far.pth")
        questions = [*(("definition", name) for name in names), *(("read", path) for path in paths)]
        model.on("critique", asking(*questions), {"findings": []})
        site.review("--diff", "main")
        assert "outside words" not in str(model.requests[-1].messages)
        assert model.requests[-1].messages[-1]["content"].count("No such file") == len(paths)


def test_a_link_that_the_base_had_leads_nowhere(shop, model):
    write(shop, {"linked.py": None})
    write(shop, {"linked.py": "def outer():\n    return 1\n"})
    answer(shop, model, "old", "linked.py")
    assert "outside words" not in str(model.requests[-1].messages)


def test_the_other_projects_of_the_folder_that_is_reviewed_can_be_searched(branch, model):
    api = {f"api/{name}": text for name, text in (FILES | {"pyproject.toml": PYPROJECT}).items()}
    project = branch(api | {"web/cart.js": "fetch('/price_of')\n"})
    edit(project, "api/prices.py", GUARD, "")
    assert "web/cart.js" in answer(project, model, "search", "price_of")
    project.cli("cache", "clear")
    assert "cart.js" not in answer(project, model, "search", "price_of", "api")


@pytest.mark.parametrize(
    "questions",
    [
        [("definition", name) for name in ("plan", "mine", "outer", "login")],
        [("search", " words"), ("search", "ghp_"), ("search", "TOKEN"), ("callers", "price_of")],
        [(kind, name) for kind in ("read", "old") for name in (*WITHHELD[:5], "login.py")],
        [(kind, name) for kind in ("read", "old") for name in (*WITHHELD[5:], "login.py")],
    ],
)
def test_no_answer_holds_what_is_excluded_ignored_outside_or_a_credential(shop, model, questions):
    model.on("critique", asking(*questions), {"findings": []})
    shop.review("--diff", "main")
    sent = str(model.requests[-1].messages)
    assert "<masked-" in model.requests[-1].messages[-1]["content"]
    words = (f"{kind} words" for kind in ("excluded", "ignored", "outside", "credential"))
    assert not any(part in sent for part in (*words, TOKEN[4:], "repositoryformatversion"))


def test_a_search_cannot_confirm_a_guess_at_a_credential(shop, model):
    assert "None found" in answer(shop, model, "search", TOKEN[:12])


def test_a_model_that_asks_for_ever_is_stopped_and_its_findings_stand(shop, model):
    endless = asking(*(("search", f"name{n}") for n in range(4)))
    model.on("critique", endless | {"findings": [claim("price_of", "prices[name]")]})
    report = shop.review("--diff", "main").json
    assert len(model.asked("critique")) == 1 + 8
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
    assert "Before the change:\ncost 0\n\nAfter the change:\n(price_of({}, 'tea') raised KeyError" in text


def test_a_script_whose_result_is_not_cached_runs_once_for_all_units(shop, model, monkeypatch):
    runs = []

    async def hang(self, change, snapshot, source, may_run):
        runs.append(source)
        return "It did not end."

    monkeypatch.setattr(Runner, "script", hang)
    user_settings("sandbox = false")
    edit(shop, "prices.py", ".title()", ".upper()")
    assert "It did not end." in answer(shop, model, "run", "while True: pass", "--run")
    assert runs == ["while True: pass"]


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
