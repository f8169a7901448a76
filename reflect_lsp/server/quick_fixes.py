"""The tools' own fixes, verified once for each version of a document, and ahead of being asked for."""

import asyncio
from weakref import WeakKeyDictionary

from reflect_lsp.app.languages import LANGUAGES
from reflect_lsp.critique.driver import Review
from reflect_lsp.findings import Finding, Fix
from reflect_lsp.fix.fixer import Fixer, bounds_of
from reflect_lsp.fix.verifier import UncheckedError
from reflect_lsp.jobs import Job, Target, Task
from reflect_lsp.server.documents import Document
from reflect_lsp.server.session import Session
from reflect_lsp.text.snapshot import Snapshot

MOST_AT_ONCE = 8
_SECONDS_TO_WAIT = 2
_PAUSE_BEFORE_PREPARING = 0.3


class QuickFixes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._verified: WeakKeyDictionary[Document, tuple[Snapshot, dict[str, asyncio.Task[Fix | None]]]]
        self._verified = WeakKeyDictionary()

    def prepare(self, document: Document) -> None:
        async def later() -> None:
            await asyncio.sleep(_PAUSE_BEFORE_PREPARING)
            await self.of(document, self._session.results.lying_in(document))

        if document.is_open and self._session.results.of(document.uri).findings:
            self._session.tasks.start(document, "preparation of fixes", later())

    async def of(self, document: Document, findings: list[Finding]) -> dict[str, Fix]:
        """By id, the fixes that pass for the text as it is now. It never asks a model or runs code."""
        snapshot = document.snapshot
        if self._verified.get(document, (None,))[0] is not snapshot:
            self._verified[document] = (snapshot, {})
        known = self._verified[document][1]
        language = LANGUAGES[snapshot.grammar.name]
        fixable = [f for f in findings if f.id in known or any(language.candidates(f))]
        for finding in [finding for finding in fixable if finding.id not in known][:MOST_AT_ONCE]:
            known[finding.id] = self._session.tasks.start(
                document, f"check of {finding.id}", self._verify(document, finding)
            )
        wanted = {finding.id: known[finding.id] for finding in fixable if finding.id in known}
        if pending := [task for task in wanted.values() if not task.done()]:
            await asyncio.wait(pending, timeout=_SECONDS_TO_WAIT)
        finished = {id_: task for id_, task in wanted.items() if task.done() and not task.cancelled()}
        for id_ in [id_ for id_, task in wanted.items() if task.cancelled()]:
            known.pop(id_, None)
        fixes = {
            id_: fix for id_, task in finished.items() if not task.exception() and (fix := task.result())
        }
        return fixes if document.snapshot is snapshot else {}

    async def all_safe(self, document: Document, is_demanded: bool = True) -> list[tuple[Finding, Fix]]:
        """The safe fixes of the current text, each on top of the one before."""
        async with self._session.workspace.project_of(document) as project:
            if not is_demanded and await self._session.workspace.why_on_demand(document, project):
                return []
            context = await self._session.context(project, document)
            report = await Review(context, Job((Target(document.snapshot),))).run()
            fixer = Fixer(context)
            safe = [finding for finding in report.findings if finding.proposal and finding.proposal.safe]
            fixed = [f.with_fix((await fixer.fix(Task(f, bounds_of(f)))).fix) for f in safe]
            try:
                return await fixer.combine(fixed, None)
            except UncheckedError:
                return []

    async def _verify(self, document: Document, finding: Finding) -> Fix | None:
        async with self._session.workspace.project_of(document) as project:
            fixer = Fixer(await self._session.context(project, document))
            return (await fixer.fix(Task(finding, bounds_of(finding)))).fix
