"""Takes the pictures in docs/images, for `make screenshots`. The model in them is scripted."""

import html

import pytest
from playwright.sync_api import expect

from tests.editors.scene import REPOSITORY, write_branch
from tests.editors.terminal import Terminal
from tests.support.model import claim, revision
from tests.support.programs import require

pytestmark = pytest.mark.real

IMAGES = REPOSITORY / "docs" / "images"
ORDERS = '''\
"""Orders in a small shop."""


def total(prices: list[int]) -> int:
    """The sum of all prices, in cents."""
    result = 0
    for index in range(len(prices) - 1):
        result += prices[index]
    return result


def check_quantity(quantity: int) -> int:
    if quantity <= 0:
        ValueError("the quantity must be positive")
    return quantity
'''
SHIPPING = '''\
"""What an order costs to send."""

FREE_FROM = 5000


def shipping(total: int) -> int:
    """In cents."""
    if total >= FREE_FROM:
        return 0
    return 490
'''
SHIPPING_TEST = (
    "from shipping import shipping\n\n\ndef test_free_from_fifty():\n    assert shipping(5000) == 0\n"
)
LOOK = {
    "workbench.colorTheme": "Dark Modern",
    "workbench.activityBar.location": "hidden",
    "workbench.layoutControl.enabled": False,
    "breadcrumbs.enabled": False,
    "window.commandCenter": False,
    "window.title": "${activeEditorShort}",
}


@pytest.fixture(autouse=True)
def _orders(project, model):
    project.write("orders.py", ORDERS)
    project.write("pyproject.toml", "")
    model.flags(claim("total", "len(prices) - 1", line=7, message="The last price is never added"))
    model.on("revision", revision(("len(prices) - 1", "len(prices)")))


def test_vscode_finding(vscode, project, monkeypatch):
    monkeypatch.delenv("REFLECT_MODEL")
    project.write("shipping.py", SHIPPING)
    project.write("test_shipping.py", SHIPPING_TEST)
    project.commit()
    vscode.configure({"reflect.runFolders": [str(project.root)]})
    vscode.start("shipping.py", settings=LOOK | {"git.enabled": True}, size=(1100, 480))
    vscode.command("View: Close Primary Side Bar")
    vscode.go_to(8, len("    if total >=") + 1)
    vscode.press("Backspace", "Control+s")
    expect(vscode.status).to_contain_text("Reflect: 1 finding")
    vscode.command("Go to Next Problem (Error")
    vscode.press("Escape")
    vscode.command("Show or Focus Hover")
    hover = vscode.page.locator(".monaco-hover", has_text="It passed before your change")
    expect(hover).to_contain_text("Quick Fix...")
    vscode.page.screenshot(path=IMAGES / "vscode-finding.png")


def test_vscode_review(vscode, project, model):
    (project.root / "orders.py").unlink()
    write_branch(project, model)
    vscode.configure({"reflect.runFolders": [str(project.root)]})
    vscode.start("shipping.py", settings=LOOK | {"workbench.colorTheme": "Light Modern"}, size=(1200, 600))
    vscode.command("Reflect: Review My Changes")
    expect(vscode.review).to_contain_text("4 findings, 1 file skipped.")
    edge = vscode.review.bounding_box()
    vscode.page.mouse.move(edge["x"] + edge["width"], 300)
    vscode.page.mouse.down()
    vscode.page.mouse.move(520, 300)
    vscode.page.mouse.up()
    vscode.command("Notifications: Clear All Notifications")
    vscode.row("pays for shipping").click()
    vscode.command("Show or Focus Hover")
    expect(vscode.page.locator(".monaco-hover", has_text="charged 490").first).to_be_visible()
    vscode.page.screenshot(path=IMAGES / "vscode-review.png")


def test_vscode_refine(vscode):
    vscode.start("orders.py", settings=LOOK, size=(1100, 560))
    vscode.command("View: Close Primary Side Bar")
    vscode.command("Reflect: Review File")
    expect(vscode.status).to_contain_text("2 findings")
    vscode.command("Notifications: Clear All Notifications")
    vscode.select_lines(4, 9)
    vscode.command("Reflect: Refine Selection")
    expect(vscode.checks).to_contain_text("passed")
    expect(vscode.diff.locator(".char-delete").first).to_be_visible()
    vscode.page.screenshot(path=IMAGES / "vscode-refine.png")


def test_neovim(project, browser, tmp_path):
    (tmp_path / "init.lua").write_text(f"""
        vim.opt.runtimepath:prepend("{REPOSITORY}")
        vim.o.number, vim.o.termguicolors = true, true
        vim.o.statusline = " %t%=%{{v:lua.require'reflect'.status()}} "
        vim.diagnostic.config({{ virtual_text = true, underline = false }})
    """)
    command = [require("nvim"), "-n", "-u", tmp_path / "init.lua", "orders.py"]
    with Terminal(command, project.root, columns=110, rows=34) as terminal:
        terminal.shows("1 finding")
        terminal.send(":w\r")
        terminal.shows("2 findings")
        terminal.send(":4,9Reflect refine\r")
        terminal.shows("+    for index")
        page = browser.new_page()
        terminal.hides("Refining")
        page.set_content(_drawn(terminal.screen))
        page.locator("pre").screenshot(path=IMAGES / "neovim.png")


def _drawn(screen):
    """The terminal's cells, as a terminal would draw them."""

    def cell(character):
        colours = [f"#{character.fg}", f"#{character.bg}"][:: -1 if character.reverse else 1]
        style = f"color:{colours[0]};background:{colours[1]};font-weight:{700 if character.bold else 400}"
        return f'<span style="{style}">{html.escape(character.data)}</span>'

    rows = ("".join(cell(screen.buffer[y][x]) for x in range(screen.columns)) for y in range(screen.lines))
    style = "pre{display:inline-block;padding:8px;background:#14161b;color:#e0e2ea;font:15px/18px monospace}"
    style += "span{display:inline-block;width:9px}"
    return f"<style>{style}</style><pre>{chr(10).join(rows)}</pre>"
