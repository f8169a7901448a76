"""The options that several commands take, and how a command's work is run."""

import asyncio
import contextlib
import os
import re
import signal
from collections.abc import Awaitable, Callable, Sequence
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


def _names(_context: click.Context, _parameter: click.Parameter, values: Sequence[str]) -> list[str] | None:
    return " ".join(values).replace(",", " ").split() or None


def _ports(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> list[int] | None:
    words = _names(context, parameter, values) or []
    for word in words:
        if not re.fullmatch(r"[0-9]{1,5}", word) or not 0 < int(word) < 2**16:
            raise OneLineError(f"--run-ports takes ports of localhost, such as 5432,6379, not {word!r}")
    return list(map(int, words)) or None


def _paths(_context: click.Context, _parameter: click.Parameter, values: Sequence[str]) -> list[str] | None:
    return [os.path.abspath(os.path.expanduser(value)) for value in values] or None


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
    click.option(
        "--run-variables",
        metavar="NAMES",
        multiple=True,
        callback=_names,
        help="Give the project's tests these variables of yours, such as DATABASE_URL,APP_*.",
    ),
    click.option(
        "--run-env-file",
        metavar="FILE",
        type=click.Path(exists=True, dir_okay=False, resolve_path=True),
        help="Give the project's tests the variables in this file.",
    ),
    click.option(
        "--run-ports",
        metavar="PORTS",
        multiple=True,
        callback=_ports,
        help="Let the project's tests connect to these ports of localhost, such as 5432,6379.",
    ),
    click.option(
        "--run-sockets",
        metavar="PATH",
        multiple=True,
        callback=_paths,
        help="Let the project's tests connect to this Unix socket.",
    ),
    click.option(
        "--run-paths",
        metavar="FOLDER",
        multiple=True,
        callback=_paths,
        help="Let tests read this folder, such as a toolchain in your home folder.",
    ),
    click.option(
        "--proof-grants",
        is_flag=True,
        default=None,
        help="Give a model's tests what the project's tests are granted.",
    ),
    click.option(
        "--test-command", metavar="COMMAND", help="Run the tests with this. It may use {files} and {junit}."
    ),
    click.option(
        "--languages",
        metavar="NAMES",
        multiple=True,
        callback=_names,
        help="Review only these, such as python,java,text. A file that is named is reviewed anyway.",
    ),
    click.option("--python", metavar="PATH", help="The project's interpreter or environment."),
    click.option("--provider", metavar="NAME", help="Who serves the model, in place of REFLECT_PROVIDER."),
    click.option("--model", metavar="NAME", help="The model, in place of REFLECT_MODEL."),
    click.option("--base-url", metavar="URL", help="The endpoint, in place of REFLECT_BASE_URL."),
    click.option("--lookup-rounds", type=int, metavar="N", help="How often the model may look things up."),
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
