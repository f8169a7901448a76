"""The versions that a refine goes through, and how they are scored."""

import posixpath
from dataclasses import dataclass, field
from os.path import relpath
from pathlib import Path
from typing import Literal

from reflect_lsp.findings import Failure, Finding, Fix, Usage
from reflect_lsp.fix.fixer import Contents, contents_of, patch_of
from reflect_lsp.text.diffing import minimal_edits
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span

StopReason = Literal[
    "approved",
    "nothing_to_do",
    "max_rounds",
    "stalled",
    "budget_exceeded",
    "timeout",
    "refused",
    "cancelled",
    "model_error",
]

_WEIGHTS = {"critical": 40, "major": 20, "minor": 5}


def grown(snapshot: Snapshot, selection: Span | None) -> Span:
    """What to refine: whole statements on whole lines, the function at a cursor, or the file."""
    if selection is None:
        return snapshot.span
    if selection.start == selection.end:
        unit = snapshot.unit_at(selection.start)
        statement = snapshot.syntax.statement_at(snapshot.stripped(snapshot.lines.whole(selection)).start)
        if unit.kind == "function":
            return unit.span
        selection = statement.span if statement else snapshot.lines.whole(selection)
    code = snapshot.stripped(selection)
    return snapshot.lines.whole(snapshot.syntax.statements_over(code) if code.start < code.end else selection)


@dataclass(frozen=True, eq=False)
class ScoredVersion:
    snapshot: Snapshot
    selection: Span
    findings: tuple[Finding, ...] = ()
    resolved: int = 0
    """How many of the original's findings are gone."""
    fixes: tuple[tuple[Finding, Fix], ...] = ()
    """What led here from the original, in order."""

    @property
    def others(self) -> list[Snapshot]:
        """The other files that its fixes edit, as they are after them."""
        latest = {file.before.path: file.after for _, fix in self.fixes for file in fix.patch.files[1:]}
        return list(latest.values())

    @property
    def contents(self) -> Contents:
        return contents_of([self.snapshot, *self.others])

    @property
    def score(self) -> float:
        lost = sum(
            _WEIGHTS[f.severity] * f.confidence / (2 if f.grounding == "unverified" else 1)
            for f in self.findings
        )
        return max(0.0, round(100 - lost, 2))

    @property
    def rank(self) -> tuple[float, int]:
        return self.score, self.resolved


@dataclass
class Round:
    number: int
    found: int
    changed: list[str] = field(default_factory=list)
    declined: list[str] = field(default_factory=list)
    score: float = 0.0
    """Of the best version when the round ended."""


@dataclass(frozen=True)
class Refinement:
    """The best version that a refine reached, and why it stopped."""

    original: ScoredVersion
    best: ScoredVersion
    stop_reason: StopReason
    rounds: tuple[Round, ...]
    usage: Usage
    name: str
    """The file's name in the diff."""
    failures: tuple[Failure, ...] = ()
    notes: tuple[str, ...] = ()
    written: bool = False

    @property
    def changed(self) -> bool:
        return self.best.contents != self.original.contents

    @property
    def patch(self) -> Patch:
        """The edits in every file, this one first."""
        return patch_of(self.best.fixes)

    @property
    def text(self) -> str:
        """Of this file alone, like `edits`."""
        return self.best.snapshot.file_text

    @property
    def diff(self) -> str:
        """Of every file."""
        return "".join(file.diff(self._name_of(file.before)) for file in self.patch.files)

    def _name_of(self, file: Snapshot) -> str:
        own = self.original.snapshot.path
        if own is None or file.path is None or file.path == own:
            return self.name
        way = Path(relpath(file.path, own.parent)).as_posix()
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.name), way))

    @property
    def remaining(self) -> tuple[Finding, ...]:
        return self.best.findings

    @property
    def edits(self) -> tuple[Edit, ...]:
        return minimal_edits(self.original.snapshot.data, self.best.snapshot.data)
