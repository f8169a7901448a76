"""What the author of a test for a claim is told, beforehand and afterwards."""

import enum
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from reflect_lsp.findings import Failure, Finding


@dataclass(frozen=True)
class Guide:
    """How tests are written here. The caller reads the files, and withholds and masks them."""

    path: str
    """A path that a new test may have, from the project's root."""
    command: str
    neighbour: Path | None
    fixtures: tuple[Path, ...]


@dataclass(frozen=True)
class NoTests:
    kind: Literal["not-allowed", "no-runner", "cannot-run"]
    reason: str


class ProofOutcome(enum.Enum):
    REPRODUCED = enum.auto()
    REFUTED = enum.auto()
    """It passed and ran the flagged lines, or a passing test of the project contradicts it."""
    PASSED = enum.auto()
    """It passed, and was not seen to run them."""
    PROVES_NOTHING = enum.auto()
    CANNOT_RUN = enum.auto()
    """Our surroundings are at fault, so another try will hardly help."""
    NOT_TRIED = enum.auto()
    """There is nothing to run, or that is not allowed now and the result is not cached."""


@dataclass(frozen=True)
class ProofAttempt:
    outcome: ProofOutcome
    finding: Finding
    """The claim, with what its test showed."""
    feedback: str = ""
    """What the test's author is told, masked."""
    failure: Failure | None = None
    """It is set where nothing at all can be run."""
