"""Reads and writes our comments that silence a finding."""

import re
from dataclasses import replace

from reflect_lsp.settings.languages import has_tools
from reflect_lsp.text import Edit, Snapshot, Span
from reflect_lsp.text.comments import comment_marks
from reflect_lsp.text.spans import indentation

_OURS = re.compile(r"(?:#|//-?|/\*|--|[;%!*])\s*reflect\s*:\s*ignore\b(?:\s*\[([^\]]*)(\]))?", re.IGNORECASE)


def _comments(snapshot: Snapshot, line: int) -> list[Span]:
    return snapshot.syntax.comments_in(snapshot.lines.span(line))


def _comment_above(snapshot: Snapshot, line: int) -> set[int]:
    """Returns the line above, if it holds one of our comments and no code."""
    found = _OURS.search(snapshot.lines.text(line - 1)) if line else None
    return {line - 1} if found and not re.search(r"\w", found.string[: found.start()]) else set()


def is_ignored(snapshot: Snapshot, span: Span, names: set[str]) -> bool:
    """Looks for a comment on the finding's line, and on the first and last of its statement, as formatters move it."""
    lines = {snapshot.lines.line_of(span.start), snapshot.syntax.comment_line(span)}
    if not has_tools(snapshot.grammar.name):
        lines |= {above for line in lines for above in _comment_above(snapshot, line)}
    elif statement := snapshot.syntax.statement_at(span.start):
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


def ignore_edit(snapshot: Snapshot, span: Span, rule: str) -> Edit | None:
    """Inserts `# reflect: ignore[rule]`, or adds the rule to the one that is there. None where no comment fits.

    Without tools it goes on a line of its own: in a Dockerfile or a `.properties` file, no comment may follow code.
    """
    is_trailing = has_tools(snapshot.grammar.name)
    line = snapshot.syntax.comment_line(span)
    if not is_trailing:
        line = min(_comment_above(snapshot, line), default=line)
    for comment in _comments(snapshot, line):
        if (found := _OURS.search(snapshot.slice(comment))) and found[2]:
            at = comment.start + len(found.string[: found.start(2)].encode())
            return Edit(Span(at, at), f", {rule}")
    code = snapshot.lines.span(line)
    marks = comment_marks(snapshot, code.start)
    if marks is None or (not is_trailing and code.start == 0 and snapshot.data.startswith((b"#!", b"<?"))):
        return None
    text = f"{marks[0]} reflect: ignore[{rule}] {marks[1]}".rstrip()
    if is_trailing:
        # Formatters put two spaces before a `#`, and one before any other mark.
        return Edit(Span(code.end, code.end), ("  " if marks[0] == "#" else " ") + text)
    return Edit(Span(code.start, code.start), indentation(snapshot.slice(code)) + text + snapshot.newline)


def unsilenced(snapshot: Snapshot) -> Snapshot:
    """Returns a copy whose suppression comments say nothing, with every offset as it was."""
    text = snapshot.grammar.suppression.sub(
        lambda found: re.sub(r"(?i)noqa|ignore", lambda word: "x" * len(word[0]), found[0]), snapshot.text
    )
    return replace(snapshot, data=text.encode())
