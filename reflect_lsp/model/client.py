"""Asks any provider, with time limits and retries. Only a finished reply to a whole prompt is an answer.

Anything else is an error that a user can act on.
"""

import asyncio
import json
import random
import re
import time
from collections import Counter
from dataclasses import replace
from typing import TypeVar

from reflect_lsp.model import errors
from reflect_lsp.model.budget import Budget, Hold, estimate_tokens
from reflect_lsp.model.completions import BROKEN_OFF, OVERLOADED, SILENT, UNREACHED, Completion, ErrorReply
from reflect_lsp.model.conversation import Answer, Prompt, Role, Turn, read_reply
from reflect_lsp.model.dialect import NAMES_EFFORT, Changes, Dialect, ModelRequest
from reflect_lsp.model.errors import EndpointError, ModelError, RefusedError, RequestError, TooLongError
from reflect_lsp.model.providers import AskEditor, Exchange, Provider, host_of, start_provider
from reflect_lsp.settings import Settings
from reflect_lsp.store.database import Cache, Memo, cache_key

T = TypeVar("T")

_SHORTEST_REPLY = 16
"""The Responses API takes no smaller limit. It serves for a request whose reply does not matter."""
MOST_CHARACTERS_A_TOKEN = 7
_MOST_REPLY_TOKENS = 65_536
_GROWTH = 4
_REPAIRS = 2
_WINDOWS = [2**power for power in range(8, 21)]
_SMALLEST_CONTEXT = 2048
_PADDING = "\n" + " ".join(map(str, range(100, 164)))
_LEAST_TOKENS_OF_PADDING = 16
_LARGER_CONTEXT = "give the model a larger context (Ollama: OLLAMA_CONTEXT_LENGTH, llama.cpp: -c)"
_AGAIN = (
    "That reply was not valid: {}. Reply with the corrected JSON object only. "
    'If you could not do the work, reply {{"refusal": "the reason"}} instead.'
)
_RETRIES = {SILENT: 1} | dict.fromkeys((UNREACHED, BROKEN_OFF, 408, 409, *range(500, 600)), 3)
_RETRIES |= dict.fromkeys(OVERLOADED, 8)
_BACKOFF = 0.25
_LONGEST_WAIT = 60
_FAILURES_IN_A_ROW = 4
_NO_REASON = r"^\W*((bad|invalid) request|error)?\W*$"
_REMEMBERED_DAYS = 7


class ModelClient:
    def __init__(self, settings: Settings, cache: Cache, ask_editor: AskEditor | None = None) -> None:
        self._settings, self._memo, self._ask_editor = settings, Memo(cache), ask_editor
        self.host = host_of(settings)
        self.problem: str | None = None
        """The report's notes show this advice, even when smaller requests got through."""
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._failures = self._blocked_prompts = 0
        """They count the requests in a row that have failed, and those that have met a 403."""
        self._provider: Provider | None = None
        self._allowed_at_once = float(settings.concurrency)
        """It halves at each sign of overload, and gains about one for each round of answers."""
        self._running, self._one_ended = 0, asyncio.Event()

    async def converse(
        self, role: Role[T], prompt: Prompt, budget: Budget, model: str | None = None
    ) -> Answer[T]:
        """Returns a validated reply, with the message that a later `Turn` sends back. Raises ModelError."""
        settings, model = self._settings, model or self._settings.model
        request = ModelRequest(role, prompt, model, settings.reasoning_effort, settings.reply_tokens)
        tokens = 0
        async with self._slots:
            for repairs in range(1 + _REPAIRS):
                completion = await self._finished(request, budget)
                tokens = tokens or completion.tokens.read
                # Some servers put the answer where the reasoning belongs.
                is_reasoning = not completion.content.strip()
                text = self._without_key(completion.reasoning if is_reasoning else completion.content)
                message = json.loads(self._without_key(json.dumps(completion.message))) | {"content": text}
                try:
                    value = read_reply(role, text, prompt.system, is_reasoning)
                    return Answer(value, message, tokens, repairs)
                except RefusedError as error:
                    raise RefusedError(f"the model refused: {self._scrubbed(error)}") from None
                except ValueError as error:
                    problem = self._scrubbed(error)
                again = Turn({**message, "content": text[:2000] or "?"}, _AGAIN.format(problem), tokens)
                request = replace(request, prompt=replace(prompt, turns=(*prompt.turns, again)))
        raise ModelError(f"the reply was malformed {1 + _REPAIRS} times: {problem}")

    def dialect(self, model: str | None) -> Dialect:
        known = self._memo.recall(self._key(model), Dialect) or Dialect()
        if self._settings.provider == "anthropic":
            return replace(known, api="v1/messages")
        names_responses = re.search(r"/responses/?(\?|$)", self._settings.base_url or "")
        return replace(known, api="responses") if names_responses else known

    async def close(self) -> None:
        if self._provider:
            await self._provider.close()

    async def _finished(self, request: ModelRequest, budget: Budget) -> Completion:
        """Returns a reply that the model ended itself. The limit grows while the model uses it up."""
        may_grow = "reply_tokens" not in self._settings.origins
        needed = self.dialect(request.model).reply_tokens if may_grow else 0
        limit = first_limit = max(request.reply_tokens, needed)
        while True:
            completion, hold = await self._complete(replace(request, reply_tokens=limit), budget)
            if await self._was_cut(request, read := completion.tokens.read, budget):
                self.problem = f"{self.host} cuts long prompts, so requests were split; {_LARGER_CONTEXT}"
                raise TooLongError(f"the server cut the prompt to {read:,} tokens; {_LARGER_CONTEXT}")
            # Some servers say `stop` when reasoning has left no room for a word.
            is_spent = not completion.content.strip() and completion.tokens.wrote >= hold.reply
            if not (completion.ending == "length" or (completion.ending == "finished" and is_spent)):
                break
            # A local server also says `length` when its context is full.
            guess = 0 if _was_reasoning(completion) else estimate_tokens(completion.content)
            if 0 < (completion.tokens.wrote or guess) < 0.9 * hold.reply:
                raise TooLongError(f"the reply was cut off where the context ends; {_LARGER_CONTEXT}")
            if not (may_grow and hold.reply == limit < _MOST_REPLY_TOKENS):
                raise hold.cap or self._cut_off(completion, hold, limit, budget)
            limit = min(limit * _GROWTH, _MOST_REPLY_TOKENS)
        words = self._scrubbed(completion.refusal or completion.reason)
        if completion.ending == "failed":
            raise self._failed(ModelError(f"the model did not finish: it ended with `{words}`"), budget)
        self._failures = 0
        if completion.ending == "refused":
            raise RefusedError(f"the model refused: {words}")
        if limit > first_limit and limit > self.dialect(request.model).reply_tokens:
            self._learn(request.model, {"reply_tokens": limit})
        return completion

    def _cut_off(self, completion: Completion, hold: Hold, limit: int, budget: Budget) -> ModelError:
        named, message = self._settings.named, f"the reply was cut off at {hold.reply:,} tokens"
        advice = f"raise {named('reply_tokens')}" if hold.reply == limit else "the server allows no more"
        if not _was_reasoning(completion):
            return TooLongError(f"{message}; {advice}")
        # Less code seldom ends the reasoning sooner, so this does not go on being split.
        advice += f", or lower {named('reasoning_effort')}"
        return self._failed(TooLongError(f"{message}, spent on reasoning; {advice}"), budget)

    async def _was_cut(self, request: ModelRequest, tokens: int, budget: Budget) -> bool:
        """Notices a prompt that the server cut without a word, which only its count of tokens shows.

        Ollama keeps the end of a long prompt, up to its window or half of it, and drops a conversation's oldest
        messages. A low count alone proves nothing, since some servers leave a cached prefix out of it.
        """
        if not tokens or self._settings.provider != "openai":
            return False
        # A chat template may leave out the reasoning of earlier replies, so they do not count.
        prompt = request.prompt
        ours = " ".join([prompt.system, prompt.user, *(turn.answer for turn in prompt.turns)])
        # No tokenizer averages seven characters a token on code, and five is rare.
        density = len(" ".join(ours.split())) / tokens
        if any(0.99 * window <= tokens <= window + 4 for window in _WINDOWS) and density > 5:
            return True
        if tokens > 1000 and density > MOST_CHARACTERS_A_TOKEN:
            return True
        is_window = any(size - 1 <= tokens <= size + 2 for size in _WINDOWS if size >= _SMALLEST_CONTEXT)
        if not (_lost_messages(prompt, tokens) or (tokens > 1000 and density > (3 if is_window else 5))):
            return False
        # A server that read all of the prompt counts more tokens in a longer one.
        longer = replace(prompt, user=prompt.user + _PADDING)
        probe = replace(request, prompt=longer, reply_tokens=_SHORTEST_REPLY)
        padded = (await self._complete(probe, budget))[0].tokens.read
        return not padded or abs(padded - tokens) < _LEAST_TOKENS_OF_PADDING

    def _learn(self, model: str | None, changes: Changes) -> None:
        if changes:
            self._memo.keep(self._key(model), replace(self.dialect(model), **changes))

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
            provider = self._provider = self._provider or start_provider(self._settings, self._ask_editor)
            async with budget.reserve(estimate_tokens(request.prompt.text()), request.reply_tokens) as hold:
                outcome = await Exchange(self._settings, budget).run(provider, request, hold)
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
            outcome, _ = await self._try(replace(request, prompt=empty, reply_tokens=_SHORTEST_REPLY), budget)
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
            return TooLongError(f"the prompt is too long for the model: {words}")
        if status in (404, 405) or 300 <= status < 400:
            names = ("model", "reviser_model", "second_opinion_model")
            setting = next((name for name in names if getattr(self._settings, name) == model), "model")
            url = self._settings.base_url if self._settings.provider == "openai" else None
            hint = ", which usually ends in /v1" if url and not re.search(r"\w/v\d", url) else ""
            return _halt(f"{said}; check {named(setting)} and {named('base_url')}{hint}", budget)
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


def _lost_messages(prompt: Prompt, tokens: int) -> bool:
    """Returns whether a conversation's count has grown much less than its text."""
    first = prompt.turns[0].prompt_tokens if prompt.turns else tokens
    expected = first * len(prompt.text()) / len(prompt.system + prompt.user)
    return tokens != first and expected > _SMALLEST_CONTEXT and tokens < 0.9 * expected


def _was_reasoning(completion: Completion) -> bool:
    content = completion.content.lstrip()
    is_hidden = completion.tokens.wrote > 2 * estimate_tokens(content)
    return is_hidden or bool(completion.reasoning) or not content.startswith(("{", "```"))


def _halt(message: str, budget: Budget) -> EndpointError:
    budget.halted = budget.halted or EndpointError(message)
    return budget.halted
