import pytest

from tests.sandbox.back_ends import only_landlock
from tests.support.programs import require


@pytest.fixture
def landlock(monkeypatch):
    only_landlock(monkeypatch)


@pytest.fixture
def bubblewrap():
    require("bwrap")


@pytest.fixture
def quick(project):
    """A project whose pytest leaves out the plugins of our own environment, which take seconds to load."""
    project.write("pytest.ini", "[pytest]\naddopts = --disable-plugin-autoload\n")
    return project
