"""Edits by file."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from reflect_lsp.text.diffing import minimal_edits, unified
from reflect_lsp.text.limits import to_utf8
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, collide


@dataclass(frozen=True)
class FileEdits:
    before: Snapshot
    edits: tuple[Edit, ...]

    @cached_property
    def after(self) -> Snapshot:
        return self.before.edited(self.edits)

    @cached_property
    def parts(self) -> list["Part"]:
        """The whole file, or each of its cells that changes. Lines then count within the cell."""
        before, after = self.before, self.after
        if not before.cells:
            return [Part(None, self)]
        parts = []
        for old, new in zip(before.cells, after.cells, strict=True):
            was, now = before.data[old.span.start : old.span.end], after.data[new.span.start : new.span.end]
            if was != now:
                alone = Snapshot(was, before.grammar, before.path)
                parts.append(Part(old.number, FileEdits(alone, minimal_edits(was, now))))
        return parts

    @property
    def as_saved(self) -> "FileEdits":
        """The same change, made to the text of the file."""
        if not self.before.layout:
            return self
        was, now = (to_utf8(side.file_text) for side in (self.before, self.after))
        return FileEdits(Snapshot(was, self.before.grammar, self.before.path), minimal_edits(was, now))

    def diff(self, name: str) -> str:
        """Of the saved file, so that `git apply` accepts it."""
        return unified(to_utf8(self.before.file_text), to_utf8(self.after.file_text), name)


@dataclass(frozen=True)
class Part:
    cell: int | None
    file: FileEdits

    def title(self, name: str) -> str:
        return f"{name}, cell {self.cell}" if self.cell else name


@dataclass(frozen=True)
class Patch:
    """In a fix, the finding's own file comes first."""

    files: tuple[FileEdits, ...] = ()

    @classmethod
    def of(cls, snapshot: Snapshot, edits: Iterable[Edit]) -> Self:
        return cls((FileEdits(snapshot, tuple(edits)),))

    @property
    def collides(self) -> bool:
        return any(collide(file.edits) for file in self.files)
