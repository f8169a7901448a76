"""Offers edits to the editor: as code actions, or as a diff that is applied past whatever was typed meanwhile.

Most requests for actions are automatic, so none asks a model.
"""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from reflect_lsp.app.languages import LANGUAGES
from reflect_lsp.app.project import Project
from reflect_lsp.critique.context import Context
from reflect_lsp.critique.dismissals import ignore_edit
from reflect_lsp.critique.driver import Review
from reflect_lsp.findings import SYNTAX_ERROR, Finding, Fix
from reflect_lsp.fix.combine import Rebase, StaleError, Texts, combined, patch_of
from reflect_lsp.fix.fixer import Fixer, bounds_of
from reflect_lsp.fix.proofs import has_proof
from reflect_lsp.fix.verifier import UncheckedError
from reflect_lsp.jobs import Job, Target, Task
from reflect_lsp.report.text import first_line
from reflect_lsp.server.documents import Document
from reflect_lsp.server.editor import FileChange, diagnostic
from reflect_lsp.server.session import SETTLE_SECONDS, Session
from reflect_lsp.text import Edit, FileEdits, Patch, Span

KINDS = ["quickfix", "refactor.rewrite.refine", "source.fixAll.reflect", "source.review.reflect"]
QUICK_FIX, REFINE, FIX_ALL, REVIEW = KINDS
FIX_ALL_TITLE = "Apply all safe fixes"
_MOST_FINDINGS = 12
_MOST_CHECKS_AT_ONCE = 8
_SECONDS_FOR_CHECKS = 2
_SOURCES_TO_PREVIEW = ("model", "search")
_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_FOR_AN_EDIT = 3
_SECONDS_FOR_THE_REST = 0.3
_SECONDS_OF_TRYING = 30


@dataclass
class Actions:
    session: Session
    document: Document

    async def offered(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        only = params.context.only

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
        command = types.Command(title, f"reflect.{name}", arguments=[{"uri": self.document.uri, **fields}])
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
    with contextlib.suppress(UncheckedError):
        return await combined(context, fixed)
    return []


class Offer:
    """Offers and applies a finished patch that a document asked for. Its other files may be open, closed or new."""

    def __init__(self, session: Session, project: Project, document: Document, rebase: Rebase) -> None:
        self._session, self._editor = session, session.editor
        self._project, self._document, self._rebase = project, document, rebase
        self._originals = {file.before.path: file.before for file in rebase.patch.files}
        self._pending = set(self._originals)
        self._tickets: dict[Document, set[int]] = defaultdict(set)

    async def make(self, title: str, details: Sequence[str], summary: str) -> dict[str, Any]:
        """Applies the patch, after a preview unless tools made all of it. `summary` is said afterwards."""
        session, fixes = self._session, self._rebase.fixes
        record = "\n".join([title, *details, "", self._diff(self._rebase.patch.files)])
        session.last_run = f"Not applied yet.\n{record}"
        needs_preview = not fixes or any(fix.source in _SOURCES_TO_PREVIEW for _, fix in fixes)
        try:
            await self._check()
            if needs_preview and self._editor.has("preview"):
                accepted = await self._ask(self._preview(title, list(details)))
                for finding in (finding for finding, fix in fixes if fix.source == "model"):
                    detail = "the user discarded them"
                    self._project.learning.record(finding, "accepted" if accepted else "discarded", detail)
                if not accepted:
                    session.last_run = f"Not applied: you discarded it.\n{record}"
                    return {"applied": False, "reason": "discarded"}
                await self._check()
            await self._apply()
        except StaleError as error:
            names = ", ".join(self._name_of(path) for path in self._originals if path not in self._pending)
            session.last_run = f"{f'Applied only to {names}' if names else 'Not applied'}: {error}.\n{record}"
            effect = f"only {names} got its part: undo that" if names else "nothing was applied"
            self._editor.warn(f"{error}, so {effect}. The last run keeps the diff")
            return {"applied": False, "reason": str(error)}
        except asyncio.CancelledError:
            session.last_run = f"Not applied: {self._why_cancelled()}.\n{record}"
            raise
        session.last_run = f"Applied.\n{record}"
        # An editor with no preview has yet to show the fixes' notes.
        more = list(dict.fromkeys(f"Note: {note.rstrip('.')}" for _, fix in fixes for note in fix.notes))
        if others := [self._name_of(path) for path in self._originals if path != self._document.path]:
            more.append(f"Not yet saved: {', '.join(others)}")
        self._editor.say(". ".join([summary.rstrip("."), *more]) if more else summary)
        return {"applied": True, "edited": list(map(self._uri_of, self._originals))}

    async def _check(self) -> None:
        texts, budget = self._texts(), self._project.budget()
        await self._rebase.check(texts, await self._session.context(self._project, self._document), budget)

    def _texts(self) -> Texts:
        """Returns what the files that are still to be edited hold now. Raises StaleError."""
        disk, texts = self._project.history.work_tree(), {}
        for path in self._pending:
            if document := self._open(path):
                texts[path] = document.snapshot
            elif path and (saved := disk.find(path)):
                texts[path] = saved
            elif path and not self._originals[path].data and not disk.exists(path):
                texts[path] = self._originals[path]
            else:
                raise StaleError(f"{self._name_of(path)} is gone, or can no longer be read")
        return texts

    def _preview(self, title: str, details: list[str]) -> dict[str, Any]:
        edited = self._rebase.onto(self._texts()).files
        files = [
            {"uri": self._uri_of(file.before.path), "original": file.before.text, "revised": file.after.text}
            for file in edited
        ]
        if len(files) > 1 and not self._editor.has("previewFiles"):
            # Such a client may show only the first file's texts, and these lines.
            details += ["Accepting also makes these edits:", *self._diff(edited[1:]).splitlines()]
        return {**files[0], "files": files, "title": title, "details": details, "diff": self._diff(edited)}

    async def _ask(self, preview: dict[str, Any]) -> bool:
        """Waits for the user's choice, and closes the diff as soon as it can no longer be accepted."""
        protocol = self._editor.server.protocol
        asking = protocol.send_request_async("reflect/preview", preview)
        try:
            while not (await asyncio.wait([asking], timeout=_SECONDS_BETWEEN_LOOKS))[0]:
                self._rebase.onto(self._texts())
            return getattr(asking.result(), "accepted", None) is True
        except JsonRpcException:
            return False
        except (StaleError, asyncio.CancelledError) as error:
            reason = str(error) if isinstance(error, StaleError) else self._why_cancelled()
            # Neovim hides a request's id from its handler, so `$/cancelRequest` cannot close a diff.
            protocol.notify("reflect/withdraw", {"uri": preview["uri"], "reason": reason})
            if not isinstance(error, StaleError):
                self._editor.say(f"{reason}, so nothing was applied. The last run keeps the diff")
            raise
        finally:
            asking.cancel()

    async def _apply(self) -> None:
        """An edit that a keystroke overtakes is refused, and is then moved and sent again. Raises StaleError."""
        deadline = time.monotonic() + _SECONDS_OF_TRYING
        while not self._has_arrived():
            if time.monotonic() > deadline:
                raise StaleError("the text kept changing")
            try:
                await self._send(self._rebase.onto(self._texts()))
            except StaleError:
                # What looked like typing may have been the first part of our own edit.
                await asyncio.sleep(_SECONDS_FOR_THE_REST if self._tickets else 0)
                if not self._has_arrived():
                    raise

    def _has_arrived(self) -> bool:
        """An open file counts only once `didChange` shows the edit: Neovim answers "applied" when it refuses."""
        self._pending -= {d.path for d, tickets in self._tickets.items() if tickets & d.arrived}
        return not self._pending

    async def _send(self, patch: Patch) -> None:
        opened = {document: file for file in patch.files if (document := self._open(file.before.path))}
        closed = [file for file in patch.files if file not in opened.values()]
        changes, fixed = [], [finding.id for finding, _ in self._rebase.fixes]
        # Neovim checks the version of the first file only, so the latest to change goes first.
        for document in sorted(opened, key=lambda document: -document.changed_at):
            changes += self._editor.document_edits(document, opened[document].edits)
            self._tickets[document].add(document.expect(opened[document].edits, fixed))
        changes += [change for file in closed for change in self._changes_on_disk(file.as_saved)]
        if is_applied := await self._editor.apply(changes):
            self._pending -= {file.before.path for file in closed}
        # The wait ends at once when typing shows that the edit came too late: the next keystroke is near.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_FOR_AN_EDIT if is_applied else _SECONDS_FOR_THE_REST * 2):
                for document, file in opened.items():
                    while document.is_open and _is_under_way(file, document.snapshot.data):
                        document.changed.clear()
                        await document.changed.wait()
        # With no change to explain the refusal, the edit may yet arrive. A second could double it.
        if not self._has_arrived() and all(d.snapshot is file.before for d, file in opened.items()):
            raise StaleError("the editor did not make the edit")

    def _changes_on_disk(self, file: FileEdits) -> Iterator[FileChange]:
        path, uri = file.before.path, self._uri_of(file.before.path)
        if path and not path.exists():
            operations = self._editor.can("workspace.workspace_edit.resource_operations") or ()
            if not (self._editor.takes_versions and types.ResourceOperationKind.Create in operations):
                raise StaleError(f"this editor cannot create {self._name_of(path)}; make it, and try again")
            yield types.CreateFile(uri)
        yield self._editor.file_edit(uri, file)

    def _open(self, path: Path | None) -> Document | None:
        return self._document if path == self._document.path else self._session.documents.at(path)

    def _uri_of(self, path: Path | None) -> str:
        document = self._open(path) or self._document
        return self._session.workspace.uri_of(path) if path and path != document.path else document.uri

    def _name_of(self, path: Path | None) -> str:
        return self._project.relative(path) if path else "untitled"

    def _diff(self, files: Sequence[FileEdits]) -> str:
        parts = ((part, self._name_of(file.before.path)) for file in files for part in file.parts)
        return "".join(part.diff(part.title(name)) for part, name in parts)

    def _why_cancelled(self) -> str:
        if not self._document.is_open:
            return "the file was closed"
        was_superseded = self._session.tasks.was_superseded()
        return "a newer revision of the file took its place" if was_superseded else "it was cancelled"


def _is_under_way(file: FileEdits, data: bytes) -> bool:
    """One edit can arrive as several changes, from either end."""
    edits = sorted(file.edits)
    parts = (part for count in range(len(edits)) for part in (edits[:count], edits[len(edits) - count :]))
    return any(file.before.edited(part).data == data for part in parts)
