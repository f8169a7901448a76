"""Defines `reflect-lsp eval`."""

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from reflect_lsp.cli import CLEAN, INCOMPLETE
from reflect_lsp.cli.options import format_option, option, setting_options
from reflect_lsp.cli.terminal import echo, progress_bar, run_interruptibly, say
from reflect_lsp.findings import UsageError
from reflect_lsp.settings.places import absolute

_ARMS = click.Choice(["tools", "run", "model", "full"])


@click.command()
@click.argument("data", type=Path)
@click.option("--arm", "arms", multiple=True, type=_ARMS, help="Only this configuration; may be repeated.")
@option("--clones FOLDER", "DATA lists commits, and this folder holds their repositories.", type=absolute)
@option("--requests FOLDER", "With --clones, exchange the model's requests and replies here.", type=Path)
@option("--case ID", "Only this case; may be repeated.", "ids", multiple=True)
@option("--limit N", "Only the first N cases.", type=click.IntRange(min=1))
@format_option
@setting_options
def eval_command(
    data: Path,
    arms: Sequence[str],
    clones: Path | None,
    requests: Path | None,
    ids: Sequence[str],
    limit: int | None,
    printed: str,
    **flags: Any,
) -> None:
    """Measure the reviewer, and a model, on programs or commits with known bugs.

    DATA is a HumanEvalFix file, a folder whose subfolders each hold a buggy.py and a fixed.py, or with
    --clones a manifest of commits. Caps hold for each program or commit. Exits 3 when a case is incomplete;
    run it again to resume.
    """
    from reflect_lsp.evaluation.campaign import chosen, load_commits, load_programs
    from reflect_lsp.evaluation.commits import CommitCampaign
    from reflect_lsp.evaluation.programs import ProgramCampaign

    if clones and arms:
        raise UsageError("--arm is for programs; with --clones, --run and the model decide what is measured")
    if requests and not clones:
        raise UsageError("--requests needs a manifest of commits, and --clones")
    if requests and (flags["model"] or flags["base_url"]):
        raise UsageError("--requests takes the place of --model and --base-url; give one or the other")
    campaign: CommitCampaign | ProgramCampaign
    if clones:
        commits = chosen(load_commits(data), ids, limit)
        campaign = CommitCampaign(commits, clones, requests and requests.absolute(), flags)
    else:
        campaign = ProgramCampaign(chosen(load_programs(data), ids, limit), arms, flags)
    with progress_bar("Measuring") as listeners, suppress(KeyboardInterrupt):
        run_interruptibly(campaign.run(listeners.on_progress))
    say(*campaign.failures(), error=True)
    if printed == "json":
        echo(json.dumps(campaign.json(), indent=2))
    else:
        say(*campaign.lines())
    sys.exit(CLEAN if campaign.is_complete else INCOMPLETE)
