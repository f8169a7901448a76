"""Defines what the author of a claim's test is told, before and after it runs."""

import enum
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.findings import Failure, Finding


@dataclass(frozen=True)
class Guide:
    """Says how tests are written here. The caller reads the files, and withholds and masks them."""

    path: str
    """A new test may have this path, from the project's root."""
    command: str
    neighbour: Path | None
    fixtures: tuple[Path, ...]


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
    """It is the claim, with what its test showed."""
    feedback: str = ""
    """The test's author is told this. It is masked."""
    failure: Failure | None = None
    """It is set where nothing at all can be run."""
