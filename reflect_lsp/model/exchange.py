"""One try at a request, with any provider: its room in the budget, its time limits, and its bill."""

import asyncio
import math
from dataclasses import dataclass, replace

from reflect_lsp.model.agents import AGENTS
from reflect_lsp.model.budget import Budget, Hold, estimate_tokens
from reflect_lsp.model.complaints import Complaint
from reflect_lsp.model.conversation import ModelRequest, Tokens
from reflect_lsp.model.dialect import Dialect
from reflect_lsp.model.editor import AskEditor, EditorModels
from reflect_lsp.model.errors import EndpointError, ModelError, RequestError
from reflect_lsp.model.provider import Completion, Provider
from reflect_lsp.settings import Settings
from reflect_lsp.settings.loading import PLANS

# Both are multiples of the default `timeout`. A model may load, read and reason before it sends anything.
_WAIT_FOR_THE_FIRST_TOKEN = 5
_WAIT_FOR_THE_WHOLE_REPLY = 30


@dataclass(frozen=True)
class Reply:
    completion: Completion
    hold: Hold


class SilenceError(ModelError):
    """The server stopped sending, under no time limit of the user's."""


class Exchanger:
    def __init__(self, settings: Settings, ask_editor: AskEditor | None) -> None:
        self._settings = settings
        self._ask_editor = ask_editor
        self._starting = asyncio.Lock()
        self._provider: Provider | None = None

    async def exchange(
        self, request: ModelRequest, dialect: Dialect, reply_tokens: int, budget: Budget
    ) -> Reply | Complaint:
        provider = await self.provider()
        async with budget.reserve(estimate_tokens(request.prompt.text()), reply_tokens) as hold:
            watch = _Watch(self._settings, budget)
            try:
                async with watch.timer:
                    outcome = await provider.send(request, dialect, hold.reply, watch.on_text)
            except EndpointError:
                raise
            except (TimeoutError, ModelError, asyncio.CancelledError) as error:
                # A provider bills a prompt that it has read, answered or not.
                budget.charge(Tokens(hold.prompt, watch.characters // 3))
                raise watch.error() if isinstance(error, TimeoutError) else error from None
            tokens, wrote = outcome.tokens, watch.characters // 3
            if isinstance(outcome, Completion):
                wrote = max(wrote, estimate_tokens(outcome.content + outcome.reasoning))
            if wrote or tokens.read:
                tokens = replace(tokens, read=tokens.read or hold.prompt, wrote=tokens.wrote or wrote)
            budget.charge(tokens)
        return Reply(outcome, hold) if isinstance(outcome, Completion) else outcome

    async def provider(self) -> Provider:
        """Raises EndpointError. Nothing is sent for it."""
        async with self._starting:
            self._provider = self._provider or await asyncio.to_thread(self._start)
            return self._provider

    async def close(self) -> None:
        if self._provider:
            await self._provider.close()

    def _start(self) -> Provider:
        if self._settings.provider == "editor":
            return EditorModels(self._settings, self._ask_editor)
        if agent := AGENTS.get(self._settings.provider):
            return agent(self._settings)
        from reflect_lsp.model.transport import WebApi

        return WebApi(self._settings)


class _Watch:
    """A `timeout` that the user set is for the whole request. The default is for a silence in it."""

    def __init__(self, settings: Settings, budget: Budget) -> None:
        self.characters = 0
        self._settings = settings
        self._budget = budget
        self._now = asyncio.get_running_loop().time
        is_hard = "timeout" in settings.origins
        self._seconds = settings.timeout * (1 if is_hard else _WAIT_FOR_THE_WHOLE_REPLY)
        self._deadline = self._now() + min(self._seconds, budget.seconds_left())
        # An agent or an editor passes on little before the end, and minds its own connection.
        self._silence = math.inf if is_hard or settings.provider in PLANS else settings.timeout
        self.timer = asyncio.timeout_at(self._next(_WAIT_FOR_THE_FIRST_TOKEN))

    def on_text(self, characters: int) -> None:
        if characters and not self.timer.expired():
            self.characters += characters
            self._budget.receive(characters)
            self.timer.reschedule(self._next(1))

    def error(self) -> ModelError:
        """Why the timer ran out. Raises DeadlineError if the run's own time did."""
        self._budget.seconds_left()
        name = self._settings.named("timeout")
        if self.timer.when() == self._deadline:
            return RequestError(f"timed out after {self._seconds:g} s ({name})")
        silence = self._silence * (1 if self.characters else _WAIT_FOR_THE_FIRST_TOKEN)
        return SilenceError(f"timed out after {silence:g} s without a token; to wait longer, set {name}")

    def _next(self, silences: int) -> float:
        return min(self._deadline, self._now() + silences * self._silence)
