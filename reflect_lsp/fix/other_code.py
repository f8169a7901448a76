"""The code that a reviser sees beside the finding's own: what the critic saw, and the unit's neighbours."""

from collections import defaultdict
from dataclasses import dataclass

from reflect_lsp.findings import SYNTAX_ERROR, Finding
from reflect_lsp.review.context import Context
from reflect_lsp.review.graph import CodeGraph
from reflect_lsp.review.neighbours import Subject, excerpt, neighbours_of
from reflect_lsp.review.sources import Sources
from reflect_lsp.text.snapshot import FileUnit, Snapshot
from reflect_lsp.text.spans import Span

_FOR_NEIGHBOURS, _IN_ALL = 3000, 8000
"""Characters."""


@dataclass(frozen=True)
class Shown:
    """Some lines of one file."""

    snapshot: Snapshot
    name: str
    rows: tuple[int, ...]

    @property
    def code(self) -> list[str]:
        return list(map(self.snapshot.lines.text, self.rows))

    @property
    def runs(self) -> list[Span]:
        """The stretches in which nothing but blank lines is left out."""
        lines, found = self.snapshot.lines, list[Span]()
        for span in map(lines.span, self.rows):
            if found and not self.snapshot.slice(Span(found[-1].end, span.start)).strip():
                found[-1] = Span(found[-1].start, span.end)
            else:
                found.append(span)
        return found


async def other_code(context: Context, finding: Finding) -> list[Shown]:
    """It may hold other units of the finding's file. It holds no tests, and nothing that is withheld."""
    snapshot = finding.snapshot
    if not context.settings.send_other_files or snapshot.path is None or finding.rule == SYNTAX_ERROR:
        return []
    context = context.with_buffers([snapshot])
    own = FileUnit(snapshot, snapshot.unit_at(finding.span.start))
    graph, subject = CodeGraph(Sources(context)), Subject(own, snapshot.lines.covered(finding.span))
    near = {n.unit: n.rows for n in await neighbours_of(graph, [subject], _FOR_NEIGHBOURS)}
    seen = [now for one in finding.read for now in _now(context, one)]
    units = [one for one in dict.fromkeys([*near, *seen]) if one != own and not context.is_test(one.snapshot)]
    withheld = await context.withheld([one.snapshot for one in units])
    rows: dict[Snapshot, set[int]] = defaultdict(set)
    room = _IN_ALL
    for one in (one for one in units if one.snapshot not in withheld):
        some = near.get(one) or excerpt(one)
        size = sum(len(one.snapshot.lines.text(row)) + 1 for row in some)
        if 0 < size <= room:
            rows[one.snapshot].update(some)
            room -= size
    return [Shown(file, context.name_of(file) or "", tuple(sorted(some))) for file, some in rows.items()]


def _now(context: Context, one: FileUnit) -> list[FileUnit]:
    """An earlier fix, or typing, may have changed its file since the critic saw it."""
    snapshot = context.head.find(one.snapshot.path) if one.snapshot.path else None
    if snapshot is None:
        return []
    namesakes = [FileUnit(snapshot, unit) for unit in snapshot.units if unit.symbol == one.unit.symbol]
    return [now for now in namesakes if now.unit.text == one.unit.text] or namesakes[:2]
