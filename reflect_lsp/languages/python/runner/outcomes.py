"""Describes what a worker runs and what comes of it. Paths are relative to the project's root; lines count from 1."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from reflect_lsp.store.memo import Codec, typed


@dataclass(frozen=True)
class Example:
    kind: Literal["test", "doctest", "witness", "call", "script"]
    source: str
    """This file holds it, or lends it its names."""
    name: str = ""
    """It is a test's pytest id without parameters, or the symbol that is documented or called."""
    text: str = ""
    """It is the docstring, the witness, or the arguments as they are written in a call."""
    was_quick: bool = field(default=False, compare=False)
    """The test used to end soon. When it runs out of time it hangs, and is not just slow."""

    @property
    def id(self) -> tuple[str, str]:
        """It equals that of its report. A script is all of its suite, and has no name there."""
        names = {"test": self.name.partition("::")[2], "doctest": f">>> {self.name}"}
        return self.source, names.get(self.kind, "")


@dataclass(frozen=True)
class RunOptions:
    seconds: float | None = None
    """Each case gets this much processor time, where that is less than the user's limit."""
    trace: Literal["off", "calls", "lines"] = "off"
    is_thorough: bool = False
    """Even a case with millions of calls is traced to its end."""
    stops_early: bool = False
    """The run ends with the first case that does not pass."""
    most_hangs: int = 20

    def stop_after(self, outcomes: "Sequence[Outcome]") -> bool:
        has_failed = any(outcome.status not in ("passed", "skipped") for outcome in outcomes)
        return (self.stops_early and has_failed) or sum(
            each.timed_out for each in outcomes
        ) >= self.most_hangs


@dataclass(frozen=True)
class Outcome:
    status: Literal["passed", "failed", "hung", "slow", "blocked", "broken", "skipped"]
    """
    `hung`: it was stopped at the time limit.
    `slow`: it is a long test, and was stopped while it was still getting on.
    `blocked`: it needs what the sandbox or the environment lacks.
    `broken`: the example itself is at fault.
    """
    seconds: float = 0.0
    """Its slowest case took this long."""
    failures: int = 0
    """This many cases failed: parameters of a test, or examples of a docstring. The first is described."""
    case: str = ""
    error: str = ""
    """It names the exception's class."""
    message: str = ""
    deliberate: bool = False
    """The exception comes from a `raise` or an `assert` in the project's code."""
    in_library: bool = False
    """The exception comes from Python code outside the project."""
    unset: tuple[str, ...] = ()
    """It asked for these variables in vain. `Worker` keeps only those that the user has."""
    needs: str = ""
    """Its error names this variable."""
    caveat: str = ""
    """It says what the example lacked here and has in the user's own run, which may be why it failed."""
    lacks: str = ""
    """It is blocked for want of this package or fixture."""
    frames: tuple[tuple[str, int], ...] = ()
    """These are the project's part of the traceback, the innermost last."""
    call: str = ""
    assertion: str = ""
    """A witness ran this `assert` last."""
    operator: str = ""
    actual: str | None = None
    expected: str | None = None
    arguments_after: str = ""
    executed: dict[str, list[int]] = field(default_factory=dict)
    """It gives the first line of each function that ran."""
    partial: bool = False
    """More may have run than `executed` says."""
    files: tuple[str, ...] = ()
    """It read or imported these files of the project. A path that it listed or looked at ends in a slash."""
    spawns: bool = False
    """It started a program that may have run any of the project's code."""
    samples: dict[int, list[str]] = field(default_factory=dict)
    """With lines traced, it gives the literal arguments of the first calls to each function, by its first line."""
    spectra: tuple[tuple[bool, frozenset[int]], ...] = ()
    """With lines traced, they say whether each case passed and which lines of the module it ran."""

    @property
    def failing(self) -> bool:
        return self.status in ("failed", "hung")

    @property
    def timed_out(self) -> bool:
        return self.status in ("hung", "slow")


OUTCOME: Codec[Outcome] = typed(Outcome)


@dataclass(frozen=True)
class Loading:
    module: Outcome
    """It says how importing the module ended, and what that and collecting the tests have used."""
    tests: dict[str, list[str]]
    uncollected: dict[str, Outcome]
