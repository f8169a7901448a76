"""The text of one request for a critique."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from reflect_lsp.critique.model.briefs import Brief
from reflect_lsp.critique.model.desk import Desk
from reflect_lsp.critique.model.instructions import goal_text, system_text
from reflect_lsp.critique.model.listing import Line, listing, written
from reflect_lsp.critique.model.prompting import fenced, plain, sections, within
from reflect_lsp.critique.model.questions import fitting
from reflect_lsp.critique.neighbours import Neighbour, neighbours_of
from reflect_lsp.findings import CATEGORIES
from reflect_lsp.model.client import Prompt
from reflect_lsp.text.masking import Masker
from reflect_lsp.text.snapshot import Snapshot

# In characters. The first is for each unit.
_USES = 450
_MESSAGES, _FILES = 3000, 6000
_FEWEST_FOR_NEIGHBOURS, _MOST_FOR_NEIGHBOURS = 1600, 8000
_FEWEST_LINES_TO_SPLIT = 16


@dataclass(frozen=True)
class Excerpt:
    """The lines of a brief that go into one request: all of them, unless they did not fit."""

    brief: Brief
    lines: tuple[Line, ...]


@dataclass(frozen=True)
class CritiqueRequest:
    desk: Desk
    excerpts: tuple[Excerpt, ...]
    neighbours: Sequence[Neighbour] = ()
    changed_files: Mapping[Path, str] = field(default_factory=dict)
    is_bare: bool = False
    """The model's context has proved too small for anything but the units."""

    @classmethod
    async def of(
        cls, desk: Desk, briefs: Sequence[Brief], changed_files: Mapping[Path, str]
    ) -> "CritiqueRequest":
        excerpts, code = tuple(Excerpt(b, b.lines) for b in briefs), sum(brief.size for brief in briefs)
        if not desk.context.settings.send_other_files:
            return cls(desk, excerpts)
        share = code // (3 if briefs[0].state == "unchanged" else 16)
        room = min(_FEWEST_FOR_NEIGHBOURS + share, _MOST_FOR_NEIGHBOURS, desk.room - code)
        # What was edited has callers that can break, and a test has none.
        living = [brief for brief in briefs if brief.state not in ("deleted", "renamed")]
        living.sort(
            key=lambda b: (desk.graph.is_test(b.own.snapshot), b.own.unit.trivial, b.state != "edited")
        )
        subjects, shown = [brief.subject for brief in living], {brief.own for brief in briefs}
        return cls(desk, excerpts, await neighbours_of(desk.graph, subjects, room, shown), changed_files)

    @property
    def briefs(self) -> list[Brief]:
        return [excerpt.brief for excerpt in self.excerpts]

    @property
    def is_about_a_change(self) -> bool:
        return self.excerpts[0].brief.state != "unchanged"

    def smaller(self) -> list["CritiqueRequest"]:
        """Requests that cover the same units. Empty when there is nothing left to leave out."""
        if len(self.excerpts) > 1:
            middle = len(self.excerpts) // 2
            return [self._part(half) for half in (self.excerpts[:middle], self.excerpts[middle:])]
        if not self.is_bare and (self.neighbours or self._preface()):
            return [replace(self, neighbours=(), is_bare=True)]
        brief, lines = self.excerpts[0].brief, self.excerpts[0].lines
        if len(lines) < _FEWEST_LINES_TO_SPLIT:
            return []
        middle = len(lines) // 2
        return [self._part((Excerpt(brief, part),)) for part in (lines[:middle], (lines[0], *lines[middle:]))]

    def _part(self, excerpts: tuple[Excerpt, ...]) -> "CritiqueRequest":
        units = {excerpt.brief.own for excerpt in excerpts}
        return replace(self, excerpts=excerpts, neighbours=[n for n in self.neighbours if n.of & units])

    def masker(self, *more: Snapshot) -> Masker:
        units = [one for brief in self.briefs for one in (brief.own, brief.earlier) if one]
        units += [neighbour.unit for neighbour in self.neighbours]
        return self.desk.masker(*(one.snapshot for one in units), *more)

    def prompt(self) -> Prompt:
        desk = self.desk
        rubrics = {desk.name_of(brief.path): brief.rubric for brief in self.briefs}
        rules = {rule.id for rubric in rubrics.values() for rule in rubric.rules}
        lessons = desk.context.learning.lessons("critic", [*rules, *CATEGORIES])
        uses = within((line for brief in self.briefs for line in brief.uses), _USES * len(self.excerpts))
        user = sections(
            goal_text(desk.job),
            fenced("Lessons from earlier reviews", "\n".join(lessons)),
            "Running is permitted." if desk.context.settings.run else "",
            self._preface(),
            fenced("Uses", uses),
            *self._units(),
            *(
                fenced(f"Neighbour {desk.title_of(n.unit)}: {n.relation}", listing(n.unit.snapshot, n.rows))
                for n in self.neighbours
            ),
        )
        return Prompt(system_text(desk.context, rubrics), self.masker().hide(user))

    def _preface(self) -> str:
        if self.is_bare or not self.is_about_a_change:
            return ""
        desk, here = self.desk, {brief.path for brief in self.briefs}
        lines = [
            f"{desk.name_of(path)}: {words}"
            for path, words in sorted(self.changed_files.items(), key=lambda item: item[0] in here)
        ]
        kept = fitting(lines, min(_FILES, desk.room // 8))
        more = [f"And {len(lines) - len(kept)} more."] if len(kept) < len(lines) else []
        return sections(
            fenced("Commit messages", desk.messages(min(_MESSAGES, desk.room // 8))),
            fenced("All changed files. Only the units below are under review now", "\n".join([*kept, *more])),
        )

    def _units(self) -> Iterator[str]:
        """The blocks of a text file have one title, and so they share a fence."""
        for title, excerpts in groupby(self.excerpts, self._title):
            yield fenced(title, written(line for excerpt in excerpts for line in excerpt.lines)) or title

    def _title(self, excerpt: Excerpt) -> str:
        brief, title = excerpt.brief, f"Unit {self.desk.title_of(excerpt.brief.own)}"
        if brief.earlier and brief.earlier.snapshot.path != brief.path and brief.state == "edited":
            title += " (moved here, and edited)"
        elif self.is_about_a_change:
            was = brief.earlier.unit.symbol if brief.earlier else brief.own.unit.symbol
            title += f" ({brief.state})" if was == brief.own.unit.symbol else f" (renamed from {plain(was)})"
        if len(excerpt.lines) < len(brief.lines):
            title += " (an excerpt: assume that the rest works)"
        if brief.goal_is_about:
            rows = brief.own.snapshot.lines.covered(brief.goal_is_about)
            title += f" (the goal is about lines {rows[0] + 1}-{rows[-1] + 1})"
        return title
