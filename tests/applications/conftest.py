import shutil

import pytest

from tests.support.programs import require


@pytest.fixture
def landlock(monkeypatch):
    """As on a machine with no bubblewrap."""
    pytest.importorskip("sandlock")
    which = shutil.which
    monkeypatch.setattr(
        "shutil.which", lambda name, **named: None if name == "bwrap" else which(name, **named)
    )


@pytest.fixture
def bubblewrap():
    require("bwrap")


@pytest.fixture
def quick(project):
    """A project whose pytest leaves out the plugins of our own environment, which take seconds to load."""
    project.write("pytest.ini", "[pytest]\naddopts = --disable-plugin-autoload\n")
    return project
