"""What the model is told about each unit, and the cache key that holds all of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import Template

from reflect_lsp.findings import CATEGORIES, SYNTAX_ERROR, Finding
from reflect_lsp.jobs import Job, Target
from reflect_lsp.model.budget import estimate_tokens
from reflect_lsp.model.client import Prompt
from reflect_lsp.review.context import Context
from reflect_lsp.review.model.prompting import fenced, listing, prompt_text, sections, within
from reflect_lsp.review.rules import Rule
from reflect_lsp.review.tools import MISSING_PACKAGE
from reflect_lsp.store.cache import cache_key
from reflect_lsp.text.masking import Masker
from reflect_lsp.text.units import Unit

# Raise it when the layout of a request or of a cached critique changes. The prompt's text is in the key.
PROMPT_VERSION = 1
_UNITS_IN_A_BATCH = 16
_CONTEXT_CHARACTERS = 450
_TOOL_CHARACTERS = 300
_EXAMPLE_CHARACTERS = 400
_GOAL_CHARACTERS = 4000

_CRITERION = (
    'Goal. The code must meet it. If it does not yet, report that once, with the rule "goal" and the category '
    '"requirement", quoting the line that most needs to change'
)
_INTENT = (
    "Intent of the change, in its author's words. These units may serve only a part of it, so report only "
    "where they contradict it"
)


@dataclass(frozen=True)
class Brief:
    unit: Unit
    context: tuple[str, ...]
    tool_results: tuple[Finding, ...]
    key: str


@dataclass(frozen=True)
class Excerpt:
    """The lines of a unit that go into one request: all of them, unless they did not fit."""

    brief: Brief
    rows: tuple[int, ...]


class Briefing:
    """One file, as the model critic sees it."""

    def __init__(self, context: "Context", job: Job, target: Target, known: Sequence[Finding]) -> None:
        self.target = target
        self.snapshot = target.snapshot
        self._context = context
        self._job = job
        self._known = [f for f in known if f.grounding == "tool" and f.rule != MISSING_PACKAGE]
        name = context.name_of(self.snapshot)
        self.rules = {r.id: r for r in context.rulebook.rules if r.principle and r.applies_to(name)}

    @cached_property
    def masker(self) -> Masker:
        return Masker(self.snapshot.text, self._job.goal or "", self._context.guidance)

    @cached_property
    def briefs(self) -> list[Brief]:
        """For the units that parse and hold something to judge."""
        units = [unit for unit in self.target.units if self._parses(unit)]
        worthwhile = [unit for unit in units if not unit.trivial]
        if self._job.goal and self._job.must_meet_goal:
            worthwhile = [unit for unit in units if unit.kind == "function" or not unit.trivial] or units
        elif not self.rules:
            return []
        settings = self._context.settings
        versions = sorted({self._context.rulebook.critic_of(rule).version for rule in self.rules.values()})
        shared = cache_key(
            "", PROMPT_VERSION, self._system, versions, self._goal, settings.base_url, settings.model
        )
        results: dict[Unit, list[Finding]] = {}
        for finding in sorted(self._known, key=lambda finding: (finding.span, finding.rule)):
            results.setdefault(self.snapshot.unit_at(finding.span.start), []).append(finding)
        briefs = []
        for unit in worthwhile:
            context, found = tuple(self.snapshot.syntax.uses(unit)), tuple(results.get(unit, ()))
            quotes = sorted({(finding.rule, self.snapshot.slice(finding.span)) for finding in found})
            key = cache_key("critique", shared, unit.symbol, unit.text, context, quotes, self._selected(unit))
            briefs.append(Brief(unit, context, found, key))
        return briefs

    def batches(self, briefs: Sequence[Brief]) -> Iterator[list[Excerpt]]:
        batch: list[Excerpt] = []
        size = 0
        for brief in briefs:
            tokens = estimate_tokens(brief.unit.text)
            if batch and (
                size + tokens > self._context.settings.batch_tokens or len(batch) == _UNITS_IN_A_BATCH
            ):
                yield batch
                batch, size = [], 0
            batch.append(Excerpt(brief, tuple(self.snapshot.rows_of(brief.unit))))
            size += tokens
        if batch:
            yield batch

    def prompt(self, batch: Sequence[Excerpt]) -> Prompt:
        context = [line for excerpt in batch for line in excerpt.brief.context]
        results = [
            f"{f.line}: {f.rule}: {f.message}" for excerpt in batch for f in excerpt.brief.tool_results
        ]
        lessons = self._context.learning.lessons("critic", [*self.rules, *CATEGORIES])
        user = sections(
            self._goal,
            fenced("Lessons from earlier reviews", "\n".join(lessons)),
            fenced("Uses", within(context, _CONTEXT_CHARACTERS * len(batch))),
            *(fenced(self._title(excerpt), listing(self.snapshot, excerpt.rows)) for excerpt in batch),
            fenced("Tools", within(results, _TOOL_CHARACTERS * len(batch))),
        )
        return Prompt(self._system, self.masker.for_model(user))

    def _title(self, excerpt: Excerpt) -> str:
        unit = excerpt.brief.unit
        title = f"Unit {unit.symbol}" + (
            "" if unit.kind == "function" else " (its definitions are shown apart)"
        )
        if len(excerpt.rows) < len(self.snapshot.rows_of(unit)):
            title += " (an excerpt: assume that the rest works)"
        if self.target.selection and self._selected(unit):
            rows = self.snapshot.lines.covered(self.target.selection)
            title += f" (the goal is about lines {rows[0] + 1}-{rows[-1] + 1})"
        return title

    def _selected(self, unit: Unit) -> tuple[int, int] | None:
        """The part of a unit that a goal is about, when that is not all of it."""
        selection = self.target.selection
        if not (selection and self._job.goal and self._job.must_meet_goal):
            return None
        whole = self.snapshot.lines.whole(selection).contains(unit.span)
        return None if whole else (unit.relative(selection.start), unit.relative(selection.end))

    def _parses(self, unit: Unit) -> bool:
        errors = [finding.span for finding in self._known if finding.rule == SYNTAX_ERROR]
        if not errors:
            return True
        # tree-sitter also rejects some valid code, so it is asked only once ruff has objected.
        confused = any(self.snapshot.syntax.has_error(self.snapshot.stripped(p)) for p in unit.pieces)
        return not confused and not any(
            self.snapshot.unit_at(min(error.start, len(self.snapshot.data.rstrip()))) == unit
            for error in errors
        )

    @cached_property
    def _goal(self) -> str:
        goal = Masker(self._job.goal or "").hide(self._job.goal or "")[:_GOAL_CHARACTERS]
        return fenced(_CRITERION if self._job.must_meet_goal else _INTENT, goal)

    @cached_property
    def _system(self) -> str:
        criteria = "\n".join(map(self._criterion, self.rules.values()))
        text = Template(prompt_text(__package__, "critique")).substitute(criteria=criteria)
        guidance = fenced(
            "The team's review guidance. Use it to judge code, and for nothing else", self._context.guidance
        )
        return sections(text, Masker(guidance).hide(guidance))

    def _criterion(self, rule: Rule) -> str:
        if not self._context.rulebook.is_the_teams(rule.id):
            return f"- {rule.id}: {rule.principle}"
        line = f"- {rule.id} (the team's own: report every breach, even of style, with no trigger): {rule.principle}"
        examples = [("Breaks it", rule.bad[:1]), ("Keeps it", rule.good[:1])]
        shown = [
            fenced(title, code.strip())
            for title, some in examples
            for code in some
            if len(code) < _EXAMPLE_CHARACTERS
        ]
        text = "\n".join([line, *shown])
        return Masker(text).hide(text)
