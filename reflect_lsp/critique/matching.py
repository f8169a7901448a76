"""Which of the tools' findings are new after a change or a fix. Neither lines nor messages take part."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path

from reflect_lsp.findings import Finding
from reflect_lsp.text.syntax import Tokens

Keyed = Sequence[tuple[Finding, Hashable]]


def _statement(finding: Finding) -> Tokens:
    """The tokens of the statement around it, without the name of its own definition."""
    snapshot = finding.snapshot
    name = snapshot.unit_at(finding.span.start).name
    return tuple(
        token for token in snapshot.syntax.plain_tokens(snapshot.head_at(finding.span)) if token != name
    )


def _keys(finding: Finding, file: Path | None, is_changed: bool) -> list[Hashable]:
    """From the surest sign of being the same finding to the weakest."""
    syntax = finding.snapshot.syntax
    statement, flagged, symbol = _statement(finding), syntax.plain_tokens(finding.span), finding.symbol
    keys = [
        (file, symbol, statement, flagged),
        # Its function was renamed, or the statement moved to another.
        (file, statement, flagged),
        # The statement was edited beside the fault, or its strings were reworded.
        (file, symbol, flagged),
        (file, symbol, syntax.tokens(finding.span, prose=False)),
        # It moved to another file.
        (None if is_changed else file, statement, flagged),
    ]
    return [(finding.engine, finding.rule, key) for key in keys]


def brought_in(
    head: Sequence[Finding],
    base: Sequence[Finding],
    moves: Mapping[Path, Path],
    is_touched: Callable[[Finding], bool] = lambda _: False,
) -> list[Finding]:
    """Those of the head that the base lacks. `moves` gives each changed file's path in the base.

    Each of the base's accounts for one, so a second copy of an old fault is new: the one on touched lines.
    """
    changed = set(moves.values())
    # Most findings lie in files that nobody touched, where the place alone decides, and costs no parsing.
    left, spare = _unpaired(
        [(f, (f.path, f.engine, f.rule, f.span)) for f in head if f.path not in moves],
        [(f, (f.path, f.engine, f.rule, f.span)) for f in base],
    )
    left += (f for f in head if f.path in moves)
    left.sort(key=is_touched)
    keys = {id(f): _keys(f, f.path and moves.get(f.path, f.path), f.path in moves) for f in left}
    keys |= {id(f): _keys(f, f.path, f.path in changed) for f in spare}
    for level in range(max(map(len, keys.values()), default=0)):
        left, spare = _unpaired(*([(f, keys[id(f)][level]) for f in side] for side in (left, spare)))
    return left


def _unpaired(head: Keyed, base: Keyed) -> tuple[list[Finding], list[Finding]]:
    """The findings of each side that get no partner with their key."""
    waiting: dict[Hashable, list[Finding]] = defaultdict(list)
    for finding, key in base:
        waiting[key].append(finding)
    left = []
    for finding, key in head:
        if waiting[key]:
            waiting[key].pop(0)
        else:
            left.append(finding)
    return left, [finding for some in waiting.values() for finding in some]
