"""Noise on changes: the last commits of each clone, each reviewed against its parent, with no model.

python -m tests.benchmarks.replay CLONES [--commits 25] [--language go] [--options=--run] [--save FILE] [--verbose]

CLONES is a folder of git clones with nothing uncommitted, each with its dependencies installed in it (`.venv`,
`node_modules`). Each commit is checked out in place, and the clone is put back at the end.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter, defaultdict
from pathlib import Path

from reflect_lsp.settings import KNOWN
from tests.support.projects import COMMAND, Folder

LABELS = Path(__file__).with_name("replay_labels.toml")
CODE = ("python", "typescript", "go", "html")


def last_commits(clone, count, language):
    """Pairs of parent and commit. A merge, or a commit that touches no source, would only dilute the figures."""
    chosen = [
        known for known in KNOWN if known.name == language or (language == "all" and known.name in CODE)
    ]
    sources = [f"*{suffix}" for known in chosen for suffix in known.suffixes]
    log = clone.git("log", "--no-merges", "--min-parents=1", f"-{count}", "--format=%P %H", "--", *sources)
    return [line.split() for line in log.splitlines()]


def listed_commits(clone, file):
    cases = map(json.loads, file.read_text().splitlines())
    return [(case["base"], case["head"]) for case in cases if case["repo"].split("/")[-1] == clone.root.name]


def replayed(clone, pairs, options):
    if clone.git("status", "--porcelain"):
        sys.exit(f"{clone.root} has uncommitted changes")
    start = clone.git("branch", "--show-current").strip() or clone.git("rev-parse", "HEAD").strip()
    try:
        for base, head in pairs:
            clone.git("checkout", "--quiet", "--detach", head)
            review = [*options.command, "review", "--diff", base, "--format", "json", *options.options]
            review += ["--languages", options.language] if options.language != "all" else []
            done = subprocess.run(review, cwd=clone.root, capture_output=True, text=True, check=False)
            report = json.loads(done.stdout) if done.stdout else {"findings": [], "failures": [done.stderr]}
            yield {
                "repo": clone.root.name,
                "base": base,
                "head": head,
                "exit": done.returncode,
                "findings": report["findings"],
                "failures": report["failures"],
                "ran": report.get("ran"),
                "notes": report.get("notes"),
                "unchecked": [note for note in report.get("notes", ()) if "not type-checked" in note.lower()],
            }
    finally:
        clone.git("checkout", "--quiet", start)


def measure(options):
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(REFLECT_HOME=home, REFLECT_MODEL="", REFLECT_PROVIDER="openai")
        for path in sorted(options.clones.glob("*/.git")):
            clone = Folder(path.parent)
            pairs = (
                listed_commits(clone, options.listed)
                if options.listed
                else last_commits(clone, options.commits, options.language)
            )
            if options.together and pairs:
                pairs = [(pairs[-1][0], pairs[0][1])]
            for result in replayed(clone, pairs, options):
                if options.save:
                    with options.save.open("a") as file:
                        print(json.dumps(result), file=file)
                yield result


def place(result, finding):
    return f"{result['repo']} {result['head'][:8]} {finding['path']} {finding['rule']}"


def counted(results, true, verbose):
    """By project and by rule. A finding is false unless it is labelled true."""
    projects, rules = defaultdict(Counter), defaultdict(Counter)
    for result in results:
        grave = [finding for finding in result["findings"] if finding["severity"] != "minor"]
        false = [finding for finding in grave if place(result, finding) not in true]
        projects[result["repo"]].update(
            {
                "Commits": 1,
                "Failed": result["exit"] > 1,
                "Part unchecked": bool(result.get("unchecked")),
                "Ran tests": bool(result.get("ran") and result["ran"]["tests"]),
                "Red": bool(grave),
                "Wrongly red": bool(grave) and len(false) == len(grave),
                "Major": len(grave),
                "False major": len(false),
                "Minor": len(result["findings"]) - len(grave),
            }
        )
        for finding in result["findings"]:
            is_grave = finding in grave
            rules[finding["rule"]].update(
                {"Major": is_grave, "False major": finding in false, "Minor": not is_grave}
            )
            if verbose:
                line = finding["range"]["start"]["line"]
                print(place(result, finding), f"line {line}", finding["severity"], finding["message"][:160])
    return projects, rules


def print_table(title, rows):
    total = Counter()
    for counts in rows.values():
        total.update(counts)
    print(f"\n{title:<30}" + "".join(f"{column:>15}" for column in total))
    for name, counts in [*sorted(rows.items()), ("All", total)]:
        print(f"{name:<30}" + "".join(f"{counts[column]:>15d}" for column in total))
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clones", type=Path, help="a folder of clones, or a file that --save wrote")
    parser.add_argument("--commits", type=int, default=25, help="how many of each clone")
    parser.add_argument("--language", choices=["all", *(known.name for known in KNOWN)], default="python")
    parser.add_argument("--options", type=shlex.split, default=[], help="more options for each review")
    parser.add_argument("--together", action="store_true", help="review them as one change, which is quick")
    parser.add_argument("--listed", type=Path, help="replay these: JSON lines with repo, base and head")
    parser.add_argument("--command", type=shlex.split, default=COMMAND, help="another build to measure")
    parser.add_argument("--labels", type=Path, default=LABELS, help="the major findings that are true")
    parser.add_argument("--save", type=Path, help="append each commit's findings to this file")
    parser.add_argument("--verbose", action="store_true", help="print each finding, as labels name it")
    options = parser.parse_args()
    if options.clones.is_file():
        results = [json.loads(line) for line in options.clones.read_text().splitlines()]
    else:
        results = list(measure(options))
    if not results:
        parser.error(f"{options.clones} holds no commits to replay")
    true = tomllib.loads(options.labels.read_text())["true"]
    projects, rules = counted(results, true, options.verbose)
    print_table("Rule", rules)
    total = print_table("Project", projects)
    commits = total["Commits"]
    print(
        f"\nWrongly red: {total['Wrongly red'] / commits:.1%}. Minor a commit: {total['Minor'] / commits:.2f}"
    )


if __name__ == "__main__":
    main()
