"""Every critic."""

from reflect_lsp.critique.critic import Critic
from reflect_lsp.critique.opinions import MODEL
from reflect_lsp.critique.queries import QUERIES
from reflect_lsp.critique.runs import RUNS
from reflect_lsp.critique.tools import TOOLS

CRITICS: list[Critic] = [
    TOOLS,
    QUERIES,
    RUNS,
    MODEL,
]
