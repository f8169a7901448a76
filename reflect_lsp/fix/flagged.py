"""Which statements a fix may change, and that it leaves the others as they were."""

from collections.abc import Sequence

from reflect_lsp.findings import Finding
from reflect_lsp.text.spans import Span
from reflect_lsp.text.syntax import Statement

_RELEASES = frozenset({"close", "release", "aclose", "Close", "Unlock"})
_BLOCK_WORDS = frozenset({"for", "while", "if", "elif"})
_COMMON_HEADS = frozenset({"else", "try", "except", "catch", "finally"})


def unflagged_problem(
    findings: Sequence[Finding], old: Sequence[Statement], new: Sequence[Statement]
) -> str | None:
    """Every other statement is still there, in order. It may be wrapped anew, but not moved to another block."""
    free = [span for finding in findings for span in _changeable(finding, old, new)]
    heads = {s.tokens for s in old if s.tokens[0] not in _COMMON_HEADS} & {s.tokens for s in new}
    # A head that the fix rewrote is still the same block, and is known by its keyword.
    rewritten = {s.tokens[0] for s in old if s.tokens not in heads} & _BLOCK_WORDS

    def blocks(statement: Statement) -> list[tuple[str, ...]]:
        return [h if h in heads else h[:1] for h in statement.around if h in heads or h[0] in rewritten]

    remaining = iter(new)
    for statement in old:
        if statement.kind == "import" or any(span.contains(statement.head) for span in free):
            continue
        if not any(s.tokens == statement.tokens and blocks(s) == blocks(statement) for s in remaining):
            line = findings[0].snapshot.lines.line_of(statement.head.start) + 1
            return (
                f"it changes line {line}, which was not flagged; change the flagged statement or add new ones"
            )
    return None


def _changeable(finding: Finding, old: Sequence[Statement], new: Sequence[Statement]) -> list[Span]:
    places = [finding.span, *(related.span for related in finding.related)]
    flagged = [s for s in old if any(s.head.overlaps(place) for place in places)]
    # A loop's or a branch's body goes with its head. A function's does not.
    free = [s.head if s.kind == "definition" else s.span for s in flagged]
    bound = {name for statement in flagged for name in statement.binds}
    # A query that gains parameters changes the call that runs it, and a `with` makes a `close` needless.
    free += [
        s.head
        for s in old
        if bound & set(s.tokens) and (finding.category == "security" or _RELEASES & set(s.tokens))
    ]
    if finding.grounding != "tool":
        return free
    # A tool flags where a fault shows. Its cause may be where the value was made, or the loop around it.
    blamed = flagged[-1].head if finding.category == "security" and flagged else finding.span
    names = set(filter(str.isidentifier, finding.snapshot.syntax.tokens(blamed))) - {"for", "in"}
    free += [s.head for s in old if names & s.binds]
    free += [
        s.head for s in old if s.kind == "loop" and s.span.contains(finding.span) and names & set(s.tokens)
    ]
    if finding.rule == "undefined-name":
        respelt = {s.tokens[1:] for s in new if s.tokens[0] in names}
        free += [s.head for s in old if s.binds and s.tokens[1:] in respelt]
    return free
