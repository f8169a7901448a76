"""Review my changes: a folder's saved files against their base, as `review --diff` does it, and kept current."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from reflect_lsp.app.batch import Batch
from reflect_lsp.app.request import Request, UsageError
from reflect_lsp.critique.standing import is_unjudged, silenced
from reflect_lsp.findings import Failure, Finding, Report
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.git import Repository
from reflect_lsp.repo.history import NoBaseError
from reflect_lsp.repo.walking import ignored_files
from reflect_lsp.report.sentences import counted
from reflect_lsp.server.branch_list import listed
from reflect_lsp.server.editor import CommandError
from reflect_lsp.server.failures import tell
from reflect_lsp.server.progress import Progress
from reflect_lsp.server.results import Result
from reflect_lsp.server.session import Session
from reflect_lsp.settings.files import stamp
from reflect_lsp.settings.places import find_repository

_USUAL_BASES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")
_SETTLE_SECONDS = 0.3
_STOPPED = Report(failures=(Failure(None, "review", "it was stopped before its end"),))


@dataclass
class _Branch:
    report: Report = field(default_factory=Report)
    """The latest, for what it says of the files. The findings are in the store."""
    step: str = ""
    """What the review that has the turn is busy with."""
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    catching_up: "asyncio.Task[None] | None" = None
    is_due: bool = False
    tokens: int | None = None
    """What a save has left to spend on the next review. With None, that is a free one."""
    stamps: dict[Path, tuple[int, int] | None] = field(default_factory=dict)
    sent: object = None

    @property
    def is_catching_up(self) -> bool:
        return self.catching_up is not None and not self.catching_up.done()


class Branches:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._branches: dict[Path, _Branch] = {}
        session.publisher.on_published = self._send

    async def review(self, folders: list[Path], base: str) -> tuple[Report, str]:
        """Each folder in turn. Also gives the first one's base. Raises RefusedError when none can be reviewed."""
        session, reports, bases, refusals = self._session, list[Report](), list[str](), list[str]()
        if not session.editor.trusts_workspace:
            raise CommandError("this workspace is not trusted, so its files are reviewed only one by one")
        for folder in folders:
            try:
                if (repository := Repository.around(folder)) is None:
                    raise CommandError("it is not in a git repository, so it has no changes to review")
                chosen = base or session.bases.get(folder) or await _usual_base(repository)
                reports.append(await self._begin(folder, chosen))
                bases.append(chosen)
            except (CommandError, UsageError, NoBaseError, ToolError) as error:
                refusals.append(f"{folder.name}: {error}")
        if not reports:
            raise CommandError("; ".join(refusals) or "no folder is open, so there are no changes to review")
        report = Report.merged(reports)
        session.editor.say("; ".join([*self._summary(report, " and ".join(dict.fromkeys(bases))), *refusals]))
        return report, bases[0]

    def end(self, folders: list[Path]) -> None:
        for folder in filter(self._branches.__contains__, folders):
            del self._branches[folder], self._session.bases[folder]
            self._session.results.put(folder, Result())
            self._session.editor.list_review(
                {"uri": self._session.workspace.uri_of(folder), "state": "ended"}
            )

    def outdate(self, path: Path | None = None, tokens: int | None = None) -> None:
        """After a change at a path, or anywhere. `tokens` are what the save that made it has left."""
        for folder, branch in self._branches.items():
            if path is None or path.is_relative_to(folder):
                branch.is_due, branch.tokens = True, branch.tokens if tokens is None else tokens
                if not branch.is_catching_up:
                    work = self._catch_up(folder, branch)
                    branch.catching_up = self._session.tasks.start_command(f"update of {folder}", work)
                    branch.catching_up.add_done_callback(lambda _: self._send())
        self._send()

    def files_changed(self, paths: set[Path]) -> None:
        async def look(folder: Path, unseen: list[Path]) -> None:
            if set(unseen) - await ignored_files(unseen, folder):
                self.outdate(folder)

        for folder, branch in self._branches.items():
            inside = (path for path in paths if path.is_relative_to(folder) and ".git" not in path.parts)
            if unseen := [path for path in inside if branch.stamps.get(path, ()) != stamp(path)]:
                self._session.tasks.start(None, f"look at {unseen}", look(folder, unseen))

    def poll(self) -> None:
        """Not every editor watches files, and none watches git's."""
        for folder, branch in self._branches.items():
            if (now := {path: stamp(path) for path in branch.stamps}) != branch.stamps:
                branch.stamps = now
                self.outdate(folder)

    async def _begin(self, folder: Path, base: str) -> Report:
        session = self._session
        async with session.workspace.project_at(folder) as project:
            # A wrong base must not end the review that is there.
            await project.history.change(project.history.work_tree(), base, lambda path: True)
            branch = self._branches.setdefault(folder, _Branch())
            session.bases[folder], branch.sent = base, None
            with session.editor.progress(f"Reviewing the changes since {base}") as progress:
                report = await self._review(folder, branch, Request([folder], diff=base), progress)
            for note in report.notes:
                session.editor.log(note)
            tell(session.editor, project, report.failures, Report(usage=report.usage), asked=True)
        return report

    async def _catch_up(self, folder: Path, branch: _Branch) -> None:
        session = self._session
        try:
            while branch.is_due:
                await asyncio.sleep(_SETTLE_SECONDS)
                if not (base := session.bases.get(folder)):
                    return
                # What a document's review is asking will be in the cache.
                if not any(document.review for document in session.documents.watched()):
                    request = Request([folder], diff=base, free=branch.tokens is None, tokens=branch.tokens)
                    await self._review(folder, branch, request, Progress(session.editor.server, "", False))
        except UsageError as error:
            self._session.editor.warn(f"the review of your changes has ended: {error}")
            self.end([folder])

    async def _review(self, folder: Path, branch: _Branch, request: Request, progress: Progress) -> Report:
        """Raises UsageError."""
        session = self._session

        def record(report: Report, is_final: bool = False) -> None:
            def stands(old: Finding) -> bool:
                return old.id not in unwanted and (not is_final or is_unjudged(old, report))

            if self._branches.get(folder) is branch:
                session.results.record(folder, report.findings, stands, is_final and not request.free)

        async with branch.turn, session.workspace.project_at(folder) as project:
            branch.is_due, branch.tokens = False, None
            progress.on_step = lambda step: self._show_step(branch, step)
            log = (find_repository(folder) or folder) / ".git" / "logs" / "HEAD"
            branch.stamps = {path: stamp(path) for path in (log, *branch.stamps)}
            unwanted = await silenced(await project.context(), session.results.of(folder).findings)
            settings, client = session.workspace.overrides(project.root), session.editor.model_client
            request = replace(request, settings=settings, client=client)
            batch = Batch(request, progress.count_units, progress.count_tokens, progress.count_step, record)
            try:
                progress.show("reading the change")
                record(report := await batch.run(), is_final=True)
            except BaseException:
                report = Report.merged([batch.report, _STOPPED])
                raise
            finally:
                files = [f.path for some in (report.reviewed, report.skipped, report.findings) for f in some]
                branch.stamps = {path: stamp(path) for path in files if path} | branch.stamps
                branch.report = report
                self._show_step(branch, "")
        return report

    def _show_step(self, branch: _Branch, step: str) -> None:
        branch.step = step
        self._send()

    def _send(self) -> None:
        for folder, branch in self._branches.items():
            step = branch.step or ("catching up" if branch.is_catching_up else "")
            if (now := listed(self._session, folder, branch.report, step)) != branch.sent:
                branch.sent = now
                self._session.editor.list_review(now)

    def _summary(self, report: Report, base: str) -> Iterator[str]:
        found = counted(len(report.findings), "finding") if report.findings else "no findings"
        start = "the review is incomplete; so far, " if report.failures else ""
        yield f"{start}{found} in your changes since {base} ({counted(report.files, 'file')})"
        if report.skipped:
            yield f"{counted(len(report.skipped), 'changed file')} skipped"
        if unsaved := [document.path.name for document in self._session.documents.unsaved() if document.path]:
            yield f"what is unsaved in {', '.join(unsaved)} was not reviewed"


async def _usual_base(repository: Repository) -> str:
    for name in _USUAL_BASES:
        if await repository.commit(name):
            return name
    raise CommandError("there is no origin/HEAD, main or master, so name the branch that yours is based on")
