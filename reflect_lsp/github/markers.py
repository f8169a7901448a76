"""The hidden first line by which a later run knows a comment. The pull request is the only memory."""

import re
from dataclasses import dataclass
from enum import StrEnum

_THREAD = re.compile(r"<!-- reflect-lsp (\S+) finding ([0-9a-f]+) (reported|gone|resolved) -->\n")


class State(StrEnum):
    REPORTED = "reported"
    GONE = "gone"
    """No longer reported, but the token could not resolve the thread."""
    RESOLVED = "resolved"
    """No longer reported, and resolved. If the thread is open, a person has opened it."""


@dataclass(frozen=True)
class Marker:
    name: str
    """Of the review, for a pull request that gets several."""
    fingerprint: str
    state: State = State.REPORTED

    def __str__(self) -> str:
        return f"<!-- reflect-lsp {self.name} finding {self.fingerprint} {self.state} -->\n"


def read_marker(body: str) -> Marker | None:
    """Only at the very start, where no text from a report can stand."""
    found = _THREAD.match(body)
    return Marker(found[1], found[2], State(found[3])) if found else None


def summary_marker(name: str) -> str:
    return f"<!-- reflect-lsp {name} summary -->\n"
