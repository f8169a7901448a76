"""Coding agents in tests: the user's own are hidden, and those from npm run with no network and no login."""

import functools
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.programs import require, unavailable

_REPOSITORY = Path(__file__).parents[2]
_PACKAGES = {
    "claude": "@anthropic-ai/claude-code-linux-*/claude",
    "codex": "@openai/codex-linux-*/vendor/*/bin/codex",
}
_INSIDE = "TEST_IS_CUT_OFF"


@pytest.fixture(scope="session", autouse=True)
def hidden_agents(tmp_path_factory):
    """A folder of PATH that holds an agent gives way to one with links to all else in it."""

    def without_agents(folder):
        if not any(os.path.lexists(Path(folder, name)) for name in _PACKAGES):
            return folder
        links = tmp_path_factory.mktemp("bin")
        for program in Path(folder).absolute().iterdir():
            if program.name not in _PACKAGES:
                (links / program.name).symlink_to(program)
        return str(links)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.pathsep.join(map(without_agents, os.environ["PATH"].split(os.pathsep))))
        for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE", "CODEX_"))]:
            patch.delenv(name)
        yield


def put_on_path(monkeypatch, folder, name, script):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(script)
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


def launcher(name, *arguments):
    """A script that starts the real program, for a test that is `cut_off`."""
    assert os.environ.get(_INSIDE)
    return f'#!/bin/sh\nexec {shlex.join([str(_from_npm(name)), *arguments])} "$@"\n'


def cut_off(test):
    """Runs a test in a process with an empty environment and home, in a network that holds only loopback."""

    @pytest.mark.real
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        if os.environ.get(_INSIDE):
            test(*arguments, **fixtures)
            return
        bwrap, home = require("bwrap"), fixtures["tmp_path"] / "home"
        for name in _PACKAGES:
            _from_npm(name)
        home.mkdir()
        folders = [sysconfig.get_path("scripts"), str(Path(bwrap).parent), "/usr/bin", "/bin"]
        node = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
        pytest_command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            "-m",
            "real",
            "-p",
            "no:pytest-lsp",
            node,
        ]
        inside = subprocess.run(
            [bwrap, "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/", *pytest_command],
            cwd=_REPOSITORY,
            env={_INSIDE: "1", "HOME": str(home), "PATH": os.pathsep.join(folders), "TMPDIR": str(home)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert inside.returncode == 0 and "1 passed" in inside.stdout, inside.stdout + inside.stderr

    return run


def _from_npm(name):
    found = next((_REPOSITORY / ".tools/node/node_modules").glob(_PACKAGES[name]), None)
    return found or unavailable(f"{name} from npm is not installed; `make test-real` installs it on Linux")
