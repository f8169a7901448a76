"""Compares what versions of a function do on the same generated inputs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

from reflect_lsp.execution.sentences import clipped
from reflect_lsp.findings import Finding
from reflect_lsp.jobs import Check
from reflect_lsp.languages.python.runner.inputs import Signature, signature_of
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner, quick_limit, quickest
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunOptions
from reflect_lsp.languages.python.runner.records import ExampleResult

COMPARE = RunOptions(seconds=0.1, most_hangs=5)
_MOST_SAMPLED, _MOST_SAMPLES = 20, 40
_MUST_KEEP_BEHAVIOUR = ("style", "performance")
_FROM_GUESSED_TYPES = ("TypeError", "AttributeError", "KeyError")


async def compared(old: ModuleRunner, new: ModuleRunner, finding: Finding) -> Check:
    """Compares a fixed function with the flagged one. Raises RunError."""
    unit = finding.snapshot.unit_at(finding.span.start)
    reaching = [result for result in await old.results() if (old.path, unit.symbol) in result.executed]
    signature = signature_of(old.snapshot, unit, (await samples_of(old, quickest(reaching)))[unit.symbol])
    calls = calls_for(old, signature)
    if not calls or (await old.imported_for(calls[0])).status != "passed":
        return Check("not-run")
    if (module := await new.imported_for(calls[0])).status != "passed":
        return Check("failed", f"The module can no longer be imported: {module.error} {module.message}")
    before, again, after = [await runner.run(calls, COMPARE) for runner in (old, old, new)]
    # A function that reads the clock or draws lots differs even from itself.
    if differences(before, again) or not any(o.status == "passed" for o in (*before, *after)):
        return Check("not-run")
    is_faster = finding.category == "performance"
    apart = [i for i in differences(before, after) if not (is_faster and before[i].status == "hung")]
    if not apart:
        return Check("passed")
    # The plainest input on which the fix raises or hangs says the most.
    ranks = (
        (after[i].status == "passed", before[i].status != "passed", len(calls[i].text), i) for i in apart
    )
    index = min(ranks)[-1]
    was, now = (clipped(_described(outcomes[index]), 70) for outcomes in (before, after))
    change = f"now {now} (before: {was})" if was != now else "now leaves its arguments in another state"
    count = f"{len(apart)} of {min(len(before), len(after))} generated inputs"
    call = clipped(f"{unit.symbol}({calls[index].text})", 80)
    status: Literal["failed", "passed"] = "failed" if finding.category in _MUST_KEEP_BEHAVIOUR else "passed"
    return Check(status, f"Behaviour changes on {count}: {call} {change}")


async def samples_of(runner: ModuleRunner, results: Iterable[ExampleResult]) -> dict[str, list[str]]:
    """Runs some examples, and returns the arguments that they give each function, in the order of its first call."""
    usable = [r for r in results if r.outcome.status == "passed" or r.outcome.failing][:_MOST_SAMPLED]
    options = RunOptions(seconds=2 * quick_limit(usable) + 0.2, trace="lines")
    found: dict[str, list[str]] = defaultdict(list)
    for outcome in await runner.run([result.example for result in filter(runner.can_run, usable)], options):
        for line, samples in outcome.samples.items():
            known = found[runner.context.sources.index(runner.path).symbol_at(line)]
            known += samples[: _MOST_SAMPLES - len(known)]
    return found


def is_a_crash(signature: Signature, outcome: Outcome) -> bool:
    """A `raise` is no crash, nor is an exception that the docstring names."""
    if outcome.status != "failed":
        return outcome.status == "hung"
    is_documented = outcome.error and re.search(rf"\b{re.escape(outcome.error)}\b", signature.docstring)
    is_ours = signature.is_guessed and outcome.error in _FROM_GUESSED_TYPES
    return bool(outcome.frames) and not (outcome.deliberate or is_documented or is_ours)


def calls_for(runner: ModuleRunner, signature: Signature | None) -> list[Example]:
    return (
        [Example("call", runner.path, signature.symbol, text) for text in signature.calls()]
        if signature
        else []
    )


def conduct(outcome: Outcome) -> tuple[str, ...] | None:
    """Returns what a caller would see, or None where the call could not be judged."""
    if outcome.status == "passed":
        return (outcome.actual or "", outcome.arguments_after)
    return (outcome.status, outcome.error) if outcome.failing else None


def differences(one: Sequence[Outcome], other: Sequence[Outcome]) -> list[int]:
    """Returns the indexes of the inputs on which both could be judged, and differ."""
    pairs = enumerate(zip(map(conduct, one), map(conduct, other), strict=False))
    return [index for index, (a, b) in pairs if a and b and a != b]


def _described(outcome: Outcome) -> str:
    if outcome.status == "passed":
        return f"returns {outcome.actual}"
    return "does not finish" if outcome.status == "hung" else f"raises {outcome.error}"
