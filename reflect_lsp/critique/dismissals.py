"""Handles the two ways to silence a finding: a dismissal, and an ignore comment.

A dismissal goes by the finding's id, which survives moved lines and reworded messages.
"""

import hashlib
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.rules import spelling
from reflect_lsp.findings import Finding
from reflect_lsp.languages import grouped
from reflect_lsp.repo import Change
from reflect_lsp.settings import has_tools
from reflect_lsp.store.database import Feedback, cache_key
from reflect_lsp.store.dismissals import Dismissal, update_dismissals
from reflect_lsp.text import Edit, Snapshot, Span
from reflect_lsp.text.comments import comment_marks
from reflect_lsp.text.spans import indentation

_MOST_OCCURRENCES = 10
_OURS = re.compile(r"(?:#|//-?|/\*|--|[;%!*])\s*reflect\s*:\s*ignore\b(?:\s*\[([^\]]*)(\]))?", re.IGNORECASE)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:10]


def statement_key(finding: Finding) -> str:
    """Hashes the tokens of the statement around a finding; of its header, if it is compound."""
    return _digest(finding.snapshot.syntax.tokens(finding.snapshot.head_at(finding.span)))


def _plain_key(snapshot: Snapshot, head: Span) -> str:
    return _digest(snapshot.syntax.plain_tokens(head))


def _former_keys(snapshot: Snapshot, head: Span) -> set[str]:
    return set(map(_digest, snapshot.syntax.spellings(head)))


def identified(findings: Iterable[Finding], name: str | None) -> list[Finding]:
    """Sorts one file's findings and gives them ids and node types. `name` is its path from the root."""
    seen: dict[tuple[str, str, str], Iterator[int]] = defaultdict(itertools.count)
    alike: dict[tuple[str, str, str], Iterator[int]] = defaultdict(itertools.count)
    named = []
    for finding in sorted(findings, key=lambda finding: (finding.span, finding.rule)):
        snapshot = finding.snapshot
        key = (finding.symbol, finding.rule, statement_key(finding))
        plain = (finding.symbol, finding.rule, _plain_key(snapshot, snapshot.head_at(finding.span)))
        node = finding.node or snapshot.syntax.node_at(finding.span)[1]
        shape = f"{plain[2]}.{next(alike[plain])}"
        named.append(replace(finding, id=_digest(name, *key, next(seen[key])), node=node, shape=shape))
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
        symptoms=finding.symptoms,
        reason=reason,
    )


def _has_id_of(entry: Dismissal, keys: Iterable[str], occurrence: int) -> bool:
    """An entry without a shape is known by its id, which is tried against what the statement may have looked like."""
    return any(_digest(entry.path, entry.symbol, entry.rule, key, occurrence) == entry.id for key in keys)


class DismissalIndex:
    """A dismissal outlasts a formatter, and follows its file to another name.

    `was_at` says whether the file of one name may be the one that had another.
    """

    def __init__(self, entries: Sequence[Dismissal], was_at: Callable[[str, str], bool]) -> None:
        self._was_at = cache(was_at)
        self._followed: dict[Dismissal, str] = {}
        """An entry of a renamed file follows it to one new name, which is noted here."""
        self._by_id = {entry.id: entry for entry in entries}
        self._by_symbol = grouped(entries, lambda entry: entry.symbol)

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
                is_same = _has_id_of(entry, keys, int(occurrence))
            if is_same:
                found.append(entry)
        if own := [entry for entry in found if entry.path == (name or "") or entry.id == finding.id]:
            return own
        free = (entry for entry in found if self._followed.setdefault(entry, name or "") == name)
        return list(itertools.islice(free, 1))

    def with_statements_in(self, snapshot: Snapshot, name: str) -> Iterator[Dismissal]:
        """Finds the entries whose statement a file still has, whether or not a critic flags it today."""
        for unit in (unit for unit in snapshot.units if self._entries(name, unit.symbol)):
            heads = [s.head for piece in unit.pieces for s in snapshot.syntax.statements_in(piece)]
            plain = {_plain_key(snapshot, head) for head in heads}
            keys = {key for head in heads for key in _former_keys(snapshot, head)}
            for entry in self._entries(name, unit.symbol):
                if entry.shape or entry.statement:
                    is_there = entry.shape.partition(".")[0] in plain or entry.statement in keys
                else:
                    is_there = any(_has_id_of(entry, keys, number) for number in range(_MOST_OCCURRENCES))
                if is_there:
                    yield entry

    def _entries(self, name: str, symbol: str) -> list[Dismissal]:
        return [e for e in self._by_symbol.get(symbol, ()) if e.path == name or self._was_at(name, e.path)]


@dataclass(frozen=True)
class Shown:
    """Holds all that is needed to dismiss or prove a finding later."""

    root: str
    entry: Dismissal
    model: str
    message: str
    claim: dict[str, Any] | None = None
    """A model's finding keeps the claim as the model made it, so that it can be proved later."""
    base: str | None = None
    """Its review counted from this commit, if it had `--diff` or `--staged`."""

    @classmethod
    def of(cls, context: Context, finding: Finding) -> "Shown":
        entry = dismissal_of(finding, context.name_of(finding.snapshot))
        return cls(str(context.root), entry, context.learning.author(finding), finding.message)


def _key(context: Context, finding_id: str) -> str:
    return cache_key("shown", str(context.head.top), finding_id)


def remember(context: Context, findings: Iterable[Finding], change: Change | None = None) -> None:
    """Keeps what a later `dismiss` or `prove` needs. The tools can find their findings again for free."""
    base = change.base.tree.commit if change and change.base else None
    for finding in findings:
        if finding.method != "analysis" and finding.path:
            claim = _claim_of(context, finding) if finding.method == "opinion" else None
            shown = replace(Shown.of(context, finding), claim=claim, base=base)
            context.memo.keep(_key(context, finding.id), shown)


def _claim_of(context: Context, finding: Finding) -> dict[str, Any]:
    ratings = ("rule", "category", "severity", "confidence")
    words = ("message", "explanation", "suggestion", "witness")
    return {
        **{name: getattr(finding, name) for name in ("symbol", "line", *ratings, *words)},
        "quote": context.head.masker([finding.snapshot]).hide(finding.snapshot.slice(finding.span)),
        "trigger": next((item.text for item in finding.evidence if item.kind == "model"), None),
        "test": finding.test and asdict(finding.test),
    }


def recall(context: Context, finding_id: str) -> Shown | None:
    return context.memo.recall(_key(context, finding_id), Shown)


def is_outgrown(context: Context, entry: Dismissal) -> bool:
    """Returns True when a mere claim was dismissed, and its id was since shown for a fault that a test proves."""
    shown = recall(context, entry.id) if entry.claim else None
    return shown is not None and not shown.entry.claim


def dismiss(context: Context, shown: Shown, reason: str) -> None:
    """Adds a finding to the dismissals, and learns from that. Raises WriteError."""
    entry = replace(shown.entry, reason=reason)
    update_dismissals(Path(shown.root), [entry])
    # The file holds no message, and a list of dismissals shows it.
    context.memo.keep(_key(context, entry.id), shown)
    context.learning.add(Feedback(entry.id, entry.rule, shown.model, "dismissed", reason or shown.message))


def undo(context: Context, finding_id: str) -> None:
    """Takes a dismissal back. Raises WriteError."""
    update_dismissals(context.root, remove=[finding_id])
    context.learning.memory.forget(finding_id, "dismissed")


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
    comments = (one for line in lines for one in snapshot.syntax.comments_in(snapshot.lines.span(line)))
    lists = (found[1] for comment in comments for found in _OURS.finditer(snapshot.slice(comment)))
    return any(rules is None or names & set(re.split(r"[\s,]+", spelling(rules))) for rules in lists)


def ignore_edit(snapshot: Snapshot, span: Span, rule: str) -> Edit | None:
    """Inserts `# reflect: ignore[rule]`, or adds the rule to the one that is there. None where no comment fits.

    Without tools it goes on a line of its own: in a Dockerfile or a `.properties` file, no comment may follow code.
    """
    is_trailing = has_tools(snapshot.grammar.name)
    line = snapshot.syntax.comment_line(span)
    if not is_trailing:
        line = min(_comment_above(snapshot, line), default=line)
    code = snapshot.lines.span(line)
    for comment in snapshot.syntax.comments_in(code):
        if (found := _OURS.search(snapshot.slice(comment))) and found[2]:
            at = comment.start + len(found.string[: found.start(2)].encode())
            return Edit(Span(at, at), f", {rule}")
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
    crossed_out = partial(re.sub, r"(?i)noqa|ignore", lambda word: "x" * len(word[0]))
    text = snapshot.grammar.suppression.sub(lambda found: crossed_out(found[0]), snapshot.text)
    return replace(snapshot, data=text.encode())
