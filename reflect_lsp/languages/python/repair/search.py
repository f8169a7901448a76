"""Repair with no model: the small edit that makes the failing examples pass, when one stands out."""

from collections.abc import Sequence

from reflect_lsp.execution.proving import witness_of
from reflect_lsp.findings import Candidate, Finding
from reflect_lsp.jobs import Declined
from reflect_lsp.languages.python.repair.search_choice import choose
from reflect_lsp.languages.python.runner.localization import localize
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import Example, RunOptions
from reflect_lsp.languages.python.runner.ranking import Symptoms
from reflect_lsp.languages.python.runner.records import ExampleResult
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
    chosen = await choose(runner, symptoms, await localize(runner, base, symptoms, within, tries_edits=True))
    if isinstance(chosen, Declined):
        return [chosen]
    return [Candidate(Patch.of(finding.snapshot, edit.edits), edit.title, "search") for edit in chosen]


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
    used = map(sources.digest, sorted({*(await runner.imported_for(witness)).files, *outcome.files}))
    passing = (result.fingerprint for result in results if result.outcome.status == "passed")
    executed = frozenset(sources.places(outcome.executed))
    seed = ExampleResult(witness, outcome, executed, digest(witness.text, *used, *passing))
    return Symptoms.of(context, seed, results) if outcome.failing else None
