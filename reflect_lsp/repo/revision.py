"""A revision is one version of a repository. All source is read here, and here it is withheld or masked."""

import asyncio
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Protocol, Self

from reflect_lsp.repo import file_kinds
from reflect_lsp.repo.stored_tree import StoredTree
from reflect_lsp.repo.work_tree import OnError, WorkTree, ignored_files
from reflect_lsp.settings import KNOWN, SCRIPT_SUFFIXES, STUB, has_tools
from reflect_lsp.settings.places import has_marks, holds_home
from reflect_lsp.text import Grammar, Masker, Patch, Snapshot, UnreadableError
from reflect_lsp.text.snapshot import MAX_BYTES, MAX_FILE_BYTES, check_size, to_utf8
from reflect_lsp.text.spans import whole_words

_LARGEST_MASKED = 500_000
_CODE_SUFFIXES = {STUB, *SCRIPT_SUFFIXES}.union(*(known.suffixes for known in KNOWN if has_tools(known.name)))

Tree = WorkTree | StoredTree
"""A tree holds the saved files of the work tree, the index or a commit."""


class GrammarSource(Protocol):
    def grammar_of(self, path: Path, tree: Tree) -> Grammar | None:
        """Returns None for a file that a walk passes over."""

    def default_for(self, path: Path, tree: Tree) -> Grammar:
        """Returns the grammar of such a file when it is asked for by name."""


class _Seen:
    """Keeps what a revision has read. The revision's copies with other buffers share it."""

    def __init__(self) -> None:
        self.grammars: dict[Path, Grammar | None] = {}
        self.snapshots: dict[Path, Snapshot] = {}
        self.searched: dict[Path, bytes] = {}
        self.folders: dict[Path, list[str]] = {}
        self.code: dict[Path, dict[Path, bytes]] = {}
        self.path_of = cache(Path)
        self.listing = asyncio.Lock()


@dataclass(frozen=True, eq=False)
class Revision:
    tree: Tree
    grammars: GrammarSource
    buffers: Mapping[Path, Snapshot] = field(default_factory=dict)
    """These texts stand in for the tree's."""
    excludes: Callable[[Path], bool] = lambda path: False
    opened_at: int = field(default_factory=time.time_ns)
    _seen: _Seen = field(default_factory=_Seen, repr=False)
    """Each file is read once and each folder listed once, so a save in the middle of a review changes nothing."""

    @property
    def top(self) -> Path:
        return self.tree.top

    def snapshot(self, path: Path) -> Snapshot:
        """Raises UnreadableError."""
        if known := self._known(path):
            return known
        grammar = self._any_grammar(path)
        try:
            raw = self.tree.read(path, (MAX_FILE_BYTES if grammar.has_cells else MAX_BYTES) + 1)
        except OSError as error:
            raise UnreadableError(f"cannot be read: {error.strerror}") from None
        if raw is None and not self.tree.exists(path):
            raise UnreadableError("does not exist")
        if raw is None:
            raise UnreadableError("is not a regular file" if os.path.exists(path) else "is a link to nothing")
        if not grammar.has_cells:
            check_size(raw)
        return self._seen.snapshots.setdefault(path, Snapshot.from_bytes(raw, grammar, path))

    def _known(self, path: Path) -> Snapshot | None:
        return self.buffers.get(path) or self._seen.snapshots.get(path)

    def given(self, path: Path, text: str | bytes) -> Snapshot:
        """Takes text in place of a file. Bytes are decoded as the file would be. Raises UnreadableError."""
        grammar = self._any_grammar(path)
        if isinstance(text, bytes):
            return Snapshot.from_bytes(text, grammar, path)
        snapshot = Snapshot.from_text(text, grammar, path)
        snapshot.check_limits()
        return snapshot

    def find(self, path: Path) -> Snapshot | None:
        with suppress(UnreadableError):
            return self.snapshot(path)
        return None

    def read(self, path: Path) -> bytes | None:
        """Returns any file's bytes, up to the size limit, or None for one that cannot be read."""
        if known := self._known(path):
            return known.data
        with suppress(OSError, ValueError):
            return self.tree.read(path, MAX_BYTES)
        return None

    def exists(self, path: Path) -> bool:
        return path in self.buffers or self.tree.exists(path)

    def grammar_of(self, path: Path) -> Grammar | None:
        if path in self.buffers:
            return self.buffers[path].grammar
        if path not in self._seen.grammars:
            self._seen.grammars[path] = self.grammars.grammar_of(path, self.tree)
        return self._seen.grammars[path]

    def _any_grammar(self, path: Path) -> Grammar:
        return self.grammar_of(path) or self.grammars.default_for(path, self.tree)

    async def paths(
        self, folder: Path, wanted: Callable[[Path], bool] = lambda _: True, on_error: OnError | None = None
    ) -> list[Path]:
        """Lists the saved files of any kind that are under a folder now, in order."""
        return list(filter(wanted, map(Path, await self.tree.names(folder, on_error))))

    async def files(self, folder: Path, wanted: Callable[[Grammar], bool] = lambda _: True) -> list[Path]:
        """Lists the saved files under a folder whose language is on, in order. Some may be binary."""
        is_home, is_loose, paths = holds_home(self.top), not has_marks(self.top), []
        for path in map(self._seen.path_of, await self._names(folder)):
            grammar = self.grammar_of(path)
            # A lone script lies among its owner's private papers.
            is_private = is_home or (is_loose and file_kinds.is_prose(path))
            if grammar and wanted(grammar) and (has_tools(grammar.name) or not is_private):
                paths.append(path)
        return paths

    async def containing(self, folder: Path, text: str) -> list[Path]:
        """Lists the files and buffers under a folder that hold a literal text, in order."""
        wanted, buffers = to_utf8(text), [path for path in self.buffers if path.is_relative_to(folder)]
        paths = {*await self.files(folder), *buffers}
        return sorted(path for path in paths if wanted in self._searched(path))

    async def mentioning(self, folder: Path, words: Iterable[str]) -> list[Path]:
        """Lists the files under a folder whose language has tools, and that hold one of some words.

        Whoever asks who uses a name starts here. Telling a file's language is slower than searching it, so
        that is done only for the files that match.
        """
        wanted, seen = list(map(to_utf8, words)), self._seen
        if wanted and folder not in seen.code:
            names = [n for n in await self._names(folder) if os.path.splitext(n)[1].lower() in _CODE_SUFFIXES]
            saved = replace(self, buffers={})
            seen.code[folder] = {path: saved._searched(path) for path in map(seen.path_of, names)}
        unsaved = {path: one.data for path, one in self.buffers.items() if path.is_relative_to(folder)}
        texts = (seen.code.get(folder, {}) | unsaved).items()
        found = {p for word in wanted for p, data in texts if word in data and whole_words(data, [word])}
        return sorted(p for p in found if (grammar := self.grammar_of(p)) and has_tools(grammar.name))

    async def _names(self, folder: Path) -> list[str]:
        async with self._seen.listing:
            if folder not in self._seen.folders:
                self._seen.folders[folder] = await self.tree.names(folder)
        return self._seen.folders[folder]

    def _searched(self, path: Path) -> bytes:
        if known := self._known(path):
            return known.data
        if path not in self._seen.searched:
            self._seen.searched[path] = self.read(path) or b""
        return self._seen.searched[path]

    def with_buffers(self, snapshots: Iterable[Snapshot]) -> Self:
        new = {s.path: s for s in snapshots if s.path and s is not self._known(s.path)}
        return replace(self, buffers={**self.buffers, **new}) if new else self

    def edited(self, patch: Patch) -> Self:
        return self.with_buffers(file.after for file in patch.files)

    def leaves(self, path: Path) -> bool:
        """Returns True for a link to a file outside the repository."""
        return os.path.islink(path) and not Path(os.path.realpath(path)).is_relative_to(self.top)

    def why_skipped(self, path: Path) -> str | None:
        """Says why a file is not code written here, as a lock file is not. The file need not exist."""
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
        """Says why a file is skipped even when it is named. In a language with tools, that is a failure."""
        if self._known(path) or has_tools(self._any_grammar(path).name):
            return None
        with suppress(OSError):
            return file_kinds.why_not_text(self.tree.read(path, MAX_BYTES + 1) or b"")
        return None

    async def withheld(self, paths: Sequence[Path]) -> dict[Path, str]:
        """Returns the files that no model may see, each with the reason."""
        is_direct = cache(lambda folder: folder == Path(os.path.realpath(folder)))
        linked = {path for path in paths if os.path.islink(path) or not is_direct(path.parent)}
        real = {path: Path(os.path.realpath(path)) if path in linked else path for path in paths}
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

    def masker(self, files: Iterable[Snapshot | Path], *texts: str) -> Masker:
        """Returns a masker that knows the credentials in some files, source or data, and in some further texts."""
        contents = ((file.data if isinstance(file, Snapshot) else self._data(file)) for file in files)
        return Masker(*(content.decode(errors="replace") for content in contents), *texts)

    def _data(self, path: Path) -> bytes:
        raw = self.read(path) or b""
        return b"" if b"\0" in raw else raw[:_LARGEST_MASKED]
