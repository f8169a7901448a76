"""What a model is shown of real commits, and where a claim on each known bug lands. The model is scripted."""

import argparse
import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from reflect_lsp.evaluation.campaign import load_commits
from reflect_lsp.evaluation.commits import BASE, checked_out, clone_of
from tests.support.model import ScriptedModel, claim

_SHORTEST_LINE = 9


def output(top, *command, **variables):
    return subprocess.run(command, cwd=top, env=os.environ | variables, capture_output=True, text=True).stdout


def critic_of(commit, top):
    """It flags the first line of the bug that a request shows, and prefers one that the commit added."""
    text = (top / commit.path).read_text().split("\n") if commit.lines else []
    first, last = commit.lines or (1, 0)
    lines = {n: text[n - 1] for n in range(first, last + 1) if len(text[n - 1].strip()) >= _SHORTEST_LINE}

    def critique(request):
        shown = [
            n for mark in ("+", "\n") for n, line in lines.items() if f"{mark}{n}|{line}" in request.user
        ]
        fields = {"path": commit.path, "new": True, "message": "Known"}
        return {"findings": [claim(commit.symbol or "", lines[n], line=n, **fields) for n in shown[:1]]}

    return critique


def measured(commit, top):
    with contextlib.closing(ScriptedModel()) as model, tempfile.TemporaryDirectory() as home:
        model.on("critique", critic_of(commit, top))
        command = (sys.executable, "-m", "reflect_lsp", "review", "--diff", BASE, "--format", "json")
        report = json.loads(output(top, *command, REFLECT_HOME=home, **model.environment))
        first = list(model.requests)
        output(top, *command, REFLECT_HOME=home, **model.environment)
    unshown = [
        file["path"] for file in report["skipped"] if re.search("lock|minified|generated", file["reason"])
    ]
    changed = set(output(top, "git", "diff", "--name-only", "-z", BASE).split("\0")[:-1])
    found = [finding for finding in report["findings"] if finding["message"] == "Known"]
    return {
        "requests": len(first),
        "characters": sum(len(request.user) for request in first),
        "plain_diff": len(output(top, "git", "diff", BASE, "--", ".", *(f":!{name}" for name in unshown))),
        "requests_on_a_rerun": len(model.requests) - len(first),
        "bugs": bool(commit.path),
        "on_its_line": any(commit.lines[0] <= f["range"]["start"]["line"] <= commit.lines[1] for f in found),
        "files_unaccounted_for": len(
            changed - {file["path"] for file in report["reviewed"] + report["skipped"]}
        ),
    }


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("clones", type=Path)
    parser.add_argument("ids", nargs="*")
    arguments = parser.parse_args()
    rows = []
    for commit in load_commits(arguments.manifest):
        if commit.id in (arguments.ids or [commit.id]):
            async with checked_out(commit, clone_of(commit, arguments.clones)) as top:
                rows.append(measured(commit, top))
            print(commit.id, rows[-1], flush=True)
    print({"cases": len(rows), **{name: sum(row[name] for row in rows) for name in rows[0]}})


if __name__ == "__main__":
    asyncio.run(main())
