"""`reflect-lsp eval`, on cases written here."""

import json

import pytest

from reflect_lsp.evaluation.campaign import load_programs
from reflect_lsp.evaluation.programs import changed_lines
from tests.support.llama import BRIEFLY
from tests.support.model import claim, error, revision
from tests.support.programs import require
from tests.support.projects import user_settings

QUICK = ("--run", "--no-sandbox")


def task(name, buggy, fixed, example, hidden):
    def check(claims):
        return "def check(candidate):\n" + "".join(f"    assert {c}\n" for c in claims) + "check(f)\n"

    fields = {"task_id": name, "prompt": "def f(a, b):\n", "entry_point": "f", "test": check(hidden)}
    solutions = {"buggy_solution": f"    return {buggy}\n", "canonical_solution": f"    return {fixed}\n"}
    return json.dumps({**fields, **solutions, "example_test": check(example) if example else ""}) + "\n"


ADD = task(
    "add", "a - b", "a + b", ["candidate(2, 3) == 5", "candidate(7, 1) == 8"], ["candidate(4, 9) == 13"]
)
# The examples fit `a + b`, which the hidden test rules out.
LUCKY = task("or", "a - b", "a | b | 0", ["f(2, 4) == 6", "f(8, 1) == 9"], ["candidate(3, 3) == 3"])
UNSEEN = task("unseen", "a * b", "a ** b", [], ["candidate(2, 3) == 8"])


def evaluate(project, *arguments):
    return project.cli("eval", "--format", "json", *arguments)


def counts(run, arm):
    return {name: count for name, count in run.json["arms"][arm]["totals"].items() if count}


def test_with_no_model_it_scores_the_tools_and_the_runs_and_resumes(project):
    project.write("tasks.jsonl", ADD + LUCKY + UNSEEN)
    run = evaluate(project, "tasks.jsonl", *QUICK)
    assert (run.code, list(run.json["arms"]), counts(run, "tools")) == (0, ["tools", "run"], {"cases": 3})
    found = dict.fromkeys(("detected", "reproduced", "localized"), 2)
    assert counts(run, "run") == {"cases": 3, **found, "right_fixes": 1, "wrong_fixes": 1}
    text = project.cli("eval", "tasks.jsonl", *QUICK).out
    assert "Scores from the cache: 6" in text
    assert [line.split()[2:] for line in text.splitlines() if "Wrong" in line] == [["0", "1/2", "(50%)"]]


def test_a_folder_of_pairs_needs_no_tests_and_runs_nothing(project):
    project.write("pairs/name/buggy.py", "def f(count):\n    return cuont\n")
    project.write("pairs/name/fixed.py", "def f(count):\n    return count\n")
    project.write("pairs/alarm/buggy.py", "def f(items=[]):\n    return items[1]\n")
    project.write("pairs/alarm/fixed.py", "def f(items=[]):\n    return missing[0]\n")
    run = evaluate(project, "pairs")
    alarm, name = run.json["arms"]["tools"]["scores"]
    assert (alarm["false_alarm"], name["false_alarm"], name["detected"], name["localized"]) == (
        True,
        False,
        True,
        True,
    )


def test_evidence_spares_the_false_alarm_and_the_wrong_fix_of_the_model_alone(project, model):
    project.write("tasks.jsonl", ADD)
    model.flags(
        claim("f", "a - b", witness="assert f(1, 1) == 2"), claim("f", "a + b", witness="assert f(1, 1) == 2")
    )
    model.yields_to_runs()
    model.on("revision", revision(("a - b", "a * b")))
    run = evaluate(project, "tasks.jsonl", *QUICK, "--arm", "model", "--arm", "full")
    alone, full = (run.json["arms"][arm]["scores"][0] for arm in ("model", "full"))
    assert [(s["detected"], s["reproduced"], s["false_alarm"], s["fix"]) for s in (alone, full)] == [
        (True, False, True, "wrong"),
        (True, True, False, "right"),
    ]
    assert alone["tokens"] > 0 and full["tokens"] > 0
    assert {"candidate(4, 9)" in request.user for request in model.requests} == {False}


def test_a_refusing_endpoint_ends_it_early_as_incomplete_and_nothing_is_cached(project, model):
    project.write("tasks.jsonl", ADD * 5)
    model.on("critique", error(401, "wrong key"))
    run = evaluate(project, "tasks.jsonl", "--arm", "model")
    assert (run.code, run.json["status"], counts(run, "model")) == (
        3,
        "incomplete",
        {"cases": 3, "incomplete": 3},
    )
    model.on("critique", {"findings": []})
    assert evaluate(project, "tasks.jsonl", "--arm", "model", "--limit", "1").json["resumed"] == 0


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (None, (), "tasks.jsonl cannot be read"),
        ("", (), "holds no task"),
        (ADD + "{", (), "tasks.jsonl:2 is not JSON"),
        ('{"task_id": "a"}', (), "tasks.jsonl:1: prompt: Field required"),
        (ADD.replace("a + b", "a - b"), (), "are the same"),
        (ADD, ("--arm", "model"), "needs a model"),
        (ADD, ("--arm", "run"), "needs --run"),
    ],
)
def test_bad_input_gets_one_line(project, content, arguments, message):
    if content is not None:
        project.write("tasks.jsonl", content)
    run = evaluate(project, "tasks.jsonl", *arguments)
    assert (run.code, run.out, len(run.err.splitlines())) == (2, "", 1)
    assert message in run.err


def test_each_assert_of_the_examples_is_a_test_and_the_hidden_ones_are_not_among_them(project):
    (case,) = load_programs(project.write("tasks.jsonl", ADD))
    assert case.examples.count("def test_") == 2 and "(4, 9)" not in case.examples


def test_only_lines_that_the_fix_alters_count_as_its_place():
    assert changed_lines("a\nb\nc\nd\n", "a\nB\nc\nnew\nd  \n") == {2}


@pytest.mark.real
@pytest.mark.slow
def test_a_real_small_model_is_measured_beside_the_tools(project, model, llama_server):
    require("bwrap")
    user_settings("max-rounds = 1\nsecond-opinion = false")
    model.on("critique", lambda request: llama_server.relay(request, BRIEFLY, findings=0, lookups=0))
    model.on("revision", lambda request: llama_server.relay(request, BRIEFLY, edits=1, imports=0))
    project.write("tasks.jsonl", ADD)
    endpoint = ("--model", llama_server.model, "--base-url", model.url)
    run = evaluate(project, "tasks.jsonl", "--run", "--arm", "run", "--arm", "full", *endpoint)
    arms = run.json["arms"]
    assert (list(arms), run.code) == (["run", "full"], 3 * (run.json["status"] != "complete"))
    assert arms["full"]["totals"]["tokens"] > 0 and arms["run"]["totals"]["tokens"] == 0
    assert (arms["full"]["totals"]["reproduced"], arms["full"]["totals"]["wrong_fixes"]) == (1, 0)
