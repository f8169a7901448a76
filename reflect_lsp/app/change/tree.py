"""The two sides of a change: the base, and the work tree or the index."""

import contextlib
import copy
import os
import tempfile
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

from reflect_lsp.app.change.base import find_base, repository_of
from reflect_lsp.app.change.guarding import changes_ty_settings, own_settings
from reflect_lsp.app.project import Project
from reflect_lsp.app.reading import read_snapshot
from reflect_lsp.app.request import Request, UsageError
from reflect_lsp.app.tree import Tree
from reflect_lsp.findings import Report
from reflect_lsp.languages.python.syntax.grammar import SUFFIXES
from reflect_lsp.languages.python.tools.checkout_ty import CheckoutTy
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.checkout import SOURCES, Checkout, is_needed
from reflect_lsp.repo.git import SUBMODULE, Repository
from reflect_lsp.repo.walking import is_foreign
from reflect_lsp.review import guidance
from reflect_lsp.review.changes import ChangesSince
from reflect_lsp.settings.files import Disk, Files
from reflect_lsp.settings.places import PROJECT_MARKS
from reflect_lsp.text.decoding import UnreadableError
from reflect_lsp.text.snapshot import Snapshot


class ChangedTree(Tree):
    def __init__(
        self, request: Request, repository: Repository, paths: Sequence[Path], scratch: Path
    ) -> None:
        super().__init__(request)
        self.moves: dict[Path, Path] = {}
        """Each file that may differ, added and deleted ones too, with its path in the base."""
        self._repository = repository
        self._paths = paths
        self._scratch = scratch
        self._base = Checkout(repository.top, scratch / "base")
        self._index = Checkout(repository.top, scratch / "index") if request.staged else None
        self._head = self._index
        """What ty reads in place of the work tree."""
        self._unstaged: list[Path] = []
        self._read_base = cache(self._from_base)

    @classmethod
    @contextlib.asynccontextmanager
    async def opened(cls, request: Request, paths: Sequence[Path]) -> AsyncIterator[Self]:
        """Raises UsageError and ToolError."""
        repository = repository_of(paths)
        try:
            folder = tempfile.TemporaryDirectory(prefix="reflect-change-", ignore_cleanup_errors=True)
        except OSError as error:
            raise ToolError(f"no scratch folder can be made: {error.strerror}") from None
        with folder as scratch:
            tree = cls(request, repository, paths, Path(os.path.realpath(scratch)))
            try:
                await tree._load()
                yield tree
            finally:
                await tree.close()

    def read(self, path: Path) -> Snapshot:
        if self._index:
            return replace(read_snapshot(self._index.place(path)), path=path)
        return super().read(path) if path in self._paths else read_snapshot(path)

    def before(self, path: Path) -> Snapshot | None:
        """A file as the base has it, under its path there."""
        return self._read_base(self.moves.get(path, path))

    def fail(self, path: Path, message: str) -> None:
        """A file that the change leaves alone was as unreadable before."""
        if path in self.moves or path.is_dir():
            super().fail(path, message)

    async def files(self, paths: Iterable[Path]) -> list[Path]:
        paths = list(paths)
        deleted = {gone for path in self._gone for gone in (path, *path.parents) if not self._exists(gone)}
        files = await super().files(path for path in paths if path not in deleted)
        passed_over = sorted(
            self._repository.name(path)
            for path in self.moves.keys() - set(files)
            if path.suffix.lower() in SUFFIXES and self._exists(path) and any(map(path.is_relative_to, paths))
        )
        if passed_over:
            more = f" and {len(passed_over) - 5} more" if len(passed_over) > 5 else ""
            self._note(f"Changed, but excluded from review: {', '.join(passed_over[:5])}{more}")
        return files

    @property
    def touches_code(self) -> bool:
        """False when no tool can say anything new."""
        return any(
            is_needed(path) or path in self._paths or path.is_dir() for path in (*self.moves, *self._gone)
        )

    def at_base(self, project: Project) -> Project:
        """The project with a ty that sees the base, and the same rules. The caller closes that ty."""
        earlier = copy.copy(project)
        earlier.ty = _ty(self._base, project)
        return earlier

    async def _load(self) -> None:
        request, repository = self.request, self._repository
        commit = await find_base(repository, request.diff or "HEAD")
        if commit is None:
            commit = await repository.empty_tree()
            self._note("The repository has no commit yet, so everything is new")
        self.moves = await repository.changed(commit, *["--cached"] * request.staged)
        untracked = await repository.untracked()
        if not request.staged:
            self.moves = {path: path for path in untracked if not path.is_dir()} | self.moves
        named = [path for path in self._paths if not path.is_dir()]
        also = {*named, *(self.moves.get(path, path) for path in named), *await self._guidance(commit)}
        await self._base.fill(commit, also)
        if self._index:
            await self._index.fill("", also)
            if any(entry.unmerged for entry in self._index.entries):
                raise UsageError("the index has unresolved conflicts; resolve them and `git add` the files")
            self._unstaged = [path for path in untracked if path.suffix in SOURCES]
        else:
            # Text that is given, or a named file that git ignores, may differ without git knowing.
            self.moves = {path: path for path in named} | self.moves
            self._leave_out_sparse()
        await self._add_submodules()
        if not self.moves:
            self._note(f"Nothing is {'staged' if request.staged else 'changed'} since {commit[:10]}")
        self._note(*self._base.notes)
        if request.settings_from_base:
            await self._guard(commit)

    async def _guidance(self, commit: str) -> list[Path]:
        names = {Path(name).name for name in guidance.FILES}
        listed = [*await self._repository.entries(commit), *await self._repository.entries("")]
        return [entry.path for entry in listed if entry.path.name in names]

    def _leave_out_sparse(self) -> None:
        """What a sparse checkout lacks is missing on both sides, and so is not the change's doing."""
        changed = set(self.moves.values())
        for path in (entry.path for entry in self._base.entries):
            if path.suffix in SOURCES and path not in changed and not os.path.lexists(path):
                self._base.put(path, None)

    async def _add_submodules(self) -> None:
        """Their files are another repository's, but an update can break a caller here."""
        before = {entry.path: entry.id for entry in self._base.entries if entry.mode == SUBMODULE}
        for path, commit in before.items():
            if self._index:
                now = next((entry.id for entry in self._index.entries if entry.path == path), None)
            else:
                now = await Repository(path).commit("HEAD") if (path / ".git").exists() else commit
            if now != commit:
                self.moves[path] = path
                self._note(f"The submodule {self._repository.name(path)} changed; only its uses are reviewed")

    async def _guard(self, commit: str) -> None:
        head: Files = self._index or Disk()
        paths = list(dict.fromkeys((*self.moves, *self._gone)))
        self.reports.append(own_settings(paths, self._base, head, self._repository, self.request.settings))
        ty_files = [path for path in paths if changes_ty_settings(path, self._base, head)]
        if not ty_files:
            return
        if self._head is None:
            self._head = Checkout(self._repository.top, self._scratch / "head")
            await self._head.fill(commit)
            for path in (*self._gone, *self.moves):
                if is_needed(path):
                    self._head.put(path, _contents(path))
        for path in ty_files:
            self._head.put(path, self._base.read(path))

    def _note(self, *notes: str) -> None:
        self.reports.append(Report(notes=notes))

    def _from_base(self, old: Path) -> Snapshot | None:
        try:
            return replace(read_snapshot(self._base.place(old)), path=old)
        except UnreadableError:
            return None

    @cached_property
    def _gone(self) -> list[Path]:
        had = {entry.path for entry in self._base.entries}
        given = self._paths if self.request.text is not None else ()
        return [
            old for old in self.moves.values() if old in had and old not in given and not self._exists(old)
        ]

    def _exists(self, path: Path) -> bool:
        if self._index is None:
            return os.path.lexists(path)
        return os.path.lexists(self._index.place(path)) or os.path.isdir(path)

    def _is_folder(self, path: Path) -> bool:
        return os.path.isdir(path) or bool(self._index and self._index.place(path).is_dir())

    async def _walk(self, folder: Path, root: Path) -> list[Path]:
        if self._index is None:
            return await super()._walk(folder, root)
        foreign = cache(lambda parent: parent != folder and (is_foreign(parent) or foreign(parent.parent)))
        return sorted(
            path
            for path in (entry.path for entry in self._index.entries if entry.mode != SUBMODULE)
            if path.suffix.lower() in SUFFIXES and path.is_relative_to(folder) and not foreign(path.parent)
        )

    @property
    def _settings(self) -> Checkout | None:
        return self._base if self.request.settings_from_base else self._index

    def _find_root(self, folder: Path) -> Path:
        """By the same files as the settings: a new pyproject.toml would otherwise shed the team's critics."""
        files, top = self._settings, self._repository.top
        if files is None:
            return super()._find_root(folder)
        parents = (parent for parent in (folder, *folder.parents) if parent.is_relative_to(top))
        return next(
            (p for p in parents if any(os.path.exists(files.place(p / m)) for m in PROJECT_MARKS)), top
        )

    def _open(self, root: Path) -> Project:
        project = Project(root, self.request.settings, self._settings)
        project.changes = ChangesSince(root, self.before)
        project.own_modules = self._lost_modules
        if self._head:
            project.ty = _ty(self._head, project)
        if self._index and project.settings.run:
            self._note(
                "Code is run with the staged text of the files under review, and the work tree's of others"
            )
        return project

    @cached_property
    def _lost_modules(self) -> frozenset[str]:
        """An import of one of these is broken, and not just a package that nobody installed."""
        names = set()
        for path in (path for path in (*self._gone, *self._unstaged) if path.suffix in SOURCES):
            # Any folder may be on the import path, unless it is a package.
            for part in (part for part in (path, *path.parents) if self._repository.top in part.parents):
                mark = part.parent / "__init__.py"
                if not (os.path.exists(mark) or os.path.exists(self._base.place(mark))):
                    names.add(part.stem)
        return frozenset(names)


def _ty(checkout: Checkout, project: Project) -> CheckoutTy:
    return CheckoutTy(checkout, project.root, project.environment, project.rulebook.codes("ty"))


def _contents(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        return path.read_bytes() if path.is_file() else None
    return None
