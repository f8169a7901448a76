"""A `Diagnostic` is what a tool says, in our offsets."""

from dataclasses import dataclass
from typing import Literal

from reflect_lsp.findings import Candidate, Related
from reflect_lsp.text import Span

PARSE_ERROR = "invalid-syntax"
"""Every tool's syntax errors get this code."""
ANY_OTHER = "*"
"""This stands for each code of a tool that no rule takes."""

Certainty = Literal["sure", "unsure", "sometimes", "false"]
"""`unsure` may be false or do no harm, and `sometimes` holds for some values: both are minor. `false` is not shown."""


@dataclass(frozen=True)
class Diagnostic:
    code: str
    message: str
    span: Span
    fix: Candidate | None = None
    related: tuple[Related, ...] = ()
    name: str = ""
    """The tool's settings accept this word for the code too."""
    is_confirmed: bool = False
    """We know more than the tool does, so it is no lead whatever its rule."""
    missing_package: str = ""
    """It is about an import of somebody else's package, which is not installed."""
    certainty: Certainty = "sure"
