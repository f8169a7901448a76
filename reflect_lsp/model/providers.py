"""Starts the provider that the settings name, and makes one try at a request to it."""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Protocol
from urllib.parse import urlsplit

from reflect_lsp.model.agents import PROGRAMS, ClaudeCode, Codex
from reflect_lsp.model.budget import Budget, Hold, TokenCounts, estimate_tokens
from reflect_lsp.model.completions import SILENT, Completion, ErrorReply
from reflect_lsp.model.dialect import ModelRequest, OnText, bare
from reflect_lsp.model.errors import EndpointError, ModelError, RequestError
from reflect_lsp.settings import Settings
from reflect_lsp.settings.loading import PLANS

AskEditor = Callable[[str | None, list[dict[str, str]]], Awaitable[str]]
"""It takes a model's name, if one is set, and the messages. It returns the reply, or raises a ModelError."""

# Both are multiples of the default `timeout`. A model may load, read and reason before it sends anything.
_WAIT_FOR_THE_FIRST_TOKEN = 5
_WAIT_FOR_THE_WHOLE_REPLY = 30


class Provider(Protocol):
    """Budgets, time limits and retries are the caller's."""

    async def send(self, request: ModelRequest, on_text: OnText) -> Completion | ErrorReply:
        """An error reply may lead to another try, in another dialect. A ModelError does not."""

    async def close(self) -> None: ...


@dataclass
class _EditorModels:
    """The editor's own language models know no system role, schema or count of tokens."""

    ask: AskEditor

    async def send(self, request: ModelRequest, on_text: OnText) -> Completion:
        system, *messages = map(bare, request.prompt.messages())
        schema = f"Your reply must fit this JSON schema: {json.dumps(request.role.schema)}"
        messages[0]["content"] = "\n\n".join((system["content"], schema, messages[0]["content"]))
        text = await self.ask(None if request.model == "editor" else request.model, messages)
        return Completion.of_text(text, TokenCounts())

    async def close(self) -> None:
        """The editor holds nothing for us."""


def start_provider(settings: Settings, ask_editor: AskEditor | None) -> Provider:
    """It sends nothing. Raises EndpointError."""
    if settings.provider in PROGRAMS:
        return Codex(settings) if settings.provider == "codex" else ClaudeCode(settings)
    if settings.provider != "editor":
        from reflect_lsp.model.transport import WebApi

        return WebApi(settings)
    if ask_editor is None:
        advice = f"choose another here ({settings.named('provider')})"
        raise EndpointError(f"the provider `editor` works only in VS Code; {advice}")
    return _EditorModels(ask_editor)


def host_of(settings: Settings) -> str:
    """Names the endpoint as users see it, without any password in its address."""
    if settings.provider in PLANS:
        return PROGRAMS[settings.provider][0] if settings.provider in PROGRAMS else "the editor"
    return urlsplit(settings.base_url or f"//api.{settings.provider}.com").netloc.rpartition("@")[2]


class Exchange:
    """Makes one try at a request, keeps its time limits, and charges the budget.

    A `timeout` that the user set is for the whole request. The default is for a silence in it.
    """

    def __init__(self, settings: Settings, budget: Budget) -> None:
        self._budget, self._setting, self._characters = budget, settings.named("timeout"), 0
        self._now, is_set = asyncio.get_running_loop().time, "timeout" in settings.origins
        self._seconds = settings.timeout * (1 if is_set else _WAIT_FOR_THE_WHOLE_REPLY)
        self._deadline = self._now() + min(self._seconds, budget.seconds_left())
        # An agent or an editor passes on little before the end, and minds its own connection.
        self._silence = math.inf if is_set or settings.provider in PLANS else settings.timeout
        first_token = self._now() + self._silence * _WAIT_FOR_THE_FIRST_TOKEN
        self._timer = asyncio.timeout_at(min(self._deadline, first_token))

    async def run(self, provider: Provider, request: ModelRequest, hold: Hold) -> Completion | ErrorReply:
        try:
            async with self._timer:
                outcome = await provider.send(replace(request, reply_tokens=hold.reply), self._on_text)
        except EndpointError:
            raise
        except (TimeoutError, ModelError, asyncio.CancelledError) as error:
            # A provider bills a prompt that it has read, answered or not.
            self._budget.charge(TokenCounts(hold.prompt, self._characters // 3))
            if isinstance(error, TimeoutError):
                return self._timed_out()
            raise
        tokens, wrote = outcome.tokens, self._characters // 3
        if isinstance(outcome, Completion):
            # A reply that was not streamed has yet to be counted for the progress bar.
            if not self._characters:
                self._budget.receive(len(outcome.content))
            wrote = max(wrote, estimate_tokens(outcome.content + outcome.reasoning))
        if wrote or tokens.read:
            tokens = replace(tokens, read=tokens.read or hold.prompt, wrote=tokens.wrote or wrote)
        self._budget.charge(tokens)
        return outcome

    def _on_text(self, characters: int) -> None:
        if characters and not self._timer.expired():
            self._characters += characters
            self._budget.receive(characters)
            self._timer.reschedule(min(self._deadline, self._now() + self._silence))

    def _timed_out(self) -> ErrorReply:
        """Raises DeadlineError if the run's own time ran out, and RequestError if the request's did."""
        self._budget.seconds_left()
        if self._timer.when() == self._deadline:
            raise RequestError(f"timed out after {self._seconds:g} s ({self._setting})")
        silence = self._silence * (1 if self._characters else _WAIT_FOR_THE_FIRST_TOKEN)
        advice = f"to wait longer, set {self._setting}"
        return ErrorReply(SILENT, f"timed out after {silence:g} s without a token; {advice}")
