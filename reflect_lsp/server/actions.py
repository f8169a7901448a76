"""Lists code actions, and checks the tools' own fixes. Most requests are automatic, so none asks a model."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lsprotocol import types

from reflect_lsp.app.languages import LANGUAGES
from reflect_lsp.critique.context import Context
from reflect_lsp.critique.driver import Review
from reflect_lsp.critique.ignore_comments import ignore_edit
from reflect_lsp.findings import SYNTAX_ERROR, Finding, Fix
from reflect_lsp.fix.combine import combined, patch_of
from reflect_lsp.fix.fixer import Fixer, bounds_of
from reflect_lsp.fix.proofs import has_proof
from reflect_lsp.fix.verifier import UncheckedError
from reflect_lsp.jobs import Job, Target, Task
from reflect_lsp.report.hover import first_line
from reflect_lsp.server.documents import Document
from reflect_lsp.server.editor import diagnostic
from reflect_lsp.server.session import SETTLE_SECONDS, Session
from reflect_lsp.text import Edit, Span

KINDS = ["quickfix", "refactor.rewrite.refine", "source.fixAll.reflect", "source.review.reflect"]
QUICK_FIX, REFINE, FIX_ALL, REVIEW = KINDS
FIX_ALL_TITLE = "Apply all safe fixes"
_MOST_FINDINGS = 12
_MOST_CHECKS_AT_ONCE = 8
_SECONDS_FOR_CHECKS = 2


@dataclass
class Actions:
    session: Session
    document: Document

    async def offered(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        only = [getattr(kind, "value", kind) for kind in params.context.only or ()]

        def wanted(kind: str) -> bool:
            return not only or any(f"{kind}.".startswith(f"{prefix}.") or not prefix for prefix in only)

        document, uri, snapshot = self.document, params.text_document.uri, self.document.snapshot
        if (span := document.span(params.range, uri)) is None:
            return []
        is_automatic = params.context.trigger_kind == types.CodeActionTriggerKind.Automatic
        actions, visible = list[types.CodeAction](), self.session.visible(document)
        if wanted(QUICK_FIX):
            lines = snapshot.lines.whole(span)
            near = [finding for finding in visible if finding.span.touches(lines)]
            near = sorted(near, key=lambda finding: not finding.span.touches(span))[:_MOST_FINDINGS]
            fixes = await self._tool_fixes(near)
            if document.snapshot is not snapshot:
                return []
            for finding in near:
                for action in self._for_finding(finding, fixes.get(finding.id)):
                    action.diagnostics = [diagnostic(finding, document.uri, document.encoding)]
                    actions.append(action)
            if not is_automatic:
                actions += self._restorations(span)[:_MOST_FINDINGS]
        place, is_selection = {"uri": uri, "range": params.range}, span.start < span.end
        # On every cursor move these would keep the light bulb lit.
        if wanted(REFINE) and (is_selection or not is_automatic):
            title = "Refine selection" if is_selection else "Refine this function"
            actions.append(self._command(title, REFINE, "refine", **place))
        if wanted(REVIEW) and not is_automatic:
            if is_selection:
                actions.append(self._command("Review selection", REVIEW, "reviewSelection", **place))
            actions.append(self._command("Review file", REVIEW, "reviewFile"))
            if document.path:
                actions.append(self._command("Review my changes", REVIEW, "reviewChanges"))
        if only and wanted(FIX_ALL):
            # Asked for by kind, as on save, it must come with its edit.
            async with self.session.workspace.project_of(document) as project:
                if await self.session.workspace.why_on_demand(document, project):
                    return actions
                made = await safe_fixes(await self.session.context(project, document), document)
            if made and document.snapshot is snapshot:
                edits = patch_of(made).files[0].edits
                actions.append(self._edit(FIX_ALL_TITLE, FIX_ALL, edits, [finding.id for finding, _ in made]))
        elif not only and not is_automatic and any(f.proposal and f.proposal.safe for f in visible):
            actions.append(self._command(FIX_ALL_TITLE, FIX_ALL, "fixAll"))
        return actions

    async def prepare_fixes(self) -> None:
        """Checks the tools' fixes before the editor asks for them."""
        await asyncio.sleep(SETTLE_SECONDS)
        await self._tool_fixes(self.session.results.lying_in(self.document))

    async def _tool_fixes(self, findings: list[Finding]) -> dict[str, Fix | None]:
        """Returns the tools' fixes by id. Each is checked once for each text."""
        session, document = self.session, self.document

        async def check(finding: Finding) -> Fix | None:
            async with session.workspace.project_of(document) as project:
                fixer = Fixer(await session.context(project, document))
                return (await fixer.fix(Task(finding, bounds_of(finding)))).fix

        checks, language = document.fix_checks, LANGUAGES[document.snapshot.grammar.name]
        unchecked = (f for f in findings if f.id not in checks or checks[f.id].cancelled())
        for finding in [f for f in unchecked if any(language.candidates(f))][:_MOST_CHECKS_AT_ONCE]:
            checks[finding.id] = session.tasks.start(document.uri, f"check of {finding.id}", check(finding))
        ids = {checks[finding.id]: finding.id for finding in findings if finding.id in checks}
        done = (await asyncio.wait(ids, timeout=_SECONDS_FOR_CHECKS))[0] if ids else set()
        return {ids[task]: task.result() for task in done if not (task.cancelled() or task.exception())}

    def _for_finding(self, finding: Finding, fix: Fix | None) -> Iterator[types.CodeAction]:
        project = self.document.project
        titles = commands_for(finding, bool(project and project.has_model))
        commands = {name: self._command(titles[name], QUICK_FIX, name, id=finding.id) for name in titles}
        dismissal = commands.pop("dismiss", None)
        if fix:
            passed = ", ".join(name for name, status in fix.checks.items() if status == "passed")
            title = f"{fix.title} (checked: {passed})"
            action = self._edit(title, QUICK_FIX, fix.patch.files[0].edits, [finding.id])
            action.is_preferred, action.data = True, {"checks": dict(fix.checks)}
            commands.pop("fix", None)
            yield action
        yield from commands.values()
        ignore = finding.rule != SYNTAX_ERROR and ignore_edit(finding.snapshot, finding.span, finding.rule)
        if ignore:
            title = f"Ignore here: silence {finding.rule} with a comment"
            yield self._edit(title, QUICK_FIX, [ignore], [finding.id])
        if dismissal:
            yield dismissal

    def _restorations(self, span: Span) -> list[types.CodeAction]:
        """Offers to restore the dismissals of the unit at the cursor."""
        project, snapshot = self.document.project, self.document.snapshot
        if not (project and snapshot.path and snapshot.is_readable):
            return []
        here = project.relative(snapshot.path), snapshot.unit_at(span.start).symbol
        return [
            self._command(f"Restore the dismissed {entry.rule} finding", QUICK_FIX, "restore", id=entry.id)
            for entry in project.dismissed.entries
            if (entry.path, entry.symbol) == here
        ]

    def _edit(self, title: str, kind: str, edits: Sequence[Edit], fixes: list[str]) -> types.CodeAction:
        self.document.expect(edits, fixes)
        changes = self.session.editor.document_edits(self.document, edits)
        return types.CodeAction(title, kind, edit=self.session.editor.workspace_edit(changes))

    def _command(self, title: str, kind: str, name: str, **fields: object) -> types.CodeAction:
        """Slow work is a command: an edit that waits for it could land on text that has moved."""
        arguments = [{"uri": self.document.uri, **fields}]
        command = types.Command(title, command=f"reflect.{name}", arguments=arguments)
        return types.CodeAction(title, kind, command=command)


def commands_for(finding: Finding, has_reviser: bool) -> dict[str, str]:
    """Returns the title of each command that suits a finding. Findings may share a line, so the title names it."""
    can_fix = (has_reviser or finding.grounding == "reproduced") and not finding.ambiguous
    proving = "Run the proof again" if finding.grounding == "reproduced" else "Prove this"
    commands = (
        ("fix", "Find a verified fix", can_fix),
        ("prove", proving, finding.method != "analysis"),
        ("keepProof", "Add this proof to the tests", has_proof(finding)),
        ("dismiss", "Not a problem", finding.path and finding.rule != SYNTAX_ERROR),
    )
    return {name: f"{title}: {first_line(finding)}" for name, title, suits in commands if suits}


async def safe_fixes(context: Context, document: Document) -> list[tuple[Finding, Fix]]:
    """Returns the safe fixes of the present text, each on top of the one before."""
    report, fixer = await Review(context, Job((Target(document.snapshot),))).run(), Fixer(context)
    safe = [finding for finding in report.findings if finding.proposal and finding.proposal.safe]
    fixed = [f.with_fix((await fixer.fix(Task(f, bounds_of(f)))).fix) for f in safe]
    try:
        return await combined(context, fixed)
    except UncheckedError:
        return []
