"""`reflect-lsp review`."""

import asyncio
import json
import sys
from typing import Any

import click

from reflect_lsp.batch import Batch, Request, UsageError
from reflect_lsp.cli.formats import text
from reflect_lsp.cli.options import (
    OneLineError,
    exit_code,
    lines_option,
    run_interruptibly,
    setting_options,
)
from reflect_lsp.cli.terminal import progress_bar, say
from reflect_lsp.findings import SEVERITIES, Failure, Finding, Report
from reflect_lsp.revise.interrupting import unless
from reflect_lsp.revise.serialising import report_json
from reflect_lsp.revise.summaries import counted


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@lines_option
@click.option("--goal", metavar="TEXT", help="What the change is meant to do, for the model.")
@click.option("--all", "show_all", is_flag=True, help="Show leads in unchanged code too.")
@click.option("--suggest", is_flag=True, help="Attach a verified fix to each finding that has one.")
@click.option("--fix", is_flag=True, help="Write verified fixes, except those for unverified findings.")
@click.option("--format", "output", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option(
    "--fail-on",
    type=click.Choice([*SEVERITIES, "never"]),
    help="Exit 1 from this severity.  [default: major]",
)
@click.option(
    "--fail-unverified", is_flag=True, help="Let findings that only a model vouches for fail the run."
)
@setting_options
def command(
    paths: tuple[str, ...],
    lines: tuple[int, int] | None,
    goal: str | None,
    show_all: bool,
    suggest: bool,
    fix: bool,
    output: str,
    fail_unverified: bool,
    **settings: Any,
) -> None:
    """Review files and folders; by default, this folder.

    Exits 0 when clean, 1 with findings, 2 on wrong usage or settings, and 3 when incomplete.
    """
    if suggest and fix:
        raise OneLineError("give --suggest or --fix, not both; --fix suggests what it does not write")
    request = Request(paths or (".",), None, lines, goal, show_all, suggest, fix, settings)
    with progress_bar("Reviewing") as on_progress:
        batch = Batch(request, on_progress)
        report = run_interruptibly(lambda interrupt: _run(batch, interrupt))
    failing = [finding for finding in report.findings if _is_grave(finding, batch)]
    excused = [] if fail_unverified else [finding for finding in failing if finding.grounding == "unverified"]
    for line in text.failure_lines(report.failures):
        say(line, error=True)
    say(json.dumps(report_json(report), indent=2) if output == "json" else text.render(report))
    if excused and output == "text":
        say(
            f"{counted(len(excused), 'unverified finding')} left out of the exit code; --fail-unverified counts them."
        )
    sys.exit(exit_code(report.failures, len(failing) > len(excused)))


async def _run(batch: Batch, interrupt: asyncio.Event) -> Report:
    try:
        report = await unless(interrupt, batch.run())
    except UsageError as error:
        raise OneLineError(str(error)) from None
    return report or Report.merged([batch.report, Report(failures=(Failure(None, "review", "cancelled"),))])


def _is_grave(finding: Finding, batch: Batch) -> bool:
    assert finding.path is not None
    level = batch.project_of(finding.path.parent).settings.fail_on
    return level != "never" and finding.at_least(level)
