"""The model as a critic. Its machinery is imported only where a model is set."""

from collections.abc import AsyncGenerator

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.critic import Critic
from reflect_lsp.findings import Report
from reflect_lsp.jobs import Job


def _critique(context: Context, job: Job) -> AsyncGenerator[Report, None]:
    from reflect_lsp.critique.model.critic import critique

    return critique(context, job)


MODEL = Critic("model", "opinion", _critique, requires=lambda context: context.model is not None)
