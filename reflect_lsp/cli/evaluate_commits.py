"""`reflect-lsp eval --clones`: running it, and what it prints."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from reflect_lsp.app.interrupting import unless
from reflect_lsp.cli.options import CLEAN, INCOMPLETE, OneLineError, run_interruptibly
from reflect_lsp.cli.terminal import aligned, progress_bar, say
from reflect_lsp.evaluation.commit_campaign import CommitCampaign
from reflect_lsp.evaluation.commit_scores import CommitScore, commit_totals
from reflect_lsp.evaluation.manifest import Commit
from reflect_lsp.settings import Settings
from reflect_lsp.text.printing import inert

_HEADINGS = (
    *("Case", "Kind", "Status", "Named", "Reproduced", "Since", "Major"),
    *("First requests", "Characters", "Requests", "Tokens"),
)


def measure(
    commits: Sequence[Commit],
    clones: Path,
    requests: Path | None,
    output: str,
    overrides: Mapping[str, Any],
    settings: Settings,
) -> int:
    """The exit code. Raises CaseError."""
    requests = requests and requests.absolute()
    campaign = CommitCampaign(commits, clones.absolute(), requests, overrides, settings)
    try:
        if requests:
            requests.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OneLineError(
            f"--requests needs a folder, and {requests} cannot be one: {error.strerror}"
        ) from None
    with progress_bar("Measuring") as bar:
        run_interruptibly(lambda interrupt: unless(interrupt, campaign.run(bar.on_progress)))
    scores = campaign.scores
    for score in scores:
        for failure in score.failures:
            say(inert(f"{score.case}: {failure}"), error=True)
    is_complete = [score.status for score in scores] == ["complete"] * len(commits)
    summary = {
        "version": 1,
        "status": "complete" if is_complete else "incomplete",
        "model": "files" if requests else settings.model,
        "run": settings.run,
        "tokens_estimated": requests is not None,
        "cases": len(commits),
        "resumed": campaign.resumed,
        "totals": commit_totals(scores),
        # By name, which says nothing of a request's case.
        "waiting": sorted({str(a.file) for score in scores for a in score.asked if a.is_waiting}),
        "scores": [asdict(score) for score in scores],
    }
    say(json.dumps(summary, indent=2) if output == "json" else _text(scores, summary))
    return CLEAN if is_complete else INCOMPLETE


def _text(scores: Sequence[CommitScore], summary: Mapping[str, Any]) -> str:
    blocks = [
        [line for score in scores for line in _findings(score)],
        aligned([_HEADINGS, *map(_row, scores)]),
        aligned(_totals(summary["totals"])),
        list(_notes(summary)),
    ]
    return "\n\n".join("\n".join(map(inert, block)) for block in blocks if block)


def _findings(score: CommitScore) -> Iterator[str]:
    if score.findings:
        yield score.case
    for finding in score.findings:
        facts = [finding.severity, finding.grounding]
        if finding.since:
            facts.append(f"since {finding.since}")
        if finding.names_bug:
            facts.append("at the known bug")
        yield f"  {finding.path}:{finding.line} {finding.symbol} ({', '.join(facts)}): {finding.message}"


def _row(score: CommitScore) -> list[str]:
    found = [
        "-" if score.kind == "control" else "yes" if f else "no" for f in (score.named, score.reproduced)
    ]
    counts = (
        score.major_findings,
        score.first_requests,
        score.first_characters,
        score.requests,
        score.tokens,
    )
    return [score.case, score.kind, score.status, *found, score.since or "-", *(f"{n:,}" for n in counts)]


def _totals(totals: Mapping[str, int]) -> list[tuple[str, str]]:
    return [
        ("Known bugs named", f"{totals['named']}/{totals['bugs']}"),
        ("  and reproduced", f"{totals['reproduced']}/{totals['bugs']}"),
        ("Regressions dated to the change", f"{totals['since_change']}/{totals['regressions']}"),
        ("Controls with a major finding", f"{totals['controls_flagged']}/{totals['controls']}"),
        ("First requests", f"{totals['first_requests']:,}"),
        ("  their characters", f"{totals['first_characters']:,}"),
        ("Requests", f"{totals['requests']:,}"),
        ("Tokens", f"{totals['tokens']:,}"),
        ("  a commit", f"{totals['tokens'] // max(totals['cases'], 1):,}"),
    ]


def _notes(summary: Mapping[str, Any]) -> Iterator[str]:
    totals = summary["totals"]
    yield f"Cases: {summary['cases']}. Model: {summary['model'] or 'none'}."
    if summary["tokens_estimated"]:
        yield "Tokens are estimated, at three bytes each."
    if summary["resumed"]:
        yield f"Scores from the cache: {summary['resumed']}."
    if totals["units_cached"]:
        yield f"Units answered from the cache, whose requests are not counted: {totals['units_cached']}."
    if totals["cases"] < summary["cases"]:
        yield "It stopped early; run it again to go on."
    if not summary["run"]:
        yield "No code was run; --run adds evidence from runs."
    if summary["waiting"]:
        yield "These requests wait for a reply. Write each to the file that it names, and run this again:"
        yield from (f"  {file}" for file in summary["waiting"])
