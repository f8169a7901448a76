"""Running the examples of one file and recording the results."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from reflect_lsp.languages.python.runner.loaded_module import LoadedModule
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunOptions
from reflect_lsp.languages.python.runner.sources import Needs

_SAVE_EVERY = 200
"""Examples. A first run that is cancelled keeps what it has learned."""
_WORLD = re.compile(
    r"\.(today|now|utcnow)\(|\btime\.(time|time_ns|localtime|ctime)\(\)|\bPath\.(home|cwd)\("
    r"|\b(expanduser|getcwd|gethostname|getuser|getlogin|getpid|cpu_count)\("
)
_WORLDLY = "its value may depend on the clock or on this machine"
_MOST_HANGS = 20
_HANGS_ALONE = 2
"""After this many have run out of time alone too, the other workers are not what holds them up."""


@dataclass
class RunTally:
    """What the workers of one run share."""

    on_outcome: Callable[[], None]
    is_parallel: bool = False
    unrun: int = 0
    """Examples that were left after too many others ran out of time."""
    hung_alone: int = 0


class Batches:
    def __init__(self, module: LoadedModule, kind: str, source: str, tally: RunTally) -> None:
        self._module, self._kind, self._source, self._tally = module, kind, source, tally
        self._context = module.context
        self._records = module.context.records_of(kind, source)

    async def run(self, due: Sequence[Example]) -> bool:
        """True when one of them has failed."""
        turns, tally, has_failed = self._context.turns, self._tally, False
        for start in range(0, max(len(due), 1), _SAVE_EVERY):
            batch, outcomes = due[start : start + _SAVE_EVERY], []
            if batch and not tally.unrun:
                options = RunOptions(trace="calls", hangs=_MOST_HANGS)
                async with turns.together(self._context.launch.most_workers):
                    outcomes = await self._module.run(batch, options, None, tally.on_outcome)
            tally.unrun += len(batch) - len(outcomes)
            for example, outcome in zip(batch, outcomes, strict=False):
                if (
                    outcome.status in ("hung", "slow")
                    and tally.is_parallel
                    and tally.hung_alone < _HANGS_ALONE
                ):
                    async with turns.alone():
                        (outcome,) = await self._module.run([example], RunOptions(trace="calls"))
                    tally.hung_alone += outcome.status in ("hung", "slow")
                has_failed |= outcome.failing
                self._add(example, outcome)
            self._records.save(self._context.examples_of(self._kind, self._source) or [])
        return has_failed

    def _add(self, example: Example, outcome: Outcome) -> None:
        if self._kind == "doctest" and outcome.actual is not None and self._reads_the_world(example, outcome):
            outcome = replace(outcome, status="broken", message=_WORLDLY)
        needs = {**self._loaded, **self._all_saved_code} if outcome.spawns else self._loaded
        self._context.ran[self._source, example] = self._records.add(example, outcome, needs)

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
