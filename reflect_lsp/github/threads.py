"""Keeping the threads of earlier runs in step with the latest report."""

from dataclasses import dataclass, field, replace

from reflect_lsp.findings import SYNTAX_ERROR
from reflect_lsp.github.answers import Thread
from reflect_lsp.github.bodies import Bodies
from reflect_lsp.github.errors import ForbiddenError
from reflect_lsp.github.markers import Marker, State
from reflect_lsp.github.pull import PullRequest
from reflect_lsp.github.reading import JsonReport, ReportedFinding


@dataclass
class ThreadUpdates:
    """A person's choice stands: a thread is resolved or reopened only when its finding goes or returns."""

    pull: PullRequest
    bodies: Bodies
    resolved: int = 0
    reopened: int = 0
    may_resolve: bool = True
    """False once GitHub has refused. It asks for `contents: write`, which a careful workflow may withhold."""
    stuck: list[ReportedFinding] = field(default_factory=list)
    """Findings that have returned to a thread that could not be reopened."""

    def update(self, threads: list[tuple[Marker, Thread]], report: JsonReport) -> None:
        findings = {finding.fingerprint: finding for finding in report.findings}
        # The tools see little past a syntax error.
        unseen = {finding.path for finding in report.findings if finding.rule == SYNTAX_ERROR}
        unseen |= {file.path for file in report.skipped}
        for marker, thread in threads:
            if finding := findings.get(marker.fingerprint):
                self._keep(marker, thread, finding)
            elif not report.failures and thread.path not in unseen:
                self._close(marker, thread)

    def _keep(self, marker: Marker, thread: Thread, finding: ReportedFinding) -> None:
        if marker.state != State.REPORTED and thread.is_resolved:
            if not self._set_resolved(thread, False):
                self.stuck.append(finding)
                return
            self.reopened += 1
        self._write(thread, replace(marker, state=State.REPORTED), self.bodies.comment(finding, thread.lines))

    def _close(self, marker: Marker, thread: Thread) -> None:
        if marker.state == State.RESOLVED:
            return
        state = State.RESOLVED
        if not thread.is_resolved:
            if self._set_resolved(thread, True):
                self.resolved += 1
            else:
                state = State.GONE
        text = thread.first.body.removeprefix(str(marker)).strip()
        if marker.state == State.REPORTED:
            text = self.bodies.gone(text)
        self._write(thread, replace(marker, state=state), text)

    def _set_resolved(self, thread: Thread, is_resolved: bool) -> bool:
        if self.may_resolve:
            try:
                self.pull.set_resolved(thread, is_resolved)
            except ForbiddenError:
                self.may_resolve = False
        return self.may_resolve

    def _write(self, thread: Thread, marker: Marker, text: str) -> None:
        body = f"{marker}\n{text}"
        if body != thread.first.body:
            self.pull.edit_thread(thread, body)
