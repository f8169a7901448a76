"""In which order the model is asked, and how soon."""

import asyncio
import re

import pytest

from reflect_lsp.app.project import Project
from reflect_lsp.critique.driver import Review
from reflect_lsp.critique.model import request
from reflect_lsp.jobs import Job, Target
from reflect_lsp.languages.python.language import PythonToolchain
from reflect_lsp.repo import Revision
from tests.support.model import claim
from tests.support.projects import user_settings


def function(name, step=1):
    return f"def {name}(items):\n    return [item + {step} for item in items]\n"


@pytest.fixture
def searched(monkeypatch, model):
    """The units whose neighbours were looked for. The search for one named `last` ends only once a request is out."""
    symbols, search = [], request.neighbours_of

    async def noted(graph, subjects, *rest):
        symbols.extend(subject.own.unit.symbol for subject in subjects)
        if symbols[-1] == "last":
            await asyncio.to_thread(model.wait_for, "critique")
        return await search(graph, subjects, *rest)

    monkeypatch.setattr(request, "neighbours_of", noted)
    return symbols


def test_the_first_request_does_not_wait_for_the_last_file(project, model, searched):
    for name in ("first", "last"):
        project.write(f"{name}.py", function(name))
    model.flags(claim("first", "item + 1"), claim("last", "item + 1"))
    report = project.review().json
    assert [finding["symbol"] for finding in report["findings"]] == searched == ["first", "last"]
    assert (report["status"], report["usage"]["units_reviewed"]) == ("complete", 2)


def test_a_changed_unit_does_not_wait_for_the_rest_of_its_file(project, model, searched):
    project.write("shop.py", function("last") + function("changed"))
    project.commit()
    project.write("shop.py", function("last") + function("changed", 2))
    assert project.review().json["status"] == "complete"
    assert [request.symbols for request in model.asked("critique")] == [["changed"], ["last"]]


async def test_a_cached_critique_is_found_with_no_search(project, model, searched):
    path = project.write("shop.py", function("asked") + function("never"))
    project.write("user.py", "from shop import asked\n\n\ndef use():\n    return asked([1])\n")
    model.flags(claim("asked", "item + 1"))
    await asyncio.to_thread(project.spawn("review", "shop.py", "--lines", "1-2").communicate)
    assert "Neighbour use in user.py" in model.requests[0].user
    async with Project(project.root) as opened:
        context = await opened.context()
        report = await Review(context, Job((Target(context.head.snapshot(path)),))).run()
    assert (searched, [finding.symbol for finding in report.findings], len(report.waiting)) == (
        [],
        ["asked"],
        1,
    )


def test_what_changed_is_asked_about_first_and_together(project, model):
    user_settings("concurrency = 1")
    for name in "abcd":
        project.write(f"{name}.py", function(name))
    project.commit()
    for name in "bd":
        project.write(f"{name}.py", function(name, 2))
    project.review()
    assert [request.symbols for request in model.asked("critique")] == [["b", "d"], ["a"], ["c"]]


def test_a_review_sends_what_its_dry_run_counted_though_files_repeat(project, model):
    for number in range(40):
        project.write(f"copy{number}.py", function("same"))
    counted = project.review("--dry-run").json["estimate"]["requests"]
    project.review()
    assert len(model.asked("critique")) == counted


def test_files_that_only_mention_a_name_do_not_crowd_out_its_caller(project, model):
    project.write("shop.py", function("price"))
    for number in range(10):
        project.write(f"note{number}.py", "import shop  # for the price\n")
    project.write("user.py", "from shop import price\n\n\ndef use():\n    return price([1])\n")
    project.review("shop.py")
    assert "Neighbour use in user.py" in model.requests[0].user


@pytest.mark.parametrize("flagged", ["a.py", "b.py"])
def test_copies_of_a_unit_each_keep_their_own_critique(project, model, flagged):
    def outcome(*names):
        report = project.review(*names).json
        return [f["path"] for f in report["findings"]], report["hidden"], report["usage"]["requests"]

    project.commit()
    for name in ("a.py", "b.py"):
        project.write(name, function("copied"))
    model.on("critique", {"findings": [claim("copied", "item + 1", path=flagged, severity="minor")]})
    said = ([flagged], {})
    assert (outcome(), outcome(), outcome(flagged)) == ((*said, 1), (*said, 0), (*said, 0))
    (project.root / "b.py").rename(project.root / "c.py")
    assert outcome()[2] == 1


def test_copies_that_were_judged_alike_move_for_nothing(project, model):
    for name in ("a.py", "b.py"):
        project.write(name, function("copied"))
    model.flags(claim("copied", "item + 1", severity="minor"))
    project.review()
    (project.root / "b.py").rename(project.root / "c.py")
    report = project.review().json
    assert ([f["path"] for f in report["findings"]], report["usage"]["requests"]) == (["a.py", "c.py"], 0)


def test_a_selected_copy_has_its_own_critique(project, model):
    project.write("shop.py", function("copied") * 3)
    model.on("critique", {"findings": [claim("copied", "item + 1", line=6, severity="minor")]})
    assert project.review().rules.count("logic") == 1
    selected = [project.review("shop.py", "--lines", lines).rules for lines in ("3-4", "5-6")]
    assert ([rules.count("logic") for rules in selected], len(model.requests)) == ([0, 1], 1)


def test_the_first_request_does_not_wait_for_the_tools(project, model, monkeypatch):
    analyse = PythonToolchain.analyse

    async def late(*arguments):
        await asyncio.to_thread(model.wait_for, "critique", 1, 20)
        return await analyse(*arguments)

    monkeypatch.setattr(PythonToolchain, "analyse", late)
    project.write("shop.py", function("price"))
    project.commit()
    for arguments in (("--diff", "HEAD"), ()):
        model.requests.clear()
        project.write("shop.py", function("price", f"nope{len(arguments)}"))
        model.flags(claim("price", "in items"))
        assert sorted(project.review(*arguments).rules) == ["logic", "undefined-name"]


def test_a_dry_run_of_a_change_starts_no_tool(project, model, monkeypatch):
    monkeypatch.setattr(PythonToolchain, "analyse", lambda *_: pytest.fail("a tool was asked"))
    project.write("shop.py", function("price"))
    project.commit()
    project.write("shop.py", function("price", 2))
    assert project.review("--diff", "HEAD", "--dry-run").json["estimate"]["units"] == 1


async def test_a_save_searches_for_callers_again_only_when_another_file_has_changed(
    project, model, monkeypatch
):
    words, mentioning = [], Revision.mentioning

    async def noted(self, folder, wanted):
        words.extend(wanted)
        return await mentioning(self, folder, wanted)

    async def save(step):
        words.clear()
        project.write("shop.py", function("price", step))
        context = await opened.context()
        await Review(
            context, Job((Target(context.head.snapshot(path)),), context.budget(), is_save=True)
        ).run()
        return "price" in words, sorted(re.findall(r"Neighbour \w+ in (\w+)", model.requests[-1].user))

    monkeypatch.setattr(Revision, "mentioning", noted)
    caller = "from shop import price\n\n\ndef use():\n    return price([1])\n"
    path = project.write("shop.py", function("price"))
    project.write("old.py", caller)
    project.write("other.py", "")
    project.commit()
    async with Project(project.root) as opened:
        assert await save(2) == (True, ["old"])
        assert await save(3) == (False, ["old"])
        opened.files_changed([project.write("untracked.py", caller)])
        assert await save(4) == (True, ["old", "untracked"])
        opened.files_changed([project.write("other.py", caller)])
        assert await save(5) == (True, ["old", "other", "untracked"])
