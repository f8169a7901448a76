"""The model as a reviser: it sees the unit, the finding and the attempts that failed."""

from collections.abc import AsyncGenerator
from typing import Any

from reflect_lsp.findings import SYNTAX_ERROR, UNMET_GOAL, Candidate
from reflect_lsp.fix.revision_reply import REVISION, Replacement, RevisionReply
from reflect_lsp.jobs import Declined, Task
from reflect_lsp.model.client import Prompt
from reflect_lsp.review.context import Context
from reflect_lsp.review.model.listing import listing
from reflect_lsp.review.model.prompting import (
    fenced,
    plain,
    prompt_text,
    sections,
    within,
)
from reflect_lsp.store.cache import cache_key
from reflect_lsp.store.memo import Codec
from reflect_lsp.text.anchoring import find_quote, unfenced, unnumbered
from reflect_lsp.text.diffing import narrowed
from reflect_lsp.text.masking import MASK, Masker
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.spans import Edit, Span

TRIES = 3
_LESSONS = 4
_CONTEXT_CHARACTERS = 2000
_AS_IT_IS = Codec[Any](lambda value: value, lambda stored: stored)


class _UnusableError(Exception):
    """A revision that cannot be turned into edits. The message is the lesson."""


class ModelReviser:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._model = context.settings.reviser_model or context.settings.model

    async def revise(self, task: Task) -> AsyncGenerator[Candidate | Declined, None]:
        """Raises ModelError."""
        snapshot, memo = task.finding.snapshot, self._context.memo
        if withheld := await self._context.withheld([snapshot]):
            yield Declined(withheld[snapshot])
            return
        request = _Request(task, self._context)
        key = cache_key("fix", *request.decisive(), self._context.settings.base_url, self._model)
        match memo.recall(key, _AS_IT_IS):
            case {"declined": str(reason), "by_model": bool(by_model)} if not task.try_again:
                yield Declined(reason, by_model)
                return
            case {"revision": stored} if candidate := request.recalled(stored):
                yield candidate
        if task.budget is None or self._context.model is None:
            return
        for attempt in range(TRIES):
            revision = await self._context.model.ask(
                REVISION, request.prompt(attempt), task.budget, self._model
            )
            if revision.lesson and task.lessons:
                task.lessons[-1] += f" Lesson: {plain(revision.lesson)[:240]}"
            if not (revision.edits or (revision.imports and not revision.declined)):
                declined = Declined(
                    plain(revision.declined or "")[:500] or "the model gave no edit and no reason", True
                )
                break
            try:
                candidate = request.candidate(revision)
            except _UnusableError as error:
                task.lessons.append(f"An attempt could not be applied: {error}.")
                continue
            # It is checked again whenever it is recalled, so it may be kept before it is known to be good.
            memo.keep(key, _AS_IT_IS, {"revision": request.stored(revision)})
            yield candidate
        else:
            declined = Declined(f"no fix passed the checks in {TRIES} tries. {task.lessons[-1]}")
        memo.keep(
            key, _AS_IT_IS, {"declined": request.masker.hide(declined.reason), "by_model": declined.by_model}
        )
        yield declined


class _Request:
    def __init__(self, task: Task, context: Context) -> None:
        self._task = task
        self._context = context
        self._finding = finding = task.finding
        self._snapshot = snapshot = finding.snapshot
        self.masker = Masker(snapshot.text, task.goal or "")
        unit = snapshot.unit_at(finding.span.start)
        self._units = snapshot.units_over(task.bounds) or [unit] if finding.rule == UNMET_GOAL else [unit]
        rows = {row for unit in self._units for row in snapshot.rows_of(unit)}
        if finding.rule in (SYNTAX_ERROR, UNMET_GOAL):
            rows |= set(snapshot.lines.covered(task.bounds))
        self._rows = sorted(rows)
        self._uses = within(
            (line for unit in self._units for line in snapshot.syntax.uses(unit)), _CONTEXT_CHARACTERS
        )

    def decisive(self) -> list[object]:
        """All that decides the answer, without paths or line numbers."""
        finding, origin = self._finding, self._snapshot.lines.start(self._rows[0])
        code = [self._snapshot.lines.text(row) for row in self._rows]
        places = [(span.start - origin, span.end - origin) for span in (finding.span, self._task.bounds)]
        said = (finding.rule, finding.message, finding.suggestion, self._task.goal, self._task.lessons)
        return [prompt_text(__package__, "revision"), code, self._uses, places, *said]

    def prompt(self, attempt: int) -> Prompt:
        finding, snapshot, task = self._finding, self._snapshot, self._task
        lines, allowed = snapshot.lines, snapshot.lines.covered(task.bounds)
        facts = [
            f"Rule: {finding.rule} ({finding.severity}, {finding.grounding})",
            f"Flagged, at line {finding.line}: {snapshot.slice(finding.span)}" * (finding.rule != UNMET_GOAL),
            f"Message: {finding.message}",
            f"Why it matters: {finding.why}" * bool(finding.why),
            *(f"Evidence ({evidence.kind}): {evidence.text}" for evidence in finding.evidence),
            *(
                f"Also line {lines.line_of(other.span.start) + 1}: {other.message}"
                for other in finding.related
            ),
            f"Must pass afterwards: {finding.witness}" * bool(finding.witness),
            f"Suggested: {finding.suggestion}" * bool(finding.suggestion),
            "A run failed, so you may change any allowed line; the flagged one is likeliest."
            * (finding.method == "run"),
        ]
        user = sections(
            fenced("Goal", task.goal or ""),
            fenced("Uses", self._uses),
            fenced(
                f"Code. You may edit lines {allowed[0] + 1}-{allowed[-1] + 1}", listing(snapshot, self._rows)
            ),
            fenced("Finding", "\n".join(filter(None, facts))),
            fenced(
                "Lessons from earlier fixes",
                "\n".join(self._context.learning.lessons("reviser", [finding.rule])),
            ),
            fenced("Earlier attempts", "\n".join(task.lessons[-_LESSONS:])),
        )
        # The same prompt would bring the same failure, so later tries may wander.
        return Prompt(
            prompt_text(__package__, "revision"), self.masker.for_model(user), 0.4 if attempt else 0.0
        )

    def stored(self, revision: RevisionReply) -> dict[str, Any]:
        edits = [e.model_dump() | {"line": e.line and e.line - self._rows[0]} for e in revision.edits]
        return {"edits": edits, "imports": revision.imports}

    def recalled(self, stored: Any) -> Candidate | None:
        try:
            revision = REVISION.read(stored)
            for edit in revision.edits:
                edit.line = edit.line and edit.line + self._rows[0]
            return self.candidate(revision)
        except (ValueError, _UnusableError):
            return None

    def candidate(self, revision: RevisionReply) -> Candidate:
        edits = [edit for replacement in revision.edits for edit in self._edits(replacement)]
        imports = [line for line in revision.imports or () if line.strip()]
        if not all(map(self._snapshot.grammar.is_import, imports)):
            raise _UnusableError("each entry of `imports` must be one import statement")
        return Candidate(
            Patch.of(self._snapshot, self._snapshot.syntax.with_imports(edits, imports)), "", "model"
        )

    def _edits(self, replacement: Replacement) -> list[Edit]:
        text = unnumbered(unfenced(replacement.replacement)).encode(errors="replace").decode()
        if MASK.search(text):
            raise _UnusableError("a replacement holds a masked credential; quote around it instead")
        span = self._locate(replacement)
        edit = self._snapshot.syntax.fitted(span, unnumbered(unfenced(replacement.quote)), text)
        return narrowed(self._snapshot.data, edit)

    def _locate(self, replacement: Replacement) -> Span:
        snapshot, quote = self._snapshot, self.masker.reveal(replacement.quote)
        imports = tuple(statement.span for statement in snapshot.syntax.imports())

        shown = Span(snapshot.lines.start(self._rows[0]), snapshot.lines.span(self._rows[-1]).end)
        places = find_quote(snapshot, (shown,), quote) or find_quote(snapshot, imports, quote)
        if not places:
            raise _UnusableError(f"the quote `{plain(replacement.quote)[:80]}` is not in the code shown")
        flagged = self._finding.span
        for narrower in (
            [place for place in places if snapshot.lines.line_of(place.start) + 1 == replacement.line],
            [place for place in places if place.overlaps(snapshot.syntax.statements_over(flagged))],
            [place for place in places if place.overlaps(flagged)],
        ):
            places = [place for place in places if place in narrower] or places
        if len(places) > 1:
            raise _UnusableError(
                f"the quote `{plain(replacement.quote)[:80]}` occurs {len(places)} times; quote more"
            )
        return places[0]
