"""Defines `review`, with the further reports that it writes to files, and `refine`."""

import asyncio
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import click

from reflect_lsp.app.batch import Batch
from reflect_lsp.app.languages import is_source
from reflect_lsp.app.request import HERE, Request, Shard
from reflect_lsp.cli import INCOMPLETE
from reflect_lsp.cli.options import format_option, lines_option, option, setting_options
from reflect_lsp.cli.terminal import echo, exit_code, progress_bar, run_interruptibly, say, say_failures
from reflect_lsp.findings import SEVERITIES, Estimate, Failure, Report, UsageError
from reflect_lsp.model.agents import offer
from reflect_lsp.report import NAMES, Summary, account, counted, outcome, render, shown_path
from reflect_lsp.report.contract import refinement_json, report_json
from reflect_lsp.report.escaping import as_json, for_logs
from reflect_lsp.report.text import failure_lines
from reflect_lsp.settings.files import text_of_file
from reflect_lsp.settings.loading import Flags
from reflect_lsp.settings.places import absolute
from reflect_lsp.store import dismissals
from reflect_lsp.store.writing import WriteError, replace_file
from reflect_lsp.text import Masker, did_you_mean, inert
from reflect_lsp.text.snapshot import MAX_BYTES, MAX_FILE_BYTES

_STDIN = "-"
_LEVELS = click.Choice([*SEVERITIES, "never"])
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@lines_option
@option("--diff REF", "Only what was brought in since the merge base with REF.")
@option("--staged", "Only what the index brings in, and as the index has it.")
@option("--settings-from-base", "Take settings, critics, dismissals and ignore comments from the base.")
@option("--allow-new-ignores", "With that, honour the change's ignore comments.")
@option("--stdin-filename PATH", "Review standard input as this file.")
@option("--force-exclude", "Skip excluded files even when they are named.")
@option("--shard I/N", "Only part I of N of the files, counted from 1.")
@option("--goal TEXT", "What the change is meant to do, for the model.")
@option("--all", "Show leads in unchanged code too.", "show_all")
@option("--suggest", "Attach a verified fix to each finding that has one.")
@option("--fix", "Write verified fixes, except those for unverified findings.")
@option("--keep-proof", "With --run, add each reproduced finding's witness to the tests.")
@option("--dry-run", "Estimate requests and tokens, and send nothing.")
@click.option("--format", "printed", type=click.Choice(NAMES), default="text", show_default=True)
@option("--output FORMAT=FILE", "Also write a report; may be repeated.", multiple=True)
@click.option("--fail-on", type=_LEVELS, help="Exit 1 from this severity.  [default: major]")
@option("--fail-unverified", "Let findings that only a model vouches for fail the run.")
@setting_options
def review_command(printed: str, output: Sequence[str], fail_unverified: bool, **options: Any) -> None:
    """Review files and folders; by default, this folder. The path - is standard input.

    Exits 0 when clean, 1 with findings, 2 on wrong usage or settings, and 3 when incomplete.
    """
    if options["dry_run"] and (output or printed not in ("text", "json")):
        raise UsageError("a dry run prints text or json, and writes no report: it would look clean")
    outputs = _outputs(output, options["paths"])
    # However this run ends, a later step must not upload an earlier run's report.
    earlier = {path: name for path, name in outputs.items() if os.path.exists(path) and not _is_stream(path)}
    _write(earlier, Summary(Report(failures=(Failure(None, "review", "it did not finish"),))))
    click.get_current_context().obj.close()
    try:
        request = _request(**options)
        batch, report = run_batch(request)
    except UsageError as error:
        _write(outputs, Summary(Report(failures=(Failure(None, "review", str(error), "usage"),))))
        raise
    if not any(project.settings.model for project in batch.projects.opened.values()) and (how := offer()):
        report = replace(report, notes=(*report.notes, f"No model reviewed this. {how}"))
    failing = list(filter(batch.projects.fails_the_run, report.findings))
    excused = 0 if fail_unverified else sum(finding.grounding == "unverified" for finding in failing)
    summary = Summary(report, excused, request.shard, request.is_change, len(failing))
    if unwritten := _write(outputs, summary):
        summary = replace(summary, report=replace(report, failures=(*report.failures, *unwritten)))
    say_failures(summary.report.failures)
    echo(_dry_run(printed, report, report.estimate) if report.estimate else render(printed, summary))
    sys.exit(exit_code(summary.report.failures, summary.is_failing))


def run_batch(request: Request) -> tuple[Batch, Report]:
    """Shows progress meanwhile. After Ctrl-C, the report holds what was found so far."""
    with progress_bar("Reviewing") as listeners:
        batch = Batch(request, listeners)
        try:
            return batch, run_interruptibly(batch.run())
        except KeyboardInterrupt:
            return batch, batch.stopped("cancelled")


def _request(paths: Sequence[str], stdin_filename: str | None, shard: str | None, **options: Any) -> Request:
    """The options that are no part of a request are settings."""
    asked = {field.name: options.pop(field.name) for field in fields(Request) if field.name in options}
    if asked["suggest"] and asked["fix"]:
        raise UsageError("give --suggest or --fix, not both; --fix suggests what it does not write")
    if shard is not None:
        if not (found := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", shard)):
            raise UsageError(f"--shard takes a part and a total, such as 1/4, not {shard!r}")
        asked["shard"] = Shard(int(found[1]), int(found[2]))
    if stdin_filename or _STDIN in paths:
        if set(paths) - {_STDIN}:
            raise UsageError("standard input is reviewed by itself; name it with --stdin-filename")
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("nothing is piped to standard input; pipe the code in, or name its file")
        paths = [stdin_filename or "stdin.py"]
        # Enough to be over the limit in any encoding, without reading an endless stream.
        most = MAX_FILE_BYTES + 1 if paths[0].lower().endswith(".ipynb") else 4 * MAX_BYTES
        asked["text"] = sys.stdin.buffer.read(most)
    return Request(paths or HERE, settings=Flags(options), **asked)


def _dry_run(printed: str, run: Report, estimate: Estimate) -> str:
    if printed == "json":
        status = "incomplete" if run.failures else "dry-run"
        return as_json(report_json(run) | {"status": status, "estimate": asdict(estimate)})
    tokens = f"about {estimate.prompt_tokens:,} prompt tokens and at most {estimate.most_completion_tokens:,} in reply"
    lines = [
        f"Dry run over {counted(run.files, 'file')}: nothing was sent, and nothing is reviewed.",
        f"{counted(estimate.units, 'unit')} to review, {estimate.units_cached:,} cached.",
        f"{counted(estimate.requests, 'request')}, with {tokens}.",
    ]
    if estimate.most_cost:
        lines.append(f"Cost {estimate.prompt_cost:.4f} to {estimate.most_cost:.4f}.")
    lines.append("Look-ups, second opinions and fixes come on top, for what is found.")
    return for_logs("\n".join([*lines, *(f"note: {inert(note)}" for note in run.notes)]))


def _outputs(values: Sequence[str], reviewed: Sequence[str]) -> dict[Path, str]:
    """Gives the format for each file. They are checked before the review, so that a slip costs no tokens."""
    outputs: dict[Path, str] = {}
    for value in values:
        name, _, file = (part.strip() for part in value.partition("="))
        if not file or file == "-":
            raise UsageError(f"--output takes FORMAT=FILE, such as sarif=reflect.sarif, not {value!r}")
        if name not in NAMES:
            raise UsageError(f"--output knows {', '.join(NAMES)}, not `{name}`{did_you_mean(name, NAMES)}")
        path = Path(os.path.abspath(os.path.expanduser(file)))
        if problem := "it is named twice" if path in outputs else _why_unwritable(path, reviewed):
            raise UsageError(f"--output cannot write {file}: {problem}")
        outputs[path] = name
    return outputs


def _why_unwritable(path: Path, reviewed: Sequence[str]) -> str | None:
    nearest = next(parent for parent in path.parents or [path] if os.path.exists(parent))
    if os.path.isdir(path):
        return "it is a folder"
    is_script = not os.path.islink(path) and text_of_file(path).startswith("#!")
    if is_source(path) or is_script or absolute(path) in map(absolute, reviewed):
        return "it is source code, and a report would replace it"
    if path.suffix.lower() == ".toml" or absolute(path).match(str(dismissals.FILE)):
        return "it holds settings, and a report would replace it"
    if not os.path.exists(path) and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return f"{nearest} is not a folder that can be written"
    return None


def _is_stream(path: Path) -> bool:
    """A pipe or a device cannot be replaced, and /dev/stderr may stand for a file that holds a log."""
    return path.is_relative_to("/dev") or (path.exists() and not path.is_file())


def _write(outputs: Mapping[Path, str], summary: Summary) -> list[Failure]:
    failures = []
    for path, name in outputs.items():
        # On a terminal, these lines of the text format go to standard error.
        errors = failure_lines(summary.report.failures) if name == "text" else []
        raw = click.unstyle("\n".join([*errors, render(name, summary), ""])).encode(errors="backslashreplace")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if _is_stream(path):
                with path.open("ab") as stream:
                    stream.write(raw)
            else:
                # A checkout can put a link where the report goes, to have another file overwritten.
                if path.is_symlink():
                    path.unlink()
                replace_file(path, raw)
        except OSError as error:
            failures.append(Failure(path, "writer", f"cannot be written: {error.strerror}"))
        except WriteError as error:
            failures.append(error.failure)
    return failures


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
    from reflect_lsp.api import refine_async

    interrupt, flags = asyncio.Event(), Flags(settings)
    refining = refine_async(file, lines=lines, goal=goal, write=write, settings=flags, interrupt=interrupt)
    with progress_bar("Refining"):
        result = run_interruptibly(refining, interrupt)
    result = replace(result, name=shown_path(result.original.snapshot.path))
    say_failures(result.failures)
    if printed == "json":
        echo(as_json(refinement_json(result)))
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
