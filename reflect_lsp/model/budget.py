"""What one run may spend. Tokens are reserved before a request, so concurrent ones cannot overshoot."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from reflect_lsp.findings import Usage
from reflect_lsp.model.errors import BudgetError, DailyCapError, DeadlineError, EndpointError
from reflect_lsp.settings import Settings

_SHORTEST_REPLY = 256


def estimate_tokens(text: str) -> int:
    """On the high side for code, which runs at three to four bytes a token."""
    return len(text.encode()) // 3 + 1


class Ledger(Protocol):
    """The day's spend, shared by all processes."""

    def today(self) -> Usage: ...

    def record(self, usage: Usage) -> None: ...


@dataclass(frozen=True)
class _Hold:
    prompt: int
    reply: int


class Budget:
    def __init__(
        self,
        settings: Settings,
        ledger: Ledger | None = None,
        tokens: int | None = None,
        after: "Budget | None" = None,
    ) -> None:
        """`after` is the budget of the same run in another project, whose spend and clock go on."""
        self.usage: Usage = after.usage if after else Usage()
        self.halted: EndpointError | None = after.halted if after else None
        """Once the endpoint has failed for good, the rest of the run does not try it."""
        self._settings = settings
        self._ledger = ledger
        self._tokens = settings.max_tokens if tokens is None else min(tokens, settings.max_tokens)
        seconds = settings.max_seconds
        self._started: float = after._started if after else time.monotonic()
        self._deadline = math.inf if seconds is None else self._started + seconds
        self._holds: list[_Hold] = []
        self._released = asyncio.Event()

    def seconds_left(self) -> float:
        """Raises DeadlineError when there are none."""
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise DeadlineError(f"the time limit of {self._settings.max_seconds:g} s ran out (`max-seconds`)")
        return left

    def price(self, prompt_tokens: int, completion_tokens: int) -> float:
        prices = self._settings
        return (
            prompt_tokens * (prices.input_price or 0) + completion_tokens * (prices.output_price or 0)
        ) / 1e6

    def charge(self, prompt_tokens: int, completion_tokens: int) -> None:
        """Counts one request."""
        spent = Usage(1, prompt_tokens, completion_tokens, cost=self.price(prompt_tokens, completion_tokens))
        self.usage += spent
        if self._ledger and spent.tokens:
            self._ledger.record(spent)

    @asynccontextmanager
    async def reserve(self, prompt_tokens: int) -> AsyncIterator[int]:
        """Holds room for one request, and gives the most tokens that its reply may have."""
        wanted = self._settings.reply_tokens
        while True:
            self.seconds_left()
            if self.halted:
                raise self.halted
            room, error = self._room(prompt_tokens)
            if room >= wanted or not self._holds:
                break
            self._released.clear()
            await self._released.wait()
        if room < _SHORTEST_REPLY:
            raise error
        hold = _Hold(prompt_tokens, int(min(room, wanted)))
        self._holds.append(hold)
        try:
            yield hold.reply
        finally:
            self._holds.remove(hold)
            self._released.set()

    def _room(self, prompt_tokens: int) -> tuple[float, BudgetError]:
        """The reply tokens that the tightest cap leaves, and the error that names that cap."""
        prompts = prompt_tokens + sum(hold.prompt for hold in self._holds)
        replies = sum(hold.reply for hold in self._holds)
        caps, today = self._settings, self._ledger.today() if self._ledger else Usage()
        daily = f"today's cap of {caps.daily_tokens:,} tokens is reached (`daily-tokens`)"
        rooms = [
            (
                self._tokens - self.usage.tokens - prompts - replies + 0.0,
                BudgetError(f"the budget of {self._tokens:,} tokens ran out (`max-tokens`)"),
            ),
            (caps.daily_tokens - today.tokens - prompts - replies, DailyCapError(daily)),
        ]
        for cap, spent, kind, message in (
            (caps.max_cost, self.usage, BudgetError, "the cost budget of {:g} ran out (`max-cost`)"),
            (caps.daily_cost, today, DailyCapError, "today's cost cap of {:g} is reached (`daily-cost`)"),
        ):
            if cap is not None:
                left = cap - spent.cost - self.price(prompts, replies)
                each = self.price(0, 1)
                rooms.append(
                    (left / each if each else math.copysign(math.inf, left), kind(message.format(cap)))
                )
        return min(rooms, key=lambda room: room[0])
