import pytest

from tests.changes.samples import PYPROJECT, write


@pytest.fixture
def project(project):
    project.write("pyproject.toml", PYPROJECT)
    return project


@pytest.fixture
def branch(project):
    """Commits files to main, and leaves the project on a new branch."""

    def start(files):
        write(project, files)
        project.commit()
        project.git("switch", "--quiet", "--create", "work")
        return project

    return start
