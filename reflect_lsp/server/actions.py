"""Code actions. Most requests for them are automatic, so listing never asks a model."""

from collections.abc import Iterator, Mapping

from lsprotocol import types

from reflect_lsp.critique.ignore_comments import ignore_edit
from reflect_lsp.findings import SYNTAX_ERROR, Finding, Fix
from reflect_lsp.fix.fixer import result_of
from reflect_lsp.fix.proofs import has_proof
from reflect_lsp.report.hover import first_line
from reflect_lsp.server.diagnostics import diagnostic
from reflect_lsp.server.documents import Document
from reflect_lsp.server.quick_fixes import QuickFixes
from reflect_lsp.server.session import Session
from reflect_lsp.text.diffing import minimal_edits
from reflect_lsp.text.limits import UnreadableError
from reflect_lsp.text.spans import Edit, Span

QUICK_FIX, REFINE, FIX_ALL, REVIEW = (
    "quickfix",
    "refactor.rewrite.refine",
    "source.fixAll.reflect",
    "source.review.reflect",
)
KINDS = [QUICK_FIX, REFINE, FIX_ALL, REVIEW]
_MOST_FINDINGS = 12


class Actions:
    def __init__(self, session: Session, fixes: QuickFixes) -> None:
        self._session, self._fixes = session, fixes

    async def offered(self, document: Document, params: types.CodeActionParams) -> list[types.CodeAction]:
        only = [getattr(kind, "value", kind) for kind in params.context.only or ()]

        def wanted(kind: str) -> bool:
            return not only or any(f"{kind}.".startswith(f"{prefix}.") or not prefix for prefix in only)

        uri, snapshot = params.text_document.uri, document.snapshot
        if (span := document.span(params.range, uri)) is None:
            return []
        is_automatic = params.context.trigger_kind == types.CodeActionTriggerKind.Automatic
        actions, visible = list[types.CodeAction](), self._session.publisher.visible(document)
        if wanted(QUICK_FIX):
            lines = snapshot.lines.whole(span)
            near = [finding for finding in visible if finding.span.touches(lines)]
            near = sorted(near, key=lambda finding: not finding.span.touches(span))[:_MOST_FINDINGS]
            fixes = await self._fixes.of(document, near) if near else {}
            if document.snapshot is not snapshot:
                return []
            actions += [action for finding in near for action in self._for_finding(document, finding, fixes)]
            if not is_automatic:
                actions += self._restoring(document, span)
        place, whole = {"uri": uri, "range": params.range}, {"uri": document.uri}
        is_selection = span.start < span.end
        # On every cursor move these would keep the light bulb lit.
        if wanted(REFINE) and (is_selection or not is_automatic):
            title = "Refine selection" if is_selection else "Refine this function"
            actions.append(_commanded(title, REFINE, "refine", place))
        if wanted(REVIEW) and not is_automatic:
            if is_selection:
                actions.append(_commanded("Review selection", REVIEW, "reviewSelection", place))
            actions.append(_commanded("Review file", REVIEW, "reviewFile", whole))
            if document.path:
                actions.append(_commanded("Review my changes", REVIEW, "reviewChanges", whole))
        if only and wanted(FIX_ALL):
            # Asked for by kind, as on save, it must come with its edit.
            made = await self._fixes.all_safe(document, is_demanded=False)
            if made and document.snapshot is snapshot:
                edits = minimal_edits(snapshot.data, result_of(made).data)
                actions.append(
                    self._editing("Apply all safe fixes", FIX_ALL, document, edits, [f for f, _ in made])
                )
        elif not only and not is_automatic and any(f.proposal and f.proposal.safe for f in visible):
            actions.append(_commanded("Apply all safe fixes", FIX_ALL, "fixAll", whole))
        return actions

    def _restoring(self, document: Document, span: Span) -> list[types.CodeAction]:
        """For the dismissals of the unit at the cursor."""
        project = self._session.workspace.last_project_of(document)
        if not (project and document.path):
            return []
        name = project.relative(document.path)
        entries = [entry for entry in project.dismissed.entries if entry.path == name]
        try:
            symbol = document.snapshot.unit_at(span.start).symbol if entries else None
        except UnreadableError:
            return []
        return [
            _commanded(
                f"Restore the dismissed {entry.rule} finding",
                QUICK_FIX,
                "restore",
                {"uri": document.uri, "id": entry.id},
            )
            for entry in entries
            if entry.symbol == symbol
        ][:_MOST_FINDINGS]

    def _for_finding(
        self, document: Document, finding: Finding, fixes: Mapping[str, Fix]
    ) -> Iterator[types.CodeAction]:
        about = [diagnostic(finding, document.uri, document.encoding)]
        target = {"uri": document.uri, "id": finding.id}
        project = self._session.workspace.last_project_of(document)
        if fix := fixes.get(finding.id):
            passed = ", ".join(name for name, status in fix.checks.items() if status == "passed")
            action = self._editing(
                f"{fix.title} (checked: {passed})", QUICK_FIX, document, fix.edits, [finding], about
            )
            action.is_preferred, action.data = True, {"checks": dict(fix.checks)}
            yield action
        commands = commands_for(finding, bool(project and project.has_model))
        for command in [name for name in commands if name != "dismiss" and not (fix and name == "fix")]:
            yield _commanded(commands[command], QUICK_FIX, command, target, about)
        if finding.rule != SYNTAX_ERROR and (
            edit := ignore_edit(document.snapshot, finding.span, finding.rule)
        ):
            title = f"Ignore here: silence {finding.rule} with a comment"
            yield self._editing(title, QUICK_FIX, document, (edit,), [finding], about)
        if "dismiss" in commands:
            yield _commanded(commands["dismiss"], QUICK_FIX, "dismiss", target, about)

    def _editing(
        self,
        title: str,
        kind: str,
        document: Document,
        edits: tuple[Edit, ...],
        settles: list[Finding],
        about: list[types.Diagnostic] | None = None,
    ) -> types.CodeAction:
        document.expect(edits, [finding.id for finding in settles])
        edit = self._session.editor.workspace_edit(self._session.editor.document_edits(document, edits))
        return types.CodeAction(title, kind, about, edit=edit)


def commands_for(finding: Finding, has_reviser: bool) -> dict[str, str]:
    """Those that make sense for a finding, with their titles. Several findings may share a line, so each is named."""
    words = first_line(finding)
    can_fix = (has_reviser or finding.grounding == "reproduced") and not finding.ambiguous
    proving = "Run the proof again" if finding.grounding == "reproduced" else "Prove this"
    commands = {
        "fix": can_fix and f"Find a verified fix: {words}",
        "prove": finding.method != "analysis" and f"{proving}: {words}",
        "keepProof": has_proof(finding) and f"Add this proof to the tests: {words}",
        "dismiss": finding.path and finding.rule != SYNTAX_ERROR and f"Not a problem: {words}",
    }
    return {name: title for name, title in commands.items() if isinstance(title, str)}


def _commanded(
    title: str,
    kind: str,
    command: str,
    argument: Mapping[str, object],
    about: list[types.Diagnostic] | None = None,
) -> types.CodeAction:
    """Slow work is a command: an edit that waits for it could land on text that has moved."""
    return types.CodeAction(
        title, kind, about, command=types.Command(title, command=f"reflect.{command}", arguments=[argument])
    )
