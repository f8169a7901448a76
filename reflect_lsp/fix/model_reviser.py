"""The model as a reviser: it sees the unit, its neighbours, the finding and the attempts that failed."""

import re
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import replace

from reflect_lsp.critique.context import Context, name_in
from reflect_lsp.critique.graph import CodeGraph, Sources
from reflect_lsp.critique.model.prompts import plain
from reflect_lsp.critique.neighbours import Subject, excerpt, neighbours_of
from reflect_lsp.findings import SYNTAX_ERROR, Candidate, Finding
from reflect_lsp.fix.revision_reply import REVISION, RevisionReply
from reflect_lsp.fix.revision_request import RevisionRequest, ShownLines, UnusableError
from reflect_lsp.jobs import Declined, Task
from reflect_lsp.store.cache import cache_key
from reflect_lsp.store.memo import typed
from reflect_lsp.text.snapshot import FileUnit, Snapshot

TRIES = 3
_FOR_NEIGHBOURS, _IN_ALL = 3000, 8000
"""Characters."""
_MIGRATIONS = (
    *("migrations/versions", "alembic/versions", "migrations", "Migrations", "prisma/migrations"),
    *("db/migrate", "db/migrations", "database/migrations", "resources/db/migration"),
)
_ANSWER = typed(list[RevisionReply] | Declined)


async def revisions(context: Context, task: Task) -> AsyncGenerator[Candidate | Declined, None]:
    """Yields the cached candidate, then a new one each time that the last was rejected. Raises ModelError."""
    snapshot, memo = task.finding.snapshot, context.memo
    model = context.settings.reviser_model or context.settings.model
    if withheld := await context.withheld([snapshot]):
        yield Declined(withheld[snapshot])
        return
    others, migrations = await _other_code(context, task.finding), await _migrations(context, snapshot)
    request = RevisionRequest(task, context, others, migrations)
    key = cache_key("fix", *request.decisive(), context.settings.base_url, model)
    # The path of a new file is right for one flagged file only.
    own_key = cache_key("fix of a file", key, context.name_of(snapshot))
    known = memo.recall(own_key, _ANSWER) or memo.recall(key, _ANSWER)
    if isinstance(known, Declined) and not task.try_again:
        yield known
        return
    if isinstance(known, list):
        with suppress(UnusableError):
            yield request.candidate(known)
    if task.budget is None or context.model is None:
        return
    for attempt in range(TRIES):
        revision = await context.model.ask(REVISION, request.prompt(attempt), task.budget, model)
        if revision.lesson and task.lessons:
            task.lessons[-1] += f" Lesson: {plain(revision.lesson)[:240]}"
        if not (revision.edits or revision.new_files or (revision.imports and not revision.declined)):
            reason = plain(revision.declined or "")[:500] or "the model gave no edit and no reason"
            declined = Declined(reason, by_model=True)
            break
        try:
            candidate = request.candidate(parts := request.by_file(revision))
        except UnusableError as error:
            task.lessons.append(f"An attempt could not be applied: {error}.")
            continue
        # It is checked again whenever it is recalled, so it may be kept before it is known to be good.
        memo.forget(own_key)
        memo.keep(own_key if revision.new_files else key, _ANSWER, parts)
        yield candidate
    else:
        declined = Declined(f"no fix passed the checks in {TRIES} tries. {task.lessons[-1]}")
    memo.forget(own_key)
    memo.keep(key, _ANSWER, replace(declined, reason=request.masker.hide(declined.reason)))
    yield declined


async def _other_code(context: Context, finding: Finding) -> list[ShownLines]:
    """What the critic saw, and the unit's neighbours, without tests and without what is withheld."""
    snapshot = finding.snapshot
    if not context.settings.send_other_files or snapshot.path is None or finding.rule == SYNTAX_ERROR:
        return []
    context = context.with_buffers([snapshot])
    own = FileUnit(snapshot, snapshot.unit_at(finding.span.start))
    graph, subject = CodeGraph(Sources(context)), Subject(own, snapshot.lines.covered(finding.span))
    near = {n.unit: n.rows for n in await neighbours_of(graph, [subject], _FOR_NEIGHBOURS)}
    seen = [now for one in finding.read for now in _now(context, one)]
    units = [one for one in dict.fromkeys([*near, *seen]) if one != own and not context.is_test(one.snapshot)]
    withheld = await context.withheld([one.snapshot for one in units])
    rows: dict[Snapshot, set[int]] = defaultdict(set)
    room = _IN_ALL
    for one in (one for one in units if one.snapshot not in withheld):
        some = near.get(one) or excerpt(one)
        size = sum(len(one.snapshot.lines.text(row)) + 1 for row in some)
        if 0 < size <= room:
            rows[one.snapshot].update(some)
            room -= size
    return [ShownLines(file, context.name_of(file) or "", tuple(sorted(some))) for file, some in rows.items()]


def _now(context: Context, one: FileUnit) -> list[FileUnit]:
    """An earlier fix, or typing, may have changed its file since the critic saw it."""
    snapshot = context.head.find(one.snapshot.path) if one.snapshot.path else None
    if snapshot is None:
        return []
    namesakes = [FileUnit(snapshot, unit) for unit in snapshot.units if unit.symbol == one.unit.symbol]
    return [now for now in namesakes if now.unit.text == one.unit.text] or namesakes[:2]


async def _migrations(context: Context, snapshot: Snapshot) -> list[str]:
    """The paths of the last few in the nearest folder of them, since a new one has to follow those."""
    if not (context.settings.send_other_files and snapshot.path):
        return []
    tree, above = context.head.tree, [up for up in snapshot.path.parents if up.is_relative_to(context.root)]
    folder = next(filter(tree.is_folder, (up / name for up in above for name in _MIGRATIONS)), None)
    try:
        paths = [path for path in tree.children(folder) if re.search(r"\d", path.name)] if folder else []
    except OSError:
        return []
    paths.sort(key=lambda path: [int(number) for number in re.findall(r"\d+", path.name)])
    withheld = await context.head.withheld(last := paths[-3:])
    return [name_in(context.root, path) for path in last if path not in withheld]
