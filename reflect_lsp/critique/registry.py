"""Lists every critic."""

from typing import TYPE_CHECKING

from reflect_lsp.critique.context import Context, Critic
from reflect_lsp.critique.queries import QUERIES
from reflect_lsp.critique.runs import RUNS
from reflect_lsp.critique.tools import TOOLS
from reflect_lsp.jobs import Job

if TYPE_CHECKING:
    from reflect_lsp.critique.model.critic import ModelReview


def start_model(context: Context, job: Job) -> "ModelReview":
    """The model's machinery is imported only where a model is set."""
    from reflect_lsp.critique.model.critic import ModelReview

    return ModelReview(context, job)


MODEL = Critic(
    "model", "opinion", lambda *work: start_model(*work).reports(), lambda context: bool(context.model)
)
CRITICS: list[Critic] = [TOOLS, QUERIES, RUNS, MODEL]
