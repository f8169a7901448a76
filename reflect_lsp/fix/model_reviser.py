"""Asks the model for a fix. It sees the unit, its neighbours, the finding and the attempts that failed."""

import json
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from string import Template
from typing import Annotated, Any

from pydantic import BaseModel, ValidationError

from reflect_lsp.critique.context import Context, name_in
from reflect_lsp.critique.graph import CodeGraph
from reflect_lsp.critique.model.prompts import fenced, listing, plain, prompt_text, sections, within
from reflect_lsp.critique.model.replies import Line, array, role, schema_of, text
from reflect_lsp.critique.neighbours import Subject, excerpt, neighbours_of
from reflect_lsp.findings import SYNTAX_ERROR, UNMET_GOAL, Candidate, Declined, Finding
from reflect_lsp.jobs import Task
from reflect_lsp.model.conversation import Prompt
from reflect_lsp.repo.model_paths import why_off_limits
from reflect_lsp.store.database import cache_key
from reflect_lsp.text import MASK, Edit, FileEdits, FileUnit, Masker, Patch, Snapshot, Span, UnreadableError
from reflect_lsp.text.anchoring import find_quote, unfenced, unnumbered
from reflect_lsp.text.snapshot import to_utf8
from reflect_lsp.text.spans import narrowed

TRIES = 3
_FOR_NEIGHBOURS, _IN_ALL = 3000, 8000
"""So many characters of other code are shown."""
_MIGRATIONS = (
    *("migrations/versions", "alembic/versions", "migrations", "Migrations", "prisma/migrations"),
    *("db/migrate", "db/migrations", "database/migrations", "resources/db/migration"),
)
_LESSONS = 4
_CONTEXT_CHARACTERS, _PROOF_CHARACTERS = 2000, 4000


class _Replacement(BaseModel):
    path: Annotated[str | None, text(200, optional=True)] = None
    # A replacement may be a whole function, and llama.cpp refuses a bound above 2,000.
    quote: Annotated[str, {"type": "string"}]
    line: Line = None
    replacement: Annotated[str, {"type": "string"}]


class _NewFile(BaseModel):
    path: Annotated[str, text(240)]
    content: Annotated[str, {"type": "string"}]


class _RevisionReply(BaseModel):
    lesson: Annotated[str | None, text(240, optional=True)] = None
    edits: Annotated[list[_Replacement], array(8, schema_of(_Replacement))] = []
    new_files: Annotated[list[_NewFile] | None, array(3, schema_of(_NewFile))] = None
    imports: Annotated[list[str] | None, array(4, text(240))] = None
    declined: Annotated[str | None, text(240, optional=True)] = None

    def model_post_init(self, _: Any) -> None:
        if not self.model_fields_set & {"edits", "new_files", "declined"}:
            raise ValueError("has neither `edits` nor a reason in `declined`")


REVISION = role("revision", _RevisionReply)
_ANSWER: Any = str | Declined
"""The memo holds a reply as JSON, or why there is none."""


class _UnusableError(Exception):
    """A revision cannot be turned into edits. The message is the lesson."""


@dataclass(frozen=True, eq=False)
class _ShownLines:
    """Holds some lines of one file."""

    snapshot: Snapshot
    name: str
    rows: list[int]

    def fenced(self, title: str) -> str:
        return fenced(title, listing(self.snapshot, self.rows))


async def revisions(context: Context, task: Task) -> AsyncGenerator[Candidate | Declined, None]:
    """Yields the cached candidate, then a new one each time that the last was rejected. Raises ModelError."""
    snapshot, memo = task.finding.snapshot, context.memo
    if withheld := await context.withheld([snapshot]):
        yield Declined(withheld[snapshot])
        return
    others, migrations = await _other_code(context, task.finding), await _migrations(context, snapshot)
    request = _RevisionRequest(task, context, others, migrations)
    key, nameless = request.key(request.name), request.key(None)
    known, former = memo.recall(key, _ANSWER), memo.recall(nameless, str)
    # An answer follows its file to a new name. A copy gets its own, since the checks may differ there.
    if known is None and former and not context.head.exists(context.root / former):
        known, request.former_name = memo.recall(request.key(former), _ANSWER), former
    if isinstance(known, Declined) and not task.try_again:
        yield known
        return
    if isinstance(known, str):
        with suppress(_UnusableError, ValidationError):
            yield request.candidate(_RevisionReply.model_validate(json.loads(known)))
    assert task.budget is not None and context.model is not None
    memo.keep(nameless, request.name)
    for attempt in range(TRIES):
        answer = await context.model.converse(REVISION, request.prompt(attempt), task.budget, request.model)
        revision = answer.value
        if revision.lesson and task.lessons:
            task.lessons[-1] += f" Lesson: {plain(revision.lesson)[:240]}"
        if not (revision.edits or revision.new_files or (revision.imports and not revision.declined)):
            reason = plain(revision.declined or "")[:500] or "the model gave no edit and no reason"
            declined = Declined(reason, by_model=True)
            break
        try:
            request.make_lines_relative(revision)
            candidate = request.candidate(revision)
        except _UnusableError as error:
            task.lessons.append(f"An attempt could not be applied: {error}.")
            continue
        # It is checked again whenever it is recalled, so it may be kept before it is known to be good.
        memo.keep(key, json.dumps(revision.model_dump()))
        yield candidate
    else:
        declined = Declined(f"no fix passed the checks in {TRIES} tries. {task.lessons[-1]}")
    memo.keep(key, replace(declined, reason=request.masker.hide(declined.reason)))
    yield declined


async def _other_code(context: Context, finding: Finding) -> list[_ShownLines]:
    """Returns what the critic saw, and the unit's neighbours, without tests and without what is withheld."""
    snapshot = finding.snapshot
    if not context.settings.send_other_files or snapshot.path is None or finding.rule == SYNTAX_ERROR:
        return []
    context = context.with_buffers([snapshot])
    own = FileUnit(snapshot, snapshot.unit_at(finding.span.start))
    graph, subject = CodeGraph(context), Subject(own, snapshot.lines.covered(finding.span))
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
    return [_ShownLines(file, context.name_of(file) or "", sorted(some)) for file, some in rows.items()]


def _now(context: Context, one: FileUnit) -> list[FileUnit]:
    """An earlier fix, or typing, may have changed its file since the critic saw it."""
    snapshot = context.head.find(one.snapshot.path) if one.snapshot.path else None
    if snapshot is None:
        return []
    namesakes = [FileUnit(snapshot, unit) for unit in snapshot.units if unit.symbol == one.unit.symbol]
    return [now for now in namesakes if now.unit.text == one.unit.text] or namesakes[:2]


async def _migrations(context: Context, snapshot: Snapshot) -> list[str]:
    """Names the last few migrations in the nearest folder of them, since a new one has to follow those."""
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


class _RevisionRequest:
    def __init__(self, task: Task, context: Context, others: list[_ShownLines], migrations: list[str]):
        self._task, self._migrations = task, migrations
        self._context, self.model = context, context.settings.reviser_model or context.settings.model
        self._finding = finding = task.finding
        snapshot = finding.snapshot
        wording = context.language_of(snapshot).wording
        self._system = Template(prompt_text(__package__, "revision")).substitute(wording)
        self.masker = Masker(snapshot.text, task.goal or "", *(other.snapshot.text for other in others))
        unit = snapshot.unit_at(finding.span.start)
        units = snapshot.units_over(task.bounds) or [unit] if finding.rule == UNMET_GOAL else [unit]
        rows = {row for unit in units for row in snapshot.rows_of(unit)}
        if finding.rule in (SYNTAX_ERROR, UNMET_GOAL):
            rows |= set(snapshot.lines.covered(task.bounds))
        self.name = self.former_name = context.name_of(snapshot) or ""
        self._own = _ShownLines(snapshot, self.name, sorted(rows))
        self._files = [self._own, *(other for other in others if other.name != self.name)]
        """The model may edit these files."""
        nearby = (row for other in others if other.name == self.name for row in other.rows)
        self._nearby = _ShownLines(snapshot, self.name, [row for row in nearby if row not in rows])
        uses = (line for unit in units for line in snapshot.syntax.uses(unit))
        self._uses = within(uses, _CONTEXT_CHARACTERS)

    def key(self, name: str | None) -> str:
        """Hashes all that decides the answer, without line numbers, and with some name for the flagged file."""
        finding, origin = self._finding, self._own.snapshot.lines.start(self._own.rows[0])
        code = [list(map(shown.snapshot.lines.text, shown.rows)) for shown in (*self._files, self._nearby)]
        places = [(span.start - origin, span.end - origin) for span in (finding.span, self._task.bounds)]
        said = (finding.rule, finding.message, finding.suggestion, self._task.goal, self._task.lessons)
        names = [name, *(file.name for file in self._files[1:])]
        shown = self._system, names, code, self._uses, self._migrations
        return cache_key("fix", *shown, places, *said, self._context.settings.base_url, self.model)

    def prompt(self, attempt: int) -> Prompt:
        task, (own, *others) = self._task, self._files
        allowed = own.snapshot.lines.covered(task.bounds)
        title = f"Code of {plain(own.name)}" if own.name else "Code"
        lessons = self._context.learning.lessons("reviser", [self._finding.rule])
        user = sections(
            fenced("Goal", task.goal or ""),
            fenced("Uses", self._uses),
            own.fenced(f"{title}. You may edit lines {allowed[0] + 1}-{allowed[-1] + 1}"),
            self._nearby.fenced("Elsewhere in the same file. Read only"),
            *(other.fenced(f"Other file {plain(other.name)}") for other in others),
            fenced("The latest migrations", "\n".join(self._migrations)),
            fenced("Finding", "\n".join(self._facts())),
            fenced("Lessons from earlier fixes", "\n".join(lessons)),
            fenced("Earlier attempts", "\n".join(task.lessons[-_LESSONS:])),
        )
        # The same prompt would bring the same failure, so later tries may wander.
        return Prompt(self._system, self.masker.for_model(user), 0.4 if attempt else 0.0)

    def _facts(self) -> Iterator[str]:
        finding, snapshot = self._finding, self._finding.snapshot
        yield f"Rule: {finding.rule} ({finding.severity}, {finding.grounding})"
        if finding.rule != UNMET_GOAL:
            yield f"Flagged, at line {finding.line}: {snapshot.slice(finding.span)}"
        yield f"Message: {finding.message}"
        if finding.explanation:
            yield f"Explanation: {finding.explanation}"
        if finding.why:
            yield f"Why it matters: {finding.why}"
        yield from (f"Evidence ({evidence.kind}): {evidence.text}" for evidence in finding.evidence)
        for other in finding.related:
            yield f"Also line {snapshot.lines.line_of(other.span.start) + 1}: {other.message}"
        if proof := finding.proof.source[:_PROOF_CHARACTERS] if finding.proof else finding.witness:
            yield f"Must pass afterwards: {proof}"
        if finding.suggestion:
            yield f"Suggested: {finding.suggestion}"
        if finding.method == "run":
            yield "A run failed, so the flagged line is only the likeliest place."

    def make_lines_relative(self, revision: _RevisionReply) -> None:
        """Counts from the first line shown, so that a cached revision fits moved code. Raises _UnusableError."""
        for edit in revision.edits:
            first = self._file_at(edit.path).rows[0]
            edit.line = edit.line and edit.line - first

    def _file_at(self, path: str | None) -> _ShownLines:
        name = (path or "").strip().replace("\\", "/").removeprefix("./")
        # Where one file was shown, the quote has to be in it anyway.
        if not name or len(self._files) == 1:
            return self._own
        exact = [file for file in self._files if file.name == name]
        found = exact or [file for file in self._files if file.name.endswith(f"/{name}")]
        if not found and f"/{self.former_name}".endswith(f"/{name}"):
            return self._own
        if len(found) != 1:
            raise _UnusableError(f"`{plain(name)[:80]}` is not the path of a file that was shown")
        return found[0]

    def candidate(self, revision: _RevisionReply) -> Candidate:
        """Raises _UnusableError."""
        imports, files = defaultdict(list), []
        for entry in filter(str.strip, revision.imports or ()):
            named = re.fullmatch(r"([^\s:]+|[^:{]+\.\w+): (.*)", entry.strip(), re.DOTALL)
            path, statement = named.groups() if named else ("", entry)
            imports[self._file_at(path)].append(statement)
        for file in self._files:
            if not all(map(file.snapshot.grammar.is_import, imports[file])):
                raise _UnusableError("each entry of `imports` must be one import statement")
            replacements = (each for each in revision.edits if self._file_at(each.path) is file)
            edits = [edit for replacement in replacements for edit in self._edits(file, replacement)]
            edited = FileEdits(file.snapshot, file.snapshot.syntax.with_imports(edits, imports[file]))
            if file is self._own or edited.edits:
                files.append(edited)
        added = {file.before.path: file for file in map(self._added, revision.new_files or ())}
        return Candidate(Patch((*files, *added.values())), "", "model")

    def _added(self, file: _NewFile) -> FileEdits:
        """A new file gets the line ends of the flagged one."""
        name, context = file.path.strip().removeprefix("./"), self._context
        if reason := why_off_limits(name):
            raise _UnusableError(f"the path of the new file `{plain(name)[:80]}` {reason}")
        if context.head.exists(context.root / name) or name == self.name:
            raise _UnusableError(f"`{plain(name)}` exists already, and a new file replaces none")
        try:
            empty = context.head.given(context.root / name, "")
        except UnreadableError:
            raise _UnusableError(f"`{plain(name)}` is no kind of file that can be added") from None
        content = re.sub(r"\r\n|\r|\n", self._own.snapshot.newline, unfenced(file.content).rstrip() + "\n")
        return FileEdits(empty, (Edit(empty.span, to_utf8(content).decode()),))

    def _edits(self, file: _ShownLines, replacement: _Replacement) -> list[Edit]:
        quote = unnumbered(unfenced(replacement.quote))
        new = unnumbered(unfenced(replacement.replacement)).encode(errors="replace").decode()
        secrets = self.masker.kept(quote, new)
        if secrets is None:
            why = "a replacement moves or copies a masked credential; leave it where it stands"
            raise _UnusableError(why)
        edit = file.snapshot.syntax.fitted(self._locate(file, replacement), quote, new)
        return _around(file.snapshot.data, edit, secrets)

    def _locate(self, file: _ShownLines, replacement: _Replacement) -> Span:
        snapshot, lines, quote = file.snapshot, file.snapshot.lines, self.masker.reveal(replacement.quote)
        if file is self._own:
            shown = snapshot.line_range(file.rows[0] + 1, file.rows[-1] + 1)
            imports = tuple(statement.span for statement in snapshot.syntax.imports())
            places = find_quote(snapshot, (shown,), quote) or find_quote(snapshot, imports, quote)
        else:
            # A quote may run over blank lines that were left out.
            blank = (row for row in range(file.rows[0], file.rows[-1]) if not lines.text(row).strip())
            places = find_quote(snapshot, lines.runs(sorted({*file.rows, *blank})), quote)
        row = None if replacement.line is None else file.rows[0] + replacement.line - 1
        places = [place for place in places if lines.line_of(place.start) == row] or places
        if file is self._own:
            for span in (snapshot.syntax.statements_over(self._finding.span), self._finding.span):
                places = [place for place in places if place.overlaps(span)] or places
        if len(places) != 1:
            how_often = f"occurs {len(places)} times; quote more"
            why = how_often if places else "is not in the code shown for editing"
            raise _UnusableError(f"the quote `{plain(replacement.quote)[:80]}` {why}")
        return places[0]


def _around(data: bytes, edit: Edit, secrets: Sequence[str]) -> list[Edit]:
    """Returns the edits between the masks of an edit. They leave each secret in the file, and hold none."""
    *pieces, last = MASK.split(edit.text)
    edits, at = [], edit.span.start
    for piece, secret in zip(pieces, map(str.encode, secrets), strict=True):
        start = data.find(secret, at, edit.span.end)
        if start < 0:
            raise _UnusableError("a replacement holds a masked credential that its quote does not")
        edits += narrowed(data, Edit(Span(at, start), piece))
        at = start + len(secret)
    return [*edits, *narrowed(data, Edit(Span(at, edit.span.end), last))]
