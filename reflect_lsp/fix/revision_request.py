"""What the reviser is asked about one finding, and how its reply becomes a patch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import Template

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.model.prompts import fenced, listing, plain, prompt_text, sections, within
from reflect_lsp.findings import SYNTAX_ERROR, UNMET_GOAL, Candidate
from reflect_lsp.fix.revision_reply import NewFile, Replacement, RevisionReply
from reflect_lsp.jobs import Task
from reflect_lsp.model.client import Prompt
from reflect_lsp.repo.model_paths import why_off_limits
from reflect_lsp.text.anchoring import find_quote, unfenced, unnumbered
from reflect_lsp.text.diffing import narrowed
from reflect_lsp.text.limits import UnreadableError, to_utf8
from reflect_lsp.text.masking import MASK, Masker
from reflect_lsp.text.patch import FileEdits, Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span

_LESSONS = 4
_CONTEXT_CHARACTERS, _PROOF_CHARACTERS = 2000, 4000


class UnusableError(Exception):
    """A revision that cannot be turned into edits. The message is the lesson."""


@dataclass(frozen=True)
class ShownLines:
    """Some lines of one file."""

    snapshot: Snapshot
    name: str
    rows: tuple[int, ...]

    @property
    def code(self) -> list[str]:
        return list(map(self.snapshot.lines.text, self.rows))

    @property
    def runs(self) -> list[Span]:
        """The stretches in which nothing but blank lines is left out."""
        lines, found = self.snapshot.lines, list[Span]()
        for span in map(lines.span, self.rows):
            if found and not self.snapshot.slice(Span(found[-1].end, span.start)).strip():
                found[-1] = Span(found[-1].start, span.end)
            else:
                found.append(span)
        return found


class RevisionRequest:
    def __init__(
        self, task: Task, context: Context, others: Sequence[ShownLines], migrations: Sequence[str]
    ) -> None:
        self._task, self._migrations = task, migrations
        self._context = context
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
        self._own = ShownLines(snapshot, context.name_of(snapshot) or "", tuple(sorted(rows)))
        self._files = [self._own, *(other for other in others if other.name != self._own.name)]
        """Those that it may edit."""
        nearby = (row for other in others if other.name == self._own.name for row in other.rows)
        self._nearby = ShownLines(snapshot, self._own.name, tuple(row for row in nearby if row not in rows))
        self._uses = within(
            (line for unit in units for line in snapshot.syntax.uses(unit)), _CONTEXT_CHARACTERS
        )

    def decisive(self) -> list[object]:
        """All that decides the answer, without paths or line numbers."""
        finding, origin = self._finding, self._own.snapshot.lines.start(self._own.rows[0])
        code = [shown.code for shown in (*self._files, self._nearby)]
        places = [(span.start - origin, span.end - origin) for span in (finding.span, self._task.bounds)]
        said = (finding.rule, finding.message, finding.suggestion, self._task.goal, self._task.lessons)
        return [self._system, code, self._uses, self._migrations, places, *said]

    def prompt(self, attempt: int) -> Prompt:
        task, (own, *others) = self._task, self._files
        allowed = own.snapshot.lines.covered(task.bounds)
        title = f"Code of {plain(own.name)}" if own.name else "Code"
        lessons = self._context.learning.lessons("reviser", [self._finding.rule])
        user = sections(
            fenced("Goal", task.goal or ""),
            fenced("Uses", self._uses),
            fenced(
                f"{title}. You may edit lines {allowed[0] + 1}-{allowed[-1] + 1}",
                listing(own.snapshot, own.rows),
            ),
            fenced("Elsewhere in the same file. Read only", listing(own.snapshot, self._nearby.rows)),
            *(
                fenced(f"Other file {plain(other.name)}", listing(other.snapshot, other.rows))
                for other in others
            ),
            fenced("The latest migrations", "\n".join(self._migrations)),
            fenced("Finding", "\n".join(self._facts())),
            fenced("Lessons from earlier fixes", "\n".join(lessons)),
            fenced("Earlier attempts", "\n".join(task.lessons[-_LESSONS:])),
        )
        # The same prompt would bring the same failure, so later tries may wander.
        return Prompt(self._system, self.masker.for_model(user), 0.4 if attempt else 0.0)

    def _facts(self) -> list[str]:
        finding, snapshot = self._finding, self._finding.snapshot
        facts = [f"Rule: {finding.rule} ({finding.severity}, {finding.grounding})"]
        if finding.rule != UNMET_GOAL:
            facts.append(f"Flagged, at line {finding.line}: {snapshot.slice(finding.span)}")
        facts.append(f"Message: {finding.message}")
        if finding.explanation:
            facts.append(f"Explanation: {finding.explanation}")
        if finding.why:
            facts.append(f"Why it matters: {finding.why}")
        facts += (f"Evidence ({evidence.kind}): {evidence.text}" for evidence in finding.evidence)
        facts += (
            f"Also line {snapshot.lines.line_of(r.span.start) + 1}: {r.message}" for r in finding.related
        )
        if proof := finding.proof.source[:_PROOF_CHARACTERS] if finding.proof else finding.witness:
            facts.append(f"Must pass afterwards: {proof}")
        if finding.suggestion:
            facts.append(f"Suggested: {finding.suggestion}")
        if finding.method == "run":
            facts.append("A run failed, so the flagged line is only the likeliest place.")
        return facts

    def by_file(self, revision: RevisionReply) -> list[RevisionReply]:
        """A part for each file shown, with lines that count from the first shown. Raises UnusableError.

        In this form a revision is cached, and fits the same code wherever that moves.
        """
        parts = [RevisionReply(edits=[], imports=[]) for _ in self._files]
        parts[0].new_files = revision.new_files
        for edit in revision.edits:
            index = self._index_of(edit.path)
            line = edit.line and edit.line - self._files[index].rows[0]
            parts[index].edits.append(edit.model_copy(update={"path": None, "line": line}))
        for entry in filter(str.strip, revision.imports or ()):
            named = re.fullmatch(r"([^\s:]+|[^:{]+\.\w+): (.*)", entry.strip(), re.DOTALL)
            path, statement = named.groups() if named else ("", entry)
            part = parts[self._index_of(path)]
            part.imports = [*(part.imports or ()), statement]
        return parts

    def _index_of(self, path: str | None) -> int:
        name = (path or "").strip().replace("\\", "/").removeprefix("./")
        # Where one file was shown, the quote has to be in it anyway.
        if not name or len(self._files) == 1:
            return 0
        exact = [index for index, file in enumerate(self._files) if file.name == name]
        found = exact or [index for index, file in enumerate(self._files) if file.name.endswith(f"/{name}")]
        if len(found) != 1:
            raise UnusableError(f"`{plain(name)[:80]}` is not the path of a file that was shown")
        return found[0]

    def candidate(self, parts: Sequence[RevisionReply]) -> Candidate:
        """Raises UnusableError."""
        files = []
        for file, part in zip(self._files, parts, strict=False):
            if not all(map(file.snapshot.grammar.is_import, part.imports or ())):
                raise UnusableError("each entry of `imports` must be one import statement")
            edits = [edit for replacement in part.edits for edit in self._edits(file, replacement)]
            edited = FileEdits(file.snapshot, file.snapshot.syntax.with_imports(edits, part.imports or ()))
            if file is self._own or edited.edits:
                files.append(edited)
        added = {file.before.path: file for part in parts for file in map(self._added, part.new_files or ())}
        return Candidate(Patch((*files, *added.values())), "", "model")

    def _added(self, file: NewFile) -> FileEdits:
        """It gets the line ends of the flagged file."""
        name, context = file.path.strip().removeprefix("./"), self._context
        if reason := why_off_limits(name):
            raise UnusableError(f"the path of the new file `{plain(name)[:80]}` {reason}")
        if context.head.exists(context.root / name) or name == self._own.name:
            raise UnusableError(f"`{plain(name)}` exists already, and a new file replaces none")
        try:
            empty = context.head.given(context.root / name, "")
        except UnreadableError:
            raise UnusableError(f"`{plain(name)}` is no kind of file that can be added") from None
        text = re.sub(r"\r\n|\r|\n", self._own.snapshot.newline, unfenced(file.content).rstrip() + "\n")
        return FileEdits(empty, (Edit(empty.span, to_utf8(text).decode()),))

    def _edits(self, file: ShownLines, replacement: Replacement) -> list[Edit]:
        text = unnumbered(unfenced(replacement.replacement)).encode(errors="replace").decode()
        secrets = self.masker.kept(unnumbered(unfenced(replacement.quote)), text)
        if secrets is None:
            raise UnusableError(
                "a replacement moves or copies a masked credential; leave each where it stands"
            )
        span = self._locate(file, replacement)
        edit = file.snapshot.syntax.fitted(span, unnumbered(unfenced(replacement.quote)), text)
        return _around(file.snapshot.data, edit, secrets)

    def _locate(self, file: ShownLines, replacement: Replacement) -> Span:
        snapshot, quote = file.snapshot, self.masker.reveal(replacement.quote)
        if file is self._own:
            shown = Span(snapshot.lines.start(file.rows[0]), snapshot.lines.span(file.rows[-1]).end)
            imports = tuple(statement.span for statement in snapshot.syntax.imports())
            places = find_quote(snapshot, (shown,), quote) or find_quote(snapshot, imports, quote)
            flagged = [snapshot.syntax.statements_over(self._finding.span), self._finding.span]
        else:
            places, flagged = (
                [place for run in file.runs for place in find_quote(snapshot, (run,), quote)],
                [],
            )
        if not places:
            raise UnusableError(
                f"the quote `{plain(replacement.quote)[:80]}` is not in the code shown for editing"
            )
        row = None if replacement.line is None else file.rows[0] + replacement.line - 1
        places = [place for place in places if snapshot.lines.line_of(place.start) == row] or places
        for span in flagged:
            places = [place for place in places if place.overlaps(span)] or places
        if len(places) > 1:
            raise UnusableError(
                f"the quote `{plain(replacement.quote)[:80]}` occurs {len(places)} times; quote more"
            )
        return places[0]


def _around(data: bytes, edit: Edit, secrets: Sequence[str]) -> list[Edit]:
    """The edits between the masks of an edit. They leave each secret in the file, and hold none themselves."""
    *pieces, last = MASK.split(edit.text)
    edits, at = [], edit.span.start
    for piece, secret in zip(pieces, map(str.encode, secrets), strict=True):
        start = data.find(secret, at, edit.span.end)
        if start < 0:
            raise UnusableError("a replacement holds a masked credential that its quote does not")
        edits += narrowed(data, Edit(Span(at, start), piece))
        at = start + len(secret)
    return [*edits, *narrowed(data, Edit(Span(at, edit.span.end), last))]
