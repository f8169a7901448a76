"""A dry run counts what a review would send, and sends nothing."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Self

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.model.critic import plan
from reflect_lsp.findings import Report
from reflect_lsp.jobs import Job
from reflect_lsp.model.budget import estimate_tokens


@dataclass(frozen=True)
class Estimate:
    """It covers the critique alone: look-ups, second opinions and fixes depend on what it finds."""

    requests: int = 0
    prompt_tokens: int = 0
    """The count is on the high side, as the budget's is."""
    most_completion_tokens: int = 0
    units: int = 0
    units_cached: int = 0
    prompt_cost: float = 0.0
    most_cost: float = 0.0
    """This has every reply at its limit. Costs are 0 without prices."""


@dataclass(frozen=True)
class DryRun(Report):
    """It has no findings, because nothing was reviewed."""

    estimate: Estimate = Estimate()

    @classmethod
    def of(cls, report: Report, estimates: Sequence[Estimate]) -> Self:
        total = Estimate(*map(sum, zip(*map(astuple, estimates), strict=True)))
        return cls(
            (), report.failures, report.notes, files=report.files, skipped=report.skipped, estimate=total
        )


async def estimate(context: Context, job: Job) -> tuple[Report, Estimate]:
    budget, settings = job.budget, context.settings
    assert budget is not None
    free, requests = await plan(context, job)
    prompts = [request.prompt() for request in requests]
    sent = sum(estimate_tokens(prompt.system + prompt.user) for prompt in prompts)
    replies = len(prompts) * settings.reply_tokens
    notes = []
    if not settings.model:
        notes.append("No model is named, so a review would send nothing; this is what one would get")
    if sent > settings.max_tokens:
        cap = f"{settings.max_tokens:,} tokens ({settings.named('max_tokens')})"
        notes.append(f"That is over the budget of {cap}")
    if settings.max_cost is not None and budget.price(sent, 0) > settings.max_cost:
        notes.append(f"That is over the cost budget of {settings.max_cost:g} ({settings.named('max_cost')})")
    report = Report.merged([free, Report(notes=tuple(notes), files=len(job.targets))])
    units = sum(len(request.items) for request in requests)
    costs = budget.price(sent, 0), budget.price(sent, replies)
    return report, Estimate(len(prompts), sent, replies, units, report.usage.units_cached, *costs)
