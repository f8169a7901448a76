import pytest

from reflect_lsp.mcp.tools import TOOLS, Call
from tests.agents.shop import CART, ORDERS, TESTS
from tests.support.wires import native  # noqa: F401


@pytest.fixture(autouse=True)
def _no_model_is_named(model, monkeypatch):
    """The endpoint is on loopback all the same."""
    monkeypatch.delenv("REFLECT_MODEL")


@pytest.fixture
def shop(project):
    project.write("pyproject.toml", '[project]\nname = "shop"\nversion = "1"\n')
    project.write(".gitignore", ".env\n__pycache__/\n")
    project.write(".env", "password = hunter2\n")
    project.write("cart.py", CART)
    project.write("orders.py", ORDERS)
    project.write("test_cart.py", TESTS)
    project.commit()
    return project


@pytest.fixture
def ask(project):
    """Calls a tool without the protocol. `settings` stand for the server's flags."""

    async def ask(name, settings=None, **arguments):
        return await TOOLS[name](**arguments).answer(Call(project.root, settings or {}))

    return ask
