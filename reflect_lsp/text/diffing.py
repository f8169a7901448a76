"""Finds the edits that turn one text into another."""

import re
from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher, unified_diff
from itertools import accumulate

from reflect_lsp.text.spans import Edit, Span

_TOKEN = re.compile(rb"[\w\x80-\xff]+|\r\n|[=!<>]=|.", re.DOTALL)


def common_ends(old: Sequence[object], new: Sequence[object]) -> tuple[int, int]:
    """Returns how many items they share at the start, and how many others at the end."""
    most = min(len(old), len(new))
    head = next((i for i in range(most) if old[i] != new[i]), most)
    tail = next((i for i in range(most - head) if old[-1 - i] != new[-1 - i]), most - head)
    return head, tail


def trimmed(data: bytes, edit: Edit) -> Edit:
    """Returns an edit without the tokens that it leaves as they are at either end."""
    old, new = _TOKEN.findall(data[edit.span.start : edit.span.end]), _TOKEN.findall(edit.text.encode())
    head, tail = common_ends(old, new)
    start = edit.span.start + sum(map(len, old[:head]))
    end = start + sum(map(len, old[head : len(old) - tail]))
    return Edit(Span(start, end), b"".join(new[head : len(new) - tail]).decode())


def line_opcodes(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[str, int, int, int, int]]:
    """Returns opcodes as `difflib` does."""
    head, tail = common_ends(old, new)
    old_end, new_end = len(old) - tail, len(new) - tail
    # The exact match is quadratic in lines that repeat, such as blank ones.
    matcher = SequenceMatcher(None, old[head:old_end], new[head:new_end], autojunk=old_end - head > 2000)
    middle = [(tag, a + head, b + head, c + head, d + head) for tag, a, b, c, d in matcher.get_opcodes()]
    return [("equal", 0, head, 0, head), *middle, ("equal", old_end, len(old), new_end, len(new))]


def line_edits(before: bytes, after: bytes) -> list[Edit]:
    """Returns one edit for each run of whole lines that differs."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    starts = [0, *accumulate(map(len, old))]
    return [
        Edit(Span(starts[a], starts[b]), b"".join(new[c:d]).decode())
        for tag, a, b, c, d in line_opcodes(old, new)
        if tag != "equal"
    ]


def minimal_edits(before: bytes, after: bytes) -> tuple[Edit, ...]:
    return tuple(trimmed(before, edit) for edit in line_edits(before, after))


def narrowed(data: bytes, edit: Edit) -> list[Edit]:
    """Returns an edit as the few small ones that do the same, all inside its span."""
    at = edit.span.start
    inner = minimal_edits(data[at : edit.span.end], edit.text.encode())
    return [Edit(Span(at + small.span.start, at + small.span.end), small.text) for small in inner]


def unified(before: bytes, after: bytes, name: str) -> str:
    """Returns a diff that `git apply` accepts."""
    old, new = ([line.decode() for line in data.splitlines(keepends=True)] for data in (before, after))
    return "".join(
        line if line.endswith(("\n", "\r")) else f"{line}\n\\ No newline at end of file\n"
        for line in unified_diff(old, new, f"a/{name}", f"b/{name}")
    )
