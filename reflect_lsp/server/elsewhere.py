"""Findings that a review makes in other files than its own, open or closed."""

from collections.abc import Callable, Iterable
from pathlib import Path

from reflect_lsp.findings import Finding
from reflect_lsp.review.moving import moved_finding
from reflect_lsp.text.diffing import minimal_edits
from reflect_lsp.text.snapshot import Snapshot

Origin = Path | str
"""The file whose review made them, or a name for another kind of review."""


class Elsewhere:
    """They lie in the text on disk."""

    def __init__(self) -> None:
        self.on_changed: Callable[[set[Path]], None] = lambda paths: None
        self._by_origin: dict[Origin, list[Finding]] = {}

    def made_by(self, origin: Origin) -> list[Finding]:
        return self._by_origin.get(origin, [])

    def lying_in(self, path: Path | None) -> list[Finding]:
        """A fault that two reviews found is given once."""
        found = (finding for some in self._by_origin.values() for finding in some if finding.path == path)
        return list({finding.id: finding for finding in found}.values())

    def replace(self, origin: Origin, findings: Iterable[Finding]) -> None:
        old, new = self._by_origin.pop(origin, []), list(findings)
        if new:
            self._by_origin[origin] = new
        if old != new:
            self.on_changed({finding.path for finding in (*old, *new) if finding.path})

    def drop(self, is_gone: Callable[[Finding], bool]) -> None:
        for origin, findings in list(self._by_origin.items()):
            self.replace(origin, [finding for finding in findings if not is_gone(finding)])

    def follow(self, path: Path, saved: Snapshot | None) -> None:
        """After a file changed on disk. None is for one that is gone."""
        for origin, findings in list(self._by_origin.items()):
            carried = (_carried(finding, saved) if finding.path == path else finding for finding in findings)
            self.replace(origin, filter(None, carried))


def is_found_again(finding: Finding) -> bool:
    """True for a finding that any review of its own file makes too."""
    return finding.method == "analysis" and not finding.lead


def _carried(finding: Finding, saved: Snapshot | None) -> Finding | None:
    if saved is None:
        return None
    if saved.data == finding.snapshot.data:
        return finding
    moved = moved_finding(finding, minimal_edits(finding.snapshot.data, saved.data), saved)
    unit = finding.snapshot.unit_at(finding.span.start)
    # An edit anywhere in its unit may have mended it, and one of an import may have mended a tool's.
    if moved is None or is_found_again(finding) or saved.unit_at(moved.span.start).identity != unit.identity:
        return None
    return moved
