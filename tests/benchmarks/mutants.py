"""Seeded one-token changes to more-itertools, each reviewed with no model.

    python -m tests.benchmarks.mutants               the changes are uncommitted, as when just typed
    python -m tests.benchmarks.mutants --committed   they are committed, so history is no help

The changes come from the standard library's tokenizer, and owe nothing to the product's own edits.
"""

import argparse
import ast
import io
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import tokenize
from dataclasses import dataclass
from pathlib import Path

from tests.benchmarks.corpus import committed
from tests.support.projects import COMMAND

SWAPS = {"<": "<=", ">": ">=", "==": "!=", "+": "-", "+=": "-=", "and": "or", "True": "False", "min": "max"}
SWAPS |= {new: old for old, new in SWAPS.items()} | {"//": "*", "%": "//", "0": "1", "1": "2", "2": "3"}
SUITE_SECONDS = 120


@dataclass(frozen=True)
class Mutant:
    path: Path
    symbol: str
    line: int
    change: str
    text: str


def mutants_of(path):
    source = path.read_text()
    lines, functions = source.split("\n"), []
    for node in ast.parse(source).body:
        members = [(f"{node.name}.", inner) for inner in node.body] if isinstance(node, ast.ClassDef) else []
        functions += [
            (prefix + f.name, f) for prefix, f in [("", node), *members] if isinstance(f, ast.FunctionDef)
        ]
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        (row, column), old = token.start, token.string
        symbol = next((name for name, f in functions if f.lineno <= row <= f.end_lineno), None)
        if old in SWAPS and symbol:
            line = lines[row - 1][:column] + SWAPS[old] + lines[row - 1][token.end[1] :]
            text = "\n".join([*lines[: row - 1], line, *lines[row:]])
            yield Mutant(path, symbol, row, f"{old} -> {SWAPS[old]}", text)


def passes(root, python, *options, seconds=SUITE_SECONDS):
    """The project's own suite, without the product."""
    command = [python, "-B", "-m", "pytest", "-qx", "--tb=no", "-p", "no:cacheprovider", *options]

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))

    try:
        done = subprocess.run(
            command, cwd=root, capture_output=True, timeout=seconds, preexec_fn=limit_memory
        )
    except subprocess.TimeoutExpired:
        return False
    # 5 says that no test was selected.
    return done.returncode in (0, 5)


def is_caught(root, python, mutant):
    """By the tests that are named for its function, which spares running all of them for each change."""
    name = mutant.symbol.partition(".")[0].strip("_")
    return not passes(root, python, "-k", f"{name} or {name.replace('_', '')}", seconds=20)


def review(root, python, *arguments):
    started = time.monotonic()
    command = [*COMMAND, "review", "--run", "--python", python, "--format", "json", *map(str, arguments)]
    report = json.loads(subprocess.run(command, cwd=root, capture_output=True).stdout)
    return report, time.monotonic() - started


def applied(text, edits):
    lines = text.split("\n")

    def offset(place):
        return sum(len(line) + 1 for line in lines[: place["line"] - 1]) + place["column"] - 1

    for edit in sorted(edits, key=lambda edit: -offset(edit["range"]["start"])):
        text = text[: offset(edit["range"]["start"])] + edit["text"] + text[offset(edit["range"]["end"]) :]
    return text


def judge(folder, python, mutant, original):
    """Whether it is reported in the right function, what its fix is worth, and the time to the finding."""
    report, seconds = review(folder.root, python, mutant.path)
    found = any(f["grounding"] == "reproduced" and f["symbol"] == mutant.symbol for f in report["findings"])
    findings = review(folder.root, python, mutant.path, "--suggest")[0]["findings"]
    fix = next((f["fix"] for f in findings if f["fix"] and f["grounding"] == "reproduced"), None)
    text = fix and applied(mutant.text, fix["edits"])
    if text is None or ast.dump(ast.parse(text)) == ast.dump(ast.parse(original)):
        return found, "exact" if text else "none", seconds
    mutant.path.write_text(text)
    return found, "passes" if passes(folder.root, python) else "wrong", seconds


def measure(scratch, arguments):
    folder, source = committed("more-itertools", scratch)
    python, files = arguments.python, [source / "more.py", source / "recipes.py"]
    started = time.monotonic()
    if not passes(folder.root, python):
        sys.exit("the suite fails before any change")
    suite = time.monotonic() - started
    report, cold = review(folder.root, python, *files)
    print(f"whole suite: {suite:.1f} s; first review, which builds the map: {cold:.1f} s, {report['status']}")

    pool, results = [mutant for path in files for mutant in mutants_of(path)], []
    random.Random(arguments.seed).shuffle(pool)
    while pool and len(results) < arguments.count:
        mutant = pool.pop()
        original = mutant.path.read_text()
        mutant.path.write_text(mutant.text)
        if is_caught(folder.root, python, mutant):
            if arguments.committed:
                folder.commit()
            results.append(judge(folder, python, mutant, original))
            found, fix, seconds = results[-1]
            place = f"{mutant.symbol}:{mutant.line} {mutant.change}"
            print(f"{place:60} {'found' if found else 'MISSED':6} fix: {fix:6} {seconds:5.1f} s", flush=True)
        mutant.path.write_text(original)

    count, fixes = len(results), [fix for _, fix, _ in results]
    found, median = sum(found for found, _, _ in results), statistics.median(s for _, _, s in results)
    others = f"{fixes.count('passes')} others pass the suite, {fixes.count('wrong')} do not"
    return [
        (f"in the right function: {found} of {count}", found >= 0.9 * count),
        (
            f"fixes that restore the original: {fixes.count('exact')}; {others}",
            3 * fixes.count("exact") >= 2 * count,
        ),
        (
            f"median time to the finding: {median:.1f} s, {median / suite:.0%} of the suite's",
            5 * median <= suite,
        ),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has pytest")
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--committed", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in [name for name in os.environ if name.startswith("REFLECT_")]:
            del os.environ[name]
        os.environ["REFLECT_HOME"] = str(Path(scratch, "home"))
        results = measure(scratch, arguments)
    for line, holds in results:
        print(f"{'ok    ' if holds else 'MISSED'} {line}")
    return 0 if all(holds for _, holds in results) else 1


if __name__ == "__main__":
    sys.exit(main())
