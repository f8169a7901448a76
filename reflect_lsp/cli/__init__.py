"""Defines the command line. Each command is imported only when it runs, which keeps start-up short."""

import contextlib
import errno
import gc
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import click

from reflect_lsp.version import VERSION

CLEAN, FINDINGS, USAGE, INCOMPLETE = 0, 1, 2, 3

# The module that defines each command, as a function named NAME_command.
_MODULES = {
    **dict.fromkeys(("review", "refine"), "review"),
    **dict.fromkeys(("mcp", "hook"), "agents"),
    **dict.fromkeys(("prove", "dismiss", "baseline"), "triage"),
    **dict.fromkeys(("stats", "cache"), "stores"),
    **dict.fromkeys(("critics", "eval"), "critics"),
    "comment": "comment",
    "doctor": "doctor",
}


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects and no garbage, so collecting meanwhile is a fifth of start-up wasted."""
    gc.disable()
    try:
        yield
    finally:
        # What was imported lives for good. No later collection need walk it, in a save or at exit.
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _holding_signals() -> Iterator[None]:
    """Ctrl-C and SIGTERM take effect only at its end."""
    held = []
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda *caught: held.append(caught)))
        yield
    if held:
        raise KeyboardInterrupt


def _explained(error: BaseException) -> tuple[str, int]:
    """Gives the message and the exit code for an error that no command has dealt with."""
    from reflect_lsp.findings import UsageError
    from reflect_lsp.text import inert

    if isinstance(error, UsageError) or getattr(error, "errno", None) == errno.ENAMETOOLONG:
        return f"Error: {inert(str(error))}", USAGE
    try:
        os.getcwd()
    except FileNotFoundError:
        return "Error: the working directory is deleted; change to one that exists", USAGE
    if os.environ.get("REFLECT_DEBUG"):
        traceback.print_exception(error)
    return f"error: a fault in reflect-lsp: {error!r}; REFLECT_DEBUG=1 shows where", INCOMPLETE


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_MODULES, *self.commands]

    def invoke(self, ctx: click.Context) -> Any:
        """Gives a fault of ours, or an early Ctrl-C, its own exit code. Python's 1 would mean "findings"."""
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            click.echo("error: cancelled", err=True)
            ctx.exit(INCOMPLETE)
        except Exception as error:
            message, code = _explained(error.exceptions[0] if isinstance(error, ExceptionGroup) else error)
            click.echo(message, err=True)
            ctx.exit(code)
        finally:
            # The process is about to end, so the collection that Python makes then has nothing to gain.
            gc.freeze()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return super().get_command(ctx, cmd_name)
        if cmd_name == "review":
            # It lets them through once no earlier run's report can pass for its own.
            ctx.obj = ctx.with_resource(contextlib.ExitStack())
            ctx.obj.enter_context(_holding_signals())
        with importing():
            module = import_module(f"{__name__}.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="reflect-lsp")
def main() -> None:
    """Review code, in the editor or here. Each finding says how it is known, and each fix is checked."""
    # Windows would otherwise start a `git.exe` that lies in the reviewed folder.
    if sys.platform == "win32":
        os.environ["NODEFAULTCURRENTDIRECTORYINEXEPATH"] = "1"


@main.command()
@click.option("--stdio", is_flag=True, help="The only transport. Accepted because editors pass it.")
@click.option("--clientProcessId", hidden=True)
def serve(**_: object) -> None:
    """Run the language server on standard input and output."""
    with importing():
        from reflect_lsp.server import stdio
    stdio.serve()
