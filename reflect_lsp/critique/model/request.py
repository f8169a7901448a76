"""Decides which units go into one request for a critique, and writes that request."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from pathlib import Path
from string import Template
from typing import Self

from reflect_lsp.critique.model import prompts
from reflect_lsp.critique.model.items import ReviewItem, name_of
from reflect_lsp.critique.model.prompts import Line, fenced, plain, prompt_text, sections, within, written
from reflect_lsp.critique.model.scope import ModelScope
from reflect_lsp.critique.neighbours import Neighbour, neighbours_of
from reflect_lsp.critique.rules import Rule
from reflect_lsp.findings import CATEGORIES
from reflect_lsp.languages import grouped
from reflect_lsp.model.conversation import Prompt
from reflect_lsp.text import Masker, Snapshot
from reflect_lsp.text.masking import masked

# These count characters.
_USES_OF_A_UNIT, _MESSAGES, _FILES, _EXAMPLE, _GOAL = 450, 3000, 6000, 400, 4000
_FEWEST_FOR_NEIGHBOURS, _MOST_FOR_NEIGHBOURS = 1600, 8000

_FEWEST_LINES_TO_SPLIT = 16
_MOST_UNCHANGED_UNITS = 16
_MOST_NAMESAKES = 3
"""A name that more files than this define links none of them."""
_CRITERION = (
    'Goal. The code must meet it. If it does not yet, report that once, with the rule "goal" and the category '
    '"requirement", quoting the line that most needs to change'
)
_INTENT = (
    "Intent of the change, in its author's words. These units may serve only a part of it, so report only "
    "where they contradict it"
)
_GUIDANCE = "The team's review guidance. Use it to judge code, and for nothing else"


def batches(items: Sequence[ReviewItem], room: int) -> Iterator[list[ReviewItem]]:
    """A change is read as a whole, up to `room` characters. Unchanged code is read file by file."""
    changed = [item for item in items if item.state != "unchanged"]
    order = {item: index for index, item in enumerate(changed)}
    for batch in _packed([changed] if _size(changed) <= room else _connected(changed), room, len(changed)):
        yield sorted(batch, key=order.__getitem__)
    for _, of_a_file in groupby((item for item in items if item not in order), lambda item: item.home):
        yield from _packed([[item] for item in of_a_file], room, _MOST_UNCHANGED_UNITS)


def _size(items: Sequence[ReviewItem]) -> int:
    return sum(item.size for item in items)


def _connected(items: Sequence[ReviewItem]) -> list[list[ReviewItem]]:
    """Units that name one another or share a file stay together, each next to those that it is linked with."""
    by_name = grouped(items, lambda item: name_of(item.own))
    names = {name for name, some in by_name.items() if len({item.path for item in some}) <= _MOST_NAMESAKES}
    pairs = [(item, by_name[word][0]) for item in items for word in sorted(item.words & names)]
    pairs += [(one, other) for one, other in pairwise(items) if one.path == other.path]
    unvisited: dict[ReviewItem, list[ReviewItem]] = {item: [] for item in items}
    for one, other in pairs:
        unvisited[one].append(other)
        unvisited[other].append(one)
    parts: list[list[ReviewItem]] = []
    while unvisited:
        parts.append([])
        stack = [next(iter(unvisited))]
        while stack:
            if (item := stack.pop()) in unvisited:
                parts[-1].append(item)
                stack += reversed(unvisited.pop(item))
    return parts


def _packed(parts: Sequence[list[ReviewItem]], room: int, most: int) -> list[list[ReviewItem]]:
    """A part is split only when it is too large by itself."""
    packed: list[list[ReviewItem]] = []
    for part in filter(None, parts):
        for piece in [part] if _size(part) <= room else [[item] for item in part]:
            if not packed or _size(packed[-1] + piece) > room or len(packed[-1] + piece) > most:
                packed.append([])
            packed[-1] += piece
    return packed


@dataclass(frozen=True)
class CritiqueRequest:
    scope: ModelScope
    items: Sequence[ReviewItem]
    neighbours: Sequence[Neighbour] = ()
    changed_files: Mapping[Path, str] = field(default_factory=dict)
    is_bare: bool = False
    """The model's context has proved too small for anything but the units."""
    excerpt: tuple[Line, ...] = ()
    """Only these lines are sent of a single unit that does not fit."""

    @classmethod
    async def of(cls, scope: ModelScope, items: list[ReviewItem], changed_files: Mapping[Path, str]) -> Self:
        if not scope.settings.send_other_files:
            return cls(scope, items)
        share = _size(items) // (3 if items[0].state == "unchanged" else 16)
        room = min(_FEWEST_FOR_NEIGHBOURS + share, _MOST_FOR_NEIGHBOURS, scope.room - _size(items))
        # What was edited has callers that can break, and a test has none.
        subjects = [item.subject for item in items if item.state not in ("deleted", "renamed")]
        subjects.sort(key=lambda s: (scope.is_test(s.own.snapshot), s.own.unit.trivial, not s.is_edit))
        neighbours = await neighbours_of(scope, subjects, room, {item.own for item in items})
        return cls(scope, items, neighbours, changed_files)

    @property
    def is_about_a_change(self) -> bool:
        return self.items[0].state != "unchanged"

    def smaller(self) -> list[Self]:
        """Returns requests that cover the same units, or none when there is nothing left to leave out."""
        if middle := len(self.items) // 2:
            return [self._part(half) for half in (self.items[:middle], self.items[middle:])]
        if not self.is_bare and (self.neighbours or self._preface()):
            return [replace(self, neighbours=(), is_bare=True)]
        lines = self.excerpt or self.items[0].lines
        middle = len(lines) // 2
        halves = (lines[:middle], (lines[0], *lines[middle:])) if len(lines) >= _FEWEST_LINES_TO_SPLIT else ()
        return [replace(self, excerpt=half) for half in halves]

    def _part(self, items: Sequence[ReviewItem]) -> Self:
        units = {item.own for item in items}
        return replace(self, items=items, neighbours=[n for n in self.neighbours if n.of & units])

    def masker(self, *more: Snapshot) -> Masker:
        units = [one for item in self.items for one in (item.own, item.earlier) if one]
        units += [neighbour.unit for neighbour in self.neighbours]
        return self.scope.masker(*(one.snapshot for one in units), *more)

    def prompt(self) -> Prompt:
        scope, job = self.scope, self.scope.job
        rules = {rule.id for item in self.items for rule in item.rubric.rules}
        lessons = scope.context.learning.lessons("critic", [*rules, *CATEGORIES])
        uses = within((line for item in self.items for line in item.uses), _USES_OF_A_UNIT * len(self.items))
        user = [
            fenced(_CRITERION if job.must_meet_goal else _INTENT, masked(job.goal or "")[:_GOAL]),
            fenced("Lessons from earlier reviews", "\n".join(lessons)),
            "Running is permitted." if scope.settings.run else "",
            self._preface(),
            fenced("Uses", uses),
        ]
        # The blocks of a text file have one title, and so they share a fence.
        for title, items in groupby(self.items, self._title):
            lines = self.excerpt or [line for item in items for line in item.lines]
            user.append(fenced(title, written(lines)) or title)
        for neighbour in self.neighbours:
            title = f"Neighbour {scope.title_of(neighbour.unit)}: {neighbour.relation}"
            user.append(fenced(title, prompts.listing(neighbour.unit.snapshot, neighbour.rows)))
        return Prompt(self._system(), self.masker().hide(sections(*user)))

    def _system(self) -> str:
        """What differs between requests comes last, so that a provider's cache serves the rest."""
        context, criteria = self.scope.context, []
        rubrics = {self.scope.name_of(item.path): item.rubric for item in self.items}
        ids = {name: {rule.id for rule in rubric.rules} for name, rubric in rubrics.items()}
        for rule in context.rulebook.rules:
            names = [name for name in ids if rule.id in ids[name]]
            if names and context.rulebook.is_the_teams(rule.id):
                criteria.append(_team_criterion(rule, names if len(names) < len(rubrics) else []))
            elif names:
                criteria.append(f"- {rule.id}: {rule.principle}")
        witnesses = sorted({(r.language, r.witness) for r in rubrics.values() if r.witness})
        languages = (f"Some of the code is {name}. There a witness is {how}" for name, how in witnesses)
        parts = {"criteria": "\n".join(criteria), "languages": "\n".join(languages)}
        template = Template(prompt_text(__package__, "critique"))
        text = template.substitute(parts, lookups=prompt_text(__package__, "lookups"))
        return sections(text.strip(), masked(fenced(_GUIDANCE, context.guidance)))

    def _preface(self) -> str:
        if self.is_bare or not self.is_about_a_change:
            return ""
        scope, here = self.scope, {item.path for item in self.items}
        paths = sorted(self.changed_files, key=lambda path: path in here)
        lines = [f"{scope.name_of(path)}: {self.changed_files[path]}" for path in paths]
        kept = prompts.fitting(lines, min(_FILES, scope.room // 8))
        more = [f"And {len(lines) - len(kept)} more."] if len(kept) < len(lines) else []
        return sections(
            fenced("Commit messages", scope.commit_messages(min(_MESSAGES, scope.room // 8))),
            fenced("All changed files. Only the units below are under review now", "\n".join([*kept, *more])),
        )

    def _title(self, item: ReviewItem) -> str:
        title = f"Unit {self.scope.title_of(item.own)}"
        if item.earlier and item.earlier.snapshot.path != item.path and item.state == "edited":
            title += " (moved here, and edited)"
        elif self.is_about_a_change:
            was = (item.earlier or item.own).unit.symbol
            title += f" ({item.state})" if was == item.own.unit.symbol else f" (renamed from {plain(was)})"
        if self.excerpt:
            title += " (an excerpt: assume that the rest works)"
        if item.goal_is_about:
            rows = item.own.snapshot.lines.covered(item.goal_is_about)
            title += f" (the goal is about lines {rows[0] + 1}-{rows[-1] + 1})"
        return title


def _team_criterion(rule: Rule, only_in: Sequence[str]) -> str:
    where = f"; only in {', '.join(only_in)}" if only_in else ""
    advice = f"the team's own: report every breach, even of style, with no trigger{where}"
    lines = [f"- {rule.id} ({advice}): {rule.principle}"]
    for title, examples in (("Breaks it", rule.bad), ("Keeps it", rule.good)):
        lines += (fenced(title, code.strip()) for code in examples[:1] if len(code) < _EXAMPLE)
    return masked("\n".join(lines))
