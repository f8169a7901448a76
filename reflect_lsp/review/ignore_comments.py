"""Our comments that silence a finding."""

import re
from dataclasses import replace

from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span

_OURS = re.compile(r"(?:#|//|/\*)\s*reflect\s*:\s*ignore\b(?:\s*\[([^\]]*)(\]))?", re.IGNORECASE)
_GAPS = {"#": "  "}
"""What formatters put before a comment's mark, where it is not one space."""


def _comments(snapshot: Snapshot, line: int) -> list[Span]:
    return snapshot.syntax.comments_in(snapshot.lines.span(line))


def is_ignored(snapshot: Snapshot, span: Span, names: set[str]) -> bool:
    """By a comment on the finding's line, or on the first or last of its statement, where formatters put it."""
    lines = {snapshot.lines.line_of(span.start), snapshot.syntax.comment_line(span)}
    if statement := snapshot.syntax.statement_at(span.start):
        covered = snapshot.lines.covered(statement.head)
        lines |= {covered[0], covered[-1]}
        # Prettier moves a comment from behind an opening brace to the next line.
        is_alone = snapshot.lines.text(covered[-1] + 1).lstrip().startswith(snapshot.grammar.comment)
        lines |= {covered[-1] + 1} if is_alone and snapshot.slice(statement.head).endswith("{") else set()
    comments = (snapshot.slice(comment) for line in lines for comment in _comments(snapshot, line))
    for found in (found for comment in comments for found in _OURS.finditer(comment)):
        if found[1] is None or names & set(re.split(r"[\s,]+", found[1].lower().replace("_", "-"))):
            return True
    return False


def ignore_edit(snapshot: Snapshot, span: Span, rule: str) -> Edit:
    """Inserts `# reflect: ignore[rule]`, or adds the rule to the one that is there."""
    line = snapshot.syntax.comment_line(span)
    for comment in _comments(snapshot, line):
        if (found := _OURS.search(snapshot.slice(comment))) and found[2]:
            at = comment.start + len(found.string[: found.start(2)].encode())
            return Edit(Span(at, at), f", {rule}")
    end = snapshot.lines.span(line).end
    mark = snapshot.grammar.comment
    return Edit(Span(end, end), f"{_GAPS.get(mark, ' ')}{mark} reflect: ignore[{rule}]")


def unsilenced(snapshot: Snapshot) -> Snapshot:
    """A copy whose suppression comments say nothing, with every offset as it was."""
    text = snapshot.grammar.suppression.sub(
        lambda found: re.sub(r"(?i)noqa|ignore", lambda word: "x" * len(word[0]), found[0]), snapshot.text
    )
    return replace(snapshot, data=text.encode())
