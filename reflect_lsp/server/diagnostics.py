"""Findings as diagnostics and hovers."""

from collections.abc import Collection

from lsprotocol import types

from reflect_lsp.findings import Finding
from reflect_lsp.report.hover import markdown, plain_text
from reflect_lsp.server.documents import Document, range_in, uri_at
from reflect_lsp.text.spans import Span

SOURCE = "reflect"
_SEVERITIES = {
    "critical": types.DiagnosticSeverity.Error,
    "major": types.DiagnosticSeverity.Warning,
    "minor": types.DiagnosticSeverity.Information,
}
_LINES_UNDERLINED = 6


def is_left_to(tools: Collection[str], finding: Finding) -> bool:
    """True for what the user's own Ruff or ty already shows."""
    return finding.grounding == "tool" and any(evidence.kind in tools for evidence in finding.evidence)


def underlined(finding: Finding) -> Span:
    """A long block is marked by its first line, so that it stays readable."""
    lines = finding.snapshot.lines
    rows = lines.covered(finding.span)
    return (
        finding.span if len(rows) <= _LINES_UNDERLINED else Span(finding.span.start, lines.span(rows[0]).end)
    )


def diagnostic(finding: Finding, uri: str, encoding: str) -> types.Diagnostic:
    related = [
        types.DiagnosticRelatedInformation(
            types.Location(
                uri_at(finding.snapshot, other.span.start, uri),
                range_in(finding.snapshot, other.span, encoding),
            ),
            other.message,
        )
        for other in finding.related
    ]
    return types.Diagnostic(
        range_in(finding.snapshot, underlined(finding), encoding),
        plain_text(finding),
        _SEVERITIES[finding.severity],
        code=finding.rule,
        source=SOURCE,
        related_information=related or None,
        data={"id": finding.id, "grounding": finding.grounding, "since": finding.since},
    )


def hover(
    document: Document, findings: list[Finding], params: types.HoverParams, under_message: bool
) -> types.Hover | None:
    """`under_message` is for an editor that shows a diagnostic's first line right above."""
    place = document.span(types.Range(params.position, params.position), params.text_document.uri)
    here = [finding for finding in findings if place and underlined(finding).touches(place)]
    if not here:
        return None
    text = "\n\n---\n\n".join(markdown(finding, under_message) for finding in here)
    return types.Hover(
        types.MarkupContent(types.MarkupKind.Markdown, text), document.range(underlined(here[0]))
    )
