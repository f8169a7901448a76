"""Shards, estimates, failures and baselines."""

import json
import os
import signal
import socket
import sys

import pytest

from reflect_lsp.app.request import Shard
from reflect_lsp.languages.python.tools import ty
from tests.ci.samples import CALLER, NEW_BUG, OLD_BUG, PRICES, PRICES_WITH_TAX, TOTAL, found
from tests.support.model import claim, error
from tests.support.projects import user_settings
from tests.support.session import editing

MODES = [(), ("--diff", "main")]


@pytest.mark.parametrize("flags", MODES)
def test_the_shards_together_equal_the_whole(branch, model, flags):
    project = branch({"prices.py": PRICES, "a.py": OLD_BUG, **{f"cart{n}.py": CALLER for n in range(4)}})
    project.write("prices.py", PRICES_WITH_TAX)
    project.write("a.py", "")
    project.write("moved.py", OLD_BUG)
    homes = [[Shard(index, 3).holds(name) for index in (1, 2, 3)] for name in ("a.py", "moved.py")]
    assert homes[0] != homes[1]
    for number in range(3):
        project.write(f"new{number}.py", f"{NEW_BUG}\n\n{TOTAL}")
    model.flags(claim("total", "len(items) - 1"))
    shards = [project.review(*flags, "--shard", f"{index}/3").json for index in (1, 2, 3)]
    whole = project.review(*flags).json
    together = [finding for shard in shards for finding in shard["findings"]]
    assert sorted(together, key=lambda finding: finding["path"]) == whole["findings"]
    assert len(together) == (10 if flags else 11)
    assert sum(shard["files"] for shard in shards) == whole["files"] > max(shard["files"] for shard in shards)


def test_a_file_keeps_its_shard_from_any_folder_and_each_shard_has_its_category(project, monkeypatch):
    for number in range(6):
        project.write(f"shop/{number}.py", OLD_BUG)
    project.commit()
    from_the_top = json.loads(project.cli("review", "--shard", "2/2", "--format", "sarif").out)["runs"][0]
    project.write("added.py", "")
    monkeypatch.chdir("shop")
    assert json.loads(project.cli("review", "--shard", "2/2", "--format", "sarif").out)["runs"] == [
        from_the_top
    ]
    assert 0 < len(from_the_top["results"]) < 6
    assert from_the_top["automationDetails"] == {"id": "reflect-lsp/shard-2-of-2/"}


async def test_the_command_and_the_server_agree(branch, model):
    project = branch(
        {"prices.py": PRICES_WITH_TAX, "pyproject.toml": '[tool.reflect.rules]\nB006 = "minor"\n'}
    )
    project.write("a.py", f"{CALLER.replace('total', 'cart')}\n\n{OLD_BUG}\n\n{TOTAL}")
    model.flags(claim("total", "len(items) - 1"))
    output, _ = project.spawn("review", "a.py", "--format", "json").communicate()
    async with editing(project, encoding="utf-32") as session:
        buffer = await session.open("a.py")
        await buffer.save()
    levels = {"critical": 1, "major": 2, "minor": 3}
    by_command = [
        (
            f["rule"],
            levels[f["severity"]],
            *((end["line"] - 1, end["column"] - 1) for end in f["range"].values()),
        )
        for f in json.loads(output)["findings"]
        if any(f["message"] in diagnostic.message for diagnostic in buffer.diagnostics)
    ]
    by_server = [
        (d.code, d.severity, *((end.line, end.character) for end in (d.range.start, d.range.end)))
        for d in buffer.diagnostics
    ]
    assert sorted(by_server) == sorted(by_command)
    assert len(by_server) == len(json.loads(output)["findings"]) == 3


@pytest.mark.parametrize("flags", MODES)
def test_a_dry_run_sends_nothing_and_foresees_the_requests(branch, model, flags):
    project = branch({"a.py": TOTAL})
    project.write("b.py", f"{PRICES}\n\n{NEW_BUG}")
    user_settings("input-price = 1.0\noutput-price = 2.0\nsecond-opinion = false\n")
    dry = project.review(*flags, "--dry-run")
    estimate = dry.json["estimate"]
    assert (dry.code, dry.json["status"], model.requests) == (0, "dry-run", [])
    assert "over the budget of 10 tokens" in project.cli("review", *flags, "--dry-run", "--max-tokens=10").out
    usage = project.review(*flags).json["usage"]
    assert (estimate["requests"], estimate["units"]) == (usage["requests"], usage["units_reviewed"])
    assert usage["prompt_tokens"] <= estimate["prompt_tokens"] <= 1.5 * usage["prompt_tokens"]
    assert usage["cost"] <= estimate["most_cost"]
    again = project.review(*flags, "--dry-run").json["estimate"]
    assert (again["requests"], again["units_cached"]) == (0, estimate["units"])


def test_an_interrupted_run_reports_what_it_has_and_resumes(branch, model):
    project = branch({"a.py": ""})
    project.write("a.py", TOTAL.replace("total", "summed"))
    project.write("b.py", f"{TOTAL}\n\n{NEW_BUG}")
    model.flags(claim("summed", "len(items) - 1", confidence=0.7))
    released = model.hold("verdict")
    process = project.spawn("review", "--diff", "main", "--output", "json=report.json")
    model.wait_for("verdict")
    process.send_signal(signal.SIGTERM)
    process.communicate()
    report = json.loads(project.read("report.json"))
    assert (process.returncode, report["failures"][0]["message"]) == (3, "cancelled")
    assert [finding["grounding"] for finding in report["findings"]] == ["tool"]
    released.set()
    project.review("--diff", "main")
    assert (len(model.asked("critique")), len(model.asked("verdict"))) == (1, 2)


@pytest.fixture
def changed(branch):
    project = branch({"a.py": OLD_BUG})
    project.write("a.py", f"{OLD_BUG}\n\n{TOTAL}")
    return project


@pytest.mark.parametrize("flags", MODES)
def test_a_dead_endpoint_exits_3(changed, model, monkeypatch, flags):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        monkeypatch.setenv("REFLECT_BASE_URL", f"http://127.0.0.1:{bound.getsockname()[1]}/v1")
        assert changed.review(*flags, "--fail-on", "never").code == 3


@pytest.mark.parametrize("flags", MODES)
def test_a_wrong_key_exits_3(changed, model, flags):
    model.on("critique", error(401, "Incorrect API key provided", "invalid_api_key"))
    assert changed.review(*flags, "--fail-on", "never").code == 3


@pytest.mark.parametrize(
    ("flags", "where"), [((), "project"), (MODES[1], "project"), (MODES[1], "tree/project")]
)
def test_a_killed_ty_exits_3_and_brings_no_old_finding_back(changed, monkeypatch, tmp_path, flags, where):
    # With a new file, the base is judged in a folder of its own.
    changed.write("added.py", "")
    program, real = tmp_path / "ty", ty.bundled_program("ty")
    dies = f"os.getcwd().endswith('/{where}')"
    program.write_text(
        f"#!{sys.executable}\nimport os, sys\nif {dies}:\n    os.kill(os.getpid(), 9)\nos.execv({real!r}, sys.argv)\n"
    )
    os.chmod(program, 0o755)
    monkeypatch.setattr(ty, "bundled_program", lambda name: str(program))
    run = changed.review(*flags, "--fail-on", "never")
    assert (run.code, "ty was killed" in run.err, len(run.rules)) == (3, True, 0 if flags else 1)


def test_a_baseline_accepts_leads_too_and_leaves_new_findings(branch, model):
    project = branch({"prices.py": PRICES_WITH_TAX, "z.py": CALLER, "a.py": f"{OLD_BUG}\n\n{TOTAL}"})
    model.flags(claim("total", "len(items) - 1"), claim("total", "price('a')"))
    run = project.cli("baseline")
    assert (run.code, run.out) == (0, "Accepted 3 findings into .reflect/dismissed.jsonl.\n")
    written = project.read(".reflect/dismissed.jsonl")
    assert [json.loads(line)["path"] for line in written.splitlines()] == ["a.py", "a.py", "z.py"]
    assert found(project.review("--all")) == found(project.review()) == []
    assert "Nothing to accept" in project.cli("baseline").out
    assert project.read(".reflect/dismissed.jsonl") == written
    project.write("a.py", f"{NEW_BUG}\n\n{TOTAL}\n\n{OLD_BUG}")
    assert [symbol for _, symbol, _ in found(project.review("--all"))] == ["new"]


def test_baselines_of_two_branches_merge(branch):
    project = branch({"a.py": OLD_BUG})
    for name in ("work", "main"):
        project.git("switch", "--quiet", name)
        project.write(f"{name}.py", NEW_BUG)
        project.cli("baseline")
        project.commit()
    project.git("merge", "--quiet", "--no-edit", "work")
    run = project.review("--all")
    assert (run.code, run.json["hidden"]) == (0, {"dismissed": 3})


def test_a_baseline_says_when_it_is_partial_and_waits_for_sound_settings(project):
    project.write("a.py", OLD_BUG)
    project.write("b.py", b"\0")
    project.write("pyproject.toml", "[tool.reflect]\nexclud = []\n")
    assert (project.cli("baseline").code, (project.root / ".reflect").exists()) == (2, False)
    project.write("pyproject.toml", "")
    run = project.cli("baseline")
    assert (run.code, "Accepted 1 finding" in run.out, "incomplete" in run.out) == (3, True, True)
