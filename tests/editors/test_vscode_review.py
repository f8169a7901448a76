"""VS Code's Review view: a branch is worked to an empty list."""

import json
import re

import pytest

from tests.editors import scene
from tests.editors.scene import until_equal
from tests.editors.test_vscode import expect
from tests.notebooks.samples import CHECK, PROSE, TOTAL, notebook
from tests.support.projects import Folder, user_settings

pytestmark = pytest.mark.real


def test_a_branch_of_five_files_and_three_languages_is_worked_off_from_the_view(vscode, project, model):
    scene.write_branch(project, model)
    user_settings("sandbox = false")
    vscode.configure({"reflect.runFolders": [str(project.root)]})
    vscode.start("README.md")
    vscode.command("Reflect: Review My Changes")
    expect(vscode.review).to_contain_text("4 findings, 1 file skipped.")
    expect(vscode.review).to_contain_text(scene.SUMMARY)
    expect(vscode.row("Cargo.lock")).to_contain_text("skipped: it is a lock file")
    expect(vscode.row("No test reaches rounded")).to_be_visible()
    expect(vscode.row("").nth(2)).to_contain_text("reproduced")

    vscode.on_row("pays for shipping", "Open the Proof")
    expect(vscode.page.locator('.monaco-editor[data-uri^="reflect-proof"]')).to_contain_text("shipping(5000)")
    vscode.command("View: Close Editor")
    vscode.on_row("pays for shipping", "Run the Proof Again")
    expect(vscode.notification("is reproduced")).to_be_visible()
    vscode.on_row("Undefined name", "Dismiss")
    for before, words, action in (
        ("3 findings, 2 files skipped.", "never added", "Take the Fix"),
        ("2 findings, 2 files skipped.", "no such field", "Take the Fix"),
        ("1 finding, 2 files skipped.", "pays for shipping", "Keep the Test"),
        ("test_free.py", "pays for shipping", "Take the Fix"),
    ):
        expect(vscode.review).to_contain_text(before)
        expect(vscode.row("since main")).to_contain_text("2 files skipped")
        vscode.on_row(words, action)
        vscode.checks.get_by_role("link", name="Accept").click()
        expect(vscode.diff).to_have_count(0)
    expect(vscode.review).to_contain_text("No findings, 2 files skipped.")
    # Playwright's event loop is running in this process.
    fresh = project.spawn("review", "--format", "json", "--diff", "main")
    assert json.loads(fresh.communicate()[0])["findings"] == []
    assert "shipping(5000) == 0" in project.read("test_free.py")


@pytest.mark.slow
def test_the_list_of_two_folders_stays_true(vscode, project, model):
    one, two = Folder(project.root / "one"), Folder(project.root / "two")
    scene.script_order(one, model)
    one.commit()
    two.write("prices.py", "def price(item):\n    return item\n")
    two.write("shop.py", "from prices import price\n\nprice(1)\n")
    two.write("ages.ipynb", notebook([TOTAL]))
    two.commit()
    two.write("prices.py", "def price(item, tax):\n    return item\n")
    two.write("pair.py", "print(nope)\nprint(gone)\n")
    two.write("ages.ipynb", notebook([TOTAL, PROSE, f"import math\n{CHECK}"]))
    vscode.start("one/order.py", folders=[one.root, two.root], size=(1280, 900))
    vscode.command("Reflect: Review My Changes")
    first, second = vscode.row("since main").first, vscode.row("since main").nth(1)
    expect(vscode.review.get_by_text("two", exact=True)).to_be_visible()
    expect(first).to_contain_text("No findings")
    expect(second).to_contain_text("4 findings")

    vscode.row("cell 3").click()
    expect(vscode.page.locator(".statusbar")).to_contain_text("Cell 3 of 3")
    expect(vscode.cell("ValueError")).to_have_class(re.compile(r"\bfocused\b"))

    vscode.row("`nope`").click()
    until_equal(lambda: vscode.text, "print(nope)\nprint(gone)\n")
    vscode.go_to(1, len("print(") + 1)
    vscode.press(*["Delete"] * len("nope"), "1", "Control+s")
    until_equal(lambda: two.read("pair.py"), "print(1)\nprint(gone)\n")
    expect(vscode.page.locator(".tab.dirty")).to_have_count(0)
    vscode.page.locator(".tab", has_text="pair.py").click(button="middle")
    expect(second).to_contain_text("3 findings")
    expect(vscode.row("`gone`")).to_be_visible()

    vscode.open("two/prices.py")
    vscode.go_to(1, len("def price(item, tax") + 1)
    vscode.press("=", "0", "Control+s")
    expect(second).to_contain_text("2 findings")
    vscode.press("Backspace", "Backspace", "Control+s")
    expect(vscode.status).to_contain_text("1 in other files")
    two.commit()
    expect(second).to_contain_text("No findings")
    vscode.press("Control+End", "#", "Control+s")
    expect(vscode.status).to_contain_text("Reflect: 1 in other files")

    vscode.switch_to("one/order.py")
    vscode.go_to(5)
    vscode.command("Reflect: Refine Selection")
    expect(vscode.checks).to_be_visible()
    vscode.command("Reflect: Accept Revision")
    until_equal(lambda: vscode.text, scene.NEW_ORDER)
    expect(vscode.status).to_contain_text("clean")
    expect(vscode.squiggles).to_have_count(0)
