"""`reflect-lsp review`: its output, its exit codes, odd input, and writing fixes."""

import contextlib
import importlib
import json
import os
import pty
import signal
import stat
import subprocess

import psutil
import pytest

import reflect_lsp
from reflect_lsp.repo.git import Repository
from tests.support.model import claim, revision
from tests.support.projects import COMMAND

MUTABLE = "def f(a=[]):\n    return a\n"
MENDED = "def f(a=None):\n    if a is None:\n        a = []\n    return a\n"


def test_text_shows_the_source_the_span_and_the_evidence(project):
    project.write("a.py", 'def f():\n\treturn "日本", nope\n')
    lines = project.cli("review").out.splitlines()
    assert lines[:4] == [
        "a.py:2:15: critical undefined-name: Undefined name `nope`",
        '    2 |     return "日本", nope',
        "      |                    ^^^^",
        "      = ruff: F821: Undefined name `nope`",
    ]
    assert lines[-1] == "1 finding (1 critical) in 1 file."


@pytest.mark.parametrize(("level", "code"), [("critical", 0), ("major", 1), ("minor", 1), ("never", 0)])
def test_fail_on_decides_the_exit_code(project, level, code):
    project.write("a.py", MUTABLE)
    assert project.review("--fail-on", level).code == code


@pytest.mark.parametrize(
    ("raw", "line", "column"),
    [
        (b"x = 1\r\nprint(nope)\r\n", 2, 7),
        (b"x = 1\rprint(nope)\r", 2, 7),
        (b"\xef\xbb\xbfprint(nope)", 1, 7),
        (b"if 1:\n\tprint(nope)\n", 2, 8),
        (b"#!/usr/bin/python\n# -*- coding: latin-1 -*-\nprint('\xe9', nope)\n", 3, 12),
        (b"x = 1\n\x0c\n# \x0c \xe2\x80\xa8\nprint(nope)\n", 4, 7),
        ("print('😀', nope)\n".encode(), 1, 12),
    ],
)
@pytest.mark.parametrize("others", [0, 1])
def test_ordinary_input_in_odd_forms_is_placed_alike_by_both_tools(project, raw, line, column, others):
    project.write("a.py", raw)
    for index in range(others):
        project.write(f"b{index}.py", "")
    (finding,) = project.review().json["findings"]
    assert finding["range"] == {
        "start": {"line": line, "column": column},
        "end": {"line": line, "column": column + 4},
    }
    assert len(finding["evidence"]) == 2


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (b"\x7fELF\0\0", "is binary"),
        ("x = 1".encode("utf-16"), "UTF-16"),
        (b"x = 1\ny = '\xe9'", "is not valid utf-8 at line 2"),
        (b"# coding: nonsense\n", "unknown encoding 'nonsense'"),
        (b"# coding: rot13\n", "unknown encoding"),
        pytest.param(b"#" * 2_000_001, "larger than the limit of 2 MB", id="large"),
        pytest.param(b"".join(b" " * n + b"if 1:\n" for n in range(600)), "nested deeper", id="deep"),
    ],
)
def test_a_file_that_cannot_be_read_is_one_line_and_the_others_are_reviewed(project, raw, message):
    project.write("bad.py", raw)
    project.write("good.py", MUTABLE)
    run = project.review("--fail-on", "never")
    assert (run.code, run.rules) == (3, ["mutable-default"])
    (line,) = run.err.splitlines()
    assert line.startswith("error: bad.py: ")
    assert message in line


def test_a_pipe_and_a_dangling_link_are_named_and_not_waited_for(project):
    os.mkfifo(project.root / "pipe.py")
    (project.root / "link.py").symlink_to("gone.py")
    assert project.review().err.splitlines() == [
        "error: link.py: is a link to nothing",
        "error: pipe.py: is not a regular file",
    ]


def test_a_missing_path_exits_2_and_the_others_are_reviewed(project):
    project.write("a.py", MUTABLE)
    run = project.review("gone.py", "a.py")
    assert (run.code, run.rules, run.err) == (2, ["mutable-default"], "error: gone.py: does not exist\n")


@pytest.mark.parametrize(
    "arguments",
    [
        ("a.py", "--lines", "x"),
        ("a.py", "--lines", "2-1"),
        ("a.py", "--lines", "9-10"),
        (".", "--lines", "1-2"),
    ],
)
def test_wrong_lines_are_one_line(project, arguments):
    project.write("a.py", MUTABLE)
    run = project.review(*arguments)
    assert (run.code, run.out, run.err.count("\n")) == (2, "", 1)


@pytest.mark.parametrize("in_git", [True, False])
def test_folders_are_walked_as_git_would(project, in_git):
    project.write(".gitignore", "build/\n*_made.py\n")
    project.write("src/.gitignore", "!kept_made.py\n")
    project.write("env/pyvenv.cfg", "")
    for name in (
        "a.py",
        "build/b.py",
        "x_made.py",
        "src/kept_made.py",
        "src/é [1].py",
        "env/lib/c.py",
        "notes.txt",
    ):
        project.write(name, MUTABLE)
    if in_git:
        project.commit()
    assert [finding["path"] for finding in project.review().json["findings"]] == [
        "a.py",
        "src/kept_made.py",
        "src/é [1].py",
    ]
    assert [finding["path"] for finding in project.review("build").json["findings"]] == ["build/b.py"]


def test_a_terminal_gets_a_progress_bar_and_json_stays_pure(project, model):
    project.write("a.py", MUTABLE)
    ours, theirs = pty.openpty()
    # The terminal is read meanwhile: on a slow machine the bar would fill its buffer.
    process = subprocess.Popen(
        [*COMMAND, "review", "--format", "json"],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):
        while piece := os.read(ours, 65536):
            shown += piece
    assert b"Reviewing" in shown and b"tokens received" in shown
    assert process.communicate()[0].startswith(b'{\n  "version": 1')
    os.close(ours)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_review_leaves_no_child_and_shows_what_it_has(project, model, number):
    project.write("a.py", MUTABLE)
    # The critique is asked for while the tools work, and the second opinion only after them.
    model.flags(claim("f", "return a", confidence=0.7))
    model.hold("verdict")
    process = project.spawn("review")
    model.wait_for("verdict")
    children = psutil.Process(process.pid).children()
    process.send_signal(number)
    output, errors = process.communicate()
    assert children
    assert [
        child for child in psutil.wait_procs(children, 10)[1] if child.status() != psutil.STATUS_ZOMBIE
    ] == []
    if number != signal.SIGKILL:
        assert (process.returncode, errors) == (3, "error: review: cancelled\n")
        assert "mutable-default" in output


class TestFix:
    def test_suggest_writes_nothing(self, project):
        project.write("a.py", MUTABLE)
        fix = project.review("--suggest").json["findings"][0]["fix"]
        assert fix["edits"][0] == {
            "range": {"start": {"line": 1, "column": 9}, "end": {"line": 1, "column": 11}},
            "text": "None",
        }
        assert (fix["checks"]["syntax"], fix["checks"]["tests"], project.read("a.py")) == (
            "passed",
            "not-run",
            MUTABLE,
        )

    @pytest.mark.parametrize(
        ("head", "encoding"), [("# é\n", "utf-8-sig"), ("# coding: latin-1\n# é\n", "latin-1")]
    )
    def test_fix_keeps_encoding_line_ends_tabs_mode_and_links(self, project, head, encoding):
        def saved(text):
            return (head + text).replace("    ", "\t").replace("\n", "\r\n").encode(encoding)

        real = project.write("real.txt", saved(MUTABLE))
        real.chmod(0o750)
        (project.root / "a.py").symlink_to(real)
        run = project.review("--fix")
        assert (run.code, run.rules, len(run.json["fixed"])) == (0, [], 1)
        assert (real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (saved(MENDED), 0o750)
        assert (project.root / "a.py").is_symlink()
        assert sorted(path.name for path in project.root.iterdir()) == ["a.py", "real.txt"]

    def test_a_fix_for_an_unverified_finding_is_only_suggested(self, project, model):
        project.write("a.py", MUTABLE + "def g():\n    return 1 + 1\n")
        model.flags(claim("g", "1 + 1"))
        model.on("revision", revision(("1 + 1", "3")))
        (left,) = project.review("--fix").json["findings"]
        assert (left["fix"]["edits"][0]["text"], project.read("a.py")) == (
            "3",
            MENDED + "def g():\n    return 1 + 1\n",
        )

    def test_an_import_that_two_fixes_need_is_added_once(self, project):
        source = "def f():\n    return json.dumps(1)\ndef g():\n    return json.loads('1'), os.name\n"
        project.write("a.py", source)
        assert project.review("--fix").code == 0
        imports = [line for line in project.read("a.py").splitlines() if "import" in line]
        assert sorted(imports) == ["import json", "import os"]

    def test_fixes_that_break_one_another_are_not_made_together(self, project, model):
        project.write("a.py", "def f():\n    return one\ndef g():\n    return two\n")
        model.on(
            "revision",
            lambda r: (
                revision(("one", "log(1)"), imports=["from math import log"])
                if "one" in r.user
                else revision(("two", "log(1, 'x')"), imports=["from logging import log"])
            ),
        )
        assert len(reflect_lsp.review(fix=True).fixed) == 1
        assert project.read("a.py").count("import log") == 1

    def test_a_file_that_changed_since_it_was_read_is_refused(self, project, model):
        project.write("a.py", MUTABLE)
        model.on("critique", lambda _: project.write("a.py", MUTABLE + "typed = 1\n") and {"findings": []})
        run = project.review("--fix")
        assert (run.code, run.err) == (3, "error: a.py: changed since it was read, so nothing was written\n")
        assert project.read("a.py") == MUTABLE + "typed = 1\n"


def test_a_suggestion_says_which_lines_it_changes_and_where_it_inserts(project):
    project.write("a.py", MUTABLE)
    project.write("b.py", "import os\nprint(json.dumps(os.name))\n")
    out = project.cli("review", "--suggest").out
    assert "    1 - def f(a=[]):\n      + def f(a=None):\n" in out
    assert "    1 | import os\n      + import json\n" in out


def test_fix_does_not_delete_uncommitted_code_to_satisfy_a_test(project):
    committed = "def shipping(total):\n    if total >= 5000:\n        return 0\n    return 499\n"
    project.write("ship.py", committed)
    project.write(
        "test_ship.py", "from ship import shipping\ndef test_small():\n    assert shipping(100) == 499\n"
    )
    project.commit()
    newer = committed.replace("    if", "    if total < 500:\n        return 799\n    if")
    project.write("ship.py", newer)
    run = project.review("--run", "--no-sandbox", "--fix")
    assert (run.code, project.read("ship.py"), run.json["fixed"]) == (1, newer, [])
    assert run.json["findings"][0]["fix"] and "the test is out of date" in run.json["notes"][0]


def test_an_interrupt_before_the_work_starts_is_not_mistaken_for_findings(project, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("reflect_lsp.cli.import_module", interrupted)
    assert project.cli("review").code == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_start_up_leaves_no_earlier_report(project, monkeypatch, number):
    def interrupted(name):
        signal.raise_signal(number)
        return importlib.import_module(name)

    monkeypatch.setattr("reflect_lsp.cli.import_module", interrupted)
    project.write("out.json", '{"status": "complete"}')
    run = project.review("--output", "json=out.json")
    assert (run.code, run.err) == (3, "error: cancelled\n")
    assert json.loads(project.read("out.json"))["status"] == "incomplete"


def test_ctrl_c_does_not_reach_the_git_that_reads_blobs(project):
    project.commit()
    with Repository(project.root)._start_reader() as reader:
        assert os.getpgid(reader.pid) != os.getpgid(0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["review", "--python", "~nouser/x"], "does not exist"),
        (["review", "a" * 300 + ".py"], "too long"),
        (["review", "--diff", "HEAD", "a" * 300 + "/a.py"], "too long"),
    ],
)
def test_a_path_that_cannot_exist_is_a_usage_error(project, arguments, words):
    project.write("a.py", "import os\n")
    project.commit()
    run = project.cli(*arguments)
    assert run.code == 2 and words in run.err


def test_a_deleted_working_directory_is_a_usage_error(project):
    project.root.rmdir()
    run = project.review()
    assert run.code == 2 and "working directory is deleted" in run.err
