"""Findings as diagnostics."""

import textwrap
from collections.abc import Collection

from lsprotocol import types

from reflect_lsp.findings import GROUNDS, Evidence, Finding
from reflect_lsp.server.documents import range_in, uri_at
from reflect_lsp.text.spans import Span

SOURCE = "reflect"
_FIRST_LINE = 79
_SEVERITIES = {
    "critical": types.DiagnosticSeverity.Error,
    "major": types.DiagnosticSeverity.Warning,
    "minor": types.DiagnosticSeverity.Information,
}
_LINES_UNDERLINED = 6
_PROOFS = ("test", "doctest", "witness", "import")
_SINCE = {
    "change": "It passed before your change",
    "before": "It failed alike before your change",
}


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


def first_line(finding: Finding) -> str:
    message = " ".join(finding.message.split())
    short = textwrap.shorten(message, _FIRST_LINE, placeholder="…")
    return short if len(short) > _FIRST_LINE // 2 or short == message else message[: _FIRST_LINE - 1] + "…"


def evidence_of(finding: Finding) -> list[Evidence]:
    """The proof, then since when it fails, then the rest, without what only repeats the grounding."""
    items = [item for item in finding.evidence if item.text not in GROUNDS.values()]
    proofs = [item for item in items if item.kind in _PROOFS and finding.grounding == "reproduced"]
    rest = [item for item in items if item not in proofs]
    if not finding.since:
        return [*proofs, *rest]
    # The runner speaks of "the base". What the code gave there follows a colon.
    then = next((item.text.partition(": ")[2] for item in rest if item.kind == "before"), "")
    since = Evidence("since", _SINCE[finding.since] + (f": {then}" if then else "."))
    return [*proofs, since, *(item for item in rest if item.kind != "before")]


def is_in_proof(finding: Finding) -> bool:
    """A run's message is its proof, cut short."""
    start = finding.message.partition("…")[0]
    return finding.method == "run" and any(item.text.startswith(start) for item in finding.evidence)


def diagnostic(finding: Finding, uri: str, encoding: str) -> types.Diagnostic:
    # Neovim and Helix run these lines together and cut them at the window's edge, so the grounding is early.
    lines = [first_line(finding)]
    if finding.grounding != "tool":
        lines.append(f"({finding.grounding})")
    if lines[0] != finding.message and not any(finding.message in item.text for item in finding.evidence):
        lines.append(finding.message)
    lines += [f"{item.kind}: {item.text}" for item in evidence_of(finding)]
    if finding.snapshot.layout and finding.snapshot.layout.file:
        lines[0] = f"{finding.position.words.capitalize()}: {lines[0]}"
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
        "\n".join(lines),
        _SEVERITIES[finding.severity],
        code=finding.rule,
        source=SOURCE,
        related_information=related or None,
        data={"id": finding.id, "grounding": finding.grounding, "since": finding.since},
    )
