"""What a save costs, counted at the model's server."""

import json

import psutil
import pytest
from lsprotocol import types

from tests.support.model import claim, error
from tests.support.session import editing


def function(number):
    body = "".join(f"    amount = amount + order.lines[{line}].price * rate\n" for line in range(11))
    head = f'def step_{number}(order, rate):\n    """Adds up one part of an order."""\n'
    return f"{head}    amount = {number}\n{body}    return fee(amount)\n\n\n"


FEE = "def fee(amount):\n    return math.ceil(amount)\n\n\n"
LARGE = (
    "import math\n\n\n"
    + FEE
    + "".join(function(n).replace("fee(", "fee(" if n < 2 else "abs(") for n in range(59))
)
SMALL = "def one():\n    return 1 + 1\n\n\ndef two():\n    return 2 + 2\n"
ROOMY = {"saveTokens": 200_000}


async def test_unchanged_code_costs_nothing_and_an_edit_one_small_request(project, model):
    assert LARGE.count("\n") > 1000
    model.flags(claim("step_7", "amount = 7", severity="minor"))
    async with editing(project, "visual-studio-code", options=ROOMY) as editor:
        buffer = await editor.open("shop.py", LARGE)
        assert (model.requests, buffer.status.state) == ([], "partial")
        await buffer.save()
        assert buffer.shown == [("logic", "amount = 7")]
        assert sorted(s for request in model.requests for s in request.symbols) == sorted(
            ["fee", *(f"step_{n}" for n in range(59))]
        )
        model.requests.clear()

        await buffer.save()
        buffer.close()
        buffer = await editor.open("shop.py")
        assert buffer.shown == [("logic", "amount = 7")]
        moved = function(7).replace("fee(", "abs(")
        buffer.replace(moved, "")
        buffer.replace("def fee", moved + "def fee")
        await buffer.save()
        assert (buffer.shown, model.requests) == ([("logic", "amount = 7")], [])

    async with editing(project, options=ROOMY) as editor:
        buffer = await editor.open("shop.py")
        await buffer.save()
        assert (buffer.shown, model.requests) == ([("logic", "amount = 7")], [])

        buffer.replace("amount = 5\n", "amount = -5\n")
        await buffer.save()
        (request,) = model.requests
        assert request.symbols == ["step_5"]
        assert len(request.user) <= 1500
        assert len(request.system + request.user + json.dumps(request.body["response_format"])) <= 9000

        buffer.replace("def fee(amount)", "def fee(amount, floor=0)")
        await buffer.save()
        assert sorted(s for request in model.requests[1:] for s in request.symbols) == [
            "fee",
            "step_0",
            "step_1",
        ]


async def test_tool_findings_come_at_once_and_the_models_as_they_arrive(project, model):
    model.flags(claim("one", "1 + 1", message="A long sentence " * 9))
    gate = model.hold("critique")
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", SMALL)
        buffer.replace("2 + 2", "nope")
        buffer.start_save()
        await editor.until(lambda: buffer.shown == [("undefined-name", "nope")] and model.requests)
        buffer.replace("def one", "# typed meanwhile\ndef one")
        gate.set()
        await buffer.comes_to("stale")
        assert buffer.shown == [("logic", "1 + 1"), ("undefined-name", "nope")]
        assert len(buffer.diagnostics[0].message.split("\n")[0]) < 80
        assert (buffer.status.model, buffer.status.today.tokens > 0) == ("scripted", True)


async def test_edited_units_go_first_and_the_rest_within_the_saves_budget(project, model):
    async with editing(project, options={"saveTokens": 3000, "batchTokens": 600}) as editor:
        buffer = await editor.open("shop.py", LARGE)
        buffer.replace("amount = 50\n", "amount = -50\n")
        await buffer.save()
        assert model.requests[0].symbols == ["step_50"]
        assert (buffer.status.state, buffer.status.today.tokens <= 3000, editor.messages) == (
            "partial",
            True,
            [],
        )


async def test_a_setting_limits_a_save_to_edited_units(project, model):
    async with editing(project, options={"onSave": "edited"}) as editor:
        buffer = await editor.open("shop.py", SMALL)
        buffer.replace("2 + 2", "2 + 3")
        await buffer.save()
        await buffer.command("reviewFile")
        assert [request.symbols for request in model.requests] == [["two"], ["one"]]


async def test_a_superseded_review_is_cancelled(project, model):
    model.on(
        "critique", lambda r: {"findings": [claim("two", "2 + 2", severity="minor")] * ("1 + 1" in r.user)}
    )
    gate = model.hold("critique")
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", SMALL)
        buffer.start_save()
        await editor.until(lambda: model.requests)
        buffer.replace("1 + 1", "1 + 2")
        buffer.start_save()
        await editor.until(lambda: len(model.requests) == 3)
        gate.set()
        await buffer.settled()
        assert (buffer.shown, buffer.status.state) == ([], "clean")


async def test_auto_save_waits_for_a_pause_before_it_spends(project, model):
    async with editing(
        project, "visual-studio-code", options={"savePause": 600, "onSave": "edited"}
    ) as editor:
        buffer = await editor.open("shop.py", SMALL)
        for old, new in (("2 + 2", "no"), ("no", "nope")):
            buffer.replace(old, new)
            buffer.start_save(types.TextDocumentSaveReason.AfterDelay)
            await editor.until(lambda new=new: buffer.shown == [("undefined-name", new)])
        assert (model.requests, buffer.status.state) == ([], "reviewing")
        editor.configure(savePause=0.05)
        await buffer.settled()
        buffer.start_save(types.TextDocumentSaveReason.AfterDelay)
        await buffer.settled()
        assert [request.symbols for request in model.requests] == [["two"]]


async def test_cancelling_progress_stops_the_review(project, model):
    model.hold("critique")
    async with editing(project, "visual-studio-code") as editor:
        buffer = await editor.open("shop.py", SMALL)
        buffer.start_save()
        await editor.until(lambda: model.requests and any(editor.client.progress_reports.values()))
        (token,) = editor.client.progress_reports
        editor.client.window_work_done_progress_cancel(types.WorkDoneProgressCancelParams(token))
        await buffer.settled()
        assert buffer.status.state == "partial"
        assert [report.kind for report in editor.client.progress_reports[token]] == ["begin", "end"]


async def test_a_failing_endpoint_is_said_once_and_again_after_it_worked(project, model):
    model.on("critique", error(401, "No"), error(401, "Still no"), {"findings": []}, error(401, "No"))
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", "def f():\n    return nope\n")
        for _ in range(2):
            await buffer.save()
            assert (buffer.status.state, len(editor.messages), len(buffer.shown)) == ("failed", 1, 1)
        await buffer.save()
        buffer.replace("nope", "1")
        await buffer.save()
        assert (buffer.status.state, len(editor.messages)) == ("failed", 2)


async def test_the_daily_cap_is_said_once_and_the_tools_go_on(project, model):
    async with editing(project, options={"dailyTokens": 100}) as editor:
        buffer = await editor.open("shop.py", SMALL)
        await buffer.save()
        buffer.replace("2 + 2", "nope")
        await buffer.save()
        (message,) = editor.messages
        assert "today's cap of 100 tokens" in message
        assert (buffer.shown, model.requests) == ([("undefined-name", "nope")], [])


async def test_an_untrusted_workspace_sends_nothing(project, model):
    async with editing(
        project, options={"run": True, "client": {"status": True, "trusted": False}}
    ) as editor:
        buffer = await editor.open("shop.py", SMALL)
        await buffer.save()
        await buffer.command("refine")
        assert (model.requests, buffer.status.model, buffer.status.run) == ([], None, False)


def tys_of(server):
    """Its other children, such as git, may end while they are listed."""
    named = psutil.process_iter(["name", "ppid"])
    return [process for process in named if process.info == {"name": "ty", "ppid": server.pid}]


async def test_a_crashed_ty_is_restarted_and_none_outlives_the_server(project):
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", "x = 1\n")
        server = editor.client._server
        (ty,) = tys_of(server)
        ty.kill()
        await editor.until(lambda: not ty.is_running())
        buffer.replace("1", "len()")
        await buffer.save()
        assert buffer.shown == [("wrong-arguments", "len()")]
        (ty,) = tys_of(server)
    assert not ty.is_running()


async def test_neither_a_selection_nor_a_dismissal_cancels_a_saves_requests(project, model):
    model.flags(claim("one", "1 + 1", severity="minor"))
    gate = model.hold("critique")
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", SMALL.replace("2 + 2", "nope"))
        buffer.start_save()
        await editor.until(lambda: model.requests)
        await buffer.take(await buffer.action("nope", "Not a problem"))
        selection = buffer.command("reviewSelection", "nope")
        await editor.sync()
        gate.set()
        await selection
        await editor.until(lambda: buffer.shown == [("logic", "1 + 1")])
        assert sum("one" in request.symbols for request in model.requests) == 1


async def test_a_review_that_began_before_a_dismissal_does_not_bring_the_finding_back(project, model):
    model.flags(claim("one", "1 + 1", severity="minor"))
    gate = model.hold("critique")
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", SMALL.replace("2 + 2", "nope"))
        buffer.start_save()
        await editor.until(lambda: model.requests)
        await buffer.take(await buffer.action("nope", "Not a problem"))
        editor.statuses[buffer.uri].clear()
        gate.set()
        await buffer.comes_to("findings")
        assert buffer.shown == [("logic", "1 + 1")]
        assert max(status.findings for status in editor.statuses[buffer.uri]) == 1


async def test_a_review_that_fails_withdraws_nothing(project, model):
    model.on("critique", {"findings": [claim("one", "1 + 1", severity="minor")]}, error(401, "No"))
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", SMALL)
        await buffer.save()
        buffer.replace("def one():", "def one(unused=0):")
        await buffer.save()
        assert (buffer.status.state, buffer.shown) == ("failed", [("logic", "1 + 1")])


@pytest.mark.parametrize("is_typed_in", [False, True])
async def test_a_saves_review_goes_on_when_its_file_is_closed_and_opened_again(project, model, is_typed_in):
    model.flags(claim("one", "1 + 1", severity="minor"))
    gate = model.hold("critique")
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", SMALL)
        buffer.start_save()
        await editor.until(lambda: model.requests)
        if is_typed_in:
            buffer.replace("2 + 2", "4")
        buffer.close()
        buffer = editor.open_now("shop.py")
        await buffer.comes_to("reviewing")
        gate.set()
        await buffer.settled()
        assert (buffer.shown, buffer.status.state) == ([("logic", "1 + 1")], "findings")
        assert len(model.requests) == 1


async def test_a_quick_fix_is_not_that_of_typing_which_closing_the_file_discarded(project, model):
    text = 'def one(a):\n    return a is "x"\n'
    gate = model.hold("critique")
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", text)
        buffer.start_save()
        await editor.until(lambda: model.requests)
        buffer.replace("def one", "# A note.\ndef one")
        await buffer.checked_fix(" is ")
        buffer.close()
        buffer = editor.open_now("shop.py")
        await buffer.take(await buffer.checked_fix(" is "))
        gate.set()
        assert buffer.text == text.replace(" is ", " == ")
