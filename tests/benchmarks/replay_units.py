"""Splits every source file of some clones into units, and checks what the rest of the product relies on.

python -m tests.benchmarks.replay_units CLONE...
"""

import sys
import time
from collections import Counter
from pathlib import Path

from reflect_lsp.app.languages import LANGUAGES
from reflect_lsp.repo.file_kinds import why_never_read
from reflect_lsp.settings import known_for
from reflect_lsp.text import Snapshot, UnreadableError
from tests.support.projects import Folder


def faults_of(snapshot):
    """Each line of code is in exactly one unit, and every question about a unit has an answer."""
    syntax = snapshot.syntax
    owners = Counter(row for unit in snapshot.units for row in snapshot.rows_of(unit))
    rows = [row for row in range(len(snapshot.lines)) if snapshot.lines.text(row).strip()]
    yield from (f"line {row + 1} is in {owners[row]} units" for row in rows if owners[row] != 1)
    for unit in snapshot.units[1:]:
        syntax.uses(unit)
        if snapshot.unit_at(unit.span.start) != unit:
            yield f"{unit.symbol} is not found at its own start"
        is_definition = unit.kind in ("function", "class")
        if is_definition and not unit.span.contains(snapshot.head_at(snapshot.stripped(unit.span))):
            yield f"the head of {unit.symbol} lies outside it"
    yield from ("a statement has no tokens" for s in syntax.statements_in(snapshot.span) if not s.tokens)
    syntax.module_statements()
    syntax.module_names()


def main():
    faults = 0
    for clone in map(Folder, sys.argv[1:]):
        counts, start = Counter(), time.process_time()
        for path in (clone.root / name for name in clone.git("ls-files", "-z").split("\0")):
            known = known_for(Path(path))
            if why_never_read(path) or known.name in ("python", "notebook") or not path.is_file():
                continue
            try:
                snapshot = Snapshot.from_bytes(path.read_bytes(), LANGUAGES[known.name].grammar, path)
            except UnreadableError:
                counts["unreadable"] += 1
                continue
            for fault in faults_of(snapshot):
                faults += 1
                print(f"{path}: {fault}")
            counts.update(files=1, lines=len(snapshot.lines), units=len(snapshot.units))
            counts["not understood by the grammar"] += snapshot.syntax.has_error()
        figures = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        print(f"{clone.root.name}: {figures}; {time.process_time() - start:.1f} s")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
