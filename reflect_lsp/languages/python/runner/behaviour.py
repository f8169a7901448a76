"""What versions of a function do on the same generated inputs."""

import re
from collections.abc import Sequence

from reflect_lsp.execution.sentences import clipped
from reflect_lsp.findings import Finding
from reflect_lsp.jobs import Check
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunOptions
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.runner.shapes import Signature, signature_of
from reflect_lsp.text.units import Unit

COMPARE = RunOptions(seconds=0.1, hangs=5)
_MUST_KEEP_BEHAVIOUR = ("style", "performance")
_FROM_GUESSED_TYPES = ("TypeError", "AttributeError", "KeyError")


async def compared(old: ModuleRunner, new: ModuleRunner, finding: Finding) -> Check:
    """A fixed function against the flagged one. Raises RunError."""
    signature = signature_for(old, finding.snapshot.unit_at(finding.span.start), await old.results(()))
    if signature is None or (await old.load()).module.status != "passed":
        return Check("not-run")
    if (module := (await new.load()).module).status != "passed":
        return Check("failed", f"The module can no longer be imported: {module.error} {module.message}")
    calls = await calls_for(signature)
    before, again, after = [await runner.run(calls, COMPARE) for runner in (old, old, new)]
    # A function that reads the clock or draws lots differs even from itself.
    if differences(before, again) or not any(o.status == "passed" for o in (*before, *after)):
        return Check("not-run")
    is_faster = finding.category == "performance"
    apart = [i for i in differences(before, after) if not (is_faster and before[i].status == "hung")]
    if not apart:
        return Check("passed")
    index = min(
        apart, key=lambda i: (after[i].status == "passed", before[i].status != "passed", len(calls[i].text))
    )
    was, now = (clipped(_described(outcomes[index]), 70) for outcomes in (before, after))
    change = f"now {now} (before: {was})" if was != now else "now leaves its arguments in another state"
    count = f"{len(apart)} of {min(len(before), len(after))} generated inputs"
    detail = (
        f"Behaviour changes on {count}: {clipped(f'{signature.symbol}({calls[index].text})', 80)} {change}"
    )
    return Check("failed" if finding.category in _MUST_KEEP_BEHAVIOUR else "passed", detail)


def signature_for(runner: ModuleRunner, unit: Unit, results: Sequence[TestResult]) -> Signature | None:
    """With the arguments that examples gave it."""
    place = (runner.path, unit.symbol)
    usable = (result for result in results if result.outcome.status == "passed" or result.outcome.failing)
    samples = [arguments for result in usable for where, arguments in result.samples if where == place]
    return signature_of(runner.snapshot, unit, samples[:40])


def is_a_crash(signature: Signature, outcome: Outcome) -> bool:
    """A `raise` is none, nor is an exception that the docstring names."""
    if outcome.status != "failed":
        return outcome.status == "hung"
    is_documented = outcome.error and re.search(rf"\b{re.escape(outcome.error)}\b", signature.docstring)
    is_ours = signature.is_guessed and outcome.error in _FROM_GUESSED_TYPES
    return bool(outcome.frames) and not (outcome.deliberate or is_documented or is_ours)


async def calls_for(signature: Signature) -> list[Example]:
    # Hypothesis is slow to import.
    from reflect_lsp.languages.python.runner.inputs import generate

    return [Example("call", signature.symbol, arguments) for arguments in await generate(signature)]


def conduct(outcome: Outcome) -> tuple[str, ...] | None:
    """What a caller would see, or None where the call could not be judged."""
    if outcome.status == "passed":
        return (outcome.actual or "", outcome.arguments_after)
    return (outcome.status, outcome.error) if outcome.failing else None


def differences(one: Sequence[Outcome], other: Sequence[Outcome]) -> list[int]:
    """The inputs on which both could be judged, and differ."""
    pairs = enumerate(zip(map(conduct, one), map(conduct, other), strict=False))
    return [index for index, (a, b) in pairs if a and b and a != b]


def _described(outcome: Outcome) -> str:
    if outcome.status == "passed":
        return f"returns {outcome.actual}"
    return "does not finish" if outcome.status == "hung" else f"raises {outcome.error}"
