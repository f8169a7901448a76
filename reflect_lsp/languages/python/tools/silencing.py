"""Comments and settings that are meant for ruff and for type checkers."""

import re

from reflect_lsp.languages import Codes
from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.languages.python.tools.ruff_config import RuffConfig
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_NOQA = re.compile(r"#\s*noqa\b(?:\s*:([\sA-Z0-9,]+))?", re.IGNORECASE)
_TYPES = re.compile(r"#\s*type\s*:\s*ignore\b")
_UNDEFINED_NAME = "F821"


def _suppression_after(snapshot: Snapshot, offset: int) -> str:
    """Telling a comment from a string takes a parse, which most lines can be spared."""
    line = snapshot.lines.line_of(offset)
    if not snapshot.grammar.suppression.search(snapshot.lines.text(line)):
        return ""
    code, mark, rest = snapshot.slice(Span(offset, max(offset, snapshot.lines.span(line).end))).partition("#")
    if mark and not re.search(r"""["'}]""", code):
        return mark + rest
    return "".join(map(snapshot.slice, snapshot.syntax.comments_in(snapshot.lines.span(line))))


def is_type_ignored(snapshot: Snapshot, span: Span) -> bool:
    """ty itself passes over a `type: ignore` that names mypy's codes."""
    return bool(_TYPES.search(_suppression_after(snapshot, span.start)))


def silences(
    config: RuffConfig, snapshot: Snapshot, span: Span, codes: Codes, by_ruff: Diagnostic | None = None
) -> bool:
    """Silencing a fault for one tool silences the others' word for it, and mypy's codes count for ty.

    A rule's first ruff code stands for what ty or its query finds.
    """
    ruff, ty = codes.get("ruff", ()), codes.get("ty", ())
    comment = _suppression_after(snapshot, span.start)
    if ty and (
        _TYPES.search(comment) or any(re.search(rf"ty:\s*ignore\[.*{re.escape(c)}", comment) for c in ty)
    ):
        return True
    if by_ruff:
        return config.ignores(by_ruff.code, by_ruff.name, snapshot.path)
    if _UNDEFINED_NAME in ruff and snapshot.slice(span) in config.builtins:
        return True
    noqa = _NOQA.search(comment) if ruff else None
    if noqa and (noqa[1] is None or any(code in noqa[1].upper() for code in ruff)):
        return True
    return any(config.ignores(code, "", snapshot.path) for code in ruff[:1])
