"""Ranks statements by how suspect they are, from coverage, the traceback and what the user just changed."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from reflect_lsp.execution.results import Place
from reflect_lsp.languages.python.nodes import Node, assigned_name, header
from reflect_lsp.languages.python.repair.expression_edits import Scope, own_nodes
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner, quick_limit, quickest
from reflect_lsp.languages.python.runner.records import ExampleResult, RunOptions
from reflect_lsp.languages.syntax.nodes import code_children, span_of
from reflect_lsp.text import Snapshot, Span, Unit
from reflect_lsp.text.spans import line_edits

_MOST_FAILING, _MOST_PASSING = 6, 24


@dataclass(frozen=True)
class Symptoms:
    """Holds failures that are taken to have one cause, and the examples that pass beside them."""

    seed: ExampleResult
    """It is the narrowest failure, which the finding describes."""
    failing: Sequence[ExampleResult]
    passing: Sequence[ExampleResult]

    @classmethod
    def of(cls, context: RunContext, seed: ExampleResult, results: Sequence[ExampleResult]) -> "Symptoms":
        failing = [result for result in results if result.outcome.failing]
        passing = [result for result in results if result.outcome.status == "passed"]
        return cls(seed, failing, passing).sharing(context, context.product_of(seed))

    def sharing(self, context: RunContext, places: set[Place]) -> "Symptoms":
        """Keeps the failures that a fault in some functions has to account for, the seed first."""
        others = [result for result in self.failing if result.example != self.seed.example]
        # A broad test may also run into another fault, which a narrower test shows.
        causes = [cause for r in others if not r.executed & places and (cause := context.product_of(r))]
        own = (r for r in others if r.executed & places and not any(cause <= r.executed for cause in causes))
        return Symptoms(self.seed, [self.seed, *own], self.passing)


@dataclass(frozen=True)
class FaultLocation:
    span: Span
    """It is the header of a statement, or the part of one where an edit cures the failure."""
    score: float
    reasons: tuple[str, ...]
    is_circumstantial: bool = False
    """All that speaks against it is that the failure came by."""
    is_changed: bool = False


def _ochiai(failed: float, failures: int, passed: float) -> float:
    return failed / math.sqrt(failures * (failed + passed)) if failed else 0.0


class SuspectRanking:
    def __init__(self, runner: ModuleRunner, symptoms: Symptoms, base: Snapshot | None) -> None:
        """What differs from `base` counts as just changed."""
        self._runner, self._snapshot, self._symptoms = runner, runner.snapshot, symptoms
        self._rows = self._snapshot.file_lines
        self._changes = [edit.span for edit in line_edits(self._snapshot.data, base.data)] if base else []
        self._spectra: list[tuple[bool, frozenset[int]]] = []
        self._seed_lines: frozenset[int] = frozenset()

    async def ranked(self, within: Sequence[Span]) -> list[FaultLocation]:
        """Returns the likeliest first. Where some have just been changed, it leaves out the others."""
        reached = self._functions_among(self._symptoms.seed.executed)
        suspected = await self._traced(reached) if reached else []
        suspects = [suspect for unit in suspected for suspect in self._in_function(unit)]
        # Where only cases that pass run the module's functions, what those use is no suspect either.
        suspects += self._definitions(suspects, is_cleared=bool(reached) and not suspected)
        # What a function returned on import may be what an example reads now.
        on_import = (u for u in self._functions_among(self._runner.run_on_import) if u not in suspected)
        suspects += [s for unit in on_import for s in self._in_function(unit) if s.is_changed]
        suspects = [suspect for suspect in suspects if not within or any(map(suspect.span.overlaps, within))]
        suspects.sort(key=lambda suspect: (-round(suspect.score, 6), suspect.span))
        return [suspect for suspect in suspects if suspect.is_changed] or suspects

    def _functions_among(self, places: Collection[Place]) -> list[Unit]:
        functions = (unit for unit in self._snapshot.units if unit.kind == "function")
        return [unit for unit in functions if (self._runner.path, unit.symbol) in places]

    async def _traced(self, reached: list[Unit]) -> list[Unit]:
        """Learns which lines each case runs, and returns the functions that are still suspect."""
        runner, (seed, *others) = self._runner, self._symptoms.failing
        places = {(runner.path, unit.symbol) for unit in reached}
        passing = quickest(result for result in self._symptoms.passing if result.executed & places)
        # Those that share the least with the failure clear the fewest of its statements.
        passing.sort(key=lambda result: len(result.executed ^ seed.executed))
        related = [*quickest(others, _MOST_FAILING), *passing[:_MOST_PASSING]]
        results = [seed, *filter(runner.can_run, related)]
        options = RunOptions(seconds=2 * quick_limit(results) + 0.2, trace="lines")
        first, *rest = await runner.run([result.example for result in results], options)
        self._spectra = [spectrum for outcome in (first, *rest) for spectrum in outcome.spectra]
        self._seed_lines = next((lines for passed, lines in first.spectra if not passed), frozenset())
        if first.status != "failed" or first.partial or first.spawns:
            return reached
        # A test with parameters may run a function in its passing cases alone.
        return [unit for unit in reached if set(self._cases(first.spectra, unit.span)) != {True}]

    def _cases(self, spectra: Iterable[tuple[bool, frozenset[int]]], span: Span) -> list[bool]:
        """Says of each case that runs some code whether it passed."""
        rows = self._rows(span)
        return [passed for passed, lines in spectra if not lines.isdisjoint(rows)]

    def _in_function(self, unit: Unit) -> list[FaultLocation]:
        scope, symptoms, place = Scope(self._snapshot, unit), self._symptoms, (self._runner.path, unit.symbol)
        failed, passed = (sum(place in r.executed for r in rs) for rs in (symptoms.failing, symptoms.passing))
        of_unit = _ochiai(failed, len(symptoms.failing), passed)
        failures = sum(not passed for passed, _ in self._spectra)
        ran = {s.id for s in scope.statements if not self._seed_lines.isdisjoint(self._rows(header(s)))}
        suspects = []
        for statement in scope.statements:
            covering = self._cases(self._spectra, header(statement))
            is_definition = statement.type.endswith("_definition")
            has_run = statement.id in ran or not ran
            if statement.type == "else_clause" or is_definition:
                has_run = any(node.type.endswith("default_parameter") for node in own_nodes(statement))
                covering = []
            if not has_run and not self._is_changed(statement):
                continue
            score = 0.6 * of_unit + 0.4 * _ochiai(covering.count(False), failures, covering.count(True))
            is_telling = set(covering) == {False} and failures < len(self._spectra)
            reasons = ["only failing examples run it" if is_telling else "the failing example runs it"]
            suspects.append(self._scored(statement, score, reasons if has_run else [], is_telling))
        return suspects

    def _definitions(self, suspects: Sequence[FaultLocation], is_cleared: bool) -> list[FaultLocation]:
        """Returns statements of the module and its classes: those just changed, and constants that suspects use."""
        used: dict[str, float] = {}
        for suspect in suspects:
            for name in self._snapshot.syntax.tokens(suspect.span, prose=False):
                used[name] = max(used.get(name, 0), min(suspect.score, 1) * 0.8)
        seed, sources = self._symptoms.seed, self._runner.context.sources
        if not suspects and not is_cleared:
            words = re.findall(r"\w+", seed.example.text)
            used = dict.fromkeys(sources.names_in(seed.executed).union(words), 0.5)
        found = []
        for unit in self._snapshot.units:
            for statement in Scope(self._snapshot, unit).statements if unit.kind != "function" else ():
                name = assigned_name(statement) or ""
                is_own = self._snapshot.unit_at(statement.start_byte) == unit
                # A class with no method that ran, such as a dataclass, can be at fault only in its fields.
                if name and name not in used and not suspects and unit.name in used:
                    name = unit.name
                if is_own and (name in used or self._is_changed(statement)):
                    reasons = [f"the failing example uses `{name}`"] if name in used else []
                    found.append(self._scored(statement, used.get(name, 0), reasons, is_telling=False))
        return found

    def _scored(self, statement: Node, score: float, reasons: list[str], is_telling: bool) -> FaultLocation:
        if is_changed := self._is_changed(statement):
            score += 1.0 if reasons else 0.5
            reasons = ["it was just changed", *reasons]
        weight, reason = self._from_traceback(statement)
        told = tuple(filter(None, (reason, *reasons)))
        is_circumstantial = not (is_telling or is_changed or reason)
        return FaultLocation(header(statement), score + weight, told, is_circumstantial, is_changed)

    def _from_traceback(self, statement: Node) -> tuple[float, str]:
        outcome = self._symptoms.seed.outcome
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
