"""A `Critic` is all that the driver knows of one way to find faults."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace

from reflect_lsp.critique.context import Context
from reflect_lsp.findings import Method, Report
from reflect_lsp.jobs import Job, Target


@dataclass(frozen=True)
class Critic:
    name: str
    method: Method
    """It decides the cost. An analysis is free and goes first; a run takes time, and an opinion tokens."""
    critique: Callable[[Context, Job], AsyncGenerator[Report, None]]
    """It yields reports as they become ready. What could not be judged is a failure in one, not an exception."""
    requires: Callable[[Context], bool] = lambda context: True

    async def reports(self, context: Context, job: Job) -> AsyncGenerator[Report, None]:
        method = self.method
        async with aclosing(self.critique(context.with_buffers(job.snapshots), job)) as reports:
            async for report in reports:
                findings = (f if f.method == method else replace(f, method=method) for f in report.findings)
                yield replace(report, findings=tuple(findings))

    async def report(self, context: Context, job: Job) -> Report:
        return Report.merged([report async for report in self.reports(context, job)])


def by_language(job: Job) -> dict[str, Job]:
    groups: dict[str, list[Target]] = defaultdict(list)
    for target in job.targets:
        groups[target.snapshot.grammar.name].append(target)
    return {name: replace(job, targets=tuple(targets)) for name, targets in groups.items()}
