"""What the reviser is asked about one finding, and how its reply becomes a patch."""

import re
from collections.abc import Sequence
from string import Template
from typing import Any

from reflect_lsp.findings import SYNTAX_ERROR, UNMET_GOAL, Candidate
from reflect_lsp.fix.other_code import Shown
from reflect_lsp.fix.revision_reply import REVISION, Replacement, RevisionReply
from reflect_lsp.jobs import Task
from reflect_lsp.model.client import Prompt
from reflect_lsp.review.context import Context
from reflect_lsp.review.model.listing import listing
from reflect_lsp.review.model.prompting import fenced, plain, prompt_text, sections, within
from reflect_lsp.text.anchoring import find_quote, unfenced, unnumbered
from reflect_lsp.text.diffing import narrowed
from reflect_lsp.text.masking import MASK, Masker
from reflect_lsp.text.patch import FileEdits, Patch
from reflect_lsp.text.spans import Edit, Span

_LESSONS = 4
_CONTEXT_CHARACTERS = 2000


class UnusableError(Exception):
    """A revision that cannot be turned into edits. The message is the lesson."""


class RevisionRequest:
    def __init__(self, task: Task, context: Context, others: Sequence[Shown]) -> None:
        self._task = task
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
        self._own = Shown(snapshot, context.name_of(snapshot) or "", tuple(sorted(rows)))
        self._files = [self._own, *(other for other in others if other.name != self._own.name)]
        """Those that it may edit."""
        nearby = (row for other in others if other.name == self._own.name for row in other.rows)
        self._nearby = Shown(snapshot, self._own.name, tuple(row for row in nearby if row not in rows))
        self._uses = within(
            (line for unit in units for line in snapshot.syntax.uses(unit)), _CONTEXT_CHARACTERS
        )

    def decisive(self) -> list[object]:
        """All that decides the answer, without paths or line numbers."""
        finding, origin = self._finding, self._own.snapshot.lines.start(self._own.rows[0])
        code = [shown.code for shown in (*self._files, self._nearby)]
        places = [(span.start - origin, span.end - origin) for span in (finding.span, self._task.bounds)]
        said = (finding.rule, finding.message, finding.suggestion, self._task.goal, self._task.lessons)
        return [self._system, code, self._uses, places, *said]

    def prompt(self, attempt: int) -> Prompt:
        task, (own, *others) = self._task, self._files
        allowed = own.snapshot.lines.covered(task.bounds)
        title = f"Code of {plain(own.name)}" if others else "Code"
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
        if finding.why:
            facts.append(f"Why it matters: {finding.why}")
        facts += (f"Evidence ({evidence.kind}): {evidence.text}" for evidence in finding.evidence)
        facts += (
            f"Also line {snapshot.lines.line_of(r.span.start) + 1}: {r.message}" for r in finding.related
        )
        if finding.witness:
            facts.append(f"Must pass afterwards: {finding.witness}")
        if finding.suggestion:
            facts.append(f"Suggested: {finding.suggestion}")
        if finding.method == "run":
            facts.append("A run failed, so you may change any allowed line; the flagged one is likeliest.")
        return facts

    def stored(self, revision: RevisionReply) -> list[dict[str, Any]]:
        """By file, in the order shown, with lines that count from the first shown. Raises UnusableError."""
        return [
            {
                "edits": [
                    e.model_dump(exclude={"path"}) | {"line": e.line and e.line - file.rows[0]} for e in edits
                ],
                "imports": imports,
            }
            for file, (edits, imports) in zip(self._files, self._by_file(revision), strict=True)
        ]

    def recalled(self, stored: Any) -> Candidate | None:
        try:
            parts = [(reply.edits, reply.imports or []) for reply in map(REVISION.read, stored)]
            for file, (edits, _) in zip(self._files, parts, strict=True):
                for edit in edits:
                    edit.line = edit.line and edit.line + file.rows[0]
            return self._candidate(parts)
        except (TypeError, ValueError, UnusableError):
            return None

    def candidate(self, revision: RevisionReply) -> Candidate:
        """Raises UnusableError."""
        return self._candidate(self._by_file(revision))

    def _by_file(self, revision: RevisionReply) -> list[tuple[list[Replacement], list[str]]]:
        parts: list[tuple[list[Replacement], list[str]]] = [([], []) for _ in self._files]
        for edit in revision.edits:
            parts[self._index_of(edit.path)][0].append(edit)
        for line in filter(str.strip, revision.imports or ()):
            named = re.fullmatch(r"([^\s:]+|[^:{]+\.\w+): (.*)", line.strip(), re.DOTALL)
            path, statement = named.groups() if named else ("", line)
            parts[self._index_of(path)][1].append(statement)
        return parts

    def _index_of(self, path: str | None) -> int:
        name = (path or "").strip().replace("\\", "/").removeprefix("./")
        # A model that was shown one file was not told its name, and the quote has to be in it anyway.
        if not name or len(self._files) == 1:
            return 0
        exact = [index for index, file in enumerate(self._files) if file.name == name]
        found = exact or [index for index, file in enumerate(self._files) if file.name.endswith(f"/{name}")]
        if len(found) != 1:
            raise UnusableError(f"`{plain(name)[:80]}` is not the path of a file that was shown")
        return found[0]

    def _candidate(self, parts: Sequence[tuple[list[Replacement], list[str]]]) -> Candidate:
        files = []
        for file, (replacements, imports) in zip(self._files, parts, strict=True):
            if not all(map(file.snapshot.grammar.is_import, imports)):
                raise UnusableError("each entry of `imports` must be one import statement")
            edits = [edit for replacement in replacements for edit in self._edits(file, replacement)]
            edited = FileEdits(file.snapshot, file.snapshot.syntax.with_imports(edits, imports))
            if file is self._own or edited.edits:
                files.append(edited)
        return Candidate(Patch(tuple(files)), "", "model")

    def _edits(self, file: Shown, replacement: Replacement) -> list[Edit]:
        text = unnumbered(unfenced(replacement.replacement)).encode(errors="replace").decode()
        secrets = self.masker.kept(unnumbered(unfenced(replacement.quote)), text)
        if secrets is None:
            raise UnusableError(
                "a replacement moves or copies a masked credential; leave each where it stands"
            )
        span = self._locate(file, replacement)
        edit = file.snapshot.syntax.fitted(span, unnumbered(unfenced(replacement.quote)), text)
        return _around(file.snapshot.data, edit, secrets)

    def _locate(self, file: Shown, replacement: Replacement) -> Span:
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
        places = [p for p in places if snapshot.lines.line_of(p.start) + 1 == replacement.line] or places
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
