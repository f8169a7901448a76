"""Do real notebooks come through `--fix` with only the fixed lines changed, and what is found in them as they are?

    python -m tests.benchmarks.notebooks FOLDER [EACH]

FOLDER holds one clone for each author. It is not changed. Every notebook is reviewed as it is. Then EACH (4) of
every clone, evenly spaced by name, get a forgotten `raise` in a copy, and are fixed.
"""

import difflib
import json
import re
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import reflect_lsp
from reflect_lsp.app.languages import LANGUAGES
from reflect_lsp.text import Snapshot, UnreadableError

SETTINGS = {"model": "", "languages": ["notebook"]}
FAULT = 'def planted(age):\n    if age < 0:\n        ValueError("é < 0")\n'


def as_they_are(clone: Path) -> None:
    report = reflect_lsp.review(clone, settings=SETTINGS)
    grave = [finding for finding in report.findings if finding.at_least("major")]
    print(
        f"{clone.name}: {report.files} notebooks, {len(report.failures)} failures, {len(grave)} major or critical"
    )
    print(f"  all findings: {dict(Counter(finding.rule for finding in report.findings))}")
    for failure in report.failures:
        print(f"  {failure.path and failure.path.name} {failure.message}")
    for finding in grave:
        line = finding.snapshot.lines.text(finding.line - 1).strip()
        print(f"  {finding.position.in_file(finding.path.name)}: {finding.message[:90]} | {line[:80]}")


def plant(path: Path) -> bool:
    """In front of the last cell that starts with an assignment or an import. The product's writer has no part in it."""
    text = path.read_bytes().decode()
    starts = list(re.finditer(r'"source": \[(\s*)(?="(?:\w+ = |import \w|from \w+ import))', text))
    if not starts:
        return False
    lines = "".join(json.dumps(line) + "," + starts[-1][1] for line in FAULT.splitlines(keepends=True))
    path.write_bytes((text[: starts[-1].end()] + lines + text[starts[-1].end() :]).encode())
    return True


def comes_through(path: Path) -> bool:
    """The file's changed lines are exactly the changed lines of its code, and all but the code is as it was."""
    before = path.read_bytes().decode()
    fixed = reflect_lsp.review(path, fix=True, settings=SETTINGS).fixed
    after = path.read_bytes().decode()
    (old_code, old_rest), (new_code, new_rest) = taken_apart(before), taken_apart(after)
    written = [
        line[0] + json.loads(line[1:].strip().rstrip(",")).rstrip("\n") for line in changed(before, after)
    ]
    is_intact = old_rest == new_rest and sorted(written) == sorted(changed(old_code, new_code))
    is_fixed = 'raise ValueError("é < 0")' in new_code
    print(f"  {path.name}: {len(fixed)} fixed, {len(written)} lines in the diff, intact: {is_intact}")
    return is_intact and is_fixed


def taken_apart(text: str) -> tuple[str, object]:
    document = json.loads(text)
    code = ["".join(cell.pop("source")) for cell in document["cells"] if cell["cell_type"] == "code"]
    return "\n".join(code), document


def changed(before: str, after: str) -> list[str]:
    diff = difflib.unified_diff(before.split("\n"), after.split("\n"), n=0, lineterm="")
    return [line for line in list(diff)[2:] if line[0] in "+-"]


def is_readable(path: Path) -> bool:
    try:
        return bool(Snapshot.from_bytes(path.read_bytes(), LANGUAGES["notebook"].grammar).cells)
    except UnreadableError:
        return False


def main(folder: Path, each: int) -> None:
    results = []
    for clone in sorted(filter(Path.is_dir, folder.iterdir())):
        as_they_are(clone)
        paths = list(filter(is_readable, sorted(clone.rglob("*.ipynb"))))
        with tempfile.TemporaryDirectory() as scratch:
            copies = [
                Path(shutil.copy(path, scratch)) for path in paths[:: max(1, len(paths) // each)][:each]
            ]
            results += [comes_through(copy) for copy in copies if plant(copy)]
    print(f"{sum(results)} of {len(results)} came through --fix with only the fixed lines changed")
    sys.exit(not (results and all(results)))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if len(sys.argv) > 2 else 4)
