"""Finding the cause of one failing test, by running it again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from reflect_lsp.languages.running.dating import Dated
from reflect_lsp.languages.running.probes import Block, Probes
from reflect_lsp.languages.running.results import Outcome, Trial
from reflect_lsp.languages.running.suspects import (
    Suspect,
    by_coverage,
    changed_files,
    in_changed_support,
    in_the_change,
    on_the_stack,
)
from reflect_lsp.languages.running.version import Tested, Version
from reflect_lsp.repo.change import Change

_MOST_PROBED = 60
_MOST_UNDONE = 5
_MOST_SUITES = 8
_MOST_LEFT_OUT = 200


@dataclass(frozen=True)
class Diagnosis:
    suspects: Sequence[Suspect] = ()
    """The likeliest first."""
    explains: Sequence[Outcome] = ()
    """Other failures that have the same cause."""
    is_flaky: bool = False


class Diagnoser:
    def __init__(self, change: Change, head: Version, tested: Tested) -> None:
        self._change, self._head, self._tested = change, head, tested

    async def diagnose(self, failure: Outcome, dated: Dated, others: Sequence[Outcome]) -> Diagnosis:
        """`others` are the failures of the same date that have no cause yet."""
        change, head = self._change, self._head
        changed = changed_files(change, head, failure.suite) if dated.since != "before" else []
        product = [name for name in head.layout.files_of(failure.suite) if not head.layout.is_test(name)]
        probes = Probes(
            head, dict.fromkeys([*changed, *([] if changed and dated.since else product[:_MOST_PROBED])])
        )
        patience = dated.patience if failure.status == "hung" else None
        fails, ran = await self._again(failure, probes, patience)
        if not fails:
            return Diagnosis(is_flaky=True)
        suspects = in_the_change(change, head, failure, ran) if changed else []
        is_plain = len(suspects) == 1 and suspects[0].is_implicated and not others
        if not is_plain and (cure := await self._cure(failure, suspects, others, patience)):
            return cure
        settled = list(on_the_stack(head, failure, in_tests=False))
        if ran and not settled and not any(suspect.is_implicated for suspect in suspects):
            settled = by_coverage(head, failure, ran, await self._run_by_passing_tests(failure, probes))
        suspects = self._in_order(failure, dated, suspects, settled)
        alike = [other for other in others if self._is_alike(failure, other)]
        return Diagnosis(suspects, alike)

    def at_a_glance(self, failure: Outcome, dated: Dated) -> Diagnosis:
        """Without a run."""
        suspects = in_the_change(self._change, self._head, failure, None) if dated.since != "before" else []
        settled = list(on_the_stack(self._head, failure, in_tests=False))
        return Diagnosis(self._in_order(failure, dated, suspects, settled))

    def _in_order(
        self, failure: Outcome, dated: Dated, changed: Sequence[Suspect], settled: Sequence[Suspect]
    ) -> list[Suspect]:
        in_tests = list(on_the_stack(self._head, failure, in_tests=True))
        # It passes as the base has it, so the edit of the test may be the cause.
        edited = [s for s in in_tests if dated.since == "change" and self._change.alters(s.snapshot)]
        implicated = [suspect for suspect in changed if suspect.is_implicated]
        support = in_changed_support(self._change, self._head, failure)
        loaded = [*support, *changed] if dated.since == "change" else []
        return list(dict.fromkeys([*implicated, *edited, *loaded, *settled, *changed, *in_tests]))

    def _is_alike(self, failure: Outcome, other: Outcome) -> bool:
        one, two = (next(on_the_stack(self._head, each, in_tests=False), None) for each in (failure, other))
        if one or two:
            return one == two
        return (
            failure.suite == other.suite and bool(failure.frames) and failure.frames[:1] == other.frames[:1]
        )

    async def _again(
        self, failure: Outcome, probes: Probes, patience: float | None
    ) -> tuple[bool, list[Block] | None]:
        """Whether it fails a third time, and what it runs. The test before it may be what makes it fail."""
        if failure.status == "unloadable":
            return True, None
        suite = failure.suite
        alone = Trial(
            (suite,),
            {suite: (failure.name,)} if failure.name else {},
            laid=probes.laid,
            attempt=3,
            patience=patience,
        )
        for trial in (alone, replace(alone, only={}), replace(alone, only={}, laid={})):
            result = (await self._head.run(trial))[suite]
            now = result.of(failure.name)
            if now and now.status == failure.status and now.error == failure.error:
                return True, probes.entered(result) if trial.laid else None
            if now and now.status == "passed" and not trial.only:
                break
        return False, None

    async def _cure(
        self, failure: Outcome, suspects: Sequence[Suspect], others: Sequence[Outcome], patience: float | None
    ) -> Diagnosis | None:
        """The piece of the change without which the test passes."""
        for suspect in [suspect for suspect in suspects if suspect.undoing][:_MOST_UNDONE]:
            undone = self._head.edited([suspect.snapshot.edited(suspect.undoing)])
            if await _passing(undone, [failure], patience):
                near = [other for other in others if other.status != "hung" or patience]
                reason = f"{suspect.reason}; with that taken back, the test passes"
                return Diagnosis([replace(suspect, reason=reason)], await _passing(undone, near, patience))
        return None

    async def _run_by_passing_tests(self, failure: Outcome, probes: Probes) -> set[Block]:
        results = {s: r for s, r in self._tested.results.items() if r.passes("")}
        nearest = sorted(results, key=lambda suite: suite != failure.suite)[:_MOST_SUITES]
        others = (o for suite in nearest for o in results[suite].outcomes)
        without = tuple(o.name for o in others if o.status not in ("passed", "skipped"))
        if len(without) > _MOST_LEFT_OUT:
            return set()
        results = await self._head.run(Trial(tuple(nearest), without=without, laid=probes.laid))
        return set(probes.entered(*results.values()))


async def _passing(version: Version, failures: Sequence[Outcome], patience: float | None) -> list[Outcome]:
    results = await version.retry(
        {f.suite: [g for g in failures if g.suite == f.suite] for f in failures}, patience
    )
    return [failure for failure in failures if results[failure.suite].passes(failure.name)]
