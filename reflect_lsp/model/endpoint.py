"""Gets one completion from any provider, with time limits and retries, or an error that a user can act on."""

import asyncio
import contextlib
import json
import math
import random
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, replace
from typing import Protocol
from urllib.parse import urlsplit

from reflect_lsp.model import errors
from reflect_lsp.model.agent_programs import PROGRAMS
from reflect_lsp.model.budget import Budget, Hold, TokenCounts, estimate_tokens
from reflect_lsp.model.completions import BROKEN_OFF, OVERLOADED, SILENT, UNREACHED, Completion, ErrorReply
from reflect_lsp.model.conversation import Prompt
from reflect_lsp.model.dialect import NAMES_EFFORT, Changes, Dialect, ModelRequest, OnText, bare
from reflect_lsp.model.errors import EndpointError, ModelError, RequestError
from reflect_lsp.settings import Settings
from reflect_lsp.settings.loading import PLANS
from reflect_lsp.settings.tables import read_table
from reflect_lsp.store.cache import Cache, cache_key

AskEditor = Callable[[str | None, list[dict[str, str]]], Awaitable[str]]
"""It takes a model's name, if one is set, and the messages. It returns the reply, or raises a ModelError."""

SHORTEST_REPLY = 16
"""The Responses API takes no smaller limit. It serves for a request whose reply does not matter."""

_RETRIES = {SILENT: 1} | dict.fromkeys((UNREACHED, BROKEN_OFF, 408, 409, *range(500, 600)), 3)
_RETRIES |= dict.fromkeys(OVERLOADED, 8)
_BACKOFF = 0.25
_LONGEST_WAIT = 60
_FAILURES_IN_A_ROW = 4
_NO_REASON = r"^\W*((bad|invalid) request|error)?\W*$"
_REMEMBERED_DAYS = 7
# Both are multiples of the default `timeout`. A model may load, read and reason before it sends anything.
_WAIT_FOR_THE_FIRST_TOKEN = 5
_WAIT_FOR_THE_WHOLE_REPLY = 30


class Provider(Protocol):
    """Making a provider may be slow and may raise EndpointError. Budgets, time limits and retries are the caller's."""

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


class Endpoint:
    def __init__(self, settings: Settings, cache: Cache, ask_editor: AskEditor | None) -> None:
        self._settings, self._cache, self._ask_editor = settings, cache, ask_editor
        self.host = _host(settings)
        self._failures = self._blocked_prompts = 0
        """They count the requests in a row that have failed, and those that have met a 403."""
        self._provider: Provider | None = None
        self._starting = asyncio.Lock()
        self._allowed_at_once = float(settings.concurrency)
        """It halves at each sign of overload, and gains about one for each round of answers."""
        self._running, self._one_ended = 0, asyncio.Event()

    def dialect(self, model: str | None) -> Dialect:
        stored = self._cache.get(self._key(model))
        known = Dialect(**read_table(Dialect, stored if isinstance(stored, dict) else {})[0])
        if self._settings.provider == "anthropic":
            return replace(known, api="v1/messages")
        names_responses = re.search(r"/responses/?(\?|$)", self._settings.base_url or "")
        return replace(known, api="responses") if names_responses else known

    async def prepare(self) -> None:
        """Starts the provider, as the first request would. Its thread crawls while this one is busy."""
        # Each request reports what is wrong.
        with contextlib.suppress(EndpointError):
            await self._started_provider()

    async def close(self) -> None:
        if self._provider:
            await self._provider.close()

    def _learn(self, model: str | None, changes: Changes) -> None:
        if changes:
            self._cache.set(self._key(model), asdict(replace(self.dialect(model), **changes)))

    async def _started_provider(self) -> Provider:
        """Starts the provider if need be, which sends nothing. Raises EndpointError."""
        async with self._starting:
            self._provider = self._provider or await asyncio.to_thread(self._start_provider)
            return self._provider

    async def _complete(self, request: ModelRequest, budget: Budget) -> tuple[Completion, Hold]:
        """Returns whatever the model wrote, finished or not, and the room that it had."""
        outcome, hold = await self._try(request, budget)
        if isinstance(outcome, Completion):
            self._blocked_prompts = 0
            return outcome, hold
        if outcome.status == 403 and outcome.cause == "other":
            await self._check_access(request, budget)
        raise self._error(outcome, request.model, budget)

    def _failed(self, error: ModelError, budget: Budget) -> ModelError:
        """One failure may be the request's fault. Several in a row are the endpoint's."""
        self._failures += 1
        return _halt(str(error), budget) if self._failures >= _FAILURES_IN_A_ROW else error

    def _without_key(self, text: str) -> str:
        key = self._settings.api_key
        # Local servers are given keys like `x` or `ollama`, which code holds too.
        return text.replace(key, "***") if key and len(key) >= 8 else text

    def _scrubbed(self, text: object) -> str:
        """Makes a server's words fit for a message."""
        return " ".join(self._without_key(str(text)).split())[:300].encode(errors="replace").decode()

    def _key(self, model: str | None) -> str:
        # The week is in the key, so that an upgraded server gets another chance.
        settings, week = self._settings, int(time.time()) // (86400 * _REMEMBERED_DAYS)
        parts = settings.provider, settings.base_url, model, settings.reasoning_effort, week
        return cache_key("dialect", *parts)

    def _start_provider(self) -> Provider:
        settings = self._settings
        if settings.provider in PROGRAMS:
            from reflect_lsp.model.agents import ClaudeCode, Codex

            return Codex(settings) if settings.provider == "codex" else ClaudeCode(settings)
        if settings.provider != "editor":
            from reflect_lsp.model.transport import WebApi

            return WebApi(settings)
        if self._ask_editor is None:
            advice = f"choose another here ({settings.named('provider')})"
            raise EndpointError(f"the provider `editor` works only in VS Code; {advice}")
        return _EditorModels(self._ask_editor)

    async def _try(self, request: ModelRequest, budget: Budget) -> tuple[Completion | ErrorReply, Hold]:
        """Returns the completion, or the error reply that no further try can help with."""
        dialect, limit = self.dialect(request.model), request.reply_tokens
        learned, guessed, bare_refusals, retries = Changes(), Changes(), 0, Counter[int]()
        while True:
            request = replace(request, dialect=dialect, reply_tokens=min(limit, dialect.ceiling))
            outcome, hold = await self._send(request, budget)
            if isinstance(outcome, Completion):
                # A guess proves little, as the refusal may have had another cause, which has passed.
                self._learn(request.model, learned | (guessed if bare_refusals > 1 else {}))
                return outcome, hold
            if smaller := request.smaller_limit(outcome):
                limit = smaller
                continue
            if outcome.cause != "other":
                return outcome, hold
            if changes := request.named_changes(outcome):
                learned |= changes
            elif changes := request.guessed_changes(outcome):
                guessed |= changes
                bare_refusals += outcome.says(_NO_REASON)
            elif not await self._wait(outcome, retries, budget):
                return outcome, hold
            elif retries[BROKEN_OFF] > 1:
                changes = {"stream": False}
            dialect = replace(dialect, **changes)

    async def _wait(self, error: ErrorReply, retries: Counter[int], budget: Budget) -> bool:
        """Waits before another try. Returns False if there should be none."""
        # A silence gets its one more try, whatever came before it.
        tried = retries[SILENT] if error.status == SILENT else retries.total()
        if tried >= _RETRIES.get(error.status, 0) or error.retry_after > _LONGEST_WAIT:
            return False
        retries[error.status] += 1
        seconds = error.retry_after + _BACKOFF * 2**tried * random.uniform(0.75, 1.25)
        await asyncio.sleep(min(seconds, budget.seconds_left()))
        return True

    async def _send(self, request: ModelRequest, budget: Budget) -> tuple[Completion | ErrorReply, Hold]:
        while self._running >= int(self._allowed_at_once):
            self._one_ended.clear()
            await self._one_ended.wait()
        self._running += 1
        try:
            provider = await self._started_provider()
            async with budget.reserve(estimate_tokens(request.prompt.text()), request.reply_tokens) as hold:
                outcome = await _Exchange(self._settings, budget).run(provider, request, hold)
        except EndpointError as error:
            raise _halt(self._scrubbed(error), budget) from None
        except RequestError as error:
            raise self._failed(ModelError(self._scrubbed(error)), budget) from None
        finally:
            self._running -= 1
            self._one_ended.set()
        allowed = self._allowed_at_once
        if isinstance(outcome, Completion):
            self._allowed_at_once = min(self._settings.concurrency, allowed + 1 / allowed)
        elif outcome.status in OVERLOADED and outcome.cause == "other":
            self._allowed_at_once = max(1.0, allowed / 2)
        return outcome, hold

    async def _check_access(self, request: ModelRequest, budget: Budget) -> None:
        """A 403 is about the prompt or the account. After several, a prompt with no code tells which."""
        self._blocked_prompts += 1
        if self._blocked_prompts != _FAILURES_IN_A_ROW:
            return
        empty = Prompt(request.prompt.system, "There is no code.")
        try:
            outcome, _ = await self._try(replace(request, prompt=empty, reply_tokens=SHORTEST_REPLY), budget)
        except errors.BudgetError:
            return
        finally:
            self._blocked_prompts = 0
        if isinstance(outcome, ErrorReply) and outcome.status == 403:
            said = f"{self.host} answers 403 to any prompt: {self._scrubbed(outcome.text)}"
            raise _halt(f"{said}; check {self._settings.named('api_key')}", budget)

    def _error(self, error: ErrorReply, model: str | None, budget: Budget) -> ModelError:
        status, cause, words = error.status, error.cause, self._scrubbed(error.text)
        named, said = self._settings.named, f"{self.host} answered {status}: {words}"
        if cause == "key":
            problem = "rejected the API key" if self._settings.api_key else "needs an API key"
            return _halt(f"{self.host} {problem} ({status}); set {named('api_key')}", budget)
        if cause == "quota":
            return _halt(f"the account at {self.host} has no quota left: {words}", budget)
        if cause == "filter" or status == 403:
            return errors.BlockedError(f"{self.host} refused this prompt ({status}): {words}")
        if cause == "length":
            return errors.TooLongError(f"the prompt is too long for the model: {words}")
        if status in (404, 405) or 300 <= status < 400:
            names = ("model", "reviser_model", "second_opinion_model")
            setting = next((name for name in names if getattr(self._settings, name) == model), "model")
            return _halt(f"{said}; check {named(setting)} and {named('base_url')}", budget)
        if status == UNREACHED:
            return _halt(f"cannot reach {self.host}: {words}", budget)
        if error.says(NAMES_EFFORT):
            return _halt(f"{said}; check {named('reasoning_effort')}", budget)
        if status == SILENT:
            said = words
        elif status == BROKEN_OFF:
            said = f"the stream from {self.host} broke off: {words}"
        elif status <= 200:
            said = f"{self.host} answered, but not with a chat completion: {words}"
        return self._failed(ModelError(said), budget)


class _Exchange:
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


def _host(settings: Settings) -> str:
    """Names the endpoint as users see it, without any password in its address."""
    if settings.provider in PLANS:
        return PROGRAMS[settings.provider][0] if settings.provider in PROGRAMS else "the editor"
    return urlsplit(settings.base_url or f"//api.{settings.provider}.com").netloc.rpartition("@")[2]


def _halt(message: str, budget: Budget) -> EndpointError:
    budget.halted = budget.halted or EndpointError(message)
    return budget.halted
