"""Asking the model. Only a finished reply to a whole prompt is an answer."""

import asyncio
import json
from dataclasses import replace
from typing import TypeVar

from reflect_lsp.model import cuts
from reflect_lsp.model.budget import Budget, estimate_tokens
from reflect_lsp.model.conversation import Answer, ModelRequest, Prompt, Turn
from reflect_lsp.model.dialect import Dialect, Dialects, DialectStore
from reflect_lsp.model.editor import AskEditor
from reflect_lsp.model.endpoint import SHORTEST_REPLY, Endpoint
from reflect_lsp.model.errors import ModelError, RefusedError, TooLongError
from reflect_lsp.model.exchange import Reply
from reflect_lsp.model.replies import DeclinedError, Role, read_reply
from reflect_lsp.settings import Settings

__all__ = ["Answer", "ModelClient", "Prompt", "Turn"]

T = TypeVar("T")

MOST_REPLY_TOKENS = 65_536
_GROWTH = 4
_REPAIRS = 2
_BACKOFF = 0.25
_LARGER_CONTEXT = "give the model a larger context (Ollama: OLLAMA_CONTEXT_LENGTH, llama.cpp: -c)"
_AGAIN = (
    "That reply was not valid: {}. Reply with the corrected JSON object only. "
    'If you could not do the work, reply {{"refusal": "the reason"}} instead.'
)


class ModelClient:
    def __init__(self, settings: Settings, cache: DialectStore, ask_editor: AskEditor | None = None) -> None:
        self._settings = settings
        self._dialects = Dialects(settings, cache)
        self._endpoint = Endpoint(settings, self._dialects, _BACKOFF, ask_editor)
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._counts = cuts.Counts()
        self.problem: str | None = None
        """Advice for the report's notes, which holds even when smaller requests got through."""

    @property
    def host(self) -> str:
        """The endpoint as users see it, without any password in its address."""
        return self._endpoint.host

    def dialect(self, model: str | None = None) -> Dialect:
        return self._dialects.of(model or self._settings.model)

    async def prepare(self) -> None:
        """Starts the provider, as the first request would. Its thread crawls while this one is busy."""
        await self._endpoint.prepare()

    async def ask(self, role: Role[T], prompt: Prompt, budget: Budget, model: str | None = None) -> T:
        """A validated reply. Raises ModelError when there is none."""
        return (await self.converse(role, prompt, budget, model)).value

    async def converse(
        self, role: Role[T], prompt: Prompt, budget: Budget, model: str | None = None
    ) -> Answer[T]:
        """As `ask`, with the message that a later `Turn` sends back."""
        request = ModelRequest(role, prompt, model or self._settings.model)
        async with self._slots:
            for repairs in range(1 + _REPAIRS):
                reply = await self._finished(request, budget)
                # Some servers put the answer where the reasoning belongs.
                is_reasoning = not reply.completion.content.strip()
                text = self._endpoint.keyless(
                    reply.completion.reasoning if is_reasoning else reply.completion.content
                )
                message = json.loads(self._endpoint.keyless(json.dumps(reply.completion.message)))
                message["content"] = text
                try:
                    value = read_reply(role, text, prompt.system, is_reasoning)
                    return Answer(value, message, reply.completion.tokens.read, repairs)
                except DeclinedError as error:
                    raise RefusedError(f"the model refused: {self._endpoint.scrubbed(str(error))}") from None
                except ValueError as error:
                    problem = self._endpoint.scrubbed(str(error))
                again = Turn({**message, "content": text[:2000] or "?"}, _AGAIN.format(problem))
                request = replace(request, prompt=replace(prompt, turns=(*prompt.turns, again)))
        raise ModelError(f"the reply was malformed {1 + _REPAIRS} times: {problem}")

    async def close(self) -> None:
        await self._endpoint.close()

    async def _finished(self, request: ModelRequest, budget: Budget) -> Reply:
        """A reply that the model ended itself. The limit grows while the model uses it up."""
        may_grow = "reply_tokens" not in self._settings.origins
        needed = self.dialect(request.model).reply_tokens if may_grow else 0
        limit = first_limit = max(self._settings.reply_tokens, needed)
        while True:
            reply = await self._endpoint.complete(request, limit, budget)
            await self._check_whole(request, reply.completion.tokens.read, budget)
            if not _ran_out(reply):
                break
            has_room = may_grow and reply.hold.reply == limit < MOST_REPLY_TOKENS
            if not (has_room and _met_limit(reply)):
                raise self._cut_off(reply, limit, budget)
            limit = min(limit * _GROWTH, MOST_REPLY_TOKENS)
        completion = reply.completion
        words = self._endpoint.scrubbed(completion.refusal or completion.reason)
        if completion.ending == "failed":
            raise self._endpoint.failed(
                ModelError(f"the model did not finish: it ended with `{words}`"), budget
            )
        self._endpoint.succeeded()
        if completion.ending == "refused":
            raise RefusedError(f"the model refused: {words}")
        if limit > max(first_limit, self.dialect(request.model).reply_tokens):
            self._dialects.learn(request.model, {"reply_tokens": limit})
        return reply

    async def _check_whole(self, request: ModelRequest, tokens: int, budget: Budget) -> None:
        if not tokens or self._settings.provider != "openai":
            return
        if not cuts.is_cut(request.prompt, tokens):
            if not self._counts.may_be_cut(request.prompt, tokens):
                return
            longer = replace(request, prompt=cuts.padded(request.prompt))
            reply = await self._endpoint.complete(longer, SHORTEST_REPLY, budget)
            if not cuts.ignored_padding(tokens, reply.completion.tokens.read):
                return
        self.problem = f"{self.host} cuts long prompts, so requests were split; {_LARGER_CONTEXT}"
        raise TooLongError(f"the server cut the prompt to {tokens:,} tokens; {_LARGER_CONTEXT}")

    def _cut_off(self, reply: Reply, limit: int, budget: Budget) -> ModelError:
        if not _met_limit(reply):
            return TooLongError(f"the reply was cut off where the context ends; {_LARGER_CONTEXT}")
        if reply.hold.cap:
            return reply.hold.cap
        message = f"the reply was cut off at {reply.hold.reply:,} tokens"
        named = self._settings.named
        advice = (
            f"raise {named('reply_tokens')}" if reply.hold.reply == limit else "the server allows no more"
        )
        if not _was_reasoning(reply):
            return TooLongError(f"{message}; {advice}")
        # Less code seldom ends the reasoning sooner, so this does not go on being split.
        advice += f", or lower {named('reasoning_effort')}"
        return self._endpoint.failed(TooLongError(f"{message}, spent on reasoning; {advice}"), budget)


def _ran_out(reply: Reply) -> bool:
    """Some servers say `stop` when reasoning has left no room for a word."""
    completion = reply.completion
    is_spent = not completion.content.strip() and reply.completion.tokens.wrote >= reply.hold.reply
    return completion.ending == "length" or (completion.ending == "finished" and is_spent)


def _met_limit(reply: Reply) -> bool:
    """A local server also says `length` when its context is full."""
    completion = reply.completion
    wrote = completion.tokens.wrote or (0 if _was_reasoning(reply) else estimate_tokens(completion.content))
    return not 0 < wrote < 0.9 * reply.hold.reply


def _was_reasoning(reply: Reply) -> bool:
    content = reply.completion.content.lstrip()
    is_hidden = reply.completion.tokens.wrote > 2 * estimate_tokens(content)
    return is_hidden or bool(reply.completion.reasoning) or not content.startswith(("{", "```"))
