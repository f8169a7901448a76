"""Reads the files of a commit or of the index.

Generated modules are in no commit, and the work tree's are the best guess at them. So what git ignores is
borrowed from there.
"""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from reflect_lsp.processes import ToolError, together
from reflect_lsp.repo.git import LINK, SUBMODULE, Entry, Repository
from reflect_lsp.repo.work_tree import Checkout, OnError, WorkTree, names_under, without_foreign
from reflect_lsp.store.database import digest

INDEX = ""
"""Stands for the index, where a commit is asked for."""

_PARTIAL = "a partial clone needs their contents, so clone without `--filter`"
_FILES_AT_ONCE = 100
_LARGEST_BORROWED = 50 * 2**20
_MOST_LINKS = 20
_RECENT_COMMITS = 200


class ScratchFolder:
    """Holds a stored tree on disk. We write it ourselves, since `git checkout` would run its filters.

    Paths are the work tree's. Writing a file raises OSError.
    """

    def __init__(self, top: Path) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="reflect-tree-", ignore_cleanup_errors=True)
        # Tools and tests take hints from the folder's name.
        self.checkout = Checkout(top, Path(os.path.realpath(self._temporary.name), "tree", top.name))
        self.checkout.folder.mkdir(parents=True)
        self.written: set[str] = set()
        self._made: set[Path] = set()

    def put(self, path: Path, raw: bytes, executable: bool = False) -> None:
        if place := self._vacated(path):
            place.write_bytes(raw)
            if executable:
                place.chmod(0o755)

    def link(self, path: Path, target: Path) -> None:
        """A relative link stays one while it points into the tree."""
        reached = Path(os.path.normpath(path.parent / target))
        # Windows may refuse links, and git then does without them too.
        with contextlib.suppress(OSError):
            if place := self._vacated(path):
                place.symlink_to(target if reached.is_relative_to(self.checkout.top) else reached)

    def close(self) -> None:
        self._temporary.cleanup()

    def _vacated(self, path: Path) -> Path | None:
        """Returns None for a name that would lead out of the scratch folder, by `..` or through a link."""
        place = self.checkout.place(path)
        if ".." in place.parts:
            return None
        if place.parent not in self._made:
            parent = Path(os.path.realpath(place.parent))
            if not parent.is_relative_to(self.checkout.folder):
                return None
            parent.mkdir(parents=True, exist_ok=True)
            # Only a real path is remembered, since a link on the way to any other could be replaced.
            self._made.add(parent)
        place.unlink(missing_ok=True)
        return place


class StoredTree:
    """Reading raises ToolError when git lacks a file."""

    def __init__(self, repository: Repository, commit: str) -> None:
        self.top = repository.top
        self.commit: str | None = commit or None
        self.blobs: dict[str, Entry] = {}
        self.submodules: dict[Path, str] = {}
        self.notes: list[str] = []
        self._repository = repository
        self._disk = WorkTree(self.top)
        self._borrowed: set[Path] = set()
        self._scratch: ScratchFolder | None = None
        self._deleted: list[Path] | None = None

    @classmethod
    async def load(cls, repository: Repository, commit: str) -> Self:
        tree = cls(repository, commit)
        _, ignored = await together(tree._add(repository, commit), repository.untracked(ignored=True))
        tree.borrow(ignored)
        return tree

    @classmethod
    async def patched(cls, top: Path, contents: Mapping[Path, bytes | None]) -> Self:
        """Returns the work tree with other contents in some places. None takes a file out. Raises ToolError."""
        tree = cls(repository := Repository(top), INDEX)
        for name in set(await names_under(top, top)).difference(map(str, contents)):
            if os.path.islink(name):
                tree._keep(name, os.fsencode(os.readlink(name)), LINK)
            elif os.path.isdir(name):
                tree._borrowed.add(Path(name))
            elif os.path.exists(name):
                tree.blobs[name] = Entry(repository, name)
        for path, raw in contents.items():
            if raw is not None:
                tree._keep(str(path), raw, "100755" if os.access(path, os.X_OK) else "100644")
        tree.borrow(await repository.untracked(ignored=True) if os.path.exists(top / ".git") else [])
        # What is found out about a base is cached under its commit, so this names all that the tree holds.
        tree.commit, tree._deleted = tree.deep_stamp(top), []
        return tree

    def borrow(self, paths: Iterable[Path]) -> None:
        self._borrowed.update(path for path in paths if not self._holds(path))

    def _keep(self, name: str, raw: bytes, mode: str) -> None:
        self.blobs[name] = Entry(self._repository, name, mode, digest(raw), content=raw)

    def overlaid(self, blobs: Mapping[Path, Entry | None], from_disk: Iterable[Path] = ()) -> "StoredTree":
        """Returns a tree with other files in some places. None takes one out."""
        other = StoredTree(self._repository, INDEX)
        overlay = {**{path: Entry(self._repository, str(path)) for path in from_disk}, **blobs}
        merged = self.blobs | {str(path): entry for path, entry in overlay.items()}
        other.blobs = {name: entry for name, entry in merged.items() if entry}
        other._borrowed, other.submodules = self._borrowed, self.submodules
        return other

    def leave_out_absent(self, but: Iterable[Path]) -> None:
        """Drops the files that the work tree lacks, except some."""
        kept = set(map(str, but))
        self.blobs = {name: one for name, one in self.blobs.items() if name in kept or os.path.lexists(name)}
        vars(self).pop("_folders", None)
        vars(self).pop("_links", None)

    def read(self, path: Path, limit: int = -1) -> bytes | None:
        path = self._resolved(path)
        if entry := self._stored(path):
            return self._content(entry)
        return self._disk.read(path, limit) if self._is_on_disk(path) else None

    def exists(self, path: Path) -> bool:
        path = path if str(path) in self.blobs else self._resolved(path.parent) / path.name
        return self._holds(path) or (self._is_on_disk(path) and self._disk.exists(path))

    def is_folder(self, path: Path) -> bool:
        path = self._resolved(path)
        return str(path) in self._folders or (self._is_on_disk(path) and self._disk.is_folder(path))

    def holds_link(self, path: Path) -> bool:
        return self._resolved(path) != path

    def is_executable(self, path: Path) -> bool:
        return str(path) in self.blobs and self.blobs[str(path)].mode.endswith("755")

    def children(self, folder: Path) -> list[Path]:
        real = self._resolved(folder)
        names = set(self._folders.get(str(real), ()))
        names.update(child.name for child in self._disk.children(real) if self._is_on_disk(child))
        return [folder / name for name in sorted(names)]

    def stamp(self, path: Path) -> str:
        path = self._resolved(path)
        if entry := self._stored(path):
            return entry.id
        if str(path) in self._folders:
            return digest("<folder>", *(child.name for child in self.children(path)))
        return self._disk.stamp(path) if self._is_on_disk(path) else digest("<none>")

    def deep_stamp(self, path: Path) -> str:
        if self._is_on_disk(path):
            return self._disk.deep_stamp(path)
        inside = (file for file in map(Path, sorted(self.blobs)) if file.is_relative_to(path))
        return digest(*(f"{file} {self.stamp(file)}" for file in inside))

    async def names(self, folder: Path, on_error: OnError | None = None) -> list[str]:
        own = (name for name, entry in self.blobs.items() if entry.repository is self._repository)
        inside = os.path.join(folder, "")
        return without_foreign((name for name in own if name.startswith(inside)), folder)

    async def deleted_lately(self) -> list[Path]:
        if self._deleted is None:
            self._deleted = []
            with contextlib.suppress(ToolError):
                self._deleted = await self._repository.deleted(self.commit or "HEAD", _RECENT_COMMITS)
        return self._deleted

    async def materialized(self, wanted: Callable[[Path], bool] = lambda path: True) -> Checkout:
        """Writes the wanted files that no earlier call did."""
        folders = set(filter(os.path.isdir, self._borrowed))
        try:
            self._scratch = scratch = self._scratch or ScratchFolder(self.top)
            for name in (*self.blobs, *map(str, self._borrowed)):
                path = None if name in scratch.written else Path(name)
                if path and (path in self._links or path in folders or wanted(path)):
                    self._write(path, self.blobs.get(name), scratch)
                    scratch.written.add(name)
                    # Other work goes on meanwhile, and a cancellation is heard.
                    if len(scratch.written) % _FILES_AT_ONCE == 0:
                        await asyncio.sleep(0)
        except OSError as error:
            raise ToolError(f"a scratch copy of the repository cannot be written: {error.strerror}") from None
        return replace(scratch.checkout, borrowed=tuple(sorted(folders)))

    def close(self) -> None:
        if self._scratch:
            self._scratch.close()
        self._scratch = None
        self._repository.close()

    def _write(self, path: Path, entry: Entry | None, scratch: ScratchFolder) -> None:
        if path in self._links:
            scratch.link(path, self._target(path))
        elif entry and entry.id:
            scratch.put(path, self._content(entry), executable=entry.mode.endswith("755"))
        elif os.path.isdir(path):
            scratch.link(path, path)
        elif os.path.islink(path):
            scratch.link(path, Path(os.readlink(path)))
        elif (raw := self._borrowed_content(path)) is not None:
            scratch.put(path, raw, executable=os.access(path, os.X_OK))

    def _borrowed_content(self, path: Path) -> bytes | None:
        with contextlib.suppress(OSError):
            return self._disk.read(path) if path.stat().st_size <= _LARGEST_BORROWED else None
        return None

    async def _add(self, repository: Repository, commit: str) -> None:
        for entry in await repository.entries(commit):
            if entry.mode != SUBMODULE:
                self.blobs[entry.name] = entry
                continue
            self.submodules[folder := Path(entry.name)] = entry.id
            if not os.path.exists(folder / ".git"):
                continue
            inner = Repository(folder)
            if await inner.commit(entry.id):
                await self._add(inner, entry.id)
            else:
                self._borrowed.add(folder)
                self.notes.append(
                    f"The submodule {folder.relative_to(self.top)} lacks commit {entry.id[:10]}, so what "
                    "its update breaks is not found; fetch its history"
                )

    def _stored(self, path: Path) -> Entry | None:
        entry = self.blobs.get(str(path))
        return entry if entry and entry.id else None

    def _content(self, entry: Entry) -> bytes:
        raw = entry.repository.blob(entry.id) if entry.content is None else entry.content
        if raw is None:
            raise ToolError(f"git lacks {self._repository.name(Path(entry.name))}; {_PARTIAL}")
        return entry.repository.without_pointer(raw, Path(entry.name))

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        """Lists the names in each folder."""
        found: dict[str, set[str]] = {str(self.top): set()}
        for name in self.blobs:
            path, is_new = name, True
            while is_new and len(path) > len(str(self.top)):
                path, child = os.path.split(path)
                is_new = path not in found
                found.setdefault(path, set()).add(child)
        return found

    @cached_property
    def _links(self) -> dict[Path, Entry]:
        return {Path(name): entry for name, entry in self.blobs.items() if entry.mode == LINK}

    def _target(self, link: Path) -> Path:
        return Path(os.fsdecode(self._content(self._links[link]).partition(b"\0")[0]))

    def _holds(self, path: Path) -> bool:
        return str(path) in self.blobs or str(path) in self._folders

    def _is_on_disk(self, path: Path) -> bool:
        if str(path) in self.blobs:
            return not self._stored(path)
        return not (path.is_relative_to(self.top) and self._borrowed.isdisjoint((path, *path.parents)))

    def _resolved(self, path: Path) -> Path:
        # No link lies above a file that git has stored.
        is_direct = not self._links or (self._stored(path) and path not in self._links)
        for _ in range(0 if is_direct else _MOST_LINKS):
            link = next((part for part in (path, *path.parents) if part in self._links), None)
            if link is None:
                break
            path = Path(os.path.normpath(link.parent / self._target(link) / path.relative_to(link)))
        return path
