"""What has reviewed one exact text. A document's status is worked out from that, and from nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from reflect_lsp.findings import Finding
from reflect_lsp.settings import Settings
from reflect_lsp.text.snapshot import Snapshot

State = Literal["reviewing", "clean", "findings", "partial", "failed", "stale", "skipped"]


@dataclass(frozen=True)
class Verdict:
    snapshot: Snapshot
    surroundings: int
    """How often other files had changed when the review began."""
    findings: tuple[Finding, ...] = ()
    """Where they lie in `snapshot`."""
    failures: Mapping[str, str] = field(default_factory=dict)
    """For each critic that failed on this text, why."""
    gaps: tuple[str, ...] = ()
    """What has yet to look at it."""
    has_run: bool = False
    """Its tests have run, on these very files."""
    ran: str = ""
    """How many, in words."""
    skipped: str = ""
    """Why nothing looked."""
    settings: Settings | None = None
    has_leads: bool = False
    """Findings that are held back until code near them changes."""

    def is_of(self, snapshot: Snapshot) -> bool:
        return self.snapshot.data == snapshot.data


def state_of(verdict: Verdict | None, text: Snapshot, surroundings: int, findings: int) -> tuple[State, str]:
    """The state of a document that is not under review, with the reason."""
    if verdict and verdict.skipped:
        return "skipped", verdict.skipped
    if verdict is None or not verdict.is_of(text):
        return "stale", "it was edited since its review"
    if verdict.failures:
        return "failed", "; ".join(verdict.failures.values())
    if verdict.gaps:
        return "partial", "; ".join(verdict.gaps)
    if findings:
        return "findings", ""
    if verdict.surroundings != surroundings:
        return "stale", "another file changed since its review"
    return "clean", ""
