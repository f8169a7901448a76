"""Which small edits change the outcome. They point at the fault, and the best of them is its fix."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import Example, RunOptions
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.runner.suspects import RankedStatement, Symptoms, quick_limit, quickest
from reflect_lsp.languages.python.syntax.small_edits import (
    Scope,
    SmallEdit,
    oddness,
    small_edits,
    undoing_edits,
)
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

MARGIN = 1.0
"""An edit that costs this much more than a cure is no rival to it, and is not tried."""

DISTANCE = 1.5
"""What an edit costs more for each point that its statement scores below the first suspect."""

_MOST_SUSPECTS = 60
_MOST_TRIALS = 2500
_MOST_COLD_TRIALS = 10
"""An edit outside any function needs a new worker, and takes as long as a hundred others."""
_MOST_PASSING = 60
_ODDNESS = 0.6


@dataclass(frozen=True)
class Effect:
    """An edit that makes the seed pass."""

    edit: SmallEdit
    cost: float
    """The edit's own, with how unlikely its statement is and how odd the result reads."""
    cures: bool
    """The other failures pass too, and so does all that passed before."""


@dataclass(frozen=True)
class Search:
    effects: tuple[Effect, ...]
    """The cheapest first."""
    trials: int
    complete: bool
    """False when the limit came before every rival of the best cure was tried."""


def required(runner: ModuleRunner, symptoms: Symptoms, symbol: str) -> list[TestResult]:
    """The failures that a fault in one unit has to account for, the seed first."""
    place, is_test = (runner.path, symbol), runner.context.tests.is_test_code
    elsewhere = [r for r in symptoms.failing if place not in r.reach and r is not symptoms.seed]
    # A broad test may also run into another fault, which a narrower test shows.
    causes = [cause for r in elsewhere if (cause := {p for p in r.reach if not is_test(p[0])})]
    own = [r for r in symptoms.failing if place in r.reach and not any(cause <= r.reach for cause in causes)]
    return [symptoms.seed, *(result for result in own if result is not symptoms.seed)]


async def search(
    runner: ModuleRunner, symptoms: Symptoms, queue: Sequence[tuple[float, SmallEdit]]
) -> Search:
    """Tries edits in the order of their costs."""
    deadline = time.monotonic() + 2 * runner.context.launch.settings.run_timeout
    effects: list[Effect] = []
    best, cold_trials, trials, complete = float("inf"), 0, 0, True
    plans: dict[str, tuple[list[Example], RunOptions]] = {}
    for cost, edit in queue:
        if cost > best + MARGIN:
            break
        if trials >= _MOST_TRIALS or time.monotonic() > deadline:
            complete = False
            break
        if not runner.patch(edit.edits):
            cold_trials += 1
            if cold_trials > _MOST_COLD_TRIALS:
                complete = False
                continue
        unit = runner.snapshot.unit_at(edit.focus.start)
        if unit.symbol not in plans:
            plans[unit.symbol] = _plan(runner, symptoms, unit.symbol, unit.kind == "function")
        examples, options = plans[unit.symbol]
        outcomes = await runner.trial(edit.edits, examples, options)
        if not edit.cost and outcomes[0].status != "passed" and _ran_on_import(runner, unit.symbol):
            async with runner.edited(runner.snapshot.edited(edit.edits)) as cold:
                outcomes = await cold.run(examples, options)
        trials += 1
        if outcomes[0].status == "passed":
            cures = len(outcomes) == len(examples) and outcomes[-1].status in ("passed", "skipped")
            effects.append(Effect(edit, cost + _ODDNESS * _added_oddness(runner.snapshot, edit), cures))
            best = min(best, effects[-1].cost) if cures else best
            if cures and not edit.cost:
                break
    return Search(tuple(sorted(effects, key=lambda effect: effect.cost)), trials, complete)


def own_slips(
    snapshot: Snapshot, base: Snapshot, suspects: Sequence[RankedStatement]
) -> list[tuple[float, SmallEdit]]:
    """Taking back a piece of the user's change is likelier than any general edit."""
    units = {suspect.scope.unit for suspect in suspects[:_MOST_SUSPECTS]}
    edits = undoing_edits(snapshot, base)
    return [(-MARGIN, edit) for edit in edits if snapshot.unit_at(edit.focus.start) in units]


def general_slips(suspects: Sequence[RankedStatement]) -> list[tuple[float, SmallEdit]]:
    """An edit costs more the further down the ranking its statement is."""
    queue = [
        (edit.cost + DISTANCE * (suspects[0].score - suspect.score), _within(edit, suspect.span))
        for suspect in suspects[:_MOST_SUSPECTS]
        for edit in small_edits(suspect.scope, suspect.statement)
    ]
    return sorted(queue, key=lambda pair: round(pair[0], 6))


def _within(edit: SmallEdit, statement: Span) -> SmallEdit:
    return edit if statement.contains(edit.focus) else replace(edit, focus=statement)


def _plan(
    runner: ModuleRunner, symptoms: Symptoms, symbol: str, is_function: bool
) -> tuple[list[Example], RunOptions]:
    seed, *others = required(runner, symptoms, symbol)
    passing = [r for r in symptoms.passing if (runner.path, symbol) in r.reach or not is_function]
    hung = [result for result in others if result.outcome.status == "hung"]
    others = [*quickest(others, _MOST_PASSING), *hung[:_MOST_PASSING], *quickest(passing, _MOST_PASSING)]
    results = [seed, *(r for r in others if r.example.kind == "test" or r.source == runner.path)]
    return [result.example for result in results], RunOptions(seconds=quick_limit(results), failures=1)


def _ran_on_import(runner: ModuleRunner, symbol: str) -> bool:
    """What it returned then stays in the warm worker, whatever body it is given."""
    return runner.loading is not None and (runner.path, symbol) in runner.context.sources.places(
        runner.loading.reach
    )


def _added_oddness(snapshot: Snapshot, edit: SmallEdit) -> int:
    unit, after = snapshot.unit_at(edit.focus.start), snapshot.edited(edit.edits)
    return oddness(Scope(after, after.unit_at(unit.span.start))) - oddness(Scope(snapshot, unit))
