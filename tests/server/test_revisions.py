"""Slow edits: a fix and a refine, while the user goes on typing."""

import asyncio

import pytest
from lsprotocol import types

from reflect_lsp.settings.places import state_folder
from reflect_lsp.store.database import Memory
from tests.support.model import claim, revision
from tests.support.session import editing

SOURCE = "import math\n\n\ndef area(r):\n    return 3 * r * r\n\n\ndef last():\n    return 0\n"
FIXED = SOURCE.replace("3 *", "math.pi *")
PREVIEWS = {"client": {"status": True, "preview": True}}


@pytest.fixture(autouse=True)
def _script(model):
    model.flags(claim("area", "3 * r", severity="minor"))
    model.on("revision", revision(("3 * r", "math.pi * r")))


def clock(step):
    """Makes the server's commands see so many seconds pass between any two looks at the time."""
    return (
        "import itertools, types; from reflect_lsp.server import commands; "
        f"commands.time = types.SimpleNamespace(monotonic=itertools.count(0, {step}).__next__)"
    )


def outcomes(project):
    return {kind for _, _, kind, _ in Memory(state_folder(), project.root).counts()}


async def test_a_plain_client_gets_a_fix_and_listing_asks_no_model(project, model):
    async with editing(project, options={"client": {"status": True}}) as editor:
        buffer = await editor.open("shop.py", SOURCE)
        await buffer.save()
        action = await buffer.action("3 * r", "Find a verified fix")
        assert (action.kind, action.edit, len(model.requests)) == ("quickfix", None, 1)
        assert await buffer.take(action) == {"applied": True, "edited": [buffer.uri]}
        assert (buffer.text, buffer.shown) == (FIXED, [])
        assert "passed scope, syntax, lint, types, resolved; not run: witness" in editor.messages[-1]
        await buffer.save()
    assert outcomes(project) == {"verified", "fixed"}


async def test_the_function_at_the_cursor_is_refined(project):
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", SOURCE)
        cursor = types.Range(*[buffer.range("return 3").start] * 2)
        result = await editor.execute("reflect.refine", {"uri": buffer.uri, "range": cursor})
        assert (result["stop_reason"], buffer.text) == ("approved", FIXED)
        assert "+    return math.pi * r * r" in (await editor.execute("reflect.lastRun"))["text"]


@pytest.mark.parametrize(
    ("old", "new", "refusal"),
    [
        ("import math", "import os\nimport math", None),
        ("\n\ndef last", "\nmore = 1\n\ndef last", None),
        ("    return 0", "    if\n    return 0", None),
        ("    return 0", "    if math:\n    return 0", None),
        ("    return 0", "    return (nop", None),
        ("    return 0", "    return nop", None),
        ("r * r\n", "r * r + 1\n", "edited while it was being revised"),
        ("area(r)", "area(r, unit)", "edited while it was being revised"),
        ("import math", "import os", "fails `lint`"),
    ],
)
async def test_typing_during_a_refine_moves_the_edit_or_refuses_it(project, model, old, new, refusal):
    gate = model.hold("revision")
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", SOURCE)
        action = await buffer.action("def area(r):\n    return 3", "Refine selection")
        assert action.kind == "refactor.rewrite.refine"
        running = editor.execute(action.command.command, *action.command.arguments)
        await editor.until(lambda: model.asked("revision"))
        buffer.replace(old, new)
        await editor.sync()
        gate.set()
        assert (await running)["applied"] == (refusal is None)
        assert buffer.text == (SOURCE if refusal else FIXED).replace(old, new)
        assert (refusal or "Approved") in editor.messages[-1].partition(", so nothing was applied")[0]
        last_run = (await editor.execute("reflect.lastRun"))["text"]
        assert last_run.startswith("Not applied: " if refusal else "Applied.")


async def test_an_edit_that_the_editor_refuses_at_version_0_is_moved_and_sent_again(project):
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", SOURCE)
        editor.before_edit = lambda: buffer.version or buffer.replace("import", "# typed\nimport")
        assert (await buffer.command("refine"))["applied"]
        assert buffer.text == "# typed\n" + FIXED


@pytest.mark.parametrize("accepts", [True, False])
async def test_a_models_revision_waits_for_the_users_choice(project, accepts):
    async with editing(project, "visual-studio-code", options=PREVIEWS) as editor:
        editor.accepts = accepts
        buffer = await editor.open("shop.py", SOURCE)
        await buffer.command("refine")
        (preview,) = editor.previews
        assert (preview.original, preview.revised) == (SOURCE, FIXED)
        assert any("passed scope, syntax" in line for line in preview.details)
        assert buffer.text == (FIXED if accepts else SOURCE)
    assert outcomes(project) == {"verified", "accepted" if accepts else "discarded"}


async def waiting_refine(editor):
    editor.accepts = asyncio.get_running_loop().create_future()
    buffer = await editor.open("shop.py", SOURCE)
    running = buffer.command("refine", "def area(r):\n    return 3")
    await editor.until(lambda: editor.previews)
    return buffer, running


async def test_a_revision_is_accepted_while_a_line_elsewhere_is_half_typed(project):
    async with editing(project, "visual-studio-code", options=PREVIEWS) as editor:
        buffer, running = await waiting_refine(editor)
        buffer.replace("return 0", "return max(0,")
        editor.accepts.set_result(True)
        assert (await running)["applied"]
        assert buffer.text == FIXED.replace("return 0", "return max(0,")


@pytest.mark.parametrize("profile", ["neovim", "visual-studio-code"])
async def test_typing_a_comment_neither_runs_the_tests_again_nor_holds_the_edit_up(
    project, tmp_path, profile
):
    runs = tmp_path / "runs"
    project.write(
        "test_shop.py",
        f"import shop\ndef test_area():\n    open({str(runs)!r}, 'a').write('.')\n    shop.area(1)\n",
    )
    async with editing(project, profile, options=PREVIEWS | {"run": True, "sandbox": False}) as editor:
        buffer, running = await waiting_refine(editor)
        ran, keys = runs.read_text(), list("# and so on")
        buffer.replace("return 0", "return 0  ")
        # Each edit but the last is overtaken by a keystroke.
        editor.before_edit = lambda: (
            keys and buffer.edit([(len(buffer.text) - 1, len(buffer.text) - 1, keys.pop(0))])
        )
        editor.accepts.set_result(True)
        assert (await running)["applied"]
        assert (buffer.text, runs.read_text()) == (FIXED.replace("return 0", "return 0  # and so on"), ran)


@pytest.mark.parametrize(
    ("way", "reason"),
    [
        ("type", "the code in shop.py was edited"),
        ("close", "the file was closed"),
        ("again", "a newer revision"),
    ],
)
async def test_a_diff_that_can_no_longer_be_accepted_closes_and_says_why(project, way, reason):
    async with editing(project, "visual-studio-code", options=PREVIEWS) as editor:
        buffer, running = await waiting_refine(editor)
        assert (await editor.execute("reflect.lastRun"))["text"].startswith("Not applied yet")
        waiting, editor.accepts = editor.accepts, False
        {
            "type": lambda: buffer.replace("r * r\n", "r * r + 1\n"),
            "close": buffer.close,
            "again": lambda: buffer.command("refine"),
        }[way]()
        assert not (await running)["applied"]
        waiting.set_result(True)
        (withdrawn,) = editor.withdrawn
        assert (withdrawn.uri, withdrawn.reason.startswith(reason)) == (buffer.uri, True)
        assert any(message.startswith(f"reflect: {reason}") for message in editor.messages)
        assert (await editor.execute("reflect.lastRun"))["text"].startswith("Not applied")


async def test_a_command_outlives_a_client_that_gives_up_after_10_seconds(project, model):
    gate = model.hold("revision")
    async with editing(project, prelude=clock(10)) as editor:
        buffer = await editor.open("shop.py", SOURCE)
        params = types.ExecuteCommandParams("reflect.refine", [{"uri": buffer.uri}])
        request = asyncio.ensure_future(
            editor.client.protocol.send_request_async(types.WORKSPACE_EXECUTE_COMMAND, params, msg_id="slow")
        )
        await editor.until(lambda: model.asked("revision"))
        editor.client.cancel_request(types.CancelParams("slow"))
        await editor.sync()
        gate.set()
        await editor.until(lambda: buffer.text == FIXED)
        await asyncio.gather(request, return_exceptions=True)


@pytest.mark.parametrize("way", ["request", "progress", "command", "close"])
async def test_cancelling_really_stops_a_refine(project, model, way):
    gate = model.hold("revision")
    async with editing(project, "visual-studio-code", prelude=clock(1)) as editor:
        buffer, client = await editor.open("shop.py", SOURCE), editor.client
        params = types.ExecuteCommandParams("reflect.refine", [{"uri": buffer.uri}])
        running = asyncio.ensure_future(
            client.protocol.send_request_async(types.WORKSPACE_EXECUTE_COMMAND, params, msg_id="refine")
        )
        await editor.until(lambda: model.asked("revision") and any(client.progress_reports.values()))
        (token,) = client.progress_reports
        {
            "request": lambda: client.cancel_request(types.CancelParams("refine")),
            "progress": lambda: client.window_work_done_progress_cancel(
                types.WorkDoneProgressCancelParams(token)
            ),
            "command": lambda: editor.execute("reflect.cancel"),
            "close": buffer.close,
        }[way]()
        await editor.until(lambda: running.done() and client.progress_reports[token][-1].kind == "end")
        assert bool(running.exception()) == (way == "request")
        if way != "request":
            assert running.result() == {"applied": False, "stop_reason": "cancelled"}
        gate.set()
        assert (await editor.execute("reflect.lastRun"))["text"].startswith("Cancelled")
        assert (buffer.text, len(model.requests)) == (SOURCE, 2)
