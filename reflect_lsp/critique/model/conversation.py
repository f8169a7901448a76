"""One exchange with the model, through its rounds of look-ups."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from reflect_lsp.critique.model.lookups import Lookups
from reflect_lsp.critique.model.prompting import sections
from reflect_lsp.critique.model.questions import IN_A_ROUND, Found
from reflect_lsp.critique.model.roles import Inquiry
from reflect_lsp.model.budget import estimate_tokens
from reflect_lsp.model.client import Answer, Prompt, Turn
from reflect_lsp.model.errors import TooLongError
from reflect_lsp.model.replies import Role
from reflect_lsp.text.masking import Masker
from reflect_lsp.text.snapshot import Snapshot

R = TypeVar("R", bound=Inquiry)

_AGAIN = "Reply again, in full. Rounds of look-ups left: {}."
_LAST = "There are no more look-ups. Give your final reply now, in full."
_NO_ROOM = "There was no room for this answer in this round. Ask again if you still need it."
_LONGEST_ROUND = 60_000
"""In characters."""


class Conversation(Generic[R]):
    """Each request repeats the last one and adds to it, so that a provider's cache serves the rounds."""

    def __init__(
        self,
        lookups: Lookups,
        role: Role[R],
        prompt: Prompt,
        masker: Masker,
        near: Sequence[Snapshot],
        rounds: int,
        model: str | None = None,
    ) -> None:
        self.found: list[Found] = []
        self.replies: list[R] = []
        self._lookups, self._role, self._masker, self._near, self._model = lookups, role, masker, near, model
        self._prompt = prompt if rounds else replace(prompt, user=sections(prompt.user, _LAST))
        self._rounds = rounds
        self._answer: Answer[R] | None = None

    async def reply(self, message: str = "") -> R:
        """To the prompt, or later to a message. It asks for look-ups only if none were left. Raises ModelError."""
        reply = await self._send(message)
        while reply.lookups and self._rounds:
            found = await self._looked_up(reply)
            text = sections(*(answer.block for answer in found))
            self._rounds = self._rounds - 1 if self._can_afford_more(text) else 0
            try:
                reply = await self._send(
                    sections(text, _AGAIN.format(self._rounds) if self._rounds else _LAST)
                )
                self.found += found
            except TooLongError:
                self._rounds = 0
                reply = await self._send(f"The answers do not fit your context. {_LAST}")
        return reply

    async def _send(self, message: str) -> R:
        desk, prompt = self._lookups.desk, self._prompt
        assert desk.context.model is not None and desk.job.budget is not None
        if self._answer:
            prompt = replace(
                prompt, turns=(*prompt.turns, Turn(self._answer.message, self._masker.hide(message)))
            )
        self._answer = await desk.context.model.converse(self._role, prompt, desk.job.budget, self._model)
        self._prompt = prompt
        self.replies.append(self._answer.value)
        return self._answer.value

    async def _looked_up(self, reply: R) -> list[Found]:
        found, room = [], min(_LONGEST_ROUND, self._lookups.desk.room)
        for number, question in enumerate(list(dict.fromkeys(reply.lookups))[: 4 * IN_A_ROUND]):
            is_due = number < IN_A_ROUND and room > 0
            found.append(
                await self._lookups.answer(question, self._near) if is_due else Found(question, _NO_ROOM)
            )
            room -= len(found[-1].text)
        return found

    def _can_afford_more(self, text: str) -> bool:
        """The next request, and a larger one after it. A final reply is worth more than another round."""
        budget = self._lookups.desk.job.budget
        return budget is not None and budget.tokens_left > 3 * estimate_tokens(self._prompt.text() + text)
