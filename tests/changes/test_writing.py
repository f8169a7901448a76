"""What the command writes, and what it must leave alone."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.changes.samples import CART

# Runs the command, and signals it just as it first writes a Python file.
INTERRUPTED = """
import os, runpy, sys

signals = [int(sys.argv.pop(1))]

def hear(event, arguments):
    opened = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    path = str(arguments[1] if event == "os.rename" else arguments[0] if opened else "")
    if signals and path.endswith(".py") and os.path.abspath(path).startswith(os.getcwd()):
        os.kill(os.getpid(), signals.pop())

sys.addaudithook(hear)
runpy.run_module("reflect_lsp", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.pyi", "def add(item: int) -> list[int]: ...\n"),
        ("M.PYI", "LIMIT: int\n"),
        ("m.py", "LIMIT = 1\n"),
        ("m.pyx", "cdef int limit = 1\n"),
        ("m.ipynb", '{"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}\n'),
        ("m.ts", "export const limit = 1;\n"),
        ("m.rs", "fn main() {}\n"),
        ("manage", "#!/usr/bin/env python\nprint(1)\n"),
    ],
)
def test_a_report_never_replaces_source(project, name, text):
    project.write(name, text)
    run = project.cli("review", name, "--output", f"json={name}")
    assert (project.read(name), run.code) == (text, 2)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_report_does_not_reach_source_through_a_link(project, link):
    link(project.write("cart.py", CART), project.root / "report.json")
    project.cli("review", "--output", "json=report.json")
    assert project.read("cart.py") == CART


def test_a_report_replaces_an_earlier_report(project):
    project.write("cart.py", CART)
    for name in ("report.json", "report"):
        project.write(name, "{}")
        assert project.cli("review", "--output", f"json={name}").code == 1
        assert len(json.loads(project.read(name))["findings"]) == 1


@pytest.mark.parametrize("command", [("review", "--fix"), ("refine", "--write")], ids=["fix", "refine"])
def test_a_hard_link_holds_through_a_fix(project, tmp_path, command):
    path, twin = project.write("cart.py", CART), tmp_path / "twin.py"
    path.chmod(0o750)
    os.link(path, twin)
    assert project.cli(*command, "cart.py").code == 0
    assert "items=None" in project.read("cart.py")
    assert (path.samefile(twin), path.stat().st_mode & 0o777) == (True, 0o750)


def test_a_fix_that_shortens_a_hard_linked_file_leaves_no_tail(project, tmp_path):
    path, twin = project.write("a.py", 'def f(a):\n    return a is not "x"\n'), tmp_path / "twin.py"
    os.link(path, twin)
    assert project.review("--fix").code == 0
    assert twin.read_text() == project.read("a.py") == 'def f(a):\n    return a != "x"\n'


def test_two_names_of_one_file_are_fixed_once(project):
    os.link(project.write("cart.py", CART), project.root / "twin.py")
    run = project.review("--fix")
    assert (project.root / "cart.py").samefile(project.root / "twin.py")
    assert project.read("twin.py").count("if items is None") == 1
    assert (run.code, run.json["failures"]) == (0, [])


def test_a_symbolic_link_holds_through_a_fix(project):
    (project.root / "link.py").symlink_to(project.write("real/cart.py", CART))
    assert project.review("link.py", "--fix").code == 0
    assert (project.root / "link.py").is_symlink()
    assert "items=None" in project.read("real/cart.py")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_after_an_interrupt_only_the_write_under_way_is_finished(project, number):
    names = [f"cart{index}.py" for index in range(6)]
    for name in names:
        project.write(name, CART)
    command = [sys.executable, "-c", INTERRUPTED, str(int(number)), "review", "--fix", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    written = [name for name in names if project.read(name) != CART]
    assert len(written) <= 1
    assert all(project.read(name).endswith("return items\n") for name in names)
    assert (done.returncode, [finding["path"] for finding in json.loads(done.stdout)["fixed"]]) == (
        3,
        written,
    )
    assert not list(project.root.glob(".*.tmp"))
    assert [f["path"] for f in json.loads(done.stdout)["findings"]] == [n for n in names if n not in written]
