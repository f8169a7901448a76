"""`reflect-lsp hook`."""

import asyncio
import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from reflect_lsp.app.batch import Batch
from reflect_lsp.app.projects import Projects
from reflect_lsp.app.request import Request, UsageError
from reflect_lsp.cli.options import run_interruptibly, setting_options
from reflect_lsp.cli.terminal import say
from reflect_lsp.findings import Finding, Report
from reflect_lsp.mcp import texts
from reflect_lsp.mcp.fitting import WorstFixedBatch
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.change import Change
from reflect_lsp.report.summary import Summary
from reflect_lsp.settings.loading import Flags
from reflect_lsp.settings.places import absolute
from reflect_lsp.store.cache import cache_key
from reflect_lsp.text.printing import inert

_TELL_THE_USER, _SEND_BACK = 1, 2
_MOST_CHARACTERS = 8000
_ADVICE = "reflect-lsp reviewed your work. Mend what is real, and tell the user of anything that you leave."


class _Hook(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The usual exit code for a wrong flag would send the agent back for ever."""
        try:
            return super().parse_args(ctx, args)
        except click.ClickException as error:
            raise click.ClickException(error.format_message()) from None


@click.command(cls=_Hook)
@click.option("--diff", metavar="REF", default="HEAD", show_default=True, help="Review the work since REF.")
@setting_options
def command(diff: str, **settings: Any) -> None:
    """Review an agent's work when its turn ends: a Stop hook for Claude Code.

    It reads the event on standard input. It exits 2 to send the agent back, once for each new finding.
    """
    try:
        event = {} if sys.stdin.isatty() else json.loads(sys.stdin.buffer.read().strip() or b"{}")
        is_again = event.get("stop_hook_active") is True
    except (ValueError, AttributeError):
        raise click.ClickException("standard input is not a hook's event, which is a JSON object") from None
    try:
        os.chdir(os.environ.get("CLAUDE_PROJECT_DIR") or ".")
        request = Request(diff=diff, suggest=True, settings=Flags(settings))
        sys.exit(run_interruptibly(lambda interrupt: _review_turn(request, is_again, interrupt)))
    except (UsageError, ToolError, OSError) as error:
        say(inert(f"reflect-lsp reviewed nothing: {error}"), error=True)
        sys.exit(_TELL_THE_USER)


async def _review_turn(request: Request, is_again: bool, interrupt: asyncio.Event) -> int:
    """`is_again` is true when a hook has sent the agent back in this turn already."""
    projects, root = Projects(request), absolute(".")
    try:
        await projects.open_change([root])
        assert projects.change is not None
        cache, key = projects.project_of(root).cache, cache_key("hook", str(root), request.diff)
        last, work = cache.get(key) or {}, _stamp(projects.change)
        if last.get("work") == work:
            return 0
        batch = WorstFixedBatch(request)
        report = await batch.run_unless(interrupt) if projects.change.moves else Report()
        summary = Summary(report, is_change=True)
        grave = {
            summary.fingerprint(finding): finding for finding in report.findings if _is_grave(finding, batch)
        }
        troubles = grave.keys() | {failure.message for failure in report.failures}
        told = troubles.intersection(last.get("told", ()))
        if not interrupt.is_set():
            cache.set(key, {"work": work, "told": sorted(told if is_again else troubles)})
    finally:
        await projects.close()
    if not troubles:
        return 0
    if is_again or troubles == told:
        say(
            json.dumps(
                {
                    "systemMessage": f"reflect-lsp: {summary.headline} See `reflect-lsp review --diff {request.diff}`."
                }
            )
        )
        return 0
    new = replace(report, findings=tuple(finding for name, finding in grave.items() if name not in told))
    lines = [_ADVICE, summary.headline, *texts.remarks(replace(new, notes=())), *texts.findings(new.findings)]
    say(texts.within(lines, _MOST_CHARACTERS), error=True)
    return _SEND_BACK


def _stamp(change: Change) -> str:
    """It differs once any file differs from the base in another way."""

    def state(path: Path) -> object:
        if not os.path.lexists(path):
            return None
        status = path.lstat()
        return status.st_size, status.st_mtime_ns

    return cache_key("work", [(str(path), state(path)) for path in sorted(change.moves)])


def _is_grave(finding: Finding, batch: Batch) -> bool:
    assert finding.path is not None
    level = batch.project_of(finding.path.parent).settings.fail_on
    return level != "never" and finding.at_least(level)
