"""Decides what differs between two revisions, and between two versions of a file. No other module does."""

import re
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from reflect_lsp.repo.revision import Revision
from reflect_lsp.repo.stored_tree import StoredTree
from reflect_lsp.settings import has_tools
from reflect_lsp.text import FileUnit, Snapshot, Span, Unit, cover
from reflect_lsp.text.spans import line_edits, line_opcodes

_REMEMBERED = 600


@dataclass(frozen=True)
class Difference:
    old: tuple[Unit, ...] = ()
    """The later version lacks these units as they were."""
    new: tuple[Unit, ...] = ()
    gone: tuple[Unit, ...] = ()
    """The later version lacks even the symbols of these units."""
    definitions: frozenset[tuple[str, str]] = frozenset()
    """Pairs each name whose definition changed with the top-level name that it is found under."""


_known: OrderedDict[int, tuple[int, Difference]] = OrderedDict()
"""Keeps only the latest difference of each earlier text. Typing would otherwise add one with every save."""


def difference(before: Snapshot | None, after: Snapshot | None) -> Difference:
    """Remembers its answers by hash: an editor asks again on every save, and the texts are too large to keep."""
    if not (before and after):
        return _compare(before, after)
    if before.data == after.data:
        return Difference()
    key, later = hash(before.data), hash(after.data)
    if key not in _known or _known[key][0] != later:
        _known[key] = later, _compare(before, after)
        if len(_known) > _REMEMBERED:
            _known.popitem(last=False)
    return _known[key][1]


def _compare(before: Snapshot | None, after: Snapshot | None) -> Difference:
    earlier, later = ([u for u in side.units if u.pieces] if side else [] for side in (before, after))
    same = {unit.identity for unit in earlier} & {unit.identity for unit in later}
    old, new = (tuple(unit for unit in units if unit.identity not in same) for units in (earlier, later))
    staying = {unit.symbol for unit in later}
    was, now = ({unit.symbol: unit for unit in units} for units in (old, new))
    definitions: set[tuple[str, str]] = set()
    either = after or before
    for symbol, unit in (was | now).items():
        assert either is not None
        texts = [units[symbol].identity[1].encode() if symbol in units else b"" for units in (was, now)]
        edits = line_edits(*texts)
        lines = "\n".join(texts[0][e.span.start : e.span.end].decode() + "\n" + e.text for e in edits)
        names = either.syntax.names_defined(unit, lines)
        definitions |= {(name, name if unit.kind == "module" else symbol.partition(".")[0]) for name in names}
    return Difference(old, new, tuple(u for u in old if u.symbol not in staying), frozenset(definitions))


def _blocks_of(snapshot: Snapshot) -> list[Unit]:
    """Returns the units that are only runs of lines. Their order matters, and no name says which is which."""
    return [unit for unit in snapshot.units[1:] if unit.kind in ("module", "block") and not snapshot.layout]


def _aligned_blocks(before: Snapshot, after: Snapshot) -> dict[Unit, FileUnit | None]:
    """Pairs each changed block with the lines that stood in its place, wherever the earlier text was cut."""
    old = [row for unit in _blocks_of(before) for row in before.rows_of(unit)]
    new = [(row, unit) for unit in _blocks_of(after) for row in after.rows_of(unit)]
    was, now = [before.lines.text(row) for row in old], [after.lines.text(row) for row, _ in new]
    stood: dict[Unit, list[int]] = defaultdict(list)
    changed: set[Unit] = set()
    for tag, old_start, old_end, start, end in line_opcodes(was, now) if new else ():
        for offset, row in enumerate(old[old_start:old_end]):
            unit = new[min(start + offset, max(end - 1, start), len(new) - 1)][1]
            if tag == "equal" or was[old_start + offset].strip() or end > start:
                stood[unit].append(row)
                changed.update([unit] if tag != "equal" else ())
        changed.update(new[index][1] for index in range(start, end) if tag != "equal" and now[index].strip())
    return {unit: _block(before, unit, stood[unit]) for unit in _blocks_of(after) if unit in changed}


def _block(snapshot: Snapshot, like: Unit, rows: list[int]) -> FileUnit | None:
    if not (pieces := snapshot.lines.runs(rows)):
        return None
    return FileUnit(snapshot, replace(like, span=cover(pieces), pieces=pieces, text=snapshot.text_of(pieces)))


def _changed_rows(before: str, after: str) -> set[int]:
    """Line ends do not count: git may convert them between a commit and the work tree."""
    old, new, rows = before.encode().splitlines(), after.encode().splitlines(), set[int]()
    for tag, old_start, old_end, start, end in line_opcodes(old, new):
        if tag != "equal":
            rows.update(range(start, end))
            if old_end - old_start > end - start:
                rows.update((start - 1, end))
    return rows


@dataclass(frozen=True)
class FileChange:
    """Code that only moved, even from another file, is not changed."""

    units: Mapping[Unit, FileUnit | None] = field(default_factory=dict)
    """Maps each edited unit to what the base has for it, and each added unit to None."""
    deleted: tuple[FileUnit, ...] = ()
    rows: frozenset[int] = frozenset()
    """These lines, counted from 0, are new or edited, or border a deletion inside a unit."""

    def touches(self, snapshot: Snapshot, span: Span) -> bool:
        return not self.rows.isdisjoint(snapshot.lines.covered(span))


@dataclass(frozen=True, eq=False)
class Change:
    head: Revision
    base: Revision | None = None
    """There is no base outside git, where everything is new."""
    saved_moves: Mapping[Path, Path] = field(default_factory=dict)
    """Maps each saved file that may differ, even a deleted one, to its path in the base."""
    was_reviewed: Callable[[Path], bool] = lambda path: True
    """Code that comes from a place that reviews pass over is new."""
    merged: tuple["Change", ...] = ()
    """Compares the head with the other sides of a merge that is under way. What one of them has is not new."""
    messages: tuple[str, ...] = ()
    """Holds the messages of the commits since the base."""
    unadded: tuple[Path, ...] = ()
    """Lists the work tree's files that the index lacks, when the index is the head."""
    notes: tuple[str, ...] = ()
    _files: dict[Snapshot, FileChange] = field(default_factory=dict, init=False)
    _names: dict[Snapshot, set[str]] = field(default_factory=dict, init=False)

    def with_head(self, head: Revision) -> Self:
        """Returns the change for the same saved files under other buffers."""
        if head is self.head:
            return self
        base = self.base and replace(self.base, excludes=head.excludes)
        return replace(self, head=head, base=base, merged=tuple(side.with_head(head) for side in self.merged))

    @cached_property
    def moves(self) -> dict[Path, Path]:
        """Maps each file that may differ to its path in the base."""
        return {**{path: path for path in self.head.buffers}, **self.saved_moves}

    @cached_property
    def gone(self) -> list[Path]:
        """Lists the files that the change deletes or renames."""
        base = self.base
        return [old for old in self.moves.values() if base and base.exists(old) and not self.head.exists(old)]

    async def deleted_earlier(self) -> list[Path]:
        """Lists the files that the base's latest commits deleted or renamed."""
        tree = self.base and self.base.tree
        return await tree.deleted_lately() if isinstance(tree, StoredTree) else []

    def before(self, path: Path | None) -> Snapshot | None:
        """Returns a file as the base has it, under its path there."""
        if self.base is None or path is None or not path.is_relative_to(self.base.top):
            return None
        old = self.moves.get(path)
        if old is None:
            return self.head.find(path) if self.base.exists(path) else None
        # What a link used to lead to was never this file's text, and may be withheld.
        is_relinked = path in self.saved_moves and self.base.tree.holds_link(old)
        return self.base.find(old) if not is_relinked and (old == path or self.was_reviewed(old)) else None

    def differs(self, path: Path) -> bool:
        """Compares contents and modes, since git also lists a file of which only the time of saving is new."""
        base, head = self.base, self.head
        if base is None or path not in self.moves:
            return base is None
        is_same = self.moves[path] == path and base.exists(path) == head.exists(path)
        if not is_same or head.tree.is_folder(path):
            return True
        try:
            old, new = (side.tree.read(path) for side in (base, head))
        except OSError:
            return True
        has_new_mode = old is not None and base.tree.is_executable(path) != head.tree.is_executable(path)
        return old != new or has_new_mode or (path in head.buffers and self.alters(head.buffers[path]))

    def alters(self, snapshot: Snapshot) -> bool:
        """Line ends do not count: git may convert them between a commit and the work tree."""
        before = self.before(snapshot.path)
        same = before is snapshot or (before and before.data.splitlines() == snapshot.data.splitlines())
        return not same and all(side.alters(snapshot) for side in self.merged)

    def edits(self) -> dict[Path, tuple[Snapshot | None, Snapshot | None]]:
        """Returns each file that may differ, before and after. One that is not source has no text on either side."""
        return {
            path: (self.before(path), self.head.find(path)) if self._is_source(path) else (None, None)
            for path in sorted({*self.moves, *self.gone})
        }

    def of(self, snapshot: Snapshot) -> FileChange:
        if snapshot not in self._files:
            found = self._file_change(snapshot)
            for other in (side.of(snapshot) for side in self.merged):
                gone = {earlier.unit.symbol for earlier in other.deleted}
                found = FileChange(
                    {unit: earlier for unit, earlier in found.units.items() if unit in other.units},
                    tuple(earlier for earlier in found.deleted if earlier.unit.symbol in gone),
                    found.rows & other.rows,
                )
            self._files[snapshot] = found
        return self._files[snapshot]

    def deleted_with(self, path: Path) -> tuple[FileUnit, ...]:
        """Returns the units of a deleted file that turn up nowhere else."""
        before = None if self.head.exists(path) else self.before(path)
        return self._deleted(before, difference(before, None)) if before and not self.merged else ()

    def is_near(self, snapshot: Snapshot, offset: int) -> bool:
        """Returns True when the unit at an offset changed, or uses a definition that did.

        A file that no change touches is not even parsed.
        """
        before = self.before(snapshot.path)
        if before is None:
            return True
        own = difference(before, snapshot)
        if own.new and snapshot.unit_at(offset) in self.of(snapshot).units:
            return True
        changed = {name for name, _ in own.definitions} | self._changed_names(snapshot)
        if not changed or changed.isdisjoint(_words(snapshot.unit_at(offset).text)):
            return False
        is_used = not changed.isdisjoint(snapshot.syntax.names_used(snapshot.unit_at(offset)))
        return is_used and all(side.is_near(snapshot, offset) for side in self.merged)

    def _changed_names(self, user: Snapshot) -> set[str]:
        """Returns the changed definitions of other files that a file may use."""
        if user not in self._names:
            suffix, words = user.path.suffix if user.path else "", _words(user.text)
            names = {user.grammar.module_name(path) for path in self.gone if path.suffix == suffix}
            for path, (old, found) in self._differences.items():
                for name, owner in found.definitions if path != user.path else ():
                    # A common method name proves nothing in a file that never mentions where it lives.
                    if name in words and (owner in words or old.grammar.module_name(path) in user.text):
                        names.add(name)
            self._names[user] = names
        return self._names[user]

    def site_of(self, deleted: FileUnit, after: Snapshot) -> Span:
        """Finds where a deletion shows: at the class that lost a method, or else beside the gap."""
        for unit in after.units:
            if unit.symbol == deleted.unit.symbol.rpartition(".")[0]:
                return after.head_at(after.stripped(unit.span))
        first_line = deleted.unit.text.splitlines()[0]
        edits = line_edits(after.data, deleted.snapshot.data)
        gaps = (edit.span for edit in edits if first_line in edit.text)
        row = after.lines.line_of(next(gaps, after.span).start)
        return after.first_head(range(row, len(after.lines))) or after.first_head(range(row)) or Span(0, 0)

    def _is_source(self, path: Path) -> bool:
        revision = self.head if self.head.exists(path) or self.base is None else self.base
        return revision.grammar_of(path) is not None

    @cached_property
    def _differences(self) -> dict[Path, tuple[Snapshot, Difference]]:
        """Compares each file that the base has, in a language with tools. Only they can tell what a move breaks."""
        befores = ((path, self.before(path)) for path in self.moves if self._is_source(path))
        olds = {path: old for path, old in befores if old and has_tools(old.grammar.name)}
        return {path: (old, difference(old, self.head.find(path))) for path, old in olds.items()}

    @cached_property
    def _departed(self) -> list[FileUnit]:
        """Lists the definitions that left their files, and may turn up in others."""
        left = ((old, unit) for old, found in self._differences.values() for unit in found.gone)
        return [FileUnit(old, unit) for old, unit in left if old.path and self.was_reviewed(old.path)]

    @cached_property
    def _arrived(self) -> set[str]:
        """Lists the symbols that are new to their files."""
        pairs = self.edits().values()
        found = (difference(old, new) for old, new in pairs if new and has_tools(new.grammar.name))
        return {s for own in found for s in {u.symbol for u in own.new} - {u.symbol for u in own.old}}

    def _deleted(self, before: Snapshot, found: Difference) -> tuple[FileUnit, ...]:
        """A method moves only with its class."""
        gone = {unit.symbol for unit in found.gone}
        may_move = has_tools(before.grammar.name)
        moved = {s for s in gone if may_move and s.partition(".")[0] in gone and s in self._arrived}
        return tuple(FileUnit(before, u) for u in found.gone if u.symbol not in moved or u.kind == "module")

    def _file_change(self, after: Snapshot) -> FileChange:
        before = self.before(after.path)
        found = difference(before, after)
        units, blocks = dict[Unit, FileUnit | None](), set[Unit]()
        if before and before.data != after.data and _blocks_of(after):
            units, blocks = _aligned_blocks(before, after), {*_blocks_of(after), *_blocks_of(before)}
        for unit in found.new:
            if unit not in blocks and not self._has_moved(unit, found):
                units[unit] = self._earlier_version(FileUnit(after, unit), before, found)
        rows: set[int] = set()
        for unit, earlier in units.items():
            own = after.rows_of(unit)
            if earlier:
                edited = _changed_rows(earlier.unit.text, unit.text)
                rows.update(own[index] for index in edited if 0 <= index < len(own))
            elif before and found.gone:
                # It may be one of those under a new name.
                rows.update(_changed_rows(before.text, after.text).intersection(own) or own)
            else:
                rows.update(own)
        if before is None:
            return FileChange(units, (), frozenset(rows))
        # A cell or an overload can go while its symbol stays.
        left = [FileUnit(before, old) for old in found.old if old not in found.gone]
        deleted = [*self._deleted(before, found), *(old for old in left if old not in units.values())]
        return FileChange(units, tuple(old for old in deleted if old.unit not in blocks), frozenset(rows))

    def _has_moved(self, unit: Unit, found: Difference) -> bool:
        is_newcomer = all(old.symbol != unit.symbol for old in found.old)
        return is_newcomer and any(left.unit.identity == unit.identity for left in self._departed)

    def _earlier_version(self, one: FileUnit, before: Snapshot | None, found: Difference) -> FileUnit | None:
        unit = one.unit
        namesakes = [FileUnit(before, old) for old in found.old if before and old.symbol == unit.symbol]
        if one.is_cell:
            # All cells have one symbol, so only its words tell an edited cell from a new one.
            namesakes = [old for old in namesakes if _are_alike(old.unit, unit)]
        if not namesakes and unit.kind in ("function", "class"):
            namesakes = [left for left in self._departed if left.unit.symbol == unit.symbol]
        # A property and its setter share a symbol, and the nearer one is the earlier version.
        return min(namesakes, key=lambda old: len(_changed_rows(old.unit.text, unit.text)), default=None)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[\w$]+", text)) | set(re.findall(r"#\w+", text))


def _are_alike(one: Unit, other: Unit) -> bool:
    words, others = _words(one.text), _words(other.text)
    return 2 * len(words & others) >= min(len(words), len(others))
