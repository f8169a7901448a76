"""The tools review a buffer that has come to equal its file. This editor sends no event for a changed file."""

import asyncio
import contextlib

import pytest
from lsprotocol import types

from tests.changes.samples import CART, HALF, MUTABLE, write
from tests.support.session import editing

BROKEN = HALF.replace("return result", "return missing")
UNDEFINED = [("undefined-name", "missing")]


async def comes_to(editor, condition):
    """Gives up sooner than `until`, and leaves it to the test to say what is wrong."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(editor.until(condition), 50)


def reload(buffer):
    """As Neovim does it: the whole text, in one change with no range."""
    buffer.text = buffer.path.read_bytes().decode("utf-8-sig")
    buffer.version += 1
    named = types.VersionedTextDocumentIdentifier(buffer.version, buffer.uri)
    change = types.TextDocumentContentChangeWholeDocument(buffer.text)
    buffer.session.client.text_document_did_change(types.DidChangeTextDocumentParams(named, [change]))


async def test_a_checkout_breaks_a_clean_file_and_another_mends_it(branch, model):
    project = branch({"half.py": BROKEN})
    project.write("half.py", HALF)
    project.commit()
    async with editing(project, "visual-studio-code") as editor:
        buffer = await editor.open("half.py")
        project.git("switch", "--quiet", "main")
        buffer.replace(HALF, BROKEN)
        await comes_to(editor, lambda: buffer.diagnostics and buffer.status.state == "partial")
        assert (buffer.shown, buffer.status.state) == (UNDEFINED, "partial")
        project.git("switch", "--quiet", "work")
        buffer.replace(BROKEN, HALF)
        await editor.sync()
        await comes_to(editor, lambda: not buffer.diagnostics and buffer.status.state == "partial")
        assert (buffer.shown, buffer.status.state) == ([], "partial")
    assert model.requests == []


@pytest.mark.parametrize(
    "saved",
    [BROKEN.encode(), BROKEN.replace("\n", "\r\n").encode("utf-8-sig")],
    ids=["plain", "BOM and CRLF"],
)
async def test_a_reload_of_the_whole_text(project, saved):
    async with editing(project) as editor:
        buffer = await editor.open("half.py", HALF)
        assert buffer.status.state == "clean"
        project.write("half.py", saved)
        reload(buffer)
        await comes_to(editor, lambda: buffer.diagnostics)
        assert buffer.shown == UNDEFINED


async def test_the_reloaded_file_is_judged_with_the_other_files_of_the_checkout(project):
    caller = "from store import save\n\n\nasync def close():\n    save()\n"
    project.write("store.py", "def save():\n    return 1\n")
    async with editing(project) as editor:
        buffer = await editor.open("order.py", caller)
        assert buffer.shown == []
        write(project, {"store.py": "async def save():\n    return 1\n", "order.py": "# Orders.\n" + caller})
        reload(buffer)
        await comes_to(editor, lambda: buffer.diagnostics)
        assert buffer.shown == [("unused-coroutine", "save()")]


async def test_undoing_back_to_the_saved_text_brings_its_finding_back(project):
    async with editing(project) as editor:
        buffer = await editor.open("cart.py", CART)
        buffer.replace("[]", "()")
        await editor.until(lambda: not buffer.diagnostics)
        buffer.replace("()", "[]")
        await comes_to(editor, lambda: buffer.diagnostics)
        assert buffer.shown == [(MUTABLE, "[]")]


async def test_typing_still_reviews_nothing(project):
    async with editing(project) as editor:
        buffer = await editor.open("half.py", HALF)
        buffer.replace(HALF, BROKEN)
        await editor.open("other.py", HALF)
        await asyncio.sleep(0.5)
        assert buffer.shown == []
        await buffer.save()
        assert buffer.shown == UNDEFINED


async def test_an_undo_back_to_the_reviewed_text_is_no_reload(project):
    async with editing(project, "visual-studio-code") as editor:
        buffer = await editor.open("half.py", HALF)
        editor.statuses[buffer.uri].clear()
        buffer.replace(HALF, BROKEN)
        buffer.replace(BROKEN, HALF)
        await editor.sync()
        await asyncio.sleep(1)
        assert [status.state for status in editor.statuses[buffer.uri]] == ["stale", "clean"]
