"""Holds the results and the background tasks that the server's parts share, and publishes those results.

Diagnostics, the status and a branch's list are all worked out from one store. A finding is kept there with the text
that it was made for, and is placed in a file's present text only when it is shown.
"""

import asyncio
import traceback
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from reflect_lsp.app.languages import DEFAULT, LANGUAGES
from reflect_lsp.app.project import Project
from reflect_lsp.critique.context import Context
from reflect_lsp.critique.matching import MODEL, critic_of, is_part_of
from reflect_lsp.findings import Failure, Finding, Report, Usage, UsageError
from reflect_lsp.processes import ToolError
from reflect_lsp.server.documents import Document, Documents, uri_at
from reflect_lsp.server.editor import Editor, diagnostic, is_left_to
from reflect_lsp.server.workspace import Workspace
from reflect_lsp.settings import Settings
from reflect_lsp.text import Snapshot

State = Literal["reviewing", "clean", "findings", "partial", "failed", "stale", "skipped"]
Subject = str | Path
"""A review is of a document, named by its URI, or of the branch of a folder."""
T = TypeVar("T")

SERVER, USER, NOBODY = "server", "user", "nobody"
"""These own the tasks that concern no one document. Of those, the user can cancel only the user's."""
SETTLE_SECONDS = 0.3
"""Work that follows a change waits this long for the next."""
_SELF_EXPLAINING = ("settings", "reader")


@dataclass(frozen=True)
class Result:
    """A result holds what the critics last said of a subject, and the texts that this rests on."""

    findings: tuple[Finding, ...] = ()
    """They may lie in any file."""
    text: Snapshot | None = None
    """The document's last review judged this text."""
    outside_changes: int = 0
    """Other files had changed this often when that review began."""
    failures: Mapping[str, str] = field(default_factory=dict)
    """Maps each critic that failed on this text to the reason."""
    gaps: tuple[str, ...] = ()
    """Each says what has yet to look at this text."""
    has_run: bool = False
    """Its tests have run, on these very files."""
    ran: str = ""
    """Says how many tests ran, in words."""
    skipped: str = ""
    """Says why no critic looked."""
    settings: Settings | None = None
    has_leads: bool = False
    """Some findings are hidden until code near them changes."""

    def is_of(self, snapshot: Snapshot) -> bool:
        return self.text is not None and self.text.data == snapshot.data

    def knows_other_files(self, document: Document) -> bool:
        return self.text is not None and self.outside_changes == document.outside_changes


class Results:
    def __init__(self, on_changed: Callable[[Subject, set[Path | None]], None]) -> None:
        self._on_changed = on_changed
        self._results: dict[Subject, Result] = {}
        self.settled: list[str] = []
        """Lists the ids of the findings that the user has dismissed, restored or had proved, in order."""

    def of(self, subject: Subject) -> Result:
        return self._results.get(subject, Result())

    def put(self, subject: Subject, result: Result) -> None:
        old = self._results.pop(subject, Result())
        if result != Result():
            self._results[subject] = result
        changed = (*old.findings, *result.findings) if old.findings != result.findings else ()
        self._on_changed(subject, {finding.path for finding in changed})

    def record(
        self, subject: Subject, made: Report, stands: Callable[[Finding], bool], ran: bool, began: int
    ) -> None:
        """A review's findings replace the earlier ones, apart from those whose critic has yet to look again.

        Unless the review `ran` code, a claim that comes back with no proof keeps the one that it had.
        `began` is the length of `settled` at the review's start: it has no say on what the user settled since.
        """
        found = {finding.id: finding for finding in made.findings if finding.id not in self.settled[began:]}
        for old in self.of(subject).findings:
            new = found.get(old.id)
            is_bare = new and old.grounding == "reproduced" != new.grounding and not ran
            if is_bare or (new is None and (old.id in self.settled[began:] or stands(old))):
                found = {key: other for key, other in found.items() if not is_part_of(other, old)}
                found[old.id] = old
        self.put(subject, replace(self.of(subject), findings=tuple(found.values())))

    def rewrite(self, finding_id: str, new: Finding | None) -> dict[Subject, Finding]:
        """Replaces or drops a finding in every result that has it, and returns what those had."""
        self.settled.append(finding_id)
        had = {s: f for s, result in self._results.items() for f in result.findings if f.id == finding_id}
        for subject, old in had.items():
            findings = (new if finding is old else finding for finding in self.of(subject).findings)
            self.put(subject, replace(self.of(subject), findings=tuple(filter(None, findings))))
        return had

    def paths(self) -> set[Path]:
        """Returns the files in which there is a finding."""
        return {f.path for result in self._results.values() for f in result.findings if f.path}

    def elsewhere(self, document: Document) -> list[Finding]:
        """Returns what a document's review found in other files."""
        return [finding for finding in self.of(document.uri).findings if finding.path != document.path]

    def lying_in(self, document: Document, everything: bool = False) -> list[Finding]:
        """Returns all reviews' findings in a document's present text. A fault that two reviews found is given once."""
        own, path = self.of(document.uri), document.path
        others = [r for r in self._results.values() if path and r is not own]
        made = [f for f in own.findings if f.path == path] if document.is_open else []
        theirs = [finding for result in others for finding in result.findings if finding.path == path]
        if document.is_open and own.knows_other_files(document) and not (own.skipped or everything):
            # Its own review has seen newer text, and would have made these too.
            theirs = [f for f in theirs if f.method != "analysis" or f.lead or f.engine in own.failures]
        found = document.placed(made)
        for other in document.placed(theirs):
            twin = next((f for f in found if _is_same_fault(f, other)), None)
            if twin is None or (everything and twin.id != other.id):
                found.append(other)
            elif other.grounding == "reproduced" != twin.grounding:
                found[found.index(twin)] = other
        return found

    def state_and_reason(self, document: Document, findings: int) -> tuple[State, str]:
        result = self.of(document.uri)
        if document.review:
            return "reviewing", ""
        if result.skipped and not findings:
            return "skipped", result.skipped
        if not result.is_of(document.snapshot):
            return "stale", "it was edited since its review"
        if result.failures:
            return "failed", "; ".join(result.failures.values())
        if result.gaps:
            return "partial", "; ".join(result.gaps)
        if findings:
            return "findings", ""
        if not result.knows_other_files(document):
            return "stale", "another file changed since its review"
        return "clean", ""


def _is_same_fault(one: Finding, other: Finding) -> bool:
    return one.id == other.id or (one.rule == other.rule and one.span.overlaps(other.span))


class Tasks:
    """Runs work in the background. Each owner but NOBODY has at most one task of a kind, and no error is lost."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._latest: dict[tuple[str, str], asyncio.Task[Any]] = {}
        self._all: set[asyncio.Task[Any]] = set()
        self._is_closing = False

    def start(self, owner: str, kind: str, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self.adopt(owner, kind, task := asyncio.create_task(work))
        return task

    def adopt(self, owner: str, kind: str, task: asyncio.Task[Any]) -> None:
        """Cancels the task that it supersedes. The owner is a document's URI, SERVER or USER."""
        if owner != NOBODY and (old := self._latest.get((owner, kind))):
            old.cancel()
        self._latest[owner, kind] = task
        self._all.add(task)
        if self._is_closing:
            task.cancel()
        task.add_done_callback(lambda _: self._finished(owner, kind, task))

    def was_superseded(self) -> bool:
        return asyncio.current_task() not in self._latest.values()

    def cancel(self, uri: str | None, spare: object = None) -> int:
        """Cancels a document's tasks, or with None all but the server's own."""
        tasks = ((owner, task) for (owner, _), task in self._latest.items() if owner not in (SERVER, NOBODY))
        return sum(task.cancel() for owner, task in tasks if uri in (owner, None) and task is not spare)

    async def close(self) -> None:
        self._is_closing = True
        for task in self._all:
            task.cancel()
        await asyncio.gather(*self._all, return_exceptions=True)

    def _finished(self, owner: str, kind: str, task: asyncio.Task[Any]) -> None:
        self._all.discard(task)
        if self._latest.get((owner, kind)) is task:
            del self._latest[owner, kind]
        if not task.cancelled() and (error := task.exception()):
            self._editor.log("".join(traceback.format_exception(error)))
            warning = f"a fault in reflect-lsp stopped the {kind}: {error!r}. The log has the details"
            if self._editor.is_news("faults", repr(error)):
                self._editor.warn(warning)


class Session:
    def __init__(self, server: LanguageServer) -> None:
        self.editor = Editor(server)
        self.documents = Documents()
        self.results = Results(self._publish_result)
        self.workspace = Workspace(self.editor)
        self.tasks = Tasks(self.editor)
        self.bases: dict[Path, str] = {}
        """Maps each folder whose branch is under review to the ref that the branch is based on."""
        self.dismissed: dict[str, dict[Subject, Finding]] = {}
        """Holds the findings dismissed since the server started, by id and in order, as each result had them."""
        self.last_run = "No fix or refine has run since the server started."
        self.on_published: Callable[[], None] = lambda: None

    async def context(self, project: Project, document: Document) -> Context:
        """Returns the code as the user sees it: with what is typed in other files, unless that is half typed.

        While its branch is under review, the change is the branch's, so both reviews ask the same and agree.
        """
        head, change = project.history.work_tree(), None
        if base := self.bases.get(self.workspace.folder_of(document.path or project.root) or project.root):
            with suppress(UsageError, ToolError):
                change = await project.history.change(head, base, lambda path: not project.excludes(path))
        typed = [other for other in self.documents.unsaved() if other.parses]
        for other in typed:
            other.was_read_unsaved |= other is not document
        return (await project.context(head, change)).with_buffers(other.snapshot for other in typed)

    def file_at(self, path: Path) -> Document:
        """Returns the open document, or else the saved file."""
        if not (document := self.documents.at(path)):
            uri = self.workspace.uri_of(path)
            document = Document(uri, self.editor.encoding, Snapshot(b"", DEFAULT.grammar, path))
            document.is_open = False
            document.reload()
        return document

    def visible(self, document: Document) -> list[Finding]:
        tools = document.project.settings.evidence_only if document.project else ()
        return [finding for finding in self.results.lying_in(document) if not is_left_to(tools, finding)]

    def publish(self, document: Document, is_typing: bool = False) -> None:
        """Sends the diagnostics of each part of a document, unless they are those that were last sent."""
        sent = document.sent_diagnostics
        found: dict[str, list[types.Diagnostic]] = {uri: [] for uri in document.marked}
        if not is_typing:
            found[document.uri] = []
        for finding in self.visible(document):
            uri = uri_at(finding.snapshot, finding.span.start, document.uri)
            found.setdefault(uri, []).append(diagnostic(finding, uri, document.encoding))
        for uri, diagnostics in sorted(found.items()):
            version = document.versions.get(uri) if document.is_open else None
            if (params := types.PublishDiagnosticsParams(uri, diagnostics, version)) != sent.get(uri):
                sent[uri] = params
                self.editor.server.text_document_publish_diagnostics(params)
        document.marked = {uri for uri in found if found[uri]}
        self.publish_status(document)
        if found:
            self.on_published()

    def publish_files(self, paths: Iterable[Path | None]) -> None:
        for path in filter(None, paths):
            self.publish(self.file_at(path))

    def publish_status(self, document: Document, again: bool = False) -> None:
        """Sends the status if it differs from the last one. Call this after anything that may bear on it."""
        if not (document.is_open and (project := document.project)):
            return
        own, others = len(self.visible(document)), len(self.results.elsewhere(document))
        state, detail = self.results.state_and_reason(document, own + others)
        status = status_of(document.uri, state, detail, document.spent_today) | {
            "findings": own,
            "elsewhere": others,
            "model": project.settings.model if project.has_model else None,
            "run": project.settings.run,
            "ran": "" if state in ("reviewing", "stale") else self.results.of(document.uri).ran,
        }
        if again or status != document.sent_status:
            document.sent_status = status
            self.editor.notify("status", status)
            self.on_published()

    def tell_problems(self, project: Project, report: Report, is_demanded: bool) -> None:
        """Says each failure and note once, until it goes away. A review that the user asked for says it again."""
        editor, failed = self.editor, set(map(critic_of, report.failures))
        tools = (tool for name in project.toolchains for tool in LANGUAGES[name].analysers)
        worked = {*_SELF_EXPLAINING, *tools, *([MODEL] if report.usage.units_reviewed else [])}
        for critic in worked | failed if is_demanded else worked - failed:
            editor.said.pop((project.root, critic), None)
        for failure in report.failures:
            editor.log(sentence := sentence_of(failure, project))
            # An endpoint words the same trouble anew each time, so only its kind counts.
            trouble = failure.message if failure.kind == "usage" else failure.kind
            if editor.is_news((project.root, critic_of(failure)), trouble):
                editor.warn(f"{sentence}; the tools go on" if failure.kind == "daily-cap" else sentence)
        for note in report.notes:
            if editor.is_news((project.root, "notes"), note):
                editor.say(note)

    def _publish_result(self, subject: Subject, paths: set[Path | None]) -> None:
        document = self.documents.get(subject) if isinstance(subject, str) else None
        self.publish_files(paths - {document.path} if document else paths)
        if document:
            self.publish(document)


def status_of(uri: str, state: str, detail: str, today: Usage) -> dict[str, object]:
    """Returns the parameters of `reflect/status` for a document with no findings."""
    status = {"uri": uri, "state": state, "detail": detail, "findings": 0, "elsewhere": 0, "run": False}
    return status | {"today": {"tokens": today.tokens, "cost": today.cost}}


def sentence_of(failure: Failure, project: Project) -> str:
    """The reason comes first, since an editor cuts a long message."""
    name, reason = project.relative(failure.path) if failure.path else "", failure.message
    if failure.critic in _SELF_EXPLAINING:
        return f"{name}: {reason}" if name else reason
    return f"{reason.rstrip('.')}. The review of {name or 'this code'} is incomplete ({failure.critic})"
