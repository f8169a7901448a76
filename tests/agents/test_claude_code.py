"""Claude Code from npm as the agent, against a scripted server."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.agents.shop import NOISY, STRICT
from tests.support.agents import cut_off, launcher, put_on_path
from tests.support.model import DEFAULTS, claim
from tests.support.wires import message

PAGE = Path(__file__).parents[2] / "docs/agents.md"
AGENT = "verdict"
"""The role that the scripted server takes the agent's own requests for."""


@pytest.fixture
def claude(native, monkeypatch, tmp_path):
    def run(prompt, *flags):
        """The requests that are no critique."""
        monkeypatch.setenv("ANTHROPIC_BASE_URL", native.address)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
        put_on_path(monkeypatch, tmp_path / "bin", "claude", launcher("claude"))
        native.requests.clear()
        command = ["claude", "--print", "--permission-mode=acceptEdits", *flags]
        finished = subprocess.run(command, input=prompt, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return [request.body["sent"] for request in native.asked(AGENT)]

    return run


@cut_off
def test_the_slash_command_leads_to_the_worst_of_300_findings_whole(shop, native, claude, tmp_path):
    shop.write("noisy.py", NOISY)
    servers = {"mcpServers": {"reflect": {"command": "reflect-lsp", "args": ["mcp"]}}}
    native.on(AGENT, message({"diff": "HEAD"}, "mcp__reflect__review"), "Done")
    first, last = claude(
        "/mcp__reflect__review", f"--mcp-config={json.dumps(servers)}", "--allowedTools=mcp__reflect"
    )
    assert "since the git ref HEAD" in json.dumps(first["messages"])
    blocks = [block for said in last["messages"] for block in said["content"] if isinstance(block, dict)]
    (received,) = (block["content"] for block in blocks if block["type"] == "tool_result")
    result = json.loads(received)
    assert len(received) <= 40_000 and "the_worst" in result["findings"][0]["message"]
    assert len(result["findings"]) + result["left_out"]["findings"] == 300
    assert any(finding["diff"] for finding in result["findings"])


@cut_off
def test_the_documented_hook_sends_it_back_once_and_not_for_an_idle_turn(shop, native, claude, tmp_path):
    shop.write(
        ".claude/settings.json", re.search(r'```json\n(\{\n  "hooks".*?)```', PAGE.read_text(), re.DOTALL)[1]
    )
    shop.commit()
    edit = {"file_path": str(shop.root / "rates.py"), "content": STRICT}

    def agent_or_second_opinion(request):
        if len(request.body["sent"]["tools"]) == 1:
            return DEFAULTS["verdict"]
        return "Done" if (shop.root / "rates.py").exists() else message(edit, "Write")

    native.on(AGENT, agent_or_second_opinion)
    native.on(
        "critique", {"findings": [claim("discount", "amount > 100", path="rates.py", severity="critical")]}
    )
    sent = [body for body in claude("Add the rates") if len(body["tools"]) > 1]
    assert len(sent) == 3 and "Unverified: It is wrong" in json.dumps(sent[-1]["messages"])
    assert "Add the rates" not in json.dumps([request.body for request in native.asked("critique")])

    native.on(AGENT, "Noon")
    assert len(claude("What time is it?")) == len(native.requests) == 1
