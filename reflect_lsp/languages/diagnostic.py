"""What ruff and ty say, in our offsets."""

from dataclasses import dataclass

from reflect_lsp.findings import Candidate, Related
from reflect_lsp.text.spans import Span


@dataclass(frozen=True)
class Diagnostic:
    code: str
    message: str
    span: Span
    fix: Candidate | None = None
    related: tuple[Related, ...] = ()
    name: str = ""
    """ruff's word for the code, which its settings accept too."""
