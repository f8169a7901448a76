"""The learned gate and the lessons."""

from dataclasses import replace

import pytest

import reflect_lsp
from reflect_lsp.critique.learning import Learning
from reflect_lsp.settings import Settings
from reflect_lsp.settings.places import state_folder
from reflect_lsp.store.database import Feedback, Memory
from tests.benchmarks.learning import finding, simulate
from tests.support.model import claim, revision


@pytest.fixture
def memory(project):
    memory = Memory(state_folder(), project.root)
    yield memory
    memory.database.close()


def teach(memory, kinds, rule="logic", model="scripted", detail="it is intended"):
    learning = Learning(memory, Settings(model="scripted"))
    for kind in kinds:
        learning.add(Feedback(f"id{sum(row[3] for row in memory.counts())}", rule, model, kind, detail))
    return learning


@pytest.mark.parametrize("seed", range(3))
def test_in_a_simulation_200_outcomes_halve_the_false_findings_and_keep_the_true(seed):
    false_kept, true_kept = simulate(seed)
    assert false_kept <= 0.5
    assert true_kept >= 0.9


def test_one_dismissal_changes_no_rule_and_a_poor_record_hides_one_with_the_reason(project, model, memory):
    project.write("a.py", "def f(a):\n    return a - 1\n")
    model.flags(claim("f", "a - 1", severity="minor"))
    teach(memory, ["dismissed"])
    assert (project.review().rules, memory.lessons()) == (["logic"], [])
    teach(memory, ["dismissed"] * 4)
    run = project.review()
    assert (run.rules, run.json["hidden"], run.json["usage"]["requests"]) == ([], {"learned": 1}, 0)
    assert "Minor `logic` findings are hidden, since you dismissed 5 and fixed 0" in run.json["notes"][0]
    assert project.review("--all").rules == project.review("--model", "another").rules == ["logic"]


def test_only_a_minor_finding_that_is_not_reproduced_is_ever_hidden(memory):
    teach(memory, ["dismissed"] * 30, model="")
    learning = teach(memory, ["dismissed"] * 30)
    for minor in (finding("logic", "ruff"), finding("logic", "model")):
        assert learning.why_hidden(minor, learning.record_of)
        assert not learning.why_hidden(replace(minor, severity="major"), learning.record_of)
        assert not learning.why_hidden(replace(minor, grounding="reproduced"), learning.record_of)
    doubted = replace(finding("edge-case", "model"), confidence=0.1)
    assert learning.why_hidden(doubted, learning.record_of) and not learning.why_hidden(
        replace(doubted, severity="major"), learning.record_of
    )


def test_after_seven_dismissals_a_new_injection_still_fails_the_review(project):
    query = 'def find{}(db, name):\n    return db.execute(f"SELECT * FROM users WHERE name = {{name}}")\n'
    project.write("old.py", "".join(map(query.format, range(7))))
    for old in project.review().json["findings"]:
        assert project.cli("dismiss", old["id"]).code == 0
    project.write("new.py", query.format(""))
    run = project.review()
    assert (run.code, run.rules, run.json["hidden"]) == (1, ["sql-injection"], {"dismissed": 7})


def test_claims_that_were_refuted_do_not_quiet_their_rule(project, model, memory):
    teach(memory, ["refuted"] * 30)
    project.write("a.py", "def f(a):\n    return a - 1\n")
    model.flags(claim("f", "a - 1", severity="minor"))
    assert project.review().rules == ["logic"]


def test_the_same_outcome_counts_once(memory):
    learning = Learning(memory, Settings(model="scripted"))
    for _ in range(9):
        learning.add(Feedback("same", "logic", "scripted", "refuted"))
    assert memory.counts() == [("logic", "scripted", "refuted", 1)]


@pytest.mark.parametrize(
    ("later", "status"),
    [(["fixed"] * 7 + ["dismissed"] * 3, "kept"), (["fixed"] * 3 + ["dismissed"] * 7, "retired")],
)
def test_a_lesson_is_kept_only_if_it_helps(project, model, memory, later, status):
    project.write("a.py", "def f(): return 1\n")
    project.review()
    teach(memory, ["dismissed"] * 3)
    project.write("b.py", "def f(): return 2\n")
    assert project.review().json["usage"]["units_cached"] == 1
    assert "This team dismissed `logic` findings: it is intended" in model.requests[1].user
    assert "Report a major or critical fault all the same" in model.requests[1].user
    teach(memory, later)
    assert [lesson.status for lesson in memory.lessons()] == [status]
    project.write("c.py", "def f(): return 3\n")
    project.review()
    assert ("it is intended" in model.requests[2].user) == (status == "kept")


def test_revisions_that_keep_failing_teach_the_reviser(project, model):
    model.on("revision", revision(("nope", "nope.x + gone")))
    project.write("a.py", "".join(f"def f{n}(): return nope\n" for n in range(4)))
    reflect_lsp.review(suggest=True, settings={"concurrency": 1})
    first, *_, last = model.asked("revision")
    assert "Lessons" not in first.user
    assert "Fixes for `undefined-name` failed: they brought in a new lint finding" in last.user
