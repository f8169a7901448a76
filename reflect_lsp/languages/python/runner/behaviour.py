"""What versions of a function do on the same generated inputs."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from importlib import import_module

from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunOptions
from reflect_lsp.languages.python.runner.shapes import Signature, signature_of
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.units import Unit

COMPARE = RunOptions(seconds=0.1, hangs=5)
_WHILE_WAITING = 0.15
"""Seconds. By then the worker has been started."""


@contextlib.contextmanager
def preparing_inputs(snapshot: Snapshot, units: Sequence[Unit]) -> Iterator[None]:
    """Hypothesis is slow to import, so that is done while we wait for tests, if some unit can use it."""

    def prepare() -> None:
        if any(signature_of(snapshot, unit) for unit in units):
            loop.run_in_executor(None, import_module, f"{__package__}.inputs")

    loop = asyncio.get_running_loop()
    timer = loop.call_later(_WHILE_WAITING, prepare)
    try:
        yield
    finally:
        timer.cancel()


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
