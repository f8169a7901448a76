"""Holds the sentences that the formats, the terminal and the editor share, and finds each format by its name."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from reflect_lsp.findings import GROUNDS, SEVERITIES, UNANCHORED, Failure, Finding, Report, Usage
from reflect_lsp.settings.places import absolute, find_repository
from reflect_lsp.text import inert, listed

if TYPE_CHECKING:
    from reflect_lsp.fix.refine import Refinement, StopReason

T = TypeVar("T")

TOOL = "reflect-lsp"
NAMES = ("text", "json", "sarif", "github", "gitlab", "rdjson", "markdown")
_STOPS: dict["StopReason", str] = {
    "approved": "Approved by the critics",
    "nothing_to_do": "Nothing to do: no findings",
    "max_rounds": "Stopped at the round limit",
    "stalled": "Stopped: no further progress",
    "budget_exceeded": "Stopped: the budget ran out",
    "timeout": "Stopped: the time ran out",
    "refused": "Stopped: the model declined",
    "cancelled": "Cancelled",
    "model_error": "Stopped: a critic or the reviser failed",
}
_HIDDEN = {
    "learned": "from rules with a poor record",
    "ignored": "ignored by comment",
    "old": "that the change does not cause",
    "outside": "about code that is not under review",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_within(items: Iterable[T], room: int, size: Callable[[T], int]) -> list[T]:
    """Returns as many of the first items as fit."""
    kept = []
    for item in items:
        if (room := room - size(item)) < 0:
            break
        kept.append(item)
    return kept


def spend(usage: Usage) -> str:
    cost = f", cost {usage.cost:.4f}" if usage.cost else ""
    return f"{counted(usage.requests, 'request')}, {counted(usage.tokens, 'token')}{cost}"


def outcome(result: "Refinement") -> str:
    """Says in one line how a refine ended."""
    parts = [_STOPS[result.stop_reason]]
    if result.changed:
        scores = f"score {result.original.score:g} to {result.best.score:g}"
        parts.append(f"{counted(len(result.best.fixes), 'change')}, {scores}")
    if result.remaining:
        parts.append(f"{counted(len(result.remaining), 'finding')} left")
    if result.usage.requests:
        parts.append(spend(result.usage))
    return ". ".join(parts) + "."


def account(result: "Refinement") -> list[str]:
    """Lists the checks behind each change that was kept, a line for each round, and what remains."""
    lines = ["Changes:"] * bool(result.best.fixes)
    for _, fix in result.best.fixes:
        lines += [f"  {fix.title} ({fix.checks_line})", *(f"    note: {note}" for note in fix.notes)]
    for this in result.rounds:
        counts = f"found {this.found}, changed {len(this.changed)}, declined {len(this.declined)}"
        lines.append(f"Round {this.number}: {counts}; score {this.score:g}")
        lines += [f"  changed {text}" for text in this.changed]
        lines += [f"  declined {text}" for text in this.declined]
    lines += ["Left for you to look at:"] * bool(result.remaining)
    lines += [f"  line {f.line}: {f.severity} {f.rule}: {f.message}" for f in result.remaining]
    return lines + [f"Failed: {failure.critic}: {failure.message}" for failure in result.failures]


def shown_path(path: Path | None, start: Path = Path()) -> str:
    """Gives a path from `start`, by default the working directory, or nothing for a text that has no file."""
    try:
        return Path(os.path.relpath(path, start)).as_posix() if path else ""
    except (ValueError, OSError):
        return str(path)


def _hidden(reason: str, number: int) -> str:
    if reason == "leads":
        return f"{counted(number, 'lead')} in unchanged code (--all shows leads)"
    return f"{number} {_HIDDEN.get(reason, reason)}"


@dataclass(frozen=True)
class Summary:
    """Holds a report with what the command line made of it."""

    report: Report
    excused: int = 0
    """So many findings would fail the run if they were not unverified."""
    shard: tuple[int, int] | None = None
    """It gives the part and the total."""
    is_change: bool = False
    grave: int = 0
    """So many findings are at or above the severity that fails a run."""

    @cached_property
    def top(self) -> Path:
        """Returns what CI systems count paths from, wherever in the repository the command runs."""
        paths = (finding.path.parent for finding in self.report.findings if finding.path)
        return find_repository(absolute(".")) or find_repository(next(paths, absolute("."))) or absolute(".")

    def name(self, path: Path | None) -> str:
        return shown_path(path, self.top)

    def fingerprint(self, finding: Finding) -> str:
        """An id is unique in its project, and a repository may hold several."""
        return digest(self.name(finding.path), finding.id)

    @property
    def is_failing(self) -> bool:
        return self.grave > self.excused

    @property
    def worst_first(self) -> list[Finding]:
        """Ranks the findings, for a consumer that shows only the first few."""
        findings = self.report.findings
        return sorted(findings, key=lambda f: (f.grounding == "unverified", SEVERITIES.index(f.severity)))

    @property
    def headline(self) -> str:
        report = self.report
        counts = Counter(finding.severity for finding in report.findings)
        kinds = ", ".join(f"{counts[severity]} {severity}" for severity in SEVERITIES if counts[severity])
        noun = "new finding" if self.is_change else "finding"
        found = f"{counted(len(report.findings), noun)} ({kinds})" if kinds else f"No {noun}s"
        line = f"{found} in {counted(report.files, 'file')}"
        if report.skipped and not (report.files or report.findings or report.failures):
            line = "Nothing was reviewed"
        line += f" of shard {self.shard[0]}/{self.shard[1]}" if self.shard else ""
        line += f"; {len(report.fixed)} fixed" if report.fixed else ""
        line += f"; {counted(len(report.skipped), 'file')} skipped" if report.skipped else ""
        line += f"; {counted(report.ran.tests, 'test')} ran, {report.ran.cached} cached" if report.ran else ""
        return f"Incomplete review. {line} so far." if report.failures else f"{line}."

    @property
    def details(self) -> list[str]:
        """Returns the lines under the headline."""
        report, usage = self.report, self.report.usage
        by_reason: dict[str, list[str]] = defaultdict(list)
        for file in report.skipped:
            by_reason[file.reason].append(inert(self.name(file.path)))
        lines = [f"Skipped {listed(names)}: {reason}." for reason, names in by_reason.items()]
        if hidden := sorted(pair for pair in report.hidden.items() if pair[0] != UNANCHORED):
            lines.append(f"Hidden: {', '.join(_hidden(*pair) for pair in hidden)}.")
        if usage.requests or usage.units_cached:
            reviewed = counted(usage.units_reviewed, "unit")
            lines.append(f"Model: {reviewed} reviewed, {usage.units_cached:,} cached; {spend(usage)}.")
        return [*lines, *filter(None, [self.dropped, self.excuse])]

    @property
    def checked(self) -> str:
        """Says who reviewed how many files."""
        counts = Counter(critic for file in self.report.reviewed for critic in file.by)
        each = (f"{critic} ({counted(number, 'file')})" for critic, number in sorted(counts.items()))
        return f"Checked by {', '.join(each)}." if counts else ""

    @property
    def dropped(self) -> str:
        """Counts the claims whose quote was not found. Every format says so, since their code may be faulty."""
        count = self.report.hidden.get(UNANCHORED, 0)
        were = "was dropped, because its quote is" if count == 1 else "were dropped, because their quotes are"
        return f"{counted(count, 'claim')} of the model {were} not in the code." if count else ""

    @property
    def excuse(self) -> str:
        if not self.excused:
            return ""
        is_nonzero = self.is_failing or self.report.failures
        why = "The exit code leaves out" if is_nonzero else "The exit code is 0 despite"
        prove = "" if self.report.ran else "--run has tests written to prove such findings, and "
        excused = counted(self.excused, "unverified finding")
        return f"{why} {excused}, which only a model vouches for; {prove}--fail-unverified counts them."

    def unreviewed(self, failure: Failure) -> str:
        """Words a failure as one sentence, with every unit that was left."""
        units = f" ({', '.join(failure.symbols)})" if failure.symbols else ""
        place = f"{self.name(failure.path)}{units}: " if failure.path else ""
        critic = "" if failure.critic == "review" else f"{failure.critic}: "
        return f"Incomplete review: {place}{critic}{failure.message}"


def digest(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:32]


def labelled(finding: Finding) -> str:
    """Returns the message, for places that show nothing else. A guess must not pass for a fact there."""
    return f"Unverified: {finding.message}" if finding.grounding == "unverified" else finding.message


def explanation(finding: Finding) -> list[tuple[str, str]]:
    """Lists what follows a message: labels of our own, each with a text that may come from anywhere."""
    parts = [("explanation", finding.explanation)] if finding.explanation else []
    parts += [(evidence.kind, evidence.text) for evidence in finding.evidence]
    parts += [(finding.snapshot.position(r.span.start).words, r.message) for r in finding.related]
    if finding.suggestion:
        parts.append(("suggestion", finding.suggestion))
    if fix := finding.fix:
        parts.append(("fix", f"{fix.title} ({fix.checks_line})"))
        parts += [("note", note) for note in fix.notes]
    return [*parts, (finding.grounding, f"{GROUNDS[finding.grounding]}; id {finding.id}")]


def render(name: str, summary: Summary) -> str:
    """Each format is a function `render_NAME`, imported when it is asked for."""
    module = {"text": "text", "json": "contract"}.get(name, "ci")
    return str(getattr(import_module(f"{__name__}.{module}"), f"render_{name}")(summary))
