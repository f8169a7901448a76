import pytest

from tests.released.samples import PYPROJECT


@pytest.fixture
def project(project):
    project.write("pyproject.toml", PYPROJECT)
    return project
