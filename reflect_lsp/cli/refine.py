"""`reflect-lsp refine`."""

import json
import sys
from dataclasses import replace
from typing import Any

import click

from reflect_lsp.api import refine_async
from reflect_lsp.app.request import UsageError
from reflect_lsp.cli.options import (
    INCOMPLETE,
    OneLineError,
    exit_code,
    lines_option,
    run_interruptibly,
    setting_options,
)
from reflect_lsp.cli.terminal import progress_bar, say
from reflect_lsp.fix.versions import Refinement
from reflect_lsp.report.contract import refinement_json, shown_path
from reflect_lsp.report.sentences import account, outcome
from reflect_lsp.report.text import failure_lines
from reflect_lsp.settings.loading import Flags
from reflect_lsp.text.masking import Masker
from reflect_lsp.text.printing import inert

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("file")
@lines_option
@click.option("--goal", metavar="TEXT", help='What the code should become, such as "make this iterative".')
@click.option("--write", is_flag=True, help="Write the result to the file.")
@click.option("--format", "output", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--max-rounds", type=int, metavar="N", help="At most 8.  [default: 3]")
@click.option("--threshold", type=int, metavar="SCORE", help="The score that approval needs.  [default: 85]")
@click.option(
    "--breadth", type=int, metavar="N", help="Search a tree, with N candidates a round.  [default: 1]"
)
@click.option("--log-source", is_flag=True, default=None, help="Keep the goal and the diff in the run log.")
@setting_options
def command(
    file: str, lines: tuple[int, int] | None, goal: str | None, write: bool, output: str, **settings: Any
) -> None:
    """Critique and revise a file, or some of its lines, and show the best version as a diff.

    Exits 0 when approved or with nothing to do, 1 when findings remain, 2 on wrong usage, and 3 when incomplete.
    """
    try:
        with progress_bar("Refining"):
            result = run_interruptibly(
                lambda interrupt: refine_async(
                    file, lines=lines, goal=goal, write=write, settings=Flags(settings), interrupt=interrupt
                )
            )
    except UsageError as error:
        raise OneLineError(inert(str(error))) from None
    result = replace(result, name=shown_path(result.original.snapshot.path))
    for line in failure_lines(result.failures):
        say(line, error=True)
    say(json.dumps(refinement_json(result), indent=2) if output == "json" else _text(result, write))
    failures = tuple(failure for failure in result.failures if failure.kind != "refusal")
    code = exit_code(failures, result.stop_reason not in ("approved", "nothing_to_do"))
    sys.exit(INCOMPLETE if not failures and result.stop_reason in ("timeout", "cancelled") else code)


def _text(result: Refinement, write: bool) -> str:
    hide = Masker(*(side.text for file in result.patch.files for side in (file.before, file.after))).hide
    diff = [
        click.style(inert(line.rstrip("\r")), fg=_DIFF_COLOURS.get(line[:1]))
        for line in hide(result.diff).split("\n")
    ]
    lines = [*account(replace(result, failures=())), *(f"note: {note}" for note in result.notes)]
    ending = (
        " Written."
        if result.written
        else " Nothing is written without --write." * (result.changed and not write)
    )
    return "\n".join(
        [*diff * result.changed, *map(inert, lines), click.style(outcome(result) + ending, bold=True)]
    )
