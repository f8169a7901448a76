"""What a build and a run may reach, under each back end of Linux. A shell stands for the test tool."""

import sys
from pathlib import Path

import pytest

from reflect_lsp.execution.permissions import Permissions
from reflect_lsp.languages.running.stage import Copy, Installation, Stage
from reflect_lsp.repo import Checkout
from reflect_lsp.sandbox.backend import Landlock
from reflect_lsp.sandbox.choice import first_breach, landlock_version
from reflect_lsp.sandbox.namespaces import Namespaces
from reflect_lsp.settings import Settings
from tests.support.programs import require, unavailable


@pytest.fixture(params=["Landlock", pytest.param("bubblewrap", marks=pytest.mark.real)])
async def stage(request, project, tmp_path, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("these are Linux's")
    is_landlock = request.param == "Landlock"
    sandbox = (
        Landlock(landlock_version()) if is_landlock else Namespaces(require("bwrap"), has_overlays=False)
    )
    if problem := await first_breach(sandbox):
        unavailable(problem)
    for name in ("code.js", "node_modules/x/index.js", "node_modules/.vite/withheld.js"):
        project.write(name, "text")
    for name in ("spare", "cache"):
        (tmp_path / name).mkdir()
    root = project.root
    copy = Copy(Checkout(root, root), root, tmp_path / "copy" / "project", [root / "code.js"])
    copy.write({})
    monkeypatch.setenv("SHOP", "granted")
    permissions = Permissions(root, Settings(run_variables=("SHOP",)), "project")
    shell = Installation(Path("/bin/sh"), "", ())
    return Stage(sandbox, permissions, shell, copy, tmp_path / "spare", tmp_path / "cache", patience=0.3)


async def test_a_build_alone_writes_the_cache_and_a_run_alone_has_the_grants(stage, project):
    tries = {
        "cache": f"sh -c 'echo > {stage.cache}/entry'",
        "grant": 'test -n "$SHOP"',
        "copy": "sh -c 'echo > code.js'",
        "package": "cat node_modules/x/index.js",
        "changed-package": "sh -c 'echo > node_modules/x/index.js'",
        "old-cache": f"cat {project.root}/node_modules/.vite/withheld.js",
        "work-tree": f"cat {project.root}/code.js",
    }
    script = "; ".join(f"{command} >/dev/null 2>&1 && echo {name}" for name, command in tries.items())
    for start, allowed in ((stage.build, "cache"), (stage.run, "grant")):
        heard = []
        await start(["/bin/sh", "-c", script], "", {}, heard.append)
        assert heard == [allowed, "copy", "package"]


async def test_output_that_is_no_progress_does_not_keep_a_tool_alive(stage):
    flood = "echo ::reflect-ran 7; echo started; exec yes"
    ending = await stage.run(["/bin/sh", "-c", flood], "", {}, lambda line: line == "started")
    assert (ending.code, ending.entered, ending.ran_out) == (None, (7,), False)
