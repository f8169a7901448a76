"""Finding the cause of one failing test. Where the change can explain it, the blame stays within the change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from reflect_lsp.execution.dating import Dated
from reflect_lsp.execution.flakes import by_suite, rerun
from reflect_lsp.execution.results import RunRequest, TestReport
from reflect_lsp.execution.suspects import (
    changed_names,
    in_changed_support,
    in_the_change,
    nearest_code,
    on_the_stack,
    product_of,
)
from reflect_lsp.execution.testbed import RunScope, Suspect, Testbed, Tested
from reflect_lsp.repo.change import Change

_MOST_UNDONE = 5


@dataclass(frozen=True)
class Diagnosis:
    suspects: Sequence[Suspect] = ()
    """The likeliest first."""
    explains: Sequence[TestReport] = ()
    """Other failures that have the same cause."""


class Diagnoser:
    def __init__(self, change: Change, head: Testbed, scope: RunScope) -> None:
        self._change, self._head, self._scope = change, head, scope

    async def again(self, failure: TestReport, dated: Dated) -> TestReport | None:
        """The failure of a last run, with what it executed. None when the project's own command may not have it."""
        head, suite = self._head, failure.suite
        if failure.status == "unloadable" or (head.traces == "never" and failure.status != "hung"):
            return failure
        whole = RunRequest((suite,), attempt=3, patience=dated.patience if failure.status == "hung" else None)
        requests = [whole]
        if head.traces == "on-request":
            names = (n for n in changed_names(self._change, head) if suite in head.reaching([n]))
            traced = replace(whole, watch=tuple(names) if dated.since != "before" else ())
            # The test before it may be what makes it fail, and tracing what makes it pass.
            requests = [replace(traced, only={suite: (failure.name,)} if failure.name else {}), traced, whole]
        for request in requests:
            now = (await head.run(request))[suite].of(failure.name)
            if now and (now.status, now.error) == (failure.status, failure.error):
                if head.traces == "always" and failure.status != "hung":
                    return failure
                return replace(now, is_alone=failure.is_alone, is_optional=failure.is_optional)
            if now and now.status == "passed" and not request.only:
                break
        return None

    async def diagnose(
        self, failure: TestReport, dated: Dated, others: Sequence[TestReport], tested: Tested
    ) -> Diagnosis:
        """`others` are the failures of the same date that have no cause yet."""
        head, changed = self._head, self._changed(failure, dated)
        implicated = [suspect for suspect in changed if suspect.is_implicated]
        is_plain = len(changed) == len(implicated) == 1 and all(other.executed for other in others)
        cure = None if is_plain else await self._cure(failure, dated, changed, others)
        if cure or implicated:
            top, *rest = cure.suspects if cure else self._in_order(failure, dated, changed, [])
            suspects = [*await head.narrow(failure, tested, top), *rest]
        else:
            is_open = failure.name and not (changed and dated.since == "change")
            located = await head.locate(failure, tested, self._scope) if is_open else []
            suspects = self._in_order(failure, dated, changed, located)
        suspects = self._corroborated(list(dict.fromkeys(suspects)))
        if cure:
            return Diagnosis(suspects, cure.explains)
        return Diagnosis(suspects, [o for o in others if suspects and self._shares(failure, o, suspects[0])])

    def at_a_glance(self, failure: TestReport, dated: Dated) -> Diagnosis:
        """Without a run."""
        guesses = list(nearest_code(self._head, failure))
        return Diagnosis(self._in_order(failure, dated, self._changed(failure, dated), guesses))

    def _changed(self, failure: TestReport, dated: Dated) -> list[Suspect]:
        return in_the_change(self._change, self._head, failure) if dated.since != "before" else []

    def _in_order(
        self, failure: TestReport, dated: Dated, changed: Sequence[Suspect], located: Sequence[Suspect]
    ) -> list[Suspect]:
        change, head = self._change, self._head
        in_tests = list(on_the_stack(head, failure, in_tests=True))
        first = [suspect for suspect in changed if suspect.is_implicated]
        if dated.since == "change":
            # It passes as the base has it, so the edit of the test may be the cause.
            first += [suspect for suspect in in_tests if change.alters(suspect.snapshot)]
            first += [*in_changed_support(change, head, failure), *changed]
        is_the_changes = dated.since == "change" or self._scope.job.only_new
        own = (s for s in in_tests if head.name_of(s.snapshot.path) in self._scope.targets)
        stack = on_the_stack(head, failure, in_tests=False)
        found = list(dict.fromkeys([*first, *located, *stack, *changed, *own]))
        return found or list(nearest_code(head, failure) if is_the_changes else ())

    def _corroborated(self, suspects: list[Suspect]) -> list[Suspect]:
        """Where no edit has shown the cause, a suspect in which a tool sees a fault goes first."""
        faults = [fault for fault in self._scope.job.known if fault.at_least("major") and not fault.lead]
        for suspect in suspects if not any(each.is_proven for each in suspects) else ():
            for fault in faults:
                if fault.path == suspect.snapshot.path and fault.span.overlaps(suspect.span):
                    reason = f"{fault.critic} finds {fault.rule} here; {suspect.reason}"
                    return [replace(suspect, reason=reason), *(s for s in suspects if s != suspect)]
        return suspects

    def _shares(self, failure: TestReport, other: TestReport, cause: Suspect) -> bool:
        head, name = self._head, self._head.name_of(cause.snapshot.path)
        if other.executed and failure.executed:
            if (name, cause.unit.symbol) in failure.executed.functions:
                return (name, cause.unit.symbol) in other.executed.functions
            if not head.is_source(name):
                return name in (other.executed.files or ())
            if product_of(head, failure) & product_of(head, other) or failure.symptom == other.symptom:
                return True
        one, two = (next(on_the_stack(head, each, in_tests=False), None) for each in (failure, other))
        if one or two:
            return one == two
        return failure.suite == other.suite and bool(failure.frames) and failure.frames[0] in other.frames[:1]

    async def _cure(
        self, failure: TestReport, dated: Dated, suspects: Sequence[Suspect], others: Sequence[TestReport]
    ) -> Diagnosis | None:
        """The piece of the change without which the test passes."""
        patience = dated.patience if failure.status == "hung" else None
        for suspect in [suspect for suspect in suspects if suspect.undoing][:_MOST_UNDONE]:
            undone = self._head.edited(suspect.undoing)
            if await _passing(undone, [failure], patience):
                near = [other for other in others if other.status != "hung" or patience]
                reason = f"{suspect.reason}; with that taken back, the test passes"
                cause = replace(suspect, reason=reason, is_proven=True)
                return Diagnosis([cause], await _passing(undone, near, patience))
        return None


async def _passing(
    version: Testbed, failures: Sequence[TestReport], patience: float | None
) -> list[TestReport]:
    results = await rerun(version, by_suite(failures), patience)
    return [failure for failure in failures if results[failure.suite].passes(failure.name)]
