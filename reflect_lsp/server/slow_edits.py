"""The slow edits: a fix, a refine, a proof for the tests. Each is worked out on a snapshot, and then offered."""

import asyncio
from typing import Any

from reflect_lsp.findings import Finding
from reflect_lsp.fix.fixer import Fixer, bounds_of, patch_of
from reflect_lsp.fix.proofs import proof_patch
from reflect_lsp.fix.rebasing import Rebase
from reflect_lsp.fix.refine import GoalError, Refine
from reflect_lsp.fix.versions import Refinement
from reflect_lsp.jobs import Declined, Task
from reflect_lsp.report.contract import refinement_json
from reflect_lsp.report.sentences import account, outcome
from reflect_lsp.server.documents import Document
from reflect_lsp.server.offering import Offer, Offers
from reflect_lsp.server.quick_fixes import QuickFixes
from reflect_lsp.server.session import Session
from reflect_lsp.text.spans import Span, cover

_GUESSERS = ("model", "search")


class SlowEdits:
    def __init__(self, session: Session, quick_fixes: QuickFixes) -> None:
        self.offers = Offers(session)
        self._session, self._quick_fixes = session, quick_fixes

    async def fix(self, document: Document, finding: Finding) -> dict[str, Any]:
        bounds = bounds_of(finding)
        async with self._session.workspace.project_of(document) as project:
            with self._session.editor.progress("Fixing") as progress:
                progress.follow(budget := project.budget(), finding.message)
                fixer = Fixer(await self._session.context(project, document))
                attempt = await fixer.fix(Task(finding, bounds, budget))
                project.memory.add_usage(budget.usage)
            if not (fix := attempt.fix):
                return self._decline(
                    attempt.reason, f"No verified fix for {finding.rule} at {finding.position.words}"
                )
            details = [f"Checks: {fix.checks_line}", *fix.notes]
            guarded = cover([finding.span, *(edit.span for edit in fix.edits if bounds.overlaps(edit.span))])
            rebase = Rebase(patch_of([(finding, fix)]), guarded, [(finding, fix)])
            offer = Offer(rebase, fix.title, details, f"{fix.title}. {details[0]}", fix.source in _GUESSERS)
            return await self.offers.make(document, project, offer)

    async def fix_all(self, document: Document) -> dict[str, Any]:
        fixes = await self._quick_fixes.all_safe(document)
        if not fixes:
            self._session.editor.say("no safe fix passes its checks")
            return {"applied": False}
        async with self._session.workspace.project_of(document) as project:
            details, title = [f"{fix.title} ({fix.checks_line})" for _, fix in fixes], "Apply all safe fixes"
            rebase = Rebase(patch_of(fixes), fixes[0][0].span, fixes)
            offer = Offer(rebase, title, details, title, needs_a_look=False)
            return await self.offers.make(document, project, offer)

    async def refine(self, document: Document, selection: Span | None, goal: str | None) -> dict[str, Any]:
        snapshot = document.snapshot
        async with self._session.workspace.project_of(document) as project:
            with self._session.editor.progress("Refining") as progress:
                context = await self._session.context(project, document)
                run = Refine(context, snapshot, selection, goal, progress.show, progress.count_tokens)
                try:
                    result = await run.run()
                except GoalError as error:
                    return self._decline(str(error), "Nothing was refined")
                except asyncio.CancelledError:
                    self.offers.last_run = f"{outcome(run.result('cancelled'))} Nothing was applied."
                    raise
            if not (fixes := result.best.fixes):
                self._say_unchanged(result)
                return refinement_json(result) | {"applied": False}
            rebase = Rebase(patch_of(fixes), result.original.selection, fixes, goal)
            needs_a_look = any(fix.source in _GUESSERS for _, fix in fixes)
            offer = Offer(rebase, outcome(result), account(result), outcome(result), needs_a_look)
            return refinement_json(result) | await self.offers.make(document, project, offer)

    async def keep_proof(self, document: Document, finding: Finding) -> dict[str, Any]:
        async with self._session.workspace.project_of(document) as project:
            with self._session.editor.progress("Writing the test") as progress:
                progress.show(finding.message)
                patch = await proof_patch(await self._session.context(project, document), finding)
            if isinstance(patch, Declined):
                return self._decline(patch.reason, "No test was added")
            details = [f"It fails while this is so: {finding.message}"]
            offer = Offer(
                Rebase(patch), "Add this proof to the tests", details, "The proof is a test now", True
            )
            return await self.offers.make(document, project, offer)

    def _decline(self, reason: str, effect: str) -> dict[str, Any]:
        self.offers.last_run = f"{reason.rstrip('.')}. {effect}"
        self._session.editor.warn(self.offers.last_run)
        return {"applied": False, "reason": reason}

    def _say_unchanged(self, result: Refinement) -> None:
        self.offers.last_run = "\n".join([f"{outcome(result)} Nothing was changed.", *account(result)])
        reasons = [failure.message for failure in result.failures]
        reasons += [reason for each in result.rounds for reason in each.declined]
        is_fine = result.stop_reason in ("approved", "nothing_to_do")
        tell = self._session.editor.say if is_fine else self._session.editor.warn
        tell(f"{reasons[0].rstrip('.')}. {outcome(result)}" if reasons else outcome(result))
