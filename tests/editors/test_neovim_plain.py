"""Neovim with the few lines of docs/neovim.md, and no plugin."""

import pytest

from tests.editors import scene
from tests.editors.scene import CART, REVISED_CART, documented, until_equal

pytestmark = pytest.mark.real


@pytest.fixture
def editor(neovim, model, project):
    project.write("pyproject.toml", "")
    return neovim(documented("neovim.md", 'vim.lsp.config("reflect", {\n  cmd'))


def start_slow_refine(editor, model):
    scene.script_cart(model)
    gate = model.hold("revision")
    editor.open("cart.py", CART)
    editor.act("Refine selection", keys="4GV8Ggra")
    model.wait_for("revision")
    editor.type("<Esc>")
    assert editor.lua("return vim.lsp.util.buf_versions[vim.api.nvim_get_current_buf()]") == 0
    return gate


def test_a_save_shows_the_exact_span_and_its_quick_fix_clears_it(editor):
    editor.open("ages.py", scene.SOUND)
    editor.type("/raise<CR>dw:write<CR>")
    until_equal(lambda: editor.shown, [("missing-raise", 'ValueError("negative")')])
    editor.type("K")
    editor.shows("How we know")
    editor.act("Add `raise`")
    until_equal(lambda: (editor.text, editor.shown), (scene.SOUND, []))


def test_a_refine_lands_at_version_zero_and_one_undo_reverts_it(editor, model):
    start_slow_refine(editor, model).set()
    editor.says("Approved")
    assert editor.text == REVISED_CART
    editor.type("u")
    assert editor.text == CART


@pytest.mark.parametrize(
    ("keys", "old", "new"),
    [("ggo# é😀<CR>x = 1<Esc>", '"""\n', '"""\n# é😀\nx = 1\n'), ("GA0<Esc>", "= 10", "= 100")],
    ids=["above", "below"],
)
def test_typing_outside_the_selection_moves_the_revision(editor, model, keys, old, new):
    gate = start_slow_refine(editor, model)
    editor.type(keys)
    gate.set()
    editor.says("Approved")
    assert editor.text == REVISED_CART.replace(old, new)


def test_typing_inside_the_selection_ends_the_revision(editor, model):
    gate = start_slow_refine(editor, model)
    editor.type("5GA.0<Esc>")
    gate.set()
    editor.says("nothing was applied")
    assert editor.text == CART.replace("= 0", "= 0.0")


@pytest.mark.parametrize(
    ("line", "message", "expected"),
    [
        (1, "Approved", REVISED_CART.replace('"""\n', '"""\n# typed\n')),
        (5, "nothing was applied", CART.replace("= 0\n", "= 0\n# typed\n")),
        (10, "Approved", REVISED_CART.replace("LIMIT", "# typed\nLIMIT")),
    ],
    ids=["above", "inside", "below"],
)
def test_typing_while_the_edit_is_on_its_way_damages_nothing_at_version_zero(
    editor, model, line, message, expected
):
    """The server cannot know of this keystroke, so only Neovim's check of the version protects the text."""
    gate = start_slow_refine(editor, model)
    editor.lua(
        """
        local line, apply = ..., vim.lsp.handlers["workspace/applyEdit"]
        vim.lsp.handlers["workspace/applyEdit"] = function(...)
          vim.lsp.handlers["workspace/applyEdit"] = apply
          vim.api.nvim_buf_set_lines(0, line, line, true, { "# typed" })
          return apply(...)
        end
        """,
        line,
    )
    gate.set()
    editor.says(message)
    assert editor.text == expected
