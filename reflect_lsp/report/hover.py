"""Puts a finding in an editor's words: a diagnostic's plain text, and the Markdown of a hover."""

import re
import textwrap

from reflect_lsp.findings import GROUNDS, NO_GROUNDS, Evidence, Finding

_FIRST_LINE = 79
_PROOFS = ("test", "doctest", "witness", "import")
_SINCE = {
    "change": "It passed before your change",
    "before": "It failed alike before your change",
}
# Neovim shows the backslashes, so an underscore inside a name, which marks nothing up, gets none.
_MARKUP = re.compile(r"[\\`*\[\]<>&~]|(?<![^\W_])_|_(?![^\W_])")
_PLAIN_KINDS = {"since": "", "why here": "Why here: ", "also failing": "Also failing: "}


def first_line(finding: Finding) -> str:
    message = " ".join(finding.message.split())
    short = textwrap.shorten(message, _FIRST_LINE, placeholder="…")
    return short if len(short) > _FIRST_LINE // 2 or short == message else message[: _FIRST_LINE - 1] + "…"


def _evidence_of(finding: Finding) -> list[Evidence]:
    """Returns the proof, then since when it fails, then the rest, without what only repeats the grounding."""
    items = [item for item in finding.evidence if item != NO_GROUNDS]
    proofs = [item for item in items if item.kind in _PROOFS and finding.grounding == "reproduced"]
    rest = [item for item in items if item not in proofs]
    if not finding.since:
        return [*proofs, *rest]
    # The runner speaks of "the base", and an editor's user knows no such thing.
    then = next((item.quote for item in rest if item.kind == "before"), "")
    since = Evidence("since", _SINCE[finding.since] + (f": {then}" if then else "."))
    return [*proofs, since, *(item for item in rest if item.kind != "before")]


def plain_text(finding: Finding) -> str:
    # Neovim and Helix run these lines together and cut them at the window's edge, so the grounding is early.
    lines = [first_line(finding)]
    if finding.grounding != "tool":
        lines.append(f"({finding.grounding})")
    if lines[0] != finding.message and not any(finding.message in item.text for item in finding.evidence):
        lines.append(finding.message)
    lines += [finding.explanation] if finding.explanation else []
    lines += [f"{item.kind}: {item.text}" for item in _evidence_of(finding)]
    if finding.snapshot.layout and finding.snapshot.layout.file:
        lines[0] = f"{finding.position.words.capitalize()}: {lines[0]}"
    return "\n".join(lines)


def markdown(finding: Finding, under_message: bool = False) -> str:
    """Says what goes wrong and when, then how that is known, then what to do. The message is given once."""
    message = " ".join(finding.message.split())
    is_above = under_message and first_line(finding) == message
    heading = f"**{finding.rule}** ({finding.severity})"
    is_in_proof = finding.method == "run" and any(
        e.text.startswith(finding.message) for e in finding.evidence
    )
    if not (is_above or is_in_proof):
        heading += f": {_literal(message)}"
    evidence = [f"- {_line(item, finding, is_above)}" for item in _evidence_of(finding)]
    how = "\n".join([f"**How we know:** {GROUNDS[finding.grounding]}.", "", *evidence])
    what = [heading, _literal(finding.explanation or "")]
    paragraphs = [how, *what] if finding.method == "run" else [*what, how]
    if finding.why:
        paragraphs.append(f"**Why it matters.** {_literal(finding.why)}")
    if finding.suggestion:
        paragraphs.append(f"**Suggestion.** {_literal(finding.suggestion)}")
    return "\n\n".join(filter(None, [*paragraphs, f"reflect, id `{finding.id}`"]))


def _line(item: Evidence, finding: Finding, is_above: bool) -> str:
    text = item.text
    if finding.method == "analysis" and item.quote:
        # Each tool says the same in its own words. They add to a rule's own message only.
        if any(other.quote and other.quote in finding.message for other in finding.evidence):
            text = text.removesuffix(item.quote).rstrip(": ")
    elif is_above and text.startswith(finding.message):
        text = text.removeprefix(finding.message).lstrip(",; ") or "as above"
    return _PLAIN_KINDS.get(item.kind, f"{item.kind}: ") + _literal(text)


def _literal(text: str) -> str:
    """Text from code or a model may hold code spans, but no link, image or HTML."""
    parts = re.split(r"((?<!`)`[^`\n]+`(?!`))", " ".join(text.split()))
    return "".join(part if index % 2 else _MARKUP.sub(r"\\\g<0>", part) for index, part in enumerate(parts))
