"""The places that may have made a test fail, the likeliest first."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from reflect_lsp.languages.running.probes import Block
from reflect_lsp.languages.running.results import Outcome
from reflect_lsp.languages.running.version import Version
from reflect_lsp.repo.change import Change
from reflect_lsp.text.diffing import line_edits
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span
from reflect_lsp.text.units import Unit


@dataclass(frozen=True)
class Suspect:
    snapshot: Snapshot
    span: Span
    reason: str = field(compare=False)
    undoing: tuple[Edit, ...] = field(default=(), compare=False)
    """For a piece of the change, the edits that take it back."""
    is_implicated: bool = field(default=True, compare=False)
    """False where the test only loads its file."""

    @property
    def unit(self) -> Unit:
        return self.snapshot.unit_at(self.span.start)


def changed_files(change: Change, head: Version, suite: str) -> list[str]:
    """Those of the product that a suite may run."""
    root, layout = head.sources.root, head.layout
    moved = {head.sources.name_of(path) for path in change.moves}
    names = (
        n for n in layout.files_of(suite) if n in moved and layout.is_source(n) and not layout.is_test(n)
    )
    return [name for name in names if (found := change.head.find(root / name)) and change.alters(found)]


def in_the_change(
    change: Change, head: Version, failure: Outcome, ran: Sequence[Block] | None
) -> list[Suspect]:
    """`ran` is None when we could not see what the test runs. A function that it does not run is cleared."""
    ranked: list[tuple[tuple[int, int], Suspect]] = []
    entered = {(block.snapshot, block.unit) for block in ran or ()}
    words = _words_near(head, failure)
    for name in changed_files(change, head, failure.suite):
        snapshot = change.head.snapshot(head.sources.root / name)
        own, undoing = change.of(snapshot), _undoing(change, snapshot)
        for unit in own.units:
            rows = own.rows.intersection(snapshot.rows_of(unit))
            depths = {
                line - 1: depth
                for depth, (path, line) in reversed(list(enumerate(failure.frames)))
                if path == name and line - 1 in snapshot.rows_of(unit)
            }
            span = snapshot.first_head(rows.intersection(depths) or rows)
            if span is None:
                continue
            edits = tuple(edit for edit in undoing if any(map(edit.span.overlaps, unit.pieces)))
            suspect = Suspect(snapshot, span, "it was just changed, and the failing test runs it", edits)
            if depths:
                reason = "it was just changed, and the failure passes through it"
                ranked.append(((0, min(depths.values())), replace(suspect, reason=reason)))
            elif (snapshot, unit) in entered:
                ranked.append(((2, unit.name not in words), suspect))
            elif unit.kind != "function" or ran is None:
                reason = "the change is here, in a file that the failing test loads"
                loaded = replace(suspect, reason=reason, is_implicated=False)
                ranked.append(((3 if unit.name in words else 4, unit.trivial), loaded))
        for gone in own.deleted:
            is_named = re.search(rf"\b{re.escape(gone.unit.name)}\b", failure.message) is not None
            how = "which the failure names" if is_named else "from a file that the failing test loads"
            edits = tuple(edit for edit in undoing if gone.unit.text.splitlines()[0] in edit.text)
            reason = f"the change deletes `{gone.unit.symbol}`, {how}"
            site = Suspect(snapshot, change.site_of(gone, snapshot), reason, edits, is_named)
            ranked.append(((-1 if is_named else 5, 0), site))
    return [suspect for _, suspect in sorted(ranked, key=lambda pair: pair[0])]


def in_changed_support(change: Change, head: Version, failure: Outcome) -> Iterator[Suspect]:
    """The test's own file, its helpers and its tool's configuration."""
    for name in filter(head.layout.is_test, head.layout.files_of(failure.suite)):
        snapshot = head.sources.snapshot(name) if head.sources.root / name in change.moves else None
        if snapshot and (span := snapshot.first_head(change.of(snapshot).rows)):
            yield Suspect(snapshot, span, "the change is here, in the test or what sets it up")


def on_the_stack(head: Version, failure: Outcome, in_tests: bool) -> Iterator[Suspect]:
    for name, line in failure.frames:
        snapshot = head.sources.snapshot(name) if head.layout.is_test(name) == in_tests else None
        if snapshot and line <= len(snapshot.lines) and (span := snapshot.first_head([line - 1])):
            yield Suspect(snapshot, span, "the test fails here" if in_tests else "the error arises here")


def by_coverage(
    head: Version, failure: Outcome, ran: Sequence[Block], passing: Collection[Block]
) -> list[Suspect]:
    """For a wrong result in code that did not change: the last block that no passing test enters goes first."""
    words = _words_near(head, failure)
    alone = [block for block in reversed(ran) if passing and block not in passing]
    found: dict[tuple[Snapshot, Unit], Suspect] = {}
    for block in (*alone, *sorted(ran, key=lambda block: block.unit.name not in words)):
        reason = "the failing test runs it" + (", and no passing test does" if block in alone else "")
        span = block.snapshot.head_at(Span(block.span.start, block.span.start + 1))
        if block in alone:
            span = block.snapshot.first_head(block.snapshot.lines.covered(block.span)[1:-1]) or span
        found.setdefault((block.snapshot, block.unit), Suspect(block.snapshot, span, reason))
    suspects = list(found.values())
    if suspects[1:]:
        doubt = f"it is a guess among the {len(suspects)} functions that the test runs"
        suspects[0] = replace(suspects[0], reason=f"{suspects[0].reason}; {doubt}")
    return suspects


def _words_near(head: Version, failure: Outcome) -> set[str]:
    """Those of the message, and of the test up to the line at which it failed."""
    texts = [failure.message, failure.name]
    for name, line in failure.frames:
        snapshot = head.sources.snapshot(name) if head.layout.is_test(name) else None
        if snapshot and line <= len(snapshot.lines):
            end = snapshot.lines.span(line - 1).end
            texts.append(snapshot.slice(Span(snapshot.unit_at(end).span.start, end)))
    return set(re.findall(r"[\w$]+", " ".join(texts)))


def _undoing(change: Change, snapshot: Snapshot) -> list[Edit]:
    """Line ends do not count: git may convert them between a commit and the work tree."""
    before = change.before(snapshot.path)
    newline = snapshot.newline.encode()
    return line_edits(snapshot.data, re.sub(rb"\r?\n", newline, before.data)) if before else []
