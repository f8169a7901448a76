"""The SDK's own client, against the installed command."""

import asyncio
import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
from mcp import Client, StdioServerParameters

from reflect_lsp.mcp.tools import TOOLS
from tests.agents.shop import CART, FALSE_CLAIM, SHORT, STRICT, TRUE_CLAIM, diff, places, verdicts
from tests.support.projects import user_settings

SCRIPTS = sysconfig.get_path("scripts")


def connect(*flags, **options):
    command = str(Path(SCRIPTS, "reflect-lsp"))
    return Client(
        StdioServerParameters(command=command, args=["mcp", *flags], env=dict(os.environ)), **options
    )


def files_of(project):
    return {p: p.read_bytes() for p in project.root.rglob("*") if p.is_file() and ".git" not in p.parts}


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_an_agent_reviews_criticises_and_checks_a_patch(shop, model):
    shop.write("cart.py", STRICT)
    stages = []

    async def on_progress(count, total, message):
        stages.append((count, message))

    async with connect("--run", "--no-sandbox") as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(tools["review"].input_schema["properties"]) == ["paths", "diff", "goal"]
        assert list(tools["check_patch"].input_schema["properties"]) == ["patch"]
        assert not tools["review"].annotations.read_only_hint

        change = (await client.call_tool("get_change")).structured_content
        assert re.search(r"^-\| +if amount >= 100", change["change"], re.MULTILINE)
        assert "Neighbour due in orders.py" in change["change"]
        assert "off-by-one" in change["rubric"]

        result = await client.call_tool("check_claims", {"claims": [FALSE_CLAIM, TRUE_CLAIM]})
        assert verdicts(result.structured_content) == ["refuted", "reproduced"]
        (finding,) = result.structured_content["findings"]
        assert (finding["grounding"], finding["since"]) == ("reproduced", "change")
        assert "decide yourself" in result.content[0].text

        before = files_of(shop)
        patch = {"patch": diff("cart.py", STRICT, SHORT)}
        result = await client.call_tool("check_patch", patch, progress_callback=on_progress)
        assert places(result.structured_content["breaks"]) == [("cart.py", 2)]
        assert "test_total" in result.content[0].text
        assert result.structured_content["mends"] == []
        assert files_of(shop) == before
    assert [count for count, _ in stages] == list(range(len(stages))) != []
    assert model.requests == []


async def test_without_permission_a_bug_is_found_and_nothing_is_granted(shop, tmp_path):
    marker, outside = tmp_path / "ran", tmp_path / "outside.py"
    outside.write_text("print(private_name)\n")
    (shop.root / "link.py").symlink_to(outside)
    shop.write(
        "pyproject.toml", shop.read("pyproject.toml") + "[tool.reflect]\nrun = true\nsandbox = false\n"
    )
    shop.write("cart.py", CART + "\n\ndef rounded(amount):\n    return math.floor(amount)\n")
    claim = {**FALSE_CLAIM, "witness": f"open({str(marker)!r}, 'w').close()"}

    async with connect(mode="legacy") as client:
        result = await client.call_tool("review", {"diff": "HEAD"})
        (finding,) = result.structured_content["findings"]
        assert (finding["rule"], finding["fix"]["checks"]["resolved"]) == ("undefined-name", "passed")
        assert "+import math" in result.content[0].text
        assert "No code was run" in result.content[0].text
        printed, _ = shop.spawn("review", "--diff", "HEAD", "--suggest", "--format", "json").communicate()
        assert "+import math" in finding.pop("diff")
        assert result.structured_content.items() >= json.loads(printed).items()

        assert [prompt.name for prompt in (await client.list_prompts()).prompts] == ["review"]
        (message,) = (await client.get_prompt("review", {"base": "origin/{main}"})).messages
        assert all(word in message.content.text for word in ("origin/{main}", *TOOLS))

        for name in ("run", "sandbox", "base_url", "max_tokens", "settings"):
            result = await client.call_tool("check_claims", {"claims": [claim], name: True})
            assert result.is_error and f"no argument `{name}`" in result.content[0].text
        result = await client.call_tool("check_claims", {"claims": [claim]})
        assert verdicts(result.structured_content) == ["unverified"]
        assert "has not allowed" in result.structured_content["claims"][0]["reason"]

        for name in (str(outside), "../outside.py", "../absent.py", "link.py"):
            for tool, arguments in (
                ("review", {"paths": [name]}),
                ("get_change", {"paths": [name]}),
                ("check_claims", {"claims": [{**claim, "path": name}]}),
                ("check_patch", {"patch": f"--- {name}\n+++ {name}\n@@ -1 +1 @@\n-print(private_name)\n+\n"}),
            ):
                result = await client.call_tool(tool, arguments)
                assert result.is_error and "outside the project" in result.content[0].text, (tool, name)
    assert not marker.exists()


async def test_a_cancelled_call_ends_its_programs_and_the_next_is_answered(shop, tmp_path):
    user_settings("run-timeout = 600")
    started = tmp_path / "started"
    witness = f"import os, time\nopen({str(started)!r}, 'w').write(str(os.getpid()))\ntime.sleep(600)"
    async with connect("--run", "--no-sandbox") as client, asyncio.timeout(120):
        call = asyncio.create_task(
            client.call_tool("check_claims", {"claims": [{**FALSE_CLAIM, "witness": witness}]})
        )
        while not (started.exists() and started.read_text()):
            assert not call.done()
            await asyncio.sleep(0.02)
        sleeper = psutil.Process(int(started.read_text()))
        call.cancel()
        result = await client.call_tool("get_change")
        assert "no changed code" in result.content[0].text
        while is_alive(sleeper):
            await asyncio.sleep(0.02)


async def test_a_signal_ends_the_server_and_the_programs_of_its_call(shop, tmp_path):
    user_settings("run-timeout = 600")
    started = tmp_path / "started"
    witness = f"import os, time\nopen({str(started)!r}, 'w').write(str(os.getpid()))\ntime.sleep(600)"
    client = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "a", "version": "1"},
    }
    claims = {"name": "check_claims", "arguments": {"claims": [{**FALSE_CLAIM, "witness": witness}]}}
    command = [Path(SCRIPTS, "reflect-lsp"), "mcp", "--run", "--no-sandbox"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def send(method, **fields):
            print(json.dumps({"jsonrpc": "2.0", "method": method, **fields}), file=server.stdin, flush=True)

        send("initialize", id=1, params=client)
        server.stdout.readline()
        send("notifications/initialized")
        send("tools/call", id=2, params=claims)
        async with asyncio.timeout(120):
            while not (started.exists() and started.read_text()):
                await asyncio.sleep(0.02)
            sleeper = psutil.Process(int(started.read_text()))
            server.terminate()
            assert server.wait(60) == 3
            while is_alive(sleeper):
                await asyncio.sleep(0.02)


def test_a_home_folder_is_no_project(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.root))
    run = project.cli("mcp")
    assert run.code == 2 and "--project" in run.err


def test_help_does_not_load_the_sdk():
    code = (
        "import sys, reflect_lsp.cli as c; c.main(['-h'], standalone_mode=False); print('mcp' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.endswith(
        "False\n"
    )
