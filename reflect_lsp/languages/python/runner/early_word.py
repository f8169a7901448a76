"""What a review says while its tests still run: how far they are, and the first failure that is certain."""

import time
from dataclasses import replace

from reflect_lsp.jobs import Job, Target
from reflect_lsp.languages.python.runner.causes import changed_cause, nearest_user
from reflect_lsp.languages.python.runner.dating import Dating, Failing
from reflect_lsp.languages.python.runner.diagnosis import Diagnosis
from reflect_lsp.languages.python.runner.due_examples import Listener
from reflect_lsp.languages.python.runner.failure_findings import failure_finding, with_date
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.repo.change import Change

_BETWEEN_COUNTS = 0.1
_MOST_TRIES = 3
"""Each takes a run at the base."""


class EarlyWord(Listener):
    def __init__(self, change: Change, dating: Dating, job: Job) -> None:
        self._change, self._dating, self._job = change, dating, job
        self._tries = _MOST_TRIES
        self._told_at = 0.0

    def of(self, runner: ModuleRunner, target: Target) -> Listener:
        """For the file whose tests run next."""
        self._runner, self._target = runner, target
        return self

    def collecting(self, files: int) -> None:
        self._job.on_step(f"loading the tests of {self._runner.path}", 0, 0)

    def counted(self, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._told_at > _BETWEEN_COUNTS:
            self._told_at = time.monotonic()
            self._job.on_step(f"{done:,} of {total:,} tests", done, total)

    async def failed(self, result: TestResult) -> None:
        """The finding sits on the change that the example ran, until its cause is known."""
        runner, context = self._runner, self._runner.context
        is_reviewed = any((runner.path, unit.symbol) in result.reach for unit in self._target.units)
        if not self._tries or self._target.selection or not (is_reviewed or self._job.only_new):
            return
        self._tries -= 1
        (dated,) = await self._dating.date([Failing(result.source, result.example, result.outcome)])
        if dated.since != "change" and (self._job.only_new or result.outcome.doubt):
            return
        own = frozenset(place for place in result.reach if place[0] == runner.path)
        frames = [frame for frame in result.outcome.frames if frame[0] == runner.path]
        cause = changed_cause(self._change, context, result.source, result.reach, dated.reach)
        cause = cause if dated.since == "change" else nearest_user(context, frames, own)
        if cause:
            self._tries = 0
            finding = failure_finding(runner, result, [], Diagnosis(), cause.span)
            finding = with_date(replace(finding, snapshot=cause.snapshot), dated)
            self._job.on_early([finding.masked(context.sources.masker([runner.path, result.source]).hide)])
