"""Repair with no model: the small edit that makes the failing examples pass, when one stands out."""

from collections.abc import Sequence

from reflect_lsp.findings import Candidate, Finding
from reflect_lsp.jobs import Declined
from reflect_lsp.languages import run_rules
from reflect_lsp.languages.python.repair.search_choice import choose
from reflect_lsp.languages.python.runner.diagnosis import diagnose, narrowest, symptoms_of
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import RunOptions
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.runner.suspects import Symptoms
from reflect_lsp.languages.python.runner.witnesses import witness_of
from reflect_lsp.store.cache import digest
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot

FROM_EXAMPLES = (run_rules.FAILING_TEST, run_rules.FAILING_DOCTEST)


def is_searchable(finding: Finding) -> bool:
    has_witness = finding.grounding == "reproduced" and witness_of(finding) is not None
    return has_witness or (finding.method == "run" and finding.rule in FROM_EXAMPLES)


async def repairs(
    runner: ModuleRunner, base: Snapshot | None, finding: Finding
) -> Sequence[Candidate | Declined]:
    if runner.context.tests.is_test_code(runner.path):
        return [Declined("a test is not edited to make it pass")]
    symptoms = await _symptoms(runner, finding, await runner.results([finding.symbol]))
    if symptoms is None:
        return []
    within = [] if finding.method == "run" else [finding.span, *(related.span for related in finding.related)]
    diagnosis = await diagnose(runner, base, symptoms, within)
    assert diagnosis is not None
    chosen = await choose(runner, symptoms, diagnosis)
    if isinstance(chosen, Declined):
        return [chosen]
    return [Candidate(Patch.of(finding.snapshot, edit.edits), edit.title, "search") for edit in chosen]


def failing_for(runner: ModuleRunner, finding: Finding, results: Sequence[TestResult]) -> list[TestResult]:
    """The failing examples that a finding stands for."""
    unit = finding.snapshot.unit_at(finding.span.start)
    failing = [result for result in results if result.outcome.failing]
    own = [r for r in failing if (runner.path, unit.symbol) in r.reach or r.example.name == unit.symbol]
    # A fault outside any function is reached by none, but the finding names the example that shows it.
    return own or [r for r in failing if any(r.label in evidence.text for evidence in finding.evidence)]


async def _symptoms(runner: ModuleRunner, finding: Finding, results: Sequence[TestResult]) -> Symptoms | None:
    witness = witness_of(finding)
    if witness is None:
        failing = failing_for(runner, finding, results)
        return symptoms_of(runner, narrowest(runner, failing), results) if failing else None
    (outcome,) = await runner.run([witness], RunOptions(trace="calls"))
    if not outcome.failing:
        return None
    sources = runner.context.sources
    samples = tuple(
        (place, s.arguments) for s in outcome.samples for place in sources.places({s.path: [s.line]})
    )
    reach = frozenset(sources.places(outcome.reach))
    used = [sources.whole(path) for path in sorted({*runner.loaded_needs(runner.path), *outcome.files})]
    passing = [result.fingerprint for result in results if result.outcome.status == "passed"]
    seed = TestResult(witness, runner.path, outcome, reach, samples, digest(witness.text, *used, *passing))
    return symptoms_of(runner, seed, results)
