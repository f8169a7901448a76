"""Diagnostics from the tools: when they come, how they move, and when they go."""

import pytest
from lsprotocol import types

import reflect_lsp
from tests.support.session import editing

BUGGY = """
    def total(items):
        return sum(itmes)


    def check(age):
        if age < 0:
            ValueError("negative")
"""
SHOWN = [("undefined-name", "itmes"), ("missing-raise", 'ValueError("negative")')]
both_editors = pytest.mark.parametrize("profile", ["neovim", "visual-studio-code"])


@both_editors
async def test_findings_come_on_open_move_with_typing_and_go_when_edited(project, profile):
    async with editing(project, profile) as editor:
        buffer = await editor.open("shop.py", BUGGY)
        assert buffer.shown == SHOWN
        first, second = buffer.diagnostics
        assert (first.source, first.severity, second.severity) == ("reflect", 1, 2)
        assert first.message.split("\n") == [
            "Undefined name `itmes`",
            "ruff: F821: Undefined name `itmes`",
            "ty: unresolved-reference: Name `itmes` used when not defined",
        ]
        buffer.replace("def total", "import os\n\n\ndef total")
        buffer.replace("return sum", "return 1 + sum")
        await editor.sync()
        assert buffer.shown == SHOWN
        buffer.replace("itmes", "itemz")
        await editor.sync()
        assert buffer.shown == SHOWN[1:]
        await buffer.save()
        assert buffer.shown == [("undefined-name", "itemz"), SHOWN[1]]
        buffer.close()
        await editor.sync()
        assert buffer.diagnostics == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
async def test_ranges_are_right_in_each_encoding_among_odd_characters(project, encoding):
    text = 'a = "\u2028\x85\x0b"\r\n\x0c\r\nb = "😀é"; print("😀", nope)\r\n'
    async with editing(project, encoding=encoding) as editor:
        assert editor.encoding == encoding
        buffer = await editor.open("odd.py", text.encode())
        assert buffer.shown == [("undefined-name", "nope")]
        buffer.replace("é", "é😀😀")
        buffer.replace("nope", "nope, gone")
        await buffer.save()
        assert buffer.shown == [("undefined-name", "nope"), ("undefined-name", "gone")]


@both_editors
async def test_a_quick_fix_and_an_ignore_comment_clear_their_diagnostics(project, profile):
    async with editing(project, profile) as editor:
        buffer = await editor.open("shop.py", BUGGY)
        fix = await buffer.checked_fix("ValueError")
        assert (fix.kind, "Add `raise`" in fix.title) == ("quickfix", True)
        assert "checked: scope, syntax, lint, types, resolved" in fix.title
        await buffer.take(fix)
        await buffer.take(await buffer.action("itmes", "Ignore here"))
        assert buffer.shown == []
        assert "raise ValueError" in buffer.text
        assert "sum(itmes)  # reflect: ignore[undefined-name]\n" in buffer.text
        await buffer.save()
        assert (buffer.shown, buffer.status.state) == ([], "clean")


async def test_a_tool_fix_that_fails_a_check_is_not_offered(project):
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", "async def save(): ...\ndef close():\n    save()\n")
        assert buffer.shown == [("unused-coroutine", "save()")]
        titles = [action.title for action in await buffer.actions("    save()", ["quickfix"])]
        assert [title.partition(":")[0] for title in titles] == ["Ignore here", "Not a problem"]


async def test_fix_all_makes_only_the_safe_fixes(project):
    text = 'def f(a, b=[]):\n    return a is "x" or b is "y"\n'
    async with editing(project, "visual-studio-code") as editor:
        buffer = await editor.open("shop.py", text)
        (action,) = await buffer.actions("def", ["source.fixAll"])
        assert action.kind == "source.fixAll.reflect"
        await buffer.take(action)
        assert buffer.text == text.replace(" is ", " == ")
        assert buffer.shown == [("mutable-default", "[]")]


async def test_hover_explains_a_finding(project):
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", BUGGY)
        hover = await editor.client.text_document_hover_async(
            types.HoverParams(buffer.id, buffer.range("tmes").start)
        )
        for part in (
            "**undefined-name** (critical)",
            "Reaching it raises NameError",
            "an analyser says so",
            "- ruff: F821",
        ):
            assert part in hover.contents.value
        assert hover.contents.value.count("itmes") == 1
        assert (
            await editor.client.text_document_hover_async(
                types.HoverParams(buffer.id, buffer.range("def").start)
            )
            is None
        )


async def test_a_dismissal_holds_in_the_editor_and_on_the_command_line(project):
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", BUGGY)
        await buffer.take(await buffer.action("itmes", "Not a problem"))
        assert buffer.shown == SHOWN[1:]
        buffer.replace("def total", "\n\ndef total")
        await buffer.save()
        assert buffer.shown == SHOWN[1:]
    assert [finding.rule for finding in (await reflect_lsp.review_async()).findings] == ["missing-raise"]


async def test_untitled_buffers_are_reviewed_and_other_schemes_cause_no_error(project):
    async with editing(project, "visual-studio-code") as editor:
        for uri in ("untitled:Untitled-1", "file://"):
            assert (await editor.open(uri, BUGGY)).shown == SHOWN
        for uri in ("vscode-notebook-cell:/a.ipynb#W1", "git:/shop.py?ref=HEAD", "odd://[x"):
            buffer = editor.open_now(uri, "%time print(nope)\n")
            buffer.replace("nope", "gone")
            assert not await buffer.actions("gone")
            assert (await buffer.command("reviewFile"))["reason"].startswith("only open files")
            assert buffer.diagnostics == []


async def test_ignored_and_outside_files_are_reviewed_only_on_demand(project, tmp_path):
    project.write(".gitignore", "build/\n")
    project.commit()
    (tmp_path / "outside.py").write_text("print(nope)\n")
    async with editing(project) as editor:
        for buffer in (
            await editor.open("build/made.py", "print(nope)\n"),
            await editor.open("../outside.py"),
        ):
            await buffer.save()
            assert (buffer.shown, buffer.status.state) == ([], "skipped")
            await buffer.command("reviewFile")
            assert buffer.shown == [("undefined-name", "nope")]


async def test_a_selection_shows_leads_in_settled_code(project):
    project.write("shop.py", "def shout(text: str):\n    return text.uper()\n")
    project.commit()
    async with editing(project) as editor:
        buffer = await editor.open("shop.py")
        assert buffer.shown == []
        await buffer.take(await buffer.action("return text.uper()", "Review selection"))
        assert buffer.shown == [("unknown-attribute", "text.uper")]


async def test_settings_apply_without_a_restart_and_for_each_folder(project):
    one, two = (project.write(f"{name}/pyproject.toml", "").parent for name in ("one", "two"))
    settings = {two.as_uri(): {"rules": {"missing-raise": "minor"}}}
    async with editing(project, "visual-studio-code", folders=[one, two], settings=settings) as editor:
        first, second = await editor.open("one/shop.py", BUGGY), await editor.open("two/shop.py", BUGGY)
        assert [[d.severity for d in buffer.diagnostics] for buffer in (first, second)] == [[1, 2], [1, 3]]
        editor.configure(rules={"F821": "off"})
        await editor.until(lambda: first.shown == SHOWN[1:])
        project.write("one/pyproject.toml", '[tool.reflect.rules]\nmissing-raise = "off"\n')
        await editor.until(lambda: first.shown == [])
        assert second.shown == SHOWN
        editor.configure(on_sav="all")
        await editor.until(lambda: first.status.state == "failed")
        assert editor.messages == ["reflect: settings: unknown key `on_sav`; did you mean `on-save`?"]


async def test_an_open_file_follows_a_project_that_comes_or_goes_around_it(project):
    async with editing(project) as editor:
        buffer = await editor.open("inner/shop.py", BUGGY)
        marker = project.write("inner/pyproject.toml", '[tool.reflect.rules]\nmissing-raise = "off"\n')
        await editor.open("outer.py", BUGGY)
        await editor.until(lambda: buffer.shown == SHOWN[:1])
        marker.unlink()
        await editor.until(lambda: buffer.shown == SHOWN)


async def test_a_review_of_the_earlier_text_does_not_bring_a_fixed_finding_back(project, model):
    answer = model.hold("critique")
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", BUGGY)
        buffer.start_save()
        await editor.until(lambda: model.requests)
        await buffer.take(await buffer.checked_fix("ValueError"))
        answer.set()
        await buffer.comes_to("stale")
        assert buffer.shown == SHOWN[:1]


async def test_a_folder_that_is_added_later_is_reviewed_although_settings_follow_at_once(project):
    one, two = (project.write(f"{name}/pyproject.toml", "").parent for name in ("one", "two"))
    async with editing(project, folders=[one]) as editor:
        buffer = await editor.open("two/shop.py", BUGGY)
        assert buffer.shown == []
        event = types.WorkspaceFoldersChangeEvent([types.WorkspaceFolder(two.as_uri(), "two")], [])
        editor.answers_settings.clear()
        editor.client.workspace_did_change_workspace_folders(types.DidChangeWorkspaceFoldersParams(event))
        editor.configure()
        await editor.sync()
        editor.answers_settings.set()
        await editor.until(lambda: buffer.shown == SHOWN)


async def test_settings_that_the_editor_is_slow_to_give_apply_when_they_come(project):
    """VS Code answers only once its Python extension has started."""
    impatient = "from reflect_lsp.server import workspace; workspace._SECONDS_FOR_SETTINGS = 0.01"
    async with editing(project, "visual-studio-code", prelude=impatient) as editor:
        editor.answers_settings.clear()
        editor.configure(rules={"F821": "off"})
        buffer = await editor.open("shop.py", BUGGY)
        assert buffer.shown == SHOWN
        editor.answers_settings.set()
        await editor.until(lambda: buffer.shown == SHOWN[1:])


async def test_a_folder_that_is_moved_away_and_back_reaches_its_open_users(project):
    """VS Code names only the folder, and none of the files in it."""
    project.write("app/__init__.py", "")
    project.write("app/prices/__init__.py", "def price(item): ...\n")
    folder, away = project.root / "app/prices", project.root.parent / "away"
    async with editing(project, "visual-studio-code") as editor:
        buffer = await editor.open("shop.py", "from app.prices import price\n\nprice(1)\n")
        assert buffer.status.state == "clean"
        folder.rename(away)
        editor.report(folder, types.FileChangeType.Deleted)
        await editor.until(lambda: buffer.shown == [("unknown-import", "app.prices")])
        away.rename(folder)
        editor.report(folder, types.FileChangeType.Created)
        await buffer.comes_to("clean")


async def test_a_new_critic_shows_its_diagnostic_and_fix_without_a_restart(project):
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", "import os\nos.getcwdb()\n")
        project.write(
            ".reflect/critics/paths.toml",
            """
            [[rule]]
            id = "no-bytes"
            query = '((identifier) @match (#eq? @match "getcwdb"))'
            message = "Paths are text here"
            fix = "getcwd"
            """,
        )
        await editor.until(lambda: buffer.shown == [("no-bytes", "getcwdb")])
        await buffer.take(await buffer.checked_fix("getcwdb"))
        assert buffer.text == "import os\nos.getcwd()\n"


async def test_results_of_a_tool_that_the_user_runs_serve_as_evidence_only(project):
    text = BUGGY + "\n    len(1, 2)\n"
    async with editing(project, options={"evidenceOnly": ["ruff"]}) as editor:
        buffer = await editor.open("shop.py", text)
        assert {rule for rule, _ in buffer.shown} == {"wrong-arguments", "wrong-argument-type"}


@both_editors
async def test_a_change_to_another_file_reaches_its_open_callers(project, profile):
    """VS Code says what changed. Neovim on Linux does not, and the server looks for itself."""
    library = project.write("prices.py", "def price(item): ...\n")
    async with editing(project, profile) as editor:
        buffer = await editor.open("shop.py", "from prices import price\nprice(1)\n")
        assert buffer.shown == []
        library.write_text("def price(item, tax): ...\n")
        if profile == "neovim":
            await buffer.save()
        else:
            editor.report(library)
        await editor.until(lambda: buffer.shown == [("wrong-arguments", "price(1)")])


async def test_a_file_past_the_limits_is_refused_and_the_server_lives(project):
    deep = "".join(" " * level + "if x:\n" for level in range(600))
    async with editing(project) as editor:
        buffer = await editor.open("deep.py", deep)
        assert buffer.status.state == "failed"
        assert editor.messages == ["reflect: deep.py: is nested deeper than the limit of 200 levels"]
        assert "limit" in (await buffer.command("refine"))["reason"]
        assert (await editor.open("shop.py", BUGGY)).shown == SHOWN


async def test_the_leads_of_a_reviewed_selection_outlast_a_save(project):
    lead = "def {}(name: str | None):\n    return name.upper()\n"
    project.write("a.py", lead.format("first") + lead.format("second"))
    project.commit()
    async with editing(project) as editor:
        buffer = await editor.open("a.py")
        assert buffer.shown == []
        await buffer.command("reviewSelection", "return name.upper()")
        await buffer.save()
        assert [diagnostic.range.start.line for diagnostic in buffer.diagnostics] == [1]


async def test_new_settings_reach_every_open_file_whichever_notices_them_first(project):
    project.write("pyproject.toml", "")
    async with editing(project) as editor:
        first = await editor.open("first.py", "print(nope)\n")
        project.write("pyproject.toml", '[tool.reflect.rules]\nundefined-name = "off"\n')
        await editor.open("second.py", "x = 1\n")
        await editor.until(lambda: first.shown == [])
