"""Which units go into one request."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from reflect_lsp.review.model.briefs import Brief

CHARACTERS_IN_A_TOKEN = 3
_UNCHANGED_UNITS, _CHANGED_UNITS = 16, 60
_ROOM_FOR_NEIGHBOURS = 0.25
"""The share of a request that the units under review leave free."""


def batches(briefs: Sequence[Brief], tokens: int) -> Iterator[list[Brief]]:
    """A change is read as a whole, across files. Unchanged code is read file by file."""
    groups: dict[Hashable, list[Brief]] = defaultdict(list)
    for brief in sorted(briefs, key=lambda brief: brief.state == "unchanged"):
        groups[brief.instructions.key, brief.own.snapshot if brief.state == "unchanged" else None].append(
            brief
        )
    room = int(tokens * CHARACTERS_IN_A_TOKEN * (1 - _ROOM_FOR_NEIGHBOURS))
    for group in groups.values():
        if group[0].state == "unchanged":
            yield from _packed([[brief] for brief in group], room, _UNCHANGED_UNITS)
        else:
            yield from _packed(_connected(group), room, _CHANGED_UNITS)


def _connected(briefs: Sequence[Brief]) -> list[list[Brief]]:
    """Units that use one another stay together, each next to those that it is linked with."""
    by_unit = {brief.own: brief for brief in briefs}
    links: dict[Brief, list[Brief]] = defaultdict(list)
    for brief in briefs:
        for other in filter(None, (by_unit.get(neighbour.unit) for neighbour in brief.neighbours)):
            links[brief].append(other)
            links[other].append(brief)
    parts: list[list[Brief]] = []
    seen: set[Brief] = set()
    for first in briefs:
        if first not in seen:
            parts.append(part := [first])
            seen.add(first)
            for brief in part:
                more = [other for other in dict.fromkeys(links[brief]) if other not in seen]
                part += more  # reflect: ignore[mutated-while-iterating]
                seen.update(more)
    return parts


def _packed(parts: Sequence[list[Brief]], room: int, most: int) -> Iterator[list[Brief]]:
    """A part is split only when it is too large by itself."""

    def fits(briefs: Sequence[Brief]) -> bool:
        return len(briefs) <= most and sum(brief.size for brief in briefs) <= room

    batch: list[Brief] = []
    for part in parts:
        for piece in [part] if fits(part) else [[brief] for brief in part]:
            if batch and not fits([*batch, *piece]):
                yield batch
                batch = []
            batch += piece
    if batch:
        yield batch
