"""Edits by file."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, collide


@dataclass(frozen=True)
class FileEdits:
    before: Snapshot
    edits: tuple[Edit, ...]

    @cached_property
    def after(self) -> Snapshot:
        return self.before.edited(self.edits)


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
