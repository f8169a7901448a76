"""Writing to a terminal. Text from code or from a model never carries an escape there."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence

import click


def say(text: str, error: bool = False) -> None:
    """Never fails on a character that the terminal's encoding, or a file's name, lacks."""
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    click.echo(text, err=error, color=False if os.environ.get("NO_COLOR") else None)


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function that takes what is done and the total. Off a terminal it shows nothing."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total or None)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table whose first column is set left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
