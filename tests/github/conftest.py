from types import SimpleNamespace

import pytest

from tests.github.pushes import Author, serving


@pytest.fixture
def schemas():
    return "outline"


@pytest.fixture
def github(project, monkeypatch, schemas):
    with serving(project, monkeypatch, schemas) as server:
        yield server


@pytest.fixture
def author(github):
    return Author(github)


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds that would have been slept."""
    seconds = []
    for module in ("client", "posting"):
        monkeypatch.setattr(f"reflect_lsp.github.{module}.time", SimpleNamespace(sleep=seconds.append))
    return seconds
