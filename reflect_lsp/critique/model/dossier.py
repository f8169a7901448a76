"""What a model is shown of a claim that it has to judge."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from reflect_lsp.critique.model.briefs import name_of, words_in
from reflect_lsp.critique.model.claims import BARE_WORD
from reflect_lsp.critique.model.desk import Desk
from reflect_lsp.critique.model.listing import Line, compared, hunks, lines_of, size_of, written
from reflect_lsp.critique.model.prompting import fenced, sections
from reflect_lsp.critique.neighbours import excerpt
from reflect_lsp.findings import Finding
from reflect_lsp.text.snapshot import FileUnit, Snapshot

# In characters.
_OWN, _EACH, _READ, _TESTS, _MESSAGES = 8000, 3000, 10_000, 4000, 3000
_AROUND, _QUOTED_LINES, _MOST_RELATED = 30, 5, 8


@dataclass(frozen=True)
class Dossier:
    text: str
    """Not yet masked."""
    units: tuple[FileUnit, ...]
    """The other code of the head that it quotes."""
    files: tuple[Snapshot, ...]
    """Every text that it quotes."""


def earlier_version(desk: Desk, one: FileUnit) -> FileUnit | None:
    return desk.change.of(one.snapshot).units.get(one.unit) if _is_current(desk, one) else None


def claim_text(claim: Finding) -> str:
    triggers = (item.text for item in claim.evidence if item.kind == "model" and item != BARE_WORD)
    words = [claim.message, claim.explanation, *triggers]
    quote = claim.snapshot.slice(claim.span).splitlines()[:_QUOTED_LINES]
    return "\n".join([*quote, *filter(None, words)])


def principle_of(desk: Desk, claim: Finding) -> str:
    return (claim.why or "") if desk.context.rulebook.is_the_teams(claim.rule) else ""


async def dossier_of(desk: Desk, claim: Finding) -> Dossier:
    """The flagged unit, what the critic read for it, the changed tests and the commit messages."""
    own = FileUnit(claim.snapshot, claim.snapshot.unit_at(claim.span.start))
    lines = _marked(desk, own, is_whole=True)
    if size_of(lines) > _OWN:
        lines = [line for line in lines if line is lines[0] or abs(line.row + 1 - claim.line) <= _AROUND]
    sends_others = desk.context.settings.send_other_files
    read = [one for one in claim.read if one != own and (sends_others or one.snapshot.path == claim.path)]
    tests = (
        [one for one in await _changed_tests(desk, own) if one not in (own, *read)] if sends_others else []
    )
    named = words_in(claim_text(claim))
    read.sort(key=lambda one: name_of(one) not in named)
    others = dict(islice(_fitting(desk, read, min(_READ, desk.room // 3)), _MOST_RELATED))
    changed_tests = dict(_fitting(desk, tests, min(_TESTS, desk.room // 6)))
    text = sections(
        fenced("Commit messages", desk.messages(_MESSAGES)),
        fenced(f"Unit {desk.title_of(own)}", written(lines)),
        *(fenced(f"Related: {desk.title_of(one)}", code) for one, code in others.items()),
        *(fenced(f"Changed test {desk.title_of(one)}", code) for one, code in changed_tests.items()),
    )
    shown = [*others, *changed_tests]
    files = [
        version.snapshot for one in (own, *shown) for version in (one, earlier_version(desk, one)) if version
    ]
    return Dossier(text, tuple(one for one in shown if _is_current(desk, one)), tuple(dict.fromkeys(files)))


def _is_current(desk: Desk, one: FileUnit) -> bool:
    path = one.snapshot.path
    return path is not None and desk.context.head.find(path) is one.snapshot


def _marked(desk: Desk, one: FileUnit, is_whole: bool) -> list[Line]:
    if one.snapshot.path and not _is_current(desk, one):
        return lines_of(one, "-")
    if was := earlier_version(desk, one):
        return compared(was, one) if is_whole else hunks(was, one)
    if desk.change.base and one.unit in desk.change.of(one.snapshot).units:
        return lines_of(one, "+")
    rows = None if is_whole or one.unit.kind == "module" else set(excerpt(one, (), _EACH))
    return [line for line in lines_of(one) if rows is None or line.row in rows]


def _fitting(desk: Desk, units: Iterable[FileUnit], room: int) -> Iterator[tuple[FileUnit, str]]:
    for one in units:
        lines = _marked(desk, one, is_whole=False)
        if 0 < size_of(lines) <= min(room, 2 * _EACH):
            room -= size_of(lines)
            yield one, written(lines)


async def _changed_tests(desk: Desk, own: FileUnit) -> list[FileUnit]:
    """Those that name the unit come first."""
    change = desk.change
    paths = await desk.sources.sendable(sorted(change.moves) if change.base else ())
    files = (change.head.find(path) for path in paths if change.head.grammar_of(path))
    tests = [
        FileUnit(file, unit)
        for file in files
        if file and file.path and desk.graph.is_test(file) and not change.head.why_skipped(file.path)
        for unit in change.of(file).units
        if not unit.trivial
    ]
    return sorted(tests, key=lambda test: name_of(own) not in words_in(test.unit.text))
