"""From failing examples to the statements at fault. Failures with one cause get one diagnosis."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from reflect_lsp.languages.python.runner.experiments import (
    DISTANCE,
    Effect,
    Search,
    general_slips,
    own_slips,
    search,
)
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import RunOptions
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.runner.suspects import (
    CHANGED,
    Suspect,
    SuspectRanking,
    Symptoms,
    quick_limit,
)
from reflect_lsp.store.cache import digest
from reflect_lsp.store.memo import Codec, Recording, typed
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

SHARPNESS = 2.5
"""How fast an edit's likelihood falls with its cost."""

_KEPT = 5


@dataclass(frozen=True)
class Location:
    span: Span
    score: float
    reasons: tuple[str, ...]


@dataclass(frozen=True)
class Diagnosis:
    locations: tuple[Location, ...] = ()
    """The likeliest first."""
    search: Search = field(default_factory=lambda: Search((), 0, True))
    strength: float = 0.0
    """For comparing the diagnoses of one failure in several files."""

    @property
    def cures(self) -> list[Effect]:
        return [effect for effect in self.search.effects if effect.cures]


_CODEC: Codec[Diagnosis] = typed(Diagnosis)


def narrowest(runner: ModuleRunner, failing: Iterable[TestResult]) -> TestResult:
    """The failure that ran the least. A value says more than a hang, and a test than a doctest."""

    def breadth(result: TestResult) -> tuple[int, bool, bool, bool]:
        units = sum(not runner.context.tests.is_test_code(path) for path, _ in result.reach)
        outcome = result.outcome
        return units, outcome.status == "hung", outcome.seconds > 0.1, result.example.kind != "test"

    return min(failing, key=breadth)


def symptoms_of(runner: ModuleRunner, seed: TestResult, results: Sequence[TestResult]) -> Symptoms:
    product = {place for place in seed.reach if not runner.context.tests.is_test_code(place[0])}
    failing = [r for r in results if r.outcome.failing and r != seed]
    # A broad test may also run into another fault, which a narrower test shows.
    apart = [r.reach for r in failing if not r.reach & product]
    causes = [
        cause
        for reach in apart
        if (cause := {p for p in reach if not runner.context.tests.is_test_code(p[0])})
    ]
    failing = [r for r in failing if r.reach & product and not any(cause <= r.reach for cause in causes)]
    return Symptoms(seed, (seed, *failing), tuple(r for r in results if r.outcome.status == "passed"))


async def diagnose(
    runner: ModuleRunner, base: Snapshot | None, symptoms: Symptoms, within: Sequence[Span] = ()
) -> Diagnosis | None:
    """None when nothing may run and nothing is cached. With `within`, only statements there are suspects."""
    context = runner.context
    own = {place for place in symptoms.seed.reach if place[0] == runner.path}
    involved = [*symptoms.failing, *(result for result in symptoms.passing if result.reach & own)]
    fingerprints = sorted(result.fingerprint for result in involved)
    spans = [(span.start, span.end) for span in within]
    versions = digest(runner.snapshot.data), base and digest(base.data)
    key = context.key("diagnosis", runner.path, versions, symptoms.seed.fingerprint, fingerprints, spans)

    async def examine(recording: Recording) -> Diagnosis:
        if own or (base and base.data != runner.snapshot.data):
            await runner.load(result.source for result in involved if result.example.kind == "test")
        diagnosis = await _examine(runner, base, symptoms, within)
        # An edit can quote a credential, and would be another edit with that masked.
        written = " ".join(
            f"{e.edit.title} {[edit.text for edit in e.edit.edits]}" for e in diagnosis.search.effects
        )
        masker = context.sources.revision.masker(filter(None, [runner.snapshot, base]))
        loaded = runner.loading.files if runner.loading else ()
        recording.lasts = masker.hide(written) == written and not context.sources.were_saved_meanwhile(loaded)
        return diagnosis

    return await context.memo.get(key, _CODEC, examine if context.may_run else None)


async def _examine(
    runner: ModuleRunner, base: Snapshot | None, symptoms: Symptoms, within: Sequence[Span]
) -> Diagnosis:
    ranking = await SuspectRanking.traced(runner, symptoms)
    suspects, found = ranking.ranked(base, within), None
    if base and any(CHANGED in suspect.reasons for suspect in suspects):
        found = await search(runner, symptoms, own_slips(runner.snapshot, base, suspects))
        if not any(effect.cures for effect in found.effects):
            found = None
            if await _failed_alike(runner, base, symptoms.seed):
                suspects = ranking.ranked(None, within)
    found = found or await search(runner, symptoms, general_slips(suspects))
    locations = _locations(suspects, found.effects)
    cure = next((effect for effect in found.effects if effect.cures), None)
    strength = (
        10 + DISTANCE * suspects[0].score - cure.cost
        if cure
        else max((x.score for x in locations), default=0)
    )
    return Diagnosis(locations, found, strength)


async def _failed_alike(runner: ModuleRunner, base: Snapshot, seed: TestResult) -> bool:
    """An example that failed in the same way before the user's change says nothing against that change."""
    async with runner.edited(base) as before:
        (then,) = await before.run([seed.example], RunOptions(seconds=1 + quick_limit([seed])))
    now = seed.outcome
    return (then.status, then.error, then.message, then.actual) == (
        now.status,
        now.error,
        now.message,
        now.actual,
    )


def _locations(suspects: Sequence[Suspect], effects: Sequence[Effect]) -> tuple[Location, ...]:
    """A statement where an edit cures outranks all others; one where an edit helps moves up."""
    cures = [effect for effect in effects if effect.cures]
    weights = {effect: math.exp(-SHARPNESS * effect.cost) for effect in cures or effects}
    total = sum(weights.values())
    found = []
    for suspect in suspects:
        own = [effect for effect in weights if suspect.span.overlaps(effect.edit.focus)]
        if not own:
            found.append(Location(suspect.span, suspect.score, suspect.reasons))
            continue
        # Many near-equal edits to one statement are little more evidence than the best of them.
        share = (weights[own[0]] + sum(weights[effect] for effect in own)) / (2 * total)
        if cures:
            reasons = ("a small edit here makes the examples pass", *suspect.reasons)
            found.append(Location(own[0].edit.focus, 3 + share + min(suspect.score, 2) / 100, reasons))
        else:
            reasons = (*suspect.reasons, "a small edit here makes this example pass")
            found.append(Location(suspect.span, suspect.score + 0.1 + 0.2 * share, reasons))
    return tuple(sorted(found, key=lambda location: -location.score)[:_KEPT])
