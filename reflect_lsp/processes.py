"""Runs a program to its end, and ends programs and other work that nobody waits for any more."""

import asyncio
import contextlib
import signal
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any, TypeVar, overload

T = TypeVar("T")
R = TypeVar("R")


class ToolError(Exception):
    """A program gave no answer. The message is fit to show."""


class ToolCrashError(ToolError):
    """A program crashed, and its input may be why."""


@dataclass(frozen=True)
class Finished:
    code: int
    output: bytes
    errors: bytes

    @property
    def complaint(self) -> str:
        """Returns the first thing it wrote to standard error."""
        lines = self.errors.decode(errors="replace").strip().splitlines()
        return " ".join(line.strip() for line in lines[:2])[:300] or f"exit code {self.code}"


def death(name: str, code: int | None) -> ToolError:
    """Says why a program ended before it answered."""
    if code in (-9, -signal.SIGTERM, -signal.SIGINT):
        return ToolError(f"{name} was killed before it answered")
    hint = "a very long expression or an odd file name can do that"
    return ToolCrashError(f"{name} crashed on this file (exit code {code}); {hint}")


async def stop(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    await process.wait()


async def spawn(
    command: Sequence[str], cwd: Path | None, env: Mapping[str, str] | None, stdin: int, stderr: int
) -> asyncio.subprocess.Process:
    try:
        return await asyncio.create_subprocess_exec(
            *command, cwd=cwd, env=env, stdin=stdin, stdout=PIPE, stderr=stderr
        )
    except OSError as error:
        raise ToolError(f"{Path(command[0]).stem} could not be started: {error.strerror}") from None


async def run(
    command: Sequence[str],
    *,
    cwd: Path | None = None,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    timeout: float = 120,
) -> Finished:
    # Its input is never ours: under an editor, that carries the protocol.
    process = await spawn(command, cwd, env, stdin=PIPE if stdin else DEVNULL, stderr=PIPE)
    try:
        async with asyncio.timeout(timeout):
            output, errors = await process.communicate(stdin or None)
            return Finished(await process.wait(), output, errors)
    except TimeoutError:
        raise ToolError(f"{Path(command[0]).stem} timed out after {timeout:g} s") from None
    finally:
        await stop(process)


async def isolating(
    check: Callable[[Sequence[T]], Awaitable[Sequence[R | ToolError]]], items: Sequence[T], size: int
) -> dict[T, R | ToolError]:
    """Returns each item's result, in batches of some size. One that crashes a tool is halved down to the culprit."""
    results: dict[T, R | ToolError] = {}
    for batch in (items[start : start + size] for start in range(0, len(items), size)):
        try:
            results.update(zip(batch, await check(batch), strict=True))
        except ToolError as error:
            is_split = len(batch) > 1 and isinstance(error, ToolCrashError)
            results |= (
                await isolating(check, batch, len(batch) // 2) if is_split else dict.fromkeys(batch, error)
            )
    return results


@overload
async def together(first: Awaitable[T], second: Awaitable[R], /) -> tuple[T, R]: ...
@overload
async def together(*work: Awaitable[T]) -> Sequence[T]: ...
async def together(*work: Awaitable[Any]) -> Sequence[Any]:
    """Awaits all the work at once. When one fails, the rest is ended, and that first error is raised as it is."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        return tuple(await asyncio.gather(*tasks))
    finally:
        if unfinished := [task for task in tasks if not task.done()]:
            for task in unfinished:
                # A second cancellation would cut its cleaning up short.
                if not task.cancelling():
                    task.cancel()
            await asyncio.wait(unfinished)


async def unless(interrupt: asyncio.Event | None, work: Coroutine[Any, Any, T]) -> T | None:
    """Gives the work's result, or None when the event is set first."""
    task = asyncio.ensure_future(work)
    waiter = asyncio.ensure_future((interrupt or asyncio.Event()).wait())
    try:
        await asyncio.wait([task, waiter], return_when=asyncio.FIRST_COMPLETED)
    finally:
        waiter.cancel()
        task.cancel()
        await asyncio.wait([task])
    return None if task.cancelled() else task.result()
