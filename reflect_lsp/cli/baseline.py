"""`reflect-lsp baseline`."""

import sys
from typing import Any, NoReturn

import click

from reflect_lsp.app import pruning
from reflect_lsp.app.baseline import accept
from reflect_lsp.app.batch import Batch
from reflect_lsp.app.request import Request
from reflect_lsp.cli.options import USAGE, exit_code, run_interruptibly, setting_options
from reflect_lsp.cli.terminal import progress_bar, say
from reflect_lsp.findings import SYNTAX_ERROR, Report
from reflect_lsp.report.contract import shown_path
from reflect_lsp.report.sentences import counted
from reflect_lsp.report.text import failure_lines
from reflect_lsp.settings.loading import Flags
from reflect_lsp.text.printing import inert


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option(
    "--prune", is_flag=True, help="Accept nothing, and drop the entries that match nothing any more."
)
@setting_options
def command(paths: tuple[str, ...], prune: bool, **settings: Any) -> None:
    """Accept today's findings, leads included, so that later reviews show only new ones.

    They are added to .reflect/dismissed.jsonl, which you commit. Exits 2 on wrong usage or settings, and 3
    when the review was incomplete.
    """
    with progress_bar("Reviewing") as bar:
        batch = Batch(
            Request(paths or (".",), show_all=True, show_dismissed=prune, settings=Flags(settings)),
            bar.on_progress,
            bar.on_tokens,
        )
        report = run_interruptibly(batch.run_unless)
    for line in failure_lines(report.failures):
        say(line, error=True)
    if exit_code(report.failures, has_findings=False) == USAGE:
        say("Nothing is accepted until that is corrected.")
        sys.exit(USAGE)
    if prune:
        _prune(batch, report)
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


def _prune(batch: Batch, report: Report) -> NoReturn:
    counts, failures = pruning.prune(batch, report)
    for line in failure_lines(failures):
        say(line, error=True)
    for path, count in counts.items():
        say(f"Dropped {counted(count, 'dismissal')} from {inert(shown_path(path))}.")
    if report.failures:
        say("The review was incomplete, so what it could not check is kept.")
    elif not counts:
        say("Nothing to drop.")
    sys.exit(exit_code((*report.failures, *failures), has_findings=False))
