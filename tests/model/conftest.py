import pytest

from tests.support.wires import native  # noqa: F401


@pytest.fixture
def subtraction(project):
    """The code that `FOUND` is about."""
    project.write("a.py", "def f(a, b):\n    return a - b\n")
