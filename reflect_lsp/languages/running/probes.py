"""Finding out which code a test runs, with a copy in which each block says when it is first entered.

That changes the code, so no verdict rests on such a run alone.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from reflect_lsp.languages.running.results import Result
from reflect_lsp.languages.running.version import Version
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import Unit


@dataclass(frozen=True)
class Block:
    snapshot: Snapshot
    unit: Unit
    span: Span


class Probes:
    def __init__(self, version: Version, names: Iterable[str]) -> None:
        self.laid: dict[str, bytes] = {}
        self._blocks: list[Block] = []
        for name in names:
            snapshot = version.sources.snapshot(name) if version.layout.is_source(name) else None
            if snapshot is None or snapshot.syntax.has_error():
                continue
            spans = sorted({found["block"] for found in snapshot.syntax.matches(version.adapter.blocks)})
            blocks = [Block(snapshot, snapshot.unit_at(span.start), span) for span in spans]
            blocks = [block for block in blocks if block.unit.kind == "function"]
            if numbered := {number: block.span for number, block in enumerate(blocks, len(self._blocks))}:
                self.laid[name] = version.adapter.probed(snapshot, numbered)
                self._blocks += blocks

    def entered(self, *results: Result) -> list[Block]:
        numbers = dict.fromkeys(number for result in results for number in result.entered)
        return [self._blocks[number] for number in numbers if number < len(self._blocks)]

    def watches(self, snapshot: Snapshot, unit: Unit) -> bool:
        return any(block.snapshot is snapshot and block.unit == unit for block in self._blocks)
