"""Comments that silence a finding: ours, and those meant for ruff and type checkers."""

import re
from dataclasses import replace

from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.languages.python.syntax.nodes import ancestors, header, node_at, statement_at
from reflect_lsp.languages.python.tools.ruff_config import RuffConfig
from reflect_lsp.review.rules import Rule
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span

SUPPRESSION = re.compile(
    r"#\s*(?:noqa|nosec|(?:type|ty|reflect|pyright|ruff|flake8|pylint|mypy)\s*:\s*(?:ignore|noqa|disable|file-ignore)"
    r"|doctest\s*:\s*\+SKIP)[^#\r\n]*",
    re.IGNORECASE,
)
_OURS = re.compile(r"#\s*reflect\s*:\s*ignore\b(?:\s*\[([^\]]*)(\]))?", re.IGNORECASE)
_NOQA = re.compile(r"#\s*noqa\b(?:\s*:([\sA-Z0-9,]+))?", re.IGNORECASE)
_TYPES = re.compile(r"#\s*type\s*:\s*ignore\b")


def _comment(snapshot: Snapshot, line: int) -> Span | None:
    span = snapshot.lines.span(line)
    if b"#" not in snapshot.data[span.start : span.end]:
        return None
    node = node_at(snapshot.root, Span(span.end - 1, span.end))
    return Span(node.start_byte, span.end) if node.type == "comment" else None


def _comment_text(snapshot: Snapshot, line: int) -> str:
    comment = _comment(snapshot, line)
    return snapshot.slice(comment) if comment else ""


def _comment_line(snapshot: Snapshot, span: Span) -> int:
    """The first line from a span's start that can take a comment: not in a string, nor after a backslash."""
    lines = snapshot.lines
    for line in range(lines.line_of(span.start), len(lines)):
        end = lines.span(line).end
        around = ancestors(node_at(snapshot.root, Span(end, end + 1))) if end < len(snapshot.data) else ()
        continued = lines.text(line).endswith("\\") and not _comment(snapshot, line)
        if not continued and not any(node.type == "string" for node in around):
            return line
    return len(lines) - 1


def is_ignored(snapshot: Snapshot, span: Span, names: set[str]) -> bool:
    """By a comment on the finding's line, or on the first or last of its statement, where formatters put it."""
    lines = {_comment_line(snapshot, span)}
    if statement := statement_at(snapshot.root, span.start):
        covered = snapshot.lines.covered(header(statement))
        lines |= {covered[0], covered[-1]}
    for found in (found for line in lines for found in _OURS.finditer(_comment_text(snapshot, line))):
        if found[1] is None or names & set(re.split(r"[\s,]+", found[1].lower().replace("_", "-"))):
            return True
    return False


def ignore_edit(snapshot: Snapshot, span: Span, rule: str) -> Edit:
    """Inserts `# reflect: ignore[rule]`, or adds the rule to the one that is there."""
    line = _comment_line(snapshot, span)
    comment = _comment(snapshot, line)
    if comment and (found := _OURS.search(snapshot.slice(comment))) and found[2]:
        at = comment.start + len(found.string[: found.start(2)].encode())
        return Edit(Span(at, at), f", {rule}")
    end = snapshot.lines.span(line).end
    return Edit(Span(end, end), f"  # reflect: ignore[{rule}]")


def _suppression_after(snapshot: Snapshot, offset: int) -> str:
    """Telling a comment from a string takes a parse, which most lines can be spared."""
    line = snapshot.lines.line_of(offset)
    if not SUPPRESSION.search(snapshot.lines.text(line)):
        return ""
    code, mark, rest = snapshot.slice(Span(offset, max(offset, snapshot.lines.span(line).end))).partition("#")
    return mark + rest if mark and not re.search(r"""["'}]""", code) else _comment_text(snapshot, line)


def silences(
    config: RuffConfig, snapshot: Snapshot, span: Span, rule: Rule, by_ruff: Diagnostic | None = None
) -> bool:
    """Silencing a fault for one tool silences the others' word for it, and mypy's codes count for ty.

    A rule's first ruff code stands for what ty or its query finds.
    """
    comment = _suppression_after(snapshot, span.start)
    if rule.ty and (
        _TYPES.search(comment) or any(re.search(rf"ty:\s*ignore\[.*{c}", comment) for c in rule.ty)
    ):
        return True
    if by_ruff:
        return config.ignores(by_ruff.code, by_ruff.name, snapshot.path)
    if rule.id == "undefined-name" and snapshot.slice(span) in config.builtins:
        return True
    noqa = _NOQA.search(comment) if rule.ruff else None
    if noqa and (noqa[1] is None or any(code in noqa[1].upper() for code in rule.ruff)):
        return True
    return any(config.ignores(code, "", snapshot.path) for code in rule.ruff[:1])


def unsilenced(snapshot: Snapshot) -> Snapshot:
    """A copy whose suppression comments say nothing, with every offset as it was."""
    text = SUPPRESSION.sub(
        lambda found: re.sub(r"(?i)noqa|ignore", lambda word: "x" * len(word[0]), found[0]), snapshot.text
    )
    return replace(snapshot, data=text.encode())
