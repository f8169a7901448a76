"""From failing examples to the statements at fault. Failures with one cause get one diagnosis."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from reflect_lsp.critique.execution.experiments import Effect, Search, search
from reflect_lsp.critique.execution.lab import Lab
from reflect_lsp.critique.execution.records import Result
from reflect_lsp.critique.execution.sources import digest
from reflect_lsp.critique.execution.suspects import Lineup, Suspect, Symptoms
from reflect_lsp.syntax.snapshot import Snapshot
from reflect_lsp.syntax.spans import Span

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

    @property
    def cures(self) -> list[Effect]:
        return [effect for effect in self.search.effects if effect.cures]


_STORED = TypeAdapter(Diagnosis)


def narrowest(lab: Lab, failing: Iterable[Result]) -> Result:
    """The failure that ran the least. A value says more than a hang, and a test than a doctest."""

    def breadth(result: Result) -> tuple[int, bool, bool, bool]:
        units = sum(not lab.bench.tests.is_test_code(path) for path, _ in result.reach)
        outcome = result.outcome
        return units, outcome.status == "hung", outcome.seconds > 0.1, result.example.kind != "test"

    return min(failing, key=breadth)


def symptoms_of(lab: Lab, seed: Result, results: Sequence[Result]) -> Symptoms:
    product = {place for place in seed.reach if not lab.bench.tests.is_test_code(place[0])}
    failing = [r for r in results if r.outcome.failing and r != seed]
    # A broad test may also run into another fault, which a narrower test shows.
    apart = [r.reach for r in failing if not r.reach & product]
    causes = [
        cause for reach in apart if (cause := {p for p in reach if not lab.bench.tests.is_test_code(p[0])})
    ]
    failing = [r for r in failing if r.reach & product and not any(cause <= r.reach for cause in causes)]
    return Symptoms(seed, (seed, *failing), tuple(r for r in results if r.outcome.status == "passed"))


async def diagnose(
    lab: Lab, base: Snapshot | None, symptoms: Symptoms, within: Sequence[Span] = ()
) -> Diagnosis | None:
    """None when nothing may run and nothing is cached. With `within`, only statements there are suspects."""
    bench = lab.bench
    involved = sorted(result.fingerprint for result in symptoms.failing)
    spans = [(span.start, span.end) for span in within]
    versions = digest(lab.snapshot.data), base and digest(base.data)
    key = bench.key("diagnosis", lab.path, versions, symptoms.seed.fingerprint, involved, spans)
    with contextlib.suppress(ValidationError):
        return _STORED.validate_python(bench.cache.get(key))
    if not bench.may_run:
        return None
    related = [r for r in (*symptoms.failing, *symptoms.passing) if r.example.kind == "test"]
    own = {place for place in symptoms.seed.reach if place[0] == lab.path}
    await lab.load(result.source for result in related if result.reach & own or result is symptoms.seed)
    suspects = await Lineup(lab, base, symptoms).ranked()
    suspects = [suspect for suspect in suspects if not within or any(map(suspect.span.overlaps, within))]
    found = await search(lab, base, symptoms, suspects)
    diagnosis = Diagnosis(_locations(suspects, found.effects), found)
    if not bench.sources.were_saved_meanwhile(lab.loading.files if lab.loading else ()):
        bench.cache.set(key, _STORED.dump_python(diagnosis, mode="json"))
    return diagnosis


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
