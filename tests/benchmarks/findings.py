"""Sharp and quiet, with no model: everyday bugs in changed code, and findings on settled packages.

python -m tests.benchmarks.findings [--verbose] [--python ENV]

With an environment that has Django, FastAPI, SQLAlchemy and pandas, it makes the bugs of applications too.
"""

import argparse
import json
import os
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

from tests.benchmarks.corpus import VERSIONS, committed, count_lines
from tests.support.projects import Folder


def bugs_in(name):
    return tomllib.loads(Path(__file__).with_name(name).read_text())["bug"]


def findings(folder, *arguments):
    output, _ = folder.spawn("review", "--format", "json", *arguments).communicate()
    report = json.loads(output)
    assert report["status"] == "complete", report["failures"]
    return report["findings"]


def sharpness(folder, bugs, *options):
    """The names of the bugs in each way of falling short."""
    names = {f"bug_{index}.py": bug for index, bug in enumerate(bugs)}

    def flagged(*arguments):
        found = findings(folder, *options, *arguments)
        everything = {names[finding["path"]]["name"] for finding in found}
        return everything, {names[f["path"]]["name"] for f in found if f["severity"] != "minor"}

    for name, bug in names.items():
        folder.write(name, bug["code"])
    folder.commit()
    false_alarms, _ = flagged("--all")
    for name, bug in names.items():
        assert bug["change"][0] in bug["code"], bug["name"]
        folder.write(name, bug["code"].replace(*bug["change"], 1))
    found, major = flagged()
    folder.commit()
    settled, _ = flagged()
    return {
        "missed": {bug["name"] for bug in bugs} - found,
        "flagged before they were made": false_alarms,
        "only minor, though they surely crash": {bug["name"] for bug in bugs if bug.get("crashes")}
        & (found - major),
        "hidden in settled code, though never leads": {bug["name"] for bug in bugs if bug.get("settled")}
        - settled,
    }


def print_sharpness(title, folder, bugs, *options):
    shortfalls = sharpness(folder, bugs, *options)
    print(f"{title} found in changed code: {len(bugs) - len(shortfalls['missed'])} of {len(bugs)}")
    for way, names in shortfalls.items():
        print(f"    {way}: {sorted(names)}")


def quietness(scratch, verbose):
    totals = Counter()
    for name in VERSIONS:
        folder, source = committed(name, scratch)
        shown, everything = findings(folder, source), findings(folder, source, "--all")
        counts = Counter(lines=count_lines(source), shown=len(shown), everything=len(everything))
        totals += counts
        yield name, counts
        for finding in everything if verbose else ():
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
    parser = argparse.ArgumentParser()
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--python", type=os.path.abspath)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(REFLECT_HOME=f"{scratch}/home", REFLECT_MODEL="", REFLECT_PROVIDER="openai")
        print_sharpness("Everyday bugs", Folder(Path(scratch, "everyday")), bugs_in("everyday_bugs.toml"))
        if options.python:
            folder, bugs = Folder(Path(scratch, "applications")), bugs_in("application_bugs.toml")
            print_sharpness("Bugs of applications", folder, bugs, "--python", options.python)
        print(
            f"{'Package':<16}{'Lines':>8}{'Findings':>10}{'per 1,000':>11}{'With --all':>12}{'per 1,000':>11}"
        )
        for name, n in quietness(scratch, options.verbose):
            rates = [f"{1000 * n[key] / n['lines']:>11.2f}" for key in ("shown", "everything")]
            print(f"{name:<16}{n['lines']:>8,}{n['shown']:>10}{rates[0]}{n['everything']:>12}{rates[1]}")


if __name__ == "__main__":
    main()
