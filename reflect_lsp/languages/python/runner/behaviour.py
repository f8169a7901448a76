"""What versions of a function do on the same generated inputs."""

from collections.abc import Sequence

from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunOptions
from reflect_lsp.languages.python.runner.shapes import Signature

COMPARE = RunOptions(seconds=0.1, hangs=5)


async def calls_for(signature: Signature, count: int = 200) -> list[Example]:
    from reflect_lsp.languages.python.runner.inputs import generate

    return [Example("call", signature.symbol, arguments) for arguments in await generate(signature, count)]


def conduct(outcome: Outcome) -> tuple[str, ...] | None:
    """What a caller would see, or None where the call could not be judged."""
    if outcome.status == "passed":
        return (outcome.actual or "", outcome.arguments_after)
    return (outcome.status, outcome.error) if outcome.failing else None


def differences(one: Sequence[Outcome], other: Sequence[Outcome]) -> list[int]:
    """The inputs on which both could be judged, and differ."""
    pairs = enumerate(zip(map(conduct, one), map(conduct, other), strict=False))
    return [index for index, (a, b) in pairs if a and b and a != b]


def described(outcome: Outcome) -> str:
    if outcome.status == "passed":
        return f"returns {outcome.actual}"
    return "does not finish" if outcome.status == "hung" else f"raises {outcome.error}"
