"""The finding for a file that crashes as it is imported or started."""

from reflect_lsp.findings import Evidence, Finding
from reflect_lsp.languages import run_rules
from reflect_lsp.languages.python.runner.outcomes import Outcome
from reflect_lsp.languages.python.runner.wording import sentence
from reflect_lsp.languages.running.sentences import CRITIC
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span


def import_crash(snapshot: Snapshot, span: Span, shown: Outcome, seconds: float, kind: str) -> Finding:
    """`kind` names the evidence."""
    return Finding(
        snapshot,
        span,
        CRITIC,
        "run",
        run_rules.IMPORT_CRASH,
        "logic",
        "critical",
        "reproduced",
        sentence(shown, seconds, headline=True),
        evidence=(Evidence(kind, sentence(shown, seconds)),),
        method="run",
    )
