"""Findings in files that are not the one under review: broken callers, and the branch's."""

import shutil

import pytest
from lsprotocol import types

from tests.support.session import editing

PRICES = "def price(item):\n    return item\n"
SHOP = "from prices import price\n\nprint(old_fault)\nprice(1)\n"
BROKEN = [("wrong-arguments", 4)]


@pytest.mark.parametrize(("profile", "in_git"), [("neovim", False), ("visual-studio-code", True)])
async def test_a_changed_signature_shows_its_broken_caller_in_a_closed_file(project, profile, in_git):
    project.write("prices.py", PRICES)
    project.write("shop.py", SHOP)
    if in_git:
        project.commit()
    async with editing(project, profile) as editor:
        prices = await editor.open("prices.py")
        prices.replace("price(item)", "price(item, tax)")
        await prices.save()
        assert editor.shown_in("shop.py") == BROKEN
        assert (prices.status.state, prices.status.findings, prices.status.elsewhere) == ("findings", 0, 1)
        assert editor.messages[-1].startswith("reflect: shop.py:4: ")

        shop = await editor.open("shop.py")
        assert editor.shown_in("shop.py") == [("undefined-name", 3), *BROKEN]
        shop.close()
        await editor.sync()
        assert editor.shown_in("shop.py") == BROKEN

        prices.replace("tax", "tax=0")
        await prices.save()
        assert (editor.shown_in("shop.py"), prices.status.state) == ([], "clean")

        prices.replace("tax=0", "tax")
        await prices.save()
        editor.write("shop.py", SHOP.replace("price(1)", "price(1, 2)"))
        await editor.until(lambda: (editor.shown_in("shop.py"), prices.status.state) == ([], "clean"))


async def test_a_broken_caller_is_shown_in_a_file_with_unsaved_typing(project):
    async with editing(project) as editor:
        prices, shop = await editor.open("prices.py", PRICES), await editor.open("shop.py", SHOP)
        shop.replace("print(old_fault)", "if")
        prices.replace("price(item)", "price(item, tax)")
        await prices.save()
        assert (shop.shown, shop.status.state) == ([("wrong-arguments", "price(1)")], "stale")


async def test_a_failure_that_a_run_places_in_another_file_is_shown_there(project):
    project.write("rates.py", "def rate():\n    return 2\n")
    project.write("prices.py", "from rates import rate\n\n\ndef price():\n    return rate() + 1\n")
    project.write(
        "test_prices.py", "from prices import price\n\n\ndef test_price():\n    assert price() == 3\n"
    )
    project.commit()
    project.write("rates.py", "def rate():\n    return 5\n")
    async with editing(project, "visual-studio-code", options={"run": True, "sandbox": False}) as editor:
        test = await editor.open("test_prices.py")
        await test.save()
        assert (editor.shown_in("rates.py"), test.status.elsewhere) == ([("failing-test", 2)], 1)
        rates = await editor.open("rates.py")
        assert editor.shown_in("rates.py") == [("failing-test", 2)]
        rates.replace("5", "2")
        await rates.save()
        await test.comes_to("clean")
        assert editor.shown_in("rates.py") == []


async def test_review_my_changes_shows_what_the_branch_brought_in(project):
    project.write("prices.py", PRICES)
    project.write("shop.py", SHOP)
    project.write("shout.py", "def shout(text: str):\n    return text.upper()\n")
    project.commit()
    project.git("switch", "--quiet", "--create", "work")
    project.write("prices.py", PRICES.replace("(item)", "(item, tax)"))
    project.write("shout.py", "def shout(text: str):\n    return text.uper()\n")
    project.commit()
    async with editing(project, "visual-studio-code") as editor:
        shout = await editor.open("shout.py")
        assert shout.shown == []
        report = await shout.take(await shout.action("def", "Review my changes"))
        assert (report["base"], len(report["findings"])) == ("main", 2)
        assert editor.messages[-1].startswith("reflect: 2 findings in your changes since main")
        assert (editor.shown_in("shop.py"), shout.shown) == (BROKEN, [("unknown-attribute", "text.uper")])

        shout.replace("def shout", "# A comment.\n\n\ndef shout")
        await shout.save()
        assert (shout.shown, shout.status.state) == ([("unknown-attribute", "text.uper")], "findings")
        await shout.take(await shout.action("text.uper", "Not a problem"))
        assert shout.shown == []

        assert (
            "git knows no commit `nowhere`"
            in (await shout.command("reviewChanges", base="nowhere"))["reason"]
        )
        assert (await shout.command("reviewChanges", base="HEAD"))["findings"] == []
        assert editor.shown_in("shop.py") == []


@pytest.mark.parametrize(("trusted", "reason"), [(True, "not in a git repository"), (False, "not trusted")])
async def test_review_my_changes_says_why_it_cannot(project, model, trusted, reason):
    project.write("prices.py", PRICES)
    async with editing(project, options={"client": {"trusted": trusted}}) as editor:
        assert reason in (await editor.execute("reflect.reviewChanges"))["reason"]
    assert model.requests == []


async def test_a_save_brings_a_review_only_to_the_open_files_that_it_bears_on(project):
    project.write("prices.py", PRICES)
    project.write("shop.py", "from prices import price\n\nprice(1)\n")
    project.commit()
    project.write("wish.py", "from prices import tax\n")
    async with editing(project) as editor:
        prices, shop, wish = [await editor.open(name) for name in ("prices.py", "shop.py", "wish.py")]
        assert wish.shown == [("unknown-import", "tax")]
        before = len(editor.statuses[shop.uri])
        prices.replace("return item\n", "return item + 1\n\n\ndef tax():\n    return 1\n")
        await prices.save()
        await editor.until(lambda: wish.shown == [])
        assert len(editor.statuses[shop.uri]) == before

        prices.replace("price(item)", "price(item, count)")
        await prices.save()
        await editor.until(
            lambda: len(editor.statuses[shop.uri]) > before and shop.status.state == "findings"
        )


async def test_saved_files_that_are_reported_again_together_outdate_nothing(project):
    """An editor's watcher and the server's own scan both report, a moment later, what was just saved."""
    paths = [project.write("prices.py", PRICES), project.write("shop.py", SHOP)]
    async with editing(project, "visual-studio-code") as editor:
        prices, _ = [await editor.open(path.name) for path in paths]
        editor.statuses[prices.uri].clear()
        events = [types.FileEvent(path.as_uri(), types.FileChangeType.Changed) for path in paths]
        editor.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams(events))
        await editor.sync()
        assert editor.statuses[prices.uri] == []


async def test_a_finding_goes_with_the_folder_that_held_its_file(project):
    project.write("app/shop.py", SHOP)
    async with editing(project, "visual-studio-code") as editor:
        prices = await editor.open("prices.py", PRICES)
        prices.replace("price(item)", "price(item, tax)")
        await prices.save()
        assert editor.shown_in("app/shop.py") == BROKEN
        prices.replace("return item", "return item +")
        shutil.rmtree(project.root / "app")
        editor.report(project.root / "app", types.FileChangeType.Deleted)
        await editor.sync()
        assert editor.shown_in("app/shop.py") == []


async def test_a_scan_notices_a_file_that_was_deleted_after_the_settings_changed(project):
    project.write("pyproject.toml", "")
    project.write("app/__init__.py", "")
    library = project.write("app/prices.py", PRICES)
    async with editing(project) as editor:
        shop = await editor.open("shop.py", "from app.prices import price\n\nprice(1)\n")
        project.write("app/prices.py", PRICES.replace("(item)", "(item, tax)"))
        await shop.save()
        await editor.until(lambda: shop.shown == [("wrong-arguments", "price(1)")])
        project.write("pyproject.toml", '[tool.reflect.rules]\nwrong-arguments = "off"\n')
        await editor.until(lambda: (shop.shown, shop.status.state) == ([], "clean"))
        library.unlink()
        await shop.save()
        await editor.until(lambda: shop.shown == [("unknown-import", "app.prices")])
