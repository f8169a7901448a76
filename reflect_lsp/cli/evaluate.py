"""Defines `reflect-lsp eval`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from reflect_lsp.app.request import UsageError
from reflect_lsp.cli import CLEAN, INCOMPLETE
from reflect_lsp.cli.options import format_option, option, setting_options
from reflect_lsp.cli.terminal import echo, progress_bar, run_interruptibly, say
from reflect_lsp.processes import unless
from reflect_lsp.settings.loading import load_settings
from reflect_lsp.settings.places import absolute, cache_folder

if TYPE_CHECKING:
    from reflect_lsp.evaluation.campaign import C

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
    from reflect_lsp.evaluation.cases import load_commits, load_programs
    from reflect_lsp.evaluation.commits import CommitCampaign
    from reflect_lsp.evaluation.programs import ProgramCampaign

    if clones and arms:
        raise UsageError("--arm is for programs; with --clones, --run and the model decide what is measured")
    if requests and not clones:
        raise UsageError("--requests needs a manifest of commits, and --clones")
    if requests and (flags["model"] or flags["base_url"]):
        raise UsageError("--requests takes the place of --model and --base-url; give one or the other")
    # The cases are reviewed in folders of their own, from which a relative path leads nowhere.
    if flags["python"] and Path(flags["python"]).exists():
        flags["python"] = str(Path(flags["python"]).absolute())
    loaded = load_settings(cache_folder() / "eval", flags)
    if loaded.problems:
        raise UsageError("; ".join(problem.message for problem in loaded.problems))
    campaign: CommitCampaign | ProgramCampaign
    if clones:
        commits = _chosen(load_commits(data), ids)[:limit]
        campaign = CommitCampaign(commits, clones, requests and requests.absolute(), flags, loaded.settings)
    else:
        campaign = ProgramCampaign(_chosen(load_programs(data), ids)[:limit], arms, flags, loaded.settings)
    with progress_bar("Measuring") as bar:
        run_interruptibly(lambda interrupt: unless(interrupt, campaign.run(bar.on_progress)))
    say(*campaign.failures(), error=True)
    if printed == "json":
        echo(json.dumps(campaign.json(), indent=2))
    else:
        say(*campaign.lines())
    sys.exit(CLEAN if campaign.is_complete else INCOMPLETE)


def _chosen(cases: list["C"], ids: Sequence[str]) -> list["C"]:
    if unknown := set(ids) - {case.id for case in cases}:
        raise UsageError(f"there is no case {min(unknown)}; the first is {cases[0].id}")
    return [case for case in cases if case.id in ids or not ids]
