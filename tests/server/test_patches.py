"""Edits of other files than the finding's: a fix that spans two, and a proof that becomes a test."""

import asyncio

import pytest

from tests.editors.scene import NEW_ORDER, NEW_TAX, ORDER, TAX, script_order
from tests.support.model import claim
from tests.support.session import editing


def client(**abilities):
    return {"client": {"status": True, "preview": True, **abilities}}


async def waiting_fix(editor):
    editor.accepts = asyncio.get_running_loop().create_future()
    order = await editor.open("order.py")
    (finding,) = (await order.command("reviewFile"))["findings"]
    running = order.command("fix", id=finding["id"])
    await editor.until(lambda: editor.previews or running.done())
    return order, running


async def test_a_client_of_the_first_preview_is_shown_the_closed_file_too(project, model):
    script_order(project, model)
    async with editing(project, "visual-studio-code", options=client()) as editor:
        order, running = await waiting_fix(editor)
        (preview,), tax = editor.previews, (project.root / "tax.py").as_uri()
        assert [(f.uri, f.original, f.revised) for f in preview.files] == [
            (order.uri, ORDER, NEW_ORDER),
            (tax, TAX, NEW_TAX),
        ]
        assert (preview.original, preview.revised) == (ORDER, NEW_ORDER)
        added = '+def taxed(net, country="uk"):'
        assert added in preview.details and added in preview.diff
        project.write("tax.py", f"# Written meanwhile.\n{TAX}")
        editor.accepts.set_result(True)
        assert (await running)["applied"]
        assert (order.text, editor.buffers[tax].text) == (NEW_ORDER, f"# Written meanwhile.\n{NEW_TAX}")
        assert editor.messages[-1].endswith("Not yet saved: tax.py")


@pytest.mark.parametrize(
    ("old", "new", "applies"), [("return 7", "return (7 +", True), ("* 2", "* 3", False)]
)
async def test_the_other_file_is_open_and_edited(project, model, old, new, applies):
    script_order(project, model)
    async with editing(project, "visual-studio-code", options=client(previewFiles=True)) as editor:
        tax = await editor.open("tax.py")
        tax.replace("def taxed", "# Unsaved.\ndef taxed")
        order, running = await waiting_fix(editor)
        assert editor.previews[0].files[1].original == tax.text
        tax.replace(old, new)
        editor.accepts.set_result(True)
        assert (await running)["applied"] == applies
        expected = (NEW_ORDER, NEW_TAX) if applies else (ORDER, TAX)
        assert (order.text, tax.text) == (expected[0], f"# Unsaved.\n{expected[1].replace(old, new)}")


async def test_a_proof_is_added_to_a_new_test_file(project, model):
    witness = "assert total([2, 3]) == 5"
    model.flags(claim("total", "prices[1:]", witness=witness, message="It skips the first price"))
    async with editing(
        project, "visual-studio-code", options=client() | {"run": True, "sandbox": False}
    ) as editor:
        cart = await editor.open("cart.py", "def total(prices):\n    return sum(prices[1:])\n")
        await cart.save()
        taken = await cart.take(await cart.action("prices[1:]", "Add this proof to the tests"))
        assert taken == {"applied": True, "edited": [(project.root / "test_cart.py").as_uri()]}
        (preview,) = editor.previews
        assert (preview.original, witness in preview.revised) == ("", True)
        assert editor.buffers[preview.uri].text == preview.revised
