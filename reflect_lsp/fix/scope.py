"""The `scope` check: a fix changes what the flagged unit needs, leaves the other units alone, and does not cheat."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from reflect_lsp.critique.rules import Rule
from reflect_lsp.findings import SYNTAX_ERROR, UNMET_GOAL, Candidate
from reflect_lsp.jobs import Task
from reflect_lsp.text.masking import MASK
from reflect_lsp.text.patch import FileEdits
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span, cover, stretch
from reflect_lsp.text.syntax import Statement, Tokens

_PLACEHOLDER = re.compile(
    r"^(#|//|/\*|<!--|\{#|--)\s*(\.\.\.|…|unchanged\b|rest\b|same as |as before)"
    r"|\b(rest|remainder) of (the )?(code|function|method|body|loop)"
    r"|\b(remaining|existing|original|previous|other|your) (code|logic|lines)|\b(omitted|todo|fixme)\b"
    r"|\b(code|logic|lines|body|rest|else)\b.{0,12}\b(unchanged|the same)\b",
    re.IGNORECASE,
)
_CATCHES_ALL = re.compile(r"\bcatch\s*(\(([^()]*\b(Exception|Throwable)\b[^()]*|\.\.\.)\)\s*)?\{\s*\}")
_NO_NAMES = frozenset(
    {"return", "else", "try", "finally", "pass", "break", "continue", "none", "null", "nil", "true", "false"}
)
_MAGIC = re.compile(r"(?m)^[ \t]*(?:\w[\w, ]*= *)?[!%].*")
_ASKS_FOR_SIGNATURE = re.compile(
    r"param|argument|\bargs?\b|signature|renam|keyword|split|extract|merge|inline", re.I
)


@dataclass(frozen=True)
class _Edited:
    task: Task
    candidate: Candidate
    file: FileEdits
    bounds: Span
    may_delete: bool = False

    @property
    def before(self) -> Snapshot:
        return self.file.before

    @property
    def after(self) -> Snapshot:
        return self.file.after

    @property
    def for_goal(self) -> bool:
        return self.file is self.candidate.patch.files[0] and self.task.finding.rule == UNMET_GOAL

    @cached_property
    def inside(self) -> list[Edit]:
        # A statement added after the last one starts on the next line.
        bounds, lines = self.bounds, self.before.lines
        end = (
            lines.start(lines.line_of(bounds.end) + 1)
            if bounds.end == lines.whole(bounds).end
            else bounds.end
        )
        return [edit for edit in self.file.edits if Span(bounds.start, end).contains(edit.span)]

    @cached_property
    def spans(self) -> tuple[Span, Span]:
        """The bounds, before and after."""
        old = cover([self.bounds, *(edit.span for edit in self.inside)])
        return old, stretch(old, self.file.edits)

    @cached_property
    def old(self) -> list[Statement]:
        return self.before.syntax.statements_in(self.spans[0])

    @cached_property
    def new(self) -> list[Statement]:
        return self.after.syntax.statements_in(self.spans[1])


def scope_problem(task: Task, candidate: Candidate, rule: Rule | None) -> str | None:
    """What is wrong with a candidate, in words for the reviser, or None."""
    own, *others = candidate.patch.files
    if own.after.data == own.before.data and not candidate.patch.added:
        return "it changes nothing"
    edited = _Edited(task, candidate, own, task.bounds, rule is not None and rule.deletable)
    checks: Sequence[Callable[[_Edited], str | None]] = (_text, _outside, _comments)
    # Where either version does not parse, its tree is a guess. `syntax` will speak of the new one.
    if task.finding.rule != SYNTAX_ERROR and own.after.syntax.has_error() <= edited.before.syntax.has_error():
        checks = (*checks, _other_units, _signatures, _gutted, _dropped)
    problems = chain(
        (check(edited) for check in checks), *(_in_other_file(task, candidate, file) for file in others)
    )
    return next(filter(None, problems), None)


def _in_other_file(task: Task, candidate: Candidate, file: FileEdits) -> Iterator[str]:
    is_whole = file.before.data and not file.after.syntax.has_error()
    checks = (_text, _comments, _gutted) if is_whole else (_text, _comments)
    name = file.before.path.name if file.before.path else "another file"
    for unit in dict.fromkeys(file.before.unit_at(edit.span.start) for edit in file.edits):
        edited = _Edited(task, candidate, file, unit.span)
        yield from (f"in {name}, {problem}" for check in checks if (problem := check(edited)))


def _text(edited: _Edited) -> str | None:
    before, after = edited.before, edited.after
    if len(_CATCHES_ALL.findall(after.text)) > len(_CATCHES_ALL.findall(before.text)):
        return "it catches every error, and does nothing about it"
    if before.layout and Counter(_MAGIC.findall(before.text)) - Counter(_MAGIC.findall(after.text)):
        return "it changes a magic or a shell command, which no tool can check"
    if len(MASK.findall(after.text)) > len(MASK.findall(before.text)):
        return "it writes a masked credential into the file; quote around it instead"
    try:
        after.text.encode(after.encoding)
    except UnicodeEncodeError:
        return f"it holds characters that the file's encoding, {after.encoding}, cannot store"
    return "it holds a NUL character" if b"\0" in after.data else None


def _imports(snapshot: Snapshot) -> tuple[set[tuple[str, str]], list[bytes]]:
    """What the module imports, and every line that is neither blank nor an import."""
    statements = snapshot.syntax.imports()
    bound = {pair for statement in statements for pair in statement.names.items()}
    rest = snapshot.edited(Edit(statement.span, "") for statement in statements).data
    return bound, [line for line in rest.splitlines() if line.strip()]


def _outside(edited: _Edited) -> str | None:
    outside = [edit for edit in edited.file.edits if edit not in edited.inside]
    if not outside:
        return None
    (had, code), (has, new_code) = _imports(edited.before), _imports(edited.before.edited(outside))
    before, after = edited.before.syntax, edited.after.syntax
    bound = (pair for s in before.imports() if s.must_be_used for pair in s.names.items())
    spare = {pair for pair in bound if before.sites_of(pair[0]) and not after.sites_of(pair[0])}
    if code != new_code or had == has or not had - spare <= has:
        line = edited.before.lines.line_of(outside[0].span.start) + 1
        return f"it edits line {line}, outside the code to fix, where only imports may be added"
    clash = sorted((edited.before.syntax.module_names() | {"*"}) & {name for name, _ in has - had})
    return f"its import rebinds `{clash[0]}`, which other code relies on" if clash else None


def _comments(edited: _Edited) -> str | None:
    old, new = (
        Counter(s.slice(span).strip() for span in s.syntax.comments_in(s.span))
        for s in (edited.before, edited.after)
    )
    silencing = edited.before.grammar.suppression.findall
    if Counter(silencing(edited.after.text)) - Counter(silencing(edited.before.text)):
        return "it silences the finding with a comment instead of fixing it"
    if any(map(_PLACEHOLDER.search, new - old)):
        return "it holds a placeholder comment; write all of the code"
    # A comment that the fix makes untrue may be reworded.
    if new.total() < old.total() and not edited.for_goal:
        return f"it drops the comment `{next(iter(old - new))[:60]}`"
    return None


def _other_units(edited: _Edited) -> str | None:
    """Catches what lands in another unit by its indentation, though written inside the bounds."""
    finding, before = edited.task.finding, edited.before
    own = [
        *(before.unit_at(one.span.start) for one in (finding, *edited.task.others)),
        *(before.units_over(edited.task.bounds) if edited.for_goal else ()),
    ]
    if own[0].kind == "block":
        # Any edit may move the cuts between blocks, and add a section. `_outside` holds it to its lines.
        return None
    symbols = {unit.symbol for unit in own}

    def others(snapshot: Snapshot) -> list[object]:
        module, definitions = snapshot.units[0], (unit for unit in snapshot.units if unit.kind != "module")
        found: list[object] = [unit.identity for unit in definitions if unit.symbol not in symbols]
        return found if module.symbol in symbols else [*found, *snapshot.syntax.module_statements()]

    old, new = others(before), others(edited.after)
    if own[0].kind == "class":
        # A class may need a new member, such as a constructor or Django's `Meta`.
        added = {unit.identity for unit in edited.after.units if unit.symbol.startswith(f"{own[0].symbol}.")}
        new = [item for item in new if item in old or item not in added]
    if edited.for_goal:
        # A goal may need a new definition beside the old ones.
        return None if set(old) <= set(new) else "it changes code outside the selection"
    return None if old == new else f"it changes code outside `{finding.symbol}`, or adds a definition"


def _signatures(edited: _Edited) -> str | None:
    old, new = (
        [(f.name, f.parameters) for f in snapshot.syntax.functions_in(span)]
        for snapshot, span in zip((edited.before, edited.after), edited.spans, strict=True)
    )
    symbols = {unit.name for unit in edited.before.units}
    for name, names in old:
        if (name, names) in new or (name not in symbols and name not in dict(new)):
            continue
        goal = edited.task.goal or "" if edited.for_goal else ""
        differing = {word.lstrip("*") for word in set(names) ^ set(dict(new).get(name, names))}
        if not (_ASKS_FOR_SIGNATURE.search(goal) or differing & set(re.findall(r"\w{2,}", goal))):
            return f"it changes the name or the parameters of `{name}`, which callers rely on"
    return None


def _gutted(edited: _Edited) -> str | None:
    def grew(test: Callable[[Statement], bool]) -> bool:
        return sum(map(test, edited.new)) > sum(map(test, edited.old))

    def hollow(snapshot: Snapshot, span: Span) -> int:
        return sum(function.does_nothing for function in snapshot.syntax.functions_in(span))

    if grew(lambda s: s.kind == "stub"):
        return "it puts a stub in place of working code"
    if grew(lambda s: s.is_unreachable):
        return "it makes code unreachable"
    if hollow(edited.after, edited.spans[1]) > hollow(edited.before, edited.spans[0]):
        return "it guts the function's body"
    old, new = ([s.tokens for s in some if s.kind == "docstring"] for some in (edited.old, edited.new))
    if len(new) < len(old) or (old != new and edited.task.finding.method == "run"):
        return "it removes or rewrites a docstring"
    is_a_models = edited.candidate.source == "model" and not edited.for_goal
    if is_a_models and len(edited.old) - len(edited.new) > max(3, len(edited.old) // 2):
        return "it deletes most of the code"
    return None


def _dropped(edited: _Edited) -> str | None:
    """A model may rewrite any statement of the unit. One that leaves no trace is lost, unless it was the fault."""
    finding = edited.task.finding
    if edited.candidate.source != "model" or edited.for_goal or finding.method == "run":
        return None
    had, has = (Counter(statement.tokens for statement in some) for some in (edited.old, edited.new))
    # A team's query may ban a statement outright.
    is_a_tools = finding.method == "analysis" and finding.engine != "query"
    if is_a_tools and not edited.may_delete and has.total() < had.total() and has.keys() <= had.keys():
        return "it deletes the flagged code instead of fixing it"
    places = [finding.span, *(related.span for related in finding.related)]
    flagged = [s.span for s in edited.old if s.kind != "definition" and any(map(s.head.overlaps, places))]
    said = {name for tokens in has - had for name in _names(tokens)}
    returns_a_name = any(tokens[0] == "return" and _names(tokens) for tokens in has - had)
    for statement in (s for s in edited.old if s.tokens not in has and s.kind != "import"):
        names = _names(statement.tokens)
        left = names & said if returns_a_name or statement.tokens[0] != "return" else set()
        if len(names) > 2 * len(left) and not any(span.contains(statement.head) for span in flagged):
            return f"it drops line {edited.before.lines.line_of(statement.head.start) + 1}, which was not flagged"
    return None


def _names(tokens: Tokens) -> set[str]:
    return {token.lower() for token in tokens if token.isidentifier()} - _NO_NAMES
