"""The commands that an editor's plugin calls, and what they answer."""

from tests.released import samples
from tests.released.recording import assert_as_released
from tests.support.session import editing

COMMANDS = ("reviewFile", "reviewSelection", "refine", "fix", "fixAll", "dismiss", "cancel", "lastRun")


async def test_reviewing_dismissing_and_fixing_all(project):
    async with editing(project) as editor:
        assert {f"reflect.{name}" for name in COMMANDS} <= set(
            editor.capabilities.execute_command_provider.commands
        )
        cart = await editor.open("shop/cart.py", samples.CART)
        (diagnostic,) = cart.diagnostics
        assert (diagnostic.source, diagnostic.code, diagnostic.severity) == ("reflect", "mutable-default", 2)
        assert (diagnostic.data["id"], diagnostic.data["grounding"]) == ("e797b9c605", "tool")
        status = cart.status
        assert (status.state, status.findings, status.run, status.today.tokens) == ("findings", 1, False, 0)
        results = {
            "reviewFile": await cart.command("reviewFile"),
            "reviewSelection": await cart.command("reviewSelection", "return items"),
            "fix of an unknown id": await cart.command("fix", id="0000000000"),
            "dismiss": await cart.command("dismiss", id="e797b9c605", reason="It is a cache"),
            "cancel": await editor.execute("reflect.cancel"),
        }
        assert "It is a cache" in project.read(".reflect/dismissed.jsonl")
        literal = await editor.open("literal.py", 'def f(a):\n    return a is "x"\n')
        results["fixAll"] = await literal.command("fixAll")
        assert literal.text == 'def f(a):\n    return a == "x"\n'
    assert_as_released("lsp_reviewing", results)


async def test_fixing_and_refining_through_a_preview(project, model):
    samples.script_area(model)
    client = {"client": {"status": True, "preview": True}}
    async with editing(project, "visual-studio-code", options=client) as editor:
        area = await editor.open("area.py", samples.AREA)
        (finding,) = (await area.command("reviewFile"))["findings"]
        results = {"fix": await area.command("fix", id=finding["id"])}
        assert area.text == samples.AREA_FIXED
        area.replace("math.pi *", "3 *")
        results["refine"] = await area.command("refine")
        results["lastRun"] = await editor.execute("reflect.lastRun")
        assert area.text == samples.AREA_FIXED
        preview = editor.previews[-1]
        assert (preview.uri, preview.original, preview.revised) == (
            area.uri,
            samples.AREA,
            samples.AREA_FIXED,
        )
        assert preview.title
        assert preview.details
        assert "+    return math.pi * r * r" in preview.diff
        assert "+    return math.pi * r * r" in results["lastRun"]["text"]
    assert_as_released("lsp_revising", results)
