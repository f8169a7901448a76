"""Any file may be opened. What nobody can judge costs nothing, and is never called clean."""

import asyncio
import enum

import pytest

from tests.editors.scene import JAVA
from tests.support.model import claim
from tests.support.session import editing

UNSAFE = 'def f(a):\n    return a is "x"\n'


async def test_with_no_model_a_file_that_nothing_reads_is_skipped_in_silence_until_a_query_does(project):
    async with editing(project) as editor:
        java = await editor.open(JAVA.name, JAVA.text, "java")
        await java.save()
        assert (java.status.state, "only a model" in java.status.detail) == ("skipped", True)
        assert editor.messages == []
        assert "only a model" in (await java.command("reviewFile"))["reason"]
        rule = 'id = "no-loops"\nlanguage = "java"\nquery = "(for_statement) @match"\nmessage = "No loops"'
        project.write(".reflect/critics/loops.toml", f"[[rule]]\n{rule}\n")
        await editor.until(lambda: [rule for rule, _ in java.shown] == ["no-loops"])


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("notes.md", "Some words.\n", "prose"),
        ("untitled:Untitled-1", "Some words.\n", "prose"),
        ("Cargo.lock", "version = 3\n", "lock file"),
        ("Api.java", "// Generated code. DO NOT EDIT.\nclass Api {}\n", "generated"),
        ("dump.sql", "select 1;\n" * 300_000, "larger than"),
    ],
    ids=lambda value: value[:10],
)
async def test_what_nobody_writes_as_code_is_not_sent_on_a_save(project, model, name, text, reason):
    async with editing(project) as editor:
        buffer = await editor.open(name, text, "plaintext")
        if buffer.path:
            await buffer.save()
        assert (buffer.status.state, reason in buffer.status.detail) == ("skipped", True)
        assert (editor.messages, model.requests) == ([], [])
        if reason == "prose":
            await buffer.command("reviewFile")
            assert "Some words." in model.requests[0].user


async def test_credentials_and_gits_own_files_are_not_reviewed_even_on_demand(project, model):
    async with editing(project) as editor:
        for name in (".env", "deploy/secrets.yaml", ".git/COMMIT_EDITMSG"):
            buffer = await editor.open(name, "word: made-up\n", "python")
            buffer.start_save()
            for command in ("reviewFile", "refine"):
                assert "credentials" in (await buffer.command(command))["reason"]
    assert model.requests == []


async def test_a_claim_that_fits_nothing_is_counted_and_the_file_is_not_clean(project, model):
    model.on("critique", {"findings": [claim("one", "no such code")]})
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", "def one():\n    return 1 + 1\n")
        await buffer.save()
        assert (buffer.status.state, "1 claim" in buffer.status.detail) == ("partial", True)


async def test_with_no_tsc_and_no_model_typescript_is_partial(project, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    async with editing(project) as editor:
        buffer = await editor.open("shop.ts", "export const one: number = 'x';\n", "typescript")
        assert (buffer.status.state, "not type-checked" in buffer.status.detail) == ("partial", True)


async def test_fix_all_on_save_leaves_an_excluded_file_alone(project):
    async with editing(project, "visual-studio-code", options={"exclude": ["made.py"]}) as editor:
        made, own = await editor.open("made.py", UNSAFE), await editor.open("own.py", UNSAFE)
        await made.command("reviewFile")
        offered = [len(await buffer.actions("def", ["source.fixAll"]) or ()) for buffer in (made, own)]
        assert offered == [0, 1]


async def test_a_request_with_a_value_that_the_library_does_not_know_is_answered(project):
    async with editing(project) as editor:
        buffer = await editor.open("shop.py", UNSAFE)
        newer = enum.IntEnum("Newer", {"KIND": 7}).KIND
        assert await asyncio.wait_for(buffer.actions("is", trigger=newer), 20)
