"""Running the examples of one file, making sure of each failure, and recording the results."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from reflect_lsp.languages.python.runner.loaded_module import LoadedModule
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunOptions
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.runner.sources import Needs

_SAVE_EVERY = 200
"""Examples. A first run that is cancelled keeps what it has learned."""
_RERUNS = 2
_RERUN_IN_FULL = 10
_RERUN_IN_ORDER = 2
_MOST_BEFORE = 20
_SECONDS_BEFORE = 0.2
"""What is spent on the examples before a failure, one of which may set up what it needs."""
_WORLD = re.compile(
    r"\.(today|now|utcnow)\(|\btime\.(time|time_ns|localtime|ctime)\(\)|\bPath\.(home|cwd)\("
    r"|\b(expanduser|getcwd|gethostname|getuser|getlogin|getpid|cpu_count)\("
)
_WORLDLY = "its value may depend on the clock or on this machine"
_MOST_HANGS = 20
_HANGS_ALONE = 2
"""After this many have run out of time alone too, the other workers are not what holds them up."""


@dataclass
class Tally:
    """What the workers of one run share."""

    on_outcome: Callable[[], None]
    on_failure: Callable[[TestResult], Awaitable[None]]
    is_parallel: bool = False
    unrun: int = 0
    """Examples that were left after too many others ran out of time."""
    hung_alone: int = 0


class Batches:
    def __init__(self, module: LoadedModule, kind: str, source: str, tally: Tally) -> None:
        self._module, self._kind, self._source, self._tally = module, kind, source, tally
        self._context = module.context
        self._records = module.context.records_of(kind, source)
        self._listed = module.examples_of(kind, source) or []
        self._failures = 0

    async def run(self, due: Sequence[Example]) -> None:
        turns, tally = self._context.turns, self._tally
        for start in range(0, max(len(due), 1), _SAVE_EVERY):
            batch, outcomes = due[start : start + _SAVE_EVERY], []
            if batch and not tally.unrun:
                options = RunOptions(trace="calls", hangs=_MOST_HANGS)
                async with turns.together(self._context.launch.most_workers):
                    outcomes = await self._module.run(batch, options, None, tally.on_outcome)
            tally.unrun += len(batch) - len(outcomes)
            for example, first in zip(batch, outcomes, strict=False):
                if not first.failing and first.status != "slow":
                    self._add(example, first, first)
                    continue
                async with turns.alone():
                    result = self._add(example, *await self._made_sure(example, first, batch))
                    if result.outcome.failing:
                        await tally.on_failure(result)
            self._records.save(self._listed)

    def _add(self, example: Example, outcome: Outcome, first: Outcome) -> TestResult:
        context, needs = self._context, self._loaded
        if self._kind == "doctest" and outcome.actual is not None and self._reads_the_world(example, first):
            outcome = replace(outcome, status="broken", message=_WORLDLY)
        if first.spawns:
            needs = {**needs, **self._all_saved_code}
        if first.untraced:
            needs = {**needs, **context.sources.needs([], context.tests.files, whole=True)}
        result = context.ran[self._source, example] = self._records.add(example, outcome, needs, first)
        return result

    async def _made_sure(
        self, example: Example, first: Outcome, batch: Sequence[Example]
    ) -> tuple[Outcome, Outcome]:
        """The outcome that counts, and the run whose reach does."""
        module, tally = self._module, self._tally
        if first.status != "failed" and tally.is_parallel and tally.hung_alone < _HANGS_ALONE:
            (first,) = await module.run([example], RunOptions(trace="calls"))
            tally.hung_alone += first.status in ("hung", "slow")
        if first.status == "failed" and self._failures < _RERUN_IN_ORDER:
            first = await self._in_order(self._listed[: self._listed.index(example) + 1], batch) or first
        if first.status == "failed":
            self._failures += 1
            reruns = _RERUNS if self._failures <= _RERUN_IN_FULL else 1
            return await self._confirmed(example, first, reruns), first
        if first.status == "hung" and not first.call:
            (glance,) = await module.run([example], RunOptions(seconds=0.1, trace="lines"))
            return replace(first, call=glance.call * (glance.case == first.case)), first
        return first, first

    @cached_property
    def _loaded(self) -> Needs:
        return self._module.loaded_needs(self._source)

    @cached_property
    def _all_saved_code(self) -> Needs:
        """What a program that an example starts may run. It is not traced, and sees no unsaved text."""
        return self._context.sources.needs([], (f"{path}/" for path in self._context.tests.files))

    def _reads_the_world(self, example: Example, outcome: Outcome) -> bool:
        sources = self._context.sources
        units = (sources.unit_at(path, line) for path, lines in outcome.reach.items() for line in lines)
        return any(map(_WORLD.search, [example.text, *(unit.text for unit in units if unit)]))

    async def _in_order(self, examples: Sequence[Example], batch: Sequence[Example]) -> Outcome | None:
        """The last example's outcome, if it passes after those before it, which the batch left out."""
        *before, last = examples
        chosen, seconds = [last], 0.0
        for example in reversed(before[-_MOST_BEFORE:]):
            result = self._module.known(self._source, example)
            took = result.outcome.seconds if result else 0.0
            if seconds + took < _SECONDS_BEFORE and not (result and result.outcome.failing):
                chosen.insert(0, example)
                seconds += took
        if set(chosen) <= set(batch):
            return None
        outcomes = await self._module.run(chosen, RunOptions(trace="calls", hangs=1))
        if len(outcomes) < len(chosen) or outcomes[-1].status != "passed":
            return None
        # It rests on what they did.
        reach: dict[str, list[int]] = {}
        for outcome in outcomes:
            for path, lines in outcome.reach.items():
                reach.setdefault(path, []).extend(lines)
        return replace(outcomes[-1], reach=reach)

    async def _confirmed(self, example: Example, outcome: Outcome, reruns: int) -> Outcome:
        """A failure counts when it also happens alone, in a fresh fork, each time."""
        # A slow failure, such as running out of memory, is not worth a third wait.
        for _ in range(reruns if outcome.seconds < 1 else 1):
            (again,) = await self._module.run([example], RunOptions(trace="lines"))
            # An example that shows a random value never matches, and is no test of the code.
            varies = example.kind == "doctest" and again.actual != outcome.actual
            if not again.failing or varies:
                return replace(outcome, status="flaky")
            outcome = again
        return outcome
