"""Reviews a folder's saved files against their base, as `review --diff` does, and keeps the result current."""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import asdict, replace
from pathlib import Path

from reflect_lsp.app.batch import Batch
from reflect_lsp.app.request import Request
from reflect_lsp.critique.matching import is_unjudged, silenced
from reflect_lsp.findings import SEVERITIES, Finding, Report, UsageError
from reflect_lsp.jobs import Listeners
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.git import Repository
from reflect_lsp.repo.work_tree import ignored_files
from reflect_lsp.report import counted
from reflect_lsp.report.contract import report_json
from reflect_lsp.report.text import markdown
from reflect_lsp.server.actions import commands_for
from reflect_lsp.server.editor import Progress
from reflect_lsp.server.session import NOBODY, SETTLE_SECONDS, USER, Result, Session
from reflect_lsp.settings.files import stamp
from reflect_lsp.settings.places import find_root
from reflect_lsp.text import Snapshot, Span

_USUAL_BASES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")


class Branches:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._branches: dict[Path, _Branch] = {}
        session.on_published = self._send_lists

    async def review(self, folders: list[Path], base: str) -> dict[str, object]:
        """Reviews each folder in turn, and returns the JSON of the report. Raises UsageError if none can be."""
        session, reports, bases, refusals = self._session, [], [], []
        if not session.editor.trusts_workspace:
            raise UsageError("this workspace is not trusted, so its files are reviewed only one by one")
        for folder in folders:
            try:
                chosen = await _base_of(folder, base or session.bases.get(folder))
                reports.append(await self._begin(folder, chosen))
                bases.append(chosen)
            except (UsageError, ToolError) as error:
                refusals.append(f"{folder.name}: {error}")
        if not reports:
            raise UsageError("; ".join(refusals) or "no folder is open, so there are no changes to review")
        report, since = Report.merged(reports), " and ".join(dict.fromkeys(bases))
        found = counted(len(report.findings), "finding") if report.findings else "no findings"
        start = "the review is incomplete; so far, " if report.failures else ""
        said = [f"{start}{found} in your changes since {since} ({counted(report.files, 'file')})"]
        if report.skipped:
            said.append(f"{counted(len(report.skipped), 'changed file')} skipped")
        if unsaved := [document.path.name for document in session.documents.unsaved() if document.path]:
            said.append(f"what is unsaved in {', '.join(unsaved)} was not reviewed")
        session.editor.say("; ".join([*said, *refusals]))
        return report_json(report) | {"base": bases[0]}

    def end(self, folders: Iterable[Path]) -> None:
        session = self._session
        for folder in filter(self._branches.__contains__, folders):
            self._branches.pop(folder).has_ended = True
            del session.bases[folder]
            session.results.put(folder, Result())
            session.editor.notify("review", {"uri": session.workspace.uri_of(folder), "state": "ended"})

    def outdate(self, path: Path | None = None, tokens: int | None = None) -> None:
        """Follows a change at a path, or anywhere. `tokens` are what the save that made it has left."""
        for folder, branch in self._branches.items():
            if path is None or path.is_relative_to(folder):
                branch.is_due, branch.tokens = True, branch.tokens if tokens is None else tokens
                if not branch.update or branch.update.done():
                    work = self._update(branch)
                    branch.update = self._session.tasks.start(USER, f"update of {folder}", work)
                    branch.update.add_done_callback(lambda _: self._send_lists())
        self._send_lists()

    def look_for_changes(self, paths: Collection[Path] = ()) -> None:
        """Polls the files that a review has seen and git's log, and considers other paths that are said to be new."""

        async def look(folder: Path, unseen: list[Path]) -> None:
            if set(unseen) - await ignored_files(unseen, folder):
                self.outdate(folder)

        for folder, branch in self._branches.items():
            inside = (path for path in paths if path.is_relative_to(folder) and ".git" not in path.parts)
            if (now := {path: stamp(path) for path in branch.stamps}) != branch.stamps:
                branch.stamps = now
                self.outdate(folder)
            elif unseen := [path for path in inside if path not in now]:
                self._session.tasks.start(NOBODY, "look at new files", look(folder, unseen))

    async def _begin(self, folder: Path, base: str) -> Report:
        session = self._session
        async with session.workspace.project_of(folder) as project:
            # A wrong base must not end the review that is there.
            await project.history.change(project.history.work_tree(), base, lambda path: True)
            log = await project.history.repository.text("rev-parse", "--git-path", "logs/HEAD")
            branch = self._branches.setdefault(folder, _Branch(session, folder, project.history.top / log))
            session.bases[folder], branch.sent = base, None
            report = await branch.review(Request([folder], diff=base), f"Reviewing the changes since {base}")
            for note in report.notes:
                session.editor.log(note)
            session.tell_problems(project, replace(report, notes=()), is_demanded=True)
        return report

    async def _update(self, branch: "_Branch") -> None:
        session, folder = self._session, branch.folder
        try:
            while branch.is_due:
                await asyncio.sleep(SETTLE_SECONDS)
                if branch.has_ended:
                    return
                # What a document's review is asking will be in the cache.
                if not any(document.review for document in session.documents.watched()):
                    base, tokens = session.bases[folder], branch.tokens
                    await branch.review(Request([folder], diff=base, free=tokens is None, tokens=tokens))
        except UsageError as error:
            session.editor.warn(f"the review of your changes has ended: {error}")
            self.end([folder])

    def _send_lists(self) -> None:
        for branch in self._branches.values():
            branch.send_list()


class _Branch:
    """Reviews one folder, and sends the list that a person works through."""

    def __init__(self, session: Session, folder: Path, log: Path) -> None:
        self._session, self.folder = session, folder
        self.is_due = self.has_ended = False
        self.tokens: int | None = None
        """A save has left this much to spend on the next review. With None, that review is free."""
        self.update: asyncio.Task[None] | None = None
        self.stamps: dict[Path, tuple[int, int] | None] = {log: stamp(log)}
        self.sent: object = None
        self._turn, self._step = asyncio.Lock(), ""
        self._report = Report()
        """The latest report says what became of each file. The findings are in the store of results."""

    async def review(self, request: Request, title: str = "") -> Report:
        """Shows a progress bar if it is given a title. Raises UsageError."""
        session, folder = self._session, self.folder

        def record(report: Report, is_final: bool = False) -> None:
            def stays(old: Finding) -> bool:
                return old.id not in unwanted and (not is_final or is_unjudged(old, report))

            if not self.has_ended:
                session.results.record(folder, report, stays, is_final and not request.free, began)

        async with self._turn, session.workspace.project_of(folder) as project:
            self.is_due, self.tokens, began = False, None, len(session.results.settled)
            self.stamps = {path: stamp(path) for path in self.stamps}
            unwanted = await silenced(await project.context(), session.results.of(folder).findings)
            request = replace(request, settings=project.editor_settings, client=session.editor.model_client)
            with Progress(session.editor, title) as progress:
                progress.on_step = self._show_step
                listeners = Listeners(progress.count_units, progress.count_tokens, progress.show, record)
                batch = Batch(request, listeners)
                try:
                    progress.show("reading the change")
                    record(report := await batch.run(), is_final=True)
                except BaseException:
                    report = batch.stopped("it was stopped before its end")
                    raise
                finally:
                    files = (f.path for fs in (report.reviewed, report.skipped, report.findings) for f in fs)
                    self.stamps = {path: stamp(path) for path in files if path} | self.stamps
                    self._report = report
                    self._show_step("")
        return report

    def _show_step(self, step: str) -> None:
        self._step = step
        self.send_list()

    def send_list(self) -> None:
        """Sends `reflect/review` if it has changed. Files go by their first finding, and proved ones go first."""
        if self.has_ended:
            return
        session, folder, report, states = self._session, self.folder, self._report, self._states()
        step = self._step or ("catching up" if self.update and not self.update.done() else "")
        findings, files = session.results.of(folder).findings, []
        has_model = any("model" in file.by for file in report.reviewed) or bool(report.waiting)
        for path in sorted({*states, *(finding.path for finding in findings if finding.path)}):
            own = [finding for finding in findings if finding.path == path]
            own = sorted(session.file_at(path).placed(own), key=_rank) if own else []
            state, why = states.get(path, ("waiting", "") if step else ("reviewed", "the change bears on it"))
            file = {
                "uri": session.workspace.uri_of(path),
                "path": path.relative_to(folder).as_posix() if path.is_relative_to(folder) else str(path),
                "state": state,
                "detail": why,
                "findings": [self._item(finding, has_model) for finding in own],
                "untested": [
                    {"symbol": None if one.unit.kind == "module" else one.unit.symbol}
                    | self._place(one.snapshot, one.unit.span)
                    for one in report.untested
                    if one.snapshot.path == path
                ],
            }
            files.append(((not own, _rank(own[0])[:2] if own else state == "skipped"), file))
        left = [failure.message for failure in report.failures if failure.path not in states]
        left += ["tests have yet to run on this version of the code"] * report.is_run_due
        listed = {
            "uri": session.workspace.uri_of(folder),
            "name": folder.name,
            "base": session.bases[folder],
            "state": "reviewing" if step else "done",
            "detail": step or "; ".join(dict.fromkeys(left)),
            "summary": report.summary,
            "files": [file for _, file in sorted(files, key=lambda pair: pair[0])],
        }
        if listed != self.sent:
            self.sent = listed
            session.editor.notify("review", listed)

    def _states(self) -> dict[Path, tuple[str, str]]:
        report, documents = self._report, self._session.documents.open.values()
        states = {file.path: ("skipped", file.reason) for file in report.skipped}
        states |= {file.path: ("reviewed", f"by {', '.join(file.by)}") for file in report.reviewed}
        unseen = Counter(one.snapshot.path for one in report.waiting)
        waiting = {path: f"the model has yet to see {counted(n, 'unit')}" for path, n in unseen.items()}
        known = {*states, *waiting}
        waiting |= {failure.path: failure.message for failure in report.failures}
        waiting |= {d.path: "save it to review it" for d in documents if d.is_edited}
        return states | {path: ("waiting", why) for path, why in waiting.items() if path and path in known}

    def _item(self, finding: Finding, has_model: bool) -> dict[str, object]:
        proof = asdict(finding.proof) if finding.proof else None
        if not proof and finding.path and finding.failing:
            suite = find_root(finding.path.parent) / finding.failing[0][0]
            proof = {"uri": suite.as_uri()} if suite.is_file() else None
        return {
            **{key: getattr(finding, key) for key in ("id", "rule", "severity", "grounding", "message")},
            **self._place(finding.snapshot, finding.span),
            "hover": markdown(finding),
            "proof": proof,
            "commands": list(commands_for(finding, has_model or bool(finding.proposal))),
        }

    def _place(self, snapshot: Snapshot, span: Span) -> dict[str, object]:
        """In a notebook, open or closed, the position counts within the cell."""
        start = snapshot.ends(span, self._session.editor.encoding)[0]
        return {"cell": start.cell, "position": {"line": start.line - 1, "character": start.column - 1}}


def _rank(finding: Finding) -> tuple[int, int, int]:
    return finding.grounding != "reproduced", SEVERITIES.index(finding.severity), finding.span.start


async def _base_of(folder: Path, named: str | None) -> str:
    if (repository := Repository.around(folder)) is None:
        raise UsageError("it is not in a git repository, so it has no changes to review")
    if named:
        return named
    for name in _USUAL_BASES:
        if await repository.commit(name):
            return name
    raise UsageError("there is no origin/HEAD, main or master, so name the branch that yours is based on")
