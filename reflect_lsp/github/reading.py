"""The JSON report, read as untrusted input: the job that wrote it had read somebody's code."""

import json
import posixpath
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, ValidationError, ValidationInfo, model_validator

from reflect_lsp.findings import SEVERITIES, Grounding, Severity
from reflect_lsp.github.errors import SetupError
from reflect_lsp.report.escaping import well_formed
from reflect_lsp.report.sentences import counted
from reflect_lsp.report.summary import digest

MOST_BYTES = 50_000_000
_LONGEST_TEXT = 2000


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"


def _from_top(path: str, info: ValidationInfo) -> str:
    return path and well_formed(_clipped(posixpath.normpath(posixpath.join(info.context or "", path))))


Text = Annotated[str, AfterValidator(_clipped)]
Count = Annotated[int, Field(ge=0, lt=10**9)]
Ordinal = Annotated[int, Field(ge=1, lt=10**9)]
RepositoryPath = Annotated[str, AfterValidator(_from_top)]
"""Written from the review's working directory, and read as GitHub counts it: from the repository's top."""


def is_inside(path: str) -> bool:
    return path.partition("/")[0] not in ("", ".", "..")


class ReportedPosition(BaseModel):
    line: Ordinal
    column: Ordinal


class Range(BaseModel):
    start: ReportedPosition
    end: ReportedPosition

    @property
    def lines(self) -> range:
        """Those that it has text on."""
        last = self.end.line if self.end.column > 1 else self.end.line - 1
        return range(self.start.line, max(self.start.line, last) + 1)


class ReportedEdit(BaseModel):
    range: Range
    text: str


class Checked(BaseModel):
    title: Text = "A fix"
    checks: dict[Text, Text] = {}
    notes: list[Text] = []


class ReportedFix(Checked):
    edits: list[ReportedEdit]


class ReportedPatch(Checked):
    files: dict[RepositoryPath, list[ReportedEdit]]


class ReportedEvidence(BaseModel):
    kind: Text
    text: Text


class ReportedRelated(BaseModel):
    cell: Ordinal | None = None
    range: Range
    message: Text


class ReportedProof(BaseModel):
    path: Text
    source: str


class ReportedFinding(BaseModel):
    id: Text
    path: RepositoryPath
    range: Range
    rule: Text
    severity: Severity
    grounding: Grounding
    message: Text
    explanation: Text | None = None
    proof: ReportedProof | None = None
    evidence: list[ReportedEvidence] = []
    related: list[ReportedRelated] = []
    suggestion: Text | None = None
    fix: ReportedFix | None = None
    patch: ReportedPatch | None = None
    since: Literal["change", "before"] | None = None
    cell: Ordinal | None = None
    lead: bool = False

    @property
    def rank(self) -> tuple[bool, int, bool]:
        """The gravest and surest sort first."""
        return self.grounding == "unverified", SEVERITIES.index(self.severity), self.lead

    @property
    def fingerprint(self) -> str:
        """As in SARIF. An id is unique in its project, and a repository may hold several."""
        return digest(self.path, well_formed(self.id))

    @property
    def edits(self) -> dict[str, list[ReportedEdit]]:
        """All of its fix, by path."""
        if self.patch:
            return self.patch.files
        return {self.path: self.fix.edits} if self.fix else {}


class ReportedFailure(BaseModel):
    path: RepositoryPath | None = None
    critic: Text
    message: Text
    symbols: list[Text] = []


class ReportedSkip(BaseModel):
    path: RepositoryPath
    reason: Text


class ReportedReview(BaseModel):
    path: RepositoryPath
    by: list[Annotated[str, Field(pattern=r"^[\w -]{1,40}$")]]


class ReportedRuns(BaseModel):
    tests: Count = 0
    cached: Count = 0


class JsonReport(BaseModel):
    version: Literal[1]
    status: Literal["complete", "incomplete"]
    findings: list[ReportedFinding]
    failures: list[ReportedFailure] = []
    files: Count = 0
    hidden: dict[Annotated[str, Field(pattern=r"^[\w -]{1,40}$")], Count] = {}
    notes: list[Text] = []
    fixed: list[ReportedFinding] = []
    skipped: list[ReportedSkip] = []
    summary: Text | None = None
    reviewed: list[ReportedReview] = []
    ran: ReportedRuns | None = None

    @model_validator(mode="after")
    def _explain_status(self) -> Self:
        """From here on, a review is incomplete exactly when it has a failure."""
        if self.status == "incomplete" and not self.failures:
            self.failures = [ReportedFailure(critic="review", message="the report gives no reason")]
        return self


def read_reports(paths: Sequence[Path], directory: str, shards: int) -> JsonReport:
    """As one, with the worst findings first. `directory` is where the review ran. Raises SetupError."""
    reports = [_read(path, directory) for path in dict.fromkeys(paths)]
    failures = [failure for report in reports for failure in report.failures]
    if len(reports) < shards:
        missing = f"{shards - len(reports)} of {counted(shards, 'report')} did not arrive"
        failures.append(ReportedFailure(critic="review", message=f"{missing}; the job's log says why"))
    findings = {finding.fingerprint: finding for report in reports for finding in report.findings}
    runs = [report.ran for report in reports if report.ran]
    ran = ReportedRuns.model_construct(
        tests=sum(run.tests for run in runs), cached=sum(run.cached for run in runs)
    )
    return JsonReport.model_construct(
        version=1,
        status="incomplete" if failures else "complete",
        findings=sorted(findings.values(), key=lambda finding: finding.rank),
        failures=failures,
        files=sum(report.files for report in reports),
        hidden=dict(sum((Counter(report.hidden) for report in reports), Counter())),
        notes=list(dict.fromkeys(note for report in reports for note in report.notes)),
        skipped=list({file.path: file for report in reports for file in report.skipped}.values()),
        summary=_clipped(" ".join(dict.fromkeys(report.summary for report in reports if report.summary))),
        reviewed=[file for report in reports for file in report.reviewed],
        ran=ran if runs else None,
    )


def read_json(path: Path) -> Any:
    """Raises SetupError."""
    try:
        with path.open("rb") as file:
            raw = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}") from None
    if len(raw) > MOST_BYTES:
        raise SetupError(f"{path} is larger than the limit of {MOST_BYTES // 1_000_000} MB")
    try:
        return json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not JSON: {error}") from None


def _read(path: Path, directory: str) -> JsonReport:
    document = read_json(path)
    if isinstance(document, dict) and "estimate" in document:
        raise SetupError(f"{path} is from --dry-run, which reviews nothing")
    try:
        report = JsonReport.model_validate(document, context=directory)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))[:200]
        problem = f"{place}: {first['msg']}" if place else "it is not an object"
        raise SetupError(f"{path} is not a report of `review --format json`: {problem}") from None
    if report.fixed:
        raise SetupError(f"{path} is from --fix, so its lines are not the commit's; review with --suggest")
    return report
