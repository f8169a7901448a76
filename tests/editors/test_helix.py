"""Helix in a terminal, with the configuration in docs/helix.md."""

import re
from pathlib import Path

import pytest

from tests.editors import scene
from tests.editors.scene import documented, until, until_equal
from tests.support.programs import require

pytestmark = pytest.mark.real

_ITEM = re.compile(
    r"(?:Add `|Find a verified|Ignore here|Not a problem|Prove this|Refine |Review |Apply all).*"
)


@pytest.fixture
def helix(project, model, cleanup, monkeypatch):
    from tests.editors.terminal import Terminal

    def start(name, text, more=""):
        languages = Path.home() / ".config" / "helix" / "languages.toml"
        languages.parent.mkdir(parents=True)
        languages.write_text(documented("helix.md", "[language-server.reflect]") + more)
        project.write("pyproject.toml", "")
        project.write(name, text)
        return cleanup.enter_context(Terminal([require("hx"), name], project.root, columns=120))

    return start


def choose(terminal, title):
    """Helix's menu starts on its first item, and lists one item on each row."""

    def places():
        terminal.send(" a")
        items = _ITEM.findall(terminal.shows("Review file"))
        found = [index for index, item in enumerate(items) if title in item]
        if not found:
            # The server lists a fix only once it has passed its checks.
            terminal.send("\x03")
            terminal.hides("Review file")
        return found

    terminal.send("\t" * until(places)[0] + "\r")


def test_a_finding_is_shown_explained_and_fixed(helix, project):
    terminal = helix("ages.py", scene.FORGOTTEN_RAISE)
    terminal.shows("● 1")
    terminal.send("]d k")
    terminal.shows("How we know")
    terminal.send(";")
    terminal.hides("How we know")
    choose(terminal, "Add `raise`")
    terminal.shows("; raise ValueError")
    terminal.hides("● 1")
    terminal.send(":write\r")
    until_equal(lambda: project.read("ages.py"), scene.SOUND)


def test_a_model_named_in_the_settings_reviews_and_refines(helix, project, model, monkeypatch):
    monkeypatch.delenv("REFLECT_MODEL")
    monkeypatch.delenv("REFLECT_BASE_URL")
    scene.script_cart(model)
    gate = model.hold("revision")
    settings = documented("helix.md", "[language-server.reflect.config")
    terminal = helix("cart.py", scene.CART, settings.replace("http://localhost:11434/v1", model.url))
    terminal.shows("def total")
    # Nothing on the screen says when the server is ready to hear of a save.
    until(lambda: model.requests or terminal.send(":write\r"), pause=1)
    terminal.shows("● 1")
    terminal.send("]dmaf")
    choose(terminal, "Refine selection")
    model.wait_for("revision")
    terminal.send("gg] ")
    gate.set()
    terminal.shows("range(len(prices)):")
    terminal.send(":write\r")
    until_equal(lambda: project.read("cart.py"), scene.REVISED_CART.replace('"""\n', '"""\n\n'))
