"""Which documents need another look after other files changed."""

import time
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

from reflect_lsp.app.dependents import dependents_of
from reflect_lsp.repo.difference import difference
from reflect_lsp.server.documents import Document
from reflect_lsp.server.session import Session
from reflect_lsp.settings.files import stamp
from reflect_lsp.text.snapshot import Snapshot


class Surroundings:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._started = time.time_ns()
        self._last_seen: WeakKeyDictionary[Document, Snapshot | None] = WeakKeyDictionary()
        """Each open file's text on disk, as the others last heard of it."""

    def opened(self, document: Document) -> None:
        """An editor may open a file with edits from before, or one whose change the others have yet to hear of."""
        saved = stamp(document.path) if document.path else None
        if saved and saved[0] < self._started and document.saved is document.snapshot:
            self._last_seen[document] = document.snapshot

    async def affected_by(self, paths: set[Path]) -> Sequence[Document]:
        """All others, unless it is one open file whose earlier text is known."""
        documents = self._session.documents
        changed = [d for d in documents.all() if d.path in paths and d.is_reviewable]
        before = after = None
        for document in changed:
            before, after = None if document.is_lent else self._last_seen.get(document), document.on_disk()
            self._last_seen[document], document.is_lent = after, False
        # A closed one has no review of its own to follow its file.
        others = [d for d in documents.watched() if paths - {d.path} or not d.is_open]
        if not (len(paths) == 1 and before and after and others):
            return others
        if before.data == after.data:
            return []
        async with self._session.workspace.project_of(changed[0]) as project:
            head = project.history.work_tree().with_buffers(d.snapshot for d in others if d.is_reviewable)
            reach = await dependents_of(head, dict.fromkeys(paths, (before, after)))
        names = {name.encode() for name, _ in difference(before, after).definitions}
        return [d for d in others if not d.path or reach.holds(d.snapshot) or self._minds(d, names)]

    def _minds(self, document: Document, names: set[bytes]) -> bool:
        """Whether a change that brings it no new fault still bears on it.

        Any change outdates a run, and may mend what was found elsewhere. A changed definition may end a
        finding, bring a lead near, or be shown to the model.
        """
        result = self._session.results.of(document.uri)
        if document.review or result.text is None or result.has_run:
            return True
        if any(finding.method == "run" or finding.path != document.path for finding in result.findings):
            return True
        minds_definitions = result.findings or result.has_leads or (result.settings and result.settings.model)
        return bool(minds_definitions) and any(name in document.snapshot.data for name in names)
