"""Decides which lines of each unit the model is shown, and by which rules it judges."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.model.prompts import Line, Mark, prompt_text, size_of
from reflect_lsp.critique.model.scope import ModelScope
from reflect_lsp.critique.neighbours import Subject, excerpt
from reflect_lsp.critique.rules import Rule
from reflect_lsp.jobs import Target
from reflect_lsp.repo.change import FileChange
from reflect_lsp.store.database import cache_key
from reflect_lsp.text import FileUnit, Snapshot, Span, Unit, shortened
from reflect_lsp.text.snapshot import only_reformatted
from reflect_lsp.text.spans import line_opcodes

State = Literal["unchanged", "added", "edited", "deleted", "renamed"]

PROMPT_VERSION = 4
"""Raise it when the layout of a request or of a cached answer changes. The prompts' texts are in the keys."""
_TITLE = 100
"""A unit's title and fence take about this many characters."""
_ALIKE = 0.4
"""A renamed definition and its old self have at least this share of their lines in common."""
_MOST_PAIRS = 40_000
_SHORT_UNIT = 1200
"""A function whose unchanged lines take no more characters is shown whole."""
_AROUND, _AROUND_IN_TESTS = 5, 3
_HEAD_LINES = 6
_LONGEST_UNCHANGED = 300
CRITIC = "correctness"


@dataclass(frozen=True)
class Rubric:
    """Holds what one file is judged by."""

    rules: tuple[Rule, ...]
    language: str
    witness: str
    """It says how a script is written in that language, where one can be run."""
    key: str
    """It covers the model, and all that the model is told about the file."""


@dataclass(frozen=True, eq=False)
class ReviewItem:
    own: FileUnit
    """A deleted unit is as the base has it."""
    home: Snapshot | None
    """This is its file as it is now."""
    state: State
    lines: tuple[Line, ...]
    rubric: Rubric
    key: str
    earlier: FileUnit | None = None
    uses: tuple[str, ...] = ()
    """An unchanged unit comes with the imports, constants and signatures of its file that it names."""
    goal_is_about: Span | None = None
    """A goal is about this part of it, and not about all of it."""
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
    return frozenset(re.findall(r"\w{3,}", text))


def name_of(one: FileUnit) -> str:
    """Returns the word by which other code knows a unit. A template or a script is known by its file's name."""
    path = one.snapshot.path
    if one.unit.kind not in ("function", "class"):
        return path.name.partition(".")[0].lstrip("_") if path else ""
    return one.unit.symbol.removesuffix(f".{one.snapshot.grammar.constructor}").rpartition(".")[2]


def principles_for(context: Context, snapshot: Snapshot) -> tuple[Rule, ...]:
    name, is_test = context.name_of(snapshot), context.is_test(snapshot)
    family = context.language_of(snapshot).family
    principles = (rule for rule in context.rulebook.rules if rule.principle and rule.is_for(family))
    return tuple(rule for rule in principles if rule.applies_to(name, is_test))


def _rubric_for(scope: ModelScope, snapshot: Snapshot) -> Rubric:
    context, settings, book = scope.context, scope.settings, scope.context.rulebook
    rules, language = principles_for(context, snapshot), context.toolchain_of(snapshot).version(snapshot)
    witness = context.language_of(snapshot).wording["witness"] if scope.has_index(snapshot) else ""
    key = cache_key(
        "",
        [PROMPT_VERSION, *(prompt_text(__package__, name) for name in ("critique", "lookups"))],
        [language, witness, context.guidance],
        [(r.id, r.principle, r.bad[:1], r.good[:1], book.critic_of(r).version) for r in rules],
        [rule.id for rule in rules if book.is_the_teams(rule.id)],
        [scope.job.goal, scope.job.must_meet_goal, settings.send_other_files],
        [settings.provider, settings.base_url, settings.model, settings.reasoning_effort],
    )
    return Rubric(rules, language, witness, key)


def _deleted(gone: FileUnit, home: Snapshot | None, rubric: Rubric) -> ReviewItem:
    key = cache_key("critique", rubric.key, "deleted", gone.unit.identity)
    return ReviewItem(gone, home, "deleted", tuple(_lines_of(gone, "-")), rubric, key, is_urgent=True)


class FileItems:
    """Makes the items of one file."""

    def __init__(self, scope: ModelScope, target: Target) -> None:
        self._scope, self._target, self._snapshot = scope, target, target.snapshot
        self._has_criterion = bool(scope.job.goal) and scope.job.must_meet_goal
        self._changes = _changes_in(scope, target.snapshot)
        self._touched = target.edited.union(self._changes.units)
        # A goal falls back on trivial units only when there is nothing else to judge.
        self._is_whole = scope.job.only_new or scope.job.must_meet_goal

    @staticmethod
    def of_deleted(scope: ModelScope, path: Path) -> list[ReviewItem]:
        change = scope.change
        is_reviewed = change.was_reviewed(path) and not (change.base and change.base.why_skipped(path))
        if not (gone := change.deleted_with(path) if is_reviewed else ()):
            return []
        rubric = _rubric_for(scope, gone[0].snapshot)
        return [_deleted(one, None, rubric) for one in gone if rubric.rules]

    @cached_property
    def _rubric(self) -> Rubric:
        return _rubric_for(self._scope, self._snapshot)

    def first(self) -> list[ReviewItem]:
        """Returns what was changed or just worked on, with each deleted unit where it stood."""
        if not (self._is_whole or self._touched or self._changes.deleted):
            return []
        items = self._of_units([u for u in self._target.units if self._is_whole or u in self._touched])
        if self._target.selection or not (self._has_criterion or self._rubric.rules):
            return items
        if not self._changes.deleted:
            return items or self._of_rename()
        places = {item: item.own.unit.span.start for item in items}
        for gone in self._changes.deleted:
            site = self._scope.change.site_of(gone, self._snapshot)
            places[_deleted(gone, self._snapshot, self._rubric)] = site.start - 1
        return sorted(places, key=places.__getitem__)

    def later(self) -> list[ReviewItem]:
        units = [] if self._is_whole else self._target.units
        return self._of_units([unit for unit in units if unit not in self._touched])

    def _of_units(self, units: list[Unit]) -> list[ReviewItem]:
        """Leaves out the units that hold nothing to judge."""
        changed, items = self._changes.units, []
        if self._has_criterion:
            units = [unit for unit in units if unit.kind == "function" or not unit.trivial] or units
        else:
            units = [unit for unit in units if self._rubric.rules and (unit in changed or not unit.trivial)]
        # A new overload's stub has the old function as its earlier version too.
        taken = {changed.get(unit) for unit in units if not unit.trivial}
        for unit in units:
            own, was = FileUnit(self._snapshot, unit), changed.get(unit)
            was = None if unit.trivial and was in taken else was
            # By itself a block does not show what it is nested in.
            is_comparable = was and was.unit.symbol == unit.symbol and unit.kind != "block"
            if unit in changed and not (was and is_comparable and only_reformatted(was, own)):
                items.append(self._item(own, "edited" if was else "added", was))
            elif not self._scope.job.only_new:
                items.append(self._item(own, "unchanged", was))
        return items

    def _of_rename(self) -> list[ReviewItem]:
        """Only the model can tell who still uses the old name of a file whose language has no tools."""
        snapshot, change = self._snapshot, self._scope.change
        old = change.moves.get(snapshot.path) if snapshot.path and self._scope.job.only_new else None
        if old in (None, snapshot.path) or self._scope.has_index(snapshot):
            return []
        names = [path.relative_to(change.head.top).as_posix() for path in (old, snapshot.path) if path]
        key = cache_key("critique", self._rubric.key, "renamed", names)
        return [ReviewItem(FileUnit(snapshot, snapshot.units[0]), snapshot, "renamed", (), self._rubric, key)]

    def _item(self, own: FileUnit, state: State, was: FileUnit | None) -> ReviewItem:
        snapshot, unit, selection = own.snapshot, own.unit, self._target.selection
        is_partly_selected = selection and not snapshot.lines.whole(selection).contains(unit.span)
        about = selection if self._has_criterion and is_partly_selected else None
        if not (was and state == "edited"):
            lines = _lines_of(own, "+" if state == "added" else "")
        elif selection or self._has_criterion:
            # Whoever asks about a selection wants all of it read, and not only what they changed in it.
            lines = _whole_diff(was, own)
        else:
            lines = _hunks(was, own, self._scope.is_test(snapshot))
        uses = tuple(snapshot.syntax.uses(unit)) if state == "unchanged" else ()
        key = cache_key(
            "critique",
            self._rubric.key,
            [state, unit.symbol, unit.text, was.unit.identity if was and state == "edited" else None],
            [[line.text for line in lines], uses],
            about and (unit.relative(about.start), unit.relative(about.end)),
        )
        is_urgent = unit in self._target.edited
        return ReviewItem(own, snapshot, state, tuple(lines), self._rubric, key, was, uses, about, is_urgent)


def _changes_in(scope: ModelScope, snapshot: Snapshot) -> FileChange:
    """Outside git nothing counts as changed."""
    if not (scope.change.base and snapshot.path):
        return FileChange()
    changes, before = scope.change.of(snapshot), scope.change.before(snapshot.path)
    # A formatter moves the cuts between blocks, so only the whole texts can be compared.
    has_blocks = any(FileUnit(snapshot, unit).is_cell for unit in changes.units)
    is_reformatted = before and has_blocks and only_reformatted(before, snapshot)
    return FileChange() if is_reformatted else _with_renames(changes)


def _with_renames(changes: FileChange) -> FileChange:
    """A new definition that keeps most lines of a deleted one is shown as an edit of it."""
    added = [unit for unit, was in changes.units.items() if was is None]
    if not 0 < len(added) * len(changes.deleted) <= _MOST_PAIRS:
        return changes
    both = (*added, *(gone.unit for gone in changes.deleted))
    lines = {unit: set(map(str.strip, unit.text.splitlines())) for unit in both}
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


def _lines_of(one: FileUnit, mark: Mark = "") -> list[Line]:
    return [Line(mark, row, one.snapshot.lines.text(row)) for row in one.snapshot.rows_of(one.unit)]


def _with_comments(one: FileUnit) -> list[Line]:
    """A grammar may leave the comments between a class's or a module's statements out of its unit."""
    snapshot, unit, lines = one.snapshot, one.unit, one.snapshot.lines
    if unit.kind == "function" or one.is_cell:
        return _lines_of(one)
    inner = (other for other in snapshot.units if other != unit and unit.span.contains(other.span))
    taken = {row for other in inner if other.kind != "module" for row in lines.covered(other.span)}
    loose = (row for row in lines.covered(unit.span) if row not in taken and lines.text(row).strip())
    return [Line("", row, lines.text(row)) for row in sorted({*snapshot.rows_of(unit), *loose})]


def _whole_diff(earlier: FileUnit, now: FileUnit) -> list[Line]:
    old, new, lines = [line.text for line in _with_comments(earlier)], _with_comments(now), list[Line]()
    for tag, old_start, old_end, start, end in line_opcodes(old, [line.text for line in new]):
        if tag == "equal":
            lines += new[start:end]
            continue
        row = new[min(start, len(new) - 1)].row if new else 0
        lines += (Line("-", row, text) for text in old[old_start:old_end])
        lines += (Line("+", line.row, line.text) for line in new[start:end])
    return lines


def _hunks(earlier: FileUnit, now: FileUnit, is_test: bool = False) -> list[Line]:
    """Shows a short function whole, and of any other unit the head and a window around each edit."""
    lines, snapshot = _whole_diff(earlier, now), now.snapshot
    is_short = sum(len(line.text) for line in lines if not line.mark) <= _SHORT_UNIT
    if is_short and now.unit.kind == "function" and not is_test:
        return lines
    head = snapshot.lines.covered(snapshot.head_at(snapshot.stripped(now.unit.span)))[:_HEAD_LINES]
    is_definition, around = now.unit.kind in ("function", "class"), _AROUND_IN_TESTS if is_test else _AROUND
    marked = [index for index, line in enumerate(lines) if line.mark]
    wanted = {near for index in marked for near in range(index - around, index + around + 1)}
    return [
        line if line.mark else Line("", line.row, shortened(line.text, _LONGEST_UNCHANGED))
        for index, line in enumerate(lines)
        if index in wanted or (is_definition and line.row in head)
    ]


def earlier_version(scope: ModelScope, one: FileUnit) -> FileUnit | None:
    is_saved = one.snapshot.path and scope.is_in_head(one.snapshot)
    return scope.change.of(one.snapshot).units.get(one.unit) if is_saved else None


def marked_lines(scope: ModelScope, one: FileUnit, most: int | None = None) -> list[Line]:
    """Shows any unit with what the change did to it: whole, or in about `most` characters."""
    if not scope.is_in_head(one.snapshot):
        return _lines_of(one, "-")
    if was := earlier_version(scope, one):
        return _whole_diff(was, one) if most is None else _hunks(was, one)
    if scope.change.base and one.unit in scope.change.of(one.snapshot).units:
        return _lines_of(one, "+")
    rows = None if most is None or one.unit.kind == "module" else set(excerpt(one, (), most))
    return [line for line in _lines_of(one) if rows is None or line.row in rows]
