"""The places that may have made a test fail, the likeliest first."""

import re
from collections.abc import Iterator
from dataclasses import replace

from reflect_lsp.execution.results import Executed, Place, TestReport
from reflect_lsp.execution.testbed import Overlay, Suspect, Testbed
from reflect_lsp.repo.change import Change
from reflect_lsp.text.diffing import line_edits
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span, apply_edits

_Ranked = tuple[tuple[int, int], Suspect]


def changed_names(change: Change, head: Testbed) -> list[str]:
    """Each file that differs from the base, or that is gone."""

    def differs(name: str) -> bool:
        snapshot = head.snapshot(name)
        return snapshot is None or change.alters(snapshot)

    names = map(head.name_of, dict.fromkeys([*sorted(change.moves), *change.gone])) if change.base else ()
    return [name for name in names if name and differs(name)]


def is_named(name: str, text: str) -> bool:
    return re.search(rf"(?<![\w$]){re.escape(name)}(?![\w$])", text) is not None


def product_of(head: Testbed, report: TestReport) -> set[Place]:
    """The functions that a test ran, apart from those of the tests."""
    return {place for place in (report.executed or Executed()).functions if not head.is_test(place[0])}


def in_the_change(change: Change, head: Testbed, failure: TestReport) -> list[Suspect]:
    """A function that the test is known not to run is cleared, and so is a file that it does not read."""
    ranked: list[_Ranked] = []
    used = failure.executed.files if failure.executed else None
    for name in changed_names(change, head):
        snapshot = head.snapshot(name)
        if snapshot is None or not head.is_source(name):
            ranked += _in_other_file(change, head, failure, name)
        elif not head.is_test(name) and (name in (used or ()) or failure.suite in head.reaching([name])):
            ranked += _in_source(change, head, failure, snapshot)
    return [suspect for _, suspect in sorted(ranked, key=lambda pair: pair[0])]


def _in_source(change: Change, head: Testbed, failure: TestReport, snapshot: Snapshot) -> Iterator[_Ranked]:
    name, own, ran = head.name_of(snapshot.path), change.of(snapshot), failure.executed
    edits, words = _edits_back(change, snapshot), words_near(head, failure)

    def without(some: list[Edit]) -> Overlay:
        return {name: apply_edits(snapshot.data, some)} if some else {}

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
        undoing = without([edit for edit in edits if any(map(edit.span.overlaps, unit.pieces))])
        suspect = Suspect(snapshot, span, "it was just changed, and the failing test runs it", undoing)
        if depths:
            reason = "it was just changed, and the failure passes through it"
            yield (0, min(depths.values())), replace(suspect, reason=reason)
        elif ran and (name, unit.symbol) in ran.functions:
            yield (2, unit.name not in words), suspect
        elif unit.kind == "function" and failure.error and is_named(unit.name, failure.message):
            # A call with the wrong arguments never enters its function.
            yield (1, 0), replace(suspect, reason="it was just changed, and the failure names it")
        elif unit.kind != "function" or not (ran and ran.covers(name)):
            reason = "the change is here, in a file that the failing test loads"
            loaded = replace(suspect, reason=reason, is_implicated=False)
            yield (3 if unit.name in words else 4, unit.trivial), loaded
    for gone in own.deleted:
        is_missed = is_named(gone.unit.name, failure.message)
        how = "which the failure names" if is_missed else "from a file that the failing test loads"
        undoing = without([edit for edit in edits if gone.unit.text.splitlines()[0] in edit.text])
        reason = f"the change deletes `{gone.unit.symbol}`, {how}"
        site = Suspect(snapshot, change.site_of(gone, snapshot), reason, undoing, is_missed)
        yield (-1 if is_missed else 5, 0), site


def _in_other_file(change: Change, head: Testbed, failure: TestReport, name: str) -> Iterator[_Ranked]:
    """For data, a template or another language. One that is gone, or has no text, shows at the code that uses it."""
    assert change.base is not None
    path, snapshot = head.root / name, head.snapshot(name)
    used = failure.executed.files if failure.executed else None
    is_gone, is_read = not change.head.exists(path), name in (used or ())
    if used is not None and not is_read and not is_gone:
        return
    is_implicated = is_read or is_named(path.stem if is_gone else path.name, failure.message)
    how = "which the failing test uses" if is_implicated else "which the failing test may use"
    undoing = {name: change.base.read(change.moves.get(path, path))}
    rank = (2 if is_implicated else 4, path.stem not in failure.suite)
    if snapshot:
        edits = _edits_back(change, snapshot)
        first = snapshot.lines.line_of(edits[0].span.start) if edits else 0
        span = snapshot.first_head(range(first, len(snapshot.lines))) or snapshot.first_head(range(first))
        reason = f"it was just changed, in a file {how}"
        yield rank, Suspect(snapshot, span or Span(0, 0), reason, undoing, is_implicated)
    elif user := next(nearest_code(head, failure), None):
        reason = f"the change {'deletes' if is_gone else 'edits'} {name}, {how}"
        yield rank, Suspect(user.snapshot, user.span, reason, undoing, is_implicated)


def in_changed_support(change: Change, head: Testbed, failure: TestReport) -> Iterator[Suspect]:
    """The test's own file, its helpers and its tool's configuration."""
    for name in filter(head.is_test, changed_names(change, head)):
        snapshot = head.snapshot(name) if failure.suite in head.reaching([name]) else None
        if snapshot and (span := snapshot.first_head(change.of(snapshot).rows)):
            yield Suspect(snapshot, span, "the change is here, in the test or what sets it up")


def on_the_stack(head: Testbed, failure: TestReport, in_tests: bool) -> Iterator[Suspect]:
    for name, line in failure.frames:
        snapshot = head.snapshot(name) if head.is_test(name) == in_tests else None
        if snapshot and line <= len(snapshot.lines) and (span := snapshot.first_head([line - 1])):
            yield Suspect(snapshot, span, "the test fails here" if in_tests else "the error arises here")


def nearest_code(head: Testbed, failure: TestReport) -> Iterator[Suspect]:
    """Where a failure shows when nothing tells its cause: the product's code that it ran, or else the test."""
    yield from on_the_stack(head, failure, in_tests=False)
    for name, symbol in sorted(product_of(head, failure)):
        snapshot = head.snapshot(name)
        for unit in snapshot.units if snapshot else ():
            if snapshot and unit.symbol == symbol:
                span = snapshot.head_at(snapshot.stripped(unit.span))
                yield Suspect(snapshot, span, "the failing test runs it")
    yield from on_the_stack(head, failure, in_tests=True)
    if (own := head.snapshot(failure.suite)) and (start := own.first_head(range(len(own.lines)))):
        yield Suspect(own, start, "the test fails in this file")


def words_near(head: Testbed, failure: TestReport) -> set[str]:
    """Those of the message, and of the test up to the line at which it failed."""
    texts = [failure.message, failure.name]
    for name, line in failure.frames:
        snapshot = head.snapshot(name) if head.is_test(name) else None
        if snapshot and line <= len(snapshot.lines):
            end = snapshot.lines.span(line - 1).end
            texts.append(snapshot.slice(Span(snapshot.unit_at(end).span.start, end)))
    return set(re.findall(r"[\w$]+", " ".join(texts)))


def _edits_back(change: Change, snapshot: Snapshot) -> list[Edit]:
    """Line ends do not count: git may convert them between a commit and the work tree."""
    before = change.before(snapshot.path)
    newline = snapshot.newline.encode()
    return line_edits(snapshot.data, re.sub(rb"\r?\n", newline, before.data)) if before else []
