"""Taking a dismissal back, without the command line."""

from tests.support.session import editing

BUGGY = "def one():\n    return nope\n\n\ndef two():\n    return gone\n"
BOTH = [("undefined-name", "nope"), ("undefined-name", "gone")]


async def test_the_notification_has_an_undo(project):
    async with editing(project, "visual-studio-code") as editor:
        buffer = await editor.open("shop.py", BUGGY)
        await buffer.take(await buffer.action("nope", "Not a problem"))
        await editor.until(lambda: editor.offers)
        ((message, undo),) = editor.offers
        assert (buffer.shown, "undefined-name at line 2 is dismissed" in message) == (BOTH[1:], True)
        undo.set_result(None)
        await editor.until(lambda: buffer.shown == BOTH)
        assert project.read(".reflect/dismissed.jsonl") == ""


async def test_dismissals_are_listed_with_the_latest_first_and_restored_after_a_restart(project):
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", BUGGY)
        for quote in ("nope", "gone"):
            await buffer.take(await buffer.action(quote, "Not a problem"))
        listed = (await buffer.command("dismissals"))["dismissals"]
        assert [(entry["symbol"], entry["message"]) for entry in listed] == [
            ("two", "Undefined name `gone`"),
            ("one", "Undefined name `nope`"),
        ]
    async with editing(project) as editor:
        buffer = await editor.open("shop.py")
        await buffer.take(await buffer.action("nope", "Restore the dismissed undefined-name"))
        await editor.until(lambda: buffer.shown == BOTH[:1])
        assert await buffer.command("restore", id=listed[0]["id"]) == {"restored": listed[0]["id"]}
        await editor.until(lambda: buffer.shown == BOTH)
        assert "holds no dismissal" in (await buffer.command("restore", id=listed[0]["id"]))["reason"]
