import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.programs import require, unavailable


def _only_on_path(monkeypatch, tmp_path, programs):
    """No language server, so that every finding is a run's."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for program in (require("git"), *programs):
        (folder / Path(program).name).symlink_to(program)
    monkeypatch.setenv("PATH", str(folder))


@pytest.fixture
def only_git(monkeypatch, tmp_path):
    _only_on_path(monkeypatch, tmp_path, [])


@pytest.fixture
def go(monkeypatch, tmp_path, model):
    """`go`, under bubblewrap."""
    _only_on_path(monkeypatch, tmp_path, [require("go"), require("bwrap")])


@pytest.fixture
def node(monkeypatch, tmp_path, model):
    """A recent Node, under Landlock. Gives the folder that holds vitest and jest, and bubblewrap's path."""
    found = filter(None, (shutil.which("node", path=folder) for folder in os.get_exec_path()))
    ask = "process.exit(parseInt(process.versions.node) < 24 ? 1 : 0)"
    recent = next(
        (path for path in found if not subprocess.run([path, "-e", ask], check=False).returncode), None
    )
    if recent is None:
        unavailable("Node 24 is not installed; `make test-real` installs it")
    packages, bwrap = Path(require("vitest")).parents[1], require("bwrap")
    _only_on_path(monkeypatch, tmp_path, [recent])
    return packages, bwrap
