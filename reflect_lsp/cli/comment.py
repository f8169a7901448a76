"""Defines `reflect-lsp comment`."""

import re
import sys
from importlib.util import find_spec
from pathlib import Path

import click

from reflect_lsp.cli import INCOMPLETE
from reflect_lsp.cli.options import option
from reflect_lsp.cli.terminal import say
from reflect_lsp.findings import UsageError
from reflect_lsp.github import reading
from reflect_lsp.report.escaping import for_logs, well_formed


@click.command()
@click.argument("reports", nargs=-1, metavar="REPORT.json...", type=Path)
@option("--repository OWNER/NAME", "In place of GITHUB_REPOSITORY.")
@option("--pull-request N", "In place of the job's own.", type=click.IntRange(1, 2**31 - 1))
@option("--commit HASH", "What was reviewed.  [default: the job's head, or HEAD]")
@option("--directory PATH", "Where the review ran, from the repository's top.  [default: here]")
@option("--shards N", "With fewer reports, the review is incomplete.", type=click.IntRange(1))
@option("--name NAME", "The name of this review's comments.  [default: its workflow, job and directory]")
@option("--part TEXT", "Adds to that default, for a job with several reviews.", "parts", multiple=True)
def comment_command(
    reports: tuple[Path, ...],
    repository: str | None,
    pull_request: int | None,
    commit: str | None,
    directory: str | None,
    shards: int | None,
    name: str | None,
    parts: tuple[str, ...],
) -> None:
    """Post a report of `review --format json` on a GitHub pull request, with the token in GITHUB_TOKEN.

    Findings become comments on their lines, and one summary is kept up to date. Exits 0 whatever the report
    says, 2 on a wrong report, argument or token, and 3 when GitHub fails.
    """
    if find_spec("githubkit") is None:
        advice = "in reflect-lsp's folder, run pip install '.[github]'"
        raise UsageError(f"this needs the extra `github`: {advice}")
    from reflect_lsp.github.client import GitHubError, connect
    from reflect_lsp.github.posting import post

    try:
        if not reports and not shards:
            raise UsageError("name the report, which `review --output json=REPORT.json` writes")
        if name and not re.fullmatch(r"\w[\w./-]{0,99}", name):
            raise UsageError("--name takes up to 100 letters, digits and . / _ -, and starts with no sign")
        directory = Path(directory).as_posix() if directory else reading.own_directory()
        if directory != "." and not reading.is_inside(directory):
            raise UsageError("--directory counts from the top of the repository, as in services/shop")
        report = reading.read_reports(reports, directory, shards or 1)
        target = reading.find_target(repository, pull_request, commit)
        if not commit:
            reading.expect_committed({finding.path for finding in report.findings})
        with connect(_announce_wait) as client:
            posted = post(client, target, report, name or reading.default_name(directory, *parts))
    except UsageError as error:
        raise UsageError(_plain(str(error))) from None
    except GitHubError as error:
        say(_plain(f"error: the report is not fully posted: {error}"), error=True)
        sys.exit(INCOMPLETE)
    say(*(_plain(f"warning: {warning}") for warning in posted.warnings), error=True)
    say(_plain(posted.sentence))


def _announce_wait(seconds: float) -> None:
    say(f"note: waiting {seconds:.0f} s for GitHub's rate limit", error=True)


def _plain(text: str) -> str:
    return for_logs(well_formed(text))
