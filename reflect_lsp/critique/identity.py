"""Names for findings that survive moved lines and reworded messages, and the dismissals that they match."""

import hashlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from reflect_lsp.findings import Finding
from reflect_lsp.store.dismissals import Dismissal
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_MOST_OCCURRENCES = 10


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:10]


def statement_key(finding: Finding) -> str:
    """A hash of the tokens of the statement around a finding; of its header, if it is compound."""
    return _digest(finding.snapshot.syntax.tokens(finding.snapshot.head_at(finding.span)))


def _plain_key(snapshot: Snapshot, head: Span) -> str:
    return _digest(snapshot.syntax.plain_tokens(head))


def _former_keys(snapshot: Snapshot, head: Span) -> set[str]:
    return set(map(_digest, snapshot.syntax.spellings(head)))


def identified(findings: Iterable[Finding], name: str | None) -> list[Finding]:
    """One file's findings in source order, with ids and node types. `name` is its path from the root."""
    seen: Counter[tuple[str, str, str]] = Counter()
    alike: Counter[tuple[str, str, str]] = Counter()
    named = []
    for finding in sorted(findings, key=lambda finding: (finding.span, finding.rule)):
        snapshot = finding.snapshot
        key = (finding.symbol, finding.rule, statement_key(finding))
        plain = (finding.symbol, finding.rule, _plain_key(snapshot, snapshot.head_at(finding.span)))
        node = finding.node or snapshot.syntax.node_at(finding.span)[1]
        shape = f"{plain[2]}.{alike[plain]}"
        named.append(replace(finding, id=_digest(name, *key, seen[key]), node=node, shape=shape))
        seen[key] += 1
        alike[plain] += 1
    return named


def dismissal_of(finding: Finding, name: str | None, reason: str = "") -> Dismissal:
    """A model rarely says a thing the same way twice, so its dismissal covers the whole statement."""
    is_unproved = finding.method == "opinion" and finding.grounding != "reproduced"
    return Dismissal(
        path=name or "",
        symbol=finding.symbol,
        rule=finding.rule,
        id=finding.id,
        statement=statement_key(finding) if finding.method == "opinion" else "",
        claim=_digest(finding.message) if is_unproved else "",
        shape=finding.shape,
        reason=reason,
    )


class DismissalIndex:
    """A dismissal outlasts a formatter, and follows its file to another name.

    `was_at` says whether the file of one name may be the one that had another.
    """

    def __init__(self, entries: Iterable[Dismissal], was_at: Callable[[str, str], bool]) -> None:
        self._was_at = was_at
        self._followed: dict[Dismissal, str] = {}
        """The file that each entry of a renamed one went to. It covers no second."""
        self._by_id: dict[str, Dismissal] = {}
        self._by_symbol: dict[str, list[Dismissal]] = defaultdict(list)
        for entry in entries:
            self._by_id[entry.id] = entry
            self._by_symbol[entry.symbol].append(entry)

    def covering(self, finding: Finding, name: str | None) -> list[Dismissal]:
        found = self._of_its_statement(finding, name)
        if finding.method != "opinion" or finding.grounding != "reproduced":
            return found
        # Whoever dismissed a mere claim has not judged another fault there that a test proves.
        said, rules = _digest(finding.message), ("", finding.rule)
        return [entry for entry in found if entry.claim == said or (not entry.claim and entry.rule in rules)]

    def _of_its_statement(self, finding: Finding, name: str | None) -> list[Dismissal]:
        found = [self._by_id[finding.id]] if finding.id in self._by_id else []
        near = [e for e in self._entries(name or "", finding.symbol) if e not in found]
        near = [e for e in near if e.rule == finding.rule or (e.statement and finding.method == "opinion")]
        if not near:
            return found
        plain, _, occurrence = finding.shape.partition(".")
        keys = _former_keys(finding.snapshot, finding.snapshot.head_at(finding.span))
        for entry in near:
            if entry.statement and finding.method == "opinion":
                is_same = entry.statement in keys or entry.shape.startswith(f"{plain}.")
            elif entry.shape:
                is_same = entry.shape == finding.shape
            else:
                # Without a shape, its id is tried against what the statement may have looked like.
                is_same = entry.id in {
                    _digest(entry.path, entry.symbol, entry.rule, k, int(occurrence)) for k in keys
                }
            if is_same:
                found.append(entry)
        if own := [entry for entry in found if entry.path == (name or "") or entry.id == finding.id]:
            return own
        free = (entry for entry in found if self._followed.setdefault(entry, name or "") == name)
        return list(itertools.islice(free, 1))

    def with_statements_in(self, snapshot: Snapshot, name: str) -> list[Dismissal]:
        """The entries whose statement a file still has, whether or not a critic flags it today."""
        found = []
        for unit in snapshot.units:
            entries = self._entries(name, unit.symbol)
            heads = (
                [s.head for piece in unit.pieces for s in snapshot.syntax.statements_in(piece)]
                if entries
                else []
            )
            plain = {_plain_key(snapshot, head) for head in heads}
            keys = {key for head in heads for key in _former_keys(snapshot, head)}
            for entry in entries:
                if entry.shape or entry.statement:
                    is_there = entry.shape.partition(".")[0] in plain or entry.statement in keys
                else:
                    tries = itertools.product(range(_MOST_OCCURRENCES), keys)
                    is_there = any(
                        _digest(entry.path, unit.symbol, entry.rule, k, n) == entry.id for n, k in tries
                    )
                if is_there:
                    found.append(entry)
        return found

    def _entries(self, name: str, symbol: str) -> list[Dismissal]:
        return [e for e in self._by_symbol.get(symbol, ()) if e.path == name or self._was_at(name, e.path)]
