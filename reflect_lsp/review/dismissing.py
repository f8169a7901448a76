"""Dismissing a finding by its id, and taking that back."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from reflect_lsp.app.project import Project
from reflect_lsp.findings import Finding
from reflect_lsp.review.identity import dismissal_of
from reflect_lsp.settings.places import find_repository
from reflect_lsp.store.cache import cache_key
from reflect_lsp.store.dismissals import Dismissal, update_dismissals
from reflect_lsp.store.memory import Feedback


@dataclass(frozen=True)
class Shown:
    """All that dismissing a finding takes, without its code."""

    root: str
    entry: Dismissal
    model: str
    message: str

    @classmethod
    def of(cls, project: Project, finding: Finding) -> "Shown":
        entry = dismissal_of(finding, project.name_of(finding.snapshot))
        return cls(str(project.root), entry, project.learning.author(finding), finding.message)


def _key(project: Project, finding_id: str) -> str:
    return cache_key("shown", str(find_repository(project.root) or project.root), finding_id)


def remember(project: Project, findings: Iterable[Finding]) -> None:
    """The tools can find theirs again for free. A model or a run may not, without the same flags."""
    for finding in findings:
        if finding.engine in ("model", "run") and finding.path:
            project.cache.set(_key(project, finding.id), asdict(Shown.of(project, finding)))


def recall(project: Project, finding_id: str) -> Shown | None:
    stored = project.cache.get(_key(project, finding_id))
    try:
        return Shown(stored["root"], Dismissal(**stored["entry"]), stored["model"], stored["message"])
    except (TypeError, KeyError):
        return None


def dismiss(project: Project, shown: Shown, reason: str) -> None:
    """Raises WriteError."""
    update_dismissals(Path(shown.root), [replace(shown.entry, reason=reason)])
    project.learning.add(
        Feedback(shown.entry.id, shown.entry.rule, shown.model, "dismissed", reason or shown.message)
    )


def undo(project: Project, finding_id: str) -> None:
    """Raises WriteError."""
    update_dismissals(project.root, remove=[finding_id])
    project.memory.forget(finding_id, "dismissed")
