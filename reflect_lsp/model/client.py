"""Asking the model: retries, step-downs, the budget, and errors in words a user can act on."""

import asyncio
import importlib
import random
import re
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar
from urllib.parse import urlsplit

from reflect_lsp.model.budget import Budget, estimate_tokens
from reflect_lsp.model.dialect import Dialect, is_too_long, was_cut
from reflect_lsp.model.errors import EndpointError, ModelError, RefusedError, TooLongError
from reflect_lsp.model.replies import Role, read_reply
from reflect_lsp.settings import Settings
from reflect_lsp.settings.tables import lookup

if TYPE_CHECKING:
    from reflect_lsp.model.transport import Response, Transport

T = TypeVar("T")
Messages = list[Mapping[str, Any]]

_REPAIRS = 2
_RETRIES = 3
_BACKOFF = 0.25
_LONGEST_WAIT = 60
_FAILURES_IN_A_ROW = 4
_DIALECT_DAYS = 7


class Cache(Protocol):
    """Where an endpoint's dialect is remembered between runs."""

    def get(self, key: str) -> Any: ...

    def set(self, key: str, value: object) -> None: ...


@dataclass(frozen=True)
class Turn:
    """An earlier exchange of the same conversation."""

    message: Mapping[str, Any]
    """An `Answer.message`. It goes back whole, since some providers need fields of their own again."""
    answer: str


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T
    message: Mapping[str, Any]
    """The assistant's message as plain JSON, for a `Turn`."""


@dataclass(frozen=True)
class Prompt:
    system: str
    """The part that is the same in every request. It comes first, so that prefix caches work."""
    user: str
    temperature: float = 0.0
    turns: tuple[Turn, ...] = ()

    def messages(self) -> Messages:
        messages: Messages = [
            {"role": "system", "content": self.system},
            {"role": "user", "content": self.user},
        ]
        for turn in self.turns:
            messages += [turn.message, {"role": "user", "content": turn.answer}]
        return messages


class ModelClient:
    def __init__(self, settings: Settings, cache: Cache) -> None:
        self._settings = settings
        self._cache = cache
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._starting = asyncio.Lock()
        self._transport: Transport | None = None
        self._failures = 0

    @property
    def host(self) -> str:
        """The endpoint as users see it, without any password in its address."""
        return urlsplit(self._settings.base_url or "//api.openai.com").netloc.rpartition("@")[2]

    async def ask(self, role: Role[T], prompt: Prompt, budget: Budget, model: str | None = None) -> T:
        """A validated reply. Raises ModelError when there is none."""
        return (await self.converse(role, prompt, budget, model)).value

    async def converse(
        self, role: Role[T], prompt: Prompt, budget: Budget, model: str | None = None
    ) -> Answer[T]:
        """As `ask`, with the message that a later `Turn` sends back."""
        messages = prompt.messages()
        repair: Messages = []
        async with self._slots:
            for _ in range(1 + _REPAIRS):
                text = await self._complete(
                    role, messages + repair, prompt, budget, model or self._settings.model
                )
                try:
                    return Answer(read_reply(role, text), {"role": "assistant", "content": text})
                except ValueError as error:
                    problem = self._scrubbed(str(error))
                again = f"That reply was not valid: {problem}. Reply with the corrected JSON object only."
                repair = [
                    {"role": "assistant", "content": text[:2000] or "?"},
                    {"role": "user", "content": again},
                ]
        raise ModelError(f"the reply was malformed {1 + _REPAIRS} times: {problem}")

    async def close(self) -> None:
        if self._transport:
            await self._transport.close()

    async def _complete(
        self, role: Role[T], messages: Messages, prompt: Prompt, budget: Budget, model: str | None
    ) -> str:
        # The week is in the key, so that an upgraded server gets another chance.
        key = f"dialect:{self.host}:{model}:{int(time.time()) // (86400 * _DIALECT_DAYS)}"
        dialect = remembered = _remembered(self._cache.get(key))
        sent = "".join(message["content"] for message in messages)
        retries = 0
        while True:
            transport = await self._connect(budget)
            async with budget.reserve(estimate_tokens(sent)) as reply_tokens:
                fields = dialect.fields(role.name, role.schema, reply_tokens, prompt.temperature)
                response = await self._post(
                    transport, {"model": model, "messages": messages, **fields}, sent, budget
                )
                if response.status == 200:
                    text = self._content(response, sent, budget)
                    if dialect != remembered:
                        self._cache.set(key, asdict(dialect))
                    return text
                budget.charge(0, 0)
            complaint = self._complaint(response)
            if _is_rejection(response) and (simpler := dialect.stepped_down(complaint, reply_tokens)):
                dialect = simpler
                continue
            await asyncio.sleep(min(self._wait(response, complaint, retries, budget), budget.seconds_left()))
            retries += 1

    async def _connect(self, budget: Budget) -> "Transport":
        async with self._starting:
            if self._transport is None:
                module = await asyncio.to_thread(importlib.import_module, f"{__package__}.transport")
                try:
                    self._transport = await asyncio.to_thread(
                        module.Transport, self._settings.base_url, self._settings.api_key
                    )
                except ModelError as error:
                    raise _halt(self._scrubbed(str(error)), budget) from None
        assert self._transport is not None
        return self._transport

    async def _post(
        self, transport: "Transport", body: dict[str, Any], sent: str, budget: Budget
    ) -> "Response":
        seconds = min(self._settings.timeout, budget.seconds_left())
        try:
            return await transport.post(body, seconds)
        except (TimeoutError, ModelError, asyncio.CancelledError) as error:
            # The endpoint bills a prompt that it has read, answered or not.
            budget.charge(estimate_tokens(sent), 0)
            if not isinstance(error, TimeoutError):
                raise
        budget.seconds_left()
        raise self._failed(f"timed out after {self._settings.timeout:g} s", budget)

    def _content(self, response: "Response", sent: str, budget: Budget) -> str:
        body = response.json()
        choices = lookup(body, "choices")
        choice = choices[0] if isinstance(choices, list) and choices else None
        message = lookup(choice, "message")
        texts = (_text(lookup(message, name)) for name in ("content", "reasoning_content", "reasoning"))
        text = next((text for text in texts if text.strip()), "")
        read, wrote = (_count(lookup(body, "usage", name)) for name in ("prompt_tokens", "completion_tokens"))
        budget.charge(read or estimate_tokens(sent), wrote or estimate_tokens(text))
        if not isinstance(message, Mapping):
            said = (
                self._complaint(response) if lookup(body, "error") else "is the address right, with its /v1?"
            )
            raise self._failed(f"{self.host} answered, but not with a chat completion: {said}", budget)
        self._failures = 0
        finish = lookup(choice, "finish_reason")
        if message.get("refusal") or finish == "content_filter":
            raise RefusedError(f"the model refused: {self._scrubbed(str(message.get('refusal') or finish))}")
        if finish == "length":
            raise TooLongError("the reply was cut off at its length limit (`reply-tokens`)")
        if was_cut(sent, read):
            raise TooLongError(f"the server cut the prompt to {read} tokens; give the model a larger context")
        return self._keyless(text)

    def _wait(self, response: "Response", complaint: str, retries: int, budget: Budget) -> float:
        """The seconds before the next try. Raises when there should be none."""
        status, said = response.status, f"{self.host} answered {response.status}: {complaint}"
        if status == 413 or (status != 429 and is_too_long(complaint)):
            raise TooLongError(f"the prompt is too long for the model: {complaint}")
        if status in (401, 403):
            problem = "rejected the API key" if self._settings.api_key else "needs an API key"
            raise _halt(f"{self.host} {problem} ({status}); set REFLECT_API_KEY", budget)
        if status == 402 or "insufficient_quota" in response.text:
            raise _halt(f"the account at {self.host} has no quota left (insufficient_quota)", budget)
        if status in (404, 405) or 300 <= status < 400:
            raise _halt(f"{said}; check REFLECT_MODEL and REFLECT_BASE_URL", budget)
        if status not in (0, 408, 409, 429) and status < 500:
            raise self._failed(said, budget)
        asked = _retry_after(response.headers)
        if retries < _RETRIES and asked <= _LONGEST_WAIT:
            return asked + _BACKOFF * 2.0**retries * random.uniform(0.5, 1.5)
        if status == 0:
            raise _halt(f"cannot reach {self.host}: {complaint}; check REFLECT_BASE_URL", budget)
        raise self._failed(said, budget)

    def _failed(self, message: str, budget: Budget) -> ModelError:
        """One failure may be the request's fault. Several in a row are the endpoint's."""
        self._failures += 1
        return _halt(message, budget) if self._failures >= _FAILURES_IN_A_ROW else ModelError(message)

    def _complaint(self, response: "Response") -> str:
        body = response.json()
        parts = [lookup(body, "error", name) for name in ("message", "param", "code")]
        return self._scrubbed(" ".join(part for part in parts if isinstance(part, str)) or response.text)

    def _keyless(self, text: str) -> str:
        key = self._settings.api_key
        # Local servers are given keys like `x` or `ollama`, which code holds too.
        return text.replace(key, "***") if key and len(key) >= 8 else text

    def _scrubbed(self, text: str) -> str:
        return " ".join(self._keyless(text).split())[:300].encode(errors="replace").decode()


def _halt(message: str, budget: Budget) -> EndpointError:
    budget.halted = budget.halted or EndpointError(message)
    return budget.halted


def _remembered(stored: Any) -> Dialect:
    try:
        return Dialect(**stored)
    except TypeError:
        return Dialect()


def _is_rejection(response: "Response") -> bool:
    names_format = re.search(r"response_format|json_schema|grammar", response.text)
    return response.status in (400, 422) or (response.status in (500, 501) and bool(names_format))


def _text(content: Any) -> str:
    if isinstance(content, list):
        content = "".join(part for item in content if isinstance(part := lookup(item, "text"), str))
    return content.encode(errors="replace").decode() if isinstance(content, str) else ""


def _count(value: Any) -> int:
    return value if isinstance(value, int) and 0 < value < 10**9 else 0


def _retry_after(headers: Mapping[str, str]) -> float:
    from email.utils import parsedate_to_datetime

    value = headers.get("retry-after", "0")
    try:
        is_number = re.fullmatch(r"\d+(\.\d+)?", value)
        return float(value) if is_number else max(0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return 0
