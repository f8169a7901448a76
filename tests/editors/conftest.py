"""The editors' drivers need requirements.txt, so each is imported only when a test asks for it."""

import contextlib
import os
import shlex

import pytest

from tests.editors.scene import SERVER


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    """No editor sees the user's configuration, and the server is on PATH as after `pipx install`."""
    programs = tmp_path / "home" / "programs"
    programs.mkdir(parents=True)
    (programs / SERVER.name).symlink_to(SERVER)
    others = [f for f in os.get_exec_path() if not os.path.exists(os.path.join(f, SERVER.name))]
    monkeypatch.setenv("PATH", os.pathsep.join([str(programs), *others]))
    monkeypatch.setenv("HOME", str(programs.parent))
    # VS Code takes its PATH from a login shell.
    monkeypatch.setenv("SHELL", "/bin/sh")
    (programs.parent / ".profile").write_text(f"PATH={shlex.quote(os.environ['PATH'])}\n")
    for name in [name for name in os.environ if name.startswith(("XDG_", "NVIM", "VSCODE_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def uninstalled(tmp_path):
    """Takes the server off PATH."""
    (tmp_path / "home" / "programs" / SERVER.name).unlink()


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def neovim(project, cleanup, tmp_path):
    """Starts Neovim with an init.lua."""
    from tests.editors.neovim import Neovim

    return lambda init, **options: cleanup.enter_context(Neovim(project, tmp_path, init, **options))


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright runs, no other event loop can."""
    from tests.editors.vscode import chromium

    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def extensions(tmp_path_factory):
    from tests.editors.vscode import install_vsix

    return install_vsix(tmp_path_factory.mktemp("vsix"))


@pytest.fixture
def vscode(browser, extensions, project, cleanup, tmp_path):
    """A VS Code with the built .vsix, not started yet."""
    from tests.editors.vscode import VSCode

    return cleanup.enter_context(VSCode(browser, extensions, project.root, tmp_path / "vscode"))
