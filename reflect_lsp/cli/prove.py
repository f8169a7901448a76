"""`reflect-lsp prove`."""

import sys
from typing import Any

import click

from reflect_lsp.app.interrupting import unless
from reflect_lsp.app.proving import prove
from reflect_lsp.app.request import Request, UsageError
from reflect_lsp.cli.options import INCOMPLETE, OneLineError, exit_code, run_interruptibly, setting_options
from reflect_lsp.cli.terminal import progress_bar, say
from reflect_lsp.processes import ToolError
from reflect_lsp.report import render
from reflect_lsp.report.contract import report_json
from reflect_lsp.report.escaping import as_json
from reflect_lsp.report.summary import Summary
from reflect_lsp.report.text import failure_lines
from reflect_lsp.settings.loading import Flags
from reflect_lsp.text.printing import inert


@click.command()
@click.argument("finding_id", metavar="ID")
@click.option("--diff", metavar="REF", help="The base, in place of that of the review.")
@click.option("--keep-proof", is_flag=True, help="Save the test that reproduces it.")
@click.option("--format", "printed", type=click.Choice(["text", "json"]), default="text", show_default=True)
@setting_options
def command(finding_id: str, diff: str | None, keep_proof: bool, printed: str, **settings: Any) -> None:
    """Have the model write a test for one of its findings, and run it before and after the change.

    It needs --run. Exits 1 when the finding is reproduced, 0 when it is refuted, and 3 when it stays unverified.
    """
    try:
        request = Request(diff=diff, keep_proof=keep_proof, settings=Flags(settings))
        with progress_bar("Proving"):
            check = run_interruptibly(
                lambda interrupt: unless(interrupt, prove(request, finding_id.strip().lower()))
            )
    except (UsageError, ToolError) as error:
        raise OneLineError(inert(str(error))) from None
    if check is None:
        raise KeyboardInterrupt
    report, (ruling,) = check.report, check.rulings
    if ruling.verdict in ("unanchored", "silenced"):
        reason = "its code has changed, so review again" if ruling.verdict == "unanchored" else ruling.reason
        raise OneLineError(inert(f"{finding_id} no longer stands: {reason}"))
    for line in failure_lines(report.failures):
        say(line, error=True)
    if printed == "json":
        say(as_json(report_json(report) | {"verdict": ruling.verdict, "reason": ruling.reason}))
    else:
        say(render(printed, Summary(report)) if report.findings else inert(f"Refuted: {ruling.reason}"))
    is_open = ruling.verdict == "unverified" and not report.failures
    sys.exit(INCOMPLETE if is_open else exit_code(report.failures, ruling.verdict == "reproduced"))
