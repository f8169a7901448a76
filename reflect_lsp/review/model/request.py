"""The text of one request for a critique."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from reflect_lsp.findings import CATEGORIES, Finding
from reflect_lsp.jobs import Job
from reflect_lsp.model.client import Prompt
from reflect_lsp.repo.change import Change
from reflect_lsp.review.context import Context
from reflect_lsp.review.model.batching import CHARACTERS_IN_A_TOKEN
from reflect_lsp.review.model.briefs import Brief
from reflect_lsp.review.model.listing import Line, compared, lines_of, listing, near_changes, written
from reflect_lsp.review.model.prompting import fenced, plain, sections, within
from reflect_lsp.review.neighbours import Neighbour
from reflect_lsp.store.cache import digest
from reflect_lsp.text.masking import Masker
from reflect_lsp.text.snapshot import FileUnit, Snapshot

# In characters. The first two are for each unit.
_USES, _TOOL_RESULTS = 450, 300
_MESSAGES, _TESTS, _NEIGHBOURS = 1500, 1500, 5000
_FEWEST_LINES_TO_SPLIT = 16


@dataclass(frozen=True)
class Excerpt:
    """The lines of a unit that go into one request: all of them, unless they did not fit."""

    brief: Brief
    lines: tuple[Line, ...]


@dataclass(frozen=True)
class Shared:
    """What the requests of one job share."""

    context: Context
    job: Job
    change: Change
    tests: Sequence[tuple[FileUnit, FileUnit | None]] = ()
    """The changed tests, each with what it was."""
    hints: Sequence[Finding] = ()


@dataclass(frozen=True)
class Request:
    shared: Shared
    excerpts: tuple[Excerpt, ...]
    share: float = 1.0
    """Of the usual room for what is not under review. It shrinks when a model's context is too small."""

    @classmethod
    def of(cls, shared: Shared, briefs: Sequence[Brief]) -> "Request":
        return cls(shared, tuple(Excerpt(brief, brief.lines) for brief in briefs))

    @property
    def briefs(self) -> list[Brief]:
        return [excerpt.brief for excerpt in self.excerpts]

    @property
    def is_about_a_change(self) -> bool:
        return self.briefs[0].state != "unchanged"

    def smaller(self) -> list["Request"]:
        """Requests that cover the same units. Empty when there is nothing left to leave out."""
        if len(self.excerpts) > 1:
            middle = len(self.excerpts) // 2
            halves = (self.excerpts[:middle], self.excerpts[middle:])
            return [replace(self, excerpts=half, share=self.share / 2) for half in halves]
        if self.neighbours or self._tests or self._messages:
            return [replace(self, share=self.share / 4 if self.share == 1 else 0)]
        brief, lines = self.excerpts[0].brief, self.excerpts[0].lines
        if len(lines) < _FEWEST_LINES_TO_SPLIT:
            return []
        middle = len(lines) // 2
        return [
            replace(self, excerpts=(Excerpt(brief, part),))
            for part in (lines[:middle], (lines[0], *lines[middle:]))
        ]

    @cached_property
    def neighbours(self) -> list[Neighbour]:
        """Each unit's most telling first, so that none goes without."""
        code = sum(len(line.text) + 1 for excerpt in self.excerpts for line in excerpt.lines)
        left = self.shared.context.settings.batch_tokens * CHARACTERS_IN_A_TOKEN - code
        usual = _NEIGHBOURS if self.is_about_a_change else 1500 + code // 3
        room, shown, found = min(left, usual) * self.share, {brief.own for brief in self.briefs}, []
        others = ([n for n in brief.neighbours if n.unit not in shown] for brief in self.briefs)
        ranked = [
            (rank / 2 - neighbour.score, neighbour) for some in others for rank, neighbour in enumerate(some)
        ]
        for _, neighbour in sorted(ranked, key=lambda pair: pair[0]):
            if neighbour.unit not in shown and len(neighbour.text) <= room:
                found.append(neighbour)
                shown.add(neighbour.unit)
                room -= len(neighbour.text)
        return found

    @cached_property
    def files(self) -> list[Snapshot]:
        """Every text that it quotes."""
        units = [one for brief in self.briefs for one in (brief.own, brief.subject.earlier)]
        units += [neighbour.unit for neighbour in self.neighbours]
        units += [one for pair in self.shared.tests for one in pair if self.is_about_a_change]
        return list(dict.fromkeys(one.snapshot for one in units if one))

    def masker(self, *more: Snapshot | Path) -> Masker:
        context, job = self.shared.context, self.shared.job
        return context.head.masker(
            [*self.files, *more], job.goal or "", context.guidance, *self.shared.change.messages
        )

    def prompt(self) -> Prompt:
        instructions = self.briefs[0].instructions
        lessons = self.shared.context.learning.lessons(
            "critic", [*(r.id for r in instructions.rules), *CATEGORIES]
        )
        user = sections(
            instructions.goal, fenced("Lessons from earlier reviews", "\n".join(lessons)), self.material()
        )
        return Prompt(instructions.system, self.masker().for_model(user))

    def material(self) -> str:
        """The code and what is known of it, not yet masked."""
        count = len(self.excerpts)
        return sections(
            fenced("Commit messages", self._messages),
            fenced(
                "Uses",
                within(
                    (line for brief in self.briefs for line in brief.uses),
                    _USES * (min(count, 2) if self.is_about_a_change else count),
                ),
            ),
            *(fenced(self._title(excerpt), written(excerpt.lines)) for excerpt in self.excerpts),
            fenced("Tools", within(self._tool_results(), _TOOL_RESULTS * (count + 1))),
            *self._tests,
            *(
                fenced(f"Neighbour {self._named(n.unit)}: {n.relation}", listing(n.unit.snapshot, n.rows))
                for n in self.neighbours
            ),
        )

    @property
    def tests_digest(self) -> str:
        """Of the changed tests that it shows. It stays the same while they only move."""
        return digest(*(re.sub(r"(?m)^(\+?)\d+\|", r"\1", block) for block in self._tests))

    @cached_property
    def _messages(self) -> str:
        if not (self.is_about_a_change and self.shared.context.settings.send_other_files):
            return ""
        messages = self.shared.change.messages
        each = int(_MESSAGES * self.share) // max(len(messages), 1)
        shortened = (
            text if len(text) <= each else within(text.split("\n"), max(each, int(80 * self.share)))
            for text in messages
        )
        return "\n\n".join(filter(None, shortened))

    @cached_property
    def _tests(self) -> list[str]:
        """Those that name one of the units come first."""
        names = {part for brief in self.briefs for part in brief.own.unit.symbol.split(".")}
        tests = self.shared.tests if self.is_about_a_change else ()
        room, blocks = _TESTS * self.share, []
        for now, was in sorted(
            tests, key=lambda pair: names.isdisjoint(pair[0].snapshot.syntax.names_used(pair[0].unit))
        ):
            text = written(near_changes(compared(was, now)) if was else lines_of(now, "+"))
            if len(text) <= room:
                blocks.append(fenced(f"Changed test {self._named(now)}", text))
                room -= len(text)
        return blocks

    def _tool_results(self) -> Iterator[str]:
        for brief in self.briefs:
            place = f"{brief.own.unit.symbol}, line " if self.is_about_a_change else ""
            for hint in self.shared.hints:
                if (hint.path, hint.symbol) == (brief.own.snapshot.path, brief.own.unit.symbol):
                    yield f"{place}{hint.line}: it returned at the base, and now {hint.message}"
            yield from (f"{place}{f.line}: {f.rule}: {f.message}" for f in brief.tool_results)

    def _named(self, one: FileUnit) -> str:
        return f"{one.unit.symbol} in {plain(self.shared.context.name_of(one.snapshot) or 'this buffer')}"

    def _title(self, excerpt: Excerpt) -> str:
        brief = excerpt.brief
        unit = brief.own.unit
        title = (
            f"Unit {self._named(brief.own)} ({brief.state})"
            if self.is_about_a_change
            else f"Unit {unit.symbol}"
        )
        if unit.kind != "function":
            title += " (without its definitions)"
        if len(excerpt.lines) < len(brief.lines):
            title += " (an excerpt: assume that the rest works)"
        if brief.goal_is_about:
            rows = brief.own.snapshot.lines.covered(brief.goal_is_about)
            title += f" (the goal is about lines {rows[0] + 1}-{rows[-1] + 1})"
        return title
