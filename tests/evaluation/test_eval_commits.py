"""`reflect-lsp eval --clones`, on a repository made here."""

import asyncio
import json
from pathlib import Path

import pytest

from reflect_lsp.critique.model.replies import VERDICT
from reflect_lsp.evaluation.campaign import Commit, load_commits
from reflect_lsp.evaluation.commits import LoggingClient, checked_out, clone_of
from reflect_lsp.findings import UsageError
from reflect_lsp.model.budget import Budget
from reflect_lsp.model.conversation import Prompt, Turn
from reflect_lsp.model.errors import ModelError
from reflect_lsp.settings import Settings
from reflect_lsp.store.database import Cache
from tests.support.model import claim
from tests.support.projects import Folder

TOTAL = "def total(prices):\n    return sum(prices)\n"
COUNT = "\n\ndef count(prices):\n    return len(prices)\n"
UPHELD = '{"upheld": true, "reason": "The first price is lost."}'


def history(project, root="src", package="shop", test=None):
    """A commit that brings in a bug, its fix, and a control."""
    clone, path, ids = Folder(project.root / "clones/shop"), f"{root}/{package}/cart.py", []
    clone.write(f"{root}/{package}/__init__.py", "")
    clone.write("pyproject.toml", "[project]\nname = 'shop'\n")
    if test:
        clone.write("tests/test_cart.py", test)
    for message, text in (
        ("Start", TOTAL),
        ("Tidy the total", TOTAL.replace("(prices)\n", "(prices[1:])\n")),
        ("Mend the LATER bug", TOTAL + "# LATER\n"),
        ("Count", TOTAL + "# LATER\n" + COUNT),
    ):
        clone.write(path, text)
        clone.commit(message)
        ids.append(clone.git("rev-parse", "HEAD").strip())
    shared = {"repo": "acme/shop", "source_root": root}
    place = {"path": path, "symbol": "total", "lines": [2, 2]}
    cases = [
        {"id": "lost-price", "kind": "regression", "base": ids[0], "head": ids[1], **place, **shared},
        {"id": "harmless", "kind": "control", "base": ids[2], "head": ids[3], "path": None, **shared},
    ]
    project.write("commits.jsonl", "".join(json.dumps(case) + "\n" for case in cases))
    return cases


def evaluate(project, *arguments, output="json"):
    return project.cli("eval", "commits.jsonl", "--clones", "clones", "--format", output, *arguments)


def reply(request, text):
    """Where the request says."""
    file = Path(request)
    file.with_name(file.read_text().split()[4].rstrip(",")).write_text(text)


def test_a_model_answers_through_files_until_no_request_waits(project):
    history(project)
    arguments = ("--requests", "asked", "--case", "lost-price")
    run = evaluate(project, *arguments)
    [request] = run.json["waiting"]
    assert (run.code, run.json["scores"][0]["status"], run.err) == (3, "waiting", "")
    text = Path(request).read_text()
    assert "sum(prices[1:])" in text and "schema `critique`" in text
    assert "lost-price" not in request + text and "LATER" not in text

    reply(request, '{"findings": 3}')
    run = evaluate(project, *arguments)
    assert run.code == 3 and ".reply.json is no valid critique: `findings`" in run.err

    reply(request, json.dumps({"findings": [claim("total", "sum(prices[1:])", confidence=0.7)]}))
    [second] = evaluate(project, *arguments).json["waiting"]
    reply(second, UPHELD)
    run = evaluate(project, *arguments)
    [score] = run.json["scores"]
    assert (run.code, score["named"], score["reproduced"]) == (0, True, False)
    assert (score["first_requests"], score["requests"]) == (1, 2)
    assert 0 < score["first_characters"] < len(text) and score["tokens"] > score["first_characters"] / 3
    text = evaluate(project, *arguments, output="text").out
    assert "src/shop/cart.py:2 total (major, unverified, at the known bug)" in text
    assert "Scores from the cache: 1" in text

    reply(request, '{"findings": []}')
    assert evaluate(project, *arguments).json["totals"]["named"] == 0


def test_each_case_asks_the_files_and_waiting_hides_no_other_failure(project):
    case = history(project)[0]
    clone = Folder(project.root / "clones/shop")
    clone.write("src/shop/cart.py", TOTAL.replace("sum", "max"))
    (clone.root / "src/shop/old.py").write_bytes(b"x = '\xff'\n")
    clone.commit("Add a file that cannot be read")
    unreadable = case | {"id": "unreadable", "head": clone.git("rev-parse", "HEAD").strip()}
    project.write("commits.jsonl", "\n".join(map(json.dumps, [case, case | {"id": "again"}, unreadable])))
    run = evaluate(project, "--requests", "asked")
    assert run.err.startswith("unreadable: src/shop/old.py: is not valid utf-8")
    reply(run.json["scores"][0]["asked"][0]["file"], '{"findings": []}')
    scores = evaluate(project, "--requests", "asked", "--limit", "2").json["scores"]
    assert [(score["status"], score["first_requests"]) for score in scores] == [("complete", 1)] * 2


def test_a_later_turn_is_a_request_of_its_own_whatever_addresses_it_holds(tmp_path):
    asked = []
    client = LoggingClient(tmp_path, asked, Settings(), Cache(tmp_path / "cache"))

    def ask(*turns):
        return asyncio.run(
            client.converse(VERDICT, Prompt("Judge.", "A claim", turns=turns), Budget(Settings()))
        )

    with pytest.raises(ModelError, match="no reply yet"):
        ask()
    reply(asked[0].file, UPHELD)
    message = ask().message
    with pytest.raises(ModelError, match="no reply yet"):
        ask(Turn(message, "<Cart at 0x7f0012345678>"))
    assert UPHELD in Path(asked[-1].file).read_text()
    reply(asked[-1].file, '{"upheld": false}')
    assert not ask(Turn(message, "<Cart at 0x7f00aaaabbbb>")).value.upheld


def test_an_endpoint_is_measured_and_a_flagged_control_is_counted(project, model):
    history(project)
    model.on("critique", {"findings": [claim("count", "len(prices)")]})
    totals = evaluate(project).json["totals"]
    assert (totals["named"], totals["controls_flagged"], totals["first_requests"]) == (0, 1, 2)
    assert totals["requests"] == len(model.requests) and totals["tokens"] > 0


def test_with_no_model_runs_import_the_source_root_before_an_installed_copy(project):
    test = "from click.cart import total\n\n\ndef test_total():\n    assert total([2, 3]) == 5\n"
    history(project, "lib", "click", test)
    run = evaluate(project, "--run", "--no-sandbox", "--limit", "1")
    [score] = run.json["scores"]
    assert (run.code, score["reproduced"], score["since"], score["requests"]) == (0, True, "change", 0)


def test_the_checkout_holds_nothing_later_and_the_clone_is_left_alone(project):
    case = history(project)[0]
    commit, clones = Commit(**case), project.root / "clones"

    def state():
        return {path: path.stat().st_mtime_ns for path in clones.rglob("*")}

    async def look():
        async with checked_out(commit, clone_of(commit, clones)) as top:
            with pytest.raises(UsageError, match="another `eval`"):
                await checked_out(commit, clone_of(commit, clones)).__aenter__()
            assert Folder(top).git("log", "--all", "--format=%s") == "Tidy the total\nThe base\n"
            objects = Folder(top).git("cat-file", "--batch-all-objects", "--batch-check").splitlines()
            assert len(objects) == len(Folder(top).git("rev-list", "--objects", "HEAD").splitlines())
            return top

    before, top = state(), asyncio.run(look())
    assert top == asyncio.run(look()) and not top.exists() and state() == before


def test_a_file_that_a_partial_clone_lacks_is_left_out_unless_the_commit_changes_it(project):
    clone, ids = Folder(project.root / "clones/shop"), []
    for name, text in (('data/"größe" 1.bin', "large"), ("cart.py", TOTAL), ('data/"größe" 1.bin', "larger")):
        clone.write(name, text)
        clone.commit()
        ids.append(clone.git("rev-parse", "HEAD").strip())
    blob = clone.git("rev-parse", f'{ids[0]}:data/"größe" 1.bin').strip()
    (clone.root / ".git/objects" / blob[:2] / blob[2:]).unlink()

    async def files(base, head):
        commit = Commit(id="a", repo="shop", base=base, head=head)
        async with checked_out(commit, clone_of(commit, clone.root.parent)) as top:
            assert Folder(top).git("status", "--short") == ""
            return [Folder(top).git("ls-tree", "-r", "--name-only", ref) for ref in ("HEAD~1", "HEAD")]

    assert asyncio.run(files(*ids[:2])) == ["", "cart.py\n"]
    with pytest.raises(UsageError, match="which the commit changes"):
        asyncio.run(files(*ids[1:]))


@pytest.mark.parametrize(
    ("edit", "arguments", "code", "said"),
    [
        ({"repo": "acme/other"}, (), 2, "needs a clone of acme/other"),
        ({"head": "--all"}, (), 2, "commits.jsonl:1: head"),
        ({"head": "abcdef12"}, (), 3, "lacks the commit abcdef12"),
        ({"source_root": "../x"}, (), 2, "stay inside"),
        ({"path": "src/gone.py"}, (), 3, "which the head lacks"),
        ({"path": None}, (), 2, "a bug needs `path`"),
        ({"requires": ["pytest>=7", "no-such-package"]}, ("--run",), 2, "requires no-such-package;"),
        ({}, ("--case", "nope"), 2, "there is no case nope"),
        ({}, ("--arm", "tools"), 2, "--arm is for programs"),
        ({}, ("--requests", "commits.jsonl"), 2, "--requests needs a folder"),
    ],
)
def test_what_is_wrong_is_named(project, edit, arguments, code, said):
    project.write("commits.jsonl", json.dumps({**history(project)[0], **edit}))
    run = evaluate(project, *arguments)
    assert run.code == code and said in run.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_reads_the_same_however_it_was_saved(project, encoding):
    case = {"id": "a", "repo": "https://example.invalid/acme/shop.git", "base": "a" * 40, "head": "b" * 40}
    path = project.write("commits.jsonl", f"\r\n{json.dumps(case)} \r\n\r\n".encode(encoding))
    assert [commit.clone_name for commit in load_commits(path)] == ["shop"]
    assert "needs --clones" in project.cli("eval", path).err
