"""The project's files as one run sees them, and the digests that say when a result is out of date."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from reflect_lsp.execution.results import Place
from reflect_lsp.languages.python.runner.parts import NAMES, Parts, head_of, names_in, parts_of, state_left_by
from reflect_lsp.languages.python.syntax.answers import GRAMMAR
from reflect_lsp.languages.python.syntax.grammar import IMPORTS, SUFFIXES
from reflect_lsp.languages.python.syntax.nodes import text_of
from reflect_lsp.languages.python.syntax.outline import assigned_name, module_statements
from reflect_lsp.repo.places import Checkout
from reflect_lsp.repo.revision import Revision
from reflect_lsp.store.cache import digest
from reflect_lsp.store.memo import Reads, Recording
from reflect_lsp.text.masking import Masker
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.units import MODULE, Unit

Needs = Reads
"""What a result rests on: for each file, the digests of the parts that it used."""

WHOLE = "<file>"
_UNCHANGED = "<when>"
"""The file's digest at the time, which spares parsing a file that is still the same."""


class TracedSources:
    """A revision's files by their paths from the project's root. `overlays` stand in for some."""

    def __init__(
        self, revision: Revision, checkout: Checkout, root: Path, overlays: Mapping[str, Snapshot]
    ) -> None:
        self.revision = revision
        self.checkout = checkout
        self.root = root
        self.folder = checkout.place(root)
        """Where the saved files lie."""
        buffers = {
            path.relative_to(root).as_posix(): snapshot
            for path, snapshot in revision.buffers.items()
            if path.is_relative_to(root) and snapshot.grammar is GRAMMAR
        }
        self.overlays = {**buffers, **overlays}
        self._maskers: dict[frozenset[str], Masker] = {}
        self._raw: dict[str, bytes | None] = {}
        self._snapshots: dict[str, Snapshot | None] = dict(self.overlays)
        self._parts: dict[str, Parts] = {}
        self._left: dict[Place, frozenset[str]] = {}
        self._units: dict[str, dict[str, list[Unit]]] = {}
        self._places: dict[tuple[str, int], Place | None] = {}
        self._digests: dict[str, str] = {}
        self._needs: dict[tuple[str, frozenset[str] | None], dict[str, str]] = {}
        self._names: dict[str, dict[str, list[Unit]]] = {}
        self._used: dict[Place, set[str]] = {}

    def raw(self, path: str) -> bytes | None:
        """What is saved."""
        if path not in self._raw:
            try:
                self._raw[path] = self.revision.tree.read(self.root / path) if self._is_own(path) else None
            except (OSError, ValueError):
                self._raw[path] = None
        return self._raw[path]

    def snapshot(self, path: str) -> Snapshot | None:
        if path not in self._snapshots:
            is_script = not Path(path).suffix and self.revision.grammar_of(self.root / path) is GRAMMAR
            is_source = (path.endswith(SUFFIXES) or is_script) and self._is_own(path)
            self._snapshots[path] = self.revision.find(self.root / path) if is_source else None
        return self._snapshots[path]

    def unsaved(self) -> dict[str, str]:
        """The text of each overlay that the checkout does not hold."""
        return {
            path: snapshot.text
            for path, snapshot in self.overlays.items()
            if not self.checkout.is_work_tree
            or self.raw(path) != snapshot.text.encode(snapshot.encoding, "replace")
        }

    def masker(self, paths: Iterable[str]) -> Masker:
        """Knows the credentials in some files, source or data."""
        files = frozenset(path.removesuffix("/") for path in paths)
        if files not in self._maskers:
            own = (
                self.overlays.get(path) or self.root / path for path in sorted(files) if self._is_own(path)
            )
            self._maskers[files] = self.revision.masker(own)
        return self._maskers[files]

    def searchable(self, path: str) -> bytes:
        """What `masker` looks at."""
        overlay = self.overlays.get(path)
        return (
            overlay.data if overlay else (self._is_own(path) and self.revision.read(self.root / path)) or b""
        )

    async def are_as(self, reads: Reads) -> bool:
        return not self.changed(reads)

    def record(self, recording: Recording, needs: Needs) -> None:
        recording.reads.update(needs)
        recording.lasts &= not self.were_saved_meanwhile(needs)

    def unit_at(self, path: str, line: int) -> Unit | None:
        snapshot = self.snapshot(path)
        return snapshot.unit_at(snapshot.lines.start(max(line - 1, 0))) if snapshot else None

    def places(self, lines: Mapping[str, Iterable[int]]) -> set[Place]:
        """The functions that hold some lines."""
        wanted = {(path, line) for path, some in lines.items() for line in some}
        for path, line in wanted.difference(self._places):
            unit = self.unit_at(path, line)
            self._places[path, line] = (path, unit.symbol) if unit else None
        return {place for each in wanted if (place := self._places[each])}

    def names_in(self, places: Collection[Place]) -> set[str]:
        """The names and attributes that some functions use."""
        for place in set(places).difference(self._used):
            self._used[place] = {name for unit in self._units_at(place) for name in names_in(unit)}
        return set().union(*(self._used[place] for place in places))

    def state_left_by(self, places: Collection[Place]) -> set[str]:
        """The names of the caches and the variables, outside themselves, that some functions fill."""
        for place in set(places).difference(self._left):
            outer = self._parts_of(place[0]).outer_names
            functions = (unit for unit in self._units_at(place) if unit.kind == "function")
            self._left[place] = frozenset(name for unit in functions for name in state_left_by(unit, outer))
        return set().union(*(self._left[place] for place in places))

    def heads_read_on_import(self, files: Collection[str], ran: Collection[Place]) -> set[Place]:
        """A framework builds its routes or its help from the functions that it is handed. `ran` ran on import."""
        words = self.names_in(ran).union(*(self._parts_of(path).used_on_import for path in files))
        named = self._named(words, files)
        decorated = {(path, symbol) for path in files for symbol in self._parts_of(path).decorated}
        return {(path, head_of(symbol)) for path, symbol in named | decorated}

    def named_by(self, places: Collection[Place], files: Iterable[str]) -> set[Place]:
        """The functions in `files` that some functions name. To name a class is to name its `__init__`."""
        return self._named(self.names_in(places), files)

    def _named(self, names: set[str], files: Iterable[str]) -> set[Place]:
        found = set()
        for path in files:
            if path not in self._names:
                snapshot, self._names[path] = self.snapshot(path), defaultdict(list)
                for unit in snapshot.units if snapshot else ():
                    if unit.kind == "function":
                        name = unit.symbol.removesuffix(".__init__").rpartition(".")[2]
                        self._names[path][name].append(unit)
            known = self._names[path]
            found |= {(path, unit.symbol) for name in names & known.keys() for unit in known[name]}
        return found

    def within_reach(self, places: Iterable[Place], files: Iterable[str]) -> set[Place]:
        """All that some functions may call in `files`, going by names. It stands in for a trace that was cut."""
        by_name: dict[str, list[tuple[str, Unit]]] = defaultdict(list)
        constants: dict[str, list[str]] = defaultdict(list)
        found, pending = set(places), []
        for path in {*files, *(path for path, _ in found)}:
            snapshot = self.snapshot(path)
            for unit in snapshot.units[1:] if snapshot else ():
                # Whoever names a class may use any of its methods, and those of its bases.
                for name in {unit.name, *unit.symbol.split(".")[-2:-1]}:
                    by_name[name].append((path, unit))
                pending += [(path, unit)] * ((path, unit.symbol) in found)
            for statement in module_statements(snapshot) if snapshot else ():
                if name := assigned_name(statement) or "":
                    constants[name] += re.findall(r"\w+", text_of(statement))
                elif statement.type in IMPORTS:
                    for original, alias in re.findall(r"(\w+) as (\w+)", text_of(statement)):
                        constants[alias].append(original)
        while pending:
            path, unit = pending.pop()
            names = list(self.names_in([(path, unit.symbol)]))
            while names:
                name = names.pop()
                names += constants.pop(name, ())
                pending += (named := by_name.pop(name, []))
                found.update((file, other.symbol) for file, other in named if other.kind == "function")
        return found

    def needs(self, places: Iterable[Place], files: Iterable[str] = (), whole: bool = False) -> Needs:
        """The digests of some units, and of what `files` hold besides their functions."""
        symbols: dict[str, set[str]] = defaultdict(set, {path: {MODULE} for path in files})
        for path, symbol in places:
            symbols[path].add(symbol)
        return {
            path: self._digests_of(path, None if whole else frozenset(some)) for path, some in symbols.items()
        }

    def _digests_of(self, path: str, symbols: frozenset[str] | None) -> dict[str, str]:
        """Many examples need the same of a file, and share the answer."""
        if (path, symbols) not in self._needs:
            found = {WHOLE: self.whole(path)}
            if symbols is not None and self.snapshot(path):
                parts = self._parts_of(path).digests
                names = symbols & parts.keys()
                names |= {MODULE, NAMES} if MODULE in symbols or names != symbols else set()
                found = {_UNCHANGED: self.whole(path), **{name: parts[name] for name in sorted(names)}}
            self._needs[path, symbols] = found
        return self._needs[path, symbols]

    def changed(self, needs: Needs) -> set[Place]:
        found: set[Place] = set()
        for path, parts in needs.items():
            if self.whole(path) == parts.get(WHOLE, parts.get(_UNCHANGED)):
                continue
            now = {} if WHOLE in parts else self._parts_of(path).digests
            for name, value in parts.items():
                if name == NAMES:
                    if not set(value.split()) <= set(now.get(name, "").split()):
                        found.add((path, MODULE))
                elif name != _UNCHANGED and now.get(name) != value:
                    found.add((path, name))
        return found

    def were_saved_meanwhile(self, paths: Iterable[str]) -> bool:
        """True when the worker may have read other text than we did."""
        for path in paths if self.checkout.is_work_tree else ():
            try:
                if self.revision.opened_at <= (self.root / path).stat().st_mtime_ns <= time.time_ns():
                    return True
            except (OSError, ValueError):
                continue
        return False

    def whole(self, path: str) -> str:
        if path not in self._digests and path.endswith("/"):
            self._digests[path] = self._on_disk(path[:-1])
        elif path not in self._digests:
            snapshot = self.snapshot(path)
            self._digests[path] = digest(snapshot.data if snapshot else self.raw(path) or b"<none>")
        return self._digests[path]

    def _on_disk(self, path: str) -> str:
        """A digest of what is there: a saved file, a folder's names, or nothing."""
        if path.endswith(SUFFIXES) and (raw := self.raw(path)) is not None:
            return digest("<file>", raw)
        return self.revision.tree.stamp(self.root / path) if self._is_own(path) else digest("<outside>")

    def _is_own(self, path: str) -> bool:
        """The worker names these files, and must not lead us out of the project."""
        try:
            return Path(os.path.realpath(self.root / path)).is_relative_to(self.root)
        except ValueError:
            return False

    def _units_at(self, place: Place) -> list[Unit]:
        path, symbol = place
        if path not in self._units:
            snapshot, self._units[path] = self.snapshot(path), defaultdict(list)
            for unit in snapshot.units if snapshot else ():
                self._units[path][unit.symbol].append(unit)
        return self._units[path].get(symbol, [])

    def _parts_of(self, path: str) -> Parts:
        if path not in self._parts:
            snapshot = self.snapshot(path)
            self._parts[path] = parts_of(snapshot) if snapshot else Parts({}, frozenset(), frozenset(), ())
        return self._parts[path]
