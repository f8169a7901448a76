"""What the run of a model's test says of the flagged code and of the change."""

import re

from reflect_lsp.execution.dating import Dated
from reflect_lsp.execution.results import Frame, TestReport
from reflect_lsp.execution.suspects import changed_names, is_named
from reflect_lsp.execution.testbed import Testbed
from reflect_lsp.findings import Finding
from reflect_lsp.repo.change import Change
from reflect_lsp.text.spans import cover

_WRONG_ARGUMENTS = ("TypeError", "AttributeError")
_WORD = re.compile(r"[A-Za-z_][\w$-]{2,}")


class Inference:
    def __init__(self, change: Change, head: Testbed, claim: Finding, test_file: str) -> None:
        self._change, self._head, self._claim, self._test_file = change, head, claim, test_file
        self._name = head.name_of(claim.path)
        self.unit = claim.snapshot.unit_at(claim.span.start)

    def ran_flagged_function(self, report: TestReport) -> bool | None:
        """None where that cannot be told, or the flagged code is in no function."""
        ran = report.executed
        if self.unit.kind != "function" or ran is None or not self._head.is_source(self._name):
            return None
        if (self._name, self.unit.symbol) in ran.functions:
            return True
        return False if ran.covers(self._name) else None

    def ran_flagged_lines(self, report: TestReport) -> bool:
        """For a claim about a function's head, all of it is flagged."""
        if not (report.executed and self.ran_flagged_function(report)):
            return False
        snapshot, span = self._claim.snapshot, self._claim.span
        body = (s.head for s in snapshot.syntax.statements_in(self.unit.span) if s.kind != "definition")
        is_in_body = any(head.start < span.end for head in body)
        return not is_in_body or self._is_flagged([*report.executed.lines, *report.frames])

    def uses_flagged_file(self, report: TestReport) -> bool | None:
        """None where that cannot be told."""
        if any(name == self._name for name, _ in report.frames):
            return True
        files = report.executed.files if report.executed else None
        return None if files is None else self._name in files

    def is_assertion(self, failure: TestReport) -> bool:
        """A plain error that a test throws itself is its way to assert."""
        return failure.status == "failed" and failure.error in ("", "Error") and not self._frames(failure)

    def meets_the_change(self, failure: TestReport, dated: Dated) -> bool:
        """False for a test that tells the versions apart without using what changed."""
        if self._head.traces == "never":
            return True
        head, change, ran = self._head, self._change, failure.executed
        earlier = dated.then.executed.functions if dated.then and dated.then.executed else frozenset()
        for name in changed_names(change, head):
            snapshot = head.snapshot(name) if head.is_source(name) else None
            is_used = ran is None or ran.files is None or name in ran.files
            if snapshot is None:
                if is_used or not change.head.exists(head.root / name):
                    return True
                continue
            own = change.of(snapshot)
            for unit in (*own.units, *(gone.unit for gone in own.deleted)):
                place, is_seen = (name, unit.symbol), ran is not None and ran.covers(name)
                if unit.kind != "function":
                    meets = is_used and not unit.trivial
                else:
                    # A call with arguments that are no longer taken does not get as far as the body.
                    is_refused = not self.is_assertion(failure) and is_named(unit.name, failure.message)
                    meets = (
                        not is_seen or is_refused or place in earlier or bool(ran and place in ran.functions)
                    )
                if meets or any(path == name for path, _ in failure.frames):
                    return True
        return False

    def doubt(self, failure: TestReport) -> str:
        """Why a failure does not show the claim, unless the base settles it."""
        frames, claim = self._frames(failure), self._claim
        if failure.status == "unloadable":
            return failure.sentence("it")
        is_assertion = self.is_assertion(failure)
        if failure.status == "failed" and not is_assertion and not frames:
            return f"it fails in its own lines: {failure.detail}"
        ran = self.ran_flagged_function(failure)
        # In changed code, the fault may be that the flagged statement is skipped.
        may_skip = is_assertion and self._change.base and self.unit in self._change.of(claim.snapshot).units
        is_missed = ran is False or (ran and not may_skip and not self.ran_flagged_lines(failure))
        if is_missed or self.uses_flagged_file(failure) is False:
            return "it fails without running the flagged code"
        is_foretold = (
            failure.error != "Error"
            and failure.error.lower() in f"{claim.message} {claim.suggestion}".lower()
        )
        if failure.doubt or failure.status == "hung" or is_assertion or is_foretold:
            return failure.doubt
        if failure.is_deliberate:
            return f"the code rejects its input on purpose, with {failure.detail}"
        # Arguments of the wrong type break any code, so such an error has to be at the flagged place.
        if failure.error in _WRONG_ARGUMENTS and not self._is_flagged(frames):
            return f"it throws {failure.error} elsewhere, which is not what was claimed"
        return ""

    def is_new_code(self, dated: Dated) -> bool:
        """True when the base lacks the flagged code, or fails for want of something that the change adds."""
        change, snapshot = self._change, self._claim.snapshot
        units = change.of(snapshot).units
        if dated.then is None or change.before(snapshot.path) is None:
            return True
        if self.unit in units and units[self.unit] is None:
            return True
        missed = (
            set(_WORD.findall(dated.then.message))
            if dated.then.status != "failed" or dated.then.error
            else set()
        )
        for name in changed_names(change, self._head):
            now, before = self._head.snapshot(name), change.before(self._head.root / name)
            words = set(_WORD.findall(f"{name} {now.text}")) if now else set()
            if missed & (words - set(_WORD.findall(f"{name} {before.text}" if before else ""))):
                return True
        return False

    def _frames(self, failure: TestReport) -> list[Frame]:
        """Those outside the test and its fixtures. The claim itself may be about one."""
        is_test = self._head.is_test
        return [
            f for f in failure.frames if f[0] == self._name or not (f[0] == self._test_file or is_test(f[0]))
        ]

    def _is_flagged(self, lines: list[Frame]) -> bool:
        snapshot, span = self._claim.snapshot, self._claim.span
        rows = snapshot.lines.covered(cover([span, snapshot.head_at(span)]))
        return any(name == self._name and line - 1 in rows for name, line in lines)
