"""What is said of runs in more than one place."""

from collections.abc import Sequence

CRITIC = "run"
AT_THE_BASE = {"change": "it passes at the base", "before": "it fails alike at the base"}
_NAMED = 3


def clipped(text: str, width: int) -> str:
    text = " ".join(text.split()) if "\n" in text else text
    return text if len(text) <= width else text[: width - 3] + "..."


def some_of(labels: Sequence[str], most: int = _NAMED) -> str:
    more = f" and {len(labels) - most} more" if len(labels) > most else ""
    return ", ".join(labels[:most]) + more
