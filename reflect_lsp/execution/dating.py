"""Running a failing test at the base, to tell whether the change made it fail."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from reflect_lsp.execution.flakes import rerun
from reflect_lsp.execution.results import RunRequest, SuiteResult, TestReport
from reflect_lsp.execution.testbed import Testbed
from reflect_lsp.findings import Since
from reflect_lsp.repo.change import Change

_SLOWER = 3


@dataclass(frozen=True)
class Dated:
    since: Since | None = None
    is_new: bool = False
    """The base lacks the test, or the case of it that fails."""
    then: TestReport | None = None
    """What became of it there."""
    patience: float | None = None
    """For a test that passed there, the seconds after which it hangs for sure."""

    @property
    def failed_otherwise(self) -> bool:
        return not self.since and not self.is_new and self.then is not None and self.then.failing


class Dating:
    """A test is run as the base has it, so one that the change edits is dated too."""

    def __init__(self, change: Change, head: Testbed) -> None:
        self.change, self.head = change, head
        self._base: Testbed | None = None

    async def base(self) -> Testbed | None:
        if self._base is None and self.change.base:
            self._base = await self.head.at(self.change.base)
        return self._base

    async def date(self, failures: Sequence[TestReport]) -> list[Dated]:
        base = await self.base() if failures else None
        if base is None:
            return [Dated(is_new=True)] * len(failures)
        earlier = {failure.suite: self._name_before(failure.suite) for failure in failures}
        suites = filter(base.has_suite, dict.fromkeys(earlier.values()))
        wanted = {suite: [f for f in failures if earlier[f.suite] == suite] for suite in suites}
        results = await rerun(base, wanted)
        # What fails there by itself may pass after the tests that come before it.
        unsure = (s for s, some in wanted.items() if any(_fails_in(results[s], f) for f in some))
        results |= await base.run(RunRequest(tuple(unsure)))
        own = [self.compared(failure, results.get(earlier[failure.suite])) for failure in failures]
        for side in self._merged:
            others = await side.date(failures)
            own = [other if other.since == "before" else one for one, other in zip(own, others, strict=True)]
        return own

    def compared(self, now: TestReport, result: SuiteResult | None) -> Dated:
        then = (result.of(now.name) or result.of("")) if result else None
        if result and result.passes(now.name):
            if then and not now.lacks <= then.lacks:
                return Dated(then=then)
            patience = max(self.head.settings.run_timeout, _SLOWER * result.seconds)
            return Dated("change", then=then, patience=patience)
        if then is None or then.status == "skipped" or (then.failing and now.cases > max(then.cases, 1)):
            return Dated(is_new=True, then=then)
        is_same_kind = (then.status, then.error) == (now.status, now.error)
        is_alike = then.symptom == now.symptom or (is_same_kind and (now.varies or now.status == "hung"))
        return Dated("before" if is_alike and then.failing else None, then=then)

    async def at_the_base(
        self, name: str, run: Callable[[Testbed, str], Awaitable[SuiteResult]]
    ) -> SuiteResult | None:
        """`run` is given the base, and a file's name there, which is empty if it has no such file."""
        base, before = await self.base(), self.change.before(self.head.root / name)
        return await run(base, base.name_of(before.path) if before else "") if base else None

    def _name_before(self, name: str) -> str:
        old = self.change.moves.get(self.head.root / name)
        return self.head.name_of(old) if old else name

    @cached_property
    def _merged(self) -> list["Dating"]:
        return [Dating(side, self.head) for side in self.change.merged]


def _fails_in(result: SuiteResult, failure: TestReport) -> bool:
    return any(report.name in ("", failure.name) for report in result.failures)
