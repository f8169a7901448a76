"""Which open files need another look after others changed on disk."""

import time
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

from reflect_lsp.app.reach import reach_of
from reflect_lsp.repo.difference import difference
from reflect_lsp.server.documents import Document, Documents
from reflect_lsp.server.workspace import Workspace
from reflect_lsp.settings.files import stamp
from reflect_lsp.text.snapshot import Snapshot


class Surroundings:
    def __init__(self, documents: Documents, workspace: Workspace) -> None:
        self._documents = documents
        self._workspace = workspace
        self._started = time.time_ns()
        self._last_seen: WeakKeyDictionary[Document, Snapshot | None] = WeakKeyDictionary()
        """Each open file's text on disk, as the others last heard of it."""

    async def opened(self, document: Document) -> None:
        """An editor may open a file with edits from before, or one whose change the others have yet to hear of."""
        saved = stamp(document.path) if document.path else None
        if saved and saved[0] < self._started and await self._on_disk(document) is document.snapshot:
            self._last_seen.setdefault(document, document.snapshot)

    async def affected_by(self, paths: set[Path]) -> Sequence[Document]:
        """All others, unless it is one open file whose earlier text is known."""
        changed = [d for d in self._documents.all() if d.path in paths and d.is_reviewable]
        before = after = None
        for document in changed:
            after = await self._on_disk(document)
            before, self._last_seen[document] = self._last_seen.get(document), after
        others = [document for document in self._documents.all() if paths - {document.path}]
        if not (len(paths) == 1 and before and after and others):
            return others
        if before.data == after.data:
            return []
        async with self._workspace.project_of(changed[0]) as project:
            head = project.history.work_tree().with_buffers(d.snapshot for d in others if d.is_reviewable)
            reach = await reach_of(head, dict.fromkeys(paths, (before, after)))
        names = {name.encode() for name, _ in difference(before, after).definitions}
        return [d for d in others if not d.path or reach.holds(d.snapshot) or _minds(d, names)]

    async def _on_disk(self, document: Document) -> Snapshot | None:
        """The document's own snapshot when they are equal, since that is parsed already."""
        async with self._workspace.project_of(document) as project:
            found = project.history.work_tree().find(document.path) if document.path else None
        return document.snapshot if found and found.data == document.snapshot.data else found


def _minds(document: Document, names: set[bytes]) -> bool:
    """Whether a change that brings it no new fault still bears on it.

    Any change outdates a run. A changed definition may end a finding, bring a lead near, or be shown to the model.
    """
    verdict = document.verdict
    if verdict is None or document.is_under_review or verdict.has_run:
        return True
    if any(finding.method == "run" for finding in document.findings):
        return True
    minds_definitions = (
        document.findings or verdict.has_leads or (verdict.settings and verdict.settings.model)
    )
    return bool(minds_definitions) and any(name in document.snapshot.data for name in names)
