"""Decides which of the tools' findings are new after a change or a fix. Neither lines nor messages take part."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from reflect_lsp.findings import Finding

T = TypeVar("T")


def brought_in(
    head: Sequence[Finding],
    base: Sequence[Finding],
    moves: Mapping[Path, Path],
    is_touched: Callable[[Finding], bool] = lambda _: False,
) -> list[Finding]:
    """Returns the findings of the head that the base lacks. `moves` gives each changed file's path in the base.

    Each of the base's accounts for one, so a second copy of an old fault is new: the one on touched lines.
    """
    files = {id(f): f.path and moves.get(f.path, f.path) for f in head} | {id(f): f.path for f in base}
    # Most findings are on lines that stayed as they were, which costs no parsing to see.
    lines = {id(f): (files[id(f)], f.engine, f.rule, *_texts(f)) for f in (*head, *base)}
    has, had = (Counter(lines[id(f)] for f in side) for side in (head, base))
    left, spare = ([f for f in side if has[lines[id(f)]] != had[lines[id(f)]]] for side in (head, base))
    left.sort(key=is_touched)
    changed = set(moves.values())
    return unpaired(left, spare, lambda f: _keys(f, files[id(f)], files[id(f)] in changed))


def _texts(finding: Finding) -> tuple[str, str]:
    snapshot = finding.snapshot
    return snapshot.slice(snapshot.lines.whole(finding.span)), snapshot.slice(finding.span)


def _keys(finding: Finding, file: Path | None, is_changed: bool) -> list[Hashable]:
    """Lists what two findings may share, from the surest sign that they are one to the weakest."""
    snapshot, span, symbol = finding.snapshot, finding.span, finding.symbol
    syntax, own_name = snapshot.syntax, snapshot.unit_at(span.start).name
    statement = tuple(token for token in syntax.plain_tokens(snapshot.head_at(span)) if token != own_name)
    flagged = syntax.plain_tokens(span)
    keys = [
        (file, symbol, statement, flagged, None if is_changed else span),
        # Its function was renamed, or the statement moved to another.
        (file, statement, flagged),
        # The statement was edited beside the fault, or its strings were reworded.
        (file, symbol, flagged),
        (file, symbol, syntax.tokens(span, prose=False)),
        # It moved to another file.
        (None if is_changed else file, statement, flagged),
    ]
    return [(finding.engine, finding.rule, key) for key in keys]


def unpaired(head: list[T], base: list[T], keys_of: Callable[[T], Sequence[Hashable]]) -> list[T]:
    """Returns the items of the head that get no partner in the base: by their first key, or else by a later one."""
    keys = {id(item): keys_of(item) for item in ((*head, *base) if head else ())}
    for level in range(max(map(len, keys.values()), default=0)):
        waiting: dict[Hashable, list[T]] = defaultdict(list)
        for item in base:
            waiting[keys[id(item)][level]].append(item)
        left = []
        for item in head:
            if partners := waiting[keys[id(item)][level]]:
                partners.pop(0)
            else:
                left.append(item)
        head, base = left, [item for some in waiting.values() for item in some]
    return head
