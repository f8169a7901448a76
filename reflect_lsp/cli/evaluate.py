"""`reflect-lsp eval`."""

import json
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from reflect_lsp.cli.options import CLEAN, INCOMPLETE, OneLineError, run_interruptibly, setting_options
from reflect_lsp.cli.terminal import aligned, progress_bar, say
from reflect_lsp.settings import Settings
from reflect_lsp.settings.loading import load_settings
from reflect_lsp.settings.places import cache_folder
from reflect_lsp.text.printing import inert

if TYPE_CHECKING:
    from reflect_lsp.evaluation.arms import Arm
    from reflect_lsp.evaluation.campaign import Campaign
    from reflect_lsp.evaluation.cases import Case

T = TypeVar("T")

_ROWS = {
    "detected": ("Bugs detected", "cases"),
    "reproduced": ("  by a run", "cases"),
    "localized": ("  on a line that the fix changes", "detected"),
    "false_alarms": ("False alarms on fixed programs", "cases"),
    "right_fixes": ("Right fixes", "cases"),
    "wrong_fixes": ("Wrong fixes", "offered"),
    "unjudged_fixes": ("Fixes that could not be judged", "offered"),
    "tokens": ("Tokens", None),
    "incomplete": ("Incomplete cases", "cases"),
}


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "--arm",
    "names",
    multiple=True,
    type=click.Choice(["tools", "run", "model", "full"]),
    help="What to measure; may be repeated.  [default: all that the settings allow]",
)
@click.option(
    "--clones",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="DATA is a manifest of commits, and this folder holds their repositories.",
)
@click.option(
    "--requests",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="With --clones, write the model's requests here and read its replies, in place of an endpoint.",
)
@click.option("--case", "ids", multiple=True, metavar="ID", help="Only this case; may be repeated.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the first N cases.")
@click.option("--format", "output", type=click.Choice(["text", "json"]), default="text", show_default=True)
@setting_options
def command(
    data: Path,
    names: tuple[str, ...],
    clones: Path | None,
    requests: Path | None,
    ids: tuple[str, ...],
    limit: int | None,
    output: str,
    **overrides: Any,
) -> None:
    """Measure the reviewer, and a model, on programs or commits with known bugs.

    DATA is a HumanEvalFix file, a folder whose subfolders each hold a buggy.py and a fixed.py, or with
    --clones a manifest of commits. Caps hold for each program or commit. Exits 3 when a case is incomplete;
    run it again to resume.
    """
    from reflect_lsp.cli.evaluate_commits import measure
    from reflect_lsp.evaluation.cases import CaseError, load_cases
    from reflect_lsp.evaluation.manifest import load_commits

    if clones and names:
        raise OneLineError(
            "--arm is for programs; with --clones, --run and the model decide what is measured"
        )
    if requests and not clones:
        raise OneLineError("--requests needs a manifest of commits, and --clones")
    if requests and (overrides["model"] or overrides["base_url"]):
        raise OneLineError("--requests takes the place of --model and --base-url; give one or the other")
    # The cases are reviewed in folders of their own, from which a relative path leads nowhere.
    if overrides["python"] and Path(overrides["python"]).exists():
        overrides["python"] = str(Path(overrides["python"]).absolute())
    loaded = load_settings(cache_folder() / "eval", overrides)
    if loaded.problems:
        raise OneLineError("; ".join(problem.message for problem in loaded.problems))
    try:
        if clones:
            commits = _chosen([(commit.id, commit) for commit in load_commits(data)], ids)[:limit]
            sys.exit(measure(commits, clones, requests, output, overrides, loaded.settings))
        cases = _chosen([(case.name, case) for case in load_cases(data)], ids)[:limit]
    except CaseError as error:
        raise OneLineError(inert(str(error))) from None
    sys.exit(_measure_programs(cases, names, output, overrides, loaded.settings))


def _chosen(cases: Sequence[tuple[str, T]], ids: Sequence[str]) -> list[T]:
    if unknown := set(ids) - {name for name, _ in cases}:
        raise OneLineError(inert(f"there is no case {min(unknown)}; the first is {cases[0][0]}"))
    return [case for name, case in cases if name in ids or not ids]


def _measure_programs(
    cases: list["Case"], names: tuple[str, ...], output: str, overrides: Mapping[str, Any], settings: Settings
) -> int:
    from reflect_lsp.app.interrupting import unless
    from reflect_lsp.evaluation.campaign import Campaign

    campaign = Campaign(cases, _arms(names, settings, overrides), overrides, settings)
    try:
        with progress_bar("Measuring") as bar:
            run_interruptibly(lambda interrupt: unless(interrupt, campaign.run(bar.on_progress)))
    except OSError as error:
        raise OneLineError(f"the cases cannot be laid out in {cache_folder()}: {error.strerror}") from None
    failures = Counter(
        (arm.title, message)
        for arm, scores in campaign.scores.items()
        for s in scores
        for message in s.failures
    )
    for (title, message), count in failures.most_common(10):
        say(inert(f"{title}, {count} of {len(cases)} cases: {message}"), error=True)
    is_complete = campaign.is_finished and not failures
    summary = _summary(campaign, settings, is_complete)
    say(json.dumps(summary, indent=2) if output == "json" else _table(summary, bool(overrides["run"])))
    return CLEAN if is_complete else INCOMPLETE


def _arms(names: tuple[str, ...], settings: Settings, overrides: Mapping[str, Any]) -> list["Arm"]:
    from reflect_lsp.evaluation.arms import ARMS, RUN

    arms = []
    for arm in ARMS:
        lacks = (
            "a model: set REFLECT_MODEL or give --model" if arm.asks_model and not settings.model else None
        )
        lacks = "--run" if arm is RUN and not overrides["run"] else lacks
        if arm.name in names and lacks:
            raise OneLineError(f"--arm {arm.name} needs {lacks}")
        if arm.name in names or not (names or lacks):
            arms.append(arm)
    return arms


def _summary(campaign: "Campaign", settings: Settings, is_complete: bool) -> dict[str, Any]:
    from reflect_lsp.evaluation.scoring import totals

    arms = {
        arm.name: {"title": arm.title, "totals": totals(scores), "scores": [asdict(each) for each in scores]}
        for arm, scores in campaign.scores.items()
    }
    return {
        "version": 1,
        "status": "complete" if is_complete else "incomplete",
        "model": settings.model if any(arm.asks_model for arm in campaign.scores) else None,
        "cases": len(campaign.cases),
        "resumed": campaign.resumed,
        "arms": arms,
    }


def _table(summary: Mapping[str, Any], ran_code: bool) -> str:
    def cell(totals: Mapping[str, int], name: str, among: str | None) -> str:
        offered = totals["right_fixes"] + totals["wrong_fixes"] + totals["unjudged_fixes"]
        whole = {**totals, "offered": offered}.get(among or "")
        return f"{totals[name]}/{whole} ({totals[name] / whole:.0%})" if whole else f"{totals[name]:,}"

    arms = list(summary["arms"].values())
    rows = [["", *(arm["title"] for arm in arms)]]
    for name, (label, among) in _ROWS.items():
        if name not in ("unjudged_fixes", "incomplete") or any(arm["totals"][name] for arm in arms):
            rows.append([label, *(cell(arm["totals"], name, among) for arm in arms)])
    notes = [f"Cases: {summary['cases']}. Model: {inert(summary['model'] or 'none')}."]
    if summary["resumed"]:
        notes.append(f"Scores from the cache: {summary['resumed']}.")
    if any(arm["totals"]["cases"] < summary["cases"] for arm in arms):
        notes.append("It stopped early; run it again to go on.")
    if not ran_code:
        notes.append("No code was run; --run adds evidence from runs, and judges fixes by the hidden tests.")
    return "\n".join([*aligned(rows), "", " ".join(notes)])
