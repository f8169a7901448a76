"""Writing to a terminal. Text from code or from a model never carries an escape there."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import click

from reflect_lsp.findings import Report
from reflect_lsp.text.printing import inert

_MOST_EARLY = 5


def say(text: str, error: bool = False) -> None:
    """Never fails on a character that the terminal's encoding, or a file's name, lacks."""
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    click.echo(text, err=error, color=False if os.environ.get("NO_COLOR") else None)


@dataclass(frozen=True)
class Bar:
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


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table whose first column is set left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
