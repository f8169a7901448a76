"""What a model is shown of a claim that it has to judge, and perhaps to prove."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice

from reflect_lsp.critique.model.claims import NO_GROUNDS
from reflect_lsp.critique.model.items import name_of, words_in
from reflect_lsp.critique.model.prompts import (
    Line,
    fenced,
    fitting,
    hunks,
    lines_of,
    plain,
    sections,
    size_of,
    whole_diff,
    written,
)
from reflect_lsp.critique.model.scope import ModelScope
from reflect_lsp.critique.neighbours import excerpt
from reflect_lsp.execution.attempts import Guide
from reflect_lsp.findings import Finding
from reflect_lsp.text.snapshot import FileUnit

# These count characters.
_OWN, _EACH, _READ, _TESTS, _MESSAGES = 8000, 3000, 10_000, 4000, 3000
_NEIGHBOUR, _FIXTURES = 5000, 12_000

_AROUND, _QUOTED_LINES, _MOST_RELATED = 30, 5, 8


def earlier_version(scope: ModelScope, one: FileUnit) -> FileUnit | None:
    is_saved = one.snapshot.path and scope.is_in_head(one.snapshot)
    return scope.change.of(one.snapshot).units.get(one.unit) if is_saved else None


def claim_text(claim: Finding) -> str:
    triggers = (item.text for item in claim.evidence if item.kind == "model" and item != NO_GROUNDS)
    quote = claim.snapshot.slice(claim.span).splitlines()[:_QUOTED_LINES]
    return "\n".join([*quote, *filter(None, [claim.message, claim.explanation, *triggers])])


async def code_around(scope: ModelScope, claim: Finding, own: FileUnit) -> tuple[str, list[FileUnit]]:
    """Shows the commit messages, the flagged unit, what the critic read for it, and the changed tests.

    Returns the text, which is not yet masked, and the other units that it quotes.
    """
    lines, sends_others = _marked(scope, own, is_whole=True), scope.settings.send_other_files
    if size_of(lines) > _OWN:
        lines = [line for line in lines if line is lines[0] or abs(line.row + 1 - claim.line) <= _AROUND]
    read = [one for one in claim.read if one != own and (sends_others or one.snapshot.path == claim.path)]
    read.sort(key=lambda one: name_of(one) not in words_in(claim_text(claim)))
    changed = [one for one in await _changed_tests(scope) if one not in (own, *read)] if sends_others else []
    changed.sort(key=lambda test: name_of(own) not in words_in(test.unit.text))
    related = dict(islice(_listings(scope, read, min(_READ, scope.room // 3)), _MOST_RELATED))
    tests = dict(_listings(scope, changed, min(_TESTS, scope.room // 6)))
    text = sections(
        fenced("Commit messages", scope.commit_messages(_MESSAGES)),
        fenced(f"Unit {scope.title_of(own)}", written(lines)),
        *(fenced(f"Related: {scope.title_of(one)}", code) for one, code in related.items()),
        *(fenced(f"Changed test {scope.title_of(one)}", code) for one, code in tests.items()),
    )
    return text, [*related, *tests]


def _marked(scope: ModelScope, one: FileUnit, is_whole: bool) -> list[Line]:
    if not scope.is_in_head(one.snapshot):
        return lines_of(one, "-")
    if was := earlier_version(scope, one):
        return whole_diff(was, one) if is_whole else hunks(was, one)
    if scope.change.base and one.unit in scope.change.of(one.snapshot).units:
        return lines_of(one, "+")
    rows = None if is_whole or one.unit.kind == "module" else set(excerpt(one, (), _EACH))
    return [line for line in lines_of(one) if rows is None or line.row in rows]


def _listings(scope: ModelScope, units: Iterable[FileUnit], room: int) -> Iterator[tuple[FileUnit, str]]:
    for one in units:
        lines = _marked(scope, one, is_whole=False)
        if 0 < size_of(lines) <= min(room, 2 * _EACH):
            room -= size_of(lines)
            yield one, written(lines)


async def _changed_tests(scope: ModelScope) -> list[FileUnit]:
    change, head = scope.change, scope.change.head
    paths = await scope.sources.sendable(sorted(change.moves) if change.base else ())
    files = (head.find(path) for path in paths if head.grammar_of(path) and not head.why_skipped(path))
    tests = filter(scope.graph.is_test, filter(None, files))
    return [FileUnit(file, unit) for file in tests for unit in change.of(file).units if not unit.trivial]


async def how_tests_are_written(scope: ModelScope, guide: Guide) -> str:
    path = os.path.relpath(scope.context.root / guide.path, scope.sources.folder).replace(os.sep, "/")
    blocks, room = [fenced(f"A new test at {plain(path)} would be run with", guide.command)], _FIXTURES
    files = [guide.neighbour, *guide.fixtures] if scope.settings.send_other_files else []
    for file in dict.fromkeys(filter(None, files)):
        if (snapshot := await scope.sources.find(file)) and room > 0:
            lines, name, is_test = scope.masked_lines(snapshot), scope.name_of(file), file == guide.neighbour
            kept = fitting(lines, _NEIGHBOUR if is_test else min(room, _FIXTURES // 2))
            title = f"{'A neighbouring test' if is_test else 'Fixtures'} in {name}"
            if any(lines[len(kept) :]):
                title += f" (cut; `read` {name}:{len(kept) + 1}- for the rest)"
            blocks.append(fenced(title, "\n".join(kept).strip()))
            room -= 0 if is_test else len(blocks[-1])
    return sections(*blocks)
