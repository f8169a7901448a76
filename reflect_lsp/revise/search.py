"""Repair with no model: the small edit that makes the failing examples pass, when one stands out."""

from collections.abc import AsyncIterator, Sequence

from reflect_lsp.backends.runner.outcomes import RunnerError, Watch
from reflect_lsp.critique import run_rules
from reflect_lsp.critique.execution import Execution
from reflect_lsp.critique.execution.diagnosis import diagnose, narrowest, symptoms_of
from reflect_lsp.critique.execution.lab import Lab
from reflect_lsp.critique.execution.records import Result
from reflect_lsp.critique.execution.sources import digest
from reflect_lsp.critique.execution.suspects import Symptoms
from reflect_lsp.critique.execution.witnesses import witness_of
from reflect_lsp.findings import Candidate, Finding
from reflect_lsp.revise.reviser import Declined, Task
from reflect_lsp.revise.search_choice import choose

FROM_EXAMPLES = (run_rules.FAILING_TEST, run_rules.FAILING_DOCTEST)


class SearchReviser:
    def __init__(self, execution: Execution) -> None:
        self._execution = execution

    async def revise(self, task: Task) -> AsyncIterator[Candidate | Declined]:
        finding = task.finding
        has_witness = finding.grounding == "reproduced" and witness_of(finding) is not None
        if not has_witness and (finding.engine != "run" or finding.rule not in FROM_EXAMPLES):
            return
        try:
            # The worker ends before the first candidate is handed on, whether or not another is asked for.
            async with await self._execution.lab(finding.snapshot) as lab:
                answers = await self._answers(lab, task)
        except RunnerError as error:
            answers = [Declined(str(error))]
        for answer in answers:
            yield answer

    async def _answers(self, lab: Lab, task: Task) -> Sequence[Candidate | Declined]:
        finding = task.finding
        if lab.bench.tests.is_test_code(lab.path):
            return [Declined("a test is not edited to make it pass")]
        results = await lab.results([finding.snapshot.unit_at(finding.span.start)])
        symptoms = await _symptoms(lab, finding, results)
        if symptoms is None:
            return []
        within = (
            [] if finding.engine == "run" else [finding.span, *(related.span for related in finding.related)]
        )
        diagnosis = await diagnose(lab, await self._execution.base(lab.snapshot), symptoms, within)
        assert diagnosis is not None
        chosen = await choose(lab, symptoms, diagnosis)
        if isinstance(chosen, Declined):
            return [chosen]
        return [Candidate(edit.edits, edit.title, "search") for edit in chosen]


def failing_for(lab: Lab, finding: Finding, results: Sequence[Result]) -> list[Result]:
    """The failing examples that a finding stands for."""
    unit = finding.snapshot.unit_at(finding.span.start)
    failing = [result for result in results if result.outcome.failing]
    own = [r for r in failing if (lab.path, unit.symbol) in r.reach or r.example.name == unit.symbol]
    # A fault outside any function is reached by none, but the finding names the example that shows it.
    return own or [r for r in failing if any(r.label in evidence.text for evidence in finding.evidence)]


async def _symptoms(lab: Lab, finding: Finding, results: Sequence[Result]) -> Symptoms | None:
    witness = witness_of(finding)
    if witness is None:
        failing = failing_for(lab, finding, results)
        return symptoms_of(lab, narrowest(lab, failing), results) if failing else None
    (outcome,) = await lab.run([witness], Watch(trace="calls"))
    if not outcome.failing:
        return None
    sources = lab.bench.sources
    samples = tuple(
        (place, s.arguments) for s in outcome.samples for place in sources.places({s.path: [s.line]})
    )
    reach = frozenset(sources.places(outcome.reach))
    used = [sources.whole(path) for path in sorted({*lab.loaded_needs(lab.path), *outcome.files})]
    passing = [result.fingerprint for result in results if result.outcome.status == "passed"]
    seed = Result(witness, lab.path, outcome, reach, samples, digest(witness.text, *used, *passing))
    return symptoms_of(lab, seed, results)
