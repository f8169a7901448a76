"""What the model is told about each unit, and the cache key that holds all of it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from reflect_lsp.findings import SYNTAX_ERROR, Finding
from reflect_lsp.jobs import Job, Target
from reflect_lsp.repo.change import Change, FileChange
from reflect_lsp.review.context import Context
from reflect_lsp.review.graph import QUICK, THOROUGH, CodeGraph
from reflect_lsp.review.model.instructions import Instructions, instructions_for
from reflect_lsp.review.model.listing import Line, compared, lines_of
from reflect_lsp.review.neighbours import Neighbour, Subject, neighbours_of, resolve_together
from reflect_lsp.review.tools import MISSING_PACKAGE
from reflect_lsp.store.cache import cache_key
from reflect_lsp.store.memo import Codec
from reflect_lsp.text.snapshot import FileUnit, Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.syntax import Tokens
from reflect_lsp.text.units import Unit

State = Literal["unchanged", "added", "edited", "deleted"]

_NEIGHBOURS_OF_CHANGED, _NEIGHBOURS_OF_UNCHANGED = 6000, 1500
"""In characters."""
WAS_ASKED = Codec[bool](bool, bool)
"""Kept under a brief's own key, once the model has judged its unit beside any neighbours."""


@dataclass(frozen=True, eq=False)
class Brief:
    subject: Subject
    state: State
    lines: tuple[Line, ...]
    uses: tuple[str, ...]
    tool_results: tuple[Finding, ...]
    instructions: Instructions
    goal_is_about: Span | None
    """The part of it that a goal is about, when that is not all of it."""
    is_urgent: bool
    """The user just worked on it."""
    own_key: str
    """Of all but its neighbours."""
    neighbours: tuple[Neighbour, ...] = ()

    @cached_property
    def key(self) -> str:
        shown = sorted((neighbour.unit.unit.symbol, neighbour.text) for neighbour in self.neighbours)
        return cache_key("critique", self.own_key, shown)

    @property
    def own(self) -> FileUnit:
        return self.subject.own

    @property
    def near(self) -> Snapshot:
        """The file of the head that it is most about."""
        return self.subject.home or self.neighbours[0].unit.snapshot

    @property
    def size(self) -> int:
        return sum(len(line.text) + 1 for line in self.lines)


class Briefing:
    """For one job. Without `sends`, its briefs only serve to find what is cached."""

    def __init__(self, context: Context, job: Job, change: Change, graph: CodeGraph, sends: bool) -> None:
        self._context, self._job, self._change, self._graph = context, job, change, graph
        self._sends = sends
        self._known: dict[Snapshot, list[Finding]] = defaultdict(list)
        for finding in sorted(job.known, key=lambda finding: (finding.span, finding.rule)):
            if finding.grounding == "tool" and finding.rule != MISSING_PACKAGE:
                self._known[finding.snapshot].append(finding)

    def changes_in(self, snapshot: Snapshot) -> FileChange:
        """Outside git nothing counts as changed."""
        return self._change.of(snapshot) if self._change.base and snapshot.path else FileChange()

    async def of_file(self, target: Target) -> list[Brief]:
        """For its units, and those that the change deletes from it."""
        snapshot, briefs = target.snapshot, await self.of_units(target)
        is_whole = not target.selection and not any(f.rule == SYNTAX_ERROR for f in self._known[snapshot])
        deleted = [gone for gone in self.changes_in(snapshot).deleted if not gone.unit.trivial]
        if is_whole and deleted:
            instructions = instructions_for(self._context, self._job, snapshot)
            if instructions.rules or self._has_criterion:
                briefs += [await self._deleted(gone, target, instructions) for gone in deleted]
        return briefs

    async def of_units(self, target: Target) -> list[Brief]:
        """For those that parse and hold something to judge."""
        snapshot = target.snapshot
        instructions = instructions_for(self._context, self._job, snapshot)
        units = [unit for unit in target.units if self._parses(snapshot, unit)]
        earlier = self.changes_in(snapshot).units
        # What an edit left of a unit may be trivial, and the edit not. A new overload's stub is no such rest.
        shown = {earlier.get(unit) for unit in units if not unit.trivial}
        emptied = {unit for unit, was in earlier.items() if was and not was.unit.trivial and was not in shown}
        worthwhile = [
            unit
            for unit in units
            if not unit.trivial or unit in emptied or _rebinds(snapshot, earlier.get(unit))
        ]
        if self._has_criterion:
            worthwhile = [unit for unit in units if unit.kind == "function" or not unit.trivial] or units
        elif not instructions.rules:
            return []
        briefs = []
        for unit in worthwhile:
            own, was = FileUnit(snapshot, unit), earlier.get(unit)
            state: State = "edited" if was else "added" if unit in earlier else "unchanged"
            lines = compared(was, own) if was else lines_of(own, "+" if state == "added" else "")
            rows = {line.row for line in lines if line.mark}
            removed = "\n".join(line.text for line in lines if line.mark == "-")
            # Every save searches for every unchanged unit of its file, and few of their users fit.
            effort = QUICK if state == "unchanged" else THOROUGH
            subject = Subject(own, snapshot, rows, removed, was, effort)
            briefs.append(self._brief(subject, state, lines, instructions, target))
        needy = {brief for brief in briefs if self._is_sent(brief) or self._was_asked(brief)}
        await resolve_together(
            self._graph, filter(self._gets_neighbours, (brief.subject for brief in briefs if brief in needy))
        )
        return [await self._with_neighbours(brief) if brief in needy else brief for brief in briefs]

    async def of_deleted_files(self) -> list[Brief]:
        """For the units of deleted files that something still names."""
        change, briefs = self._change, []
        paths = [
            path for path in self._job.deleted if change.was_reviewed(path) and not change.head.excludes(path)
        ]
        for gone in (gone for path in paths for gone in change.deleted_with(path) if not gone.unit.trivial):
            instructions = instructions_for(self._context, self._job, gone.snapshot)
            if instructions.rules and not self._graph.is_test(gone.snapshot):
                briefs.append(await self._deleted(gone, None, instructions))
        return [brief for brief in briefs if brief.neighbours]

    async def _deleted(self, gone: FileUnit, target: Target | None, instructions: Instructions) -> Brief:
        subject = Subject(gone, target.snapshot if target else None, removed=gone.unit.text)
        return await self._with_neighbours(
            self._brief(subject, "deleted", lines_of(gone, "-"), instructions, target)
        )

    def _brief(
        self,
        subject: Subject,
        state: State,
        lines: Sequence[Line],
        instructions: Instructions,
        target: Target | None,
    ) -> Brief:
        snapshot, unit = subject.own.snapshot, subject.own.unit
        results = tuple(f for f in self._known[snapshot] if snapshot.unit_at(f.span.start) == unit)
        uses = () if state == "deleted" else tuple(snapshot.syntax.uses(unit))
        about = self._goal_is_about(target, unit) if target else None
        own_key = cache_key(
            "asked",
            instructions.key,
            [unit.symbol, unit.text, state, subject.earlier and subject.earlier.unit.identity],
            uses,
            sorted({(finding.rule, snapshot.slice(finding.span)) for finding in results}),
            about and (unit.relative(about.start), unit.relative(about.end)),
        )
        is_urgent = target is not None and (unit in target.edited or state == "deleted")
        return Brief(subject, state, tuple(lines), uses, results, instructions, about, is_urgent, own_key)

    async def _with_neighbours(self, brief: Brief) -> Brief:
        if not self._gets_neighbours(brief.subject):
            return brief
        room = _NEIGHBOURS_OF_UNCHANGED if brief.state == "unchanged" else _NEIGHBOURS_OF_CHANGED
        return replace(brief, neighbours=tuple(await neighbours_of(self._graph, brief.subject, room)))

    @property
    def _has_criterion(self) -> bool:
        return bool(self._job.goal) and self._job.must_meet_goal

    def _is_sent(self, brief: Brief) -> bool:
        return self._sends and (brief.is_urgent or not self._job.edited_only)

    def _was_asked(self, brief: Brief) -> bool:
        """If not, nothing is cached for it, and no search of the project is needed to learn that."""
        return bool(self._context.memo.recall(brief.own_key, WAS_ASKED))

    def _gets_neighbours(self, subject: Subject) -> bool:
        return self._context.settings.send_other_files and not _is_reworded(subject)

    def _goal_is_about(self, target: Target, unit: Unit) -> Span | None:
        selection = target.selection
        if not (selection and self._has_criterion):
            return None
        return None if target.snapshot.lines.whole(selection).contains(unit.span) else selection

    def _parses(self, snapshot: Snapshot, unit: Unit) -> bool:
        errors = [finding.span for finding in self._known[snapshot] if finding.rule == SYNTAX_ERROR]
        if not errors:
            return True
        # tree-sitter also rejects some valid code, so it is asked only once a tool has objected.
        confused = any(snapshot.syntax.has_error(snapshot.stripped(piece)) for piece in unit.pieces)
        end = len(snapshot.data.rstrip())
        return not confused and not any(snapshot.unit_at(min(error.start, end)) == unit for error in errors)


def _rebinds(snapshot: Snapshot, earlier: FileUnit | None) -> bool:
    """An import gives a name that the module had to something else."""
    if earlier is None or earlier.unit.kind != "module":
        return False
    was, now = (
        {name: line.split() for statement in side.syntax.imports() for name, line in statement.names.items()}
        for side in (earlier.snapshot, snapshot)
    )
    return any(was.get(name, line) != line for name, line in now.items() if name != "*")


def _is_reworded(subject: Subject) -> bool:
    """Only its comments, documentation or layout changed, so nothing around it can break."""

    def code(one: FileUnit) -> list[tuple[Tokens, int]]:
        statements = (s for piece in one.unit.pieces for s in one.snapshot.syntax.statements_in(piece))
        return [(s.tokens, len(s.around)) for s in statements if s.kind != "docstring"]

    return subject.earlier is not None and code(subject.earlier) == code(subject.own)
