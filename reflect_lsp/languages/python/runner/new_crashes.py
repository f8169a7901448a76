"""Calls of a changed function that returned at the base, and crash now."""

from collections.abc import Sequence
from dataclasses import dataclass

from reflect_lsp.findings import Evidence, Finding
from reflect_lsp.languages import run_rules
from reflect_lsp.languages.python.runner.behaviour import calls_for, described
from reflect_lsp.languages.python.runner.crashes import CALL, INPUTS, fault_of, signature_for
from reflect_lsp.languages.python.runner.dating import Dating
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import Outcome, RunOptions
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.runner.shapes import Signature
from reflect_lsp.languages.python.runner.wording import sentence
from reflect_lsp.languages.running.sentences import CRITIC, clipped
from reflect_lsp.repo.change import Change
from reflect_lsp.store.memo import Codec, Recording, typed
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import Unit


@dataclass(frozen=True)
class _Crash:
    call: str
    message: str
    evidence: str
    before: str
    start: int
    end: int
    """Offsets in the unit, which hold when it moves."""


_CODEC: Codec[list[_Crash]] = typed(list[_Crash])


async def new_crash(
    runner: ModuleRunner,
    unit: Unit,
    results: Sequence[TestResult],
    change: Change,
    dating: Dating,
    may_run: bool,
) -> Finding | None:
    """It is a lead, since the inputs may be ones that the function was never meant for. Raises RunnerError."""
    context, earlier = runner.context, change.of(runner.snapshot).units.get(unit)
    reaching = [result for result in results if (runner.path, unit.symbol) in result.reach]
    signature = (
        signature_for(runner, unit, reaching) if earlier and earlier.unit.symbol == unit.symbol else None
    )
    if signature is None or change.base is None:
        return None

    async def search(recording: Recording) -> list[_Crash]:
        recording.lasts = (await runner.load()).module.status == "passed"
        return await _search(runner, unit, signature, dating, recording) if recording.lasts else []

    key = context.key(
        "new crash", runner.path, unit.identity, repr(signature.parameters), change.base.tree.commit
    )
    for crash in await context.memo.get(key, _CODEC, search if may_run else None, context.sources) or ():
        return Finding(
            runner.snapshot,
            Span(unit.absolute(crash.start), unit.absolute(crash.end)),
            CRITIC,
            "run",
            run_rules.EDGE_CRASH,
            "edge-case",
            "minor",
            "reproduced",
            crash.message,
            evidence=(Evidence("generated input", crash.evidence), Evidence("before", crash.before)),
            witness=crash.call,
            lead=True,
            method="run",
            since="change",
        )
    return None


async def _search(
    runner: ModuleRunner, unit: Unit, signature: Signature, dating: Dating, recording: Recording
) -> list[_Crash]:
    calls = await calls_for(signature, INPUTS)
    outcomes = await runner.run(calls, RunOptions(CALL.seconds, "calls", hangs=CALL.hangs))
    runner.context.sources.record(recording, runner.needs_of(outcomes))
    pairs = zip(calls, outcomes, strict=False)
    crashing = [(call, now) for call, now in pairs if now.status == "failed" and fault_of(signature, now)]
    crashing.sort(key=lambda pair: len(pair[0].text))
    base = await dating.base_runner(runner.path) if crashing else None
    if base is None:
        return []
    async with base:
        is_loaded = (await base.load()).module.status == "passed"
        before = await base.run([call for call, _ in crashing], CALL) if is_loaded else []
    seconds = runner.context.launch.settings.run_timeout
    for (_, now), then in zip(crashing, before, strict=False):
        if then.status == "passed":
            span, was = _place(runner, unit, now), f"at the base it {clipped(described(then), 100)}"
            words = sentence(now, seconds, headline=True), sentence(now, seconds)
            return [_Crash(now.call, *words, was, unit.relative(span.start), unit.relative(span.end))]
    return []


def _place(runner: ModuleRunner, unit: Unit, outcome: Outcome) -> Span:
    snapshot = runner.snapshot
    rows = [
        line - 1
        for path, line in outcome.frames
        if path == runner.path and line - 1 in snapshot.rows_of(unit)
    ]
    return snapshot.first_head(rows[-1:]) or snapshot.head_at(snapshot.stripped(unit.span))
