"""Shows findings as diagnostics and hovers."""

from collections.abc import Collection

from lsprotocol import types

from reflect_lsp.findings import Finding
from reflect_lsp.report.hover import markdown, plain_text
from reflect_lsp.server.documents import range_in, uri_at
from reflect_lsp.text import Span

_SEVERITIES = {
    "critical": types.DiagnosticSeverity.Error,
    "major": types.DiagnosticSeverity.Warning,
    "minor": types.DiagnosticSeverity.Information,
}
_LINES_UNDERLINED = 6


def is_left_to(tools: Collection[str], finding: Finding) -> bool:
    """Returns whether the user's own checker, such as Ruff, already shows a finding."""
    return finding.grounding == "tool" and any(evidence.kind in tools for evidence in finding.evidence)


def underlined(finding: Finding) -> Span:
    """A long block is marked by its first line, so that it stays readable."""
    lines, span = finding.snapshot.lines, finding.span
    rows = lines.covered(span)
    return span if len(rows) <= _LINES_UNDERLINED else Span(span.start, lines.span(rows[0]).end)


def diagnostic(finding: Finding, uri: str, encoding: str) -> types.Diagnostic:
    snapshot, related = finding.snapshot, []
    for other in finding.related:
        place = uri_at(snapshot, other.span.start, uri), range_in(snapshot, other.span, encoding)
        related.append(types.DiagnosticRelatedInformation(types.Location(*place), other.message))
    return types.Diagnostic(
        range_in(snapshot, underlined(finding), encoding),
        plain_text(finding),
        _SEVERITIES[finding.severity],
        code=finding.rule,
        source="reflect",
        related_information=related or None,
        data={"id": finding.id, "grounding": finding.grounding, "since": finding.since},
    )


def hover(findings: list[Finding], cursor: Span, encoding: str, under_message: bool) -> types.Hover | None:
    """`under_message` is for an editor that shows a diagnostic's first line right above."""
    here = [finding for finding in findings if underlined(finding).touches(cursor)]
    if not here:
        return None
    text = "\n\n---\n\n".join(markdown(finding, under_message) for finding in here)
    marked = range_in(here[0].snapshot, underlined(here[0]), encoding)
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text), marked)
