"""The providers that need no key. Scripts stand in for the programs, which test_real_agents.py runs."""

import asyncio
import contextlib
import json
import sys
import time

import psutil
import pytest

from reflect_lsp.critique.model.replies import CRITIQUE
from reflect_lsp.model.budget import Budget
from reflect_lsp.model.client import ModelClient
from reflect_lsp.model.conversation import Prompt, Turn
from reflect_lsp.model.errors import EndpointError
from reflect_lsp.settings.loading import PLANS, load_settings
from tests.model.asking import FOUND, PROMPT, TEXT, MemoryCache, Session, failure_of
from tests.support.agents import put_on_path
from tests.support.projects import user_settings

pytestmark = pytest.mark.usefixtures("subtraction")
PROGRAMS = {"claude-code": "claude", "codex": "codex"}


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(provider, code, version="0.177.4"):
        head = (
            f"#!{sys.executable}\nimport os, sys\nif '--version' in sys.argv: sys.exit(print({version!r}))\n"
        )
        put_on_path(monkeypatch, tmp_path / "bin", PROGRAMS[provider], head + code)

    return install


def prints(event):
    return f"print({json.dumps(event)!r})"


@pytest.mark.parametrize("provider", PLANS)
def test_a_plan_needs_no_model_takes_no_endpoint_and_reviews_edits_on_save(project, model, provider):
    chosen = {"provider": provider, "api_key": "for-another-endpoint"}
    settings = load_settings(project.root, chosen).settings
    assert (settings.model, settings.base_url, settings.api_key) == ("scripted", None, None)
    assert settings.on_save == "edited"
    user_settings('on-save = "all"')
    assert load_settings(project.root, chosen).settings.on_save == "all"


def test_a_repository_cannot_choose_a_provider(project, install, tmp_path):
    install("claude-code", f"open({str(tmp_path / 'started')!r}, 'w')")
    project.write("pyproject.toml", '[tool.reflect]\nprovider = "claude-code"\n')
    run = project.review()
    assert run.code == 0 and "`provider` is ignored" in run.out
    for said in (run.out, project.cli("doctor").out):
        assert "Claude Code is on PATH and can be the model" in said
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize(
    ("provider", "code", "words"),
    [
        ("claude-code", None, "Claude Code is not installed: `claude` is not on PATH (`--provider`)"),
        ("codex", None, "Codex is not installed"),
        ("editor", None, "works only in VS Code"),
        ("claude-code", "sys.exit(\"error: unknown option '--safe-mode'\")", "Claude Code is too old"),
        ("claude-code", "sys.exit('Segmentation fault')", "gave no answer (exit code 1): Segmentation fault"),
        ("claude-code", "print('Welcome!', [1])", "gave no answer (exit code 0)"),
        ("claude-code", "print('x' * 9_000_000)", "larger than the limit of 8 MB"),
        (
            "codex",
            prints({"type": "turn.failed", "error": {"message": "It\nbroke"}}),
            "Codex failed: It broke",
        ),
        ("codex", prints({"type": "turn.completed"}), "malformed"),
    ],
)
def test_trouble_is_one_line_and_an_incomplete_review(project, install, provider, code, words):
    if code:
        install(provider, code)
    assert words in failure_of(project.review("--provider", provider))


def test_an_old_codex_is_sent_nothing(project, install, tmp_path):
    install("codex", f"open({str(tmp_path / 'started')!r}, 'w')", version="codex-cli 0.98.0")
    assert "Codex is too old (0.98, where 0.177 is needed)" in failure_of(
        project.review("--provider", "codex")
    )
    assert not (tmp_path / "started").exists()


def test_other_work_goes_on_while_codex_tells_its_version(tmp_path, monkeypatch):
    asked, told = tmp_path / "asked", tmp_path / "told"
    script = f"#!/bin/sh\ntouch '{asked}'\nuntil [ -e '{told}' ]; do sleep 0.02; done\necho 0.98.0\n"
    put_on_path(monkeypatch, tmp_path / "bin", "codex", script)
    session = Session(None, model="codex", provider="codex")

    async def meanwhile():
        asking = asyncio.create_task(session.converse())
        while not (asked.exists() or asking.done()):
            await asyncio.sleep(0.02)
        told.touch()
        await asking

    with pytest.raises(EndpointError, match="too old"):
        session.run(meanwhile)


def test_a_program_in_the_project_is_not_taken_for_the_agent(project, monkeypatch):
    project.write("claude", "#!/bin/sh\n").chmod(0o755)
    monkeypatch.setenv("PATH", ".", prepend=":")
    assert "not installed" in failure_of(project.review("--provider", "claude-code"))


def test_doctor_asks_the_agent(project, install):
    install("claude-code", prints({"type": "result", "structured_output": FOUND}))
    run = project.cli("doctor", "--provider", "claude-code")
    assert run.code == 0 and "on   model       Claude Code answers" in run.out


def test_cancelling_ends_the_program_and_its_children(install, tmp_path):
    noted = tmp_path / "child"
    install(
        "codex",
        f"import time\nif pid := os.fork(): open({str(noted)!r}, 'w').write(str(pid))\ntime.sleep(600)",
    )
    session = Session(None, model="codex", provider="codex")

    async def cancelled():
        asking = asyncio.create_task(session.converse())
        while not (noted.exists() and noted.read_text()):
            assert not asking.done()
            await asyncio.sleep(0.02)
        child = psutil.Process(int(noted.read_text()))
        asking.cancel()
        await asyncio.wait([asking])
        return child

    child, deadline = session.run(cancelled), time.monotonic() + 30
    with contextlib.suppress(psutil.NoSuchProcess):
        while child.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline


async def test_the_editor_is_asked_with_no_system_role_and_its_refusal_stops_the_run(project):
    asked = []

    async def ask(model, messages):
        asked.append((model, messages))
        if len(asked) == 3:
            raise EndpointError("You did not allow it")
        return f"```json\n{TEXT}\n```"

    settings = load_settings(project.root, {"provider": "editor"}).settings
    client, budget = ModelClient(settings, MemoryCache(), ask), Budget(settings)
    answer = await client.converse(CRITIQUE, PROMPT, budget)
    assert answer.value.findings and budget.usage.prompt_tokens and budget.usage.completion_tokens
    await client.converse(
        CRITIQUE, Prompt(PROMPT.system, PROMPT.user, turns=(Turn(answer.message, "More"),)), budget, "big"
    )
    (unnamed, (first,)), (named, later) = asked
    assert (unnamed, named, later[0]) == (None, "big", first)
    assert [message["role"] for message in later] == ["user", "assistant", "user"]
    assert first["content"].startswith(PROMPT.system) and first["content"].endswith(PROMPT.user)
    for _ in range(2):
        with pytest.raises(EndpointError, match="did not allow"):
            await client.converse(CRITIQUE, PROMPT, budget)
    assert len(asked) == 3
