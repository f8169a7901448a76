"""Finds the cause of a failing test. Where the change can explain it, the blame stays within the change."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from reflect_lsp.execution.reruns import FailedTest, rerun_failures
from reflect_lsp.execution.results import Place, TestReport, mentions
from reflect_lsp.execution.testbed import Overlay, RunScope, Suspect, Testbed, Tested
from reflect_lsp.text import Edit, Snapshot, Span, apply_edits
from reflect_lsp.text.spans import line_edits

_MOST_UNDONE = 5
Cause = tuple[list[Suspect], list[FailedTest]]
_Ranked = tuple[tuple[int, int], Suspect]


class Blame:
    """Ranks the places that may have made one test fail. Each list has the likeliest first."""

    def __init__(self, head: Testbed, scope: RunScope, failure: FailedTest) -> None:
        self._head, self._change, self._scope, self._failure = head, head.change, scope, failure
        self._files_used = failure.executed.files if failure.executed else None

    def guess(self) -> list[Suspect]:
        """Ranks without running anything."""
        return self._ranked(list(self._nearest_code()))

    async def diagnose(self, others: Sequence[FailedTest], tested: Tested) -> Cause:
        """Returns the suspects, and those of some other failures that have the same cause."""
        head, failure, changed = self._head, self._failure, self._in_the_change
        implicated = [suspect for suspect in changed if suspect.is_implicated]
        is_plain = len(changed) == len(implicated) == 1 and all(other.executed for other in others)
        for suspect in [] if is_plain else [suspect for suspect in changed if suspect.undoing][:_MOST_UNDONE]:
            undone = head.edited(suspect.undoing)
            if await self._passing(undone, [failure]):
                reason = f"{suspect.reason}; with that taken back, the test passes"
                cause = replace(suspect, reason=reason, is_proven=True)
                quick = [other for other in others if other.status != "hung" or failure.patience]
                return await head.narrow(failure, tested, cause), await self._passing(undone, quick)
        if implicated:
            top, *rest = self._ranked([])
            suspects = [*await head.narrow(failure, tested, top), *rest]
        else:
            is_open = failure.name and not (changed and failure.since == "change")
            suspects = self._ranked(await head.locate(failure, tested, self._scope) if is_open else [])
        suspects = self._with_tool_findings_first(list(dict.fromkeys(suspects)))
        return suspects, [other for other in others if suspects and self._explains(suspects[0], other)]

    async def _passing(self, version: Testbed, failures: Sequence[FailedTest]) -> list[FailedTest]:
        results = await rerun_failures(version, failures, self._failure.patience)
        return [failure for failure in failures if results[failure.suite].passes(failure.name)]

    def _ranked(self, located: Sequence[Suspect]) -> list[Suspect]:
        head, failure, changed = self._head, self._failure, self._in_the_change
        in_tests = on_the_stack(head, failure, in_tests=True)
        first = [suspect for suspect in changed if suspect.is_implicated]
        if failure.since == "change":
            # It passes as the base has it, so the edit of the test may be the cause.
            first += [suspect for suspect in in_tests if self._change.alters(suspect.snapshot)]
            first += [*self._in_changed_tests(), *changed]
        own = (s for s in in_tests if head.name_of(s.snapshot.path) in self._scope.targets)
        found = list(dict.fromkeys([*first, *located, *on_the_stack(head, failure), *changed, *own]))
        is_the_changes = failure.since == "change" or self._scope.job.only_new
        return found or list(self._nearest_code() if is_the_changes else ())

    def _with_tool_findings_first(self, suspects: list[Suspect]) -> list[Suspect]:
        """Where no edit has shown the cause, a suspect in which a tool sees a fault goes first."""
        faults = [fault for fault in self._scope.job.known if fault.at_least("major") and not fault.lead]
        for suspect in suspects if not any(each.is_proven for each in suspects) else ():
            for fault in faults:
                if fault.path == suspect.snapshot.path and fault.span.overlaps(suspect.span):
                    reason = f"{fault.critic} finds {fault.rule} here; {suspect.reason}"
                    return [replace(suspect, reason=reason), *(s for s in suspects if s != suspect)]
        return suspects

    def _explains(self, cause: Suspect, other: TestReport) -> bool:
        head, failure, name = self._head, self._failure, self._head.name_of(cause.snapshot.path)
        if other.executed and failure.executed:
            if (name, cause.unit.symbol) in failure.executed.functions:
                return (name, cause.unit.symbol) in other.executed.functions
            if not head.is_source(name):
                return name in (other.executed.files or ())
            if product_of(head, failure) & product_of(head, other) or failure.symptom == other.symptom:
                return True
        one, two = on_the_stack(head, failure)[:1], on_the_stack(head, other)[:1]
        if one or two:
            return one == two
        return failure.suite == other.suite and bool(failure.frames) and failure.frames[0] in other.frames[:1]

    @cached_property
    def _in_the_change(self) -> list[Suspect]:
        """A function that the test is known not to run is cleared, and so is a file that it does not read."""
        head, ranked = self._head, list[_Ranked]()
        for name in head.changed if self._failure.since != "before" else ():
            snapshot = head.snapshot(name)
            if snapshot is None or not head.is_source(name):
                ranked += self._in_other_file(name, snapshot)
            elif not head.is_test(name) and (name in (self._files_used or ()) or self._is_reached(name)):
                ranked += self._in_source(name, snapshot)
        return [suspect for _, suspect in sorted(ranked, key=lambda pair: pair[0])]

    def _in_source(self, name: str, snapshot: Snapshot) -> Iterator[_Ranked]:
        failure, own, ran = self._failure, self._change.of(snapshot), self._failure.executed
        edits, words = self._edits_back(snapshot), words_near(self._head, failure)

        def undoing(some: list[Edit]) -> Overlay:
            return {name: apply_edits(snapshot.data, some)} if some else {}

        stack = [line - 1 if path == name else -1 for path, line in failure.frames]
        for unit in own.units:
            rows = own.rows.intersection(snapshot.rows_of(unit))
            span = snapshot.first_head(rows.intersection(stack) or rows)
            if span is None:
                continue
            without = undoing([edit for edit in edits if any(map(edit.span.overlaps, unit.pieces))])
            suspect = Suspect(snapshot, span, "it was just changed, and the failing test runs it", without)
            if depths := [stack.index(row) for row in snapshot.rows_of(unit) if row in stack]:
                reason = "it was just changed, and the failure passes through it"
                yield (0, min(depths)), replace(suspect, reason=reason)
            elif ran and (name, unit.symbol) in ran.functions:
                yield (2, unit.name not in words), suspect
            elif unit.kind == "function" and failure.error and mentions(failure.message, unit.name):
                # A call with the wrong arguments never enters its function.
                yield (1, 0), replace(suspect, reason="it was just changed, and the failure names it")
            elif unit.kind != "function" or not (ran and ran.covers(name)):
                reason = "the change is here, in a file that the failing test loads"
                loaded = replace(suspect, reason=reason, is_implicated=False)
                yield (3 if unit.name in words else 4, unit.trivial), loaded
        for gone in own.deleted:
            is_missed = mentions(failure.message, gone.unit.name)
            how = "which the failure names" if is_missed else "from a file that the failing test loads"
            without = undoing([edit for edit in edits if gone.unit.text.splitlines()[0] in edit.text])
            reason = f"the change deletes `{gone.unit.symbol}`, {how}"
            site = Suspect(snapshot, self._change.site_of(gone, snapshot), reason, without, is_missed)
            yield (-1 if is_missed else 5, 0), site

    def _in_other_file(self, name: str, snapshot: Snapshot | None) -> Iterator[_Ranked]:
        """Blames data, a template or another language. A file that is gone, or has no text, shows at its user."""
        change, failure, path = self._change, self._failure, self._head.root / name
        assert change.base is not None
        is_gone, is_read = not change.head.exists(path), name in (self._files_used or ())
        if self._files_used is not None and not is_read and not is_gone:
            return
        is_implicated = is_read or mentions(failure.message, path.stem if is_gone else path.name)
        how = "which the failing test uses" if is_implicated else "which the failing test may use"
        undoing = {name: change.base.read(change.moves.get(path, path))}
        rank = (2 if is_implicated else 4, path.stem not in failure.suite)
        if snapshot:
            edits = self._edits_back(snapshot)
            first = snapshot.lines.line_of(edits[0].span.start) if edits else 0
            span = snapshot.first_head(range(first, len(snapshot.lines))) or snapshot.first_head(range(first))
            reason = f"it was just changed, in a file {how}"
            yield rank, Suspect(snapshot, span or Span(0, 0), reason, undoing, is_implicated)
        elif user := next(self._nearest_code(), None):
            reason = f"the change {'deletes' if is_gone else 'edits'} {name}, {how}"
            yield rank, Suspect(user.snapshot, user.span, reason, undoing, is_implicated)

    def _in_changed_tests(self) -> Iterator[Suspect]:
        """Blames the test's own file, its helpers and its tool's configuration."""
        for name in filter(self._head.is_test, self._head.changed):
            if self._is_reached(name) and (snapshot := self._head.snapshot(name)):
                own = self._change.of(snapshot)
                missed = (gone for gone in own.deleted if mentions(self._failure.message, gone.unit.name))
                sites = (self._change.site_of(gone, snapshot) for gone in missed)
                if span := snapshot.first_head(own.rows) or next(sites, None):
                    yield Suspect(snapshot, span, "the change is here, in the test or what sets it up")

    def _nearest_code(self) -> Iterator[Suspect]:
        """Where nothing tells a failure's cause, it shows in the product's code that it ran, or else in the test."""
        head, failure = self._head, self._failure
        yield from on_the_stack(head, failure)
        for name, symbol in sorted(product_of(head, failure)):
            if snapshot := head.snapshot(name):
                spans = (snapshot.stripped(unit.span) for unit in snapshot.units if unit.symbol == symbol)
                yield from (Suspect(snapshot, snapshot.head_at(s), "the failing test runs it") for s in spans)
        yield from on_the_stack(head, failure, in_tests=True)
        if (own := head.snapshot(failure.suite)) and (start := own.first_head(range(len(own.lines)))):
            yield Suspect(own, start, "the test fails in this file")

    def _is_reached(self, name: str) -> bool:
        return self._failure.suite in self._head.reaching([name])

    def _edits_back(self, snapshot: Snapshot) -> list[Edit]:
        """Line ends do not count: git may convert them between a commit and the work tree."""
        before, newline = self._change.before(snapshot.path), snapshot.newline.encode()
        return line_edits(snapshot.data, re.sub(rb"\r?\n", newline, before.data)) if before else []


def product_of(head: Testbed, report: TestReport) -> set[Place]:
    """Returns the functions that a test ran, apart from those of the tests."""
    return {p for p in report.executed.functions if not head.is_test(p[0])} if report.executed else set()


def on_the_stack(head: Testbed, failure: TestReport, in_tests: bool = False) -> list[Suspect]:
    found, reason = [], "the test fails here" if in_tests else "the error arises here"
    for name, line in failure.frames:
        snapshot = head.snapshot(name) if head.is_test(name) == in_tests else None
        if snapshot and line <= len(snapshot.lines) and (span := snapshot.first_head([line - 1])):
            found.append(Suspect(snapshot, span, reason))
    return found


def words_near(head: Testbed, failure: TestReport) -> set[str]:
    """Returns the words of a failure's message, and of its test up to the statement that failed."""
    frames = on_the_stack(head, failure, in_tests=True)
    code = (frame.snapshot.slice(Span(frame.unit.span.start, frame.span.end)) for frame in frames)
    return set(re.findall(r"[\w$]+", " ".join([failure.message, failure.name, *code])))
