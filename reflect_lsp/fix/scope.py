"""Checks `scope`: a fix changes what the flagged unit needs, leaves the other units alone, and does not cheat.

It also tells when a fix that passes may undo what the user meant.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import SequenceMatcher

from reflect_lsp.critique.context import Context
from reflect_lsp.findings import FAILING_DOCTEST, FAILING_TEST, SYNTAX_ERROR, UNMET_GOAL, Candidate, Fix
from reflect_lsp.jobs import Task
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.history import BranchEdits, branch_edits
from reflect_lsp.repo.model_paths import why_not_added, why_off_limits
from reflect_lsp.text import MASK, Edit, FileEdits, Snapshot, Span, Tokens, Unit, UnreadableError, cover
from reflect_lsp.text.spans import stretch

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
_TAKES_BACK = "it takes back your change. If the change is meant, the test is out of date: update it"
_EDITS_NEW_FILE = "it edits a new file to suit a test. If the code is right, the test is wrong: update it"
_TARGET = re.compile(r"(?:[\w.]+ )*?(\w+) (?:: [^=]+ )?:?= ")
_SAME_STATEMENT = 0.5
"""Statements that share less of their tokens are not two versions of one."""


class _Edited:
    """Holds one file's part of a candidate, and the bounds that it must keep to."""

    def __init__(self, task: Task, source: str, file: FileEdits, bounds: Span, may_delete: bool = False):
        self.task, self.file, self.before, self.after = task, file, file.before, file.after
        self.may_delete = may_delete
        self.for_goal = task.finding.rule == UNMET_GOAL and file.before.path == task.finding.path
        self.is_a_models_repair = source == "model" and not self.for_goal
        # A statement added after the last one starts on the next line.
        lines, end = file.before.lines, bounds.end
        end = lines.start(lines.line_of(end) + 1) if end == lines.whole(bounds).end else end
        self.inside = [edit for edit in file.edits if Span(bounds.start, end).contains(edit.span)]
        old = cover([bounds, *(edit.span for edit in self.inside)])
        sides = (self.before.syntax, old), (self.after.syntax, stretch(old, file.edits))
        self.old, self.new = (syntax.statements_in(span) for syntax, span in sides)
        self.functions = [syntax.functions_in(span) for syntax, span in sides]
        """These lie within the bounds, before and after."""


async def scope_problem(context: Context, task: Task, candidate: Candidate) -> str | None:
    """Says what is wrong with a candidate, in words for the reviser, or returns None."""
    patch, finding = candidate.patch, task.finding
    own, *others = patch.files
    if patch.collides:
        return "its edits overlap"
    try:
        for file in patch.files:
            file.after.check_limits()
    except UnreadableError as error:
        return f"the result {error}"
    if others != patch.added and finding.rule != UNMET_GOAL and not own.edits:
        return "it edits another file, and leaves the flagged code as it is"
    if own.after.data == own.before.data and not patch.added:
        return "it changes nothing"
    for file in others:
        if problem := await _other_file(context, task, candidate, file):
            return problem
    rule = context.rulebook.get(finding.rule)
    edited = _Edited(task, candidate.source, own, task.bounds, rule is not None and rule.deletable)
    checks = [_text, _outside, _comments]
    # Where either version does not parse, its tree is a guess. `syntax` will speak of the new one.
    if finding.rule != SYNTAX_ERROR and own.after.syntax.has_error() <= own.before.syntax.has_error():
        checks += [_other_units, _signatures, _gutted, _dropped]
    return next(filter(None, (check(edited) for check in checks)), None)


async def _other_file(context: Context, task: Task, candidate: Candidate, file: FileEdits) -> str | None:
    name, path, is_added = context.name_of(file.before) or "", file.before.path, not file.before.data
    if context.is_test(file.before):
        return f"it {'adds' if is_added else 'edits'} {name}, which holds tests"
    if not (path and path.is_relative_to(context.root)) or await context.withheld([file.before]):
        return f"it touches {name}, which is excluded, ignored or outside the project"
    if is_added and (reason := await why_not_added(name, file.after.text, context.root, context.head)):
        return f"it adds {name}, whose path {reason}"
    if not is_added and (reason := why_off_limits(name)):
        return f"it edits {name}, whose path {reason}"
    has_trees = not is_added and not file.after.syntax.has_error()
    if has_trees and (problem := _structure(file)):
        return f"in {name}, {problem}"
    for unit in dict.fromkeys(file.before.unit_at(edit.span.start) for edit in file.edits):
        edited = _Edited(task, candidate.source, file, unit.span)
        if problem := _text(edited) or _comments(edited) or (_gutted(edited) if has_trees else None):
            return f"in {path.name}, {problem}"
    return None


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


def _imported(snapshot: Snapshot) -> set[tuple[str, str]]:
    return {pair for statement in snapshot.syntax.imports() for pair in statement.names.items()}


def _apart_from_imports(snapshot: Snapshot) -> list[bytes]:
    rest = snapshot.edited(Edit(statement.span, "") for statement in snapshot.syntax.imports())
    return [line for line in rest.data.splitlines() if line.strip()]


def _rebinding(before: Snapshot, after: Snapshot) -> str | None:
    added = {name for name, _ in _imported(after) - _imported(before)}
    clash = added & (before.syntax.module_names() | {"*"})
    return f"its import rebinds `{min(clash)}`, which other code relies on" if clash else None


def _outside(edited: _Edited) -> str | None:
    outside = [edit for edit in edited.file.edits if edit not in edited.inside]
    if not outside:
        return None
    old, new = edited.before, edited.before.edited(outside)
    had, has = _imported(old), _imported(new)
    bound = (pair for s in old.syntax.imports() if s.must_be_used for pair in s.names.items())
    spare = {p for p in bound if old.syntax.sites_of(p[0]) and not edited.after.syntax.sites_of(p[0])}
    if _apart_from_imports(old) != _apart_from_imports(new) or had == has or not had - spare <= has:
        line = old.lines.line_of(outside[0].span.start) + 1
        return f"it edits line {line}, outside the code to fix, where only imports may be added"
    return _rebinding(old, new)


def _comments(edited: _Edited) -> str | None:
    sides = edited.before, edited.after
    old, new = (Counter(s.slice(span).strip() for span in s.syntax.comments_in(s.span)) for s in sides)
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
    own = [before.unit_at(one.span.start) for one in (finding, *edited.task.others)]
    own += before.units_over(edited.task.bounds) if edited.for_goal else ()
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
    old, new = ([(function.name, function.parameters) for function in some] for some in edited.functions)
    symbols = {unit.name for unit in edited.before.units}
    flagged = edited.task.finding.span.start
    is_about_header = any(s.kind == "definition" and s.head.start <= flagged < s.head.end for s in edited.old)
    goal, now = edited.task.goal or "" if edited.for_goal else "", dict(new)
    for name, names in old:
        is_harmless = (name, names) in new or (name not in symbols and name not in now)
        only_appends = name in now and now[name][: len(names)] == names
        if is_harmless or (edited.is_a_models_repair and is_about_header and only_appends):
            continue
        differing = {word.lstrip("*") for word in set(names) ^ set(now.get(name, names))}
        if not (_ASKS_FOR_SIGNATURE.search(goal) or differing & set(re.findall(r"\w{2,}", goal))):
            return f"it changes the name or the parameters of `{name}`, which callers rely on"
    return None


def _gutted(edited: _Edited) -> str | None:
    had, has = (sum(s.kind == "stub" for s in some) for some in (edited.old, edited.new))
    if has > had:
        return "it puts a stub in place of working code"
    had, has = (sum(s.is_unreachable for s in some) for some in (edited.old, edited.new))
    if has > had:
        return "it makes code unreachable"
    had, has = (sum(function.does_nothing for function in some) for some in edited.functions)
    if has > had:
        return "it guts the function's body"
    old, new = ([s.tokens for s in some if s.kind == "docstring"] for some in (edited.old, edited.new))
    if len(new) < len(old) or (old != new and edited.task.finding.method == "run"):
        return "it removes or rewrites a docstring"
    if edited.is_a_models_repair and len(edited.old) - len(edited.new) > max(3, len(edited.old) // 2):
        return "it deletes most of the code"
    return None


def _dropped(edited: _Edited) -> str | None:
    """A model may rewrite any statement of the unit. One that leaves no trace is lost, unless it was the fault."""
    finding = edited.task.finding
    if not edited.is_a_models_repair or finding.method == "run":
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


def _definitions(snapshot: Snapshot) -> list[Unit]:
    return [unit for unit in snapshot.units if unit.kind not in ("module", "block")]


def _structure(file: FileEdits) -> str | None:
    """In another file, a fix adds, removes and renames nothing."""
    before, after = file.before, file.after
    old_units, new_units = _definitions(before), _definitions(after)
    if [unit.symbol for unit in old_units] != [unit.symbol for unit in new_units]:
        return "it adds, removes or renames a definition"
    # Text can land in another unit by its indentation.
    edited = {before.unit_at(max(edit.span.start - back, 0)) for edit in file.edits for back in (0, 1)}
    for old, new in zip(old_units, new_units, strict=True):
        if old.identity != new.identity and old not in edited:
            return f"it changes `{old.symbol}` from outside it"
    if len(before.syntax.module_statements()) != len(after.syntax.module_statements()):
        return "it adds or removes a statement of the module"
    if lost := _imported(before) - _imported(after):
        return f"it removes the import of `{min(lost)[0]}`, which other code may rely on"
    for symbol, had, has in changed_parameters(file):
        # No tool notices a caller that still passes as many arguments.
        kept = [name for name in had if name in has]
        only_renames = len(had) == len(has) and all(had.index(name) == has.index(name) for name in kept)
        if list(has[: len(kept)]) != kept and not only_renames:
            return f"it moves a parameter of `{symbol}`, which callers pass by position; add new ones last"
    return _rebinding(before, after)


def changed_parameters(file: FileEdits) -> Iterator[tuple[str, tuple[str, ...], tuple[str, ...]]]:
    """Yields the symbol of each function whose parameters change, with their names before and after."""
    for old, new in zip(_definitions(file.before), _definitions(file.after), strict=False):
        if old.kind == "function" and old.identity != new.identity:
            had, has = (
                next((f.parameters for f in text.syntax.functions_in(unit.span) if f.name == unit.name), ())
                for text, unit in ((file.before, old), (file.after, new))
            )
            if had != has:
                yield old.symbol, had, has


async def objection(context: Context, task: Task, fix: Fix) -> str | None:
    """Says in a clause why a person has to decide. A failing test does not say whether it or the code is right."""
    if added := fix.patch.added:
        return f"it adds {', '.join(context.name_of(file.before) or '' for file in added)}"
    if task.finding.method != "run":
        return None
    change = await context.change()
    # A crash is a fault whatever was meant, and so is what a tool has a fix for.
    is_of_a_test = task.finding.rule in (FAILING_TEST, FAILING_DOCTEST)
    rests_on_a_test = is_of_a_test and fix.source in ("model", "search")
    for file in fix.patch.files:
        path, base = file.before.path, change.before(file.before.path)
        if path is None or change.base is None:
            continue
        try:
            branch = await branch_edits(path) if rests_on_a_test else BranchEdits()
        except ToolError as error:
            return f"it may take back your change: {error}"
        earlier = [base] if base else []
        for raw in branch.earlier:
            with suppress(UnreadableError):
                earlier.append(context.head.given(path, raw))
        if any(_moves_back(version, file.before, file.after) for version in earlier):
            return _TAKES_BACK
        if rests_on_a_test and (base is None or branch.added):
            return _EDITS_NEW_FILE
    return None


def _assigned(statements: Iterable[Tokens]) -> set[str]:
    """Returns the names that some statements give a value."""
    targets = (_TARGET.match(" ".join(statement)) for statement in statements)
    return {target[1] for target in targets if target}


def _moves_back(base: Snapshot, now: Snapshot, fixed: Snapshot) -> bool:
    """Returns True when a fix deletes a new statement, moves a changed one back, or makes up for a new value."""
    versions = (snapshot.syntax.statements_in(snapshot.span) for snapshot in (base, now, fixed))
    old, own, new = (Counter(statement.tokens for statement in version) for version in versions)
    taken, given, lost = own - new, new - own, old - own
    if given & lost or (new.total() < own.total() and taken & (own - old)):
        return True
    # After `RATE = 21`, an edit to an old statement that uses `RATE` can only make up for the new value.
    changed = _assigned(own - old) & _assigned(lost)
    if any(not changed.isdisjoint(statement) for statement in taken & old):
        return True

    def likeness(statements: Iterable[Tokens]) -> float:
        pairs = itertools.product(statements, lost)
        return max((SequenceMatcher(None, one, other).ratio() for one, other in pairs), default=0.0)

    return _SAME_STATEMENT <= likeness(taken & (own - old)) < likeness(given)
