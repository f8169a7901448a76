"""A finding as the Markdown of a hover: the proof first, and the message once."""

import re

from lsprotocol import types

from reflect_lsp.findings import GROUNDS, Evidence, Finding
from reflect_lsp.server.diagnostics import evidence_of, first_line, is_in_proof, underlined
from reflect_lsp.server.documents import Document

# Neovim shows the backslashes, so an underscore inside a name, which marks nothing up, gets none.
_MARKUP = re.compile(r"[\\`*\[\]<>&~]|(?<![^\W_])_|_(?![^\W_])")
_TOOL_CODE = re.compile(r"([\w-]+): (.*)", re.DOTALL)
_PLAIN_KINDS = {"since": "", "why here": "Why here: ", "also failing": "Also failing: "}


def hover(
    document: Document, findings: list[Finding], params: types.HoverParams, under_message: bool
) -> types.Hover | None:
    """`under_message` is for an editor that shows a diagnostic's first line right above."""
    place = document.span(types.Range(params.position, params.position), params.text_document.uri)
    here = [finding for finding in findings if place and underlined(finding).touches(place)]
    if not here:
        return None
    text = "\n\n---\n\n".join(explanation(finding, under_message) for finding in here)
    return types.Hover(
        types.MarkupContent(types.MarkupKind.Markdown, text), document.range(underlined(here[0]))
    )


def explanation(finding: Finding, under_message: bool = False) -> str:
    message = " ".join(finding.message.split())
    is_above = under_message and first_line(finding) == message
    heading = f"**{finding.rule}** ({finding.severity})"
    if not (is_above or is_in_proof(finding)):
        heading += f": {_literal(message)}"
    evidence = [f"- {_line(item, finding, is_above)}" for item in evidence_of(finding)]
    how = "\n".join([f"**How we know:** {GROUNDS[finding.grounding]}.", "", *evidence])
    paragraphs = [how, heading] if finding.grounding == "reproduced" else [heading, how]
    if finding.why:
        paragraphs.append(f"**Why it matters.** {_literal(finding.why)}")
    if finding.suggestion:
        paragraphs.append(f"**Suggestion.** {_literal(finding.suggestion)}")
    return "\n\n".join([*paragraphs, f"reflect, id `{finding.id}`"])


def _line(item: Evidence, finding: Finding, is_above: bool) -> str:
    text = item.text
    if finding.method == "analysis" and (coded := _TOOL_CODE.fullmatch(text)) and _is_tools(item):
        # Each tool says the same in its own words. They add to a rule's own message only.
        is_said = any(
            other.text.partition(": ")[2] in finding.message for other in filter(_is_tools, finding.evidence)
        )
        text = coded[1] if is_said else text
    elif is_above and text.startswith(finding.message):
        text = text.removeprefix(finding.message).lstrip(",; ") or "as above"
    return _PLAIN_KINDS.get(item.kind, f"{item.kind}: ") + _literal(text)


def _is_tools(item: Evidence) -> bool:
    return item.kind not in ("model", "query", "change", "witness") and ": " in item.text


def _literal(text: str) -> str:
    """Text from code or a model may hold code spans, but no link, image or HTML."""
    parts = re.split(r"((?<!`)`[^`\n]+`(?!`))", " ".join(text.split()))
    return "".join(part if index % 2 else _MARKUP.sub(r"\\\g<0>", part) for index, part in enumerate(parts))
