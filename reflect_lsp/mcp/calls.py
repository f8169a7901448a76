"""Running a tool: one at a time, with progress, and with an orderly end when it is cancelled."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")
OnStage = Callable[[str], None]

_SECONDS_BETWEEN_REPORTS = 1.0
_SECONDS_TO_END = 5.0


class Calls:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        """Each call starts tools and tests of its own, and agents make many calls at once."""
        self._tasks: set[asyncio.Task[Any]] = set()

    async def run(
        self, work: Callable[[OnStage], Awaitable[T]], on_progress: Callable[[int, str], Awaitable[None]]
    ) -> T:
        """`on_progress` gets a rising count and the stage, also while the stage stays the same."""
        stage = "Waiting for an earlier call" if self._turn.locked() else "Starting"

        def on_stage(text: str) -> None:
            nonlocal stage
            stage = text

        async def in_turn() -> T:
            async with self._turn:
                return await work(on_stage)

        # The SDK cancels every await of a cancelled handler, also those that would end its programs.
        # A task of its own is cancelled once, and can clean up.
        task = asyncio.create_task(in_turn())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        try:
            counts = itertools.count()
            while not task.done():
                await on_progress(next(counts), stage)
                await asyncio.wait([task], timeout=_SECONDS_BETWEEN_REPORTS)
            return task.result()
        finally:
            _cancel(task)

    async def close(self) -> None:
        for task in self._tasks:
            _cancel(task)
        await asyncio.gather(*self._tasks, return_exceptions=True)
        # A cancelled `gather` returns with its first part, while the others still remove their scratch files.
        ending = [task for task in asyncio.all_tasks() - {asyncio.current_task()} if task.cancelling()]
        if ending:
            await asyncio.wait(ending, timeout=_SECONDS_TO_END)


def _cancel(task: asyncio.Task[Any]) -> None:
    if not task.cancelling():
        task.cancel()
