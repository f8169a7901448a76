"""What tests need is granted by the user, reaches only the project's own tests, and is never shown."""

import asyncio
import os
from pathlib import Path

import pytest

from reflect_lsp.execution.permissions import Grants
from reflect_lsp.languages.python.runner.records import Example, RunOptions
from reflect_lsp.sandbox import Program, SandboxError
from reflect_lsp.settings import Settings
from reflect_lsp.settings.places import config_file
from tests.applications.apps import problems, reproduced, write_all
from tests.execution.workshop import Workshop
from tests.support.projects import user_settings

VALUE = "plum-orchard-4417"
GREETS = '''
    import os


    def greeting():
        """
        >>> greeting()
        'hello'
        """
        return os.environ["SHOP_GREETING"]
    '''


def test_a_missing_variable_names_its_setting_and_a_granted_one_is_masked_everywhere(project, monkeypatch):
    monkeypatch.setenv("SHOP_GREETING", VALUE)
    write_all(
        project, {"shop.py": GREETS, "pyproject.toml": '[tool.reflect]\nrun-variables = ["SHOP_GREETING"]\n'}
    )
    run = project.review("--run")
    assert (run.code, run.json["findings"]) == (3, []) and "--run-variables SHOP_GREETING" in problems(run)
    run = project.review("--run", "--run-variables", "OTHER, SHOP_*", "--suggest")
    assert run.json["findings"][0]["message"] == "greeting() returned '<$SHOP_GREETING>', expected 'hello'"
    stored = [path.read_bytes() for path in Path(os.environ["REFLECT_HOME"]).rglob("*") if path.is_file()]
    assert stored and not any(VALUE.encode() in data for data in [*stored, run.out.encode()])
    monkeypatch.setenv("SHOP_GREETING", "hello")
    assert project.review("--run", "--run-variables", "SHOP_GREETING").code == 0


def test_a_failure_that_a_hidden_env_file_may_cause_is_told_apart_by_the_base(project):
    source = 'import os\n\nRATE = int(os.getenv("RATE", 5))\n\n\n'
    source += 'def tax(net):\n    """\n    >>> tax(100)\n    {}\n    """\n'
    write_all(project, {"tax.py": source.format(20) + "    return net * RATE // 100\n", ".env": "RATE=20\n"})
    run = project.review("--run")
    assert (run.code, reproduced(run)) == (3, []) and "--run-env-file .env" in problems(run)
    assert project.review("--run", "--run-env-file", ".env").code == 0
    project.write("tax.py", source.format(100) + "    return net\n")
    project.commit()
    project.write("tax.py", source.format(100) + "    return -net\n")
    assert reproduced(project.review("--run")) == [("failing-doctest", "tax")]


@pytest.mark.parametrize(
    ("kind", "author", "proof_grants", "gets"),
    [
        ("doctest", "project", False, [True] * 3),
        ("witness", "project", True, [False] * 3),
        ("witness", "prover", False, [False] * 3),
        ("witness", "prover", True, [True, False, True]),
        ("script", "reader", True, [False] * 3),
    ],
)
async def test_a_models_code_gets_what_is_granted_only_with_proof_grants(
    project, kind, author, proof_grants, gets
):
    write_all(project, {"shop.py": "", ".env": f"TOKEN={VALUE}\n"})
    server = await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]
    settings = {"run": True, "run_env_file": ".env", "run_ports": [port], "proof_grants": proof_grants}
    shop = Workshop(project.root, settings)
    attempts = [
        "import os; assert os.environ['TOKEN']",
        "assert open('.env').read()",
        f"import socket; socket.create_connection(('127.0.0.1', {port}))",
    ]
    examples = [Example(kind, "shop.py", text=">>> " * (kind == "doctest") + text) for text in attempts]
    opened = shop.runner("shop.py") if author == "project" else shop.worker("shop.py", author=author)
    async with server, opened as runner:
        outcomes = await runner.run(examples, RunOptions())
    assert [outcome.status == "passed" for outcome in outcomes] == gets


@pytest.mark.parametrize(
    "text",
    [
        b"HOST=db\nURL=pg://${HOST}/x${HOME}\n",
        b"\xef\xbb\xbfHOST=db\r\nURL=pg://db/x\r\n",
        b"# a comment\n\nexport HOST = 'db'  # ours\n  URL=\"pg://db/x\"",
    ],
)
def test_an_env_file_is_read_as_people_write_it_and_takes_no_other_variable(project, text):
    project.write(".env", text)
    assert Grants.of(Settings(run_env_file=".env"), project.root).variables == {
        "HOST": "db",
        "URL": "pg://db/x",
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"run_variables": (f"TOKEN={VALUE}",)}, r"takes names.*'TOKEN=\.\.\.'$"),
        ({"run_variables": ("*",)}, "takes names"),
        ({"run_ports": (70000,)}, "1 to 65535"),
        ({"run_sockets": ("wide",)}, "is no socket"),
        ({"run_env_file": "absent"}, "is not a file"),
        ({"run_env_file": "wide"}, "not UTF-8"),
        ({"run_env_file": "broken"}, r"line 3 of .* is not NAME=value$"),
    ],
)
def test_a_wrong_grant_is_named(project, settings, message):
    write_all(project, {"wide": "A=1".encode("utf-16"), "broken": f"A=1\n\nB: {VALUE}\n"})
    with pytest.raises(SandboxError, match=message):
        Grants.of(Settings(**settings), project.root)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("no login for pg://me:s3cret%21@db/shop", "no login for <$URL>"),
        ("bad password s3cret!", "bad password <$URL>"),
        ("'pg://me:s3c...' != 'pg://me[12 chars]/shop'", "'<$URL>...' != '<$URL>[12 chars]<$URL>'"),
        ("1 is True", "1 is True"),
    ],
)
def test_a_granted_value_is_masked_whole_and_in_part(text, shown):
    assert Grants({"URL": "pg://me:s3cret%21@db/shop", "DEBUG": "True", "WORKERS": "1"}).hide(text) == shown


def test_a_granted_word_is_not_given_away_inside_a_longer_one():
    assert (
        Grants({"SECRET_KEY": "test"}).hide("latest test_key: 'test'") == "latest test_key: '<$SECRET_KEY>'"
    )


def test_our_own_settings_stay_hidden_in_a_granted_folder(project):
    user_settings("run-timeout = 5")
    config = config_file().resolve()
    program = Grants(paths=(config.parent,)).given_to(Program(("true",), project.root, {}))
    assert program.hidden_in_installations == [config]
