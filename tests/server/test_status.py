"""The status says what has reviewed the text that is there now."""

import pytest

from tests.editors.scene import BROKEN_STOCK, STOCK, STOCK_TEST, write_stock
from tests.support.model import claim, error, revision, streamed
from tests.support.session import editing

RUNNING = {"run": True, "sandbox": False}
TWO = "def one():\n    return 1 + 1\n\n\ndef two():\n    return 2 + 2\n"


@pytest.fixture
def stock(project):
    write_stock(project)


async def test_a_reproduced_finding_outlasts_a_comment_in_its_test_and_goes_with_the_test(project, stock):
    async with editing(project, "visual-studio-code", options=RUNNING) as editor:
        code, test = await editor.open("stock.py"), await editor.open("test_stock.py")
        code.replace(STOCK, BROKEN_STOCK)
        await code.save()
        (shown,) = code.diagnostics
        assert (shown.code, shown.data["since"]) == ("failing-test", "change")
        assert [line.partition(":")[0] for line in shown.message.split("\n")[1:4]] == [
            "(reproduced)",
            "test",
            "since",
        ]
        hover = await code.hover(code.shown[0][1])
        assert hover.startswith("**How we know:** the code was run, and failed.\n\n- test: ")
        assert (hover.count("returned 7"), hover.count("It passed before your change")) == (1, 1)

        seen = editor.statuses[code.uri]
        seen.clear()
        test.replace("def test", "# A comment.\ndef test")
        await test.save()
        await editor.until(lambda: seen and code.status.state == "findings")
        assert {status.findings for status in seen} == {1}
        assert [rule for rule, _ in code.shown] == ["failing-test"]

        test.replace("== 3", "== 7")
        await test.save()
        await code.comes_to("clean")
        assert code.shown == []


async def test_a_file_is_partial_until_its_tests_have_run_and_a_restart_remembers(project, stock):
    async with editing(project, options=RUNNING) as editor:
        code = await editor.open("stock.py")
        assert (code.status.state, "its tests have yet to run" in code.status.detail) == ("partial", True)
        await code.save()
        assert (code.status.state, code.status.ran) == ("clean", "1 test ran, 0 cached")
        await code.save()
        assert code.status.ran == "0 tests ran, 1 cached"
    async with editing(project, options=RUNNING) as editor:
        assert (await editor.open("stock.py")).status.state == "clean"
    project.write("test_stock.py", STOCK_TEST.replace("== 3", "== 4"))
    async with editing(project, options=RUNNING) as editor:
        assert (await editor.open("stock.py")).status.state == "partial"


@pytest.mark.parametrize(("text", "state"), [(TWO, "clean"), (TWO.replace("2 + 2", "nope"), "findings")])
async def test_typing_makes_it_stale_and_an_undo_brings_the_verdict_back(project, text, state):
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", text)
        shown = buffer.shown
        buffer.replace(text, text.rstrip() + "x\n")
        await editor.sync()
        assert (buffer.status.state, buffer.shown) == ("stale", [])
        buffer.replace(buffer.text, text)
        await editor.sync()
        assert (buffer.status.state, buffer.shown) == (state, shown)


async def test_undoing_a_fix_is_not_clean(project, model):
    model.flags(claim("one", "1 + 1", severity="minor"))
    model.on("revision", revision(("1 + 1", "2")))
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", TWO)
        buffer.replace("2 + 2", "4")
        unfixed = buffer.text
        await buffer.command("refine")
        await buffer.comes_to("clean")
        buffer.replace(buffer.text, unfixed)
        await editor.sync()
        assert buffer.status.state == "stale"


async def test_a_failure_and_its_reason_outlast_a_save_of_another_file(project, model):
    model.on("critique", error(401, "The key is wrong"))
    async with editing(project, "visual-studio-code") as editor:
        first, second = await editor.open("first.py", TWO), await editor.open("second.py", "x = 1\n")
        await first.save()
        reason = first.status.detail
        assert editor.messages == [f"reflect: {reason}"]
        assert reason.index("401") < reason.index("The review of first.py is incomplete")
        editor.statuses[first.uri].clear()
        await second.save()
        await first.settled()
        assert (first.status.state, first.status.detail) == ("failed", reason)


async def test_what_the_model_has_not_seen_is_partial_whatever_else_was_found(project, model):
    async with editing(project, options={"exclude": ["made.py"], "onSave": "edited"}) as editor:
        buffer = await editor.open("shop.py", TWO.replace("2 + 2", "nope"))
        assert (buffer.status.state, buffer.status.findings) == ("partial", 1)
        buffer.replace("nope", "4")
        await buffer.save()
        assert (buffer.status.state, buffer.status.detail) == ("partial", "the model has yet to see 1 unit")

        made = await editor.open("made.py", "def three():\n    return 3 + 3\n")
        await made.command("reviewFile")
        assert (made.status.state, "is excluded by the settings" in made.status.detail) == ("partial", True)
        assert "no findings in this file" not in editor.messages[-1]


async def test_a_syntax_error_that_is_left_to_ruff_is_not_clean(project):
    async with editing(project, options={"evidenceOnly": ["ruff"]}) as editor:
        buffer = await editor.open("shop.py", "def f(:\n")
        assert (buffer.shown, buffer.status.state) == ([], "partial")


@pytest.mark.parametrize("name", ["file.py", "folder/real.py"])
async def test_behind_a_link_that_leaves_the_workspace_only_the_tools_review(project, model, tmp_path, name):
    outside, trace = tmp_path / "outside", tmp_path / "ran"
    outside.mkdir()
    (outside / "real.py").write_text(f"open({str(trace)!r}, 'w').close()\n\n\ndef f():\n    return nope\n")
    (project.root / "file.py").symlink_to(outside / "real.py")
    (project.root / "folder").symlink_to(outside)
    async with editing(project, "visual-studio-code", options=RUNNING) as editor:
        buffer = await editor.open(name)
        assert ("undefined-name", "nope") in buffer.shown
        await buffer.save()
        await buffer.command("reviewFile")
        assert (buffer.status.state, "nothing is sent or run" in buffer.status.detail) == ("partial", True)
        await buffer.command("refine")
    assert (model.requests, trace.exists()) == ([], False)


async def test_progress_counts_tokens_as_they_arrive_and_advice_names_the_editors_setting(project, model):
    model.on("critique", streamed('{"findings": []}', pause=0.1))
    gate = model.hold("critique")
    async with editing(project, "visual-studio-code") as editor:
        buffer = await editor.open("shop.py", TWO)
        buffer.start_save()
        await editor.until(lambda: any(editor.client.progress_reports.values()))
        gate.set()
        await buffer.settled()
        (reports,) = editor.client.progress_reports.values()
        assert "0 of 2 units, 4 tokens" in [report.message for report in reports]
        editor.configure(saveTokens=1)
        await editor.sync()
        buffer.replace("2 + 2", "4")
        await buffer.save()
        assert "left for the next save (`saveTokens` in the editor's settings)" in buffer.status.detail


async def test_a_finding_that_is_edited_straight_after_a_save_goes_at_once(project):
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", "def one():\n    return nope\n")
        assert buffer.shown == [("undefined-name", "nope")]
        buffer.start_save()
        buffer.replace("nope", "1")
        await editor.sync()
        assert buffer.diagnostics == []
