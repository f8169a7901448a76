import pytest

from reflect_lsp.languages.python.runner.connection import Worker
from tests.execution.workshop import PYPROJECT, Workshop


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A project whose code runs without the sandbox, so that these tests need no outside program."""
    monkeypatch.setenv("REFLECT_HOME", str(tmp_path / "home"))
    workshop = Workshop(tmp_path.resolve() / "project", {"run": True, "sandbox": False})
    workshop.write({"pyproject.toml": PYPROJECT})
    return workshop


@pytest.fixture
def runs(monkeypatch):
    """The name of each example that is sent to a worker."""
    names, run = [], Worker.run

    async def counted(self, examples, *rest):
        names.extend(example.name for example in examples)
        return await run(self, examples, *rest)

    monkeypatch.setattr(Worker, "run", counted)
    return names
