"""One version of a repository. All source is read here, and here it is withheld or masked."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self

from reflect_lsp.repo import file_kinds
from reflect_lsp.repo.places import Checkout
from reflect_lsp.repo.walking import OnError, ignored_files
from reflect_lsp.settings.languages import has_tools
from reflect_lsp.settings.places import has_marks, holds_home
from reflect_lsp.text.limits import MAX_BYTES, UnreadableError, check_size
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import CellGrammar, Grammar, Snapshot, largest_file
from reflect_lsp.text.words import whole_words

if TYPE_CHECKING:
    from reflect_lsp.text.masking import Masker

_LARGEST_MASKED = 500_000


class Tree(Protocol):
    """Saved files: the work tree's, the index's or a commit's. Paths are always the work tree's."""

    @property
    def top(self) -> Path: ...

    @property
    def commit(self) -> str | None: ...

    def read(self, path: Path, limit: int = -1) -> bytes | None:
        """None when there is no such file. It may stop after `limit` bytes. May raise OSError."""

    def exists(self, path: Path) -> bool: ...

    def is_folder(self, path: Path) -> bool: ...

    def holds_link(self, path: Path) -> bool:
        """True for a link that git has stored. Only the disk can say where any other leads."""

    def is_executable(self, path: Path) -> bool: ...

    def children(self, folder: Path) -> list[Path]: ...

    def stamp(self, path: Path) -> str:
        """Changes with what is there: a file, a folder's names, or nothing. No file is read for it."""

    def deep_stamp(self, path: Path) -> str:
        """Changes with any file under a folder."""

    async def files(
        self, folder: Path, wanted: Callable[[Path], bool], on_error: OnError | None = None
    ) -> list[Path]:
        """Sorted, without what git ignores and without installed packages."""

    async def prefetch(self, paths: Iterable[Path]) -> None: ...

    async def deleted_lately(self) -> list[Path]: ...

    async def materialized(self, wanted: Callable[[Path], bool]) -> Checkout:
        """A folder that holds at least the wanted files."""


class GrammarSource(Protocol):
    def grammar_of(self, path: Path, tree: Tree) -> Grammar | None:
        """None for a file that a walk passes over."""

    def default_for(self, path: Path, tree: Tree) -> Grammar:
        """For such a file when it is asked for by name."""


@dataclass(frozen=True, eq=False)
class Revision:
    tree: Tree
    grammars: GrammarSource
    buffers: Mapping[Path, Snapshot] = field(default_factory=dict)
    """Text that stands in for the tree's."""
    excludes: Callable[[Path], bool] = lambda path: False
    opened_at: int = field(default_factory=time.time_ns)
    _read: dict[Path, Snapshot] = field(default_factory=dict, repr=False)
    """Each file is read once, so a save in the middle of a review changes nothing."""

    @property
    def top(self) -> Path:
        return self.tree.top

    def snapshot(self, path: Path) -> Snapshot:
        """Raises UnreadableError."""
        if path in self.buffers:
            return self.buffers[path]
        if path not in self._read:
            try:
                grammar = self.grammar_of(path) or self.grammars.default_for(path, self.tree)
                raw = self.tree.read(path, largest_file(grammar) + 1)
            except OSError as error:
                raise UnreadableError(f"cannot be read: {error.strerror}") from None
            if raw is None:
                raise UnreadableError(self._why_absent(path))
            if not isinstance(grammar, CellGrammar):
                check_size(raw)
            self._read[path] = Snapshot.from_bytes(raw, grammar, path)
        return self._read[path]

    def given(self, path: Path, text: str | bytes) -> Snapshot:
        """Text in place of a file. Bytes are decoded as the file would be. Raises UnreadableError."""
        grammar = self.grammar_of(path) or self.grammars.default_for(path, self.tree)
        if isinstance(text, bytes):
            return Snapshot.from_bytes(text, grammar, path)
        snapshot = Snapshot.from_text(text, grammar, path)
        snapshot.check_limits()
        return snapshot

    def find(self, path: Path) -> Snapshot | None:
        try:
            return self.snapshot(path)
        except UnreadableError:
            return None

    def read(self, path: Path) -> bytes | None:
        """For searching: any file's bytes, up to the size limit. None for one that cannot be read."""
        if known := self.buffers.get(path) or self._read.get(path):
            return known.data
        try:
            return self.tree.read(path, MAX_BYTES)
        except (OSError, ValueError):
            return None

    def exists(self, path: Path) -> bool:
        return path in self.buffers or self.tree.exists(path)

    def grammar_of(self, path: Path) -> Grammar | None:
        return (
            self.buffers[path].grammar if path in self.buffers else self.grammars.grammar_of(path, self.tree)
        )

    async def files(self, folder: Path, wanted: Callable[[Grammar], bool] = lambda _: True) -> list[Path]:
        """The files under a folder whose language is on, sorted. No name marks them as binary, but some may be."""
        is_home, is_loose = holds_home(self.top), not has_marks(self.top)

        def is_listed(path: Path) -> bool:
            grammar = self.grammar_of(path)
            if grammar is None or not wanted(grammar):
                return False
            # A lone script lies among its owner's private papers.
            return has_tools(grammar.name) or not (is_home or (is_loose and file_kinds.is_prose(path)))

        paths = await self.tree.files(folder, is_listed)
        await self.tree.prefetch(paths)
        return paths

    async def checked_files(self, folder: Path) -> list[Path]:
        """Those of them whose language has tools."""
        return await self.files(folder, lambda grammar: has_tools(grammar.name))

    async def mentioning(self, folder: Path, words: Iterable[str]) -> list[Path]:
        """The files under a folder whose language has tools, and that hold one of some words."""
        wanted = [word.encode(errors="replace") for word in words]
        texts = (
            (path, self.read(path) or b"") for path in (await self.checked_files(folder) if wanted else ())
        )
        return [path for path, data in texts if any(w in data and whole_words(data, [w]) for w in wanted)]

    def with_buffers(self, snapshots: Iterable[Snapshot]) -> Self:
        new = {
            s.path: s
            for s in snapshots
            if s.path and s is not self.buffers.get(s.path, self._read.get(s.path))
        }
        return replace(self, buffers={**self.buffers, **new}) if new else self

    def edited(self, patch: Patch) -> Self:
        return self.with_buffers(file.after for file in patch.files)

    async def materialized(self, wanted: Callable[[Path], bool] = lambda path: True) -> Checkout:
        """The saved files on disk, for a tool or a run. The caller lays the buffers over them."""
        return await self.tree.materialized(wanted)

    def leaves(self, path: Path) -> bool:
        """True for a link to a file outside the repository."""
        return os.path.islink(path) and not Path(os.path.realpath(path)).is_relative_to(self.top)

    def why_skipped(self, path: Path) -> str | None:
        """For a file that is not code written here, such as a lock file or a vendored one. It need not exist."""
        name = path.relative_to(self.top) if path.is_relative_to(self.top) else Path(path.name)
        return (
            file_kinds.why_never_read(name)
            or file_kinds.why_by_place(name, lambda other: self.exists(self.top / other))
            or self._by_attributes(name.as_posix())
            or self.why_not_text(path)
            or file_kinds.why_by_content(name, self.read(path) or b"")
        )

    @cached_property
    def _by_attributes(self) -> Callable[[str], str | None]:
        return file_kinds.attribute_rules(self.read(self.top / ".gitattributes") or b"")

    def why_not_text(self, path: Path) -> str | None:
        """For a file that cannot be reviewed even when it is named. In a language with tools, that is a failure."""
        grammar = self.grammar_of(path) or self.grammars.default_for(path, self.tree)
        if has_tools(grammar.name) or path in self.buffers or path in self._read:
            return None
        with suppress(OSError):
            return file_kinds.why_not_text(self.tree.read(path, MAX_BYTES + 1) or b"")
        return None

    async def withheld(self, paths: Sequence[Path]) -> dict[Path, str]:
        """The files that no model may see, each with the reason."""
        is_direct = cache(lambda folder: folder == Path(os.path.realpath(folder)))
        real = {
            path: path
            if is_direct(path.parent) and not os.path.islink(path)
            else Path(os.path.realpath(path))
            for path in paths
        }
        inside = {path for path in {*real, *real.values()} if path.is_relative_to(self.top)}
        ignored = await ignored_files([path for path in inside if is_direct(path.parent)], self.top)
        reasons = {}
        for path, target in real.items():
            if self.tree.holds_link(path):
                reasons[path] = "is a link"
            elif target not in inside:
                reasons[path] = "is a link that leaves the project"
            elif any(map(file_kinds.holds_credentials, {path, target})):
                reasons[path] = "holds credentials"
            elif any(map(self.excludes, {path, target})):
                reasons[path] = "is excluded by the settings"
            elif path in ignored or target in ignored:
                reasons[path] = "is ignored by git"
        return reasons

    def masker(self, files: Iterable[Snapshot | Path], *texts: str) -> "Masker":
        """Knows the credentials in some files, source or data, and in some further texts."""
        from reflect_lsp.text.masking import Masker

        contents = ((file.data if isinstance(file, Snapshot) else self._data(file)) for file in files)
        return Masker(*(content.decode(errors="replace") for content in contents), *texts)

    def _data(self, path: Path) -> bytes:
        raw = self.read(path) or b""
        return b"" if b"\0" in raw else raw[:_LARGEST_MASKED]

    def _why_absent(self, path: Path) -> str:
        if not self.tree.exists(path):
            return "does not exist"
        return "is not a regular file" if os.path.exists(path) else "is a link to nothing"
