"""Who may run code when, among all the reviews of one project."""

import asyncio
import contextlib
import math
import os
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def cores() -> int:
    """Those that we may use. A container sees all of its host's, and may have the time of two."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, _QUOTA.read_text().split())
        count = min(count, math.ceil(quota / period))
    return count


class Turns:
    """A batch of tests that is under way is never stopped. The next one waits."""

    def __init__(self) -> None:
        self._batches = 0
        self._ahead = 0
        self._changed = asyncio.Event()
        self.selecting = asyncio.Lock()
        """For all the tests that some code needs. Whoever has to wait for it may find their results cached."""

    @contextlib.asynccontextmanager
    async def together(self, most: int) -> AsyncIterator[None]:
        """For a batch of tests."""
        await self._until(lambda: not self._ahead and self._batches < most)
        with self._counted():
            yield

    @contextlib.asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """For running a failure again."""
        with self.first():
            await self._until(lambda: not self._batches)
            with self._counted():
                yield

    @contextlib.contextmanager
    def first(self) -> Iterator[None]:
        """For a witness, which starts at once. It must not wait for a batch meanwhile."""
        self._ahead += 1
        try:
            yield
        finally:
            self._ahead -= 1
            self._wake()

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        self._batches += 1
        try:
            yield
        finally:
            self._batches -= 1
            self._wake()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
