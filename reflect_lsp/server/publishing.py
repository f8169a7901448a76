"""Sending the diagnostics of any file, and the status of an open one."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

from lsprotocol import types

from reflect_lsp.app.project import Project
from reflect_lsp.findings import Finding, Usage
from reflect_lsp.server.diagnostics import diagnostic, is_left_to
from reflect_lsp.server.documents import Document, Documents, uri_at
from reflect_lsp.server.editor import Editor
from reflect_lsp.server.elsewhere import Elsewhere, is_found_again
from reflect_lsp.server.verdicts import State, state_of
from reflect_lsp.server.workspace import Workspace


@dataclass(frozen=True)
class _Setup:
    """What a status says of the project."""

    model: str | None = None
    run: bool = False
    today: Usage = field(default_factory=Usage)
    evidence_only: tuple[str, ...] = ()


class Publisher:
    def __init__(self, editor: Editor, documents: Documents, workspace: Workspace) -> None:
        self.elsewhere = Elsewhere()
        self.elsewhere.on_changed = self.publish_files
        self._editor = editor
        self._documents = documents
        self._workspace = workspace
        self._setups: WeakKeyDictionary[Document, _Setup] = WeakKeyDictionary()
        self._statuses: WeakKeyDictionary[Document, dict[str, object]] = WeakKeyDictionary()
        self._cells: WeakKeyDictionary[Document, set[str]] = WeakKeyDictionary()
        """The cells in which diagnostics are shown."""

    def note_setup(self, document: Document, project: Project) -> None:
        settings = project.settings
        model, today = (settings.model, project.ledger.today()) if project.has_model else (None, Usage())
        self._setups[document] = _Setup(model, settings.run, today, settings.evidence_only)

    def findings(self, document: Document) -> list[Finding]:
        """Its own, and those that other reviews made in it."""
        found = list(document.findings)
        for other in self.elsewhere.lying_in(document.path):
            if is_found_again(other) and document.knows_its_surroundings:
                continue
            for moved in document.current([other], other.snapshot):
                if not any(_is_same_fault(moved, own) for own in found):
                    found.append(moved)
        return found

    def visible(self, document: Document) -> list[Finding]:
        tools = self._setups.get(document, _Setup()).evidence_only
        return [finding for finding in self.findings(document) if not is_left_to(tools, finding)]

    def publish(self, document: Document) -> None:
        found: dict[str, list[Finding]] = defaultdict(list)
        for finding in self.visible(document) if document.is_open else ():
            found[uri_at(finding.snapshot, finding.span.start, document.uri)].append(finding)
        versions = {part.uri: part.version for part in document.parts} if document.is_open else {}
        shown_before, self._cells[document] = self._cells.get(document, set()), found.keys() - {document.uri}
        for uri in sorted(shown_before | self._cells[document]):
            self._send(uri, found[uri], versions.get(uri))
        own = found[document.uri] if document.is_open else self.elsewhere.lying_in(document.path)
        self._send(document.uri, own, versions.get(document.uri))
        self.status(document)

    def publish_files(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if document := self._documents.at(path):
                self.publish(document)
            else:
                self._send(self._workspace.uri_of(path), self.elsewhere.lying_in(path))
        for document in self._documents.all():
            self.status(document)

    def status(self, document: Document, again: bool = False) -> None:
        """Sends it when it differs from the last one. Call this after anything that may bear on it."""
        setup = self._setups.get(document)
        if setup is None or not document.is_open:
            return
        own, others = len(self.visible(document)), len(self.elsewhere.made_by(document.origin))
        state: tuple[State, str] = ("reviewing", "")
        if not document.is_under_review:
            state = state_of(document.verdict, document.snapshot, document.surroundings, own + others)
        status: dict[str, object] = {
            "uri": document.uri,
            "state": state[0],
            "findings": own,
            "elsewhere": others,
            "detail": state[1],
            "model": setup.model,
            "run": setup.run,
            "ran": document.verdict.ran
            if document.verdict and state[0] not in ("reviewing", "stale")
            else "",
            "today": {"tokens": setup.today.tokens, "cost": setup.today.cost},
        }
        if again or status != self._statuses.get(document):
            self._statuses[document] = status
            self._editor.status(status)

    def refuse(self, uri: str, why: str) -> None:
        status = {"uri": uri, "state": "skipped", "findings": 0, "elsewhere": 0, "detail": why}
        self._editor.status(status | {"run": False, "today": {"tokens": 0, "cost": 0}})

    def _send(self, uri: str, findings: Iterable[Finding], version: int | None = None) -> None:
        found = [diagnostic(finding, uri, self._editor.encoding) for finding in findings]
        self._editor.server.text_document_publish_diagnostics(
            types.PublishDiagnosticsParams(uri, found, version)
        )


def _is_same_fault(one: Finding, other: Finding) -> bool:
    return one.id == other.id or (one.rule == other.rule and one.span.overlaps(other.span))
