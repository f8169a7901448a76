"""The project's files as one run sees them, and the digests that say when a result is out of date."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from reflect_lsp.execution.results import Place
from reflect_lsp.languages.python.runner.file_index import NAMES, FileIndex, head_of, memoized
from reflect_lsp.languages.python.syntax.answers import GRAMMAR
from reflect_lsp.languages.python.syntax.grammar import SUFFIXES
from reflect_lsp.repo.places import Checkout
from reflect_lsp.repo.revision import Revision
from reflect_lsp.store.cache import digest
from reflect_lsp.store.memo import Reads
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.units import MODULE

_WHOLE = "<file>"
_UNCHANGED = "<when>"
"""This part is the file's digest at the time, which spares parsing a file that is still the same."""


class TracedSources:
    """A revision's files by their paths from the project's root. `overlays` stand in for some."""

    def __init__(
        self, revision: Revision, checkout: Checkout, root: Path, overlays: Mapping[str, Snapshot]
    ) -> None:
        self.revision, self.checkout, self.root, self.overlays = revision, checkout, root, overlays
        self.folder = checkout.place(root)
        """The saved files lie here."""

    @memoized
    def saved(self, path: str) -> bytes | None:
        with contextlib.suppress(OSError, ValueError):
            return self.revision.tree.read(self.root / path) if self.is_own(path) else None
        return None

    def is_saved(self, path: str, snapshot: Snapshot) -> bool:
        return self.saved(path) == snapshot.text.encode(snapshot.encoding, "replace")

    @memoized
    def snapshot(self, path: str) -> Snapshot | None:
        """Returns None for a file that is not Python."""
        if path in self.overlays:
            return self.overlays[path]
        is_script = not Path(path).suffix and self.revision.grammar_of(self.root / path) is GRAMMAR
        is_source = (path.endswith(SUFFIXES) or is_script) and self.is_own(path)
        return self.revision.find(self.root / path) if is_source else None

    @memoized
    def index(self, path: str) -> FileIndex:
        return FileIndex(self.snapshot(path) or Snapshot(b"", GRAMMAR))

    @memoized
    def is_own(self, path: str) -> bool:
        """The worker names files, and must not lead us out of the project."""
        return "\0" not in path and Path(os.path.realpath(self.root / path)).is_relative_to(self.root)

    def places(self, lines: Mapping[str, Iterable[int]]) -> set[Place]:
        """Returns the units that hold some lines."""
        files = filter(self.snapshot, lines)
        return {(path, self.index(path).symbol_at(line)) for path in files for line in lines[path]}

    def places_of(self, frames: Iterable[tuple[str, int]]) -> set[Place]:
        return {place for path, line in frames for place in self.places({path: [line]})}

    def names_in(self, places: Iterable[Place]) -> set[str]:
        return set().union(*(self.index(path).names_in(symbol) for path, symbol in places))

    def functions_named(self, names: set[str], files: Iterable[str]) -> set[Place]:
        found: set[Place] = set()
        for path in filter(self.snapshot, files):
            called_as = self.index(path).called_as
            found.update((path, symbol) for name in called_as.keys() & names for symbol in called_as[name])
        return found

    def heads_read_on_import(self, files: Collection[str], executed: Collection[Place]) -> set[Place]:
        """A framework builds its routes or its help from the functions that it is handed."""
        modules = list(filter(self.snapshot, files))
        words = self.names_in(executed).union(*(self.index(path).used_on_import for path in modules))
        decorated = {(path, unit.symbol) for path in modules for unit in self.index(path).decorated}
        return {(path, head_of(symbol)) for path, symbol in self.functions_named(words, modules) | decorated}

    def callable_from(self, places: Iterable[Place], files: Iterable[str]) -> set[Place]:
        """Returns all that some units may call in `files`, going by names. It stands in for a trace that was cut."""
        found = set(places)
        by_name: dict[str, list[Place]] = defaultdict(list)
        leads: dict[str, set[str]] = defaultdict(set)
        for path in filter(self.snapshot, {*files, *(path for path, _ in found)}):
            for symbol in self.index(path).units:
                # Whoever names a class may use any of its methods, and those of its bases.
                for name in symbol.split(".")[-2:]:
                    by_name[name].append((path, symbol))
            for name, others in self.index(path).leads.items():
                leads[name] |= others
        pending = self.names_in(found)
        while pending:
            name = pending.pop()
            named = by_name.pop(name, [])
            found.update(named)
            pending |= leads.pop(name, set()) | self.names_in(named)
        return found

    def needs(self, places: Iterable[Place], files: Iterable[str], whole: bool) -> Reads:
        """Returns the digests of some units, and of what `files` hold besides their functions."""
        symbols: dict[str, set[str]] = defaultdict(set, {path: {MODULE} for path in files})
        for path, symbol in places:
            symbols[path].add(symbol)
        return {path: self._needs(path, frozenset(() if whole else some)) for path, some in symbols.items()}

    @memoized
    def _needs(self, path: str, symbols: frozenset[str]) -> dict[str, str]:
        if not (symbols and self.snapshot(path)):
            return {_WHOLE: self.digest(path)}
        parts = self.index(path).digests
        names = symbols & parts.keys()
        names |= {MODULE, NAMES} if MODULE in symbols or names != symbols else set()
        return {_UNCHANGED: self.digest(path), **{name: parts[name] for name in sorted(names)}}

    def changed(self, needs: Reads) -> set[Place]:
        found: set[Place] = set()
        for path, parts in needs.items():
            if self.digest(path) == parts.get(_WHOLE, parts.get(_UNCHANGED)):
                continue
            now = self.index(path).digests if _WHOLE not in parts and self.snapshot(path) else {}
            names = parts.keys() - {NAMES, _UNCHANGED}
            found.update((path, name) for name in names if now.get(name) != parts[name])
            if not set(parts.get(NAMES, "").split()) <= set(now.get(NAMES, "").split()):
                found.add((path, MODULE))
        return found

    async def are_as(self, reads: Reads) -> bool:
        return not self.changed(reads)

    def were_saved_meanwhile(self, paths: Iterable[str]) -> bool:
        """Says whether the worker may have read other text than we did."""
        for path in paths if self.checkout.is_work_tree else ():
            with contextlib.suppress(OSError, ValueError):
                if self.revision.opened_at <= os.stat(f"{self.root}/{path}").st_mtime_ns <= time.time_ns():
                    return True
        return False

    @memoized
    def digest(self, path: str) -> str:
        """A path with a slash stands for what is on disk there: a saved file, a folder's names, or nothing."""
        name = path.removesuffix("/")
        if name == path:
            snapshot = self.snapshot(path)
            return digest(snapshot.data if snapshot else self.saved(path) or b"<none>")
        if name.endswith(SUFFIXES) and (data := self.saved(name)) is not None:
            return digest("<file>", data)
        return self.revision.tree.stamp(self.root / name) if self.is_own(name) else digest("<outside>")
