"""`reflect-lsp review`."""

import re
import sys
from dataclasses import replace
from typing import Any

import click

from reflect_lsp.app.batch import Batch
from reflect_lsp.app.request import Request, Shard, UsageError
from reflect_lsp.cli.options import OneLineError, exit_code, lines_option, run_interruptibly, setting_options
from reflect_lsp.cli.outputs import Output, read_outputs, write_outputs
from reflect_lsp.cli.terminal import progress_bar, say
from reflect_lsp.findings import SEVERITIES, Failure, Finding, Report
from reflect_lsp.model.agent_programs import offer
from reflect_lsp.report import NAMES, render
from reflect_lsp.report.summary import Summary
from reflect_lsp.report.text import failure_lines
from reflect_lsp.settings.loading import Flags
from reflect_lsp.text.cells import MAX_FILE_BYTES
from reflect_lsp.text.limits import MAX_BYTES
from reflect_lsp.text.printing import inert

_STDIN = "-"
_REQUEST = (
    *("lines", "goal", "show_all", "suggest", "fix", "diff", "staged"),
    *("settings_from_base", "allow_new_ignores", "force_exclude", "dry_run", "keep_proof"),
)


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@lines_option
@click.option("--diff", metavar="REF", help="Only what was brought in since the merge base with REF.")
@click.option("--staged", is_flag=True, help="Only what the index brings in, and as the index has it.")
@click.option(
    "--settings-from-base",
    is_flag=True,
    help="Take settings, critics, dismissals and ignore comments from the base, not from the change.",
)
@click.option("--allow-new-ignores", is_flag=True, help="With that, honour the change's ignore comments.")
@click.option("--stdin-filename", metavar="PATH", help="Review standard input as this file.")
@click.option("--force-exclude", is_flag=True, help="Skip excluded files even when they are named.")
@click.option("--shard", metavar="I/N", help="Only part I of N of the files, counted from 1.")
@click.option("--goal", metavar="TEXT", help="What the change is meant to do, for the model.")
@click.option("--all", "show_all", is_flag=True, help="Show leads in unchanged code too.")
@click.option("--suggest", is_flag=True, help="Attach a verified fix to each finding that has one.")
@click.option("--fix", is_flag=True, help="Write verified fixes, except those for unverified findings.")
@click.option(
    "--keep-proof", is_flag=True, help="With --run, add each reproduced finding's witness to the tests."
)
@click.option("--dry-run", is_flag=True, help="Estimate requests and tokens, and send nothing.")
@click.option("--format", "printed", type=click.Choice(NAMES), default="text", show_default=True)
@click.option("--output", multiple=True, metavar="FORMAT=FILE", help="Also write a report; may be repeated.")
@click.option(
    "--fail-on",
    type=click.Choice([*SEVERITIES, "never"]),
    help="Exit 1 from this severity.  [default: major]",
)
@click.option(
    "--fail-unverified", is_flag=True, help="Let findings that only a model vouches for fail the run."
)
@setting_options
def command(printed: str, output: tuple[str, ...], fail_unverified: bool, **options: Any) -> None:
    """Review files and folders; by default, this folder. The path - is standard input.

    Exits 0 when clean, 1 with findings, 2 on wrong usage or settings, and 3 when incomplete.
    """
    outputs: list[Output] = []
    try:
        if options["dry_run"] and (output or printed not in ("text", "json")):
            raise UsageError("a dry run prints text or json, and writes no report: it would look clean")
        outputs = read_outputs(output, options["paths"])
        request = _request(**options)
        with progress_bar("Reviewing") as bar:
            batch = Batch(request, bar.on_progress, bar.on_tokens, bar.on_step, bar.on_update)
            report = run_interruptibly(batch.run_unless)
    except UsageError as error:
        # A later step would otherwise upload an earlier run's report.
        write_outputs(outputs, Summary(Report(failures=(Failure(None, "review", str(error), "usage"),))))
        raise OneLineError(inert(str(error))) from None
    if not any(project.settings.model for project in batch.projects.opened.values()) and (how := offer()):
        report = replace(report, notes=(*report.notes, f"No model reviewed this. {how}"))
    failing = [finding for finding in report.findings if _is_grave(finding, batch)]
    excused = 0 if fail_unverified else sum(finding.grounding == "unverified" for finding in failing)
    shard = (request.shard.index, request.shard.count) if request.shard else None
    summary = Summary(report, excused, shard, request.is_change, len(failing))
    if unwritten := write_outputs(outputs, summary):
        summary = replace(summary, report=Report.merged([report, Report(failures=unwritten)]))
    for line in failure_lines(summary.report.failures):
        say(line, error=True)
    say(_estimate(printed, report) if request.dry_run else render(printed, summary))
    sys.exit(exit_code(summary.report.failures, summary.is_failing))


def _request(
    paths: tuple[str, ...], stdin_filename: str | None, shard: str | None, **options: Any
) -> Request:
    """Raises UsageError. The options that are no part of a request are settings."""
    asked = {name: options.pop(name) for name in _REQUEST}
    if asked["suggest"] and asked["fix"]:
        raise UsageError("give --suggest or --fix, not both; --fix suggests what it does not write")
    text = None
    if stdin_filename or _STDIN in paths:
        if set(paths) - {_STDIN}:
            raise UsageError("standard input is reviewed by itself; name it with --stdin-filename")
        paths, text = (stdin_filename or "stdin.py",), _standard_input(stdin_filename or "")
    return Request(paths or (".",), text, settings=Flags(options), shard=_shard(shard), **asked)


def _standard_input(name: str) -> bytes:
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("nothing is piped to standard input; pipe the code in, or name its file")
    # Enough to be over the limit in any encoding, without reading an endless stream.
    return sys.stdin.buffer.read(MAX_FILE_BYTES + 1 if name.lower().endswith(".ipynb") else 4 * MAX_BYTES)


def _shard(value: str | None) -> Shard | None:
    if value is None:
        return None
    if found := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", value):
        return Shard(int(found[1]), int(found[2]))
    raise UsageError(f"--shard takes a part and a total, such as 1/4, not {value!r}")


def _estimate(printed: str, report: Report) -> str:
    from reflect_lsp.app.estimating import DryRun
    from reflect_lsp.cli import dry_run

    assert isinstance(report, DryRun)
    return dry_run.render(printed, report)


def _is_grave(finding: Finding, batch: Batch) -> bool:
    assert finding.path is not None
    level = batch.project_of(finding.path.parent).settings.fail_on
    return level != "never" and finding.at_least(level)
