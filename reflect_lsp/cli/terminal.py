"""Runs a command in a terminal, and handles its output, its progress bar, Ctrl-C and its exit code."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import click

from reflect_lsp.cli import CLEAN, FINDINGS, INCOMPLETE, USAGE
from reflect_lsp.findings import Failure, Report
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


class Bar(NamedTuple):
    on_progress: Callable[[int, int], None] = lambda done, total: None
    on_tokens: Callable[[int], None] = lambda received: None
    on_step: Callable[[str, int, int], None] = lambda step, done, total: None
    on_update: Callable[[Report], None] | None = None


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Bar]:
    """Off a terminal it shows nothing. Above it stands what runs have found so far, until the report is ready."""
    if not sys.stderr.isatty():
        yield Bar()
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
        yield Bar(
            lambda done, total: bar.update(task, completed=done, total=total or None),
            lambda received: bar.update(task, description=f"{label}, {received:,} tokens received"),
            on_step,
            on_update,
        )
