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
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.runner.suspects import (
    RankedStatement,
    SuspectRanking,
    Symptoms,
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
    is_circumstantial: bool = False
    """All that speaks against it is that the failure came by."""


@dataclass(frozen=True)
class Localization:
    locations: tuple[Location, ...] = ()
    """The likeliest first."""
    search: Search = field(default_factory=lambda: Search((), 0, True))
    strength: float = 0.0
    """For comparing the diagnoses of one failure in several files."""

    @property
    def cures(self) -> list[Effect]:
        return [effect for effect in self.search.effects if effect.cures]


_CODEC: Codec[Localization] = typed(Localization)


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


async def localize(
    runner: ModuleRunner, base: Snapshot | None, symptoms: Symptoms, within: Sequence[Span], tries_edits: bool
) -> Localization | None:
    """None when nothing may run and nothing is cached.

    Only statements `within` some spans are suspects, if any is given, and of those only what differs from `base`.
    """
    context = runner.context
    own = {place for place in symptoms.seed.reach if place[0] == runner.path}
    involved = [*symptoms.failing, *(result for result in symptoms.passing if result.reach & own)]
    fingerprints = sorted(result.fingerprint for result in involved)
    spans = [(span.start, span.end) for span in within]
    versions = digest(runner.snapshot.data), base and digest(base.data)
    key = context.key(
        "diagnosis", runner.path, versions, symptoms.seed.fingerprint, fingerprints, spans, tries_edits
    )

    async def examine(recording: Recording) -> Localization:
        if own or (base and base.data != runner.snapshot.data):
            await runner.load(result.source for result in involved if result.example.kind == "test")
        diagnosis = await _examine(runner, base, symptoms, within, tries_edits)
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
    runner: ModuleRunner, base: Snapshot | None, symptoms: Symptoms, within: Sequence[Span], tries_edits: bool
) -> Localization:
    ranking = await SuspectRanking.traced(runner, symptoms)
    suspects = ranking.ranked(base, within)
    suspects = [suspect for suspect in suspects if suspect.is_changed] or suspects
    if not tries_edits:
        return Localization(_locations(suspects, ()))
    found = await search(runner, symptoms, own_slips(runner.snapshot, base, suspects) if base else ())
    if not any(effect.cures for effect in found.effects):
        found = await search(runner, symptoms, general_slips(suspects))
    locations = _locations(suspects, found.effects)
    cure = next((effect for effect in found.effects if effect.cures), None)
    strength = (
        10 + DISTANCE * suspects[0].score - cure.cost
        if cure
        else max((x.score for x in locations), default=0)
    )
    return Localization(locations, found, strength)


def _locations(suspects: Sequence[RankedStatement], effects: Sequence[Effect]) -> tuple[Location, ...]:
    """A statement where an edit cures outranks all others; one where an edit helps moves up."""
    cures = [effect for effect in effects if effect.cures]
    weights = {effect: math.exp(-SHARPNESS * effect.cost) for effect in cures or effects}
    total = sum(weights.values())
    found = []
    for suspect in suspects:
        own = [effect for effect in weights if suspect.span.overlaps(effect.edit.focus)]
        if not own:
            found.append(Location(suspect.span, suspect.score, suspect.reasons, suspect.is_circumstantial))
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
