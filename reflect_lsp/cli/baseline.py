"""`reflect-lsp baseline`."""

import sys
from typing import Any

import click

from reflect_lsp.app.baseline import accept
from reflect_lsp.app.batch import Batch
from reflect_lsp.app.request import Request
from reflect_lsp.cli.options import USAGE, exit_code, run_interruptibly, setting_options
from reflect_lsp.cli.terminal import progress_bar, say
from reflect_lsp.findings import SYNTAX_ERROR
from reflect_lsp.report.contract import shown_path
from reflect_lsp.report.sentences import counted
from reflect_lsp.report.text import failure_lines
from reflect_lsp.text.printing import inert


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@setting_options
def command(paths: tuple[str, ...], **settings: Any) -> None:
    """Accept today's findings, leads included, so that later reviews show only new ones.

    They are added to .reflect/dismissed.jsonl, which you commit. Exits 2 on wrong usage or settings, and 3
    when the review was incomplete.
    """
    with progress_bar("Reviewing") as on_progress:
        batch = Batch(Request(paths or (".",), show_all=True, settings=settings), on_progress)
        report = run_interruptibly(batch.run_unless)
    for line in failure_lines(report.failures):
        say(line, error=True)
    if exit_code(report.failures, has_findings=False) == USAGE:
        say("Nothing is accepted until that is corrected.")
        sys.exit(USAGE)
    accepted = accept(batch, report)
    for line in failure_lines(accepted.failures):
        say(line, error=True)
    broken = [shown_path(finding.path) for finding in report.findings if finding.rule == SYNTAX_ERROR]
    for note in (*report.notes, *(f"{name} does not parse, so little of it is checked" for name in broken)):
        say(f"note: {inert(note)}")
    for path, count in accepted.counts.items():
        say(f"Accepted {counted(count, 'finding')} into {inert(shown_path(path))}.")
    if report.failures:
        say("The review was incomplete, so the baseline is too. Run this again to add the rest.")
    elif not report.findings:
        say(f"Nothing to accept in {counted(report.files, 'file')}.")
    sys.exit(exit_code((*report.failures, *accepted.failures), has_findings=False))
