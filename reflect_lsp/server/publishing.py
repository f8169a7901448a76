"""Sending the diagnostics of any file, and the status of an open one."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

from lsprotocol import types

from reflect_lsp.app.project import Project
from reflect_lsp.findings import Finding, Usage
from reflect_lsp.server.diagnostics import diagnostic, is_left_to
from reflect_lsp.server.documents import Document, Documents, uri_at
from reflect_lsp.server.editor import Editor
from reflect_lsp.server.results import Results, Subject
from reflect_lsp.server.workspace import Workspace


@dataclass
class _Sent:
    """What an open document's status says of its project, and what was last sent for it."""

    model: str | None = None
    run: bool = False
    today: Usage = field(default_factory=Usage)
    evidence_only: tuple[str, ...] = ()
    status: dict[str, object] | None = None
    parts: set[str] = field(default_factory=set)
    """The file or the cells in which diagnostics are shown."""


class Publisher:
    def __init__(self, editor: Editor, documents: Documents, workspace: Workspace, results: Results) -> None:
        self.on_published: Callable[[], None] = lambda: None
        self._editor, self._documents, self._workspace, self._results = editor, documents, workspace, results
        self._sent: WeakKeyDictionary[Document, _Sent] = WeakKeyDictionary()
        results.on_changed = self._follow

    def note_setup(self, document: Document, project: Project) -> None:
        settings, sent = project.settings, self._sent.setdefault(document, _Sent())
        sent.model, sent.today = (
            (settings.model, project.ledger.today()) if project.has_model else (None, Usage())
        )
        sent.run, sent.evidence_only = settings.run, settings.evidence_only

    def file_at(self, path: Path) -> Document:
        """The open document, or else the saved file."""
        return self._documents.at(path) or Document.saved_at(
            path, self._workspace.uri_of(path), self._editor.encoding
        )

    def visible(self, document: Document) -> list[Finding]:
        tools = self._sent.get(document, _Sent()).evidence_only
        return [finding for finding in self._results.lying_in(document) if not is_left_to(tools, finding)]

    def publish(self, document: Document, always: bool = True) -> None:
        found: dict[str, list[Finding]] = defaultdict(list)
        for finding in self.visible(document):
            found[uri_at(finding.snapshot, finding.span.start, document.uri)].append(finding)
        sent = self._sent.get(document, _Sent())
        versions = {part.uri: part.version for part in document.parts} if document.is_open else {}
        before, sent.parts = sent.parts, set(found)
        for uri in sorted(before | sent.parts | ({document.uri} if always else set())):
            diagnostics = [diagnostic(finding, uri, self._editor.encoding) for finding in found[uri]]
            self._editor.server.text_document_publish_diagnostics(
                types.PublishDiagnosticsParams(uri, diagnostics, versions.get(uri))
            )
        self.status(document)
        if before or sent.parts or always:
            self.on_published()

    def publish_files(self, paths: Iterable[Path | None]) -> None:
        for path in filter(None, paths):
            self.publish(self.file_at(path))

    def status(self, document: Document, again: bool = False) -> None:
        """Sends it when it differs from the last one. Call this after anything that may bear on it."""
        sent = self._sent.get(document)
        if sent is None or not document.is_open:
            return
        own, others = len(self.visible(document)), len(self._results.elsewhere(document))
        state, detail = self._results.state_of(document, own + others)
        status: dict[str, object] = {
            "uri": document.uri,
            "state": state,
            "findings": own,
            "elsewhere": others,
            "detail": detail,
            "model": sent.model,
            "run": sent.run,
            "ran": "" if state in ("reviewing", "stale") else self._results.of(document.uri).ran,
            "today": {"tokens": sent.today.tokens, "cost": sent.today.cost},
        }
        if again or status != sent.status:
            sent.status = status
            self._editor.status(status)
            self.on_published()

    def refuse(self, uri: str, why: str) -> None:
        status = {"uri": uri, "state": "skipped", "findings": 0, "elsewhere": 0, "detail": why}
        self._editor.status(status | {"run": False, "today": {"tokens": 0, "cost": 0}})

    def _follow(self, subject: Subject, paths: set[Path | None]) -> None:
        document = self._documents.get(subject) if isinstance(subject, str) else None
        self.publish_files(paths - {document.path} if document else paths)
        if document:
            self.publish(document)
