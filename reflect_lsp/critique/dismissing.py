"""Dismissing a finding by its id, and taking that back."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.identity import dismissal_of
from reflect_lsp.findings import Finding
from reflect_lsp.repo.change import Change
from reflect_lsp.store.cache import cache_key
from reflect_lsp.store.dismissals import Dismissal, update_dismissals
from reflect_lsp.store.memo import Codec
from reflect_lsp.store.memory import Feedback


@dataclass(frozen=True)
class Shown:
    """All that dismissing or proving a finding takes."""

    root: str
    entry: Dismissal
    model: str
    message: str
    claim: dict[str, Any] | None = None
    """For a model's finding, the claim as the model made it, so that it can be proved later."""
    base: str | None = None
    """The commit that its review counted from, if it had `--diff` or `--staged`."""

    @classmethod
    def of(cls, context: Context, finding: Finding) -> "Shown":
        entry = dismissal_of(finding, context.name_of(finding.snapshot))
        return cls(str(context.root), entry, context.learning.author(finding), finding.message)


_CODEC = Codec[Shown](asdict, lambda stored: Shown(**{**stored, "entry": Dismissal(**stored["entry"])}))


def _key(context: Context, finding_id: str) -> str:
    return cache_key("shown", str(context.head.top), finding_id)


def remember(context: Context, findings: Iterable[Finding], change: Change | None = None) -> None:
    """The tools can find theirs again for free. A model or a run may not, without the same flags."""
    base = change.base.tree.commit if change and change.base else None
    for finding in findings:
        if finding.method != "analysis" and finding.path:
            shown = replace(Shown.of(context, finding), claim=_claim_of(context, finding), base=base)
            context.memo.keep(_key(context, finding.id), _CODEC, shown)


def _claim_of(context: Context, finding: Finding) -> dict[str, Any] | None:
    if finding.method != "opinion":
        return None
    names = (
        "symbol",
        "line",
        "rule",
        "category",
        "severity",
        "confidence",
        "message",
        "explanation",
        "suggestion",
    )
    return {
        **{name: getattr(finding, name) for name in names},
        "quote": context.head.masker([finding.snapshot]).hide(finding.snapshot.slice(finding.span)),
        "trigger": next((item.text for item in finding.evidence if item.kind == "model"), None),
        "witness": finding.witness,
        "test": finding.test and asdict(finding.test),
    }


def recall(context: Context, finding_id: str) -> Shown | None:
    return context.memo.recall(_key(context, finding_id), _CODEC)


def is_outgrown(context: Context, entry: Dismissal) -> bool:
    """True when a mere claim was dismissed, and its id has since been shown for a fault that a test proves."""
    shown = recall(context, entry.id) if entry.claim else None
    return shown is not None and not shown.entry.claim


def dismiss(context: Context, shown: Shown, reason: str) -> None:
    """Raises WriteError."""
    update_dismissals(Path(shown.root), [replace(shown.entry, reason=reason)])
    # The file holds no message, and a list of dismissals shows it.
    context.memo.keep(_key(context, shown.entry.id), _CODEC, shown)
    context.learning.add(
        Feedback(shown.entry.id, shown.entry.rule, shown.model, "dismissed", reason or shown.message)
    )


def undo(context: Context, finding_id: str) -> None:
    """Raises WriteError."""
    update_dismissals(context.root, remove=[finding_id])
    context.learning.forget_dismissal(finding_id)
