"""Holds the words and phrases that the messages about runs share."""

import re
from collections.abc import Sequence

CRITIC = "run"
AT_THE_BASE = {"change": "it passes at the base", "before": "it fails alike at the base"}


def clipped(text: str, width: int) -> str:
    text = " ".join(text.split()) if "\n" in text else text
    return text if len(text) <= width else text[: width - 3] + "..."


def some_of(labels: Sequence[str], most: int = 3) -> str:
    more = f" and {len(labels) - most} more" if len(labels) > most else ""
    return ", ".join(labels[:most]) + more


def mentions(text: str, name: str) -> bool:
    return re.search(rf"(?<![\w$]){re.escape(name)}(?![\w$])", text) is not None
