"""How suspect each statement is, from coverage, the traceback and what the user just changed."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import Outcome, RunOptions
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import Node
from reflect_lsp.languages.python.syntax.nodes import code_children, definition_of, header, span_of, text_of
from reflect_lsp.languages.python.syntax.outline import assigned_name
from reflect_lsp.languages.python.syntax.small_edits import Scope
from reflect_lsp.languages.python.syntax.small_edits.scope import own_nodes
from reflect_lsp.text.diffing import line_edits
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import Unit

_MOST_FAILING, _MOST_PASSING = 6, 24
_SLIP_SITES = frozenset(
    {"binary_operator", "boolean_operator", "comparison_operator", "augmented_assignment", "not_operator"}
    | {"integer", "float", "subscript", "slice", "call"}
)


@dataclass(frozen=True)
class Symptoms:
    """Failures that are taken to have one cause, and the examples that pass beside them."""

    seed: TestResult
    """The narrowest failure, which the finding describes."""
    failing: tuple[TestResult, ...]
    passing: tuple[TestResult, ...]


@dataclass(frozen=True)
class RankedStatement:
    scope: Scope
    statement: Node
    score: float
    reasons: tuple[str, ...]
    is_changed: bool
    is_circumstantial: bool

    @property
    def span(self) -> Span:
        return header(self.statement)


def quick_limit(results: Sequence[TestResult]) -> float:
    """Processor seconds that are ample for examples which ended, and short for one that does not."""
    return max(
        (0.1 if r.outcome.status == "hung" else 0.03 + 3 * r.outcome.seconds for r in results), default=0.1
    )


def quickest(results: Sequence[TestResult], count: int) -> list[TestResult]:
    """The first few that are quick enough to run again and again. Whole tenths keep the order steady."""
    ordered = sorted(results, key=lambda result: int(result.outcome.seconds * 10))
    return [result for result in ordered[:count] if result.outcome.seconds < 0.5]


def _ochiai(failed: float, failures: int, passed: float) -> float:
    return failed / math.sqrt(failures * (failed + passed)) if failed else 0.0


class SuspectRanking:
    def __init__(self, runner: ModuleRunner, symptoms: Symptoms) -> None:
        self._runner = runner
        self._snapshot = runner.snapshot
        self._symptoms = symptoms
        self._changes: list[Span] = []
        self._spectra: list[tuple[bool, frozenset[int]]] = []
        self._seed_lines: frozenset[int] = frozenset()
        self._was_cleared = False
        """Only cases that pass run this module's functions, so what those use is no suspect either."""

    @classmethod
    async def traced(cls, runner: ModuleRunner, symptoms: Symptoms) -> Self:
        ranking = cls(runner, symptoms)
        if ranking._reached:
            await ranking._trace()
        return ranking

    def ranked(self, base: Snapshot | None, within: Sequence[Span]) -> list[RankedStatement]:
        """The likeliest first. What differs from `base` counts as just changed."""
        self._changes = [edit.span for edit in line_edits(self._snapshot.data, base.data)] if base else []
        suspects = [suspect for unit in self._reached for suspect in self._in_function(unit)]
        suspects += self._definitions(suspects)
        suspects += [s for unit in self._run_on_import for s in self._in_function(unit) if s.is_changed]
        suspects = [suspect for suspect in suspects if not within or any(map(suspect.span.overlaps, within))]
        return sorted(suspects, key=lambda suspect: (-round(suspect.score, 6), suspect.span))

    @cached_property
    def _reached(self) -> list[Unit]:
        reach = self._symptoms.seed.reach
        return [
            u for u in self._snapshot.units if u.kind == "function" and (self._runner.path, u.symbol) in reach
        ]

    @property
    def _run_on_import(self) -> list[Unit]:
        """What these returned then may be what an example reads now."""
        loading = self._runner.loading
        places = self._runner.context.sources.places(loading.reach) if loading else set()
        return [
            u
            for u in self._snapshot.units
            if (self._runner.path, u.symbol) in places and u not in self._reached
        ]

    async def _trace(self) -> None:
        symptoms, places = self._symptoms, {(self._runner.path, unit.symbol) for unit in self._reached}
        others = quickest([r for r in symptoms.failing if r is not symptoms.seed], _MOST_FAILING)
        passing = quickest([r for r in symptoms.passing if r.reach & places], 10**6)
        # Those that share the least with the failure clear the fewest of its statements.
        passing = sorted(passing, key=lambda r: len(r.reach ^ symptoms.seed.reach))[:_MOST_PASSING]
        results = [r for r in (symptoms.seed, *others, *passing) if self._can_run(r)]
        options = RunOptions(seconds=2 * quick_limit(results) + 0.2, trace="lines")
        outcomes = await self._runner.run([result.example for result in results], options)
        for result, outcome in zip(results, outcomes, strict=False):
            spectra = [(passed, frozenset(lines)) for passed, lines in outcome.spectra]
            self._spectra += spectra
            if result is symptoms.seed:
                self._seed_lines = next((lines for passed, lines in spectra if not passed), frozenset())
                if outcome.status == "failed" and not (outcome.partial or outcome.spawns):
                    self._reached = [unit for unit in self._reached if not self._only_passes(unit, spectra)]
                    self._was_cleared = not self._reached

    def _only_passes(self, unit: Unit, spectra: Sequence[tuple[bool, frozenset[int]]]) -> bool:
        """A test with parameters may run a function in its passing cases alone."""
        rows = self._rows(unit.span)
        cases = [passed for passed, lines in spectra if not lines.isdisjoint(rows)]
        return bool(cases) and all(cases)

    def _can_run(self, result: TestResult) -> bool:
        """A doctest runs among the names of its own module."""
        return result.example.kind == "test" or result.source == self._runner.path

    def _in_function(self, unit: Unit) -> list[RankedStatement]:
        scope, symptoms, place = Scope(self._snapshot, unit), self._symptoms, (self._runner.path, unit.symbol)
        failed, passed = (
            sum(place in r.reach for r in some) for some in (symptoms.failing, symptoms.passing)
        )
        of_unit = _ochiai(failed, len(symptoms.failing), passed)
        ran = {s.id for s in scope.statements if not self._seed_lines.isdisjoint(self._rows(header(s)))}
        suspects = []
        for statement in scope.statements:
            rows = self._rows(header(statement))
            covering = [passed for passed, lines in self._spectra if not lines.isdisjoint(rows)]
            is_definition = definition_of(statement).type in (grammar.FUNCTION, grammar.CLASS)
            has_run = statement.id in ran or not ran
            if statement.type == "else_clause" or is_definition:
                has_run = any(node.type.endswith("default_parameter") for node in own_nodes(statement))
                covering = []
            if not has_run and not self._is_changed(statement):
                continue
            failures = sum(not passed for passed, _ in self._spectra)
            own = _ochiai(covering.count(False), failures, covering.count(True))
            only_failing = own > 0 and True not in covering and any(passed for passed, _ in self._spectra)
            reasons = ["only failing examples run it" if only_failing else "the failing example runs it"]
            suspects.append(
                self._scored(
                    scope, statement, 0.6 * of_unit + 0.4 * own, reasons if has_run else [], only_failing
                )
            )
        return suspects

    def _definitions(self, suspects: Sequence[RankedStatement]) -> list[RankedStatement]:
        """Statements of the module and its classes: those just changed, and constants that suspects use."""
        used: dict[str, float] = {}
        for suspect in suspects:
            for node in own_nodes(suspect.statement):
                if node.type == "identifier":
                    used[text_of(node)] = max(used.get(text_of(node), 0), min(suspect.score, 1) * 0.8)
        seed, sources = self._symptoms.seed, self._runner.context.sources
        if not suspects and not self._was_cleared:
            used = dict.fromkeys([*sources.names_in(seed.reach), *re.findall(r"\w+", seed.example.text)], 0.5)
        found = []
        for unit in self._snapshot.units:
            scope = Scope(self._snapshot, unit)
            for statement in scope.statements if unit.kind != "function" else ():
                name = assigned_name(statement) or ""
                is_own = self._snapshot.unit_at(statement.start_byte) == unit
                # A class with no method that ran, such as a dataclass, can be at fault only in its fields.
                if name and name not in used and not suspects and unit.name in used:
                    name = unit.name
                if is_own and (name in used or self._is_changed(statement)):
                    reasons = [f"the failing example uses `{name}`"] if name in used else []
                    found.append(self._scored(scope, statement, used.get(name, 0), reasons))
        return found

    def _scored(
        self, scope: Scope, statement: Node, coverage: float, reasons: list[str], is_telling: bool = False
    ) -> RankedStatement:
        # Where nothing else decides, the statement with more places for a slip is the likelier.
        sites = sum(node.type in _SLIP_SITES for node in own_nodes(statement))
        score = coverage + 0.03 * min(sites, 5)
        if is_changed := self._is_changed(statement):
            score += 1.0 if reasons else 0.5
            reasons = ["it was just changed", *reasons]
        weight, reason = self._from_traceback(statement, self._symptoms.seed.outcome)
        told, is_circumstantial = (
            tuple(filter(None, [reason, *reasons])),
            not (is_telling or is_changed or reason),
        )
        return RankedStatement(scope, statement, score + weight, told, is_changed, is_circumstantial)

    def _from_traceback(self, statement: Node, outcome: Outcome) -> tuple[float, str]:
        lines = [line for path, line in outcome.frames if path == self._runner.path]
        if not lines:
            return 0, ""
        own = self._rows(header(statement))
        if outcome.status == "hung":
            holds = statement.type == "while_statement" and lines[-1] in self._rows(span_of(statement))
            return (0.4, "this loop does not end") if holds else (0, "")
        if lines[-1] in own:
            return (0, "") if statement.type == "raise_statement" else (0.3, "the exception is raised here")
        body = [child for child in code_children(statement) if child.type == "block"]
        guarded = (s for block in body for s in code_children(block) if s.type == "raise_statement")
        if any(lines[-1] in self._rows(span_of(raising)) for raising in guarded):
            return 0.3, "it decides to raise the exception"
        return (0.1, "it is in the traceback") if any(line in own for line in lines) else (0, "")

    def _is_changed(self, statement: Node) -> bool:
        lines = self._snapshot.lines
        own = lines.whole(header(statement))
        # A deletion is at the start of the line that follows it, so it counts for both neighbours.
        reach = Span(own.start, lines.start(lines.line_of(own.end) + 1))
        return any(change.overlaps(reach) for change in self._changes)

    def _rows(self, span: Span) -> range:
        covered = self._snapshot.lines.covered(span)
        return range(covered.start + 1, covered.stop + 1)
