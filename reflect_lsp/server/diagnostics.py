"""Findings as diagnostics, and as the Markdown of a hover."""

import re
import textwrap
from collections.abc import Collection

from lsprotocol import types

from reflect_lsp.findings import GROUNDS, Evidence, Finding
from reflect_lsp.server.documents import Document
from reflect_lsp.text.spans import Span

SOURCE = "reflect"
_FIRST_LINE = 79
_SEVERITIES = {
    "critical": types.DiagnosticSeverity.Error,
    "major": types.DiagnosticSeverity.Warning,
    "minor": types.DiagnosticSeverity.Information,
}
_LINES_UNDERLINED = 6
# Neovim shows the backslashes, so an underscore inside a name, which marks nothing up, gets none.
_MARKUP = re.compile(r"[\\`*\[\]<>&~]|(?<![^\W_])_|_(?![^\W_])")


def visible(document: Document, evidence_only: Collection[str]) -> list[Finding]:
    """Without what the user's own Ruff or ty already shows."""
    return [
        finding
        for finding in document.findings
        if finding.grounding != "tool"
        or not any(evidence.kind in evidence_only for evidence in finding.evidence)
    ]


def underlined(finding: Finding) -> Span:
    """A long block is marked by its first line, so that it stays readable."""
    lines = finding.snapshot.lines
    rows = lines.covered(finding.span)
    return (
        finding.span if len(rows) <= _LINES_UNDERLINED else Span(finding.span.start, lines.span(rows[0]).end)
    )


def first_line(finding: Finding) -> str:
    message = " ".join(finding.message.split())
    short = textwrap.shorten(message, _FIRST_LINE, placeholder="…")
    return short if len(short) > _FIRST_LINE // 2 or short == message else message[: _FIRST_LINE - 1] + "…"


def _evidence(finding: Finding) -> list[Evidence]:
    """Without what only repeats the grounding."""
    return [item for item in finding.evidence if item.text != GROUNDS[finding.grounding]]


def diagnostic(document: Document, finding: Finding) -> types.Diagnostic:
    # Neovim and Helix run these lines together and cut them at the window's edge, so the grounding is early.
    lines = [first_line(finding), *[f"({finding.grounding})"] * (finding.grounding != "tool")]
    if lines[0] != finding.message and not any(
        finding.message in evidence.text for evidence in finding.evidence
    ):
        lines.append(finding.message)
    lines += [f"{evidence.kind}: {evidence.text}" for evidence in _evidence(finding)]
    related = [
        types.DiagnosticRelatedInformation(
            types.Location(document.uri, document.range(other.span)), other.message
        )
        for other in finding.related
    ]
    return types.Diagnostic(
        document.range(underlined(finding)),
        "\n".join(lines),
        _SEVERITIES[finding.severity],
        code=finding.rule,
        source=SOURCE,
        related_information=related or None,
        data={"id": finding.id, "grounding": finding.grounding},
    )


def _literal(text: str) -> str:
    """Text from code or a model may hold code spans, but no link, image or HTML."""
    parts = re.split(r"((?<!`)`[^`\n]+`(?!`))", " ".join(text.split()))
    return "".join(part if index % 2 else _MARKUP.sub(r"\\\g<0>", part) for index, part in enumerate(parts))


def explanation(finding: Finding) -> str:
    paragraphs = [f"**{finding.rule}** ({finding.severity}): {_literal(finding.message)}"]
    if finding.why:
        paragraphs.append(f"**Why it matters.** {_literal(finding.why)}")
    evidence = [f"- {item.kind}: {_literal(item.text)}" for item in _evidence(finding)]
    paragraphs.append(
        "\n".join([f"**How we know.** *{finding.grounding}*: {GROUNDS[finding.grounding]}.", "", *evidence])
    )
    if finding.suggestion:
        paragraphs.append(f"**Suggestion.** {_literal(finding.suggestion)}")
    return "\n\n".join([*paragraphs, f"reflect, id `{finding.id}`"])


def hover(document: Document, findings: list[Finding], position: types.Position) -> types.Hover | None:
    place = document.span(types.Range(position, position))
    here = [finding for finding in findings if underlined(finding).touches(place)]
    if not here:
        return None
    content = types.MarkupContent(types.MarkupKind.Markdown, "\n\n---\n\n".join(map(explanation, here)))
    return types.Hover(content, document.range(underlined(here[0])))
