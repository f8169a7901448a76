"""What the model is shown of real commits, and what their known witnesses prove. The model is scripted."""

import argparse
import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

from tests.support.model import ScriptedModel, claim


def git(case, clones, *words):
    clone = clones / case["repo"].rpartition("/")[2]
    return subprocess.run(["git", *words], cwd=clone, capture_output=True, text=True, check=True).stdout


def score(case, model, arguments, *flags):
    command = [sys.executable, "-m", "reflect_lsp", "eval", arguments.manifest, "--clones", arguments.clones]
    command += ["--case", case["id"], "--model", "scripted", "--base-url", model.url, "--format", "json"]
    command += ["--run", "--python", arguments.python] if arguments.python else []
    return json.loads(subprocess.run([*command, *flags], stdout=subprocess.PIPE).stdout)["scores"][0]


def blocks(text):
    """Each unit or neighbour that a request shows, by its path and symbol."""
    pattern = r"(?ms)^(?:Unit|Neighbour) (\S+) in ([^\s:]+)[^\n]*\n(`{3,})\n(.*?)\n\3$"
    found = {}
    for symbol, path, _, code in re.findall(pattern, text):
        found[path, symbol] = found.get((path, symbol), "") + code + "\n"
    return found


def has_old_lines(case, clones, shown):
    """Every line that the commit removed from the faulty function."""
    first, last = case["lines"]
    diff = git(
        case, clones, "diff", "--unified=0", "--minimal", case["base"], case["head"], "--", case["path"]
    )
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


def witness_claim(case, clones):
    """On the function's first line, so that nothing but the witness points at the fault."""
    lines = git(case, clones, "show", f"{case['head']}:{case['path']}").split("\n")[: case["lines"][1]]
    head = f"def {case['symbol'].rpartition('.')[2]}("
    line = max(number for number, text in enumerate(lines, 1) if head in text)
    fields = {"path": case["path"], "line": line, "witness": case["witness"], "new": True, "message": "Known"}
    return claim(case["symbol"], lines[line - 1].strip(), **fields)


def what_is_shown(case, model, arguments):
    scored = score(case, model, arguments)
    asked = len(model.requests)
    row = {"requests": scored["first_requests"], "characters": scored["first_characters"]}
    if case["symbol"]:
        shown = blocks("\n".join(request.user for request in model.requests))
        wanted = [(other["path"], other["symbol"]) for other in case["context"]]
        row |= {"old_lines": has_old_lines(case, arguments.clones, shown), "context": len(wanted)}
        row["context_shown"] = sum(other in shown for other in wanted)
    # A changed cap makes `eval` review the commit again, and is in no critique's key.
    score(case, model, arguments, "--max-tokens", "999999")
    return row | {"requests_on_a_rerun": len(model.requests) - asked}


def what_is_proved(case, model, arguments):
    model.flags(witness_claim(case, arguments.clones))
    findings = score(case, model, arguments)["findings"]
    proved = [f for f in findings if f["message"] == "Known" and f["grounding"] == "reproduced"]
    return {"reproduced": bool(proved), "since_change": any(f["since"] == "change" for f in proved)}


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
            with contextlib.closing(ScriptedModel()) as model:
                measure = what_is_proved if arguments.python else what_is_shown
                rows.append({"id": case["id"], **measure(case, model, arguments)})
            print(rows[-1], flush=True)
    names = dict.fromkeys(name for row in rows for name in row if name != "id")
    print({"cases": len(rows), **{name: sum(row.get(name, 0) for row in rows) for name in names}})


if __name__ == "__main__":
    main()
