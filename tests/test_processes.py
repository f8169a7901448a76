import asyncio

import pytest

from reflect_lsp.processes import ToolError, together


async def _endless(ended: list[str], steps: int) -> None:
    try:
        await asyncio.Event().wait()
    finally:
        for _ in range(steps):
            await asyncio.sleep(0)
        ended.append(f"after {steps}")


async def test_results_keep_the_order_of_the_work():
    assert await together(asyncio.sleep(0.001, "slow"), asyncio.sleep(0, "quick")) == ("slow", "quick")
    assert await together() == ()


async def test_the_first_error_is_raised_plainly_once_the_rest_has_ended():
    async def fail() -> None:
        raise ToolError("it broke")

    ended: list[str] = []
    with pytest.raises(ToolError, match="it broke"):
        await together(_endless(ended, 3), fail())
    assert ended == ["after 3"]


async def test_cancelled_work_cleans_up_to_its_end():
    ended: list[str] = []
    task = asyncio.ensure_future(together(_endless(ended, 0), _endless(ended, 9)))
    for _ in range(2):
        await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert ended == ["after 0", "after 9"]
