"""Repair with no model: the small edit that makes the failing examples pass, when one stands out."""

from collections.abc import Sequence

from reflect_lsp.execution.proving import witness_of
from reflect_lsp.findings import Candidate, Finding
from reflect_lsp.jobs import Declined
from reflect_lsp.languages.python.repair.search_choice import choose
from reflect_lsp.languages.python.runner.diagnosis import localize, narrowest, symptoms_of
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import Example, RunOptions
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.runner.reports import name_of
from reflect_lsp.languages.python.runner.suspects import Symptoms
from reflect_lsp.store.cache import digest
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot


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
    diagnosis = await localize(runner, base, symptoms, within, tries_edits=True)
    assert diagnosis is not None
    chosen = await choose(runner, symptoms, diagnosis)
    if isinstance(chosen, Declined):
        return [chosen]
    return [Candidate(Patch.of(finding.snapshot, edit.edits), edit.title, "search") for edit in chosen]


async def _symptoms(runner: ModuleRunner, finding: Finding, results: Sequence[TestResult]) -> Symptoms | None:
    if finding.method == "run":
        failing = [
            r for r in results if r.outcome.failing and (r.source, name_of(r.example)) in finding.failing
        ]
        # Another failure that runs the same function is flaky, or has a cause of its own.
        others = [r for r in results if not (r.outcome.failing and (runner.path, finding.symbol) in r.reach)]
        return (
            symptoms_of(
                runner, narrowest(runner, failing), [*failing, *(r for r in others if r not in failing)]
            )
            if failing
            else None
        )
    witness = Example("witness", finding.symbol, witness_of(finding))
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
