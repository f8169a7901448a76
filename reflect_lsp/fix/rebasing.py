"""Carrying a finished patch over to files that the user went on typing in."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.driver import analyse
from reflect_lsp.critique.earlier_findings import moved_edits, moved_finding
from reflect_lsp.findings import SYNTAX_ERROR, UNMET_GOAL, Candidate, Finding, Fix
from reflect_lsp.fix.fixer import bounds_of
from reflect_lsp.fix.verifier import Rejected, UncheckedError, Verifier
from reflect_lsp.jobs import Task
from reflect_lsp.model.budget import Budget
from reflect_lsp.text.diffing import minimal_edits
from reflect_lsp.text.limits import UnreadableError
from reflect_lsp.text.patch import FileEdits, Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span, shift

Texts = Mapping[Path | None, Snapshot]
"""What some files hold now."""


class StaleError(Exception):
    """The patch no longer applies. The message says why."""


class Rebase:
    """`guarded` is the text that the patch was made for, in its first file. Typing on those lines ends it.

    `fixes` are what it consists of, each on top of the one before.
    """

    def __init__(
        self,
        patch: Patch,
        guarded: Span | None = None,
        fixes: Sequence[tuple[Finding, Fix]] = (),
        goal: str | None = None,
    ) -> None:
        self.patch, self.fixes = Patch(tuple(file for file in patch.files if file.edits)), fixes
        self._guards, self._goal = {patch.files[0]: [guarded]} if guarded else {}, goal
        self._judged_on: Texts = {file.before.path: file.before for file in patch.files}

    def onto(self, texts: Texts) -> Patch:
        """The patch of those files. It is instant, so nothing is typed meanwhile. Raises StaleError."""
        files = ((file, now) for file in self.patch.files if (now := texts.get(file.before.path)))
        return Patch(tuple(_moved(f, now, [*self._guards.get(f, ()), *_rewritten(f)]) for f, now in files))

    async def check(self, texts: Texts, context: Context, budget: Budget) -> None:
        """Verifies the fixes again, as far as what was typed allows. Raises StaleError.

        Comments change nothing. With a line half typed nothing passes, so the fixes stand as they were
        judged; and code in which the tools see a new fault is not run.
        """
        self.onto(texts)
        try:
            typed = [now for path, now in texts.items() if not _is_same_code(self._judged_on[path], now)]
        except UnreadableError:
            return
        if not typed or not self.fixes:
            return
        judged = [self._judged_on[now.path] for now in typed]
        had = (await analyse(context.with_buffers(_existing(self._judged_on)), judged)).findings
        context = context.with_buffers(_existing(texts))
        has = (await analyse(context, typed)).findings
        if not any(finding.rule == SYNTAX_ERROR for finding in has):
            await self._verify(texts, context, budget if len(has) <= len(had) else None)
            self._judged_on = texts

    async def _verify(self, texts: Texts, context: Context, budget: Budget | None) -> None:
        for finding, fix in self.fixes:
            patch = Patch(tuple(_moved(f, texts.get(f.before.path, f.before), ()) for f in fix.patch.files))
            current = patch.files[0].before
            moved = moved_finding(finding, minimal_edits(finding.snapshot.data, current.data), current)
            if moved is None:
                raise _edited(current)
            bounds = current.lines.whole(moved.span) if finding.rule == UNMET_GOAL else bounds_of(moved)
            task, candidate = Task(moved, bounds, budget, self._goal), Candidate(patch, fix.title, fix.source)
            try:
                verdict = await Verifier(context.with_buffers(_existing(texts))).verify(task, candidate)
            except UncheckedError as error:
                raise StaleError(f"it could not be checked again after your edit: {error}") from None
            if isinstance(verdict, Rejected):
                raise StaleError(f"after your edit it fails {verdict}")
            texts = {**texts, **{file.before.path: file.after for file in patch.files}}


def _existing(texts: Texts) -> list[Snapshot]:
    """A file that the patch adds is empty so far."""
    return [snapshot for snapshot in texts.values() if snapshot.data]


def _moved(file: FileEdits, current: Snapshot, guards: Sequence[Span]) -> FileEdits:
    before = file.before
    typed = minimal_edits(before.data, current.data)
    for lines in map(before.lines.whole, guards):
        moved = shift(lines, typed)
        if moved is None or current.slice(current.lines.whole(moved)) != before.slice(lines):
            raise _edited(current)
    edits = moved_edits(file.edits, typed)
    if edits is None or (typed and not before.data):
        raise _edited(current)
    return FileEdits(current, edits)


def _rewritten(file: FileEdits) -> list[Span]:
    """Where it edits a line. A line that it only adds, such as an import, has none to guard."""
    spans = (e.span for e in file.edits if not e.text.endswith("\n") or e.span.start < e.span.end)
    return [file.before.stripped(span) if file.before.slice(span).strip() else span for span in spans]


def _is_same_code(one: Snapshot, other: Snapshot) -> bool:
    other.check_limits()
    return one.data == other.data or one.syntax.tokens(one.span) == other.syntax.tokens(other.span)


def _edited(snapshot: Snapshot) -> StaleError:
    where = f" in {snapshot.path.name}" if snapshot.path else ""
    return StaleError(f"the code{where} was edited while it was being revised")
