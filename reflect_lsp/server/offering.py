"""Offering a finished patch: the diff to accept, the edit, and the record of how it ended."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from reflect_lsp.app.project import Project
from reflect_lsp.fix.rebasing import Rebase, StaleError
from reflect_lsp.server.applying import Application
from reflect_lsp.server.documents import Document
from reflect_lsp.server.session import Session
from reflect_lsp.text.patch import FileEdits

_SECONDS_BETWEEN_LOOKS = 0.25


@dataclass(frozen=True)
class Offer:
    rebase: Rebase
    title: str
    details: Sequence[str]
    summary: str
    """What is said once it is applied."""
    needs_a_look: bool


class Offers:
    def __init__(self, session: Session) -> None:
        self.last_run = "No fix or refine has run since the server started."
        self._session = session

    async def make(self, document: Document, project: Project, offer: Offer) -> dict[str, Any]:
        rebase = offer.rebase
        application = Application(self._session, project, document, rebase)
        record = "\n".join([offer.title, *offer.details, "", _diff(application, rebase.patch.files)])
        self.last_run = f"Not applied yet.\n{record}"
        try:
            await rebase.check(
                application.texts(), await self._session.context(project, document), project.budget()
            )
            if offer.needs_a_look and self._session.editor.has("preview"):
                accepted = await self._ask(document, application, offer)
                for finding in (finding for finding, fix in rebase.fixes if fix.source == "model"):
                    project.learning.record(
                        finding, "accepted" if accepted else "discarded", "the user discarded them"
                    )
                if not accepted:
                    self.last_run = f"Not applied: you discarded it.\n{record}"
                    return {"applied": False, "reason": "discarded"}
                await rebase.check(
                    application.texts(), await self._session.context(project, document), project.budget()
                )
            await application.apply([finding.id for finding, _ in rebase.fixes])
        except StaleError as error:
            names = ", ".join(map(application.name_of, application.applied_to))
            self.last_run = f"{f'Applied only to {names}' if names else 'Not applied'}: {error}.\n{record}"
            effect = f"only {names} got its part: undo that" if names else "nothing was applied"
            self._session.editor.warn(f"{error}, so {effect}. The last run keeps the diff")
            return {"applied": False, "reason": str(error)}
        except asyncio.CancelledError:
            self.last_run = f"Not applied: {self._why_cancelled(document)}.\n{record}"
            raise
        self.last_run = f"Applied.\n{record}"
        others = [application.name_of(path) for path in application.applied_to if path != document.path]
        # An editor with no preview has yet to show the fixes' notes.
        more = list(
            dict.fromkeys(f"Note: {note.rstrip('.')}" for _, fix in rebase.fixes for note in fix.notes)
        )
        more += [f"Not yet saved: {', '.join(others)}"] if others else []
        self._session.editor.say(". ".join([offer.summary.rstrip("."), *more]) if more else offer.summary)
        return {"applied": True, "edited": list(map(application.uri_of, application.applied_to))}

    async def _ask(self, document: Document, application: Application, offer: Offer) -> bool:
        """Closes the diff as soon as it can no longer be accepted. Raises StaleError."""
        preview = self._preview(application, offer)
        asking = asyncio.ensure_future(self._session.editor.accepts(preview))
        try:
            while not (await asyncio.wait([asking], timeout=_SECONDS_BETWEEN_LOOKS))[0]:
                application.now()
        except StaleError as error:
            self._session.editor.withdraw(preview["uri"], str(error))
            raise
        except asyncio.CancelledError:
            self._session.editor.withdraw(preview["uri"], reason := self._why_cancelled(document))
            self._session.editor.say(f"{reason}, so nothing was applied. The last run keeps the diff")
            raise
        finally:
            asking.cancel()
        return asking.result()

    def _preview(self, application: Application, offer: Offer) -> dict[str, Any]:
        patch = application.now()
        files = [
            {"uri": application.uri_of(f.before.path), "original": f.before.text, "revised": f.after.text}
            for f in patch.files
        ]
        details = list(offer.details)
        if len(files) > 1 and not self._session.editor.has("previewFiles"):
            # Such a client may show only the first file's texts, and these lines.
            details += [
                "Accepting also makes these edits:",
                *_diff(application, patch.files[1:]).splitlines(),
            ]
        diff = _diff(application, patch.files)
        return {**files[0], "files": files, "title": offer.title, "details": details, "diff": diff}

    def _why_cancelled(self, document: Document) -> str:
        if not document.is_open:
            return "the file was closed"
        return (
            "it was cancelled"
            if self._session.tasks.is_latest()
            else "a newer revision of the file took its place"
        )


def _diff(application: Application, files: Sequence[FileEdits]) -> str:
    parts = ((part.file, part.title(application.name_of(f.before.path))) for f in files for part in f.parts)
    return "".join(file.diff(title) for file, title in parts)
