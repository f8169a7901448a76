"""What can be run, and what comes of it. Paths are relative to the project's root; lines count from 1."""

from dataclasses import dataclass, field
from typing import Literal

from reflect_lsp.store.memo import Codec, typed

Status = Literal["passed", "failed", "hung", "slow", "blocked", "broken", "skipped"]
"""
`hung`: stopped at the time limit.
`slow`: a long test, stopped while it was still getting on.
`blocked`: it needs what the sandbox or the environment lacks.
`broken`: the example itself is at fault.
"""


@dataclass(frozen=True)
class Example:
    kind: Literal["test", "doctest", "witness", "call", "script"]
    name: str
    """A test's pytest id without parameters, or the symbol that is documented or called."""
    text: str = ""
    """The docstring, the witness, or the arguments as they are written in a call."""
    was_quick: bool = field(default=False, compare=False)
    """A test that used to end soon. When it runs out of time it hangs, and is not just slow."""


@dataclass(frozen=True)
class RunOptions:
    """How closely a run is watched, and when it ends."""

    seconds: float | None = None
    """Processor time for each case, where that is less than the user's limit."""
    trace: Literal["off", "calls", "lines"] = "off"
    failures: int | None = None
    """Stop after this many examples have not passed."""
    hangs: int | None = None
    """Stop after this many have run out of time."""
    traced_seconds: float = 0.4
    """Processor time after which a case with very many calls goes on untraced."""


@dataclass(frozen=True)
class BodySwap:
    """A new body for one function of the module, swapped in without importing anything again."""

    source: str
    """The top-level statement that holds the function."""
    source_line: int
    function_line: int


@dataclass(frozen=True)
class Sample:
    """The literal arguments of one call that an example made."""

    path: str
    line: int
    arguments: dict[str, str]


@dataclass(frozen=True)
class Outcome:
    status: Status
    seconds: float = 0.0
    """The longest that one of its cases took."""
    failures: int = 0
    """How many cases failed: parameters of a test, or examples of a docstring. The first is described."""
    case: str = ""
    error: str = ""
    """The exception's class."""
    message: str = ""
    deliberate: bool = False
    """It comes from a `raise` or an `assert` in the project's code."""
    in_library: bool = False
    """It comes from Python code outside the project."""
    unset: tuple[str, ...] = ()
    """The environment variables that it asked for in vain. Past `Withheld`, those that the user has."""
    needs: str = ""
    """The environment variable that its error names."""
    doubt: str = ""
    """What it lacked here and has in the user's own run, which may be why it failed."""
    lacks: str = ""
    """The package or the fixture for want of which it is blocked."""
    frames: tuple[tuple[str, int], ...] = ()
    """The project's part of the traceback, the innermost last."""
    call: str = ""
    operator: str = ""
    actual: str | None = None
    expected: str | None = None
    arguments_after: str = ""
    reach: dict[str, list[int]] = field(default_factory=dict)
    """The first line of each function that ran."""
    partial: bool = False
    """More may have run than `reach` says."""
    files: tuple[str, ...] = ()
    """The project's files that it read or imported. With a slash, a path that it listed or looked at."""
    spawns: bool = False
    """It started a program that may have run any of the project's code."""
    samples: tuple[Sample, ...] = ()
    spectra: tuple[tuple[bool, tuple[int, ...]], ...] = ()
    """For each case, whether it passed and which lines of the module ran."""

    @property
    def failing(self) -> bool:
        return self.status in ("failed", "hung")


OUTCOME: Codec[Outcome] = typed(Outcome)


@dataclass(frozen=True)
class Loading:
    """What came of collecting the tests and importing the module."""

    module: Outcome
    tests: dict[str, list[str]] = field(default_factory=dict)
    """The tests in each file that could be collected."""
    uncollected: dict[str, Outcome] = field(default_factory=dict)
    reach: dict[str, list[int]] = field(default_factory=dict)
    partial: bool = False
    unset: tuple[str, ...] = ()
    files: tuple[str, ...] = ()

    def joined(self, other: "Loading") -> "Loading":
        """With what another suite's worker loaded."""
        paths = {*self.reach, *other.reach}
        return Loading(
            module=self.module,
            tests={**self.tests, **other.tests},
            uncollected={**self.uncollected, **other.uncollected},
            reach={path: [*self.reach.get(path, ()), *other.reach.get(path, ())] for path in paths},
            partial=self.partial or other.partial,
            files=tuple(sorted({*self.files, *other.files})),
        )
