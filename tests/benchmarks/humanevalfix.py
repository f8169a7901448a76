"""Bugs reproduced, localized and fixed on HumanEvalFix, with no model.

    python -m tests.benchmarks.humanevalfix humanevalfix-python-even.jsonl

It drives `reflect-lsp eval`, which holds the one scorer. The targets are stated for 82 tasks, and scale.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

from tests.support.projects import COMMAND


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", help="a HumanEvalFix file, one task a line")
    arguments, flags = parser.parse_known_args()
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as home:
        command = [*COMMAND, "eval", arguments.data, "--run", "--arm", "run", "--format", "json", *flags]
        done = subprocess.run(command, env={**os.environ, "REFLECT_HOME": home}, stdout=subprocess.PIPE)
    if not done.stdout:
        return done.returncode
    summary = json.loads(done.stdout)
    scores, totals = summary["arms"]["run"]["scores"], summary["arms"]["run"]["totals"]
    for score in scores:
        marks = [name for name in ("reproduced", "localized", "false_alarm") if score[name]]
        print(f"{score['case']:12} fix: {score['fix']:6} {' '.join(marks)}")

    scale, reproduced = summary["cases"] / 82, totals["reproduced"]
    localized = sum(score["reproduced"] and score["localized"] for score in scores)
    right, wrong, alarms = totals["right_fixes"], totals["wrong_fixes"], totals["false_alarms"]
    results = [
        (f"reproduced: {reproduced} of {summary['cases']}", reproduced >= 68 * scale),
        (f"correct programs flagged major or above: {alarms}", alarms <= 2 * scale),
        (f"on a line that the fix changes: {localized} of {reproduced}", localized >= 0.65 * reproduced),
        (f"fixes that pass the hidden tests: {right}", right >= 34 * scale),
        (f"wrong fixes: {wrong} of {right + wrong}", wrong <= 0.12 * (right + wrong)),
        (f"incomplete cases: {totals['incomplete']}", summary["status"] == "complete"),
    ]
    for line, holds in results:
        print(f"{'ok    ' if holds else 'MISSED'} {line}")
    print(f"{time.monotonic() - started:.0f} s")
    return 0 if all(holds for _, holds in results) else 1


if __name__ == "__main__":
    sys.exit(main())
