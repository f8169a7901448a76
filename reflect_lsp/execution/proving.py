"""Judging a model's test for a claim, on both versions. A witness is the body of such a test."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path

from reflect_lsp.execution.attempts import ProofAttempt, ProofOutcome
from reflect_lsp.execution.dating import Dated, Dating
from reflect_lsp.execution.flakes import surely_tested
from reflect_lsp.execution.frameworks import Framework, Frameworks
from reflect_lsp.execution.inference import Inference
from reflect_lsp.execution.proof_files import mocks, never_holds, reads_as_text
from reflect_lsp.execution.results import RunRequest, SuiteResult, TestReport
from reflect_lsp.execution.sentences import AT_THE_BASE
from reflect_lsp.execution.suspects import changed_names
from reflect_lsp.execution.testbed import RunScope, Testbed
from reflect_lsp.findings import Evidence, Finding, ProofFile
from reflect_lsp.jobs import Job, Target
from reflect_lsp.text.anchoring import unfenced

_KINDS = ("witness", "before", "proof", "expectation")
_ONLY_THE_MODEL = (
    "only the model says what the result should be: no crash, test, docstring or earlier version agrees"
)
_GRANT = "a model's test gets granted ports and variables only with `proof-grants`"
_MOST_JUDGED = 5
_MOST_SECONDERS = 3
_MOST_TOLD = 12
_SHOWN = 1500


@dataclass(frozen=True)
class Exhibit:
    """A model's code, which should fail while a fault is there."""

    source: str
    path: Path | None = None
    """For a test file. A witness has none."""

    @classmethod
    def of(cls, claim: Finding, test: ProofFile | None, root: Path) -> "Exhibit":
        return cls(test.source, root / test.path) if test else cls(witness_of(claim))

    @property
    def subject(self) -> str:
        return "the test" if self.path else "the witness"

    def framework(self, frameworks: Frameworks, claim: Finding) -> Framework | None:
        """A test file's path decides, whatever the claim is about."""
        if self.path is None:
            return frameworks.native(claim.snapshot)
        return frameworks.command or frameworks.by_suffix(self.path.name)

    def laid_in(self, version: Testbed) -> Testbed:
        return version.edited({version.name_of(self.path): self.source.encode()})

    async def run(
        self, version: Testbed, name: str, attempt: int = 1, watch: tuple[str, ...] = ()
    ) -> SuiteResult:
        """`name` is that of the flagged file in that version."""
        if self.path is None:
            return await version.script(
                name, self.source, RunRequest((), {}, attempt, watch, author="prover")
            )
        version = self.laid_in(version)
        request = replace(
            version.request_for(version.name_of(self.path)), attempt=attempt, watch=watch, author="prover"
        )
        return next(iter((await version.run(request)).values()), SuiteResult())


def witness_of(finding: Finding) -> str:
    """Empty unless it is a model's claim with a witness."""
    return unfenced(finding.witness or "").strip() if finding.method == "opinion" else ""


def unproved(claim: Finding, outcome: ProofOutcome, reason: str, account: str = "") -> ProofAttempt:
    text = f"proves nothing: {reason}" if outcome != ProofOutcome.REFUTED else reason
    finding = _with(replace(claim, grounding="unverified", proof=None), {"witness": text})
    return ProofAttempt(outcome, finding, f"{account}\n\nIt {text}.".strip())


def _with(claim: Finding, evidence: dict[str, str]) -> Finding:
    """In place of an earlier attempt's."""
    kept = (item for item in claim.evidence if item.kind not in _KINDS)
    return replace(claim, evidence=(*(Evidence(k, text) for k, text in evidence.items() if text), *kept))


class ProofJudge:
    """For one claim and one exhibit. Its methods raise RunError and NotCachedError."""

    def __init__(self, dating: Dating, claim: Finding, exhibit: Exhibit, tests_end: float | None) -> None:
        """`tests_end` is the loop's time after which the project's own tests are no longer waited for."""
        self._dating, self._head, self._claim, self._exhibit = dating, dating.head, claim, exhibit
        self._name = dating.head.name_of(claim.path)
        self._file = dating.head.name_of(exhibit.path) if exhibit.path else ""
        self._inference = Inference(dating.change, dating.head, claim, self._file)
        self._tests_end = tests_end

    async def attempt(self) -> ProofAttempt:
        head, claim, exhibit = self._head, self._claim, self._exhibit
        watch = tuple(dict.fromkeys([self._name, *changed_names(self._dating.change, head)]))
        now = await exhibit.run(head, self._name, 1, watch if head.traces == "always" else ())
        account = f"Now:\n{self._told(now)}"
        ran = [report for report in now.reports if report.status != "skipped"]
        if not ran:
            reason = "the project's test runner collected no test from it, or skipped all"
            return unproved(claim, ProofOutcome.PROVES_NOTHING, reason, account)
        if not now.failures and now.is_blocked:
            reason = next(report.message for report in ran if report.status == "blocked")
            return self._hindered(reason, account)
        is_traced = head.traces != "on-request"
        again = now if is_traced and not now.failures else await exhibit.run(head, self._name, 2, watch)
        if not now.failures:
            if any(map(self._inference.ran_flagged_lines, again.reports)) and not again.failures:
                return unproved(claim, ProofOutcome.REFUTED, "passes, and runs the flagged lines", account)
            reason = "it passes, but was not seen to run the flagged lines"
            return unproved(claim, ProofOutcome.PASSED, reason, account)
        then = await self._dating.at_the_base(self._name, exhibit.run)
        account += f"\n\nAt the base:\n{self._told(then)}" if then else ""
        judged = [self._judged(failure, again, then) for failure in now.failures[:_MOST_JUDGED]]
        doubt, failure, dated = min(judged, key=lambda each: (bool(each[0]), each[2].since != "change"))
        if doubt and doubt == failure.doubt:
            return self._hindered(doubt, account)
        if doubt:
            return unproved(claim, ProofOutcome.PROVES_NOTHING, doubt, account)
        if not self._file and await self._in_time(lambda: head.contradicts(claim, exhibit.source)):
            reason = "expects a result with which a passing test of the project fails"
            return unproved(claim, ProofOutcome.REFUTED, reason, account)
        return await self._reproduced(failure, dated, account)

    def _hindered(self, reason: str, account: str) -> ProofAttempt:
        reason = reason if self._head.settings.proof_grants else f"{reason}; {_GRANT}"
        return unproved(self._claim, ProofOutcome.CANNOT_RUN, reason, account)

    def _judged(
        self, first: TestReport, again: SuiteResult, then: SuiteResult | None
    ) -> tuple[str, TestReport, Dated]:
        """Why a failure is no proof, if it is none. It comes with what it executed, and its date."""
        second, inference, exhibit = again.of(first.name), self._inference, self._exhibit
        failure = replace(
            first,
            executed=second.executed if second else None,
            varies=bool(second and second.symptom != first.symptom),
        )
        dated, unit = self._dating.compared(failure, then), inference.unit
        is_code = self._head.is_source(self._name) and (
            self._head.traces != "never" or unit.kind == "function"
        )
        if not second or second.status != first.status:
            untraced = self._head.traces == "on-request" and again.of("") and again.failures
            doubt = "what it runs could not be traced" if untraced else "it fails only at times"
        elif is_code and (
            reads_as_text(self._name, exhibit.source) or re.search(r"\bgetsource\w*\(", exhibit.source)
        ):
            doubt = "it reads the text of the flagged code, where it should run it"
        elif inference.ran_flagged_function(failure) is False and mocks(unit.name, exhibit.source):
            doubt = f"it mocks `{unit.name}`, which is the code in question"
        elif dated.since == "change":
            doubt = "" if inference.meets_the_change(failure, dated) else inference.doubt(failure)
        elif self._file:
            doubt = inference.doubt(failure) or self._undated(failure, dated)
        else:
            doubt = inference.doubt(failure)
        return doubt, failure, dated

    def _undated(self, failure: TestReport, dated: Dated) -> str:
        """Why a test file that does not pass at the base is no proof."""
        lines, inference = self._exhibit.source.split("\n"), self._inference
        own = (lines[line - 1] for name, line in failure.frames if name == self._file and line <= len(lines))
        if any(map(never_holds, own)):
            return "it fails whatever the code does"
        if dated.since == "before":
            is_seen = inference.ran_flagged_function(failure) is not None or inference.uses_flagged_file(
                failure
            )
            return (
                ""
                if is_seen
                else "it fails alike at the base, and nothing shows that it runs the flagged code"
            )
        if inference.is_new_code(dated):
            return ""
        return "it does not pass at the base either, and fails there for another reason"

    async def _reproduced(self, failure: TestReport, dated: Dated, account: str) -> ProofAttempt:
        head, claim, exhibit = self._head, self._claim, self._exhibit
        is_an_opinion = self._inference.is_assertion(failure) and dated.since != "change"
        rests_on_model = is_an_opinion and not await self._is_seconded()
        before = AT_THE_BASE.get(dated.since or "", "")
        # A witness that passes tells of its last assertion, which may not be the one that fails now.
        if (then := dated.then) and dated.since == "change" and then.account:
            before += f": {then.account}" if then.call == failure.call or failure.error else ""
        evidence = {
            "witness": failure.sentence(exhibit.subject),
            "before": before,
            "proof": exhibit.laid_in(head).command_for(self._file) if self._file else "",
            "expectation": _ONLY_THE_MODEL if rests_on_model else "",
        }
        finding = replace(
            _with(claim, evidence),
            grounding="reproduced",
            since=dated.since,
            rests_on_model=rests_on_model,
            proof=claim.test if self._file else None,
        )
        return ProofAttempt(ProofOutcome.REPRODUCED, finding, account)

    async def _is_seconded(self) -> bool:
        """True when a docstring shows the same result, or one of the project's tests fails in the flagged function."""
        head, snapshot = self._head, self._claim.snapshot

        async def fails_there() -> bool:
            target = Target(snapshot, only=frozenset([self._inference.unit]))
            tested = await surely_tested(head, RunScope({self._name: target}, Job((target,))))
            for failure in [r for r in tested.reports if r.status == "failed" and r.name][:_MOST_SECONDERS]:
                request = RunRequest((failure.suite,), {failure.suite: (failure.name,)}, 3, (self._name,))
                traced = [failure] if failure.executed else (await head.run(request))[failure.suite].failures
                if any(map(self._inference.ran_flagged_function, traced)):
                    return True
            return False

        can_tell = head.traces != "never" and head.is_source(self._name)
        return head.documents(self._claim, self._exhibit.source) or (
            can_tell and await self._in_time(fails_there)
        )

    async def _in_time(self, ask_tests: Callable[[], Awaitable[bool]]) -> bool:
        """False when the tests take too long. What a proof showed must not be lost to the deadline."""
        try:
            async with asyncio.timeout_at(self._tests_end):
                return await ask_tests()
        except TimeoutError:
            return False

    def _told(self, result: SuiteResult) -> str:
        worst_first = sorted(result.reports, key=lambda report: report.status == "passed")
        lines = [f"- {r.name or 'the file'}: {_state_of(r)}" for r in worst_first[:_MOST_TOLD]]
        return "\n".join([*lines, *filter(None, [result.printed[-_SHOWN:]])]) or "- no test ran"


def _state_of(report: TestReport) -> str:
    if not report.failing:
        return f"{report.status} {report.message}".strip()
    places = ", ".join(f"{name}:{line}" for name, line in report.frames[:6])
    return report.sentence("it") + (f" (innermost first: {places})" if places else "")
