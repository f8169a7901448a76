"""Makes fixes together: many at once, one on top of another, or on top of what the user typed meanwhile."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.driver import analyse
from reflect_lsp.critique.matching import moved_edits, moved_finding
from reflect_lsp.findings import SYNTAX_ERROR, UNMET_GOAL, Candidate, Finding, Fix
from reflect_lsp.fix.fixer import bounds_of
from reflect_lsp.fix.scope import scope_problem
from reflect_lsp.fix.verifier import Rejected, UncheckedError, Verifier, first_failure, fix_of, redefined
from reflect_lsp.jobs import Task
from reflect_lsp.languages import grouped
from reflect_lsp.model.budget import Budget
from reflect_lsp.processes import ToolError
from reflect_lsp.text import Edit, FileEdits, Patch, Snapshot, Span, UnreadableError, cover
from reflect_lsp.text.spans import minimal_edits, shift

_FEW = 4
"""So many are verified one by one, which also tries the other candidates of each."""

_Proposed = tuple[Finding, Candidate]
Texts = Mapping[Path | None, Snapshot]
"""It gives what some files hold now."""
_Fixes = Sequence[tuple[Finding, Fix]]
"""Each builds on those before it."""
FixedFiles = dict[FileEdits, list[Finding]]
"""The fix of each finding is its own part of the file's edits."""


async def fixed_together(context: Context, findings: Sequence[Finding]) -> FixedFiles:
    """Verifies the tools' first candidates at once, since each alone would cost a check of its whole file.

    A set that fails is halved, and what is left is not judged.
    """
    due, passed = [_proposed(context, findings)], list[_Proposed]()
    result: FixedFiles = {}
    while due:
        some = due.pop()
        if len(some) <= _FEW:
            continue
        touched = {finding.snapshot for finding, _ in some}
        others = context.with_buffers(file.after for file in result)
        if files := await _verified(others, [p for p in passed if p[0].snapshot in touched] + some):
            passed += some
            result = {file: fixed for file, fixed in result.items() if file.before not in touched} | files
        else:
            due += [some[len(some) // 2 :], some[: len(some) // 2]]
    return result


def _proposed(context: Context, findings: Sequence[Finding]) -> list[_Proposed]:
    """Picks candidates that do not overlap. Where code may run it picks none: each has its own tests to pass."""
    found: list[_Proposed] = []
    taken: dict[Snapshot, list[Edit]] = defaultdict(list)
    for finding in findings:
        snapshot = finding.snapshot
        if finding.method != "analysis" or finding.rule == SYNTAX_ERROR or context.runner:
            continue
        candidate = next(context.language_of(snapshot).candidates(finding), None)
        if not candidate or candidate.patch.collides or not context.toolchain_of(snapshot).judges(snapshot):
            continue
        if not any(_clash(edit, other) for edit in candidate.edits for other in taken[snapshot]):
            taken[snapshot] += candidate.edits
            found.append((finding, candidate))
    return found


def _clash(one: Edit, other: Edit) -> bool:
    """Insertions at one place go one after the other."""
    a, b = one.span, other.span
    return a.touches(b) and not a.start == a.end == b.start == b.end


def _joined(snapshot: Snapshot, some: Sequence[_Proposed]) -> FileEdits:
    """An import that several fixes add is made once."""
    texts: dict[Span, str] = defaultdict(str)
    for edit in dict.fromkeys(edit for _, candidate in some for edit in candidate.edits):
        earlier = texts[edit.span]
        if earlier and snapshot.grammar.is_import(earlier) and snapshot.grammar.is_import(edit.text):
            # Each brings the blank lines that part the imports from the code.
            earlier = earlier.rstrip() + snapshot.newline
        texts[edit.span] = earlier + edit.text
    return FileEdits(snapshot, tuple(Edit(span, text) for span, text in sorted(texts.items())))


async def _verified(context: Context, proposed: Sequence[_Proposed]) -> FixedFiles:
    """Gives the files with all of the fixes, or nothing when a check fails."""
    by_file = grouped(proposed, lambda pair: pair[0].snapshot)
    patch = Patch(tuple(_joined(snapshot, some) for snapshot, some in by_file.items()))
    for file in patch.files:
        first, *others = findings = [finding for finding, _ in by_file[file.before]]
        task = Task(first, cover(map(bounds_of, findings)), others=others)
        if await scope_problem(context, task, Candidate(Patch((file,)), "", "tool")):
            return {}
    try:
        checks = await Verifier(context).static_checks([finding for finding, _ in proposed], patch)
    except (ToolError, UnreadableError):
        # The check of a single fix says what is wrong.
        return {}
    if first_failure(checks):
        return {}
    found = {}
    for file in patch.files:
        masker, some = context.head.masker([file.before, file.after]), by_file[file.before]
        found[file] = [finding.with_fix(fix_of(context, one, checks, masker)) for finding, one in some]
    return found


class FixStack:
    """Tracks patches that are made one after another, on the text for which some fixes were verified."""

    def __init__(self, context: Context, budget: Budget | None) -> None:
        self._context, self._budget = context, budget
        self._made: list[FileEdits] = []
        self._redefined = cache(lambda file: redefined(file.before, file.after))

    def push(self, patch: Patch) -> None:
        self._made += patch.files
        self._context = self._context.with_buffers(patch.results)

    async def on_top(self, finding: Finding) -> tuple[Finding, Fix] | None:
        """Moves a finding and its fix past the patches so far. Returns None if they overlap or conflict.

        Raises UncheckedError.
        """
        if not (fix := finding.fix):
            return None
        files = {file.before.path: file for file in fix.patch.files}
        earlier = [done for done in self._made if done.before.path in files]
        if not earlier and not (self._made and any(map(self._redefined, (*self._made, *files.values())))):
            return finding, fix
        for done in earlier:
            path = done.before.path
            moved = moved_finding(finding, done.edits, done.after) if path == finding.path else finding
            # An import that two fixes both add is made once.
            own = [edit for edit in files[path].edits if not _is_same_import(edit, done)]
            if not (moved and (edits := moved_edits(own, done.edits))):
                return None
            finding, files[path] = moved, FileEdits(done.after, edits)
        candidate = Candidate(Patch(tuple(files.values())), fix.title, fix.source, fix.safe)
        task = Task(finding, bounds_of(finding), self._budget)
        verdict = await Verifier(self._context).verify(task, candidate)
        return (finding, verdict) if isinstance(verdict, Fix) else None


async def combined(context: Context, findings: Sequence[Finding]) -> list[tuple[Finding, Fix]]:
    """Returns the fixes that can be made together, each on top of those before. Raises UncheckedError."""
    stack, made = FixStack(context, None), []
    for finding in findings:
        if moved := await stack.on_top(finding):
            made.append(moved)
            stack.push(moved[1].patch)
    return made


def _is_same_import(edit: Edit, done: FileEdits) -> bool:
    lines = edit.text.strip().splitlines()
    return any(map(done.before.grammar.is_import, lines[:1])) and any(edit.text == e.text for e in done.edits)


def patch_of(fixes: _Fixes) -> Patch:
    """Joins fixes into one patch."""
    steps = grouped((file for _, fix in fixes for file in fix.patch.files), lambda file: file.before.path)
    ends = ((some[0].before, some[-1].after) for some in steps.values())
    return Patch(tuple(FileEdits(old, minimal_edits(old.data, new.data)) for old, new in ends))


class StaleError(Exception):
    """The patch no longer applies. The message says why."""


class Rebase:
    """`guarded` is the text that the patch was made for, in its first file. Typing on those lines ends it."""

    def __init__(
        self, patch: Patch, guarded: Span | None = None, fixes: _Fixes = (), goal: str | None = None
    ) -> None:
        self.patch, self.fixes = Patch(tuple(file for file in patch.files if file.edits)), fixes
        self._guards, self._goal = {patch.files[0]: [guarded]} if guarded else {}, goal
        self._judged_on: Texts = {file.before.path: file.before for file in patch.files}

    def onto(self, texts: Texts) -> Patch:
        """Moves the patch onto some texts. It is instant, so nothing is typed meanwhile. Raises StaleError."""
        files = ((file, now) for file in self.patch.files if (now := texts.get(file.before.path)))
        return Patch(tuple(_moved(f, now, [*self._guards.get(f, ()), *_rewritten(f)]) for f, now in files))

    async def check(self, texts: Texts, context: Context, budget: Budget) -> None:
        """Verifies the fixes again, as far as what was typed allows. Raises StaleError.

        Comments change nothing. With a line half typed nothing passes, so the fixes stand as they were
        judged; and code in which the tools see a new fault is not run.
        """
        self.onto(texts)
        if not all(now.is_readable for now in texts.values()):
            return
        typed = [now for path, now in texts.items() if not _is_same_code(self._judged_on[path], now)]
        if not typed or not self.fixes:
            return
        judged = [self._judged_on[now.path] for now in typed]
        had = (await analyse(_holding(context, self._judged_on), judged)).findings
        has = (await analyse(_holding(context, texts), typed)).findings
        if not any(finding.rule == SYNTAX_ERROR for finding in has):
            await self._verify(texts, context, budget if len(has) <= len(had) else None)
            self._judged_on = texts

    async def _verify(self, texts: Texts, context: Context, budget: Budget | None) -> None:
        for finding, fix in self.fixes:
            patch = Patch(tuple(_moved(f, texts.get(f.before.path, f.before), ()) for f in fix.patch.files))
            current = patch.files[0].before
            moved = moved_finding(finding, minimal_edits(finding.snapshot.data, current.data), current)
            if moved is None:
                raise _stale(current)
            bounds = current.lines.whole(moved.span) if finding.rule == UNMET_GOAL else bounds_of(moved)
            task, candidate = Task(moved, bounds, budget, self._goal), Candidate(patch, fix.title, fix.source)
            try:
                verdict = await Verifier(_holding(context, texts)).verify(task, candidate)
            except UncheckedError as error:
                raise StaleError(f"it could not be checked again after your edit: {error}") from None
            if isinstance(verdict, Rejected):
                raise StaleError(f"after your edit it fails {verdict}")
            texts = {**texts, **{file.before.path: file.after for file in patch.files}}


def _holding(context: Context, texts: Texts) -> Context:
    """A file that the patch adds is empty so far."""
    return context.with_buffers(snapshot for snapshot in texts.values() if snapshot.data)


def _moved(file: FileEdits, current: Snapshot, guards: Sequence[Span]) -> FileEdits:
    before = file.before
    typed = minimal_edits(before.data, current.data)
    for lines in map(before.lines.whole, guards):
        moved = shift(lines, typed)
        if moved is None or current.slice(current.lines.whole(moved)) != before.slice(lines):
            raise _stale(current)
    edits = moved_edits(file.edits, typed)
    if edits is None or (typed and not before.data):
        raise _stale(current)
    return FileEdits(current, edits)


def _rewritten(file: FileEdits) -> list[Span]:
    """Gives the spans that edits rewrite. A line that is only added, such as an import, needs no guard."""
    spans = (e.span for e in file.edits if not e.text.endswith("\n") or e.span.start < e.span.end)
    return [file.before.stripped(span) if file.before.slice(span).strip() else span for span in spans]


def _is_same_code(one: Snapshot, other: Snapshot) -> bool:
    return one.data == other.data or one.syntax.tokens(one.span) == other.syntax.tokens(other.span)


def _stale(snapshot: Snapshot) -> StaleError:
    where = f" in {snapshot.path.name}" if snapshot.path else ""
    return StaleError(f"the code{where} was edited while it was being revised")
