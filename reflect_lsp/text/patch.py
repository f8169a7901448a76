"""A patch holds edits by file. Its title says in a few words what they do."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from reflect_lsp.text.masking import Masker
from reflect_lsp.text.snapshot import Snapshot, to_utf8
from reflect_lsp.text.spans import Edit, collide, line_edits, minimal_edits, trimmed, unified, written

_WIDEST = 44
_ONE_TOKEN = re.compile(r"\w+|[^\w\s\"'()\[\]{}]+")


@dataclass(frozen=True)
class FileEdits:
    before: Snapshot
    edits: tuple[Edit, ...]
    cell: int | None = None
    """In one of a file's `parts`, `before` holds only the cell of this number."""

    @cached_property
    def after(self) -> Snapshot:
        return self.before.edited(self.edits)

    @cached_property
    def parts(self) -> list["FileEdits"]:
        """Lists the whole file, or each of its cells that changes. Lines then count within the cell."""
        before, after = self.before, self.after
        if not before.cells:
            return [self] if self.edits else []
        parts = []
        for old, new in zip(before.cells, after.cells, strict=True):
            was, now = before.data[old.span.start : old.span.end], after.data[new.span.start : new.span.end]
            if was != now:
                alone = Snapshot(was, before.grammar, before.path)
                parts.append(FileEdits(alone, minimal_edits(was, now), old.number))
        return parts

    @property
    def as_saved(self) -> "FileEdits":
        """Returns the same change, made to the text of the saved file."""
        if not self.before.layout:
            return self
        was, now = (to_utf8(side.file_text) for side in (self.before, self.after))
        return FileEdits(Snapshot(was, self.before.grammar, self.before.path), minimal_edits(was, now))

    @property
    def shows_secret(self) -> bool:
        """Returns True when a line that it writes holds one. A suggestion in a pull request shows such lines whole."""
        after, hide = self.after, Masker(self.before.text, self.after.text).hide
        lines = (after.slice(after.lines.whole(span)) for span in written(self.edits))
        return any(hide(text) != text for text in lines)

    def title(self, name: str) -> str:
        if self.cell:
            return f"{name}, cell {self.cell}"
        return name if self.before.data else f"{name}, a new file"

    def diff(self, name: str) -> str:
        """Returns the diff of the saved file, so that `git apply` accepts it."""
        return unified(to_utf8(self.before.file_text), to_utf8(self.after.file_text), name)


@dataclass(frozen=True)
class Patch:
    """In a fix, the finding's own file comes first. It has no edits when the fix only adds a file."""

    files: tuple[FileEdits, ...] = ()

    @classmethod
    def of(cls, snapshot: Snapshot, edits: Iterable[Edit]) -> Self:
        return cls((FileEdits(snapshot, tuple(edits)),))

    @property
    def added(self) -> list[FileEdits]:
        """Lists the files that a fix creates. A fix edits no other file that is empty."""
        return [file for file in self.files[1:] if not file.before.data]

    @property
    def originals(self) -> list[Snapshot]:
        """Lists the texts that the patch was made for, without the files that it creates."""
        return [file.before for file in self.files if file not in self.added]

    @property
    def results(self) -> list[Snapshot]:
        return [file.after for file in self.files]

    @property
    def collides(self) -> bool:
        return any(collide(file.edits) for file in self.files)


def title_of(patch: Patch, hide: Callable[[str], str]) -> str:
    """`hide` masks code before it is cut short, since a masker does not know a part of a credential."""
    own, *others = patch.files
    parts = [_of_file(own.before, own.after, hide)] if own.edits else []
    parts += (f"{'edit' if f.before.data else 'add'} {f.before.path.name}" for f in others if f.before.path)
    title = hide(", and ".join(parts))
    return title[0].upper() + title[1:]


def _of_file(before: Snapshot, after: Snapshot, hide: Callable[[str], str]) -> str:
    def quoted(lines: list[str]) -> str:
        text = hide(" ".join(lines))
        return f"`{text}`" if len(text) <= _WIDEST else f"`{text[: _WIDEST - 1]}…`"

    edits = line_edits(before.data, after.data)
    is_import = before.grammar.is_import
    own = [e for e in edits if before.slice(e.span) or not all(map(is_import, _code(e.text)))] or edits
    old = [line for edit in own for line in _code(before.slice(edit.span))]
    new = [line for edit in own for line in _code(edit.text)]
    if sorted(old) == sorted(new):
        verb = "Move" if len(own) > 1 else "Change the indentation of"
        return f"{verb} {quoted(old[:1])}" if old else "Change the blank lines"
    if not old or not new:
        return f"Add {quoted(new)}" if new else f"Remove {quoted(old)}"
    if len(old) == len(new) == len(own) == 1:
        small = [trimmed(before.data, edit) for edit in edits]
        index = edits.index(own[0])
        gone, come = before.slice(small[index].span).strip(), small[index].text.strip()
        if _ONE_TOKEN.fullmatch(gone) and _ONE_TOKEN.fullmatch(come):
            return f"Replace `{gone}` with `{come}`"
        if not come and not re.search(r"""["'()\[\]{}]""", gone):
            return f"Remove {quoted([gone])}"
        # What differs may start and end in the middle of an expression, so the whole of that is named.
        if come:
            node = after.slice(after.syntax.node_at(after.stripped(written(small)[index]))[0])
            new = _code(node) if " " in come and "\n" not in node else new
    return f"Change to {quoted([line for line in new if line not in old] or new)}"


def _code(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]
