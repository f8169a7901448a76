"""Defines what a review says: findings, their fixes, and the report that holds them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import reduce
from pathlib import Path
from typing import Literal, TypeVar, get_args

from reflect_lsp.text import Edit, FileUnit, Patch, Position, Snapshot, Span

Severity = Literal["critical", "major", "minor"]
Grounding = Literal["reproduced", "tool", "unverified"]
Category = Literal[
    "logic", "edge-case", "error-handling", "requirement", "security", "performance", "consistency", "style"
]
Method = Literal["analysis", "run", "opinion"]
"""A critic reads the code, runs it, or asks a model."""
Since = Literal["change", "before"]
_Counts = TypeVar("_Counts", "Ran", "Estimate", "Usage")
FailureKind = Literal["error", "usage", "budget", "daily-cap", "deadline", "refusal"]
CheckStatus = Literal["passed", "failed", "not-run"]

SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""The worst comes first."""
GROUNDINGS: tuple[Grounding, ...] = get_args(Grounding)
"""The strongest comes first."""
GROUNDS = {
    "reproduced": "the code was run, and failed",
    "tool": "an analyser says so",
    "unverified": "a model says so, and nothing has confirmed it",
}
CATEGORIES: tuple[Category, ...] = get_args(Category)
CHECKS = ("scope", "syntax", "lint", "types", "resolved", "witness", "tests", "behaviour")
SYNTAX_ERROR = "syntax-error"
UNMET_GOAL = "goal"
FAILING_TEST, FAILING_DOCTEST, IMPORT_CRASH = RUN_RULES = ("failing-test", "failing-doctest", "import-crash")
UNANCHORED = "unanchored"
"""A claim is hidden for this reason when its quote is not in the code."""


@dataclass(frozen=True)
class Evidence:
    kind: str
    text: str
    quote: str = field(default="", repr=False, compare=False)
    """It is the end of `text`, where that repeats what a tool said or what the code gave."""


NO_GROUNDS = Evidence("model", GROUNDS["unverified"])
"""It stands in for the evidence of a claim that came with none."""


@dataclass(frozen=True)
class Related:
    """Points to another place in the same file that bears on a finding."""

    span: Span
    message: str


@dataclass(frozen=True)
class ProofFile:
    """Holds a test file in the project's own framework that should fail while a fault is there."""

    path: str
    """It counts from the project's root."""
    source: str


@dataclass(frozen=True)
class Candidate:
    """Holds edits that nothing has checked yet. They are never shown to a user."""

    patch: Patch
    title: str
    source: str
    """It says who proposed them: `ruff`, `query`, `search` or `model`."""
    safe: bool = False
    """The proposer vouches that nothing changes but the fault, so "fix all" may apply it unseen."""

    @property
    def edits(self) -> tuple[Edit, ...]:
        """Returns the edits in the finding's own file."""
        return self.patch.files[0].edits


@dataclass(frozen=True)
class Declined:
    """Holds a reviser's reason for offering nothing."""

    reason: str
    by_model: bool = False


@dataclass(frozen=True)
class Check:
    status: CheckStatus
    detail: str = ""
    """A failure has a lesson for the reviser here, and a pass may have a note for the person."""


@dataclass(frozen=True)
class Fix:
    """A fix is a candidate that failed no check."""

    title: str
    source: str
    checks: Mapping[str, CheckStatus]
    safe: bool = False
    notes: tuple[str, ...] = ()
    """They say what a person should know before accepting it, such as a change in behaviour."""
    patch: Patch = field(default=Patch(), repr=False)
    """Its edits in every file."""
    objection: str | None = None
    """It says why a person must see it before it is written, as a clause such as "it adds a.py"."""

    @property
    def checks_line(self) -> str:
        passed = ", ".join(name for name, status in self.checks.items() if status == "passed")
        skipped = ", ".join(name for name, status in self.checks.items() if status == "not-run")
        return f"passed {passed}" + (f"; not run: {skipped}" if skipped else "")


@dataclass(frozen=True)
class Finding:
    snapshot: Snapshot = field(repr=False)
    span: Span
    critic: str
    engine: str
    rule: str
    category: Category
    severity: Severity
    grounding: Grounding
    message: str
    confidence: float = 1.0
    evidence: tuple[Evidence, ...] = ()
    suggestion: str | None = None
    why: str | None = None
    """It says why faults of this rule matter."""
    related: tuple[Related, ...] = ()
    witness: str | None = None
    """It is code that fails while the fault is there."""
    lead: bool = False
    """Its rule is often wrong on settled code, so it shows only near a change."""
    ambiguous: bool = False
    """The place is a guess between equal quotes, so no fix is offered."""
    proposal: Candidate | None = None
    fix: Fix | None = None
    id: str = ""
    """The gate sets it, and `node` too."""
    node: str = ""
    method: Method = "analysis"
    since: Since | None = None
    """It is `change` when its example passes at the base, and `before` when it fails there alike."""
    shape: str = field(default="", repr=False)
    """It is an identity like `id`, which also survives a formatter and a renamed file."""
    read: tuple[FileUnit, ...] = field(default=(), repr=False, compare=False)
    """This is the other code that the model read for its claim, the most telling first."""
    reply: str = field(default="", repr=False, compare=False)
    """It is equal for the claims that a model made in one conversation."""
    blames_change: bool = False
    """The model says that the change causes it, although its own lines are not changed."""
    rests_on_model: bool = False
    """It is reproduced, but only the model says what the right result would be."""
    explanation: str | None = None
    """It gives the trigger and the consequence, in a few sentences."""
    test: ProofFile | None = None
    """A model offers this test for its claim. Nothing has checked its path or run it."""
    proof: ProofFile | None = None
    """This test reproduced it."""
    failing: tuple[tuple[str, str], ...] = ()
    """A fix has to make these tests of the project pass. Each is given by its suite and its name."""
    symptoms: tuple[str, ...] = field(default=(), repr=False)
    """Each is a hash of a test that it reports, and of how that test fails."""
    parts: tuple["Finding", ...] = field(default=(), repr=False, compare=False)
    """It is shown in place of these findings, which each have an id of their own."""

    def with_fix(self, fix: Fix | None) -> "Finding":
        return replace(self, fix=fix)

    @property
    def has_wide_fix(self) -> bool:
        """Returns True when its fix touches another file or cell."""
        files = self.fix.patch.files if self.fix else ()
        return len(files) > 1 or any(part.cell != self.cell for file in files for part in file.parts)

    @property
    def path(self) -> Path | None:
        return self.snapshot.path

    @property
    def symbol(self) -> str:
        return self.snapshot.unit_at(self.span.start).symbol

    @property
    def line(self) -> int:
        """Returns where it starts in its snapshot's text, counted from 1. People count as `position` does."""
        return self.snapshot.lines.line_of(self.span.start) + 1

    @property
    def position(self) -> Position:
        return self.snapshot.position(self.span.start)

    @property
    def cell(self) -> int | None:
        return self.position.cell

    def masked(self, hide: Callable[[str], str]) -> "Finding":
        return replace(
            self,
            message=hide(self.message),
            evidence=tuple(Evidence(item.kind, hide(item.text), hide(item.quote)) for item in self.evidence),
            suggestion=self.suggestion and hide(self.suggestion),
            explanation=self.explanation and hide(self.explanation),
            related=tuple(Related(other.span, hide(other.message)) for other in self.related),
        )

    def at_least(self, severity: Severity) -> bool:
        return SEVERITIES.index(self.severity) <= SEVERITIES.index(severity)


@dataclass(frozen=True)
class Failure:
    """Says what was not reviewed, and why. It is never cached."""

    path: Path | None
    critic: str
    message: str
    kind: FailureKind = "error"
    """`usage` is the caller's mistake: a missing path or a wrong setting."""
    symbols: tuple[str, ...] = ()
    """These units were left, when it was not the whole file."""


class UsageError(ValueError):
    """The caller asked for something that cannot be done. The message says why."""


@dataclass(frozen=True)
class Skipped:
    """Names a file that was named or changed, and is not reviewed."""

    path: Path
    reason: str


@dataclass(frozen=True)
class Reviewed:
    path: Path
    by: tuple[str, ...]
    """It holds `model`, `tests`, `queries` and the names of tools."""


@dataclass(frozen=True)
class Usage:
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    units_reviewed: int = 0
    units_cached: int = 0
    cost: float = 0.0
    """It is in the currency of the configured prices, or 0 without any."""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return _added(self, other)

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(*(getattr(self, f.name) - getattr(other, f.name) for f in fields(self)))


@dataclass(frozen=True)
class Ran:
    """Counts the tests that were run, and the others that had a result that still holds."""

    tests: int = 0
    cached: int = 0


@dataclass(frozen=True)
class Estimate:
    """It covers the critique alone: look-ups, second opinions and fixes depend on what it finds."""

    requests: int = 0
    prompt_tokens: int = 0
    """The count is on the high side, as the budget's is."""
    most_completion_tokens: int = 0
    units: int = 0
    units_cached: int = 0
    prompt_cost: float = 0.0
    most_cost: float = 0.0
    """This has every reply at its limit. Costs are 0 without prices."""


@dataclass(frozen=True)
class Report:
    """Holds what one critic, or a whole review, has to say."""

    findings: tuple[Finding, ...] = ()
    failures: tuple[Failure, ...] = ()
    notes: tuple[str, ...] = ()
    hidden: Mapping[str, int] = field(default_factory=dict)
    """It counts the findings that are not shown, by reason: `leads`, `ignored`, `dismissed`, `unanchored`, ..."""
    usage: Usage = Usage()
    files: int = 0
    fixed: tuple[Finding, ...] = ()
    """The fixes of these findings were written. Each is as it was before that."""
    skipped: tuple[Skipped, ...] = ()
    ran: Ran | None = None
    """It is None when running code was not allowed."""
    untested: tuple[FileUnit, ...] = ()
    """No test reaches these changed functions. Where tests are not traced, a file's first unit stands for it."""
    is_run_due: bool = False
    """A review that may run nothing lacks results that a run would give."""
    reviewed: tuple[Reviewed, ...] = ()
    waiting: tuple[FileUnit, ...] = field(default=(), repr=False, compare=False)
    """The model has not seen these units, and was not asked about them."""
    summary: str | None = None
    """It says what the change does, in the model's words."""
    estimate: Estimate | None = None
    """Only a dry run has one."""

    @property
    def status(self) -> Literal["complete", "incomplete"]:
        return "incomplete" if self.failures else "complete"

    def masked(self, hide: Callable[[str], str]) -> "Report":
        return replace(
            self,
            findings=tuple(finding.masked(hide) for finding in self.findings),
            failures=tuple(replace(failure, message=hide(failure.message)) for failure in self.failures),
            notes=tuple(map(hide, self.notes)),
            summary=self.summary and hide(self.summary),
        )

    @staticmethod
    def merged(reports: Iterable["Report"]) -> "Report":
        reports = list(reports)
        left: dict[Failure, dict[str, None]] = {}
        for failure in (failure for report in reports for failure in report.failures):
            left.setdefault(replace(failure, symbols=()), {}).update(dict.fromkeys(failure.symbols))
        critics: dict[Path, set[str]] = {}
        for file in (file for report in reports for file in report.reviewed):
            critics.setdefault(file.path, set()).update(file.by)
        ran = [report.ran for report in reports if report.ran]
        estimates = [report.estimate for report in reports if report.estimate]
        return Report(
            tuple(finding for report in reports for finding in report.findings),
            tuple(replace(failure, symbols=tuple(symbols)) for failure, symbols in left.items()),
            tuple(dict.fromkeys(note for report in reports for note in report.notes)),
            dict(sum((Counter(report.hidden) for report in reports), Counter())),
            sum((report.usage for report in reports), Usage()),
            sum(report.files for report in reports),
            tuple(finding for report in reports for finding in report.fixed),
            skipped=tuple(dict.fromkeys(file for report in reports for file in report.skipped)),
            ran=reduce(_added, ran) if ran else None,
            estimate=reduce(_added, estimates) if estimates else None,
            untested=tuple(unit for report in reports for unit in report.untested),
            is_run_due=any(report.is_run_due for report in reports),
            reviewed=tuple(Reviewed(path, tuple(sorted(by))) for path, by in critics.items()),
            waiting=tuple(unit for report in reports for unit in report.waiting),
            summary=" ".join(dict.fromkeys(report.summary for report in reports if report.summary)) or None,
        )


def _added(one: _Counts, other: _Counts) -> _Counts:
    return type(one)(*(getattr(one, f.name) + getattr(other, f.name) for f in fields(one)))
