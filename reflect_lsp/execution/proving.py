"""Judges a model's test for a claim, on both versions. A witness is the body of such a test."""

import asyncio
import re
from collections.abc import Awaitable
from dataclasses import dataclass, replace
from pathlib import Path

from reflect_lsp.execution.proof_files import NEVER_HOLDS, ProofAttempt, ProofOutcome, mocks, reads_as_text
from reflect_lsp.execution.reruns import AT_THE_BASE, FailedTest, compare, confirmed
from reflect_lsp.execution.results import Author, Frame, RunRequest, SuiteResult, TestReport, mentions
from reflect_lsp.execution.testbed import RunScope, Testbed
from reflect_lsp.findings import Evidence, Finding, ProofFile
from reflect_lsp.jobs import Job, Target
from reflect_lsp.text import cover
from reflect_lsp.text.anchoring import unfenced

_LONGEST_OUTPUT = 1500
_KINDS = ("witness", "before", "proof", "expectation")
_ONLY_THE_MODEL = (
    "only the model says what the result should be: no crash, test, docstring or earlier version agrees"
)
_GRANT = "a model's test gets granted ports and variables only with `proof-grants`"
_WRONG_ARGUMENTS = ("TypeError", "AttributeError")
_WORD = re.compile(r"[A-Za-z_][\w$-]{2,}")
_Judged = tuple[str, FailedTest]
_MOST_JUDGED = 5
_MOST_SECONDERS = 3
_MOST_TOLD = 12
_SHARE_OF_TESTS = 0.9
"""The project's tests may take this share of the time that is left to confirm a proof."""


@dataclass(frozen=True)
class ProofCode:
    """Holds a model's code. A prover's should fail while a fault is there, and a reader's only prints."""

    source: str
    path: Path | None = None
    """A test file has one, and a witness has none."""
    subject: str = "the witness"
    author: Author = "prover"

    @classmethod
    def of(cls, claim: Finding, test: ProofFile | None, root: Path) -> "ProofCode":
        return cls(test.source, root / test.path, "the test") if test else cls(witness_of(claim))

    def added_to(self, version: Testbed) -> Testbed:
        return version.edited({version.name_of(self.path): self.source.encode()})

    async def run(
        self, version: Testbed, name: str, attempt: int = 1, watch: tuple[str, ...] = ()
    ) -> SuiteResult:
        """`name` is that of the flagged file in that version."""
        request = RunRequest((), {}, attempt, watch, author=self.author)
        if self.path is None:
            return await version.script(name, self.source, request)
        version = self.added_to(version)
        own = version.request_for(version.name_of(self.path))
        results = await version.run(replace(request, suites=own.suites, only=own.only))
        return next(iter(results.values()), SuiteResult())

    async def run_at_base(self, head: Testbed, name: str) -> SuiteResult | None:
        """`name` is that of the flagged file at the head. The base may lack the file."""
        base, before = await head.base(), head.change.before(head.root / name)
        return await self.run(base, base.name_of(before.path) if before else "") if base else None


def witness_of(finding: Finding) -> str:
    """Returns the witness of a model's claim, or an empty text."""
    return unfenced(finding.witness or "").strip() if finding.method == "opinion" else ""


class ProofJudge:
    """Judges one test for one claim. Its methods raise RunError and NotCachedError."""

    def __init__(self, head: Testbed, claim: Finding, code: ProofCode, seconds_left: float) -> None:
        self._head, self._change, self._claim, self._code = head, head.change, claim, code
        self._name, self._unit = self._head.name_of(claim.path), claim.snapshot.unit_at(claim.span.start)
        self._test_file = self._head.name_of(code.path) if code.path else ""
        self._tests_end = asyncio.get_running_loop().time() + _SHARE_OF_TESTS * seconds_left

    async def attempt(self) -> ProofAttempt:
        head, claim, code = self._head, self._claim, self._code
        watch = tuple(dict.fromkeys([self._name, *head.changed]))
        now = await code.run(head, self._name, 1, watch if head.traces == "always" else ())
        account = f"Now:\n{_summary(now)}"
        if now.worst is None:
            reason = "the project's test runner collected no test from it, or skipped all"
            return unproved(claim, ProofOutcome.PROVES_NOTHING, reason, account)
        if not now.failures and now.is_blocked:
            return self._hindered(now.worst.message, account)
        is_traced = head.traces != "on-request"
        rewatch = () if is_traced else watch
        again = now if is_traced and not now.failures else await code.run(head, self._name, 2, rewatch)
        if not now.failures:
            if any(map(self._ran_flagged_lines, again.reports)) and not again.failures:
                return unproved(claim, ProofOutcome.REFUTED, "passes, and runs the flagged lines", account)
            reason = "it passes, but was not seen to run the flagged lines"
            return unproved(claim, ProofOutcome.PASSED, reason, account)
        then = await code.run_at_base(head, self._name)
        account += f"\n\nAt the base:\n{_summary(then)}" if then else ""
        judged = [self._judged(failure, again, then) for failure in now.failures[:_MOST_JUDGED]]
        flaw, failure = min(judged, key=lambda each: (bool(each[0]), each[1].since != "change"))
        if flaw and flaw == failure.doubt:
            return self._hindered(flaw, account)
        if flaw:
            return unproved(claim, ProofOutcome.PROVES_NOTHING, flaw, account)
        if not self._test_file and await self._in_time(head.contradicts(claim, code.source)):
            reason = "expects a result with which a passing test of the project fails"
            return unproved(claim, ProofOutcome.REFUTED, reason, account)
        return ProofAttempt(ProofOutcome.REPRODUCED, await self._reproduced(failure), account)

    def _hindered(self, reason: str, account: str) -> ProofAttempt:
        reason = reason if self._head.settings.proof_grants else f"{reason}; {_GRANT}"
        return unproved(self._claim, ProofOutcome.CANNOT_RUN, reason, account)

    def _judged(self, first: TestReport, again: SuiteResult, then: SuiteResult | None) -> _Judged:
        """Returns why a failure is no proof, if it is none, and the failure with what it executed."""
        head, unit, source, second = self._head, self._unit, self._code.source, again.of(first.name)
        if not second or second.status != first.status:
            untraced = head.traces == "on-request" and again.of("") and again.failures
            flaw = "what it runs could not be traced" if untraced else "it fails only at times"
            return flaw, compare(head, first, then)
        executed = first.executed or second.executed
        traced = replace(first, executed=executed, varies=second.symptom != first.symptom)
        failure = compare(head, traced, then)
        is_code = head.is_source(self._name) and (head.traces != "never" or unit.kind == "function")
        if is_code and reads_as_text(self._name, source):
            flaw = "it reads the text of the flagged code, where it should run it"
        elif self._ran_flagged_function(failure) is False and mocks(unit.name, source):
            flaw = f"it mocks `{unit.name}`, which is the code in question"
        elif failure.since == "change":
            flaw = "" if self._uses_the_change(failure) else self._why_unrelated(failure)
        else:
            flaw = self._why_unrelated(failure) or self._why_inconclusive(failure)
        return flaw, failure

    def _why_unrelated(self, failure: TestReport) -> str:
        """Says why a failure does not show the claim, unless the base settles it."""
        frames, claim, is_assertion = self._product_frames(failure), self._claim, self._is_assertion(failure)
        if failure.status == "unloadable":
            return failure.sentence("it")
        claimed = f"{claim.message} {claim.suggestion}".lower()
        is_foretold = failure.error != "Error" and failure.error.lower() in claimed
        # Any wrong call is refused, so that shows only a claim about the signature which says so.
        if self._is_refused(failure) and is_foretold and self._flags_the_head():
            return failure.doubt
        if failure.status == "failed" and not is_assertion and not frames:
            return f"it fails in its own lines: {failure.detail}"
        ran = self._ran_flagged_function(failure)
        # In changed code, the fault may be that the flagged statement is skipped.
        may_skip = is_assertion and self._change.base and self._unit in self._change.of(claim.snapshot).units
        is_missed = ran is False or (ran and not may_skip and not self._ran_flagged_lines(failure))
        if is_missed or self._uses_flagged_file(failure) is False:
            return "it fails without running the flagged code"
        if failure.doubt or failure.status == "hung" or is_assertion or is_foretold:
            return failure.doubt
        if failure.is_deliberate:
            return f"the code rejects its input on purpose, with {failure.detail}"
        # Arguments of the wrong type break any code, so such an error has to be at the flagged place.
        if failure.error in _WRONG_ARGUMENTS and not self._is_flagged(frames):
            return f"it throws {failure.error} elsewhere, which is not what was claimed"
        return ""

    def _why_inconclusive(self, failure: FailedTest) -> str:
        """Says why a test file that does not pass at the base is no proof."""
        if not self._test_file:
            return ""
        lines = dict(enumerate(self._code.source.split("\n"), 1))
        failed = (lines.get(line, "") for name, line in failure.frames if name == self._test_file)
        if any(map(NEVER_HOLDS.fullmatch, failed)):
            return "it fails whatever the code does"
        if failure.since == "before":
            if self._ran_flagged_function(failure) is None and not self._uses_flagged_file(failure):
                return "it fails alike at the base, and nothing shows that it runs the flagged code"
        elif not (self._is_new_code(failure.at_base) or self._gets_further(failure)):
            return "it does not pass at the base either, and fails there for another reason"
        return ""

    def _uses_the_change(self, failure: FailedTest) -> bool:
        """Returns False for a test that tells the versions apart without using what changed."""
        head, change, ran = self._head, self._change, failure.executed
        if ran is None:
            return True
        then = failure.at_base.executed if failure.at_base else None
        functions = ran.functions | then.functions if then else ran.functions
        for name in head.changed:
            snapshot = head.snapshot(name) if head.is_source(name) else None
            is_used = ran.files is None or name in ran.files
            if snapshot is None:
                if is_used or not change.head.exists(head.root / name):
                    return True
                continue
            own = change.of(snapshot)
            for unit in (*own.units, *(gone.unit for gone in own.deleted)):
                is_run = not ran.covers(name) or (name, unit.symbol) in functions
                # A call with arguments that are no longer taken does not get as far as the body.
                is_refused = not self._is_assertion(failure) and mentions(failure.message, unit.name)
                meets = (is_run or is_refused) if unit.kind == "function" else (is_used and not unit.trivial)
                if meets or name in dict(failure.frames):
                    return True
        return False

    def _is_new_code(self, at_base: TestReport | None) -> bool:
        """Returns True when the base lacks the flagged code, or fails for want of something that the change adds."""
        change, head, snapshot = self._change, self._head, self._claim.snapshot
        units = change.of(snapshot).units
        is_added = self._unit in units and units[self._unit] is None
        if is_added or not (at_base and change.before(snapshot.path)):
            return True
        if at_base.status == "failed" and not at_base.error:
            return False
        missed = set(_WORD.findall(at_base.message))
        for name in head.changed:
            sides = head.snapshot(name), change.before(head.root / name)
            now, before = (_WORD.findall(f"{name} {side.text}" if side else "") for side in sides)
            if missed.intersection(now).difference(before):
                return True
        return False

    def _gets_further(self, failure: FailedTest) -> bool:
        """Returns True when the flagged lines are new, and the base stops at an earlier step, such as a new option."""
        stacks = (report.frames if report else () for report in (failure.at_base, failure))
        then, now = ([line for name, line in frames if name == self._test_file][-1:] for frames in stacks)
        snapshot, span = self._claim.snapshot, self._claim.span
        return bool(then) and then < now and self._change.of(snapshot).touches(snapshot, span)

    def _ran_flagged_function(self, report: TestReport) -> bool | None:
        """Returns None where that cannot be told, or the flagged code is in no function."""
        ran = report.executed
        if self._unit.kind != "function" or ran is None or not self._head.is_source(self._name):
            return None
        if (self._name, self._unit.symbol) in ran.functions:
            return True
        return False if ran.covers(self._name) else None

    def _ran_flagged_lines(self, report: TestReport) -> bool:
        """A claim about a function's head flags all of the function."""
        if not (report.executed and self._ran_flagged_function(report)):
            return False
        return self._flags_the_head() or self._is_flagged([*report.executed.lines, *report.frames])

    def _flags_the_head(self) -> bool:
        statements = self._claim.snapshot.syntax.statements_in(self._unit.span)
        return not any(s.kind != "definition" and s.head.start < self._claim.span.end for s in statements)

    def _is_refused(self, failure: TestReport) -> bool:
        """Returns True when the test's own call does not fit the flagged function, and so never enters it."""
        is_named = self._unit.kind == "function" and mentions(failure.message, f"{self._unit.name}()")
        return failure.error == "TypeError" and is_named and not self._product_frames(failure)

    def _uses_flagged_file(self, report: TestReport) -> bool | None:
        """Returns None where that cannot be told."""
        if self._name in dict(report.frames):
            return True
        files = report.executed.files if report.executed else None
        return None if files is None else self._name in files

    def _is_assertion(self, failure: TestReport) -> bool:
        """A plain error that a test throws itself is its way to assert."""
        is_plain = failure.status == "failed" and failure.error in ("", "Error")
        return is_plain and not self._product_frames(failure)

    def _product_frames(self, failure: TestReport) -> list[Frame]:
        """Leaves out the test and its fixtures, unless the claim is about one of them."""
        tests = {name for name, _ in failure.frames if name == self._test_file or self._head.is_test(name)}
        return [(name, line) for name, line in failure.frames if name == self._name or name not in tests]

    def _is_flagged(self, lines: list[Frame]) -> bool:
        snapshot, span = self._claim.snapshot, self._claim.span
        rows = snapshot.lines.covered(cover([span, snapshot.head_at(span)]))
        return any(name == self._name and line - 1 in rows for name, line in lines)

    async def _reproduced(self, failure: FailedTest) -> Finding:
        head, claim, code = self._head, self._claim, self._code
        is_opinion = (self._is_assertion(failure) or self._is_refused(failure)) and failure.since != "change"
        is_undocumented = is_opinion and not head.documents(claim, code.source)
        rests_on_model = is_undocumented and not await self._in_time(self._own_test_fails())
        before, gave = AT_THE_BASE.get(failure.since or "", ""), ""
        # A witness that passes tells of its last assertion, which may not be the one that fails now.
        if (then := failure.at_base) and failure.since == "change" and then.account:
            gave = then.account if then.call == failure.call or failure.error else ""
        evidence = {
            "witness": failure.sentence(code.subject),
            "before": f"{before}: {gave}" if gave else before,
            "proof": code.added_to(head).command_for(self._test_file) if self._test_file else "",
            "expectation": _ONLY_THE_MODEL if rests_on_model else "",
        }
        finding = replace(_with_evidence(claim, evidence, gave), grounding="reproduced", since=failure.since)
        is_kept = code.path is not None and self._change.head.exists(code.path)
        failing = (failure.id,) if is_kept else ()
        return replace(finding, rests_on_model=rests_on_model, proof=claim.test, failing=failing)

    async def _own_test_fails(self) -> bool:
        """Returns True when one of the project's tests fails in the flagged function."""
        head, target = self._head, Target(self._claim.snapshot, only=frozenset([self._unit]))
        if head.traces == "never" or not head.is_source(self._name):
            return False
        tested = await head.select(RunScope({self._name: target}, Job((target,))))
        reports = (r for result in (await confirmed(head, tested.results)).values() for r in result.reports)
        for failure in [r for r in reports if r.status == "failed" and r.name][:_MOST_SECONDERS]:
            request = RunRequest((failure.suite,), {failure.suite: (failure.name,)}, 3, (self._name,))
            traced = [failure] if failure.executed else (await head.run(request))[failure.suite].failures
            if any(map(self._ran_flagged_function, traced)):
                return True
        return False

    async def _in_time(self, answer_of_tests: Awaitable[bool]) -> bool:
        """Returns False when the tests take too long. What a proof showed must not be lost to the deadline."""
        try:
            async with asyncio.timeout_at(self._tests_end):
                return await answer_of_tests
        except TimeoutError:
            return False


def unproved(claim: Finding, outcome: ProofOutcome, reason: str, account: str = "") -> ProofAttempt:
    text = f"proves nothing: {reason}" if outcome != ProofOutcome.REFUTED else reason
    finding = _with_evidence(replace(claim, grounding="unverified", proof=None), {"witness": text})
    return ProofAttempt(outcome, finding, f"{account}\n\nIt {text}.".strip())


def _with_evidence(claim: Finding, texts: dict[str, str], at_base: str = "") -> Finding:
    """Replaces the evidence of an earlier attempt."""
    kept = (item for item in claim.evidence if item.kind not in _KINDS)
    new = (Evidence(kind, text, at_base if kind == "before" else "") for kind, text in texts.items() if text)
    return replace(claim, evidence=(*new, *kept))


def script_output(result: SuiteResult) -> str:
    printed = result.printed.rstrip()
    lines = [printed if len(printed) <= _LONGEST_OUTPUT else printed[:_LONGEST_OUTPUT] + "..."]
    for report in result.reports:
        where = " at {}:{}".format(*report.frames[0]) if report.frames else ""
        if report.status == "blocked":
            lines.append(f"(it could not be run: {report.message})")
        elif report.failing:
            lines.append(f"({report.sentence('it')}{where})")
    return "\n".join(filter(None, lines)) or "(it printed nothing)"


def _summary(result: SuiteResult) -> str:
    lines = []
    for report in sorted(result.reports, key=lambda report: report.status == "passed")[:_MOST_TOLD]:
        state = f"{report.status} {report.message}".strip()
        if report.failing:
            places = ", ".join(f"{name}:{line}" for name, line in report.frames[:6])
            state = report.sentence("it") + (f" (innermost first: {places})" if places else "")
        lines.append(f"- {report.name or 'the file'}: {state}")
    return "\n".join(filter(None, [*lines, result.printed[-_LONGEST_OUTPUT:]])) or "- no test ran"
