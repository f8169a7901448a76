"""`dismiss`, `critics`, `stats`, `cache` and `doctor`."""

import json

import pytest
from click.testing import CliRunner

from reflect_lsp.cli import main
from reflect_lsp.critique.gate import Gate
from tests.support.model import claim, revision

SOURCE = "def f(a):\n    b = a - 1\n    return b, nope\n"


def test_every_command_has_help(project):
    listed = project.cli("--help").out.partition("Commands:\n")[2].splitlines()
    assert len(listed) == 14
    assert {project.cli(line.split()[0], "--help").code for line in listed} == {0}


def test_a_fault_of_ours_is_one_line_and_never_reads_as_findings(project, monkeypatch):
    monkeypatch.delenv("REFLECT_DEBUG")
    monkeypatch.setattr(Gate, "apply", lambda *_: 1 / 0)
    project.write("a.py", SOURCE)
    result = CliRunner().invoke(main, ["review"])
    assert (result.exit_code, result.stderr.count("\n")) == (3, 1)
    assert "ZeroDivisionError" in result.stderr


class TestDismiss:
    def test_a_dismissal_lasts_until_its_statement_changes_and_can_be_undone(self, project):
        project.write("a.py", SOURCE)
        id_ = project.review().json["findings"][0]["id"]
        assert project.cli("dismiss", id_, "--reason", "injected at start-up").code == 0
        assert (
            project.cli("dismiss", "--list").out == f"{id_}  a.py  f  undefined-name  injected at start-up\n"
        )
        project.write("a.py", "# moved\n" + SOURCE.replace("- 1", "- 2"))
        assert (project.review().rules, project.review().json["hidden"]) == ([], {"dismissed": 1})
        project.write("a.py", SOURCE.replace("b, nope", "nope"))
        assert project.review().rules == ["undefined-name"]
        project.write("a.py", SOURCE)
        assert project.cli("dismiss", "--undo", id_).code == 0
        assert project.review().rules == ["undefined-name"]

    def test_a_models_finding_stays_dismissed_however_it_is_reworded(self, project, model):
        project.write("a.py", SOURCE.replace(", nope", ""))
        model.flags(claim("f", "a - 1"))
        project.cli("dismiss", project.review("--goal", "Count down").json["findings"][0]["id"])
        model.flags(
            claim("f", "b = a - 1", category="edge-case", message="Said anew"), claim("f", "return b")
        )
        assert [finding["range"]["start"]["line"] for finding in project.review().json["findings"]] == [3]

    def test_a_reason_may_be_typed_in_another_encoding(self, project):
        project.write("a.py", SOURCE)
        id_ = project.review().json["findings"][0]["id"]
        assert project.cli("dismiss", id_, "--reason", "caf\udce9").code == 0
        assert project.review().json["hidden"] == {"dismissed": 1}

    @pytest.mark.parametrize("arguments", [(), ("0123456789",), ("--undo", "0123456789")])
    def test_an_unknown_id_is_one_line(self, project, arguments):
        run = project.cli("dismiss", *arguments)
        assert (run.code, run.err.count("\n")) == (2, 1)

    def test_a_damaged_line_is_named_and_kept(self, project):
        project.write("a.py", SOURCE)
        id_ = project.review().json["findings"][0]["id"]
        project.write(
            ".reflect/dismissed.jsonl", '<<<<<<< HEAD\r\n{"id": "x", "version": 2}\r\n'.encode("utf-8-sig")
        )
        project.cli("dismiss", id_)
        run = project.review()
        assert (run.code, run.rules) == (2, [])
        assert "line 1 is a merge conflict's marker" in run.err
        assert "needs a newer reflect-lsp" in run.err
        assert len(project.read(".reflect/dismissed.jsonl").splitlines()) == 3


RULE = '''\
severity = "minor"
paths = ["src/"]

[[rule]]
id = "no-print"
query = """
(call
  function: (identifier) @name
  arguments: (_) @arguments
  (#eq? @name "print")) @match
"""
message = "Log it, in place of $name"
fix = "logging.info$arguments"
imports = ["import logging"]
bad = ['print("a")']
good = ['pprint("a")']
'''


class TestCritics:
    def test_the_scaffold_works_as_it_is_and_is_not_overwritten(self, project):
        assert project.cli("critics", "new", "team").code == 0
        assert project.cli("critics", "test").out == "2 passed, 0 failed, 0 not run\n"
        assert "team-utcnow" in project.cli("critics", "list").out
        assert project.cli("critics", "new", "team").code == 2

    def test_a_query_finds_and_fixes_within_its_paths(self, project):
        project.write(".reflect/critics/team.toml", RULE.replace("\n", "\r\n").encode("utf-16"))
        for name in ("src/a.py", "script.py"):
            project.write(name, '"""Doc."""\nprint("hi")\n')
        (finding,) = project.review().json["findings"]
        assert [finding[key] for key in ("path", "critic", "severity", "message")] == [
            "src/a.py",
            "team",
            "minor",
            "Log it, in place of print",
        ]
        project.review("--fix")
        assert project.read("src/a.py") == '"""Doc."""\n\nimport logging\nlogging.info("hi")\n'

    @pytest.mark.parametrize(
        ("old", "new", "message"),
        [
            ("'print(", "'show(", "bad example 1: it is not flagged"),
            ("pprint", "print", "good example 1: its line 1 is flagged"),
            ("logging.info", "log.info", "undefined-name"),
        ],
    )
    def test_a_failing_example_is_named(self, project, old, new, message):
        project.write(".reflect/critics/team.toml", RULE.replace(old, new))
        run = project.cli("critics", "test")
        assert run.code == 1
        assert message in run.out

    @pytest.mark.parametrize(
        ("old", "new", "message"),
        [
            ("(identifier)", "(identifer)", "line 8: the query is not valid"),
            ("#eq?", "#equals?", "line 10: the query is not valid: unknown predicate #equals?"),
            (" @match", "", "line 6: the query needs a capture named @match"),
            ("message", "mesage", "line 12: unknown key `mesage`; did you mean `message`?"),
            ("$arguments", "$args", "line 13: `fix` uses $args"),
            ('"minor"', '"low"', "line 1: `severity` must be"),
            ("[[rule]]\n", "", "line 4: `id` belongs under a `[[rule]]` line"),
            ('"no-print"', "no-print", "line 5"),
        ],
    )
    def test_a_bad_file_is_named_with_its_line_and_the_review_goes_on(self, project, old, new, message):
        project.write(".reflect/critics/team.toml", RULE.replace(old, new))
        project.write("a.py", SOURCE)
        run = project.review()
        assert (run.code, run.rules) == (2, ["undefined-name"])
        assert run.err.startswith("error: .reflect/critics/team.toml: ")
        assert message in run.err

    def test_a_built_in_rule_or_critic_can_be_overridden(self, project):
        project.write("a.py", "def f(a=[]):\n    print(eval(str(a)))\n")
        project.write(".reflect/critics/security.toml", "")
        project.write(".reflect/critics/team.toml", '[[rule]]\nid = "mutable-default"\nruff = ["T201"]\n')
        assert [(f["rule"], f["range"]["start"]["line"]) for f in project.review().json["findings"]] == [
            ("mutable-default", 2)
        ]

    def test_a_principles_examples_are_judged_by_the_model(self, project, model):
        rule = '[[rule]]\nid = "cents"\nprinciple = "No floats."\n'
        rule += 'bad = ["def f(): return 1.5"]\ngood = ["def f(): return 150"]'
        project.write(".reflect/critics/team.toml", rule)
        assert project.cli("critics", "test").code == 1
        project.write(".reflect/critics/team.toml", "version = 2\n" + rule)
        model.flags(claim("f", "1.5", rule="cents"))
        assert project.cli("critics", "test").code == 0

    def test_tree_shows_what_a_query_can_name(self, project):
        assert "      function: (identifier)  print\n" in project.cli("critics", "tree", "print(1)").out


def test_stats_add_up_and_cache_clear_keeps_them(project, model):
    assert project.cli("stats").out == "Nothing is recorded for this project yet.\n"
    project.write("a.py", "def f(a):\n    return a - 1\n\ndef g(a):\n    return a - 2\n")
    model.flags(claim("f", "a - 1"), claim("g", "a - 2"))
    model.on("revision", revision(("a - 2", "a + 2")))
    reviewed = project.review().json
    project.cli("dismiss", reviewed["findings"][0]["id"])
    usages = [reviewed["usage"], project.refine("a.py", "--write").json["usage"]]
    assert "results" in project.cli("cache").out
    assert project.cli("cache", "clear").out.startswith("Removed")
    assert ": 0 results" in project.cli("cache").out
    stats = json.loads(project.cli("stats", "--format", "json").out)
    (rule,), (week,) = stats["rules"], stats["weeks"]
    assert (rule["rule"], rule["model"], rule["useful_rate"], rule["dismissed_rate"]) == (
        "logic",
        "scripted",
        0.5,
        0.5,
    )
    assert (week["score"], week["tokens"]) == (
        100,
        sum(u["prompt_tokens"] + u["completion_tokens"] for u in usages),
    )
    assert stats["refines"] == {"runs": 1, "rounds": 1, "stop_reasons": {"approved": 1}}
    assert "1 run, rounds on average: 1; 1 approved" in project.cli("stats").out


def test_doctor_says_what_is_off_and_how_to_get_it(project):
    run = project.cli("doctor")
    assert run.code == 0
    for part in ("on   ruff", "on   ty", "off  model       set REFLECT_MODEL", "off  git", "off  execution"):
        assert part in run.out


def test_doctor_says_when_the_projects_environment_lacks_pytest(project):
    project.write(".venv/pyvenv.cfg", "")
    project.write(".venv/lib/python3.11/site-packages/other.py", "")
    assert "off  pytest" in project.cli("doctor").out
    project.write(".venv/lib/python3.11/site-packages/pytest/__init__.py", "")
    assert "off  pytest" not in project.cli("doctor").out
