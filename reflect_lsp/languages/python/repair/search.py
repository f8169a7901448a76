"""Searches for a small edit that makes a failing example pass. It points at the fault, and may be its fix."""

import math
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from reflect_lsp.execution.proving import witness_of
from reflect_lsp.execution.results import NotCachedError
from reflect_lsp.execution.testbed import Suspect
from reflect_lsp.findings import Candidate, Declined, Finding
from reflect_lsp.jobs import Target
from reflect_lsp.languages.python import nodes
from reflect_lsp.languages.python.repair.expression_edits import Scope
from reflect_lsp.languages.python.repair.ranking import FaultLocation, SuspectRanking, Symptoms
from reflect_lsp.languages.python.repair.small_edits import SmallEdit, small_edits, undoing_edits
from reflect_lsp.languages.python.runner import behaviour
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner, quick_limit, quickest
from reflect_lsp.languages.python.runner.records import Example, ExampleResult, Outcome, RunOptions
from reflect_lsp.store.database import Recording, digest
from reflect_lsp.text import Patch, Snapshot, Span, Unit, title_of
from reflect_lsp.text.spans import trimmed

_Proposals = Sequence[Candidate | Declined]

_MARGIN = 1.0
"""An edit that costs this much more than a cure is no rival to it, and is not tried."""
_DISTANCE = 1.5
"""An edit costs this much more for each point that its statement scores below the first suspect."""
_MOST_SUSPECTS = _MOST_EXAMPLES = 60
_MOST_TRIALS = 2500
_MOST_COLD_TRIALS = 10
"""An edit outside any function needs a new worker, and takes as long as a hundred others."""
_MOST_LOCATIONS = 5
_MOST_FILES = 4
_MOST_RIVALS = 16
_OFFERED = 3
_CLEAR_SHARE = 0.6
_SHARPNESS = 2.5
"""An edit's likelihood falls this fast with its cost."""


@dataclass(frozen=True)
class Localization:
    locations: tuple[FaultLocation, ...] = ()
    """The likeliest comes first. Their scores also rank the files that were searched for one failure."""
    cures: tuple[SmallEdit, ...] = ()
    """These make the failures pass, and break nothing. The cheapest comes first."""
    near_misses: tuple[Span, ...] = ()
    """Edits of this code make the seed pass, and leave another example failing."""
    trials: int = 0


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
            found = await _search(runner, symptoms, _general_slips(snapshot, suspects))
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


def _own_slips(snapshot: Snapshot, base: Snapshot, suspects: Sequence[FaultLocation]) -> list[SmallEdit]:
    """Taking back a piece of the user's change is likelier than any general edit."""
    units = {snapshot.unit_at(suspect.span.start) for suspect in suspects[:_MOST_SUSPECTS]}
    return [small for small in undoing_edits(snapshot, base) if snapshot.unit_at(small.focus.start) in units]


def _general_slips(snapshot: Snapshot, suspects: Sequence[FaultLocation]) -> list[SmallEdit]:
    """An edit costs more the further down the ranking its statement is."""
    scope_of = cache(partial(Scope, snapshot))
    queue = [
        replace(small, cost=small.cost + _DISTANCE * (suspects[0].score - suspect.score))
        for suspect in suspects[:_MOST_SUSPECTS]
        for small in small_edits(scope_of(snapshot.unit_at(suspect.span.start)), suspect.span)
    ]
    return sorted(queue, key=lambda small: round(small.cost, 6))


async def _search(runner: ModuleRunner, symptoms: Symptoms, queue: Sequence[SmallEdit]) -> Localization:
    """Tries edits in the order of their costs."""
    snapshot, deadline = runner.snapshot, time.monotonic() + 2 * runner.context.launch.settings.run_timeout
    cures, near_misses = list[SmallEdit](), list[Span]()
    cold_trials, trials = 0, 0
    plan = cache(partial(_plan, runner, symptoms))
    for small in queue:
        is_settled = cures and (small.is_undoing or small.cost > cures[0].cost + _MARGIN)
        if is_settled or trials >= _MOST_TRIALS or time.monotonic() > deadline:
            break
        if not runner.swap_for(small.edit) and (cold_trials := cold_trials + 1) > _MOST_COLD_TRIALS:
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
    return Localization((), tuple(cures), tuple(near_misses), trials)


def _plan(runner: ModuleRunner, symptoms: Symptoms, unit: Unit) -> tuple[list[Example], RunOptions]:
    """Returns the examples that an edit of a unit has to pass, the seed first."""
    place = (runner.path, unit.symbol)
    seed, *failing = symptoms.sharing(runner.context, {place}).failing
    hung = [result for result in failing if result.outcome.status == "hung"][:_MOST_EXAMPLES]
    passing = (r for r in symptoms.passing if place in r.executed or unit.kind != "function")
    others = [*quickest(failing, _MOST_EXAMPLES), *hung, *quickest(passing, _MOST_EXAMPLES)]
    results = [seed, *filter(runner.can_run, others)]
    return [result.example for result in results], RunOptions(seconds=quick_limit(results), stops_early=True)


def _with_locations(found: Localization, suspects: Sequence[FaultLocation]) -> Localization:
    """A statement where an edit cures outranks all others, and one where an edit helps moves up."""

    def weighed(suspect: FaultLocation) -> FaultLocation:
        if cure := next((cure for cure in found.cures if suspect.span.overlaps(cure.focus)), None):
            reasons = ("a small edit here makes the examples pass", *suspect.reasons)
            return FaultLocation(cure.focus, 10 + _DISTANCE * suspects[0].score - cure.cost, reasons)
        if not found.cures and any(map(suspect.span.overlaps, found.near_misses)):
            reasons = (*suspect.reasons, "a small edit here makes this example pass")
            return FaultLocation(suspect.span, suspect.score + 0.2, reasons)
        return suspect

    locations = sorted(map(weighed, suspects), key=lambda location: -location.score)
    return replace(found, locations=tuple(locations[:_MOST_LOCATIONS]))


class Locator:
    """Serves one failing example, among the results of others. Its methods raise RunError and NotCachedError."""

    def __init__(self, context: RunContext, seed: ExampleResult, results: Sequence[ExampleResult]) -> None:
        self._context, self._seed, self._symptoms = context, seed, Symptoms.of(context, seed, results)
        self._sources, self._is_test = context.sources, context.tests.is_test_code
        self._product = context.product_of(seed)
        self._passes = Counter(place for r in self._symptoms.passing for place in r.executed & seed.executed)
        """It counts the passing examples that run each function that the failing one ran."""

    async def anywhere(self, targets: Mapping[str, Target], has_base: bool) -> list[Suspect]:
        product = {name: target.snapshot for name, target in targets.items() if not self._is_test(name)}
        if refusals := [each for snapshot in product.values() for each in self._refusing(snapshot)]:
            return refusals
        found = [(*await self.localized(name), name) for name in self._likeliest(product)]
        if not (found := [each for each in found if each[1]]):
            return self._at_the_example(product)
        best, suspects, path = max(found, key=lambda each: each[0].locations[0].score)
        is_guess = has_base and best.locations[0].is_circumstantial
        return [*(self._likelier_outside(path, suspects[0], targets) if is_guess else ()), *suspects]

    async def localized(
        self, path: str, base: Snapshot | None = None, within: Sequence[Span] = ()
    ) -> tuple[Localization, list[Suspect]]:
        """With `base`, it ranks the statements that differ from it, and tries no edit."""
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
            defined = [*map(nodes.assigned_name, nodes.module_statements(snapshot)), *classes]
            if own or names.intersection(defined) or len(product) == 1:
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
            if (refuses or lacks) and (top := nodes.statement_of(snapshot, unit)):
                head = nodes.header(nodes.definition_of(top))
                return [Suspect(snapshot, head, "the test's call does not fit it")]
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


async def repairs(runner: ModuleRunner, base: Snapshot | None, finding: Finding) -> _Proposals:
    if not finding.failing and (finding.proof or not witness_of(finding)):
        return []
    if runner.context.tests.is_test_code(runner.path):
        return [Declined("a test is not edited to make it pass")]
    symptoms = await _symptoms(runner, finding, await runner.results([finding.symbol]))
    if symptoms is None:
        return []
    within = [] if finding.method == "run" else [finding.span, *(related.span for related in finding.related)]
    return await _choose(runner, symptoms, await localize(runner, base, symptoms, within, tries_edits=True))


async def _symptoms(runner: ModuleRunner, finding: Finding, results: list[ExampleResult]) -> Symptoms | None:
    context, sources = runner.context, runner.context.sources
    if finding.method == "run":
        failing = [r for r in results if r.outcome.failing and r.example.id in finding.failing]
        # Another failure that runs the same function is flaky, or has a cause of its own.
        place = (runner.path, finding.symbol)
        others = [r for r in results if not (r.outcome.failing and (place in r.executed or r in failing))]
        # A finding lists its narrowest failure first. Every edit is tried on the seed, so it should be quick.
        failing.sort(key=lambda r: (r.outcome.seconds > 0.1, finding.failing.index(r.example.id)))
        return Symptoms.of(context, failing[0], [*failing, *others]) if failing else None
    witness = Example("witness", runner.path, text=witness_of(finding))
    (outcome,) = await runner.run([witness], RunOptions(trace="calls"))
    used = map(sources.digest, sorted({*(await runner.load([witness]))[0].files, *outcome.files}))
    passing = (result.fingerprint for result in results if result.outcome.status == "passed")
    executed = frozenset(sources.places(outcome.executed))
    seed = ExampleResult(witness, outcome, executed, digest(witness.text, *used, *passing))
    return Symptoms.of(context, seed, results) if outcome.failing else None


def _candidate(runner: ModuleRunner, cure: SmallEdit) -> Candidate:
    patch = Patch.of(runner.snapshot, [cure.edit])
    masker = runner.context.sources.revision.masker([runner.snapshot, *patch.results])
    return Candidate(patch, title_of(patch, masker.hide), "search")


async def _choose(runner: ModuleRunner, symptoms: Symptoms, found: Localization) -> _Proposals:
    """Returns edits that all behave alike, the plainest first, or declines, since a wrong fix costs more.

    Each edit has a likelihood that falls with its cost. Edits that behave alike on generated inputs are one
    answer, and pool theirs. The best answer must outweigh its rivals together with the chance that the true
    fix is no small edit at all.
    """
    cures = found.cures
    if not cures:
        return [Declined(f"none of the {found.trials} small edits that were tried makes the examples pass")]
    if cures[0].is_undoing:
        return [_candidate(runner, cures[0])]
    rivals = [cure for cure in cures if cure.cost <= cures[0].cost + _MARGIN][:_MOST_RIVALS]
    calls = await _calls(runner, symptoms, cures[0]) if len(rivals) > 1 else []
    runs = {each: await runner.trial(each.edit, calls, behaviour.COMPARE) if calls else [] for each in rivals}
    answers = _answers(runs)
    weights, unknown = list(map(_pooled, answers)), _chance_of_luck(symptoms, found)
    if weights[0] >= _CLEAR_SHARE * (sum(weights) + unknown):
        return [_candidate(runner, cure) for cure in answers[0][:_OFFERED]]
    titles = [_candidate(runner, answer[0]).title for answer in answers[:2]]
    if len(answers) == 1 or weights[1] < unknown:
        return [Declined(f"the examples are too few to trust the one edit that passes them ({titles[0]})")]
    both = f"two edits pass the examples ({titles[0]}; {titles[1]})"
    if apart := [calls[index] for index in behaviour.differences(runs[answers[0][0]], runs[answers[1][0]])]:
        shortest = min(apart, key=lambda call: len(call.text))
        call = f"{shortest.name}({shortest.text})"
        return [Declined(f"{both} but disagree on {call}; an example for that call would settle it")]
    return [Declined(f"{both}, and nothing separates them")]


async def _calls(runner: ModuleRunner, symptoms: Symptoms, cure: SmallEdit) -> list[Example]:
    """Edits are compared through the function that the example calls, or else through the edited one."""
    seed, *failing = symptoms.failing
    passing = (result for result in symptoms.passing if result.executed & runner.context.product_of(seed))
    samples = await behaviour.samples_of(runner, [seed, *quickest([*failing, *passing])])
    called = [unit for unit in runner.snapshot.units if unit.symbol in list(samples)[:1]]
    units = [*called, runner.snapshot.unit_at(cure.focus.start)]
    calls = (behaviour.generated_calls(runner.path, runner.snapshot, u, samples[u.symbol]) for u in units)
    return next(filter(None, calls), [])


def _answers(runs: Mapping[SmallEdit, Sequence[Outcome]]) -> list[list[SmallEdit]]:
    """Groups rivals by behaviour, the likeliest first. Those that could not be compared stand alone."""
    groups: dict[SmallEdit, list[SmallEdit]] = {}
    for rival, outcomes in runs.items():
        leader = next((leader for leader in groups if _agree(runs[leader], outcomes)), rival)
        groups.setdefault(leader, []).append(rival)
    return sorted(groups.values(), key=lambda group: -_pooled(group))


def _agree(one: Sequence[Outcome], other: Sequence[Outcome]) -> bool:
    """Agreement means little on inputs that all end the same way."""
    seen = {(outcome.status, outcome.actual) for outcome in one if behaviour.conduct(outcome)}
    has_effects = any(outcome.actual == "None" for outcome in one)
    return (len(seen) > 1 or has_effects) and not behaviour.differences(one, other)


def _pooled(answer: Sequence[SmallEdit]) -> float:
    """Code that can be switched off in ten ways is not ten times as likely to be wrong."""
    return sum(math.exp(-_SHARPNESS * rival.cost) / rank for rank, rival in enumerate(answer, 1))


def _chance_of_luck(symptoms: Symptoms, search: Localization) -> float:
    """Returns the weight of "the true fix is no small edit, and these pass by chance".

    The search has measured how easily the first failure is satisfied: by how many edits that cure nothing.
    """
    surprise = -math.log((len(search.near_misses) + 1) / (search.trials + 20))
    # A doctest often repeats a test, so the two kinds are not added up.
    kinds = ("test", "doctest", "witness")
    failures = max(sum(r.outcome.failures for r in symptoms.failing if r.example.kind == k) for k in kinds)
    return math.exp(-_SHARPNESS * (1.0 + 0.45 * surprise * math.sqrt(min(max(failures, 1), 4))))
