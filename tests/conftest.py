import gc
import os

import pytest

from reflect_lsp.execution import permissions
from tests.support.agents import hidden_agents  # noqa: F401
from tests.support.llama import running_llama
from tests.support.model import ScriptedModel
from tests.support.projects import Folder


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a slow program go to one process, so that it is started once."""
    for item in items:
        for name in {"llama_server", "browser"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(name))


def pytest_collection_finish():
    """What is imported by now lives to the end, so no collection need walk it."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _isolated(tmp_path_factory, monkeypatch):
    """No test sees the user's settings, key, model, environment or git configuration."""
    for name in list(os.environ):
        if name.startswith(("REFLECT_", "OPENAI_", "GITHUB_")) or name in (
            "VIRTUAL_ENV",
            "CONDA_PREFIX",
            "GIT_DIR",
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("REFLECT_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("REFLECT_DEBUG", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture(autouse=True)
def _without_needless_waits(request, tmp_path_factory, monkeypatch):
    # A project with no environment runs on ours, and this plugin of ours takes a second to load.
    passed_on = permissions._passed_on
    monkeypatch.setattr(
        permissions, "_passed_on", lambda: passed_on() | {"PYTEST_ADDOPTS": "-p no:pytest-lsp"}
    )
    monkeypatch.setenv("PIP_COMPILE", "false")
    if not request.node.get_closest_marker("real"):
        # Each model client would read all of the system's certificates.
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path_factory.getbasetemp()))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty folder, as the working directory."""
    folder = Folder(tmp_path / "project")
    monkeypatch.chdir(folder.root)
    return folder


@pytest.fixture
def model(monkeypatch):
    """A scripted model on a loopback port of its own, named in the environment."""
    scripted = ScriptedModel()
    for name, value in scripted.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("reflect_lsp.model.client._BACKOFF", 0.001)
    yield scripted
    scripted.close()


@pytest.fixture(scope="session")
def llama_server():
    with running_llama() as llama:
        yield llama
