"""Which of the tools' findings the base has too. Neither lines nor messages take part."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path

from reflect_lsp.findings import Finding
from reflect_lsp.syntax.nodes import header, in_prose, statement_at, tokens, walk
from reflect_lsp.syntax.spans import Span


def _statement(finding: Finding) -> tuple[str, ...]:
    """The tokens of the statement around it, without the name of its own definition."""
    snapshot = finding.snapshot
    statement = statement_at(snapshot.root, finding.span.start)
    span = header(statement) if statement else snapshot.lines.whole(finding.span)
    name = snapshot.unit_at(finding.span.start).name
    return tuple(token for token in tokens(snapshot.root, span) if token != name)


def _flagged(finding: Finding, prose: bool = True) -> tuple[bytes, ...]:
    """The tokens of the underlined code; without `prose`, not what its strings say."""
    root, data = finding.snapshot.root, finding.snapshot.data
    return tuple(
        data[node.start_byte : node.end_byte].replace(b"\r\n", b"\n")
        for node in walk(root, finding.span)
        if (not node.child_count or node.type == "string_content")
        and not node.is_extra
        and (prose or not in_prose(root, Span(node.start_byte, node.end_byte)))
    )


def _keys(finding: Finding, file: Path | None, is_changed: bool) -> list[Hashable]:
    """From the surest sign of being the same finding to the weakest."""
    statement, flagged, symbol = _statement(finding), _flagged(finding), finding.symbol
    keys = [
        (file, symbol, statement, flagged),
        # Its function was renamed, or the statement moved to another.
        (file, statement, flagged),
        # The statement was edited beside the fault, or its strings were reworded.
        (file, symbol, flagged),
        (file, symbol, _flagged(finding, prose=False)),
        # It moved to another file.
        (None if is_changed else file, statement, flagged),
    ]
    return [(finding.engine, finding.rule, key) for key in keys]


def inherited(
    head: Sequence[Finding],
    base: Sequence[Finding],
    moves: Mapping[Path, Path],
    is_touched: Callable[[Finding], bool],
) -> list[Finding]:
    """Those of the head that the base has. `moves` gives each changed file's path in the base.

    Each of the base's accounts for one, so a second copy of an old fault is new: the one on touched lines.
    """
    origins = {path: moves.get(path, path) for finding in head if (path := finding.path)}
    changed = set(moves.values())
    spare = [_keys(finding, finding.path, finding.path in changed) for finding in base]
    left = [
        (finding, _keys(finding, origins[finding.path], finding.path in moves))
        for finding in sorted(head, key=is_touched)
        if finding.path
    ]
    found = []
    for level in range(len(spare[0]) if spare else 0):
        waiting: dict[Hashable, list[list[Hashable]]] = defaultdict(list)
        for keys in spare:
            waiting[keys[level]].append(keys)
        unmatched = []
        for finding, keys in left:
            if waiting[keys[level]]:
                waiting[keys[level]].pop(0)
                found.append(finding)
            else:
                unmatched.append((finding, keys))
        left, spare = unmatched, [keys for some in waiting.values() for keys in some]
    return found
