"""A fix across files is whole or absent after the next run, wherever a kill cut its writing short."""

import os
import signal
import subprocess
import sys

import pytest

from reflect_lsp.settings.places import state_folder
from reflect_lsp.store.writing import finish_killed_writes

# Writes a patch to two files, and is killed just before the rename that a number names.
KILLED = """
import os, signal, sys
from pathlib import Path
from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.store.writing import write_sources
from reflect_lsp.text import Edit, FileEdits, Patch, Snapshot, Span

renames = iter(range(1, 9))
sys.addaudithook(
    lambda event, _: event == "os.rename" and next(renames) == int(sys.argv[1]) and os.kill(os.getpid(), signal.SIGKILL)
)
files = [Snapshot.from_bytes(path.read_bytes(), GRAMMAR, path) for path in sorted(Path.cwd().glob("*.py"))]
write_sources(Patch(tuple(FileEdits(file, (Edit(Span(4, 5), "2"),)) for file in files)))
"""
OLD, NEW, EDITED = "x = 1\n", "x = 2\n", "x = 1\ny = 3\n"


def kill_at(project, rename):
    project.write("a.py", OLD)
    project.write("b.py", OLD)
    done = subprocess.run([sys.executable, "-c", KILLED, str(rename)], cwd=project.root, check=False)
    assert done.returncode == -signal.SIGKILL and list(project.root.glob(".reflect-*"))


def texts(project):
    assert not [*project.root.glob(".reflect-*"), *(state_folder() / "journals").iterdir()]
    return project.read("a.py"), project.read("b.py")


def test_a_fix_that_had_not_begun_stays_absent(project):
    kill_at(project, 1)
    assert finish_killed_writes([project.root]).notes == ()
    assert texts(project) == (OLD, OLD)


def test_half_a_fix_is_completed_by_a_run_in_its_own_project_only(project, tmp_path_factory):
    kill_at(project, 2)
    finish_killed_writes([tmp_path_factory.mktemp("other")])
    assert (project.read("a.py"), project.read("b.py")) == (NEW, OLD)
    assert "that is now complete" in finish_killed_writes([project.root / "a.py"]).notes[0]
    assert texts(project) == (NEW, NEW)


def test_half_a_fix_is_undone_where_the_rest_was_edited_since(project):
    kill_at(project, 2)
    project.write("b.py", EDITED)
    assert "that is undone" in finish_killed_writes([project.root]).notes[0]
    assert texts(project) == (OLD, EDITED)


def test_a_fix_that_the_user_has_put_back_is_not_written_again(project):
    kill_at(project, 2)
    project.write("a.py", OLD)
    finish_killed_writes([project.root])
    assert texts(project) == (OLD, OLD)


def test_a_hard_link_holds_through_the_completion(project, tmp_path):
    kill_at(project, 2)
    os.link(project.root / "b.py", tmp_path / "twin")
    finish_killed_writes([project.root])
    assert (*texts(project), (tmp_path / "twin").read_text()) == (NEW, NEW, NEW)


@pytest.mark.parametrize("command", [("review",), ("refine", "a.py")], ids=["review", "refine"])
def test_the_next_run_completes_it_and_says_so(project, command):
    kill_at(project, 2)
    assert "A run was killed while it wrote a fix to a.py, b.py" in project.cli(*command).out
    assert texts(project) == (NEW, NEW)
