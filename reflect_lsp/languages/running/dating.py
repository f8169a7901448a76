"""Running a failing test at the base, to tell whether the change made it fail."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from reflect_lsp.findings import Since
from reflect_lsp.languages.running.results import Outcome, Result, Trial
from reflect_lsp.languages.running.version import Version
from reflect_lsp.repo.change import Change

_SLOWER = 3


@dataclass(frozen=True)
class Dated:
    since: Since | None = None
    is_new: bool = False
    """The base lacks the test, or fails it in another way."""
    patience: float | None = None
    """For a test that passed there, the seconds after which it hangs for sure."""


class Dating:
    """A test is run as the base has it, so one that the change edits is dated too."""

    def __init__(self, change: Change, head: Version) -> None:
        self.change, self.head = change, head
        self._base: Version | None = None

    async def base(self) -> Version | None:
        if self._base is None and self.change.base:
            self._base = await self.head.at(self.change.base)
        return self._base

    async def date(self, failures: Sequence[Outcome]) -> list[Dated]:
        base = await self.base() if failures else None
        if base is None:
            return [Dated(is_new=True)] * len(failures)
        earlier = {failure.suite: self._earlier(failure.suite) for failure in failures}
        suites = (suite for suite in base.layout.suites if suite in earlier.values())
        wanted = {suite: [f for f in failures if earlier[f.suite] == suite] for suite in suites}
        results = await base.retry(wanted)
        # What fails there by itself may pass after the tests that come before it.
        unsure = (s for s, some in wanted.items() if any(_fails_in(results[s], f) for f in some))
        results |= await base.run(Trial(tuple(unsure)))
        own = [self.compared(failure, results.get(earlier[failure.suite])) for failure in failures]
        for side in self._merged:
            others = await side.date(failures)
            own = [other if other.since == "before" else one for one, other in zip(own, others, strict=True)]
        return own

    def compared(self, now: Outcome, result: Result | None) -> Dated:
        if result is None:
            return Dated(is_new=True)
        if result.passes(now.name):
            return Dated("change", patience=max(self.head.settings.run_timeout, _SLOWER * result.seconds))
        then = result.of(now.name) or result.of("")
        if then is None or then.status == "skipped":
            return Dated(is_new=True)
        if then.status == "blocked":
            return Dated()
        is_same_kind = (then.status, then.error) == (now.status, now.error)
        if then.symptom == now.symptom or (is_same_kind and (now.varies or now.status == "hung")):
            return Dated("before")
        return Dated(is_new=True)

    def _earlier(self, suite: str) -> str:
        sources = self.head.sources
        old: Path | None = self.change.moves.get(sources.root / suite)
        return sources.name_of(old) if old and sources.is_file(suite) else suite

    @cached_property
    def _merged(self) -> list["Dating"]:
        return [Dating(side, self.head) for side in self.change.merged]


def _fails_in(result: Result, failure: Outcome) -> bool:
    return any(outcome.failing and outcome.name in ("", failure.name) for outcome in result.outcomes)
