"""What the model is told about each unit, and the cache key that holds all of it."""

import re
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Literal

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.model.instructions import Rubric, rubric_for
from reflect_lsp.critique.model.listing import Line, Mark, compared, hunks, lines_of, size_of
from reflect_lsp.critique.neighbours import Subject
from reflect_lsp.jobs import Job, Target
from reflect_lsp.repo.change import Change, FileChange
from reflect_lsp.store.cache import cache_key
from reflect_lsp.text.snapshot import FileUnit, Snapshot, only_reformatted
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import Unit

State = Literal["unchanged", "added", "edited", "deleted", "renamed"]

_TITLE = 100
"""What a unit's title and fence take, about."""
_SHORTEST_NAME = 3
_ALIKE = 0.4
"""The share of their lines that a renamed definition and its old self have in common, at least."""
_MOST_PAIRS = 40_000


@dataclass(frozen=True, eq=False)
class Brief:
    own: FileUnit
    """A deleted unit is as the base has it."""
    home: Snapshot | None
    """Its file as it is now."""
    state: State
    lines: tuple[Line, ...]
    rubric: Rubric
    key: str
    earlier: FileUnit | None = None
    uses: tuple[str, ...] = ()
    """For an unchanged unit, the imports, constants and signatures of its file that it names."""
    goal_is_about: Span | None = None
    """The part of it that a goal is about, when that is not all of it."""
    is_urgent: bool = False
    """The user just worked on it."""

    @property
    def path(self) -> Path | None:
        return (self.home or self.own.snapshot).path

    @cached_property
    def size(self) -> int:
        return _TITLE + size_of(self.lines)

    @cached_property
    def words(self) -> frozenset[str]:
        return words_in("\n".join(line.text for line in self.lines))

    @property
    def subject(self) -> Subject:
        rows = {line.row for line in self.lines if line.mark}
        removed = "\n".join(line.text for line in self.lines if line.mark == "-")
        return Subject(self.own, rows, removed, is_new=self.state == "added", is_edit=self.state == "edited")

    def is_linked_with(self, other: FileUnit) -> bool:
        """One of the two names the other. That is cheap to tell, and enough to say what belongs together."""
        return name_of(other) in self.words or name_of(self.own) in words_in(other.unit.text)


def words_in(text: str) -> frozenset[str]:
    return frozenset(re.findall(rf"\w{{{_SHORTEST_NAME},}}", text))


def name_of(one: FileUnit) -> str:
    """The word by which other code knows a unit. A template or a script is known by its file's name."""
    path = one.snapshot.path
    if one.unit.kind not in ("function", "class"):
        return path.name.partition(".")[0].lstrip("_") if path else ""
    return one.unit.symbol.removesuffix(f".{one.snapshot.grammar.constructor}").rpartition(".")[2]


class Briefing:
    """For one job."""

    def __init__(self, context: Context, job: Job, change: Change) -> None:
        self._context, self._job, self._change = context, job, change
        self._rubric_for = cache(partial(rubric_for, context, job))
        self.changes_in = cache(self._changes_in)
        self._has_criterion = bool(job.goal) and job.must_meet_goal

    def _changes_in(self, snapshot: Snapshot) -> FileChange:
        """Outside git nothing counts as changed."""
        if not (self._change.base and snapshot.path):
            return FileChange()
        changes, before = self._change.of(snapshot), self._change.before(snapshot.path)
        # A formatter moves the cuts between blocks, so only the whole texts can be compared.
        has_blocks = any(FileUnit(snapshot, unit).is_cell for unit in changes.units)
        is_reformatted = before and has_blocks and only_reformatted(before, snapshot)
        return FileChange() if is_reformatted else _with_renames(changes)

    def has_rules_for(self, snapshot: Snapshot) -> bool:
        return self._has_criterion or bool(self._rubric_for(snapshot).rules)

    def of_file(self, target: Target) -> list[Brief]:
        """For its units and those that the change deletes from it, each deleted one where it stood."""
        snapshot, briefs = target.snapshot, self.of_units(target)
        if target.selection or not self.has_rules_for(snapshot):
            return briefs
        deleted = self.changes_in(snapshot).deleted
        if not deleted:
            return briefs or self._of_rename(snapshot)
        places = {brief: brief.own.unit.span.start for brief in briefs}
        for gone in deleted:
            places[self._of_deleted(gone, snapshot)] = self._change.site_of(gone, snapshot).start - 1
        return sorted(places, key=places.__getitem__)

    def of_units(self, target: Target) -> list[Brief]:
        """For those that hold something to judge."""
        snapshot = target.snapshot
        if not self.has_rules_for(snapshot):
            return []
        changed = self.changes_in(snapshot).units
        units = [unit for unit in target.units if unit in changed or not unit.trivial]
        if self._has_criterion:
            units = [u for u in target.units if u.kind == "function" or not u.trivial] or target.units
        briefs = []
        # A new overload's stub has the old function as its earlier version too.
        taken = {changed.get(unit) for unit in units if not unit.trivial}
        for unit in units:
            own, was = FileUnit(snapshot, unit), changed.get(unit)
            was = None if unit.trivial and was in taken else was
            # By itself a block does not show what it is nested in.
            is_comparable = was and was.unit.symbol == unit.symbol and unit.kind != "block"
            is_same = was and is_comparable and only_reformatted(was, own)
            if unit in changed and not is_same:
                briefs.append(self._brief(own, "edited" if was else "added", target, was))
            elif not self._job.only_new:
                briefs.append(self._brief(own, "unchanged", target, was))
        return briefs

    def of_deleted_file(self, path: Path) -> list[Brief]:
        change = self._change
        if not change.was_reviewed(path) or (change.base and change.base.why_skipped(path)):
            return []
        gone = change.deleted_with(path)
        return [self._of_deleted(one, None) for one in gone if self.has_rules_for(one.snapshot)]

    def _of_deleted(self, gone: FileUnit, home: Snapshot | None) -> Brief:
        rubric = self._rubric_for(home or gone.snapshot)
        key = cache_key("critique", rubric.key, "deleted", gone.unit.identity)
        return Brief(gone, home, "deleted", tuple(lines_of(gone, "-")), rubric, key, is_urgent=True)

    def _of_rename(self, snapshot: Snapshot) -> list[Brief]:
        """Only the model can tell who still uses the old name of a file whose language has no tools."""
        old = self._change.moves.get(snapshot.path) if snapshot.path and self._job.only_new else None
        if old in (None, snapshot.path) or self._context.language_of(snapshot).analysers:
            return []
        rubric, top = self._rubric_for(snapshot), self._change.head.top
        names = [path.relative_to(top).as_posix() for path in (old, snapshot.path) if path]
        key = cache_key("critique", rubric.key, "renamed", names)
        return [Brief(FileUnit(snapshot, snapshot.units[0]), snapshot, "renamed", (), rubric, key)]

    def _brief(self, own: FileUnit, state: State, target: Target, was: FileUnit | None) -> Brief:
        snapshot, unit = own.snapshot, own.unit
        rubric, about = self._rubric_for(snapshot), self._goal_is_about(target, unit)
        # Whoever asks about a selection wants all of it read, and not only what they changed in it.
        is_whole = bool(target.selection) or self._has_criterion
        mark: Mark = "+" if state == "added" else ""
        lines = lines_of(own, mark)
        if was and state == "edited":
            lines = compared(was, own) if is_whole else hunks(was, own, self._context.is_test(snapshot))
        uses = tuple(snapshot.syntax.uses(unit)) if state == "unchanged" else ()
        key = cache_key(
            "critique",
            rubric.key,
            [state, unit.symbol, unit.text, was.unit.identity if was and state == "edited" else None],
            [[line.text for line in lines], uses],
            about and (unit.relative(about.start), unit.relative(about.end)),
        )
        return Brief(own, snapshot, state, tuple(lines), rubric, key, was, uses, about, unit in target.edited)

    def _goal_is_about(self, target: Target, unit: Unit) -> Span | None:
        selection = target.selection
        if not (selection and self._has_criterion):
            return None
        return None if target.snapshot.lines.whole(selection).contains(unit.span) else selection


def _with_renames(changes: FileChange) -> FileChange:
    """A new definition that keeps most lines of a deleted one is shown as an edit of it."""
    added = [unit for unit, was in changes.units.items() if was is None]
    if not 0 < len(added) * len(changes.deleted) <= _MOST_PAIRS:
        return changes
    lines = {
        u: set(map(str.strip, u.text.splitlines())) for u in (*added, *(d.unit for d in changes.deleted))
    }
    pairs = [
        (len(lines[unit] & lines[gone.unit]) / len(lines[unit] | lines[gone.unit]), unit, gone)
        for unit in added
        for gone in changes.deleted
        if unit.kind == gone.unit.kind
    ]
    units, deleted = dict(changes.units), list(changes.deleted)
    for share, unit, gone in sorted(pairs, key=lambda pair: -pair[0]):
        if share >= _ALIKE and units[unit] is None and gone in deleted:
            units[unit] = gone
            deleted.remove(gone)
    return replace(changes, units=units, deleted=tuple(deleted))
