"""The files of one revision, by their names from the folder in which tests run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from reflect_lsp.repo.revision import Revision
from reflect_lsp.store.cache import digest
from reflect_lsp.text.limits import MAX_BYTES
from reflect_lsp.text.snapshot import Snapshot


@dataclass(frozen=True)
class ToolSources:
    revision: Revision
    root: Path
    listed: frozenset[str]
    """The files that git does not ignore."""
    laid: Mapping[str, bytes | None] = field(default_factory=dict)
    """Files in place of the revision's, or beside them. None takes one out."""
    _read: dict[str, bytes] = field(default_factory=dict)
    _children: dict[str, frozenset[str]] = field(default_factory=dict)

    @classmethod
    async def open(cls, revision: Revision, root: Path, is_source: Callable[[str], bool]) -> Self:
        """Raises ToolError."""
        paths = await revision.tree.files(root, lambda path: True)
        await revision.tree.prefetch(path for path in paths if is_source(path.name))
        inside = (path for path in (*paths, *revision.buffers) if path.is_relative_to(root))
        return cls(revision, root, frozenset(path.relative_to(root).as_posix() for path in inside))

    def with_files(self, files: Mapping[str, bytes | None]) -> Self:
        listed = self.listed.union(files).difference(name for name, data in files.items() if data is None)
        texts = {name: data or b"" for name, data in files.items()}
        return replace(
            self, listed=listed, laid={**self.laid, **files}, _read=self._read | texts, _children={}
        )

    def name_of(self, path: Path | None) -> str:
        """Empty for a file outside, and for a buffer that was never saved."""
        return path.relative_to(self.root).as_posix() if path and path.is_relative_to(self.root) else ""

    def children(self, folder: str) -> frozenset[str]:
        """The names in a folder, with those that git ignores."""
        if folder not in self._children:
            path, tree = self.root / folder, self.revision.tree
            try:
                saved = tree.children(path) if tree.is_folder(path) else []
            except (OSError, ValueError):
                saved = []
            unsaved = (buffer for buffer in self.revision.buffers if buffer.parent == path)
            laid = {self.root / name: data for name, data in self.laid.items()}
            new = (each for each in laid if each.parent == path)
            there = (child for child in (*saved, *unsaved, *new) if laid.get(child, b"") is not None)
            self._children[folder] = frozenset(child.name for child in there)
        return self._children[folder]

    def is_file(self, name: str) -> bool:
        if name in self.listed:
            return True
        folder, _, last = name.rpartition("/")
        is_there = not name.startswith(("../", "/")) and last in self.children(folder)
        return is_there and not self.revision.tree.is_folder(self.root / name)

    def read(self, name: str) -> bytes:
        """Once, so that the text that is run is the text that its result is kept under."""
        if name not in self._read:
            path = self.root / name
            data = None if self.revision.leaves(path) else self.revision.read(path)
            self._read[name] = self._unblanked(path, data or b"")
        return self._read[name]

    def digest(self, name: str) -> str:
        data = self.read(name)
        return digest(data) if len(data) < MAX_BYTES else self.revision.tree.stamp(self.root / name)

    def snapshot(self, name: str) -> Snapshot | None:
        path = self.root / name
        return self.revision.find(path) if self.revision.grammar_of(path) else None

    def texts(self) -> dict[str, bytes]:
        """The buffers, and what was read: a file may have been saved since."""
        names = {*self._read, *filter(None, map(self.name_of, self.revision.buffers))}
        texts = {name: self.read(name) for name in names if self.is_file(name)}
        return {
            name: data
            for name, data in texts.items()
            if 0 < len(data) < MAX_BYTES or self.root / name in self.revision.buffers or name in self.laid
        }

    def _unblanked(self, path: Path, data: bytes) -> bytes:
        """A review blanks the suppression comments that a change adds, and a compiler may need them."""
        buffer = self.revision.buffers.get(path)
        saved = self.revision.tree.read(path, MAX_BYTES) if buffer else None
        if not buffer or not saved or len(saved) != len(data):
            return data
        pairs = (
            (old, new) for old, new in zip(saved.split(b"\n"), data.split(b"\n"), strict=False) if old != new
        )
        is_blanked = all(
            buffer.grammar.suppression.search(old.decode(errors="replace"))
            and all(now in (was, *b" /") for was, now in zip(old, new, strict=False))
            for old, new in pairs
        )
        return saved if is_blanked else data
