"""Turns a report into one review, its threads and one summary.

A run reads what is there and writes only the difference. So a rerun repeats nothing, and a run that was cut
off is finished by starting it again. The pull request is the only memory: a hidden first line, where no text
from a report can stand, marks each comment. In a thread it ends with the finding's state:

- `reported`
- `gone`: no longer reported, but the token could not resolve the thread.
- `resolved`: no longer reported, and resolved. If the thread is open, a person has opened it.
"""

import re
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from reflect_lsp.findings import SYNTAX_ERROR, UsageError
from reflect_lsp.github import client as api
from reflect_lsp.github.bodies import Bodies, Fixes, headline
from reflect_lsp.github.client import Client, Draft, Overview, PullRequest, Thread, draft
from reflect_lsp.github.reading import JsonReport, PullRequestAddress, ReportedFinding
from reflect_lsp.report import TOOL, counted

# Nobody reads more, and GitHub times out on a very large review.
_MOST_THREADS = 50
_PAUSES = (2, 10)


class Posted(NamedTuple):
    sentence: str
    warnings: Sequence[str] = ()


def post(client: Client, target: PullRequestAddress, report: JsonReport, name: str | None) -> Posted:
    """Posts a report, and starts again if GitHub is unavailable. Raises UsageError or GitHubError."""
    pauses = list(_PAUSES)
    while True:
        overview = None
        try:
            pull, overview = _open(client, target)
            return _Run(pull, overview, report, name).write()
        except api.UnavailableError:
            if not pauses:
                raise
            time.sleep(pauses.pop(0))
        except api.ForbiddenError as error:
            # A `workflow_run` has the repository's own token, wherever the pull request is from.
            if overview and overview.gets_read_only_token and not target.branch:
                reason = f"a pull request from a fork or from Dependabot gets a read-only token ({error})"
                return Posted(f"Nothing is posted. {headline(report)}", [reason])
            advice = "The token needs `pull-requests: write` and `contents: read`"
            raise UsageError(f"{error}. {advice}") from None
        except api.MovedError as error:
            if not target.is_triggered:
                raise
            return Posted(f"Nothing is posted: {error}.")


def _open(client: Client, target: PullRequestAddress) -> tuple[PullRequest, Overview]:
    try:
        # These are fetched only if the event names no pull request.
        pulls = client.get_all(f"/repos/{target.repository}/pulls", list[Overview], head=target.branch or "")
        number = target.number or next((p.number for p in pulls if p.head.startswith(target.commit)), None)
        if number is None:
            raise api.MovedError(f"no open pull request is at {target.commit[:7]}")
        pull = PullRequest(client, target.repository, number)
        return pull, pull.overview(target.commit)
    except api.NotFoundError as error:
        advice = "Check the repository and the number, and that the token may see them"
        raise UsageError(f"{error}. {advice}") from None


class _Run:
    def __init__(self, pull: PullRequest, overview: Overview, report: JsonReport, name: str | None) -> None:
        self._pull, self._report, self._name, self._commit = pull, report, name, overview.head
        self._fixes = Fixes(partial(pull.file, commit=overview.head))
        self._bodies = Bodies(self._fixes, overview.repository_url, overview.head)
        self._prefix = f"<!-- reflect-lsp {name or '-'} "
        self._findings = {finding.fingerprint: finding for finding in report.findings}
        self._threaded: set[str] = set()
        """A thread shows each finding whose fingerprint is here."""
        self._resolved = self._reopened = 0
        self._may_resolve = True
        """Resolving a thread needs `contents: write`, which a careful workflow may withhold."""

    def write(self) -> Posted:
        report, warnings = self._report, []
        marker = re.compile(rf"{re.escape(self._prefix)}finding ([0-9a-f]+) (reported|gone|resolved) -->\n")
        threads = [(t, found) for t in self._pull.own_threads() if (found := marker.match(t.first.body))]
        self._threaded = {found[1] for _, found in threads}
        drafts = self._drafts()
        # The diff and the threads' lines are those of whatever was the head when they were read.
        self._pull.overview(self._commit)
        try:
            self._review(list(drafts.values()))
        except api.RejectedError as error:
            self._pull.overview(self._commit)
            warnings.append(f"the review was refused, so its findings are in the summary ({error})")
            drafts = {}
        self._threaded |= drafts.keys()
        # The tools see little past a syntax error.
        unseen = {finding.path for finding in report.findings if finding.rule == SYNTAX_ERROR}
        unseen |= {file.path for file in report.skipped}
        for thread, found in threads:
            if finding := self._findings.get(found[1]):
                self._keep(thread, finding, state=found[2])
            elif not report.failures and thread.path not in unseen and found[2] != "resolved":
                self._close(thread, fingerprint=found[1], state=found[2])
        if not self._may_resolve:
            warnings.append("threads were not resolved or reopened: the token needs `contents: write`")
        done = f"{counted(len(drafts), 'new comment')}, {counted(self._resolved, 'thread')} resolved"
        done += f", {self._reopened} reopened" if self._reopened else ""
        return Posted(f"{headline(report)} {done}; summary {self._summarize()}.", warnings)

    def _marked(self, fingerprint: str, state: str, text: str) -> str:
        return f"{self._prefix}finding {fingerprint} {state} -->\n\n{text}"

    def _drafts(self) -> dict[str, Draft]:
        """Drafts comments, by fingerprint, for the worst findings that have no thread and can have one."""
        new = {key: finding for key, finding in self._findings.items() if key not in self._threaded}
        room = _MOST_THREADS - (len(self._findings) - len(new))
        hunks = self._pull.hunks() if new and room > 0 else {}
        drafts: dict[str, Draft] = {}
        for key, finding in new.items():
            if len(drafts) < room and (lines := self._lines(finding, hunks.get(finding.path, []))):
                body = self._marked(key, "reported", self._bodies.comment(finding, lines))
                drafts[key] = draft(finding.path, lines, body)
        return drafts

    def _lines(self, finding: ReportedFinding, hunks: list[range]) -> range | None:
        """Returns the lines for a finding's comment. GitHub refuses a review with one line outside the diff."""
        own = finding.lines
        for hunk in () if finding.cell else hunks:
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

    def _keep(self, thread: Thread, finding: ReportedFinding, state: str) -> None:
        """A person's choice stands: a thread is reopened only when its finding returns."""
        if state != "reported" and thread.is_resolved:
            if not self._set_resolved(thread, False):
                self._threaded.discard(finding.fingerprint)
                return
            self._reopened += 1
        self._edit(thread, finding.fingerprint, "reported", self._bodies.comment(finding, thread.lines))

    def _close(self, thread: Thread, fingerprint: str, state: str) -> None:
        is_resolved = thread.is_resolved or self._set_resolved(thread, True)
        if is_resolved and not thread.is_resolved:
            self._resolved += 1
        text = thread.first.body.partition("\n")[2].strip()
        if state == "reported":
            text = self._bodies.gone(text)
        self._edit(thread, fingerprint, "resolved" if is_resolved else "gone", text)

    def _set_resolved(self, thread: Thread, is_resolved: bool) -> bool:
        if self._may_resolve:
            try:
                self._pull.set_resolved(thread, is_resolved)
            except api.ForbiddenError:
                self._may_resolve = False
        return self._may_resolve

    def _edit(self, thread: Thread, fingerprint: str, state: str, text: str) -> None:
        if (body := self._marked(fingerprint, state, text)) != thread.first.body:
            self._pull.edit_thread(thread, body)

    def _summarize(self) -> str:
        marker = f"{self._prefix}summary -->\n"
        body = f"{marker}\n{self._bodies.summary(self._report, self._name, self._threaded)}"
        earlier = next((c for c in self._pull.own_comments() if c.body.startswith(marker)), None)
        if earlier is None:
            self._pull.add_comment(body)
            return "posted"
        if earlier.body == body:
            return "unchanged"
        self._pull.edit_comment(earlier, body)
        return "updated"
