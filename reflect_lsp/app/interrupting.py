"""Ending work early, with the chance to read its partial results."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def unless(interrupt: asyncio.Event | None, work: Coroutine[Any, Any, T]) -> T | None:
    """The work's result, or None when the event is set first."""
    task = asyncio.ensure_future(work)
    waiter = asyncio.ensure_future((interrupt or asyncio.Event()).wait())
    try:
        await asyncio.wait([task, waiter], return_when=asyncio.FIRST_COMPLETED)
    finally:
        waiter.cancel()
        task.cancel()
        await asyncio.wait([task])
    return None if task.cancelled() else task.result()
