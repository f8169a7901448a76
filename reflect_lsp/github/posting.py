"""From a report to one review, its threads and one summary.

A run reads what is there and writes only the difference. So a rerun repeats nothing, and a run that was cut
off is finished by starting it again.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from reflect_lsp.github.answers import Overview
from reflect_lsp.github.bodies import Bodies, headline
from reflect_lsp.github.client import Client
from reflect_lsp.github.errors import (
    ForbiddenError,
    GitHubError,
    NotFoundError,
    RejectedError,
    SetupError,
    UnavailableError,
)
from reflect_lsp.github.fixes import Fixes
from reflect_lsp.github.markers import Marker, read_marker, summary_marker
from reflect_lsp.github.pull import Draft, PullRequest, find_number
from reflect_lsp.github.reading import JsonReport, ReportedFinding
from reflect_lsp.github.target import PullRequestAddress
from reflect_lsp.github.threads import ThreadUpdates
from reflect_lsp.report.sentences import counted
from reflect_lsp.report.summary import TOOL

MOST_THREADS = 50
"""Of current findings. Nobody reads more, and GitHub times out on a very large review."""
_PAUSES = (2, 10)
_UNNAMED = "-"


@dataclass(frozen=True)
class Posted:
    sentence: str
    warnings: Sequence[str] = ()


class _MovedError(GitHubError):
    """The report is not of the pull request's head."""


def post(client: Client, target: PullRequestAddress, report: JsonReport, name: str | None) -> Posted:
    """Raises SetupError or GitHubError."""
    for pause in _PAUSES:
        try:
            return _post_once(client, target, report, name)
        except UnavailableError:
            time.sleep(pause)
    return _post_once(client, target, report, name)


def _post_once(client: Client, target: PullRequestAddress, report: JsonReport, name: str | None) -> Posted:
    try:
        pull, overview = _open(client, target)
        try:
            return _Run(pull, overview, report, name).write()
        except ForbiddenError as error:
            # A `workflow_run` has the repository's own token, wherever the pull request is from.
            if target.branch or not overview.gets_read_only_token:
                raise
            reason = f"a pull request from a fork or from Dependabot gets a read-only token ({error})"
            return Posted(f"Nothing is posted. {headline(report)}", [reason])
    except ForbiddenError as error:
        raise SetupError(f"{error}. The token needs `pull-requests: write` and `contents: read`") from None
    except _MovedError as error:
        if not target.is_triggered:
            raise
        return Posted(f"Nothing is posted: {error}.")


def _open(client: Client, target: PullRequestAddress) -> tuple[PullRequest, Overview]:
    try:
        number = find_number(client, target)
        if number is None:
            raise _MovedError(f"no open pull request is at {target.commit[:7]}")
        pull = PullRequest(client, target.repository, number)
        overview = pull.overview()
    except NotFoundError as error:
        raise SetupError(
            f"{error}. Check the repository and the number, and that the token may see them"
        ) from None
    _expect_head(overview, target.commit)
    return pull, overview


def _expect_head(overview: Overview, commit: str) -> None:
    if not overview.head.startswith(commit):
        raise _MovedError(f"the report is of {commit[:7]}, and the pull request is at {overview.head[:7]}")


class _Run:
    def __init__(self, pull: PullRequest, overview: Overview, report: JsonReport, name: str | None) -> None:
        self._pull, self._report, self._name = pull, report, name
        self._key = name or _UNNAMED
        self._commit = overview.head
        self._fixes = Fixes(partial(pull.file, commit=overview.head))
        self._bodies = Bodies(self._fixes, overview.repository_url, overview.head)

    def write(self) -> Posted:
        marked = [(read_marker(thread.first.body), thread) for thread in self._pull.own_threads()]
        threads = [(marker, thread) for marker, thread in marked if marker and marker.name == self._key]
        threaded = {marker.fingerprint for marker, _ in threads}
        drafts = self._drafts(threaded)
        # The diff and the threads' lines are those of whatever was the head when they were read.
        self._expect_same_head()
        warnings = []
        try:
            self._review(list(drafts.values()))
        except RejectedError as error:
            self._expect_same_head()
            warnings.append(f"the review was refused, so its findings are in the summary ({error})")
            drafts = {}
        updates = ThreadUpdates(self._pull, self._bodies)
        updates.update(threads, self._report)
        if not updates.may_resolve:
            warnings.append(
                "threads were not resolved or reopened: for that the token needs `contents: write`"
            )
        threaded = (threaded | drafts.keys()) - {finding.fingerprint for finding in updates.stuck}
        summary = self._summarize([f for f in self._report.findings if f.fingerprint in threaded])
        done = [counted(len(drafts), "new comment"), f"{counted(updates.resolved, 'thread')} resolved"]
        if updates.reopened:
            done.append(f"{updates.reopened} reopened")
        return Posted(f"{headline(self._report)} {', '.join(done)}; summary {summary}.", warnings)

    def _expect_same_head(self) -> None:
        _expect_head(self._pull.overview(), self._commit)

    def _drafts(self, threaded: set[str]) -> dict[str, Draft]:
        """By fingerprint, for the worst findings that have no thread and can have one."""
        new = [finding for finding in self._report.findings if finding.fingerprint not in threaded]
        room = MOST_THREADS - (len(self._report.findings) - len(new))
        hunks = self._pull.hunks() if new and room > 0 else {}
        drafts: dict[str, Draft] = {}
        for finding in new:
            if len(drafts) >= room:
                break
            if lines := self._lines(finding, hunks.get(finding.path, [])):
                body = f"{Marker(self._key, finding.fingerprint)}\n{self._bodies.comment(finding, lines)}"
                drafts[finding.fingerprint] = Draft(finding.path, lines, body)
        return drafts

    def _lines(self, finding: ReportedFinding, hunks: list[range]) -> range | None:
        """Where its comment goes. One line outside the diff would have the whole review refused."""
        if finding.cell:
            return None
        own = finding.range.lines
        for hunk in hunks:
            if shown := range(max(own.start, hunk.start), min(own.stop, hunk.stop)):
                suggestion = self._fixes.suggestion(finding)
                if suggestion and suggestion.lines[0] in hunk and suggestion.lines[-1] in hunk:
                    return suggestion.lines
                return shown
        return None

    def _review(self, drafts: list[Draft]) -> None:
        if drafts:
            body = f"{TOOL}: {counted(len(drafts), 'new finding')} on these lines."
            if self._report.failures:
                body += " The review is incomplete; the summary says why."
            self._pull.add_review(self._commit, body, drafts)

    def _summarize(self, threaded: list[ReportedFinding]) -> str:
        marker = summary_marker(self._key)
        body = f"{marker}\n{self._bodies.summary(self._report, self._name, threaded)}"
        earlier = next((c for c in self._pull.own_comments() if c.body.startswith(marker)), None)
        if earlier is None:
            self._pull.add_comment(body)
            return "posted"
        if earlier.body == body:
            return "unchanged"
        self._pull.edit_comment(earlier, body)
        return "updated"
