"""`--format json`."""

from reflect_lsp.cli.formats.escaping import as_json
from reflect_lsp.cli.formats.outcome import Outcome
from reflect_lsp.revise.serialising import report_json


def render(outcome: Outcome) -> str:
    return as_json(report_json(outcome.report))
