"""What every runner says in the same words."""

from collections.abc import Iterable, Sequence

from reflect_lsp.findings import Evidence, Failure, Report
from reflect_lsp.jobs import Target

CRITIC = "run"
OUTSIDE = "it is outside the folder in which code may run"
HEADLINE = 79
AT_THE_BASE = {"change": "it passes at the base", "before": "it fails alike at the base"}

_NAMED = 3


def clipped(text: str, width: int) -> str:
    text = " ".join(text.split()) if "\n" in text else text
    return text if len(text) <= width else text[: width - 3] + "..."


def some_of(labels: Sequence[str]) -> str:
    more = f" and {len(labels) - _NAMED} more" if len(labels) > _NAMED else ""
    return ", ".join(labels[:_NAMED]) + more


def failed_before(labels: Sequence[str]) -> str:
    return f"Failing alike before this change: {some_of(labels)}"


def if_meant(label: str) -> Evidence:
    return Evidence("if the change is meant", f"update {label}")


def caused_outside(label: str, where: str) -> Report:
    return Report(notes=(f"{label} fails, most likely because of {where}, which is outside this review",))


def before_and_after(before: str | None, after: str) -> str:
    """What a script showed on both versions."""
    if before is None:
        return f"There is no earlier version. It gives:\n{after}"
    if before == after:
        return f"The same before and after the change:\n{after}"
    return f"Before the change:\n{before}\n\nAfter the change:\n{after}"


def failed(targets: Iterable[Target], message: str) -> Report:
    """One line, however many files it concerns."""
    paths = [target.snapshot.path for target in targets]
    return Report(
        failures=(Failure(paths[0] if len(paths) == 1 else None, CRITIC, message),) if paths else ()
    )
