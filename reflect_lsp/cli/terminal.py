"""Runs a command in a terminal, and handles its output, its progress bar, Ctrl-C and its exit code."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
from collections.abc import Coroutine, Iterator, Sequence
from typing import Any, TypeVar

import click

from reflect_lsp.cli import CLEAN, FINDINGS, INCOMPLETE, USAGE
from reflect_lsp.findings import Failure, Report
from reflect_lsp.jobs import Listeners
from reflect_lsp.report.text import failure_lines
from reflect_lsp.text import inert

T = TypeVar("T")

_MOST_EARLY = 5


def echo(text: str, error: bool = False) -> None:
    """Prints a text, and escapes any character that the terminal's encoding lacks."""
    encoding = (sys.stderr if error else sys.stdout).encoding or "utf-8"
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    click.echo(text, err=error, color=False if os.environ.get("NO_COLOR") else None)


def say(*lines: str, error: bool = False) -> None:
    """Prints lines that hold text from code or from a model, which must carry no escape to the terminal."""
    for line in lines:
        echo(inert(line), error)


def say_failures(failures: Sequence[Failure]) -> None:
    for line in failure_lines(failures):
        echo(line, error=True)


def exit_code(failures: Sequence[Failure], has_findings: bool = False) -> int:
    if failures:
        return USAGE if any(failure.kind == "usage" for failure in failures) else INCOMPLETE
    return FINDINGS if has_findings else CLEAN


def run_interruptibly(work: Coroutine[Any, Any, T], interrupt: asyncio.Event | None = None) -> T:
    """Ctrl-C and SIGTERM cancel the work, so that it leaves no child, and then raise KeyboardInterrupt.

    For work that watches an `interrupt`, they only set that.
    """
    # asyncio warns when a child that we kill has just ended by itself.
    logging.getLogger("asyncio").setLevel(logging.ERROR)
    with asyncio.Runner() as runner, contextlib.ExitStack() as stack:
        loop = runner.get_loop()
        task = loop.create_task(work)

        def on_signal(number: int, _frame: object) -> None:
            # A second one ends the process at once.
            signal.signal(number, signal.SIG_DFL)
            loop.call_soon_threadsafe(interrupt.set if interrupt else task.cancel)

        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, on_signal))
        with contextlib.suppress(asyncio.CancelledError):
            return loop.run_until_complete(task)
    raise KeyboardInterrupt


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Listeners]:
    """Off a terminal it shows nothing. Above it stands what runs have found so far, until the report is ready."""
    if not sys.stderr.isatty():
        yield Listeners()
        return
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
    from rich.text import Text

    console, words = Console(stderr=True), TextColumn("{task.description}", markup=False)
    bar = Progress(words, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), console=console)
    task = bar.add_task(label, total=None)

    def on_step(step: str, done: int, total: int) -> None:
        bar.update(task, description=f"{label}: {inert(step)}", completed=done)
        # `update` cannot make a total unknown again, nor restart the clock of a task that was complete.
        bar.tasks[0].total, bar.tasks[0].finished_time = total or None, None

    def on_update(report: Report) -> None:
        found = [finding for finding in report.findings if finding.grounding == "reproduced"][:_MOST_EARLY]
        lines = (
            f"{f.path.name if f.path else ''}:{f.line}: {f.severity} {f.rule}: {f.message}" for f in found
        )
        live.update(Group(*(Text(inert(line)) for line in lines), bar))

    with Live(bar, console=console, transient=True, redirect_stdout=False, refresh_per_second=10) as live:
        yield Listeners(
            lambda done, total: bar.update(task, completed=done, total=total or None),
            lambda received: bar.update(task, description=f"{label}, {received:,} tokens received"),
            on_step,
            on_update,
        )
