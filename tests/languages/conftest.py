import shutil

import pytest

from tests.support.programs import require


@pytest.fixture
def no_servers(monkeypatch, tmp_path):
    """A PATH with git alone. Returns its folder."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return folder


@pytest.fixture
def tsc():
    return require("tsc")


@pytest.fixture
def gopls(monkeypatch):
    require("go")
    monkeypatch.delenv("GOFLAGS", raising=False)
    return require("gopls")
