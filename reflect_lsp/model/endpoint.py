"""Getting one completion from the endpoint: step-downs, retries, and errors in words a user can act on."""

import asyncio
import contextlib
import random
import re
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from reflect_lsp.model.agents import AGENTS
from reflect_lsp.model.budget import Budget
from reflect_lsp.model.complaints import UNREACHED, Complaint
from reflect_lsp.model.conversation import ModelRequest, Prompt
from reflect_lsp.model.dialect import NAMES_EFFORT, SHORTEST_CEILING, Changes, Dialect, Dialects
from reflect_lsp.model.editor import AskEditor
from reflect_lsp.model.errors import (
    BlockedError,
    BudgetError,
    EndpointError,
    ModelError,
    RequestError,
    TooLongError,
)
from reflect_lsp.model.exchange import Exchanger, Reply, SilenceError
from reflect_lsp.model.throttle import Throttle
from reflect_lsp.settings import Settings

SHORTEST_REPLY = 16
"""The least that the Responses API takes, for a request whose words do not matter."""

_RETRIES = 3
_RETRIES_IN_OVERLOAD = 8
_LONGEST_WAIT = 60
_FAILURES_IN_A_ROW = 4
_NO_REASON = r"\W*((bad|invalid) request|error)?\W*"


@dataclass
class _Tries:
    """What the tries at one request have shown so far."""

    dialect: Dialect
    reply_tokens: int
    learned: Changes = field(default_factory=dict)
    guessed: Changes = field(default_factory=dict)
    bare_refusals: int = 0
    retries: int = 0
    silences: int = 0


class Endpoint:
    def __init__(
        self, settings: Settings, dialects: Dialects, backoff: float, ask_editor: AskEditor | None
    ) -> None:
        """`backoff` is the seconds before the first retry."""
        self._settings = settings
        self._dialects = dialects
        self._backoff = backoff
        self._exchanger = Exchanger(settings, ask_editor)
        self._throttle = Throttle(settings.concurrency)
        self._failures = 0
        self._blocks = 0
        self.host = _host(settings)

    async def complete(self, request: ModelRequest, reply_tokens: int, budget: Budget) -> Reply:
        """Whatever the model wrote, finished or not."""
        outcome = await self._try(request, reply_tokens, budget)
        if isinstance(outcome, Reply):
            self._blocks = 0
            return outcome
        if outcome.status == 403 and not outcome.is_bad_key and not outcome.is_filtered:
            await self._check_access(request, budget)
        raise self._error(outcome, request, budget)

    async def prepare(self) -> None:
        # Each request reports what is wrong.
        with contextlib.suppress(EndpointError):
            await self._exchanger.provider()

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self, error: ModelError, budget: Budget) -> ModelError:
        """One failure may be the request's fault. Several in a row are the endpoint's."""
        self._failures += 1
        return _halt(str(error), budget) if self._failures >= _FAILURES_IN_A_ROW else error

    def keyless(self, text: str) -> str:
        key = self._settings.api_key
        # Local servers are given keys like `x` or `ollama`, which code holds too.
        return text.replace(key, "***") if key and len(key) >= 8 else text

    def scrubbed(self, text: str) -> str:
        """A server's words, fit for a message."""
        return " ".join(self.keyless(text).split())[:300].encode(errors="replace").decode()

    async def close(self) -> None:
        await self._exchanger.close()

    async def _try(self, request: ModelRequest, reply_tokens: int, budget: Budget) -> Reply | Complaint:
        """The reply, or the complaint that no further try can help with."""
        tries = _Tries(self._dialects.of(request.model), reply_tokens)
        while True:
            outcome = await self._exchange(request, tries, budget)
            if isinstance(outcome, Reply):
                self._throttle.speed_up()
                # A guess proves little, as the refusal may have had another cause, which has passed.
                is_proven = tries.bare_refusals > 1
                self._dialects.learn(request.model, tries.learned | (tries.guessed if is_proven else {}))
                return outcome
            if not (self._adapt(outcome, tries) or await self._wait(outcome, tries, budget)):
                return outcome

    async def _exchange(self, request: ModelRequest, tries: _Tries, budget: Budget) -> Reply | Complaint:
        tries.reply_tokens = min(tries.reply_tokens, tries.dialect.ceiling)
        try:
            async with self._throttle.place():
                return await self._exchanger.exchange(request, tries.dialect, tries.reply_tokens, budget)
        except EndpointError as error:
            raise _halt(self.scrubbed(str(error)), budget) from None
        except (RequestError, SilenceError) as error:
            tries.silences += 1
            if isinstance(error, SilenceError) and tries.silences == 1:
                return await self._exchange(request, tries, budget)
            raise self.failed(ModelError(self.scrubbed(str(error))), budget) from None

    def _adapt(self, complaint: Complaint, tries: _Tries) -> bool:
        """Changes the request to one that the server may take. False when there is none."""
        if SHORTEST_CEILING <= complaint.affordable_tokens < tries.reply_tokens:
            tries.reply_tokens = complaint.affordable_tokens
            return True
        if complaint.is_bad_key or complaint.is_out_of_quota or complaint.is_filtered:
            return False
        if complaint.is_too_long and not complaint.says(r"^\W*max_\w*tokens\b(?!.*context)"):
            # vLLM and others count the reply limit against the context. That depends on this prompt.
            counts_reply = complaint.says(rf"max_\w*tokens|\b{tries.reply_tokens} in the (completion|output)")
            tries.reply_tokens //= 2
            return counts_reply and tries.reply_tokens >= SHORTEST_CEILING
        changes = tries.dialect.asked_for(complaint, tries.reply_tokens, self._settings.reasoning_effort)
        tries.learned |= changes
        if not changes and complaint.status in (400, 422) and not complaint.says(NAMES_EFFORT):
            changes = tries.dialect.guessed()
            tries.guessed |= changes
            tries.bare_refusals += bool(re.fullmatch(_NO_REASON, complaint.text, re.IGNORECASE))
        tries.dialect = replace(tries.dialect, **changes)
        return bool(changes)

    async def _wait(self, complaint: Complaint, tries: _Tries, budget: Budget) -> bool:
        """Waits for trouble to pass. False when it will not."""
        if not complaint.may_pass or complaint.is_out_of_quota or complaint.is_too_long:
            return False
        if complaint.is_overload:
            self._throttle.slow_down()
        most = _RETRIES_IN_OVERLOAD if complaint.is_overload else _RETRIES
        if tries.retries >= most or complaint.retry_after > _LONGEST_WAIT:
            return False
        if complaint.is_broken_stream and tries.retries:
            tries.dialect = replace(tries.dialect, stream=False)
        seconds = complaint.retry_after + self._backoff * 2**tries.retries * random.uniform(0.75, 1.25)
        tries.retries += 1
        await asyncio.sleep(min(seconds, budget.seconds_left()))
        return True

    async def _check_access(self, request: ModelRequest, budget: Budget) -> None:
        """A 403 is about the prompt or the account. After several, a prompt with no code tells which."""
        self._blocks += 1
        if self._blocks != _FAILURES_IN_A_ROW:
            return
        empty = replace(request, prompt=Prompt(request.prompt.system, "There is no code."))
        try:
            outcome = await self._try(empty, SHORTEST_REPLY, budget)
        except BudgetError:
            return
        finally:
            self._blocks = 0
        if isinstance(outcome, Complaint) and outcome.status == 403:
            advice = f"check {self._settings.named('api_key')}"
            raise _halt(
                f"{self.host} answers 403 to any prompt: {self.scrubbed(outcome.text)}; {advice}", budget
            )

    def _error(self, complaint: Complaint, request: ModelRequest, budget: Budget) -> ModelError:
        status, words, named = complaint.status, self.scrubbed(complaint.text), self._settings.named
        said = f"{self.host} answered {status}: {words}"
        if complaint.is_bad_key:
            problem = "rejected the API key" if self._settings.api_key else "needs an API key"
            return _halt(f"{self.host} {problem} ({status}); set {named('api_key')}", budget)
        if complaint.is_out_of_quota:
            return _halt(f"the account at {self.host} has no quota left: {words}", budget)
        if complaint.is_filtered or status == 403:
            return BlockedError(f"{self.host} refused this prompt ({status}): {words}")
        if complaint.is_too_long:
            return TooLongError(f"the prompt is too long for the model: {words}")
        if status in (404, 405) or 300 <= status < 400:
            return _halt(
                f"{said}; check {named(self._setting_of(request.model))} and {named('base_url')}", budget
            )
        if status == UNREACHED:
            return _halt(f"cannot reach {self.host}: {words}", budget)
        if complaint.says(NAMES_EFFORT):
            return _halt(f"{said}; check {named('reasoning_effort')}", budget)
        if complaint.is_broken_stream:
            said = f"the stream from {self.host} broke off: {words}"
        elif status == 200:
            said = f"{self.host} answered, but not with a chat completion: {words}"
        return self.failed(ModelError(said), budget)

    def _setting_of(self, model: str | None) -> str:
        names = ("model", "reviser_model", "second_opinion_model")
        return next((name for name in names if getattr(self._settings, name) == model), "model")


def _host(settings: Settings) -> str:
    if agent := AGENTS.get(settings.provider):
        return agent.title
    if settings.provider == "editor":
        return "the editor"
    return urlsplit(settings.base_url or f"//api.{settings.provider}.com").netloc.rpartition("@")[2]


def _halt(message: str, budget: Budget) -> EndpointError:
    budget.halted = budget.halted or EndpointError(message)
    return budget.halted
