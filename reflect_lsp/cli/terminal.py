"""Writing to a terminal. Text from code or from a model never carries an escape there."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import click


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


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Bar]:
    """Off a terminal it shows nothing."""
    if not sys.stderr.isatty():
        yield Bar()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield Bar(
            lambda done, total: bar.update(task, completed=done, total=total or None),
            lambda received: bar.update(task, description=f"{label}, {received:,} tokens received"),
        )


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table whose first column is set left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
