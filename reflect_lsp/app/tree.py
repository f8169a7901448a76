"""The files that a batch reviews, and the projects that they belong to."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from reflect_lsp.app.project import Project
from reflect_lsp.app.reading import given_snapshot, read_snapshot
from reflect_lsp.app.request import Request
from reflect_lsp.findings import Failure, Report
from reflect_lsp.repo.walking import python_files
from reflect_lsp.settings.places import absolute, find_repository, find_root
from reflect_lsp.text.snapshot import Snapshot


class Tree:
    """The work tree. `reports` gathers what could not be listed or was passed over."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.projects: dict[Path, Project] = {}
        self.reports: list[Report] = []
        self._root_of = cache(self._find_root)

    def project_of(self, folder: Path) -> Project:
        root = self._root_of(folder)
        if root not in self.projects:
            self.projects[root] = self._open(root)
        return self.projects[root]

    def read(self, path: Path) -> Snapshot:
        """Raises UnreadableError."""
        text = self.request.text
        return read_snapshot(path) if text is None else given_snapshot(text, path)

    async def files(self, paths: Iterable[Path]) -> list[Path]:
        """A file that is named is reviewed whatever ignores it."""
        files: list[Path] = []
        for path in paths:
            if self.request.text is None and not self._exists(path):
                self.reports.append(Report(failures=(Failure(path, "reader", "does not exist", "usage"),)))
            elif self._is_folder(path):
                files += await self._under(path)
            elif not (self.request.force_exclude and self.project_of(path.parent).excludes(path)):
                files.append(path)
        return list(dict.fromkeys(files))

    def in_shard(self, path: Path) -> bool:
        shard = self.request.shard
        if shard is None:
            return True
        root = self._root_of(path.parent)
        return shard.holds(path.relative_to(find_repository(root) or root).as_posix())

    def fail(self, path: Path, message: str) -> None:
        self.reports.append(Report(failures=(Failure(path, "reader", message),)))

    async def close(self) -> None:
        for project in self.projects.values():
            await project.close()

    async def _under(self, folder: Path) -> list[Path]:
        outer = self.project_of(folder)
        is_wanted = outer.excludes(folder / "_")
        kept = [
            file
            for file in await self._walk(folder, outer.root)
            if is_wanted or not (outer.excludes(file) or self.project_of(file.parent).excludes(file))
        ]
        links = [file for file in kept if self.project_of(file.parent).leaves(file)]
        notes = [
            f"{outer.relative(link)} is a link that leaves the project, so it is skipped" for link in links
        ]
        self.reports.append(Report(notes=(*notes, *[f"No Python files under {folder}"] * (not kept))))
        return [file for file in kept if file not in links]

    async def _walk(self, folder: Path, root: Path) -> list[Path]:
        return await python_files(
            folder, root, lambda error: self.fail(Path(error.filename), f"cannot be read: {error.strerror}")
        )

    def _exists(self, path: Path) -> bool:
        return os.path.lexists(path)

    def _is_folder(self, path: Path) -> bool:
        return os.path.isdir(path)

    def _find_root(self, folder: Path) -> Path:
        return find_root(folder, absolute("."))

    def _open(self, root: Path) -> Project:
        return Project(root, self.request.settings)
