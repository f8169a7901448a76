"""Defines `reflect-lsp refine`."""

import json
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import click

from reflect_lsp.api import refine_async
from reflect_lsp.cli import INCOMPLETE
from reflect_lsp.cli.options import format_option, lines_option, option, setting_options
from reflect_lsp.cli.terminal import echo, exit_code, progress_bar, run_interruptibly, say, say_failures
from reflect_lsp.report import account, outcome, shown_path
from reflect_lsp.report.contract import refinement_json
from reflect_lsp.settings.loading import Flags
from reflect_lsp.text import Masker, inert

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("file")
@lines_option
@option("--goal TEXT", 'What the code should become, such as "make this iterative".')
@option("--write", "Write the result to the file.")
@format_option
@option("--max-rounds N", "At most 8.  [default: 3]", type=int)
@option("--threshold SCORE", "The score that approval needs.  [default: 85]", type=int)
@option("--breadth N", "Search a tree, with N candidates a round.  [default: 1]", type=int)
@option("--log-source", "Keep the goal and the diff in the run log.", default=None)
@setting_options
def refine_command(
    file: str, lines: tuple[int, int] | None, goal: str | None, write: bool, printed: str, **settings: Any
) -> None:
    """Critique and revise a file, or some of its lines, and show the best version as a diff.

    Exits 0 when approved or with nothing to do, 1 when findings remain, 2 on wrong usage, and 3 when incomplete.
    """
    refine = partial(refine_async, file, lines=lines, goal=goal, write=write, settings=Flags(settings))
    with progress_bar("Refining"):
        result = run_interruptibly(lambda interrupt: refine(interrupt=interrupt))
    result = replace(result, name=shown_path(result.original.snapshot.path))
    say_failures(result.failures)
    if printed == "json":
        echo(json.dumps(refinement_json(result), indent=2))
    else:
        hide = Masker(*(side.text for file in result.patch.files for side in (file.before, file.after))).hide
        for line in hide(result.diff).split("\n") if result.changed else ():
            echo(click.style(inert(line.rstrip("\r")), fg=_DIFF_COLOURS.get(line[:1])))
        say(*account(replace(result, failures=())), *(f"note: {note}" for note in result.notes))
        advice = " Nothing is written without --write." if result.changed and not write else ""
        echo(click.style(outcome(result) + (" Written." if result.written else advice), bold=True))
    failures = [failure for failure in result.failures if failure.kind != "refusal"]
    code = exit_code(failures, result.stop_reason not in ("approved", "nothing_to_do"))
    sys.exit(INCOMPLETE if not failures and result.stop_reason in ("timeout", "cancelled") else code)
