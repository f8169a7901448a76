"""Quiet and sharp, with no model: findings on settled packages, and everyday bugs in changed code.

python -m tests.benchmarks.findings [--verbose]
"""

import json
import os
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

from tests.benchmarks.corpus import VERSIONS, committed, count_lines
from tests.support.projects import Folder

BUGS = tomllib.loads(Path(__file__).with_name("everyday_bugs.toml").read_text())["bug"]


def findings(folder, *arguments):
    output, _ = folder.spawn("review", "--format", "json", *arguments).communicate()
    report = json.loads(output)
    assert report["status"] == "complete", report["failures"]
    return report["findings"]


def sharpness(folder):
    """The bugs that are missed, flagged before they were made, and hidden though they must never be."""
    names = {f"bug_{index}.py": bug for index, bug in enumerate(BUGS)}

    def flagged(*arguments):
        return {names[finding["path"]]["name"] for finding in findings(folder, *arguments)}

    for name, bug in names.items():
        folder.write(name, bug["code"])
    folder.commit()
    false_alarms = flagged("--all")
    for name, bug in names.items():
        assert bug["change"][0] in bug["code"], bug["name"]
        folder.write(name, bug["code"].replace(*bug["change"], 1))
    missed = {bug["name"] for bug in BUGS} - flagged()
    folder.commit()
    return missed, false_alarms, {bug["name"] for bug in BUGS if bug.get("settled")} - flagged()


def quietness(scratch):
    totals = Counter()
    for name in VERSIONS:
        folder, source = committed(name, scratch)
        shown, everything = findings(folder, source), findings(folder, source, "--all")
        counts = Counter(lines=count_lines(source), shown=len(shown), everything=len(everything))
        totals += counts
        yield name, counts
        for finding in everything if "--verbose" in sys.argv else ():
            print(
                "   ",
                "lead " * (finding not in shown),
                finding["path"],
                finding["range"]["start"]["line"],
                finding["rule"],
                finding["message"][:110],
            )
    yield "all four", totals


def main():
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(REFLECT_HOME=f"{scratch}/home", REFLECT_MODEL="")
        print(
            f"{'Package':<16}{'Lines':>8}{'Findings':>10}{'per 1,000':>11}{'With --all':>12}{'per 1,000':>11}"
        )
        for name, n in quietness(scratch):
            rates = [f"{1000 * n[key] / n['lines']:>11.2f}" for key in ("shown", "everything")]
            print(f"{name:<16}{n['lines']:>8,}{n['shown']:>10}{rates[0]}{n['everything']:>12}{rates[1]}")
        missed, false_alarms, hidden = sharpness(Folder(Path(scratch, "bugs")))
        print(
            f"Everyday bugs found in changed code: {len(BUGS) - len(missed)} of {len(BUGS)}; missed: {sorted(missed)}"
        )
        print(f"Flagged before the bug was made: {sorted(false_alarms)}")
        print(f"Hidden in settled code, of those that are never leads: {sorted(hidden)}")


if __name__ == "__main__":
    main()
