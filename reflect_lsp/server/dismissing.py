"""Dismissing a finding in the editor, and taking that back."""

from dataclasses import asdict

from reflect_lsp.critique.dismissing import Shown, dismiss, recall, undo
from reflect_lsp.findings import Finding
from reflect_lsp.server.branches import Branches
from reflect_lsp.server.documents import Document
from reflect_lsp.server.editor import CommandError
from reflect_lsp.server.results import Subject
from reflect_lsp.server.reviews import Reviews
from reflect_lsp.server.session import Session
from reflect_lsp.store.dismissals import FILE
from reflect_lsp.store.writing import WriteError


class Dismissals:
    def __init__(self, session: Session, reviews: Reviews, branches: Branches) -> None:
        self._session, self._reviews, self._branches = session, reviews, branches
        self._dismissed: dict[str, dict[Subject, Finding]] = {}
        """By id and in order, those since the server started, as each result had them."""

    async def dismiss(self, document: Document, finding: Finding, reason: str) -> None:
        """Raises RefusedError."""
        if document.path is None:
            raise CommandError("save the file first: a dismissal is kept under its path")
        async with self._session.workspace.project_of(document) as project:
            try:
                context = await project.context()
                dismiss(context, Shown.of(context, finding), reason)
            except WriteError as error:
                raise CommandError(f"{FILE} {error}") from None
        self._dismissed[finding.id] = self._session.results.rewrite(finding.id, None)
        self._branches.outdate(document.path)
        self._session.tasks.start(None, f"offer to restore {finding.id}", self._offer_undo(document, finding))

    async def listed(self, document: Document) -> list[dict[str, str]]:
        """Those of the document's project: the latest first, then those of its file."""
        async with self._session.workspace.project_of(document) as project:
            context, name = await project.context(), project.relative(document.path) if document.path else ""
            order = {finding_id: place for place, finding_id in enumerate(self._dismissed, 1)}
            return [
                {key: asdict(entry)[key] for key in ("id", "path", "symbol", "rule", "reason")}
                | {"message": shown.message if (shown := recall(context, entry.id)) else ""}
                for entry in sorted(
                    context.dismissed.entries, key=lambda e: (-order.get(e.id, 0), e.path != name)
                )
            ]

    async def restore(self, document: Document, finding_id: str) -> None:
        """Raises RefusedError."""
        session = self._session
        async with session.workspace.project_of(document) as project:
            entry = next((entry for entry in project.dismissed.entries if entry.id == finding_id), None)
            if entry is None:
                raise CommandError(f"{FILE} holds no dismissal with the id {finding_id}")
            try:
                undo(await project.context(), finding_id)
            except WriteError as error:
                raise CommandError(f"{FILE} {error}") from None
        # Not all that a run finds is cached, so a review alone may not bring it back.
        watched = {other.uri: other for other in session.documents.watched()}
        for subject, finding in self._dismissed.pop(finding_id, {}).items():
            if subject in watched or subject in session.bases:
                session.results.record(subject, [finding], lambda _: True)
        for other in watched.values():
            self._reviews.refresh(other)
        self._branches.outdate()
        session.editor.say(f"the {entry.rule} finding in {entry.path} is no longer dismissed")

    async def _offer_undo(self, document: Document, finding: Finding) -> None:
        editor, said = self._session.editor, f"{finding.rule} at {finding.position.words} is dismissed"
        way = editor.how_to("restore") or "The code action “Restore”"
        if await editor.offer(f"{said}, in {FILE}", "Undo", otherwise=f"{said}. {way} brings it back"):
            try:
                await self.restore(document, finding.id)
            except CommandError as error:
                editor.warn(str(error))
