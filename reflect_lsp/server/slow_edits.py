"""The slow edits: a fix, a refine. Each is shown, carried over to the current text, and applied once."""

import asyncio
from collections.abc import Sequence
from typing import Any

from reflect_lsp.app.project import Project
from reflect_lsp.findings import Finding, Fix
from reflect_lsp.fix.fixer import Fixer, bounds_of, result_of
from reflect_lsp.fix.rebasing import StaleError, rebased
from reflect_lsp.fix.refine import GoalError, Refine
from reflect_lsp.fix.verifier import Verifier
from reflect_lsp.jobs import Task
from reflect_lsp.report.contract import refinement_json
from reflect_lsp.report.sentences import account, outcome
from reflect_lsp.review.context import Context
from reflect_lsp.server.documents import Document, Documents
from reflect_lsp.server.editor import Editor
from reflect_lsp.server.quick_fixes import QuickFixes
from reflect_lsp.server.workspace import Workspace
from reflect_lsp.text.diffing import minimal_edits, unified
from reflect_lsp.text.limits import UnreadableError
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span, cover

_TRIES = 4

Fixes = Sequence[tuple[Finding, Fix]]


def _parses(snapshot: Snapshot) -> bool:
    try:
        return not snapshot.syntax.has_error()
    except UnreadableError:
        return False


class SlowEdits:
    def __init__(
        self, editor: Editor, workspace: Workspace, documents: Documents, quick_fixes: QuickFixes
    ) -> None:
        self.last_run = "No fix or refine has run since the server started."
        self._editor = editor
        self._workspace = workspace
        self._documents = documents
        self._quick_fixes = quick_fixes

    async def _context(self, project: Project) -> Context:
        """A fix must not break what is typed in other files either. One that is half typed says nothing."""
        typed = [
            d.snapshot for d in self._documents.all() if d.is_reviewable and d.snapshot.data != d.saved.data
        ]
        return (await project.context()).with_buffers(filter(_parses, typed))

    async def fix(self, document: Document, finding: Finding) -> dict[str, Any]:
        async with self._workspace.project_of(document) as project:
            with self._editor.progress("Fixing") as progress:
                progress.show(finding.message)
                budget = project.budget()
                attempt = await Fixer(await self._context(project)).fix(
                    Task(finding, bounds_of(finding), budget)
                )
                project.memory.add_usage(budget.usage)
            if not (fix := attempt.fix):
                self.last_run = f"No verified fix for {finding.rule} at line {finding.line}: {attempt.reason}"
                self._editor.warn(self.last_run)
                return {"applied": False, "reason": attempt.reason}
            details = [f"Checks: {fix.checks_line}", *fix.notes]
            guarded = cover(
                [finding.span, *(e.span for e in fix.edits if bounds_of(finding).overlaps(e.span))]
            )
            return await self._offer(document, project, [(finding, fix)], guarded, fix.title, details)

    async def fix_all(self, document: Document) -> dict[str, Any]:
        fixes = await self._quick_fixes.all_safe(document)
        if not fixes:
            self._editor.say("no safe fix passes its checks")
            return {"applied": False}
        async with self._workspace.project_of(document) as project:
            details = [f"{fix.title} ({fix.checks_line})" for _, fix in fixes]
            return await self._offer(
                document, project, fixes, fixes[0][0].span, "Apply all safe fixes", details
            )

    async def refine(self, document: Document, selection: Span | None, goal: str | None) -> dict[str, Any]:
        snapshot = document.snapshot
        async with self._workspace.project_of(document) as project:
            with self._editor.progress("Refining") as progress:
                run = Refine(await self._context(project), snapshot, selection, goal, progress.show)
                try:
                    result = await run.run()
                except GoalError as error:
                    self._editor.warn(str(error))
                    return {"applied": False, "reason": str(error)}
                except asyncio.CancelledError:
                    self.last_run = outcome(run.result("cancelled"))
                    raise
            details = account(result)
            if not result.changed:
                self.last_run = "\n".join([outcome(result), *details])
                reasons = [f.message for f in result.failures] or [
                    r for each in result.rounds for r in each.declined
                ]
                tell = (
                    self._editor.say
                    if result.stop_reason in ("approved", "nothing_to_do")
                    else self._editor.warn
                )
                tell(" ".join([outcome(result), *reasons[:1]]))
                return refinement_json(result) | {"applied": False}
            guarded = result.original.selection
            offered = await self._offer(
                document, project, result.best.fixes, guarded, outcome(result), details, goal
            )
            return refinement_json(result) | offered

    async def _offer(
        self,
        document: Document,
        project: Project,
        fixes: Fixes,
        guarded: Span,
        title: str,
        details: list[str],
        goal: str | None = None,
    ) -> dict[str, Any]:
        before, after = fixes[0][0].snapshot, result_of(fixes)
        diff = unified(before.data, after.data, project.relative(before.path) if before.path else "untitled")
        self.last_run = "\n".join([title, *details, "", diff])
        verifier = Verifier(await self._context(project))
        try:
            if any(fix.source in ("model", "search") for _, fix in fixes):
                current = document.snapshot
                revised = await rebased(fixes, guarded, current, verifier, project.budget(), goal)
                preview = {"uri": document.uri, "title": title, "details": details, "diff": diff}
                accepted = await self._editor.accepts(
                    preview | {"original": current.text, "revised": revised.text}
                )
                for finding in (
                    finding for finding, fix in fixes if fix.source == "model" and accepted is not None
                ):
                    project.learning.record(
                        finding, "accepted" if accepted else "discarded", "the user discarded them"
                    )
                if accepted is False:
                    return {"applied": False, "reason": "discarded"}
            await self._land(document, project, verifier, fixes, guarded, goal)
        except StaleError as error:
            self._editor.warn(f"nothing was applied: {error}. The last run keeps the diff")
            return {"applied": False, "reason": str(error)}
        self._editor.say(title if len(fixes) > 1 or title != fixes[0][1].title else f"{title}. {details[0]}")
        return {"applied": True}

    async def _land(
        self,
        document: Document,
        project: Project,
        verifier: Verifier,
        fixes: Fixes,
        guarded: Span,
        goal: str | None,
    ) -> None:
        """Raises StaleError."""
        for _ in range(_TRIES):
            current = document.snapshot
            revised = await rebased(fixes, guarded, current, verifier, project.budget(), goal)
            if document.snapshot is not current:
                continue
            settles = [finding.id for finding, _ in fixes]
            if await self._editor.apply(
                document, minimal_edits(current.data, revised.data), "reflect", settles
            ):
                return
            # With no change to explain the refusal, the edit may yet arrive. A second could double it.
            if document.snapshot is current:
                raise StaleError("the editor did not make the edit")
        raise StaleError("the text kept changing")
