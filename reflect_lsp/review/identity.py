"""Names for findings that survive moved lines and reworded messages."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from reflect_lsp.findings import Finding
from reflect_lsp.languages.python.syntax.nodes import header, node_at, statement_at, tokens
from reflect_lsp.store.dismissals import Dismissal


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:10]


def statement_key(finding: Finding) -> str:
    """A hash of the tokens of the statement around a finding; of its header, if it is compound."""
    root = finding.snapshot.root
    statement = statement_at(root, finding.span.start)
    return _digest(
        tokens(root, header(statement) if statement else finding.snapshot.lines.whole(finding.span))
    )


def identified(findings: Iterable[Finding], name: str | None) -> list[Finding]:
    """One file's findings in source order, with ids and node types. `name` is its path from the root."""
    seen: Counter[tuple[str, str, str]] = Counter()
    named = []
    for finding in sorted(findings, key=lambda finding: (finding.span, finding.rule)):
        key = (finding.symbol, finding.rule, statement_key(finding))
        node = finding.node or node_at(finding.snapshot.root, finding.span).type
        named.append(replace(finding, id=_digest(name, *key, seen[key]), node=node))
        seen[key] += 1
    return named


def dismissal_of(finding: Finding, name: str | None, reason: str = "") -> Dismissal:
    """A model rarely says a thing the same way twice, so its dismissal covers the whole statement."""
    statement = statement_key(finding) if finding.engine == "model" else ""
    return Dismissal(
        path=name or "",
        symbol=finding.symbol,
        rule=finding.rule,
        id=finding.id,
        statement=statement,
        reason=reason,
    )
