"""Finds the statements that made an example fail. Small edits point at the fault, and the best one is its fix."""

import math
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from reflect_lsp.execution.results import NotCachedError
from reflect_lsp.execution.testbed import Suspect
from reflect_lsp.jobs import Target
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner, quick_limit, quickest
from reflect_lsp.languages.python.runner.ranking import (
    FaultLocation,
    RankedStatement,
    SuspectRanking,
    Symptoms,
)
from reflect_lsp.languages.python.runner.records import Example, ExampleResult, RunOptions
from reflect_lsp.languages.python.syntax.nodes import (
    assigned_name,
    definition_of,
    header,
    module_statements,
    statement_of,
)
from reflect_lsp.languages.python.syntax.small_edits import SmallEdit, small_edits, undoing_edits
from reflect_lsp.store.cache import Recording, digest
from reflect_lsp.text import Snapshot, Span, Unit
from reflect_lsp.text.edits import trimmed

MARGIN = 1.0
"""An edit that costs this much more than a cure is no rival to it, and is not tried."""
_DISTANCE = 1.5
"""An edit costs this much more for each point that its statement scores below the first suspect."""
_MOST_SUSPECTS = _MOST_EXAMPLES = 60
_MOST_TRIALS = 2500
_MOST_COLD_TRIALS = 10
"""An edit outside any function needs a new worker, and takes as long as a hundred others."""
_MOST_LOCATIONS = 5
_MOST_FILES = 4


@dataclass(frozen=True)
class Localization:
    locations: tuple[FaultLocation, ...] = ()
    """The likeliest comes first. Their scores also rank the files that were searched for one failure."""
    cures: tuple[SmallEdit, ...] = ()
    """These make the failures pass, and break nothing. The cheapest comes first."""
    near_misses: tuple[Span, ...] = ()
    """Edits of this code make the seed pass, and leave another example failing."""
    trials: int = 0
    is_complete: bool = True
    """It is false when a limit came before every rival of the best cure was tried."""


async def localize(
    runner: ModuleRunner, base: Snapshot | None, symptoms: Symptoms, within: Sequence[Span], tries_edits: bool
) -> Localization:
    """Only statements `within` some spans are suspects, if any is given, and of those only what differs from `base`.

    Raises RunError and NotCachedError.
    """
    context, snapshot = runner.context, runner.snapshot
    own = {place for place in symptoms.seed.executed if place[0] == runner.path}
    involved = [*symptoms.failing, *(result for result in symptoms.passing if result.executed & own)]

    async def examine(recording: Recording) -> Localization:
        if own or (base and base.data != snapshot.data):
            await runner.load(r.example for r in involved if r.example.kind == "test" or r is symptoms.seed)
        suspects = await SuspectRanking(runner, symptoms, base).ranked(within)
        found = Localization()
        if tries_edits and base:
            found = await _search(runner, symptoms, _own_slips(snapshot, base, suspects))
        if tries_edits and not found.cures:
            found = await _search(runner, symptoms, _general_slips(suspects))
        # An edit can quote a credential, and would be another edit with that masked.
        written = "\n".join(cure.edit.text for cure in found.cures)
        is_harmless = context.sources.revision.masker(filter(None, [snapshot, base])).hide(written) == written
        loaded = (path for each in runner.imports.values() for path in each.files)
        recording.lasts = is_harmless and not context.sources.were_saved_meanwhile(loaded)
        return _with_locations(found, suspects)

    versions = digest(snapshot.data), base and digest(base.data)
    examples = symptoms.seed.fingerprint, sorted(result.fingerprint for result in involved)
    spans = [(span.start, span.end) for span in within]
    key = context.key("diagnosis", runner.path, versions, examples, spans, tries_edits)
    if (localization := await context.cached(key, Localization, examine)) is None:
        raise NotCachedError
    return localization


def _own_slips(snapshot: Snapshot, base: Snapshot, suspects: Sequence[RankedStatement]) -> list[SmallEdit]:
    """Taking back a piece of the user's change is likelier than any general edit."""
    units = {suspect.scope.unit for suspect in suspects[:_MOST_SUSPECTS]}
    return [small for small in undoing_edits(snapshot, base) if snapshot.unit_at(small.focus.start) in units]


def _general_slips(suspects: Sequence[RankedStatement]) -> list[SmallEdit]:
    """An edit costs more the further down the ranking its statement is."""
    queue = [
        replace(small, cost=small.cost + _DISTANCE * (suspects[0].score - suspect.score))
        for suspect in suspects[:_MOST_SUSPECTS]
        for small in small_edits(suspect.scope, suspect.statement)
    ]
    return sorted(queue, key=lambda small: round(small.cost, 6))


async def _search(runner: ModuleRunner, symptoms: Symptoms, queue: Sequence[SmallEdit]) -> Localization:
    """Tries edits in the order of their costs."""
    snapshot, deadline = runner.snapshot, time.monotonic() + 2 * runner.context.launch.settings.run_timeout
    cures, near_misses = list[SmallEdit](), list[Span]()
    cold_trials, trials, is_complete = 0, 0, True
    plan = cache(partial(_plan, runner, symptoms))
    for small in queue:
        if cures and (small.is_undoing or small.cost > cures[0].cost + MARGIN):
            break
        if trials >= _MOST_TRIALS or time.monotonic() > deadline:
            is_complete = False
            break
        if not runner.swap_for(small.edit) and (cold_trials := cold_trials + 1) > _MOST_COLD_TRIALS:
            is_complete = False
            continue
        unit, trials = snapshot.unit_at(small.focus.start), trials + 1
        examples, options = plan(unit)
        is_cold = small.is_undoing and (runner.path, unit.symbol) in runner.run_on_import
        outcomes = await runner.trial(small.edit, examples, options, is_cold)
        if outcomes[0].status != "passed":
            continue
        if len(outcomes) == len(examples) and outcomes[-1].status in ("passed", "skipped"):
            cures.append(replace(small, edit=trimmed(snapshot.data, small.edit)))
        else:
            near_misses.append(small.focus)
    return Localization((), tuple(cures), tuple(near_misses), trials, is_complete)


def _plan(runner: ModuleRunner, symptoms: Symptoms, unit: Unit) -> tuple[list[Example], RunOptions]:
    """Returns the examples that an edit of a unit has to pass, the seed first."""
    place = (runner.path, unit.symbol)
    seed, *failing = symptoms.sharing(runner.context, {place}).failing
    hung = [result for result in failing if result.outcome.status == "hung"][:_MOST_EXAMPLES]
    passing = (r for r in symptoms.passing if place in r.executed or unit.kind != "function")
    others = [*quickest(failing, _MOST_EXAMPLES), *hung, *quickest(passing, _MOST_EXAMPLES)]
    results = [seed, *filter(runner.can_run, others)]
    return [result.example for result in results], RunOptions(seconds=quick_limit(results), stops_early=True)


def _with_locations(found: Localization, suspects: Sequence[RankedStatement]) -> Localization:
    """A statement where an edit cures outranks all others, and one where an edit helps moves up."""
    locations = []
    for suspect in suspects:
        span, score, reasons = suspect.span, suspect.score, suspect.reasons
        if cure := next((cure for cure in found.cures if span.overlaps(cure.focus)), None):
            reasons = ("a small edit here makes the examples pass", *reasons)
            locations.append(
                FaultLocation(cure.focus, 10 + _DISTANCE * suspects[0].score - cure.cost, reasons)
            )
        elif not found.cures and any(map(span.overlaps, found.near_misses)):
            reasons = (*reasons, "a small edit here makes this example pass")
            locations.append(FaultLocation(span, score + 0.2, reasons))
        else:
            locations.append(FaultLocation(span, score, reasons, suspect.is_circumstantial))
    locations.sort(key=lambda location: -location.score)
    return replace(found, locations=tuple(locations[:_MOST_LOCATIONS]))


class Locator:
    """Serves one failing example, among the results of others. Its methods raise RunError and NotCachedError."""

    def __init__(self, context: RunContext, seed: ExampleResult, results: Sequence[ExampleResult]) -> None:
        self._context, self._seed, self._symptoms = context, seed, Symptoms.of(context, seed, results)
        self._sources, self._is_test = context.sources, context.tests.is_test_code
        self._product = context.product_of(seed)
        self._passes = Counter(place for r in self._symptoms.passing for place in r.executed & seed.executed)
        """It counts the passing examples that run each function that the failing one ran."""

    async def changed(self, path: str, base: Snapshot, within: Span) -> list[Suspect]:
        """Ranks the statements that differ from `base`, and tries no edit."""
        return (await self._localized(path, base, [within]))[1]

    async def anywhere(self, targets: Mapping[str, Target], has_base: bool) -> list[Suspect]:
        product = {name: target.snapshot for name, target in targets.items() if not self._is_test(name)}
        if refusals := [each for snapshot in product.values() for each in self._refusing(snapshot)]:
            return refusals
        found = [(*await self._localized(name), name) for name in self._likeliest(product)]
        if not any(suspects for _, suspects, _ in found):
            return self._at_the_example(product)
        best, suspects, path = max(
            (each for each in found if each[1]), key=lambda each: each[0].locations[0].score
        )
        is_guess = has_base and best.locations[0].is_circumstantial
        return [*(self._likelier_outside(path, suspects[0], targets) if is_guess else ()), *suspects]

    async def _localized(
        self, path: str, base: Snapshot | None = None, within: Sequence[Span] = ()
    ) -> tuple[Localization, list[Suspect]]:
        async with ModuleRunner(self._context, path) as runner:
            found = await localize(runner, base, self._symptoms, within, tries_edits=base is None)
        places = ((each.span, "; ".join(each.reasons)) for each in found.locations)
        return found, [Suspect(runner.snapshot, *place, is_proven=bool(found.cures)) for place in places]

    def _likeliest(self, product: Mapping[str, Snapshot]) -> list[str]:
        """Returns the few files that are searched, which are those whose code the fewest passing tests run."""
        seed, ranks = self._seed, {}
        if seed.example.kind != "test":
            # A doctest runs among the names of its own module.
            return [path for path in product if path == seed.example.source]
        names = self._sources.names_in(seed.executed)
        for path, snapshot in product.items():
            own = [self._passes[place] for place in seed.executed if place[0] == path]
            classes = (unit.name for unit in snapshot.units if unit.kind == "class")
            is_named = names.intersection([*map(assigned_name, module_statements(snapshot)), *classes])
            if own or is_named or len(product) == 1:
                ranks[path] = min(own, default=math.inf)
        return sorted(ranks, key=ranks.__getitem__)[:_MOST_FILES]

    def _refusing(self, snapshot: Snapshot) -> list[Suspect]:
        """Blames a function that a test calls with the wrong arguments, or a class that lacks what it asks for."""
        outcome, is_test = self._seed.outcome, self._is_test
        # A function that ran may be the one that should have set the attribute.
        is_absent = outcome.error == "AttributeError" and not self._product
        for unit in snapshot.units if outcome.frames and is_test(outcome.frames[-1][0]) else ():
            refuses = outcome.error == "TypeError" and outcome.message.startswith(f"{unit.symbol}() ")
            lacks = is_absent and re.match(rf"(type object )?'{re.escape(unit.name)}' ", outcome.message)
            if (refuses or lacks) and (top := statement_of(snapshot, unit)):
                return [Suspect(snapshot, header(definition_of(top)), "the test's call does not fit it")]
        return []

    def _likelier_outside(self, path: str, top: Suspect, targets: Mapping[str, Target]) -> list[Suspect]:
        """An old failure is not put on a statement that it merely passed by, while other code is more in doubt."""
        outside = sorted(place for place in self._product if place[0] not in targets)
        rival = min(outside, key=self._passes.__getitem__, default=None)
        passes = self._passes[path, top.unit.symbol]
        if top.unit.kind != "function" and not passes:
            constant = set(re.findall(r"\w+", top.snapshot.slice(top.snapshot.lines.whole(top.span)))[:1])
            passes = sum(constant <= self._sources.names_in(r.executed) for r in self._symptoms.passing)
        return self._at(*rival) if rival and self._passes[rival] < passes else []

    def _at_the_example(self, product: Mapping[str, Snapshot]) -> list[Suspect]:
        """Places a failure that ran no code under review, unless it may have done so in ways that we cannot see."""
        example, outcome, others = self._seed.example, self._seed.outcome, self._product
        own, call = self._sources.snapshot(example.source), outcome.call.removesuffix("...").encode()
        if example.kind == "doctest" and own:
            if call and (at := own.data.find(call)) >= 0:
                return [Suspect(own, Span(at, at + len(call)), "")]
            return self._at(example.source, example.name)
        names = self._sources.names_in(self._seed.executed)
        is_named = any(unit.name in names for snapshot in product.values() for unit in snapshot.units)
        if outcome.spawns or (not others and (is_named or outcome.message.startswith("module '"))):
            return []
        rows = [line - 1 for path, line in outcome.frames if path == example.source]
        span = own.first_head(rows[-1:]) if own else None
        suspects = [Suspect(own, span, "the test fails here")] if own and span else []
        return suspects + (self._at(*min(others)) if others else [])

    def _at(self, path: str, symbol: str) -> list[Suspect]:
        snapshot, units = self._sources.snapshot(path), self._sources.index(path).units[symbol][:1]
        return [Suspect(snapshot, snapshot.head_at(snapshot.stripped(u.span)), "") for u in units if snapshot]
