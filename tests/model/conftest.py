import pytest


@pytest.fixture
def subtraction(project):
    """The code that `FOUND` is about."""
    project.write("a.py", "def f(a, b):\n    return a - b\n")
