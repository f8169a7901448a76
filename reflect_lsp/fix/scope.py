"""The `scope` check: a fix changes what was flagged, leaves the rest alone, and does not cheat."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from reflect_lsp.findings import SYNTAX_ERROR, UNMET_GOAL, Candidate
from reflect_lsp.fix.flagged import unflagged_problem
from reflect_lsp.fix.reviser import Task
from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.nodes import span_of, text_of
from reflect_lsp.languages.python.syntax.outline import (
    assigned_name,
    imported_names,
    module_statements,
    parameters,
)
from reflect_lsp.languages.python.syntax.statements import (
    Statement,
    comments_in,
    does_nothing,
    functions_in,
    statements_in,
)
from reflect_lsp.review.ignore_comments import SUPPRESSION
from reflect_lsp.text.masking import MASK
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span, cover, stretch

_PLACEHOLDER = re.compile(
    r"^#\s*(\.\.\.|…|unchanged\b|rest\b|same as |as before)"
    r"|\b(rest|remainder) of (the )?(code|function|method|body|loop)"
    r"|\b(remaining|existing|original|previous|other|your) (code|logic|lines)|\b(omitted|todo|fixme)\b"
    r"|\b(code|logic|lines|body|rest|else)\b.{0,12}\b(unchanged|the same)\b",
    re.IGNORECASE,
)
_STUBS = (("...",), ("pass",), ("raise", "NotImplementedError"))
_ASKS_FOR_SIGNATURE = re.compile(
    r"param|argument|\bargs?\b|signature|renam|keyword|split|extract|merge|inline", re.I
)
# For these the statement itself is the fault. For other tool findings, deleting it only hides one.
_DELETABLE = frozenset({"no-effect", "redefinition", "same-on-both-sides", "jump-in-finally", "wrong-except"})


@dataclass(frozen=True)
class _Change:
    task: Task
    candidate: Candidate
    after: Snapshot

    @property
    def before(self) -> Snapshot:
        return self.task.finding.snapshot

    @property
    def for_goal(self) -> bool:
        return self.task.finding.rule == UNMET_GOAL

    @cached_property
    def inside(self) -> list[Edit]:
        # A statement added after the last one starts on the next line.
        bounds, lines = self.task.bounds, self.before.lines
        end = (
            lines.start(lines.line_of(bounds.end) + 1)
            if bounds.end == lines.whole(bounds).end
            else bounds.end
        )
        return [edit for edit in self.candidate.edits if Span(bounds.start, end).contains(edit.span)]

    @cached_property
    def spans(self) -> tuple[Span, Span]:
        """The bounds, before and after."""
        old = cover([self.task.bounds, *(edit.span for edit in self.inside)])
        return old, stretch(old, self.candidate.edits)

    @cached_property
    def old(self) -> list[Statement]:
        return statements_in(self.before, self.spans[0])

    @cached_property
    def new(self) -> list[Statement]:
        return statements_in(self.after, self.spans[1])


def scope_problem(task: Task, candidate: Candidate, after: Snapshot) -> str | None:
    """What is wrong with a candidate, in words for the reviser, or None."""
    change = _Change(task, candidate, after)
    checks: Sequence[Callable[[_Change], str | None]] = (_text, _outside, _comments)
    # Where either version does not parse, its tree is a guess. `syntax` will speak of the new one.
    if task.finding.rule != SYNTAX_ERROR and after.root.has_error <= change.before.root.has_error:
        checks = (*checks, _other_units, _signatures, _gutted, _unflagged)
    return next(filter(None, (check(change) for check in checks)), None)


def _text(change: _Change) -> str | None:
    before, after = change.before, change.after
    if after.data == before.data:
        return "it changes nothing"
    if len(MASK.findall(after.text)) > len(MASK.findall(before.text)):
        return "it writes a masked credential into the file; quote around it instead"
    try:
        after.text.encode(after.encoding)
    except UnicodeEncodeError:
        return f"it holds characters that the file's encoding, {after.encoding}, cannot store"
    return "it holds a NUL character" if b"\0" in after.data else None


def _imports(snapshot: Snapshot) -> tuple[set[tuple[str, str]], list[bytes]]:
    """What the module imports, and every line that is neither blank nor an import."""
    statements = [node for node in snapshot.root.named_children if node.type in grammar.IMPORTS]
    bound = {pair for node in statements for pair in (imported_names(node) or {"*": text_of(node)}).items()}
    rest = snapshot.edited(Edit(span_of(node), "") for node in statements).data
    return bound, [line for line in rest.splitlines() if line.strip()]


def _outside(change: _Change) -> str | None:
    outside = [edit for edit in change.candidate.edits if edit not in change.inside]
    if not outside:
        return None
    (had, code), (has, new_code) = _imports(change.before), _imports(change.before.edited(outside))
    if code != new_code or not had < has:
        line = change.before.lines.line_of(outside[0].span.start) + 1
        return f"it edits line {line}, outside the code to fix, where only imports may be added"
    taken = {name for name, line in had if not line.startswith(f"import {name}")}
    taken |= {unit.symbol for unit in change.before.units}
    taken |= {assigned_name(statement) or "" for statement in module_statements(change.before)}
    clash = sorted((taken | {"*"}) & {name for name, _ in has - had})
    return f"its import rebinds `{clash[0]}`, which other code relies on" if clash else None


def _comments(change: _Change) -> str | None:
    old, new = (
        Counter(comments_in(s, s.span) if b"#" in s.data else ()) for s in (change.before, change.after)
    )
    if Counter(SUPPRESSION.findall(change.after.text)) - Counter(SUPPRESSION.findall(change.before.text)):
        return "it silences the finding with a comment instead of fixing it"
    if any(map(_PLACEHOLDER.search, new - old)):
        return "it holds a placeholder comment; write all of the code"
    lost = list(old - new)
    return f"it drops the comment `{lost[0][:60]}`" if lost and not change.for_goal else None


def _other_units(change: _Change) -> str | None:
    """Catches what lands in another unit by its indentation, though written inside the bounds."""
    finding, before = change.task.finding, change.before
    own = [
        before.unit_at(finding.span.start),
        *(before.units_over(change.task.bounds) if change.for_goal else ()),
    ]
    symbols = {unit.symbol for unit in own}

    def others(snapshot: Snapshot) -> list[object]:
        module, *definitions = snapshot.units
        code = [
            text_of(s)
            for s in module_statements(snapshot)
            if module.overlaps(span_of(s)) and s.type not in grammar.IMPORTS
        ]
        found: list[object] = [unit.identity for unit in definitions if unit.symbol not in symbols]
        return found if module.symbol in symbols else [*found, *code]

    old, new = others(before), others(change.after)
    if own[0].kind == "class":
        # What a class shares by mistake moves into a new `__init__`.
        added = {unit.identity for unit in change.after.units if unit.symbol == f"{own[0].symbol}.__init__"}
        new = [item for item in new if item in old or item not in added]
    if change.for_goal:
        # A goal may need a new definition beside the old ones.
        return None if set(old) <= set(new) else "it changes code outside the selection"
    return None if old == new else f"it changes code outside `{finding.symbol}`, or adds a definition"


def _signatures(change: _Change) -> str | None:
    old, new = (
        [(text_of(f.child_by_field_name("name")), parameters(f)) for f in functions_in(snapshot, span)]
        for snapshot, span in zip((change.before, change.after), change.spans, strict=True)
    )
    symbols = {unit.name for unit in change.before.units}
    for name, names in old:
        if (name, names) in new or (name not in symbols and name not in dict(new)):
            continue
        goal = change.task.goal or "" if change.for_goal else ""
        differing = {word.lstrip("*") for word in set(names) ^ set(dict(new).get(name, names))}
        if not (_ASKS_FOR_SIGNATURE.search(goal) or differing & set(re.findall(r"\w{2,}", goal))):
            return f"it changes the name or the parameters of `{name}`, which callers rely on"
    return None


def _ignores_one_error(statement: Statement) -> bool:
    """`except FileNotFoundError: pass` is a decision. The lint check objects to a handler of everything."""
    return (
        statement.tokens == ("pass",) and statement.around[-1:] != () and statement.around[-1][0] == "except"
    )


def _gutted(change: _Change) -> str | None:
    def grew(test: Callable[[Statement], bool]) -> bool:
        return sum(map(test, change.new)) > sum(map(test, change.old))

    def hollow(snapshot: Snapshot, span: Span) -> int:
        return sum(map(does_nothing, functions_in(snapshot, span)))

    if grew(lambda s: s.tokens[:2] in _STUBS and not _ignores_one_error(s)):
        return "it puts `pass`, `...` or NotImplementedError in place of working code"
    if grew(lambda s: s.is_unreachable):
        return "it makes code unreachable"
    if hollow(change.after, change.spans[1]) > hollow(change.before, change.spans[0]):
        return "it guts the function's body"
    old, new = ([s.tokens for s in some if s.is_docstring] for some in (change.old, change.new))
    if len(new) < len(old) or (old != new and change.task.finding.engine == "run"):
        return "it removes or rewrites a docstring"
    finding = change.task.finding
    if change.candidate.source == "model" and not change.for_goal:
        only_deletes = len(change.new) < len(change.old) and not grew(
            lambda s: s.tokens not in {o.tokens for o in change.old}
        )
        if only_deletes and finding.engine in ("ruff", "ty") and finding.rule not in _DELETABLE:
            return "it deletes the flagged code instead of fixing it"
        if len(change.old) - len(change.new) > max(3, len(change.old) // 2):
            return "it deletes most of the code"
    return None


def _unflagged(change: _Change) -> str | None:
    finding = change.task.finding
    if change.for_goal or finding.engine == "run":
        return None
    return unflagged_problem(finding, change.old, change.new)
