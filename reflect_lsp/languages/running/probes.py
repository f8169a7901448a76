"""Finding out which code a test runs, with a copy in which each block says when it is first entered."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from reflect_lsp.execution.results import Executed, SuiteResult
from reflect_lsp.execution.testbed import Suspect
from reflect_lsp.languages.running.layout import Layout
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import Unit


@dataclass(frozen=True)
class Block:
    name: str
    snapshot: Snapshot
    unit: Unit
    span: Span

    @property
    def rows(self) -> range:
        return self.snapshot.lines.covered(self.span)


class Probes:
    def __init__(self, layout: Layout, names: Iterable[str]) -> None:
        self.laid: dict[str, bytes] = {}
        self._blocks: list[Block] = []
        for name in names if layout.blocks else ():
            snapshot = layout.snapshot(name) if layout.is_source(name) else None
            if snapshot is None or snapshot.syntax.has_error():
                continue
            spans = sorted({found["block"] for found in snapshot.syntax.matches(layout.blocks)})
            blocks = [Block(name, snapshot, snapshot.unit_at(span.start), span) for span in spans]
            blocks = [block for block in blocks if block.unit.kind == "function"]
            if numbered := {number: block.span for number, block in enumerate(blocks, len(self._blocks))}:
                self.laid[name] = layout.with_probes(snapshot, numbered)
                self._blocks += blocks

    def entered(self, *results: SuiteResult) -> list[Block]:
        numbers = dict.fromkeys(number for result in results for number in result.entered)
        return [self._blocks[number] for number in numbers if number < len(self._blocks)]

    def traced(self, result: SuiteResult) -> SuiteResult:
        """Each report gets all that the suite executed. A line counts when its innermost block was entered."""
        if not self.laid:
            return result
        entered, lines = set(self.entered(result)), set[tuple[str, int]]()
        for block in self._blocks:
            if block in entered:
                lines |= {(block.name, row + 1) for row in block.rows}
            else:
                lines -= {(block.name, row + 1) for row in block.rows[1:-1]}
        functions = frozenset((block.name, block.unit.symbol) for block in entered)
        executed = Executed(functions, frozenset(lines), watched=frozenset(self.laid))
        return replace(result, reports=tuple(replace(r, executed=executed) for r in result.reports))


def by_coverage(ran: Sequence[Block], passing: Collection[Block], words: Collection[str]) -> list[Suspect]:
    """The last block that no passing test enters goes first, and then a function whose name is among `words`."""
    alone = [block for block in reversed(ran) if passing and block not in passing]
    found: dict[tuple[Snapshot, Unit], Suspect] = {}
    for block in (*alone, *sorted(ran, key=lambda block: block.unit.name not in words)):
        reason = "the failing test runs it" + (", and no passing test does" if block in alone else "")
        span = block.snapshot.head_at(Span(block.span.start, block.span.start + 1))
        if block in alone:
            span = block.snapshot.first_head(block.rows[1:-1]) or span
        found.setdefault((block.snapshot, block.unit), Suspect(block.snapshot, span, reason))
    suspects = list(found.values())
    if suspects[1:]:
        doubt = f"it is a guess among the {len(suspects)} functions that the test runs"
        suspects[0] = replace(suspects[0], reason=f"{suspects[0].reason}; {doubt}")
    return suspects
