"""Fewer requests at once while an endpoint says that it is overloaded."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Throttle:
    """Halves at each sign of overload, and gains about one place for each round of answers."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._places = float(most)
        self._taken = 0
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        while self._taken >= int(self._places):
            self._freed.clear()
            await self._freed.wait()
        self._taken += 1
        try:
            yield
        finally:
            self._taken -= 1
            self._freed.set()

    def slow_down(self) -> None:
        self._places = max(1.0, self._places / 2)

    def speed_up(self) -> None:
        self._places = min(self._most, self._places + 1 / self._places)
