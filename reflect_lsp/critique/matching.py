"""Matches findings across versions: which of the tools' are new, and which of an earlier review's still stand."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.gate import Gate
from reflect_lsp.findings import SYNTAX_ERROR, Failure, Finding, Report
from reflect_lsp.jobs import Job
from reflect_lsp.languages import grouped
from reflect_lsp.text import Edit, Patch, Snapshot, Span
from reflect_lsp.text.spans import minimal_edits, narrowed, shift

T = TypeVar("T")
MODEL, RUN = "model", "run"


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
        waiting = grouped(base, key=lambda item: keys[id(item)][level])
        left = []
        for item in head:
            if partners := waiting.get(keys[id(item)][level]):
                partners.pop(0)
            else:
                left.append(item)
        head, base = left, [item for some in waiting.values() for item in some]
    return head


def moved_edits(edits: Sequence[Edit], by: Sequence[Edit]) -> tuple[Edit, ...] | None:
    """Moves edits past other edits, or returns None when those changed the same text."""
    moved = [Edit(span, edit.text) for edit in edits if (span := shift(edit.span, by))]
    return tuple(moved) if len(moved) == len(edits) else None


def moved_finding(finding: Finding, by: Sequence[Edit], after: Snapshot) -> Finding | None:
    """Moves a finding into the edited text, or returns None when its span was edited. A fix must be verified again."""
    span = shift(finding.span, by)
    if span is None:
        return None
    related = tuple(replace(r, span=moved) for r in finding.related if (moved := shift(r.span, by)))
    edits = moved_edits(finding.proposal.edits, by) if finding.proposal else None
    proposal = replace(finding.proposal, patch=Patch.of(after, edits)) if finding.proposal and edits else None
    return replace(finding, snapshot=after, span=span, related=related, proposal=proposal, fix=None)


def placed(finding: Finding, now: Snapshot) -> Finding | None:
    """Finds a finding in a later text of its file, unless its code was edited. It goes where its cell goes."""
    then = finding.snapshot
    names, new_names = (text.layout.names if text.layout else () for text in (then, now))
    if then.data == now.data and (names == new_names or not (names and new_names)):
        return replace(finding, snapshot=now)
    edits: Sequence[Edit]
    if names and new_names and (cell := then.cell_at(finding.span.start)):
        if (name := names[then.cells.index(cell)]) not in new_names:
            return None
        edits = _edits_around(then, cell.span, now, now.cells[new_names.index(name)].span)
    else:
        edits = _edits_between(then.data, now.data)
    edits = [part for edit in edits for part in _sparing(finding, edit)]
    for edit in edits:
        # Typing at the edge of a name makes it another name.
        glued = edit.text[-1:] if edit.span.end == finding.span.start else edit.text[:1]
        if edit.span.touches(finding.span) and (glued.isalnum() or glued == "_"):
            return None
    return moved_finding(finding, edits, now)


_edits_between = lru_cache(maxsize=8)(minimal_edits)


def _edits_around(then: Snapshot, old: Span, now: Snapshot, new: Span) -> list[Edit]:
    """Returns what was typed in a cell, and one edit each for all before it and all after it."""
    return [
        Edit(Span(0, old.start), now.slice(Span(0, new.start))),
        *narrowed(then.data, Edit(old, now.slice(new))),
        Edit(Span(old.end, len(then.data)), now.slice(Span(new.end, len(now.data)))),
    ]


def _sparing(finding: Finding, edit: Edit) -> list[Edit]:
    """Typing on both sides of a finding's code looks like one edit of it, and is told apart here."""
    span, quote = finding.span, finding.snapshot.slice(finding.span)
    is_around = quote and edit.span.contains(span) and finding.snapshot.slice(edit.span).count(quote) == 1
    if not is_around or edit.text.count(quote) != 1:
        return [edit]
    before, _, after = edit.text.partition(quote)
    parts = Edit(Span(edit.span.start, span.start), before), Edit(Span(span.end, edit.span.end), after)
    return [part for part in parts if part.text != finding.snapshot.slice(part.span)]


def critic_of(failure: Failure) -> str:
    """Names the critic that failed, as a finding's `engine` does."""
    return MODEL if failure.critic in ("correctness", "second-opinion") else failure.critic


def is_unjudged(finding: Finding, report: Report) -> bool:
    """A review that did not have the finding's critic judge its code cannot withdraw it."""
    # A claim about what a change broke elsewhere was made of the unit that is its cause.
    causes = [(one.snapshot.path, one.unit.symbol) for one in finding.read[: finding.blames_change]]
    places = {(finding.path, finding.symbol), *causes}
    for failure in report.failures:
        ends_all = failure.critic in ("review", "reader") and failure.path in (None, finding.path)
        is_of_it = not failure.symbols or any((failure.path, symbol) in places for symbol in failure.symbols)
        if ends_all or (critic_of(failure) == finding.engine and is_of_it):
            return True
    broken = {other.path for other in report.findings if other.rule == SYNTAX_ERROR}
    if finding.method != "opinion":
        return finding.method == "run" and (report.is_run_due or bool(broken))
    waiting = (one for one in report.waiting if (one.snapshot.path, one.unit.symbol) in places)
    # Blocks of text share their symbols.
    quote = finding.snapshot.slice(finding.span).strip().partition("\n")[0].strip()
    is_waiting = any(not one.is_cell or causes or quote in one.unit.text for one in waiting)
    return finding.path in broken or is_waiting


async def silenced(context: Context, findings: Sequence[Finding]) -> set[str]:
    """Returns the ids of those that were since dismissed, ignored or switched off."""
    if not findings:
        return set()
    gate, ids = Gate(context, Job(()), await context.change()), set()
    is_on = {"analysis": True, "run": context.settings.run, "opinion": context.model is not None}
    for finding in findings:
        text = context.head.find(finding.path) if finding.path else None
        now = (text and placed(finding, text)) or finding
        if not (is_on[now.method] and gate.may_show(now)):
            ids.add(now.id)
    return ids


def is_part_of(finding: Finding, proven: Finding) -> bool:
    """The gate joins a tool's finding with the run that shows it."""
    is_there = (finding.path, finding.method, proven.method) == (proven.path, "analysis", "run")
    return is_there and finding.symbol == proven.symbol and set(finding.evidence) < set(proven.evidence)
