"""What differs from the base commit, which decides where leads show."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from reflect_lsp.languages.python.syntax.grammar import SUFFIXES
from reflect_lsp.languages.python.syntax.outline import names_used
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.git import Repository
from reflect_lsp.text.decoding import UnreadableError
from reflect_lsp.text.diffing import line_edits
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.units import Unit

_MOST_FILES = 300
_ASSIGNED = re.compile(r"^[ \t]*(\w+)[ \t]*(?::|=(?!=))", re.MULTILINE)
_ASSIGNED_ON_SELF = re.compile(r"\b(?:self|cls)\.(\w+)[ \t]*(?::|=(?!=))")


@dataclass(frozen=True)
class _Difference:
    same: frozenset[tuple[str, str]]
    """The identities of the units that the base has too."""
    definitions: frozenset[tuple[str, str]]
    """Each name whose definition changed, with the top-level name that it is found under."""


@dataclass(frozen=True)
class Survey:
    """The base of each file under review, and what changed in the rest of the repository."""

    bases: Mapping[Snapshot, bytes] = field(default_factory=dict)
    elsewhere: Mapping[Path, tuple[bytes, bytes]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def is_near_change(self, snapshot: Snapshot, offset: int) -> bool:
        """The unit at an offset changed, or uses a definition that did. A file with no base is all changed.

        A file that no change touches is not even parsed.
        """
        if snapshot not in self.bases:
            return True
        changed: set[str] = set()
        if self.bases[snapshot] != snapshot.data:
            own = _difference(self.bases[snapshot], snapshot.data)
            if snapshot.unit_at(offset).identity not in own.same:
                return True
            changed = {name for name, _ in own.definitions}
        for path, versions in self.elsewhere.items():
            module = (path.parent if path.stem == "__init__" else path).stem.encode(errors="replace")
            for name, owner in _difference(*versions).definitions if path != snapshot.path else ():
                # A common method name proves nothing in a file that never mentions where it lives.
                if module in snapshot.data or owner.encode() in snapshot.data:
                    changed.add(name)
        return bool(changed) and any(
            changed & names for names in names_used(snapshot, snapshot.unit_at(offset))
        )


class Changes:
    def __init__(self, root: Path, commit: str = "HEAD") -> None:
        self.commit = commit
        self._repository = Repository.around(root)

    async def base(self, snapshot: Snapshot) -> Snapshot | None:
        """The file in the base commit, or None when that has none."""
        data = (await self.survey([snapshot])).bases.get(snapshot)
        return None if data is None else Snapshot(data, snapshot.path)

    async def survey(self, snapshots: Sequence[Snapshot]) -> Survey:
        repository = self._repository
        inside = {
            s.path: s for s in snapshots if repository and s.path and s.path.is_relative_to(repository.top)
        }
        if not repository or not inside:
            return Survey()
        try:
            moved = await repository.changed(self.commit)
            dirty = [path for path in moved if path.suffix in SUFFIXES][:_MOST_FILES]
            raws = await repository.read(
                self.commit, list({moved.get(path, path) for path in (*inside, *dirty)})
            )
        except ToolError as error:
            return Survey(notes=(f"All code counts as changed, because {error}",))
        old = {path: _data(raws.get(moved.get(path, path)), inside.get(path)) for path in (*inside, *dirty)}
        bases = {snapshot: data for path, snapshot in inside.items() if (data := old[path]) is not None}
        elsewhere = {}
        for path in dirty:
            now = inside[path].data if path in inside else _data(_read(path))
            if (before := old[path]) is not None and now is not None and before != now:
                elsewhere[path] = (before, now)
        return Survey(bases, elsewhere)


class ChangesSince(Changes):
    """For a review that reports only what a change brought in. Its leads are all new, so none is held back."""

    def __init__(self, root: Path, before: Callable[[Path], Snapshot | None]) -> None:
        super().__init__(root)
        self._before = before

    async def base(self, snapshot: Snapshot) -> Snapshot | None:
        found = self._before(snapshot.path) if snapshot.path else None
        return found and Snapshot(found.data, snapshot.path)

    async def survey(self, snapshots: Sequence[Snapshot]) -> Survey:
        return Survey()


def _read(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        return path.read_bytes() if path.is_file() else b""
    return b""


def _data(raw: bytes | None, known: Snapshot | None = None) -> bytes | None:
    if known and raw == known.data:
        return known.data
    try:
        return None if raw is None else Snapshot.from_bytes(raw).data
    except UnreadableError:
        return None


@lru_cache(maxsize=8)
def _units(data: bytes) -> tuple[Unit, ...]:
    return Snapshot(data).units


_differences: dict[tuple[int, int], _Difference] = {}


def _difference(before: bytes, after: bytes) -> _Difference:
    """Remembered by hash: an editor asks again on every save, and the texts are too large to keep."""
    key = (hash(before), hash(after))
    if key not in _differences:
        if len(_differences) > 2 * _MOST_FILES:
            _differences.clear()
        _differences[key] = _compare(_units(before), _units(after))
    return _differences[key]


def _compare(before: Sequence[Unit], after: Sequence[Unit]) -> _Difference:
    same = {unit.identity for unit in before} & {unit.identity for unit in after}
    old, new = (
        {unit.symbol: unit for unit in units if unit.identity not in same} for units in (before, after)
    )
    definitions: set[tuple[str, str]] = set()
    for symbol, unit in (old | new).items():
        texts = [units[symbol].identity[1].encode() if symbol in units else b"" for units in (old, new)]
        lines = "\n".join(
            texts[0][edit.span.start : edit.span.end].decode() + "\n" + edit.text
            for edit in line_edits(*texts)
        )
        names = set(_ASSIGNED_ON_SELF.findall(lines))
        if unit.kind != "function":
            names |= set(_ASSIGNED.findall(lines))
        if unit.kind == "module":
            names |= {
                word for line in re.findall(r"\bimport (.*)", lines) for word in re.findall(r"\w+", line)
            }
        else:
            # Nobody names `__init__`: its callers name the class.
            names.add(symbol.removesuffix(".__init__").rpartition(".")[2])
        definitions |= {(name, name if unit.kind == "module" else symbol.partition(".")[0]) for name in names}
    return _Difference(frozenset(same), frozenset(definitions))
