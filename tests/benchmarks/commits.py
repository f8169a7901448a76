"""What the model is shown of real commits, and what their known witnesses prove. The model is scripted."""

import argparse
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import reflect_lsp
from tests.support.model import ScriptedModel, claim


def checkout(case, clones, folder):
    clone = clones / case["repo"].rpartition("/")[2]
    subprocess.run(["git", "clone", "--quiet", "--shared", "--no-checkout", clone, folder], check=True)
    subprocess.run(["git", "checkout", "--quiet", "--detach", case["head"]], cwd=folder, check=True)


def blocks(text):
    """Each unit or neighbour that a request shows, by its path and symbol."""
    pattern = r"(?ms)^(?:Unit|Neighbour) (\S+) in ([^\s:]+)[^\n]*\n(`{3,})\n(.*?)\n\3$"
    found = {}
    for symbol, path, _, code in re.findall(pattern, text):
        found[path, symbol] = found.get((path, symbol), "") + code + "\n"
    return found


def has_old_lines(case, folder, shown):
    """Every line that the commit removed from the faulty function."""
    first, last = case["lines"]
    command = ["git", "diff", "--unified=0", "--minimal", case["base"], case["head"], "--", case["path"]]
    diff = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    hunks = re.findall(r"(?ms)^@@ \S+ \+(\d+)[^\n]*\n(.*?)(?=^@@|\Z)", diff)
    removed = [
        line[1:]
        for at, hunk in hunks
        if first <= int(at) < last
        for line in hunk.split("\n")
        if line[:1] == "-"
    ]
    text = "".join(code for (path, _), code in shown.items() if path == case["path"])
    return (case["path"], case["symbol"]) in shown and all(line.strip() in text for line in removed)


def witness_claim(case, folder):
    """On the function's first line, so that nothing but the witness points at the fault."""
    lines = (folder / case["path"]).read_text().split("\n")[case["lines"][0] - 1 :]
    quote = next(line for line in lines if line.strip().startswith(("def ", "async def ")))
    return claim(
        case["symbol"], quote.strip(), path=case["path"], witness=case["witness"], new=True, message="Known"
    )


def measure(case, folder, python):
    model = ScriptedModel()
    settings = {"model": "scripted", "base_url": model.url}
    row = {"id": case["id"]}
    try:
        if case["symbol"] and python:
            model.flags(witness_claim(case, folder))
            settings |= {"run": True, "python": python}
        report = reflect_lsp.review(folder, diff=case["base"], settings=settings)
        first = model.asked("critique")
        shown = blocks("\n".join(request.user for request in first))
        row |= {"requests": len(first), "characters": sum(len(r.system) + len(r.user) for r in first)}
        if case["symbol"]:
            wanted = [(other["path"], other["symbol"]) for other in case["context"]]
            row |= {"old_lines": has_old_lines(case, folder, shown), "context": len(wanted)}
            row["context_shown"] = sum(other in shown for other in wanted)
        if case["symbol"] and python:
            proved = [f for f in report.findings if f.message == "Known" and f.grounding == "reproduced"]
            row |= {"reproduced": bool(proved), "since_change": any(f.since == "change" for f in proved)}
        if not python:
            asked = len(model.requests)
            reflect_lsp.review(folder, diff=case["base"], settings=settings)
            row["requests_on_a_rerun"] = len(model.requests) - asked
    finally:
        model.close()
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("clones", type=Path)
    parser.add_argument("ids", nargs="*")
    parser.add_argument("--python", help="An environment with pytest. With it, each case's witness is run.")
    arguments = parser.parse_args()
    cases = [json.loads(line) for line in arguments.manifest.read_text().splitlines()]
    rows = []
    for case in cases:
        if case["id"] in (arguments.ids or [case["id"]]) and (case["symbol"] or not arguments.python):
            with tempfile.TemporaryDirectory() as scratch:
                os.environ["REFLECT_HOME"] = f"{scratch}/home"
                checkout(case, arguments.clones, folder := Path(scratch, "project").resolve())
                rows.append(measure(case, folder, arguments.python))
            print(rows[-1], flush=True)
    names = dict.fromkeys(name for row in rows for name in row if name != "id")
    print({"cases": len(rows), **{name: sum(row.get(name, 0) for row in rows) for name in names}})


if __name__ == "__main__":
    main()
