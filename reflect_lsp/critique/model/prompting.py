"""The pieces that every prompt is built from."""

import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files


@cache
def prompt_text(package: str | None, name: str) -> str:
    return files(package or "").joinpath(f"{name}.txt").read_text("utf-8").strip()


def fenced(title: str, text: str) -> str:
    """A titled block whose fence is longer than any in the text, so the text cannot close it."""
    if not text:
        return ""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", text))])
    return f"{title}\n{fence}\n{text}\n{fence}"


def sections(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))


def within(lines: Iterable[str], characters: int) -> str:
    """As many whole lines as fit. Cutting one could hide from the masker that it holds a credential."""
    kept = []
    for line in dict.fromkeys(lines):
        if len(line) < characters:
            kept.append(line)
            characters -= len(line) + 1
    return "\n".join(kept)


def plain(text: str) -> str:
    """A model's words as one line, without control characters. Two spaces stay two, since a claim may be about them."""
    lines = "".join(c if c.isprintable() else "\n" for c in text).split("\n")
    return " ".join(filter(None, map(str.strip, lines)))
