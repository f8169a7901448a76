"""Words the sentences that the terminal and the editor share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from reflect_lsp.findings import Usage

if TYPE_CHECKING:
    from reflect_lsp.fix.refine import Refinement, StopReason

_STOPS: dict["StopReason", str] = {
    "approved": "Approved by the critics",
    "nothing_to_do": "Nothing to do: no findings",
    "max_rounds": "Stopped at the round limit",
    "stalled": "Stopped: no further progress",
    "budget_exceeded": "Stopped: the budget ran out",
    "timeout": "Stopped: the time ran out",
    "refused": "Stopped: the model declined",
    "cancelled": "Cancelled",
    "model_error": "Stopped: a critic or the reviser failed",
}
_MOST_LISTED = 5


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    """Gives the first few, and counts the rest."""
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "…"


def spend(usage: Usage) -> str:
    cost = f", cost {usage.cost:.4f}" if usage.cost else ""
    return f"{counted(usage.requests, 'request')}, {counted(usage.tokens, 'token')}{cost}"


def outcome(result: "Refinement") -> str:
    """Says in one line how a refine ended."""
    parts = [_STOPS[result.stop_reason]]
    if result.changed:
        scores = f"score {result.original.score:g} to {result.best.score:g}"
        parts.append(f"{counted(len(result.best.fixes), 'change')}, {scores}")
    if result.remaining:
        parts.append(f"{counted(len(result.remaining), 'finding')} left")
    if result.usage.requests:
        parts.append(spend(result.usage))
    return ". ".join(parts) + "."


def account(result: "Refinement") -> list[str]:
    """Lists the checks behind each change that was kept, a line for each round, and what remains."""
    lines = ["Changes:"] * bool(result.best.fixes)
    for _, fix in result.best.fixes:
        lines += [f"  {fix.title} ({fix.checks_line})", *(f"    note: {note}" for note in fix.notes)]
    for this in result.rounds:
        counts = f"found {this.found}, changed {len(this.changed)}, declined {len(this.declined)}"
        lines.append(f"Round {this.number}: {counts}; score {this.score:g}")
        lines += [f"  changed {text}" for text in this.changed]
        lines += [f"  declined {text}" for text in this.declined]
    lines += ["Left for you to look at:"] * bool(result.remaining)
    lines += [f"  line {f.line}: {f.severity} {f.rule}: {f.message}" for f in result.remaining]
    return lines + [f"Failed: {failure.critic}: {failure.message}" for failure in result.failures]
