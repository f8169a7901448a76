"""The files in `stored/` are as version 0.1.0 wrote or read them. Each still opens whole, and takes effect."""

import contextlib
import hashlib
import json
import os
import sqlite3
import time
from datetime import date
from pathlib import Path

from tests.released import samples
from tests.released.recording import assert_as_released
from tests.support.model import claim
from tests.support.projects import user_settings
from tests.support.session import editing

SPENT = 8182


def stored(name):
    return (Path(__file__).parent / "stored" / name).read_bytes()


def state(name):
    path = Path(os.environ["REFLECT_HOME"], "state", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def restore(path, dump, update, now):
    """`update` dates the rows to `now`, since old ones stop counting."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(stored(dump).decode())
        database.execute(update, [now])
        database.commit()


def restore_memory(project):
    path = state(f"memory/{hashlib.sha256(os.fsencode(project.root)).hexdigest()[:16]}.sqlite")
    restore(path, "memory.sql", "UPDATE outcomes SET time = ?", time.time())


def test_dismissals_and_a_baseline_hide_their_findings_and_no_other(project, model):
    project.write(".reflect/dismissed.jsonl", stored("dismissed.jsonl"))
    project.write("shop/greet.py", samples.GREET)
    project.write("shop/cart.py", samples.CART + "\n\nprint(fresh)\n")
    project.write("area.py", samples.AREA)
    model.flags(claim("area", "r * r", category="edge-case", message="Other words for the same statement"))
    report = project.review().json
    assert [(f["path"], f["rule"]) for f in report["findings"]] == [("shop/cart.py", "undefined-name")]
    assert (report["hidden"], report["failures"]) == ({"dismissed": 11}, [])


def test_dismissals_are_listed_and_survive_an_update(project):
    project.write(".reflect/dismissed.jsonl", stored("dismissed.jsonl"))
    project.write("shop/cart.py", samples.CART)
    entries = {entry["id"]: entry for entry in map(json.loads, stored("dismissed.jsonl").splitlines())}
    listed = project.cli("dismiss", "--list").out
    assert all(id_ in listed and entry["reason"] in listed for id_, entry in entries.items())
    assert project.cli("dismiss", "--undo", "e797b9c605").code == 0
    assert project.review().rules == ["mutable-default"]
    left = [json.loads(line) for line in project.read(".reflect/dismissed.jsonl").splitlines()]
    assert {entry["id"] for entry in left} == set(entries) - {"e797b9c605"}
    assert all(entries[entry["id"]].items() <= entry.items() for entry in left)


def test_the_memory_gives_the_same_stats(project):
    restore_memory(project)
    run = project.cli("stats", "--format", "json")
    assert (run.code, run.err) == (0, "")
    assert_as_released("stored_stats", run.json)


def test_the_memory_hides_a_noisy_rule_and_gives_the_model_its_lesson(project, model):
    restore_memory(project)
    project.write("area.py", samples.AREA)
    samples.script_area(model)
    project.write("pyproject.toml", '[tool.reflect.rules]\nlogic = "minor"\n')
    run = project.review()
    assert (run.rules, run.json["hidden"]) == ([], {"learned": 1})
    assert "Subtracting is meant" in json.dumps(model.asked("critique")[0].body)


async def test_the_days_spend_is_shown_and_counts_towards_the_cap(project, model):
    restore(state("spend.sqlite"), "spend.sql", "UPDATE spend SET day = ?", date.today().isoformat())
    user_settings(f"daily-tokens = {SPENT}")
    async with editing(project) as editor:
        area = await editor.open("area.py", samples.AREA)
        assert (area.status.today.tokens, round(area.status.today.cost, 2)) == (SPENT, 0.02)
        report = await area.command("reviewFile")
    assert ({failure["kind"] for failure in report["failures"]}, model.requests) == ({"daily-cap"}, [])


def test_the_run_log_grows_by_a_line_of_the_same_shape(project):
    state("runs.jsonl").write_bytes(stored("runs.jsonl"))
    project.write("cart.py", samples.CART)
    assert project.refine("cart.py").json["changed"]
    old, new = state("runs.jsonl").read_bytes().splitlines(keepends=True)
    assert old == stored("runs.jsonl")
    assert json.loads(new).keys() >= json.loads(old).keys()


def test_the_users_settings(project, model, monkeypatch):
    monkeypatch.delenv("REFLECT_MODEL")
    monkeypatch.delenv("REFLECT_BASE_URL")
    user_settings(f'base-url = "{model.url}"\n' + stored("config.toml").decode())
    project.write("area.py", samples.AREA + "\n\nprint(missing)\n")
    project.write("scratch/cart.py", samples.CART)
    samples.script_area(model, confidence=0.7)
    report = project.review("--suggest").json
    assert report["failures"] == []
    assert [(f["rule"], f["severity"]) for f in report["findings"]] == [
        ("logic", "major"),
        ("undefined-name", "minor"),
    ]
    assert report["usage"]["cost"] > 0
    asked = {(request.role, request.body["model"]) for request in model.requests}
    assert asked >= {("critique", "mine"), ("revision", "my-reviser"), ("verdict", "my-judge")}
    assert {request.headers["authorization"] for request in model.requests} == {"Bearer my-key"}


def test_the_projects_settings(project):
    project.write("pyproject.toml", stored("project.toml"))
    project.write("cart.py", samples.CART)
    project.write("kind.py", samples.KIND)
    project.write("migrations/one.py", "print(missing)\n")
    project.write("shop_pb2.py", "print(missing)\n")
    run = project.review()
    assert [(f["rule"], f["severity"]) for f in run.json["findings"]] == [("or-constant", "minor")]
    assert (run.code, run.json["failures"], run.json["notes"]) == (1, [], [])


def test_a_teams_critic_finds_fixes_and_gives_the_model_its_principle(project, model):
    project.write(".reflect/critics/team.toml", stored("team.toml"))
    project.write("clock.py", "from datetime import datetime\n\n\ndef now():\n    return datetime.utcnow()\n")
    project.write("gross.py", "def gross(price):\n    return price * 1.2\n")
    model.flags(claim("gross", "price * 1.2", rule="team-money"))
    report = project.review("--fix").json
    assert report["failures"] == []
    assert "datetime.now(timezone.utc)" in project.read("clock.py")
    assert "Money is held as Decimal" in json.dumps([request.body for request in model.requests])
    keys = ("id", "critic", "rule", "severity", "grounding", "message")
    findings = [{key: f[key] for key in keys} for f in report["fixed"] + report["findings"]]
    assert_as_released("team_critic", findings)
