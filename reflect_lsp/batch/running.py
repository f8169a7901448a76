"""Reviewing files on disk, project by project: what the command line and the library share."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from reflect_lsp.backends.model.budget import Budget
from reflect_lsp.backends.walking import python_files
from reflect_lsp.critique.critic import Job, Target
from reflect_lsp.critique.driver import Review
from reflect_lsp.critique.project import Project
from reflect_lsp.findings import Failure, Finding, Report
from reflect_lsp.revise.interrupting import unless
from reflect_lsp.settings.places import absolute, find_root
from reflect_lsp.syntax.decoding import MAX_BYTES, UnreadableError
from reflect_lsp.syntax.snapshot import Snapshot
from reflect_lsp.syntax.spans import Span

_OTHER_LANGUAGES = frozenset(
    {".ipynb", ".md", ".rst", ".txt", ".toml", ".json", ".yml", ".yaml", ".cfg", ".js", ".ts"}
)


class UsageError(ValueError):
    """The caller asked for something that cannot be done. The message says why."""


@dataclass(frozen=True)
class Request:
    paths: Sequence[str | Path] = (".",)
    text: str | None = None
    """Stands in for the contents of the one path, which need not exist."""
    lines: tuple[int, int] | None = None
    goal: str | None = None
    show_all: bool = False
    suggest: bool = False
    fix: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)


def read_snapshot(path: Path) -> Snapshot:
    """Raises UnreadableError."""
    if path.suffix.lower() in _OTHER_LANGUAGES:
        raise UnreadableError("is not a Python source file")
    try:
        # Reading a pipe or a device could take for ever.
        if not path.is_file():
            raise UnreadableError("is not a regular file" if path.exists() else "is a link to nothing")
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UnreadableError(f"cannot be read: {error.strerror}") from None
    if len(raw) > MAX_BYTES:
        raise UnreadableError(f"is larger than the limit of {MAX_BYTES // 1_000_000} MB")
    return Snapshot.from_bytes(raw, path)


def selected(snapshot: Snapshot, lines: tuple[int, int] | None) -> Span | None:
    """Raises UsageError."""
    if lines is None:
        return None
    last = snapshot.lines.covered(snapshot.span)[-1] + 1
    if not 1 <= lines[0] <= lines[1]:
        raise UsageError(f"lines {lines[0]}-{lines[1]} are no range: count from 1, the first before the last")
    if lines[0] > last:
        raise UsageError(f"lines {lines[0]}-{lines[1]} lie past the end of the file, which has {last}")
    return snapshot.line_range(lines[0], min(lines[1], last))


class Batch:
    """One run. `report` can be read at any time, so an interrupted run still has its partial results."""

    def __init__(
        self, request: Request, on_progress: Callable[[int, int], None] = lambda done, total: None
    ) -> None:
        self.request = request
        self.projects: dict[Path, Project] = {}
        self._on_progress = on_progress
        self._root_of = cache(lambda folder: find_root(folder, absolute(".")))
        self._reports: list[Report] = []
        self._unfinished: Callable[[], Report] = Report
        self._budget: Budget | None = None

    @property
    def report(self) -> Report:
        return Report.merged([*self._reports, self._unfinished()])

    async def run(self) -> Report:
        """Raises UsageError."""
        try:
            for project, targets in (await self.targets()).items():
                # Each project keeps a ty of its own, so they take turns.
                async with project:
                    self._reports.append(await self._review(project, targets))
                    self._unfinished = Report
        finally:
            for project in self.projects.values():
                await project.close()
        return self.report

    async def run_unless(self, interrupt: asyncio.Event) -> Report:
        """Setting the event ends the run with what it has, as an incomplete one."""
        cancelled = Report(failures=(Failure(None, "review", "cancelled"),))
        return await unless(interrupt, self.run()) or Report.merged([self.report, cancelled])

    def project_of(self, folder: Path) -> Project:
        root = self._root_of(folder)
        if root not in self.projects:
            self.projects[root] = Project(root, self.request.settings)
        return self.projects[root]

    async def targets(self) -> dict[Project, list[Target]]:
        request = self.request
        paths = list(dict.fromkeys(map(absolute, request.paths)))
        if (request.lines or request.text is not None) and (len(paths) != 1 or paths[0].is_dir()):
            raise UsageError("lines can be selected, and text given, for exactly one file")
        found: dict[Project, list[Target]] = defaultdict(list)
        for path in await self._files(paths) if request.text is None else paths:
            try:
                snapshot = (
                    read_snapshot(path) if request.text is None else Snapshot.from_text(request.text, path)
                )
                found[self.project_of(path.parent)].append(
                    Target(snapshot, selected(snapshot, request.lines))
                )
            except UnreadableError as error:
                self._fail(path, str(error))
        self._reports += [project.problems for project in self.projects.values() if project not in found]
        return found

    async def _files(self, paths: list[Path]) -> list[Path]:
        """A file that is named is reviewed whatever ignores it."""
        files: list[Path] = []
        for path in paths:
            if not os.path.lexists(path):
                self._reports.append(Report(failures=(Failure(path, "reader", "does not exist", "usage"),)))
            elif not os.path.isdir(path):
                files.append(path)
            else:
                outer = self.project_of(path)
                walked = await python_files(path, outer.root, self._unreadable_folder)
                is_wanted = outer.excludes(path / "_")
                kept = [
                    f
                    for f in walked
                    if is_wanted or not (outer.excludes(f) or self.project_of(f.parent).excludes(f))
                ]
                links = [file for file in kept if self.project_of(file.parent).leaves(file)]
                notes = [
                    f"{outer.relative(link)} is a link that leaves the project, so it is skipped"
                    for link in links
                ]
                self._reports.append(Report(notes=(*notes, *[f"No Python files under {path}"] * (not kept))))
                files += (file for file in kept if file not in links)
        return list(dict.fromkeys(files))

    def _unreadable_folder(self, error: OSError) -> None:
        self._fail(Path(error.filename), f"cannot be read: {error.strerror}")

    def _fail(self, path: Path, message: str) -> None:
        self._reports.append(Report(failures=(Failure(path, "reader", message),)))

    async def _review(self, project: Project, targets: list[Target]) -> Report:
        request = self.request
        self._budget = Budget(project.settings, project.ledger, after=self._budget)
        job = Job(
            tuple(targets),
            self._budget,
            request.goal,
            show_all=request.show_all,
            on_progress=self._on_progress,
        )
        review = Review(project, job)
        self._unfinished = lambda: review.report
        report = await review.run()
        if not (request.suggest or request.fix):
            return report
        from reflect_lsp.batch.applying import apply_fixes
        from reflect_lsp.revise.fixer import Fixer

        fixer = Fixer(project)
        report = await fixer.suggest(report, self._budget)
        return await apply_fixes(project, fixer, job, report, self._written) if request.fix else report

    def _written(self, fixed: Sequence[Finding]) -> None:
        self._reports.append(Report(fixed=tuple(fixed)))
