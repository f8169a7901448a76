import pytest


@pytest.fixture
def branch(project):
    """Commits files to main, and leaves the project on a new branch."""

    def start(files):
        for name, content in files.items():
            project.write(name, content)
        project.commit()
        project.git("switch", "--quiet", "--create", "work")
        return project

    return start
