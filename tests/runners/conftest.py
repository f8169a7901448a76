import os
import shutil
import subprocess
from pathlib import Path

import pytest

from reflect_lsp.execution.results import TestReport
from reflect_lsp.languages.running import stage
from tests.runners.kits import KITS
from tests.support.programs import require, unavailable

TestReport.__test__ = False
"""pytest would take it for a class of tests."""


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
def go(monkeypatch, tmp_path, tmp_path_factory, model):
    """`go`, under bubblewrap. Gives the build cache, which all tests share since the first build is slow."""
    _only_on_path(monkeypatch, tmp_path, [require("go"), require("bwrap")])
    shared = tmp_path_factory.getbasetemp().parent / "go"
    monkeypatch.setattr(stage, "cache_folder", lambda: shared)
    monkeypatch.setattr(stage, "digest", lambda root: "all")
    return shared / "builds" / "all" / "cache"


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


@pytest.fixture
def kit(request, project, model, monkeypatch):
    """The project of one adapter, with the programs that it needs. No model is named."""
    monkeypatch.delenv("REFLECT_MODEL")
    chosen = KITS[request.param]
    if chosen.language == "go":
        request.getfixturevalue("go")
    elif chosen.language == "js":
        packages, _ = request.getfixturevalue("node")
        (project.root / "node_modules").mkdir()
        for name in ("vitest", "jest"):
            (project.root / "node_modules" / name).symlink_to(packages / name)
    return chosen
