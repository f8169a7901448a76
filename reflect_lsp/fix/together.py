"""Many fixes of the tools' findings, verified at once. Alone, each would cost a check of its whole file."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from reflect_lsp.critique.context import Context
from reflect_lsp.findings import SYNTAX_ERROR, Candidate, Finding
from reflect_lsp.fix.fixer import bounds_of
from reflect_lsp.fix.scope import scope_problem
from reflect_lsp.fix.static_checks import StaticChecks
from reflect_lsp.fix.verifier import first_failure, fix_of
from reflect_lsp.jobs import Task
from reflect_lsp.processes import ToolError
from reflect_lsp.text.limits import UnreadableError
from reflect_lsp.text.patch import FileEdits, Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span, cover

_FEW = 4
"""So many are verified one by one, which also tries the other candidates of each."""

_Proposed = tuple[Finding, Candidate]


@dataclass(frozen=True)
class FixedFile:
    file: FileEdits
    findings: tuple[Finding, ...]
    """Each with its own part of the edits as its fix."""


async def fixed_together(context: Context, findings: Sequence[Finding]) -> list[FixedFile]:
    """Those whose first candidates pass together. A set that fails is halved, and what is left is not judged."""
    due, passed = [_proposed(context, findings)], list[_Proposed]()
    result: dict[Snapshot, FixedFile] = {}
    while due:
        some = due.pop()
        if len(some) <= _FEW:
            continue
        touched = {finding.snapshot for finding, _ in some}
        others = context.with_buffers(one.file.after for one in result.values())
        if files := await _verified(others, [p for p in passed if p[0].snapshot in touched] + some):
            passed += some
            result |= {one.file.before: one for one in files}
        else:
            due += [some[len(some) // 2 :], some[: len(some) // 2]]
    return list(result.values())


def _proposed(context: Context, findings: Sequence[Finding]) -> list[_Proposed]:
    """Where code may run, each fix has tests of its own to pass."""
    found: list[_Proposed] = []
    taken: dict[Snapshot, list[Edit]] = defaultdict(list)
    for finding in findings:
        snapshot = finding.snapshot
        if finding.method != "analysis" or finding.rule == SYNTAX_ERROR or context.runner_of(snapshot):
            continue
        candidate = next(context.language_of(snapshot).candidates(finding), None)
        if not (candidate and context.toolchain_of(snapshot).judges(snapshot)):
            continue
        if len(candidate.patch.files) > 1 or candidate.patch.collides:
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


async def _verified(context: Context, proposed: Sequence[_Proposed]) -> list[FixedFile]:
    """All of them, or none."""
    by_file: dict[Snapshot, list[_Proposed]] = defaultdict(list)
    for finding, candidate in proposed:
        by_file[finding.snapshot].append((finding, candidate))
    patch = Patch(tuple(_joined(snapshot, some) for snapshot, some in by_file.items()))
    for file in patch.files:
        first, *others = findings = [finding for finding, _ in by_file[file.before]]
        task = Task(first, cover(map(bounds_of, findings)), others=others)
        if await scope_problem(context, task, Candidate(Patch((file,)), "", "tool")):
            return []
    try:
        checks = await StaticChecks(context).check([finding for finding, _ in proposed], patch)
    except (ToolError, UnreadableError):
        # The check of a single fix says what is wrong.
        return []
    found = []
    for file in () if first_failure(checks) else patch.files:
        hide = context.head.masker([file.before, file.after]).hide
        fixed = (
            f.with_fix(fix_of(context, candidate, checks, hide)) for f, candidate in by_file[file.before]
        )
        found.append(FixedFile(file, tuple(fixed)))
    return found
