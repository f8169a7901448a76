"""Dismissing a finding in the editor, and taking that back."""

from dataclasses import asdict

from reflect_lsp.findings import Finding
from reflect_lsp.review.dismissing import Shown, dismiss, undo
from reflect_lsp.server.documents import Document
from reflect_lsp.server.editor import Editor, RefusedError
from reflect_lsp.server.publishing import Publisher
from reflect_lsp.server.reviews import Reviews
from reflect_lsp.server.tasks import Tasks
from reflect_lsp.server.workspace import Workspace
from reflect_lsp.store.dismissals import FILE
from reflect_lsp.store.writing import WriteError


class Dismissals:
    def __init__(
        self, editor: Editor, workspace: Workspace, publisher: Publisher, reviews: Reviews, tasks: Tasks
    ) -> None:
        self._editor, self._workspace, self._publisher = editor, workspace, publisher
        self._reviews, self._tasks = reviews, tasks
        self._dismissed: dict[str, Finding] = {}
        """By id, those since the server started. The file holds neither their words nor their order."""

    async def dismiss(self, document: Document, finding: Finding, reason: str) -> None:
        """Raises RefusedError."""
        if document.path is None:
            raise RefusedError("save the file first: a dismissal is kept under its path")
        async with self._workspace.project_of(document) as project:
            try:
                context = await project.context()
                dismiss(context, Shown.of(context, finding), reason)
            except WriteError as error:
                raise RefusedError(f"{FILE} {error}") from None
        self._dismissed[finding.id] = finding
        document.drop(finding.id)
        self._publisher.elsewhere.drop(lambda other: other.id == finding.id)
        self._publisher.publish(document)
        self._tasks.start(None, f"offer to restore {finding.id}", self._offer_undo(document, finding))

    async def listed(self, document: Document) -> list[dict[str, str]]:
        """Those of the document's project: the latest first, then those of its file."""
        async with self._workspace.project_of(document) as project:
            entries, name = (
                project.dismissed.entries,
                project.relative(document.path) if document.path else "",
            )
        order = {finding_id: place for place, finding_id in enumerate(self._dismissed, 1)}
        return [
            {key: asdict(entry)[key] for key in ("id", "path", "symbol", "rule", "reason")}
            | {"message": self._dismissed[entry.id].message if entry.id in order else ""}
            for entry in sorted(entries, key=lambda entry: (-order.get(entry.id, 0), entry.path != name))
        ]

    async def restore(self, document: Document, finding_id: str) -> None:
        """Raises RefusedError."""
        async with self._workspace.project_of(document) as project:
            entry = next((entry for entry in project.dismissed.entries if entry.id == finding_id), None)
            if entry is None:
                raise RefusedError(f"{FILE} holds no dismissal with the id {finding_id}")
            try:
                undo(await project.context(), finding_id)
            except WriteError as error:
                raise RefusedError(f"{FILE} {error}") from None
        # Not all that a run finds is cached, so a review alone may not bring it back.
        finding = self._dismissed.pop(finding_id, None)
        if finding and finding.path == document.path:
            document.findings += document.current([finding], finding.snapshot)
            self._publisher.publish(document)
        self._reviews.refresh(document)
        self._editor.say(f"the {entry.rule} finding in {entry.path} is no longer dismissed")

    async def _offer_undo(self, document: Document, finding: Finding) -> None:
        said = f"{finding.rule} at {finding.position.words} is dismissed"
        way = self._editor.how_to("restore") or "The code action “Restore”"
        if await self._editor.offer(f"{said}, in {FILE}", "Undo", otherwise=f"{said}. {way} brings it back"):
            try:
                await self.restore(document, finding.id)
            except RefusedError as error:
                self._editor.warn(str(error))
