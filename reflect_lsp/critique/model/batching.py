"""Which units go into one request."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from reflect_lsp.critique.model.briefs import Brief, name_of
from reflect_lsp.text.snapshot import Snapshot

_UNCHANGED_UNITS = 16
_NAMESAKES = 3
"""A name that more units than this have links none of them."""


def batches(briefs: Sequence[Brief], room: int) -> Iterator[list[Brief]]:
    """A change is read as a whole, up to `room` characters. Unchanged code is read file by file."""
    changed = [brief for brief in briefs if brief.state != "unchanged"]
    order = {brief: index for index, brief in enumerate(changed)}
    fits = sum(brief.size for brief in changed) <= room
    for batch in _packed([changed] if fits else _connected(changed), room, len(changed)):
        yield sorted(batch, key=order.__getitem__)
    by_file: dict[Snapshot, list[list[Brief]]] = defaultdict(list)
    for brief in (brief for brief in briefs if brief.state == "unchanged"):
        by_file[brief.own.snapshot].append([brief])
    for parts in by_file.values():
        yield from _packed(parts, room, _UNCHANGED_UNITS)


def _connected(briefs: Sequence[Brief]) -> list[list[Brief]]:
    """Units that name one another or share a file stay together, each next to those that it is linked with."""
    by_name: dict[str, list[Brief]] = defaultdict(list)
    for brief in briefs:
        by_name[name_of(brief.own)].append(brief)
    names = {name for name, some in by_name.items() if len({brief.path for brief in some}) <= _NAMESAKES}
    pairs = [(brief, by_name[word][0]) for brief in briefs for word in sorted(brief.words & names)]
    pairs += [(one, other) for one, other in pairwise(briefs) if one.path == other.path]
    links: dict[Brief, list[Brief]] = defaultdict(list)
    for one, other in pairs:
        links[one].append(other)
        links[other].append(one)
    parts: list[list[Brief]] = []
    seen: set[Brief] = set()
    for first in briefs:
        part, stack = [], [first]
        while stack:
            if (brief := stack.pop()) not in seen:
                seen.add(brief)
                part.append(brief)
                stack += reversed(links[brief])
        parts += [part] if part else []
    return parts


def _packed(parts: Sequence[list[Brief]], room: int, most: int) -> Iterator[list[Brief]]:
    """A part is split only when it is too large by itself."""
    batch: list[Brief] = []
    used = 0
    for part in parts:
        for piece in [part] if sum(brief.size for brief in part) <= room else [[brief] for brief in part]:
            size = sum(brief.size for brief in piece)
            if batch and (used + size > room or len(batch) + len(piece) > most):
                yield batch
                batch, used = [], 0
            batch += piece
            used += size
    if batch:
        yield batch
