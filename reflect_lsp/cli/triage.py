"""Defines the commands that settle findings: `prove`, `dismiss` and `baseline`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from reflect_lsp.app import baseline
from reflect_lsp.app.batch import Batch
from reflect_lsp.app.project import Project
from reflect_lsp.app.request import Request
from reflect_lsp.cli import INCOMPLETE, USAGE
from reflect_lsp.cli.options import format_option, option, setting_options
from reflect_lsp.cli.review import run_batch
from reflect_lsp.cli.terminal import echo, exit_code, progress_bar, run_interruptibly, say, say_failures
from reflect_lsp.critique.dismissals import Shown, dismiss, is_outgrown, recall, undo
from reflect_lsp.findings import SYNTAX_ERROR, UsageError
from reflect_lsp.processes import ToolError
from reflect_lsp.report import Summary, counted, render, shown_path
from reflect_lsp.report.contract import report_json
from reflect_lsp.report.escaping import as_json
from reflect_lsp.settings import NAMES
from reflect_lsp.settings.loading import Flags
from reflect_lsp.settings.places import absolute, find_root
from reflect_lsp.store.dismissals import FILE, update_dismissals
from reflect_lsp.store.writing import WriteError


@click.command()
@click.argument("finding_id", metavar="ID")
@option("--diff REF", "The base, in place of that of the review.")
@option("--keep-proof", "Save the test that reproduces it.")
@format_option
@setting_options
def prove_command(finding_id: str, diff: str | None, keep_proof: bool, printed: str, **settings: Any) -> None:
    """Have the model write a test for one of its findings, and run it before and after the change.

    It needs --run. Exits 1 when the finding is reproduced, 0 when it is refuted, and 3 when it stays unverified.
    """
    from reflect_lsp.app.checks import prove

    request = Request(diff=diff, keep_proof=keep_proof, settings=Flags(settings))
    try:
        with progress_bar("Proving"):
            check = run_interruptibly(prove(request, finding_id.strip().lower()))
    except ToolError as error:
        raise UsageError(str(error)) from None
    report, (ruling,) = check.report, check.rulings
    if ruling.verdict in ("unanchored", "silenced"):
        reason = "its code has changed, so review again" if ruling.verdict == "unanchored" else ruling.reason
        raise UsageError(f"{finding_id} no longer stands: {reason}")
    say_failures(report.failures)
    if printed == "json":
        echo(as_json(report_json(report) | {"verdict": ruling.verdict, "reason": ruling.reason}))
    elif report.findings:
        echo(render(printed, Summary(report)))
    else:
        say(f"Refuted: {ruling.reason}")
    is_open = ruling.verdict == "unverified" and not report.failures
    sys.exit(INCOMPLETE if is_open else exit_code(report.failures, ruling.verdict == "reproduced"))


@click.command()
@click.argument("ids", nargs=-1, metavar="ID...")
@option("--reason TEXT", "Why it is not a problem. The model learns from these.", default="")
@option("--list", "Show what is dismissed.", "listing")
@option("--undo", "Bring the findings back.", "undoing")
def dismiss_command(ids: Sequence[str], reason: str, listing: bool, undoing: bool) -> None:
    """Hide findings, for everyone and in CI, until the statement under them changes.

    A review prints each finding's ID. Dismissals are kept in .reflect/dismissed.jsonl, which you commit.
    """
    if listing == bool(ids):
        raise UsageError("give the id of a finding, as a review prints it, or --list")
    ids = [id_.strip().lower() for id_ in ids]

    async def run() -> None:
        async with Project(find_root(absolute("."))) as project:
            if listing:
                _list(project)
            else:
                await (_undo(project, ids) if undoing else _dismiss(project, ids, reason))

    try:
        run_interruptibly(run())
    except WriteError as error:
        raise UsageError(f"{FILE} {error}") from None


def _list(project: Project) -> None:
    dismissed = project.dismissed
    say(*(f"{e.id}  {e.path}  {e.symbol}  {e.rule}  {e.reason}".rstrip() for e in dismissed.entries))
    if dismissed.problems:
        raise UsageError(f"{FILE}: {dismissed.problems[0]}")
    if not dismissed.entries:
        say("Nothing is dismissed.")


async def _undo(project: Project, ids: Sequence[str]) -> None:
    context, dismissed = await project.context(), {entry.id: entry for entry in project.dismissed.entries}
    if unknown := [id_ for id_ in ids if id_ not in dismissed]:
        raise UsageError(f"{unknown[0]} is not dismissed in {project.root}; --list shows what is")
    for id_ in ids:
        undo(context, id_)
        say(f"Restored {dismissed[id_].rule} in {dismissed[id_].path}.")


async def _dismiss(project: Project, ids: Sequence[str], reason: str) -> None:
    context = await project.context()
    done = {e.id for e in context.dismissed.entries if e.id in ids and not is_outgrown(context, e)}
    say(*(f"{id_} is dismissed already." for id_ in ids if id_ in done))
    found = {id_: recall(context, id_) for id_ in ids if id_ not in done}
    # A file that is named is reviewed although its language is switched off.
    for languages in dict.fromkeys([project.settings.languages, NAMES]):
        if all(found.values()):
            break
        # A budget of nothing brings the tools' findings and the cached ones.
        settings = {"max_tokens": 0, "languages": list(languages)}
        report = await Batch(Request([project.root], show_all=True, settings=settings)).run()
        for finding in report.findings:
            if finding.path and finding.id in found and not found[finding.id]:
                async with Project(find_root(finding.path.parent, project.root)) as owner:
                    found[finding.id] = Shown.of(await owner.context(), finding)
    if missing := [id_ for id_, shown in found.items() if not shown]:
        raise UsageError(f"no finding has the id {missing[0]}; review again, since an edit changes it")
    for shown in filter(None, found.values()):
        async with Project(Path(shown.root)) as owner:
            dismiss(await owner.context(), shown, reason)
        say(f"Dismissed {shown.entry.rule} in {shown.entry.path}: commit {shown_path(owner.root / FILE)}.")


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@option("--prune", "Accept nothing, and drop the entries that match nothing any more.")
@setting_options
def baseline_command(paths: Sequence[str], prune: bool, **settings: Any) -> None:
    """Accept today's findings, leads included, so that later reviews show only new ones.

    They are added to .reflect/dismissed.jsonl, which you commit. Exits 2 on wrong usage or settings, and 3
    when the review was incomplete.
    """
    request = Request(paths or ["."], show_all=True, show_dismissed=prune, settings=Flags(settings))
    batch, report = run_batch(request)
    say_failures(failures := list(report.failures))
    if exit_code(failures) == USAGE:
        say("Nothing is accepted until that is corrected.")
        sys.exit(USAGE)
    if not prune:
        broken = [shown_path(finding.path) for finding in report.findings if finding.rule == SYNTAX_ERROR]
        say(*(f"note: {note}" for note in report.notes))
        say(*(f"note: {name} does not parse, so little of it is checked" for name in broken))
    changes = (baseline.stale_entries if prune else baseline.new_entries)(batch, report)
    for root, entries in changes.items():
        try:
            if prune:
                update_dismissals(root, remove=[entry.id for entry in entries])
                say(f"Dropped {counted(len(entries), 'dismissal')} from {shown_path(root / FILE)}.")
            else:
                baseline.accept(root, entries)
                say(f"Accepted {counted(len(entries), 'finding')} into {shown_path(root / FILE)}.")
        except WriteError as error:
            say_failures([error.failure])
            failures.append(error.failure)
    if report.failures and prune:
        say("The review was incomplete, so what it could not check is kept.")
    elif report.failures:
        say("The review was incomplete, so the baseline is too. Run this again to add the rest.")
    elif not changes:
        say("Nothing to drop." if prune else f"Nothing to accept in {counted(report.files, 'file')}.")
    sys.exit(exit_code(failures))
