"""The options that several commands take, and how a command's work is run."""

import asyncio
import contextlib
import re
import signal
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import click

from reflect_lsp.findings import Failure

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

CLEAN, FINDINGS, USAGE, INCOMPLETE = 0, 1, 2, 3


class OneLineError(click.ClickException):
    """Wrong usage, without click's usage text."""

    exit_code = USAGE


def _line_range(
    _context: click.Context, _parameter: click.Parameter, value: str | None
) -> tuple[int, int] | None:
    if value is None:
        return None
    found = re.fullmatch(r"\s*(\d+)\s*(?:[-:,–]\s*(\d+)\s*)?", value)
    if not found:
        raise OneLineError(f"--lines takes a range such as 10-20, not {value!r}")
    return int(found[1]), int(found[2] or found[1])


lines_option = click.option(
    "--lines", metavar="A-B", callback=_line_range, help="Only these lines, counted from 1."
)

_SETTINGS = [
    click.option(
        "--run", is_flag=True, default=None, help="Allow running the code and its tests, in a sandbox."
    ),
    click.option(
        "--no-sandbox", "sandbox", flag_value=False, default=None, help="With --run, do without the sandbox."
    ),
    click.option("--python", metavar="PATH", help="The project's interpreter or environment."),
    click.option("--model", metavar="NAME", help="The model, in place of REFLECT_MODEL."),
    click.option("--base-url", metavar="URL", help="The endpoint, in place of REFLECT_BASE_URL."),
    click.option("--max-tokens", type=int, metavar="N", help="Stop asking the model after this many tokens."),
    click.option(
        "--max-cost", type=float, metavar="X", help="Stop at this cost; needs prices in your settings."
    ),
    click.option(
        "--max-seconds", type=float, metavar="S", help="Stop the model and the tests after this long."
    ),
]


def setting_options(command: F) -> F:
    """Flags that are named like the settings they override. One that is not given is None."""
    for option in reversed(_SETTINGS):
        command = option(command)
    return command


def run_interruptibly(work: Callable[[asyncio.Event], Awaitable[T]]) -> T:
    """Ctrl-C and SIGTERM set the event, so that the work can end with partial results and no child left."""

    async def main() -> T:
        interrupt, loop = asyncio.Event(), asyncio.get_running_loop()

        def on_signal(number: int, _frame: object) -> None:
            # A second one ends the process at once.
            signal.signal(number, signal.SIG_DFL)
            loop.call_soon_threadsafe(interrupt.set)

        with contextlib.ExitStack() as stack:
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, on_signal))
            return await work(interrupt)

    return asyncio.run(main())


def exit_code(failures: tuple[Failure, ...], has_findings: bool) -> int:
    if failures:
        return USAGE if any(failure.kind == "usage" for failure in failures) else INCOMPLETE
    return FINDINGS if has_findings else CLEAN
