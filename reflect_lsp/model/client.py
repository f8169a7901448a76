"""Asks the model. Only a finished reply to a whole prompt is an answer."""

import asyncio
import json
from dataclasses import replace
from typing import TypeVar

from reflect_lsp.model.budget import Budget, Hold, estimate_tokens
from reflect_lsp.model.completions import Completion
from reflect_lsp.model.conversation import Answer, Prompt, Turn
from reflect_lsp.model.dialect import ModelRequest
from reflect_lsp.model.endpoint import SHORTEST_REPLY, AskEditor, Endpoint
from reflect_lsp.model.errors import ModelError, RefusedError, TooLongError
from reflect_lsp.model.replies import DeclinedError, Role, read_reply
from reflect_lsp.settings import Settings
from reflect_lsp.store.cache import Cache

__all__ = ["MOST_CHARACTERS_A_TOKEN", "Answer", "ModelClient", "Prompt", "Turn"]

T = TypeVar("T")

MOST_CHARACTERS_A_TOKEN = 7
_MOST_REPLY_TOKENS = 65_536
_GROWTH = 4
_REPAIRS = 2
_WINDOWS = [2**power for power in range(8, 21)]
_SMALLEST_CONTEXT = 2048
_CONVERSATIONS_KEPT = 256
_PADDING = "\n" + " ".join(map(str, range(100, 164)))
_LEAST_TOKENS_OF_PADDING = 16
_LARGER_CONTEXT = "give the model a larger context (Ollama: OLLAMA_CONTEXT_LENGTH, llama.cpp: -c)"
_AGAIN = (
    "That reply was not valid: {}. Reply with the corrected JSON object only. "
    'If you could not do the work, reply {{"refusal": "the reason"}} instead.'
)


class ModelClient(Endpoint):
    def __init__(self, settings: Settings, cache: Cache, ask_editor: AskEditor | None = None) -> None:
        super().__init__(settings, cache, ask_editor)
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._first_counts: dict[int, int] = {}
        """The server counted this many tokens at the start of each recent conversation."""
        self.problem: str | None = None
        """The report's notes show this advice, even when smaller requests got through."""

    async def converse(
        self, role: Role[T], prompt: Prompt, budget: Budget, model: str | None = None
    ) -> Answer[T]:
        """Returns a validated reply, with the message that a later `Turn` sends back. Raises ModelError."""
        settings, model = self._settings, model or self._settings.model
        request = ModelRequest(role, prompt, model, settings.reasoning_effort, settings.reply_tokens)
        async with self._slots:
            for repairs in range(1 + _REPAIRS):
                completion = await self._finished(request, budget)
                # Some servers put the answer where the reasoning belongs.
                is_reasoning = not completion.content.strip()
                text = self._without_key(completion.reasoning if is_reasoning else completion.content)
                message = json.loads(self._without_key(json.dumps(completion.message))) | {"content": text}
                try:
                    value = read_reply(role, text, prompt.system, is_reasoning)
                    return Answer(value, message, completion.tokens.read, repairs)
                except DeclinedError as error:
                    raise RefusedError(f"the model refused: {self._scrubbed(error)}") from None
                except ValueError as error:
                    problem = self._scrubbed(error)
                again = Turn({**message, "content": text[:2000] or "?"}, _AGAIN.format(problem))
                request = replace(request, prompt=replace(prompt, turns=(*prompt.turns, again)))
        raise ModelError(f"the reply was malformed {1 + _REPAIRS} times: {problem}")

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
        if not (self._lost_messages(prompt, tokens) or (tokens > 1000 and density > (3 if is_window else 5))):
            return False
        # A server that read all of the prompt counts more tokens in a longer one.
        longer = replace(prompt, user=prompt.user + _PADDING)
        probe = replace(request, prompt=longer, reply_tokens=SHORTEST_REPLY)
        padded = (await self._complete(probe, budget))[0].tokens.read
        return not padded or abs(padded - tokens) < _LEAST_TOKENS_OF_PADDING

    def _lost_messages(self, prompt: Prompt, tokens: int) -> bool:
        """Returns whether a conversation's count has grown much less than its text."""
        key = hash((prompt.system, prompt.user))
        if not prompt.turns:
            self._first_counts[key] = tokens
        if len(self._first_counts) > _CONVERSATIONS_KEPT:
            del self._first_counts[next(iter(self._first_counts))]
        first = self._first_counts.get(key, tokens)
        expected = first * len(prompt.text()) / len(prompt.system + prompt.user)
        return tokens != first and expected > _SMALLEST_CONTEXT and tokens < 0.9 * expected


def _was_reasoning(completion: Completion) -> bool:
    content = completion.content.lstrip()
    is_hidden = completion.tokens.wrote > 2 * estimate_tokens(content)
    return is_hidden or bool(completion.reasoning) or not content.startswith(("{", "```"))
