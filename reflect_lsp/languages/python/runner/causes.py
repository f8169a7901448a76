"""Where the change touches what a newly failing example depends on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.sources import Place
from reflect_lsp.repo.change import Change
from reflect_lsp.text.snapshot import FileUnit, Snapshot
from reflect_lsp.text.spans import Span


@dataclass(frozen=True)
class Cause:
    snapshot: Snapshot
    span: Span
    reason: str
    was_run: bool = False
    """It is a changed function that the example ran."""


def changed_cause(
    change: Change, context: RunContext, source: str, reach: frozenset[Place], reach_then: frozenset[Place]
) -> Cause | None:
    """A changed function that it runs, else one that it ran and that is gone, else a module that it loads."""
    tests = context.tests
    files = {path: s for path, s in _changed_files(change, context) if not tests.is_test_code(path)}
    for path, snapshot in files.items():
        for unit in change.of(snapshot).units:
            if unit.kind == "function" and (path, unit.symbol) in reach:
                rows = change.of(snapshot).rows.intersection(snapshot.rows_of(unit))
                return Cause(
                    snapshot, snapshot.first_head(rows) or unit.span, "it was just changed", was_run=True
                )
    loaded = {
        path: snapshot for path, snapshot in files.items() if path == source or source in tests.related(path)
    }
    deleted = [(path, gone) for path, snapshot in loaded.items() for gone in change.of(snapshot).deleted]
    for path, gone in deleted:
        if (path, gone.unit.symbol) in reach_then:
            return _deletion(change, loaded[path], gone, "which the example ran")
    for snapshot in loaded.values():
        own = change.of(snapshot)
        outer = {row for unit in own.units if unit.kind != "function" for row in snapshot.rows_of(unit)}
        if span := snapshot.first_head(own.rows & outer):
            return Cause(snapshot, span, "the change is here, in a module that the example loads")
    for path, gone in deleted:
        return _deletion(change, loaded[path], gone, "from a module that the example loads")
    return None


def nearest_user(
    context: RunContext, frames: Iterable[tuple[str, int]], reach: frozenset[Place]
) -> Cause | None:
    """For a change to a file that is gone, or that is no code: the product's code that the example last ran."""
    sources, is_test = context.sources, context.tests.is_test_code
    places = [(snapshot, path, line) for path, line in frames if (snapshot := sources.snapshot(path))][::-1]
    reason = "the cause is in what this uses"
    for snapshot, path, line in places:
        if not is_test(path) and (span := snapshot.first_head([line - 1])):
            return Cause(snapshot, span, reason)
    for path, symbol in sorted(reach):
        own = None if is_test(path) else sources.snapshot(path)
        for unit in own.units if own else ():
            if own and unit.symbol == symbol:
                return Cause(own, own.head_at(own.stripped(unit.span)), reason)
    for snapshot, _, line in places:
        if span := snapshot.first_head([line - 1]):
            return Cause(snapshot, span, reason)
    return None


def _changed_files(change: Change, context: RunContext) -> Iterator[tuple[str, Snapshot]]:
    root = context.sources.root
    for path in sorted(path for path in change.moves if path.is_relative_to(root)):
        name = path.relative_to(root).as_posix()
        if snapshot := context.sources.snapshot(name):
            yield name, snapshot


def _deletion(change: Change, snapshot: Snapshot, gone: FileUnit, how: str) -> Cause:
    return Cause(snapshot, change.site_of(gone, snapshot), f"the change deletes `{gone.unit.symbol}`, {how}")
