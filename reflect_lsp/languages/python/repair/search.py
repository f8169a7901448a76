"""Repairs with no model, by the small edit that stands out among those that pass. A wrong fix costs more than none.

Each edit has a likelihood that falls with its cost. Edits that behave alike on generated inputs are one
answer, and pool theirs. The best answer must outweigh its rivals together with the chance that the true
fix is no small edit at all.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from reflect_lsp.execution.proving import witness_of
from reflect_lsp.findings import Candidate, Finding
from reflect_lsp.jobs import Declined
from reflect_lsp.languages.python.runner import behaviour, localization
from reflect_lsp.languages.python.runner.behaviour import COMPARE, Signature, signature_of
from reflect_lsp.languages.python.runner.localization import MARGIN, Localization
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner, quickest
from reflect_lsp.languages.python.runner.ranking import Symptoms
from reflect_lsp.languages.python.runner.records import Example, ExampleResult, Outcome, RunOptions
from reflect_lsp.languages.python.syntax.small_edits import SmallEdit
from reflect_lsp.store.cache import digest
from reflect_lsp.text import Patch, Snapshot
from reflect_lsp.text.titles import title_of

_MOST_RIVALS = 16
_OFFERED = 3
_CLEAR_SHARE = 0.6
_SHARPNESS = 2.5
"""An edit's likelihood falls this fast with its cost."""


async def repairs(
    runner: ModuleRunner, base: Snapshot | None, finding: Finding
) -> Sequence[Candidate | Declined]:
    if not finding.failing and (finding.proof or not witness_of(finding)):
        return []
    if runner.context.tests.is_test_code(runner.path):
        return [Declined("a test is not edited to make it pass")]
    symptoms = await _symptoms(runner, finding, await runner.results([finding.symbol]))
    if symptoms is None:
        return []
    within = [] if finding.method == "run" else [finding.span, *(related.span for related in finding.related)]
    diagnosis = await localization.localize(runner, base, symptoms, within, tries_edits=True)
    chosen = await _choose(runner, symptoms, diagnosis)
    if isinstance(chosen, Declined):
        return [chosen]
    return [
        Candidate(Patch.of(finding.snapshot, [cure.edit]), _title(runner, cure), "search") for cure in chosen
    ]


async def _symptoms(runner: ModuleRunner, finding: Finding, results: list[ExampleResult]) -> Symptoms | None:
    context, sources = runner.context, runner.context.sources

    def breadth(result: ExampleResult) -> tuple[int, bool, bool, bool]:
        """The failure that ran the least says the most. A value beats a hang, and a test a doctest."""
        is_hung, is_slow = result.outcome.status == "hung", result.outcome.seconds > 0.1
        return len(context.product_of(result)), is_hung, is_slow, result.example.kind != "test"

    if finding.method == "run":
        failing = [r for r in results if r.outcome.failing and r.example.id in finding.failing]
        # Another failure that runs the same function is flaky, or has a cause of its own.
        place = (runner.path, finding.symbol)
        others = [r for r in results if not (r.outcome.failing and (place in r.executed or r in failing))]
        return Symptoms.of(context, min(failing, key=breadth), [*failing, *others]) if failing else None
    witness = Example("witness", runner.path, text=witness_of(finding))
    (outcome,) = await runner.run([witness], RunOptions(trace="calls"))
    used = map(sources.digest, sorted({*(await runner.load([witness]))[0].files, *outcome.files}))
    passing = (result.fingerprint for result in results if result.outcome.status == "passed")
    executed = frozenset(sources.places(outcome.executed))
    seed = ExampleResult(witness, outcome, executed, digest(witness.text, *used, *passing))
    return Symptoms.of(context, seed, results) if outcome.failing else None


def _title(runner: ModuleRunner, cure: SmallEdit) -> str:
    after = runner.snapshot.edited([cure.edit])
    hide = runner.context.sources.revision.masker([runner.snapshot, after]).hide
    return hide(title_of(runner.snapshot, after, hide))


class _Rival(NamedTuple):
    cure: SmallEdit
    outcomes: Sequence[Outcome]


async def _choose(
    runner: ModuleRunner, symptoms: Symptoms, diagnosis: Localization
) -> list[SmallEdit] | Declined:
    """Returns edits that all behave alike, the plainest first."""
    cures = diagnosis.cures
    if not cures:
        cut_short = "" if diagnosis.is_complete else ", and the search reached its limit"
        return Declined(f"none of {diagnosis.trials} small edits makes the examples pass{cut_short}")
    if cures[0].is_undoing:
        return [cures[0]]
    rivals = [cure for cure in cures if cure.cost <= cures[0].cost + MARGIN][:_MOST_RIVALS]
    signature = await _entry(runner, symptoms, cures[0]) if len(rivals) > 1 else None
    calls = signature.calls(runner.path) if signature else []
    answers = _answers(
        [_Rival(r, await runner.trial(r.edit, calls, COMPARE) if calls else []) for r in rivals]
    )
    weights, unknown = list(map(_pooled, answers)), _chance_of_luck(symptoms, diagnosis)
    if weights[0] >= _CLEAR_SHARE * (sum(weights) + unknown):
        return [rival.cure for rival in answers[0][:_OFFERED]]
    title = _title(runner, (best := answers[0][0]).cure)
    if len(answers) == 1 or weights[1] < unknown:
        return Declined(f"the examples are too few to trust the one edit that passes them ({title})")
    other = answers[1][0]
    both = f"two edits pass the examples ({title}; {_title(runner, other.cure)})"
    if apart := [calls[index] for index in behaviour.differences(best.outcomes, other.outcomes)]:
        shortest = min(apart, key=lambda call: len(call.text))
        call = f"{shortest.name}({shortest.text})"
        return Declined(f"{both} but disagree on {call}; an example for that call would settle it")
    return Declined(f"{both}, and nothing separates them")


async def _entry(runner: ModuleRunner, symptoms: Symptoms, cure: SmallEdit) -> Signature | None:
    """Returns the function to compare edits through: the one that the example calls, or else the edited one."""
    seed, *failing = symptoms.failing
    passing = (result for result in symptoms.passing if result.executed & runner.context.product_of(seed))
    samples = await behaviour.samples_of(runner, [seed, *quickest([*failing, *passing])])
    called = [unit for unit in runner.snapshot.units if unit.symbol in list(samples)[:1]]
    units = [*called, runner.snapshot.unit_at(cure.focus.start)]
    return next(filter(None, (signature_of(runner.snapshot, u, samples[u.symbol]) for u in units)), None)


def _answers(rivals: Sequence[_Rival]) -> list[list[_Rival]]:
    """Groups rivals by behaviour, the likeliest first. Those that could not be compared stand alone."""
    groups: list[list[_Rival]] = []
    for rival in rivals:
        alike = (group for group in groups if _agree(group[0].outcomes, rival.outcomes))
        if group := next(alike, None):
            group.append(rival)
        else:
            groups.append([rival])
    return sorted(groups, key=lambda group: -_pooled(group))


def _agree(one: Sequence[Outcome], other: Sequence[Outcome]) -> bool:
    """Agreement means little on inputs that all end the same way."""
    seen = {(outcome.status, outcome.actual) for outcome in one if behaviour.conduct(outcome)}
    has_effects = any(outcome.actual == "None" for outcome in one)
    return (len(seen) > 1 or has_effects) and not behaviour.differences(one, other)


def _pooled(answer: Sequence[_Rival]) -> float:
    """Code that can be switched off in ten ways is not ten times as likely to be wrong."""
    return sum(math.exp(-_SHARPNESS * rival.cure.cost) / rank for rank, rival in enumerate(answer, 1))


def _chance_of_luck(symptoms: Symptoms, search: Localization) -> float:
    """Returns the weight of "the true fix is no small edit, and these pass by chance".

    The search has measured how easily the first failure is satisfied: by how many edits that cure nothing.
    """
    surprise = -math.log((len(search.near_misses) + 1) / (search.trials + 20))
    # A doctest often repeats a test, so the two kinds are not added up.
    kinds = ("test", "doctest", "witness")
    failures = max(sum(r.outcome.failures for r in symptoms.failing if r.example.kind == k) for k in kinds)
    return math.exp(-_SHARPNESS * (1.0 + 0.45 * surprise * math.sqrt(min(max(failures, 1), 4))))
