"""A rule's `message` and `fix`, filled in with the code that it matched."""

from collections.abc import Mapping
from string import Template

from reflect_lsp.findings import Candidate
from reflect_lsp.review.rules import Rule
from reflect_lsp.text.lines import indentation
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span


def message_of(rule: Rule, captured: Mapping[str, str]) -> str:
    return " ".join(Template(rule.message or "").safe_substitute(captured).split())


def proposal_of(rule: Rule, snapshot: Snapshot, span: Span, captured: Mapping[str, str]) -> Candidate | None:
    """The later lines of a template are indented like the line that it starts on."""
    if rule.fix is None:
        return None
    line_break = snapshot.newline + indentation(snapshot.slice(snapshot.lines.whole(span)))
    text = Template(rule.fix.strip("\n").replace("\n", line_break)).safe_substitute(captured)
    return Candidate(
        Patch.of(snapshot, snapshot.syntax.with_imports([Edit(span, text)], rule.imports)),
        "",
        "template",
        rule.safe,
    )
