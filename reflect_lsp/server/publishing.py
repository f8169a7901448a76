"""Telling the editor what a review found, and what it could not do."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from lsprotocol import types

from reflect_lsp.app.project import Project
from reflect_lsp.findings import Failure, Finding, Report
from reflect_lsp.report.sentences import counted
from reflect_lsp.server.diagnostics import diagnostic, visible
from reflect_lsp.server.documents import Document
from reflect_lsp.server.editor import Editor


class Publisher:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._evidence_only: WeakKeyDictionary[Document, tuple[str, ...]] = WeakKeyDictionary()
        self._statuses: WeakKeyDictionary[Document, dict[str, object]] = WeakKeyDictionary()

    def visible(self, document: Document) -> list[Finding]:
        return visible(document, self._evidence_only.get(document, ())) if document.is_open else []

    def publish(self, document: Document, project: Project | None = None) -> None:
        if project:
            self._evidence_only[document] = project.settings.evidence_only
        found = [diagnostic(document, finding) for finding in self.visible(document)]
        version = document.version if document.is_open else None
        self._editor.server.text_document_publish_diagnostics(
            types.PublishDiagnosticsParams(document.uri, found, version)
        )
        status = self._statuses.get(document)
        if status and document.is_open and status["findings"] != len(found):
            # The last finding may have gone because its text was edited. That is not a clean review.
            state = "stale" if status["state"] == "findings" and not found else status["state"]
            self._send(document, {**status, "findings": len(found), "state": state})

    def status(self, document: Document, project: Project, state: str, detail: str = "") -> None:
        today = project.ledger.today() if project.has_model else None
        status: dict[str, object] = {
            "uri": document.uri,
            "state": state,
            "findings": len(self.visible(document)),
            "detail": detail,
            "model": project.settings.model if project.has_model else None,
            "run": project.settings.run,
            "today": {"tokens": today.tokens if today else 0, "cost": today.cost if today else 0},
        }
        self._send(document, status)

    def conclude(self, document: Document, project: Project, report: Report, asked: bool) -> None:
        # Running out of a save's budget is by design: the next save goes on.
        deferred = [f for f in report.failures if f.kind == "budget" and not asked]
        failures = [failure for failure in report.failures if failure not in deferred]
        self.tell(project, failures, report, asked)
        left = sum(len(failure.symbols) for failure in deferred)
        if failures:
            self.status(document, project, "failed", _sentence(failures[0], project))
        elif deferred:
            self.status(
                document,
                project,
                "partial",
                f"{counted(left, 'unit')} left for the next save (`save-tokens`)",
            )
        elif report.unasked and not self.visible(document):
            self.status(
                document, project, "partial", f"the model has yet to see {counted(report.unasked, 'unit')}"
            )
        else:
            self.status(document, project, "findings" if self.visible(document) else "clean")

    def tell(self, project: Project, failures: Sequence[Failure], report: Report, asked: bool) -> None:
        """Each problem is said once, until it goes away, unless the user `asked` for this review."""
        for failure in failures:
            self._editor.log(sentence := _sentence(failure, project))
            # An endpoint words the same trouble anew each time, so only its kind counts.
            trouble = failure.message if failure.kind == "usage" else failure.kind
            if self._editor.is_news(_topic(failure.critic, project), trouble) or asked:
                self._editor.warn(sentence + "; the tools go on" * (failure.kind == "daily-cap"))
        failed = {_topic(failure.critic, project) for failure in failures}
        worked = ["settings", "ruff", "ty", "reader", *["model"] * bool(report.usage.units_reviewed)]
        for topic in {_topic(critic, project) for critic in worked} - failed:
            self._editor.settle(topic)
        for note in report.notes:
            if self._editor.is_news((project.root, "notes"), note):
                self._editor.say(note)

    def _send(self, document: Document, status: dict[str, object]) -> None:
        self._statuses[document] = status
        self._editor.status(status)


def _topic(critic: str, project: Project) -> tuple[object, str]:
    return project.root, "model" if critic in ("correctness", "second-opinion") else critic


def _sentence(failure: Failure, project: Project) -> str:
    name = project.relative(failure.path) if failure.path else ""
    if failure.critic in ("settings", "reader"):
        return ": ".join(filter(None, [name, failure.message]))
    return f"the review of {name or 'this buffer'} is incomplete: {failure.critic}: {failure.message}"
