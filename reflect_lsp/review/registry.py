"""Every critic."""

from reflect_lsp.review.critic import Critic
from reflect_lsp.review.opinions import MODEL
from reflect_lsp.review.queries import QUERIES
from reflect_lsp.review.runs import RUNS
from reflect_lsp.review.tools import TOOLS

CRITICS: list[Critic] = [
    TOOLS,
    QUERIES,
    RUNS,
    MODEL,
]
