"""Stores all results. Diagnostics, the status and a branch's list are all worked out from it.

A finding is kept with the text that it was made for, and is placed in a file's present text only when it is shown.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from reflect_lsp.critique.earlier_findings import is_part_of
from reflect_lsp.findings import Finding
from reflect_lsp.server.documents import Document
from reflect_lsp.settings import Settings
from reflect_lsp.text import Snapshot

State = Literal["reviewing", "clean", "findings", "partial", "failed", "stale", "skipped"]
Subject = str | Path
"""A review is of a document, named by its URI, or of the branch of a folder."""


@dataclass(frozen=True)
class Result:
    """A result holds what the critics last said of a subject, and the texts that this rests on."""

    findings: tuple[Finding, ...] = ()
    """They may lie in any file."""
    text: Snapshot | None = None
    """The document's last review judged this text."""
    outside_changes: int = 0
    """Other files had changed this often when that review began."""
    failures: Mapping[str, str] = field(default_factory=dict)
    """Maps each critic that failed on this text to the reason."""
    gaps: tuple[str, ...] = ()
    """Each says what has yet to look at this text."""
    has_run: bool = False
    """Its tests have run, on these very files."""
    ran: str = ""
    """Says how many tests ran, in words."""
    skipped: str = ""
    """Says why no critic looked."""
    settings: Settings | None = None
    has_leads: bool = False
    """Some findings are hidden until code near them changes."""

    def is_of(self, snapshot: Snapshot) -> bool:
        return self.text is not None and self.text.data == snapshot.data

    def knows_other_files(self, document: Document) -> bool:
        return self.text is not None and self.outside_changes == document.outside_changes


class Results:
    def __init__(self, on_changed: Callable[[Subject, set[Path | None]], None]) -> None:
        self._on_changed = on_changed
        self._results: dict[Subject, Result] = {}

    def of(self, subject: Subject) -> Result:
        return self._results.get(subject, Result())

    def put(self, subject: Subject, result: Result) -> None:
        old = self._results.pop(subject, Result())
        if result != Result():
            self._results[subject] = result
        changed = (*old.findings, *result.findings) if old.findings != result.findings else ()
        self._on_changed(subject, {finding.path for finding in changed})

    def record(
        self, subject: Subject, made: Iterable[Finding], stands: Callable[[Finding], bool], ran: bool = False
    ) -> None:
        """A review's findings replace the earlier ones, apart from those whose critic has yet to look again.

        Unless the review `ran` code, a claim that comes back with no proof keeps the one that it had.
        """
        found = {finding.id: finding for finding in made}
        for old in self.of(subject).findings:
            new = found.get(old.id)
            is_bare = new and old.grounding == "reproduced" != new.grounding and not ran
            if is_bare or (new is None and stands(old)):
                found = {key: other for key, other in found.items() if not is_part_of(other, old)}
                found[old.id] = old
        self.put(subject, replace(self.of(subject), findings=tuple(found.values())))

    def rewrite(self, finding_id: str, new: Finding | None) -> dict[Subject, Finding]:
        """Replaces or drops a finding in every result that has it, and returns what those had."""
        had = {s: f for s, result in self._results.items() for f in result.findings if f.id == finding_id}
        for subject, old in had.items():
            findings = (new if finding is old else finding for finding in self.of(subject).findings)
            self.put(subject, replace(self.of(subject), findings=tuple(filter(None, findings))))
        return had

    def paths(self) -> set[Path]:
        """Returns the files in which there is a finding."""
        return {f.path for result in self._results.values() for f in result.findings if f.path}

    def elsewhere(self, document: Document) -> list[Finding]:
        """Returns what a document's review found in other files."""
        return [finding for finding in self.of(document.uri).findings if finding.path != document.path]

    def lying_in(self, document: Document, everything: bool = False) -> list[Finding]:
        """Returns all reviews' findings in a document's present text. A fault that two reviews found is given once."""
        own, path = self.of(document.uri), document.path
        others = [r for r in self._results.values() if path and r is not own]
        made = [f for f in own.findings if f.path == path] if document.is_open else []
        theirs = [finding for result in others for finding in result.findings if finding.path == path]
        if document.is_open and own.knows_other_files(document) and not (own.skipped or everything):
            # Its own review has seen newer text, and would have made these too.
            theirs = [f for f in theirs if f.method != "analysis" or f.lead or f.engine in own.failures]
        found = document.placed(made)
        for other in document.placed(theirs):
            twin = next((f for f in found if _is_same_fault(f, other)), None)
            if twin is None or (everything and twin.id != other.id):
                found.append(other)
            elif other.grounding == "reproduced" != twin.grounding:
                found[found.index(twin)] = other
        return found

    def state_and_reason(self, document: Document, findings: int) -> tuple[State, str]:
        result = self.of(document.uri)
        if document.review:
            return "reviewing", ""
        if result.skipped and not findings:
            return "skipped", result.skipped
        if not result.is_of(document.snapshot):
            return "stale", "it was edited since its review"
        if result.failures:
            return "failed", "; ".join(result.failures.values())
        if result.gaps:
            return "partial", "; ".join(result.gaps)
        if findings:
            return "findings", ""
        if not result.knows_other_files(document):
            return "stale", "another file changed since its review"
        return "clean", ""


def _is_same_fault(one: Finding, other: Finding) -> bool:
    return one.id == other.id or (one.rule == other.rule and one.span.overlaps(other.span))
