"""Limits what one run may spend. Tokens are reserved before a request, so concurrent ones cannot overshoot."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from reflect_lsp.findings import Usage
from reflect_lsp.model.errors import BudgetError, DailyCapError, DeadlineError, EndpointError
from reflect_lsp.settings import Settings
from reflect_lsp.store.database import DailyLedger

_SHORTEST_REPLY = 256
_CACHE_WRITE_FACTOR = 1.25
"""Anthropic and OpenAI charge this multiple of the input price to store a token in their cache."""
_SECONDS_BETWEEN_REPORTS = 0.5


def estimate_tokens(text: str) -> int:
    """The estimate is on the high side for code, which runs at three to four bytes a token."""
    return len(text.encode()) // 3 + 1


@dataclass(frozen=True)
class TokenCounts:
    """A count is 0 where the provider gives none. `read` includes the cache's reads and writes."""

    read: int = 0
    wrote: int = 0
    cache_reads: int = 0
    cache_writes: int = 0


@dataclass(frozen=True)
class Hold:
    """The budget sets these tokens aside for one request."""

    prompt: int
    reply: int
    cap: BudgetError | None = None
    """It names the cap that leaves the reply fewer tokens than were wanted."""


class Budget:
    def __init__(
        self,
        settings: Settings,
        ledger: DailyLedger | None = None,
        tokens: int | None = None,
        after: "Budget | None" = None,
        on_tokens: Callable[[int], None] | None = None,
    ) -> None:
        """`after` is the budget of the same run in another project, whose spend and clock go on."""
        self.on_tokens: Callable[[int], None] | None = on_tokens or (after.on_tokens if after else None)
        """It is told about how many tokens the run has received, at most twice a second while they arrive."""
        self._characters: int = after._characters if after else 0
        self._cache_reads: int = after._cache_reads if after else 0
        self._reported = -math.inf
        self.usage: Usage = after.usage if after else Usage()
        self.halted: EndpointError | None = after.halted if after else None
        """Once the endpoint has failed for good, the rest of the run does not try it."""
        self._settings = settings
        self._ledger = ledger
        self._tokens = settings.max_tokens if tokens is None else min(tokens, settings.max_tokens)
        self._own_cap = "max_tokens" if self._tokens == settings.max_tokens else "save_tokens"
        self._started: float = after._started if after else time.monotonic()
        self._holds: list[Hold] = []
        self._released = asyncio.Event()

    @property
    def tokens_left(self) -> int:
        """Returns how many tokens the run's own cap still allows."""
        is_set = {self._own_cap, "max_tokens"} & self._settings.origins.keys()
        return self._tokens - self.usage.tokens + (0 if is_set else self._cache_reads)

    def seconds_left(self) -> float:
        """Raises DeadlineError when there are none."""
        seconds = self._settings.max_seconds
        left = math.inf if seconds is None else self._started + seconds - time.monotonic()
        if left <= 0:
            name = self._settings.named("max_seconds")
            raise DeadlineError(f"the time limit of {seconds:g} s ran out ({name})")
        return left

    def price(self, prompt_tokens: int, completion_tokens: int) -> float:
        """Returns the most that these tokens can cost, which is when the provider caches the whole prompt."""
        plain = TokenCounts(prompt_tokens, completion_tokens)
        return max(self._cost(plain), self._cost(replace(plain, cache_writes=prompt_tokens)))

    def receive(self, characters: int) -> None:
        """Counts a piece of a streamed reply, for progress only."""
        self._characters += characters
        if self.on_tokens and time.monotonic() - self._reported >= _SECONDS_BETWEEN_REPORTS:
            self._reported = time.monotonic()
            self.on_tokens(math.ceil(self._characters / 4))

    def charge(self, tokens: TokenCounts) -> None:
        """Counts one request. Each round of look-ups sends the whole conversation again, so what the provider
        reads from its cache counts only against a cap on tokens that the user set.
        """
        spent = Usage(1, tokens.read, tokens.wrote, cost=self._cost(tokens))
        self.usage += spent
        self._cache_reads += tokens.cache_reads
        if self._ledger and spent.tokens:
            free = 0 if "daily_tokens" in self._settings.origins else tokens.cache_reads
            self._ledger.record(replace(spent, prompt_tokens=tokens.read - free))

    @asynccontextmanager
    async def reserve(self, prompt_tokens: int, wanted: int) -> AsyncIterator[Hold]:
        """Holds room for one request, with as much of the `wanted` reply as the caps leave."""
        while True:
            self.seconds_left()
            if self.halted:
                raise self.halted
            room, error = self._room(prompt_tokens)
            if room >= wanted or not self._holds:
                break
            self._released.clear()
            await self._released.wait()
        if room < min(wanted, _SHORTEST_REPLY):
            raise error
        hold = Hold(prompt_tokens, int(min(room, wanted)), error if room < wanted else None)
        self._holds.append(hold)
        try:
            yield hold
        finally:
            self._holds.remove(hold)
            self._released.set()

    def _cost(self, tokens: TokenCounts) -> float:
        prices, plain = self._settings, self._settings.input_price or 0
        read, write = prices.cached_input_price, prices.cache_write_price
        return (
            (tokens.read - tokens.cache_reads - tokens.cache_writes) * plain
            + tokens.cache_reads * (plain if read is None else read)
            + tokens.cache_writes * (plain * _CACHE_WRITE_FACTOR if write is None else write)
            + tokens.wrote * (prices.output_price or 0)
        ) / 1e6

    def _room(self, prompt_tokens: int) -> tuple[float, BudgetError]:
        """Returns the reply tokens that the tightest cap leaves, and the error that names that cap."""
        prompts = prompt_tokens + sum(hold.prompt for hold in self._holds)
        replies = sum(hold.reply for hold in self._holds)
        caps, today = self._settings, self._ledger.today() if self._ledger else Usage()
        own = f"the budget of {self._tokens:,} tokens ran out ({caps.named(self._own_cap)})"
        daily = f"today's cap of {caps.daily_tokens:,} tokens is reached ({caps.named('daily_tokens')})"
        rooms: list[tuple[float, BudgetError]] = [
            (self.tokens_left - prompts - replies, BudgetError(own)),
            (caps.daily_tokens - today.tokens - prompts - replies, DailyCapError(daily)),
        ]
        for name, spent, kind, message in (
            ("max_cost", self.usage, BudgetError, "the cost budget of {:g} ran out ({})"),
            ("daily_cost", today, DailyCapError, "today's cost cap of {:g} is reached ({})"),
        ):
            if (cap := getattr(caps, name)) is not None:
                left, each = cap - spent.cost - self.price(prompts, replies), self.price(0, 1)
                room = left / each if each else math.copysign(math.inf, left)
                rooms.append((room, kind(message.format(cap, caps.named(name)))))
        return min(rooms, key=lambda room: room[0])
