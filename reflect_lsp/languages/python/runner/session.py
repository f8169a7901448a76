"""A module and its tests, loaded once and run many times. Each suite among the tests has a worker of its own."""

import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from reflect_lsp.languages.python.runner.connection import PATIENCE, WorkerConnection
from reflect_lsp.languages.python.runner.launch import Launch
from reflect_lsp.languages.python.runner.outcomes import BodySwap, Example, Loading, Outcome, RunOptions
from reflect_lsp.languages.python.runner.suites import Suite
from reflect_lsp.sandbox import Grants

__all__ = ["PATIENCE", "Launch", "WorkerSession"]


class WorkerSession:
    def __init__(
        self,
        launch: Launch,
        module: str,
        overlays: Mapping[str, str],
        tests: Sequence[str],
        imports: bool = True,
    ) -> None:
        """`module` is the file whose lines are traced. Without `imports`, only the tests may import it."""
        subject = {"module": module, "imports": imports and bool(module), "overlays": dict(overlays)}
        self.tests = frozenset(tests)
        suites: dict[Suite, list[str]] = defaultdict(list)
        for path in sorted(tests):
            suites[launch.suites.of(path)].append(path)
        own = launch.suites.around(module)
        # The first also runs the module's own examples, so it is one that belongs with the module.
        if not any(suite.folder == own.folder or not subject["imports"] for suite in suites):
            suites[own] = []
        self._workers = [
            WorkerConnection(launch, suite, subject, suites[suite])
            for suite in sorted(suites, key=lambda suite: suite.folder != own.folder)
        ]
        self._ungranted = self._workers[0]
        if launch.author == "project" and launch.grants != Grants():
            self._ungranted = WorkerConnection(replace(launch, author="reader"), own, subject, [])
        self._loading: Loading | None = None

    async def load(self) -> Loading:
        if self._loading is None:
            self._loading = functools.reduce(
                Loading.joined, [await worker.load() for worker in self._workers]
            )
        return self._loading

    async def run(
        self,
        examples: Sequence[Example],
        options: RunOptions,
        patch: BodySwap | None = None,
        on_outcome: Callable[[], None] = lambda: None,
    ) -> list[Outcome]:
        """An outcome for each example in order, until `options` say to stop."""
        outcomes: list[Outcome] = []
        while len(outcomes) < len(examples) and not _enough(outcomes, options):
            rest = examples[len(outcomes) :]
            outcomes += await self._worker_for(rest[0]).run(
                self._leading(rest), options, patch, outcomes, on_outcome
            )
        return outcomes[: len(examples)]

    async def close(self) -> None:
        for worker in (*self._workers, self._ungranted):
            await worker.close()

    def _leading(self, examples: Sequence[Example]) -> list[Example]:
        """Those at the start that one worker runs."""
        worker = self._worker_for(examples[0])
        return list(takewhile(lambda example: self._worker_for(example) is worker, examples))

    def _worker_for(self, example: Example) -> WorkerConnection:
        """Only the project's own tests and doctests run where the user's grants are."""
        if example.kind not in ("test", "doctest"):
            return self._ungranted
        path = example.name.partition("::")[0] if example.kind == "test" else None
        return next((worker for worker in self._workers if path in worker.tests), self._workers[0])


def _enough(outcomes: Sequence[Outcome], options: RunOptions) -> bool:
    failures = sum(outcome.status not in ("passed", "skipped") for outcome in outcomes)
    hangs = sum(outcome.status in ("hung", "slow") for outcome in outcomes)
    return failures >= (options.failures or sys.maxsize) or hangs >= (options.hangs or sys.maxsize)
