"""What is asked of a test tool, and what it answers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from reflect_lsp.languages.running.sentences import clipped

Frame = tuple[str, int]
"""A file of the project, and a line counted from 1."""


class RunError(Exception):
    """Nothing could be run. The message says why, and what to do about it."""


class NotCachedError(Exception):
    """The answer takes a run, and this job may run nothing."""


@dataclass(frozen=True)
class Trial:
    """A run of some suites. A suite is what a tool runs as one: a test file, or a package."""

    suites: tuple[str, ...]
    only: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each suite the tests to run, where not all are wanted."""
    without: tuple[str, ...] = ()
    laid: Mapping[str, bytes | None] = field(default_factory=dict)
    """Files in place of the revision's. None takes one out."""
    attempt: int = 1
    """A later attempt is not answered with an earlier one's result."""
    module: str = ""
    """For a model's code, the file among whose names it runs. It gets no grant, and sees nothing withheld."""
    patience: float | None = None
    """The seconds after which a test counts as hung, where less than the usual is enough."""


@dataclass(frozen=True)
class Outcome:
    suite: str
    name: str
    """Empty for what befell the suite as a whole."""
    status: Literal["passed", "skipped", "failed", "hung", "unloadable", "blocked", "flaky"]
    """`blocked` is by our surroundings, and says nothing of the code."""
    message: str = ""
    error: str = ""
    """What was thrown. Empty for a failed assertion."""
    frames: tuple[Frame, ...] = ()
    """The innermost first."""
    doubt: str = ""
    """How our surroundings may have made it fail. Only a pass at the base rules that out."""
    is_alone: bool = False
    """It also fails without the passing tests of its suite, so they need not run again."""
    varies: bool = False
    """Its message holds a time or a random name, and so differs even from itself."""

    @property
    def failing(self) -> bool:
        return self.status in ("failed", "hung", "unloadable")

    @property
    def label(self) -> str:
        if not self.name:
            return f"the package in {self.suite}" if self.suite.endswith("/") else self.suite
        return self.name if self.suite == "./" else f"{self.suite.removesuffix('/')}::{self.name}"

    @property
    def symptom(self) -> tuple[str, str, str]:
        """Equal for two failures that are alike, wherever their lines have moved."""
        return self.status, self.error, re.sub(r"0x[0-9a-f]+|(?<=\w):\d+(:\d+)?", "", self.message)

    @property
    def detail(self) -> str:
        return clipped(": ".join(filter(None, (self.error, self.message))), 300)

    def sentence(self, subject: str) -> str:
        if self.status == "hung":
            return f"{subject} {self.message}"
        verb = "does not load" if self.status == "unloadable" else "fails"
        return f"{subject} {verb}: {self.detail}" if self.detail else f"{subject} {verb}"


@dataclass(frozen=True)
class Result:
    """Of one suite."""

    outcomes: tuple[Outcome, ...] = ()
    seconds: float = 0
    entered: tuple[int, ...] = ()
    """The numbers of the probes that it ran, in the order of their first run."""
    printed: str = ""
    """What a model's script printed."""

    def of(self, name: str) -> Outcome | None:
        return next((outcome for outcome in self.outcomes if outcome.name == name), None)

    def passes(self, name: str) -> bool:
        """A suite as a whole passes when its tests got to run, whatever became of them."""
        outcome = self.of(name)
        return outcome.status == "passed" if outcome else not name and self.count > 0

    @property
    def worst(self) -> Outcome | None:
        ran = [outcome for outcome in self.outcomes if outcome.status != "skipped"]
        return min(ran, key=lambda outcome: outcome.status == "passed", default=None)

    @property
    def count(self) -> int:
        return sum(bool(o.name) and o.status not in ("skipped", "blocked") for o in self.outcomes)


def hung(suite: str, name: str, seconds: float) -> Outcome:
    return Outcome(suite, name, "hung", f"did not finish in {seconds:.3g} s")
