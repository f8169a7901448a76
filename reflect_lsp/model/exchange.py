"""One try at a request: its room in the budget, its time limits, and its bill."""

import asyncio
import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reflect_lsp.model.budget import Budget, Hold, estimate_tokens
from reflect_lsp.model.complaints import Complaint, complaint_inside, complaint_of
from reflect_lsp.model.completions import Completion, Stream, Tokens, completion_of, tokens_of
from reflect_lsp.model.dialect import Dialect, Request
from reflect_lsp.model.errors import ModelError
from reflect_lsp.settings import Settings

if TYPE_CHECKING:
    from reflect_lsp.model.transport import Response, Transport

# A model may load, read the prompt and reason before it sends anything.
_SILENCES_BEFORE_THE_FIRST_TOKEN = 5
_MOST_CHARACTERS_A_TOKEN = 8
_ALWAYS_READ = 2000


@dataclass(frozen=True)
class Reply:
    completion: Completion
    tokens: Tokens
    hold: Hold


class SilenceError(ModelError):
    """The server stopped sending, under no time limit of the user's."""


class Exchanger:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._starting = asyncio.Lock()
        self._transport: Transport | None = None

    @property
    def proxy(self) -> str | None:
        return self._transport.proxy if self._transport else None

    async def exchange(
        self, request: Request, dialect: Dialect, reply_tokens: int, budget: Budget
    ) -> Reply | Complaint:
        """Raises TimeoutError at the user's `timeout`."""
        transport, stream = await self.transport(), Stream()
        async with budget.reserve(estimate_tokens(request.prompt.text()), reply_tokens) as hold:
            body = dialect.body(request, hold.reply, self._settings.reasoning_effort)
            try:
                response = await self._post(transport, dialect.api, body, stream, hold, budget)
            except (TimeoutError, ModelError, asyncio.CancelledError):
                # The endpoint bills a prompt that it has read, answered or not.
                budget.charge(hold.prompt, stream.characters // 3)
                raise
            if response.status != 200:
                budget.charge(0, 0)
                return complaint_of(response.status, response.json(), response.text, response.headers)
            answer = stream.body if response.is_stream else response.json()
            completion, tokens = completion_of(answer), tokens_of(answer)
            complaint = complaint_inside(answer)
            if complaint and not (stream.characters or tokens.read):
                budget.charge(0, 0)
                return complaint
            wrote = estimate_tokens(completion.content + completion.reasoning) if completion else 0
            budget.charge(
                tokens.read or hold.prompt, tokens.wrote or max(wrote, stream.characters // 3), tokens.cached
            )
        if complaint:
            return complaint
        if response.is_stream and (response.text or not stream.has_ended):
            return Complaint(200, response.text or "it has no last event", is_broken_stream=True)
        if completion is None:
            if response.text.startswith("data:"):
                return Complaint(400, "the stream is not marked as text/event-stream")
            return Complaint(200, f"is {self._settings.named('base_url')} right, with its /v1?")
        if completion.reason == "insufficient_system_resource":
            return Complaint(503, completion.reason)
        return Reply(completion, tokens, hold)

    async def close(self) -> None:
        if self._transport:
            await self._transport.close()

    async def transport(self) -> "Transport":
        """Raises EndpointError. Nothing is sent for it."""
        async with self._starting:
            if self._transport is None:
                module = await asyncio.to_thread(importlib.import_module, f"{__package__}.transport")
                self._transport = await asyncio.to_thread(
                    module.Transport, self._settings.base_url, self._settings.api_key
                )
        assert self._transport is not None
        return self._transport

    async def _post(
        self,
        transport: "Transport",
        path: str,
        body: dict[str, Any],
        stream: Stream,
        hold: Hold,
        budget: Budget,
    ) -> "Response":
        """A `timeout` that the user set is for the whole request. The default is for a silence in it."""
        seconds, is_hard = self._settings.timeout, "timeout" in self._settings.origins
        first_wait = seconds if is_hard else seconds * _SILENCES_BEFORE_THE_FIRST_TOKEN
        now = asyncio.get_running_loop().time
        deadline = now() + budget.seconds_left()

        def on_event(event: Any) -> bool:
            if characters := stream.add(event):
                budget.receive(characters)
                if not is_hard and not timer.expired():
                    timer.reschedule(min(deadline, now() + seconds))
            # A server may ignore the reply limit, and the caps count on it.
            if stream.characters > max(hold.reply * _MOST_CHARACTERS_A_TOKEN, _ALWAYS_READ):
                stream.cut_off()
                return False
            return True

        try:
            async with asyncio.timeout_at(min(deadline, now() + first_wait)) as timer:
                return await transport.post(path, body, on_event)
        except TimeoutError:
            budget.seconds_left()
            if is_hard:
                raise
            silence = seconds if stream.characters else first_wait
            raise SilenceError(f"timed out after {silence:g} s without a token") from None
