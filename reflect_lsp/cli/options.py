"""Declares the options that several commands take."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from reflect_lsp.findings import UsageError

F = TypeVar("F", bound=Callable[..., Any])
FOLDER = click.Path(exists=True, file_okay=False)
_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)
_FORMATS = click.Choice(["text", "json"])


def option(usage: str, help: str, name: str = "", **attributes: Any) -> Callable[[F], F]:
    """Declares an option as the help shows it: `--diff REF` takes a value, and `--staged` is a switch."""
    flag, _, metavar = usage.partition(" ")
    attributes |= {"metavar": metavar} if metavar else {"is_flag": True}
    return click.option(flag, *filter(None, [name]), help=help, **attributes)


def _repeated(usage: str, help: str, read: Callable[[str], list[Any]]) -> Callable[[F], F]:
    """Its value is all that `read` makes of its uses, or None when it is not given."""

    def joined(_context: click.Context, _parameter: click.Parameter, values: Sequence[str]) -> Any:
        return [item for value in values for item in read(value)] or None

    return option(usage, help, multiple=True, callback=joined)


def _line_range(_context: object, _parameter: object, value: str | None) -> tuple[int, int] | None:
    if value is None:
        return None
    if found := re.fullmatch(r"\s*(\d+)\s*(?:[-:,–]\s*(\d+)\s*)?", value):
        return int(found[1]), int(found[2] or found[1])
    raise UsageError(f"--lines takes a range such as 10-20, not {value!r}")


def _names(value: str) -> list[str]:
    return value.replace(",", " ").split()


def _ports(value: str) -> list[int]:
    for word in _names(value):
        if not re.fullmatch(r"[0-9]{1,5}", word) or not 0 < int(word) < 2**16:
            raise UsageError(f"--run-ports takes ports of localhost, such as 5432,6379, not {word!r}")
    return list(map(int, _names(value)))


def _path(value: str) -> list[str]:
    return [os.path.abspath(os.path.expanduser(value))]


lines_option = option("--lines A-B", "Only these lines, counted from 1.", callback=_line_range)
format_option = click.option("--format", "printed", type=_FORMATS, default="text", show_default=True)
_SETTINGS = [
    option("--run", "Allow running the code and its tests, in a sandbox.", default=None),
    option("--no-sandbox", "With --run, do without the sandbox.", "sandbox", flag_value=False, default=None),
    _repeated("--run-variables NAMES", "Give the project's tests these, as in DATABASE_URL,APP_*.", _names),
    option("--run-env-file FILE", "Give the project's tests the variables in this file.", type=_FILE),
    _repeated("--run-ports PORTS", "Let them connect to these ports of localhost, as in 5432,6379.", _ports),
    _repeated("--run-sockets PATH", "Let them connect to this Unix socket.", _path),
    _repeated("--run-paths FOLDER", "Let tests read this folder, such as a toolchain in your home.", _path),
    option("--proof-grants", "Give a model's tests what the project's tests are granted.", default=None),
    option("--test-command COMMAND", "Run the tests with this. It may use {files} and {junit}."),
    _repeated("--languages NAMES", "Review only named files and these, such as python,java,text.", _names),
    option("--python PATH", "The project's interpreter or environment."),
    option("--provider NAME", "Who serves the model, in place of REFLECT_PROVIDER."),
    option("--model NAME", "The model, in place of REFLECT_MODEL."),
    option("--base-url URL", "The endpoint, in place of REFLECT_BASE_URL."),
    option("--lookup-rounds N", "How often the model may look things up.", type=int),
    option("--max-tokens N", "Stop asking the model after this many tokens.", type=int),
    option("--max-cost X", "Stop at this cost; needs prices in your settings.", type=float),
    option("--max-seconds S", "Stop the model and the tests after this long.", type=float),
]


def setting_options(command: F) -> F:
    """Adds the flags that are named like the settings they override. One that is not given is None."""
    for declare in reversed(_SETTINGS):
        command = declare(command)
    return command
