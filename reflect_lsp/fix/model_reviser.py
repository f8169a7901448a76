"""The model as a reviser: it sees the unit, its neighbours, the finding and the attempts that failed."""

from collections.abc import AsyncGenerator
from typing import Any

from reflect_lsp.findings import Candidate
from reflect_lsp.fix.other_code import other_code
from reflect_lsp.fix.revision_reply import REVISION
from reflect_lsp.fix.revision_request import RevisionRequest, UnusableError
from reflect_lsp.jobs import Declined, Task
from reflect_lsp.review.context import Context
from reflect_lsp.review.model.prompting import plain
from reflect_lsp.store.cache import cache_key
from reflect_lsp.store.memo import Codec

TRIES = 3
_AS_IT_IS = Codec[Any](lambda value: value, lambda stored: stored)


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
        request = RevisionRequest(task, self._context, await other_code(self._context, task.finding))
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
            except UnusableError as error:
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
