"""Defines the commands for coding agents: `mcp` and `hook`."""

import json
import os
import sys
from dataclasses import replace
from typing import Any

import click

from reflect_lsp.app.batch import Batch
from reflect_lsp.app.project import Projects
from reflect_lsp.app.request import Request
from reflect_lsp.cli import importing
from reflect_lsp.cli.options import FOLDER, option, setting_options
from reflect_lsp.cli.terminal import echo, run_interruptibly, say
from reflect_lsp.findings import Report, UsageError
from reflect_lsp.mcp import texts
from reflect_lsp.processes import ToolError
from reflect_lsp.report import Summary
from reflect_lsp.settings.loading import Flags
from reflect_lsp.settings.places import absolute, find_repository, holds_home
from reflect_lsp.store.database import cache_key
from reflect_lsp.text import inert

_TELL_THE_USER, _SEND_BACK = 1, 2
_MOST_CHARACTERS = 8000
_ADVICE = "reflect-lsp reviewed your work. Mend what is real, and tell the user of anything that you leave."


@click.command()
@option("--project FOLDER", "What the agent may ask about.  [default: this folder]", type=FOLDER, default=".")
@setting_options
def mcp_command(project: str, **settings: Any) -> None:
    """Serve a coding agent, by the Model Context Protocol on standard input and output.

    The agent gets what these flags and your settings allow, and cannot ask for more.
    """
    root = absolute(project)
    # Some clients start their servers in / or in the home folder.
    if holds_home(root):
        raise UsageError(f"{root} holds your home folder; start the server in a project, or give --project")
    os.chdir(root)
    with importing():
        from reflect_lsp.mcp.server import serve
    run_interruptibly(serve(root, Flags(settings)))


class _Hook(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The usual exit code for a wrong flag would send the agent back for ever."""
        try:
            return super().parse_args(ctx, args)
        except click.ClickException as error:
            raise click.ClickException(error.format_message()) from None
        except UsageError as error:
            raise click.ClickException(inert(str(error))) from None


@click.command(cls=_Hook)
@option("--diff REF", "Review the work since REF.", default="HEAD", show_default=True)
@setting_options
def hook_command(diff: str, **settings: Any) -> None:
    """Review an agent's work when its turn ends: a Stop hook for Claude Code.

    It reads the event on standard input. It exits 2 to send the agent back, once for each new finding.
    """
    try:
        event = {} if sys.stdin.isatty() else json.loads(sys.stdin.buffer.read().strip() or b"{}")
        is_again = event.get("stop_hook_active") is True
    except (ValueError, AttributeError):
        raise click.ClickException("standard input is not a hook's event, which is a JSON object") from None
    try:
        if folder := os.environ.get("CLAUDE_PROJECT_DIR"):
            os.chdir(folder)
        # The agent may stand in any folder of its repository. A home folder is no checkout.
        elif (top := find_repository(absolute("."))) and not holds_home(top):
            os.chdir(top)
        request = Request(diff=diff, suggest=True, most_fixes=texts.MOST_FIXES, settings=Flags(settings))
        sys.exit(run_interruptibly(_review_turn(request, is_again)))
    except (UsageError, ToolError, OSError) as error:
        say(f"reflect-lsp reviewed nothing: {error}", error=True)
        sys.exit(_TELL_THE_USER)


async def _review_turn(request: Request, is_again: bool) -> int:
    """`is_again` is true when a hook has sent the agent back in this turn already."""
    root = absolute(".")
    async with Projects(request) as projects:
        await projects.open_change([root])
        assert projects.change is not None
        cache, key = projects.project_of(root).cache, cache_key("hook", str(root), request.diff)
        stamps = {str(path): projects.change.head.tree.deep_stamp(path) for path in projects.change.moves}
        last, work = cache.get(key) or {}, cache_key("work", stamps)
        if last.get("work") == work:
            return 0
        batch = Batch(request)
        report = await batch.run() if stamps else Report()
        summary = Summary(report, is_change=True)
        grave = {summary.fingerprint(f): f for f in filter(batch.projects.fails_the_run, report.findings)}
        troubles = grave.keys() | {failure.message for failure in report.failures}
        told = troubles.intersection(last.get("told", ()))
        cache.set(key, {"work": work, "told": sorted(told if is_again else troubles)})
    if not troubles:
        return 0
    if is_again or troubles == told:
        message = f"reflect-lsp: {summary.headline} See `reflect-lsp review --diff {request.diff}`."
        echo(json.dumps({"systemMessage": message}))
        return 0
    new = replace(report, findings=tuple(finding for name, finding in grave.items() if name not in told))
    lines = [_ADVICE, summary.headline, *texts.remarks(replace(new, notes=())), *texts.findings(new)]
    echo(texts.within(lines, _MOST_CHARACTERS), error=True)
    return _SEND_BACK
