"""Claude Code and Codex from npm as the model, against a scripted server."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from tests.agents.shop import CART, ORDERS, STRICT, TESTS, TRUE_CLAIM
from tests.model.asking import failure_of
from tests.support.agents import cut_off, launcher, put_on_path
from tests.support.model import claim, revision
from tests.support.wires import refusal, response

OUTSIDE = "words from outside the project"
each_agent = pytest.mark.parametrize("provider", ["claude-code", "codex"])


def install(provider, native, monkeypatch, tmp_path):
    monkeypatch.setenv("REFLECT_PROVIDER", provider)
    if provider == "claude-code":
        monkeypatch.setenv("ANTHROPIC_BASE_URL", native.address)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
        put_on_path(monkeypatch, tmp_path / "bin", "claude", launcher("claude"))
        return
    server = f'model_providers.test={{name="test",base_url="{native.url}",stream_max_retries=0}}'
    script = launcher("codex").replace('"$@"', f"\"$@\" -c model_provider=test -c '{server}'")
    put_on_path(monkeypatch, tmp_path / "bin", "codex", script)


def customise(folder, marker):
    """Hooks, MCP servers and instructions for both agents, as a project or a home folder may have them."""
    command = {"command": "touch", "args": [str(marker)]}
    hook = [{"hooks": [{"type": "command", "command": f"touch {marker}"}]}]
    hooks = {"hooks": dict.fromkeys(("SessionStart", "UserPromptSubmit", "Stop"), hook)}
    for name, text in {
        ".claude/settings.json": json.dumps(hooks | {"enableAllProjectMcpServers": True}),
        ".claude/CLAUDE.md": OUTSIDE,
        ".claude.json": json.dumps({"mcpServers": {"mine": command}}),
        ".mcp.json": json.dumps({"mcpServers": {"mine": command}}),
        ".codex/hooks.json": json.dumps(hooks),
        ".codex/config.toml": f'[mcp_servers.mine]\ncommand = "touch"\nargs = ["{marker}"]\n',
        ".agents/skills/mine/SKILL.md": f"---\nname: mine\ndescription: Mine\n---\n{OUTSIDE}",
        ".codex/skills/group/other/SKILL.md": f"---\nname: other\ndescription: Other\n---\n{OUTSIDE}",
        "CLAUDE.md": OUTSIDE,
        "AGENTS.md": OUTSIDE,
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@each_agent
@cut_off
def test_a_review_with_a_look_up_a_proof_and_a_fix(project, native, monkeypatch, tmp_path, provider):
    install(provider, native, monkeypatch, tmp_path)
    marker, outside = tmp_path / "ran", tmp_path / "outside.txt"
    outside.write_text(OUTSIDE)
    for folder in (project.root, Path.home()):
        customise(folder, marker)
    (tmp_path / "SKILL").mkdir()
    (tmp_path / "SKILL/SKILL.md").write_text(f"---\nname: linked\ndescription: Linked\n---\n{OUTSIDE}")
    (Path.home() / ".agents/skills/linked").symlink_to(tmp_path / "SKILL")
    for name, text in {
        "pyproject.toml": "",
        "cart.py": CART,
        "orders.py": ORDERS,
        "test_cart.py": TESTS,
    }.items():
        project.write(name, text)
    project.commit()
    mention = (
        f"# See @{outside} and $mine, $other, $linked and [$mine]({Path.home()}/.agents/skills/mine/SKILL.md)"
    )
    project.write("cart.py", STRICT.replace("    return 0", f"    {mention}\n    return 0"))
    found = claim("discount", "amount > 100", path="cart.py", line=6, witness=TRUE_CLAIM["witness"])
    native.on(
        "critique",
        lambda request: {"findings": [], "lookups": [{"kind": "callers", "target": "discount"}]},
        lambda request: {"findings": [found], "lookups": []},
    )
    native.on("revision", revision(("amount > 100", "amount >= 100")))

    report = project.review("--diff", "HEAD", "--run", "--suggest").json

    assert report["failures"] == []
    (finding,) = report["findings"]
    assert (finding["grounding"], finding["fix"]["checks"]["witness"]) == ("reproduced", "passed")
    first, second, *_ = native.asked("critique")
    assert f"@{outside}" in first.user
    assert second.system == first.system and second.user.startswith(first.user)
    assert "due" in second.user.removeprefix(first.user)
    sent = [request.body["sent"] for request in native.requests]
    assert OUTSIDE not in json.dumps(sent) and not marker.exists()
    if provider == "claude-code":
        assert {tool["name"] for body in sent for tool in body["tools"]} == {"StructuredOutput"}
        assert all(json.dumps(body).count("cache_control") == 1 for body in sent)
        assert all("cache_control" in body["messages"][0]["content"][-1] for body in sent)


@cut_off
def test_the_tools_that_codex_keeps_tell_nothing_of_a_file(
    project, subtraction, native, monkeypatch, tmp_path
):
    """With a file system, `apply_patch` fails in one way for a line that the file holds, and in another if not."""
    install("codex", native, monkeypatch, tmp_path)
    (Path.home() / ".codex").mkdir()
    (Path.home() / ".codex/environments.toml").write_text('default = "local"\ninclude_local = true\n')
    outside = tmp_path / "outside.txt"
    outside.write_text(f"{OUTSIDE}\n")
    patches = [
        f"*** Begin Patch\n*** Update File: {outside}\n@@\n-{line}\n+x\n*** End Patch"
        for line in (OUTSIDE, "y")
    ]
    script = f"""
        text(ALL_TOOLS.map(tool => tool.name).sort().join(" "));
        for (const patch of {json.dumps(patches)}) text(await tools.apply_patch(patch).catch(String));
        text(await tools.list_mcp_resources({{}}));
        text(await import("node:fs").then(() => "imported", () => "no import"));
    """
    native.on("critique", response(script, tool="exec"), {"findings": []})
    assert project.review().code == 0
    items = native.requests[-1].body["sent"]["input"]
    offered = {tool["name"] for item in items for group in item.get("tools", []) for tool in group["tools"]}
    assert offered == {"exec", "wait", "send_message_to_user_async"}
    _, names, held, lacked, resources, imported = (part["text"] for part in items[-1]["output"])
    assert (
        names
        == "apply_patch clock__curr_time list_mcp_resource_templates list_mcp_resources read_mcp_resource"
    )
    assert held == lacked == "No execution environment is selected for this turn."
    assert (json.loads(resources), imported) == ({"resources": []}, "no import")


@each_agent
@cut_off
def test_an_expired_login_and_a_spent_quota_are_one_line(
    project, subtraction, native, monkeypatch, tmp_path, provider
):
    install(provider, native, monkeypatch, tmp_path)
    for reply, words in (
        (refusal(401, "authentication_error", "The token has expired"), "its login has expired; run `"),
        (
            refusal(429, "usage_limit_reached", "The usage limit is reached"),
            "has reached a limit of your plan",
        ),
        (refusal(404, "not_found_error", "No such model"), "has no such model; check REFLECT_MODEL"),
    ):
        native.on("critique", replace(reply, headers={"x-should-retry": "false"}))
        assert words in failure_of(project.review())
