"""A credential that a run meets reaches no prompt, no report and nothing that is stored."""

import json
import os
from pathlib import Path

import pytest

from reflect_lsp.text import Masker
from tests.changes.samples import RUN, found, write
from tests.support.model import claim, revision

SECRET = "Zq8vK3xW7mT2pL9c"
LONG_SECRET = "Hj4nB6dF1sG5yR0uXe7aQw2iOk9tVb3zMc8l"
FORMATS = ("text", "json", "sarif", "github", "gitlab", "rdjson", "markdown")
PIECE = 6

LOGIN = "def login(value):\n    return len(value)\n"
RAISING = "def login(value):\n    raise ValueError(value)\n"
IMPORTS = "import json\nfrom pathlib import Path\n\nimport pytest\nfrom login import login\n\n"
DATA = 'json.loads((Path(__file__).parent / "account.json").read_text())'


def failing(argument, above=""):
    return f'{IMPORTS}{above}\n\n\ndef test_login():\n    assert login({argument}) == "welcome"\n'


CASES = {
    "a constant of the test": {"test_login.py": failing("PASSWORD", f'PASSWORD = "{SECRET}"')},
    "a data file": {"account.json": json.dumps({"api_key": SECRET}), "test_login.py": failing(DATA)},
    "a fixture in conftest": {
        "conftest.py": f"""
            import pytest

            PASSWORD = "{SECRET}"


            @pytest.fixture
            def word():
                return PASSWORD
            """,
        "test_login.py": failing("word").replace("test_login()", "test_login(word)"),
    },
    "a YAML line that ends in a comment": {
        "db.yaml": f"db:\n  password: {SECRET}.v2  # until June\n",
        "test_login.py": failing('Path(__file__).with_name("db.yaml").read_text().split()[2]'),
    },
    "the id of a case": {
        "test_login.py": failing("url").replace(
            "def test_login()",
            f'@pytest.mark.parametrize("url", ["db://ann:{SECRET}@db/shop"])\ndef test_login(url)',
        )
    },
    "the text of an exception": {
        "login.py": RAISING,
        "account.json": json.dumps(f"db://ann:{SECRET}@db/shop"),
        "test_login.py": failing(DATA),
    },
    "cut by the headline": {
        "account.json": json.dumps(f"db://ann:{LONG_SECRET}@db/shop"),
        "test_login.py": failing(DATA),
    },
    "cut by the longest value that is shown": {
        "login.py": "def login(value):\n    return value\n",
        "account.json": json.dumps("word " * 35 + f"db://ann:{LONG_SECRET}@db/shop"),
        "test_login.py": failing(DATA),
    },
}


def holds_a_piece(text):
    return any(
        secret[start : start + PIECE] in text
        for secret in (SECRET, LONG_SECRET)
        for start in range(len(secret) - PIECE + 1)
    )


def leaks(model, reports):
    stored = (path for path in Path(os.environ["REFLECT_HOME"]).rglob("*") if path.is_file())
    texts = {
        "prompts": json.dumps([request.body for request in model.requests]),
        "stored files": "".join(path.read_bytes().decode("latin-1") for path in stored),
        **reports,
    }
    return [place for place, text in texts.items() if holds_a_piece(text)]


@pytest.mark.parametrize("files", CASES.values(), ids=CASES)
def test_a_credential_in_a_failure_is_masked_everywhere(project, model, tmp_path, files):
    write(project, {"login.py": LOGIN, **files})
    outputs = [f"--output={name}={tmp_path / name}" for name in FORMATS]
    run = project.review("login.py", *RUN, "--suggest", *outputs)
    assert found(run) == [("login.py", "failing-test")]
    assert model.asked("revision")
    reports = {name: (tmp_path / name).read_text() for name in FORMATS}
    assert leaks(model, {"terminal": run.out + run.err, **reports}) == []


def test_a_credential_of_the_file_itself_is_not_cut_in_half_before_it_is_masked(project, model):
    project.write("login.py", f'PASSWORD = "{LONG_SECRET}"\n\n\n{LOGIN}')
    project.write("test_login.py", failing("PASSWORD", "from login import PASSWORD"))
    run = project.review("login.py", *RUN, "--suggest")
    assert "failing-test" in run.rules
    assert model.asked("revision")
    assert leaks(model, {"report": run.out}) == []


def test_a_credential_in_a_test_that_cannot_run_is_masked(project, model):
    project.write("login.py", LOGIN)
    project.write(
        "test_login.py", f'import login\n\nraise OSError("cannot reach db://ann:{SECRET}@db/shop")\n'
    )
    run = project.review("login.py", *RUN)
    assert "cannot reach" in run.out
    assert leaks(model, {"report": run.out + run.err}) == []


def test_ordinary_values_are_still_shown(project, model):
    write(project, {"login.py": LOGIN, "test_login.py": failing('"order-2041"')})
    (finding,) = project.review("login.py", *RUN, "--suggest").json["findings"]
    assert "order-2041" in finding["message"]
    assert "order-2041" in json.dumps(model.asked("revision")[0].body)


def test_a_fix_beside_a_credential_keeps_it_in_the_file_and_out_of_the_prompts(project, model):
    source = f'def address(port):\n    return "db://ann:{SECRET}@db", port - 1\n'
    project.write("address.py", source)
    model.flags(claim("address", "port - 1"))
    model.on("revision", revision(("port - 1", "port")))
    assert project.refine("address.py", "--write").json["written"]
    assert project.read("address.py") == source.replace("port - 1", "port")
    assert "prompts" not in leaks(model, {})


def test_a_long_path_is_not_taken_for_a_key():
    path, key = "/home/me/apps2/djangoforbeginners/ch15/site", "wJalrXUtnFEMI/K7MDENG/bPxRfiCY3XAMPLE9EY"
    assert Masker(f"{path} {key}").hide(f"{path} {key}") == f"{path} <masked-1>"


CONNECTING = f'def connect(open_db, port):\n    return open_db(port - 1, password="{SECRET}", tries=0)\n'
QUOTE = 'open_db(port - 1, password="<masked-1>", tries=0)'


def test_an_edit_may_keep_a_mask_where_it_stood_and_no_report_or_store_gets_the_value(project, model):
    project.write("db.py", CONNECTING)
    model.flags(claim("connect", QUOTE))
    model.on("revision", revision((QUOTE, 'open_db(port, password="<masked-1>", tries=3)')))
    suggested = project.review("db.py", "--suggest")
    assert suggested.json["findings"][0]["fix"]
    assert leaks(model, {"report": suggested.out, "refine": project.cli("refine", "db.py").out}) == []
    assert project.refine("db.py", "--write").json["written"]
    assert project.read("db.py") == CONNECTING.replace("port - 1", "port").replace("=0", "=3")


@pytest.mark.parametrize(
    "replacement",
    [
        'open_db(port, user="<masked-1>", tries=0)',
        'open_db(port, password="<masked-1>", tries=len("<masked-1>"))',
        'open_db(port, dict(password="<masked-1>"), tries=0)',
        'open_db(port, password="<masked-2>", tries=0)',
    ],
)
def test_an_edit_that_moves_or_copies_a_mask_is_rejected(project, model, replacement):
    project.write("db.py", CONNECTING)
    model.flags(claim("connect", QUOTE))
    model.on("revision", revision((QUOTE, replacement)))
    assert not project.refine("db.py", "--write").json["written"]
    assert "moves or copies a masked credential" in model.asked("revision")[1].user
