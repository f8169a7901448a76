"""Reads the JSON report as untrusted input: the job that wrote it had read somebody's code."""

import json
import posixpath
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasPath, BaseModel, Field, ValidationError, ValidationInfo

from reflect_lsp.findings import SEVERITIES, Evidence, Grounding, ProofFile, Severity
from reflect_lsp.github.errors import SetupError
from reflect_lsp.report import clipped, counted, digest
from reflect_lsp.report.escaping import well_formed

_MOST_BYTES = 50_000_000
shortened = partial(clipped, most=2000)


def _from_top(path: str, info: ValidationInfo) -> str:
    return path and well_formed(shortened(posixpath.normpath(posixpath.join(info.context or "", path))))


Text = Annotated[str, AfterValidator(shortened)]
Count = Annotated[int, Field(ge=0, lt=10**9)]
Label = Annotated[str, Field(pattern=r"^[\w -]{1,40}$")]
Ordinal = Annotated[int, Field(ge=1, lt=10**9)]
RepositoryPath = Annotated[str, AfterValidator(_from_top)]
"""A path is written from the review's working directory, and read from the repository's top."""


def is_inside(path: str) -> bool:
    return path.partition("/")[0] not in ("", ".", "..")


def field_at(keys: str, default: Any = ...) -> Any:
    """Declares a model's field that is read from a nested object, by keys with dots between them."""
    return Field(default, validation_alias=AliasPath(*keys.split(".")))


class _Place(BaseModel):
    cell: Ordinal | None = None
    line: Ordinal = field_at("range.start.line")
    column: Ordinal = field_at("range.start.column")
    end_line: Ordinal = field_at("range.end.line")
    end_column: Ordinal = field_at("range.end.column")

    @property
    def lines(self) -> range:
        """Returns the lines on which the range has text."""
        last = self.end_line if self.end_column > 1 else self.end_line - 1
        return range(self.line, max(self.line, last) + 1)


class ReportedEdit(_Place):
    text: str


class _Related(_Place):
    message: Text


class ReportedFix(BaseModel):
    """A finding's `fix` has `edits`, and its `patch` has `files`."""

    title: Text = "A fix"
    checks: dict[Text, Text] = {}
    notes: list[Text] = []
    edits: list[ReportedEdit] = []
    files: dict[RepositoryPath, list[ReportedEdit]] = {}


class ReportedFinding(_Place):
    id: Text
    path: RepositoryPath
    rule: Text
    severity: Severity
    grounding: Grounding
    message: Text
    explanation: Text | None = None
    proof: ProofFile | None = None
    evidence: list[Evidence] = []
    related: list[_Related] = []
    suggestion: Text | None = None
    fix: ReportedFix | None = None
    patch: ReportedFix | None = None
    since: Literal["change", "before"] | None = None
    lead: bool = False

    @property
    def fingerprint(self) -> str:
        """It equals the one in SARIF. An id is unique in its project, and a repository may hold several."""
        return digest(self.path, well_formed(self.id))


class ReportedFailure(BaseModel):
    path: RepositoryPath | None = None
    critic: Text
    message: Text
    symbols: list[Text] = []


class _Skip(BaseModel):
    path: RepositoryPath
    reason: Text


class _Reviewed(BaseModel):
    path: RepositoryPath
    by: tuple[Label, ...]


class _Ran(BaseModel):
    tests: Count = 0
    cached: Count = 0


class JsonReport(BaseModel):
    version: Literal[1]
    status: Literal["complete", "incomplete"]
    findings: list[ReportedFinding]
    failures: list[ReportedFailure] = []
    files: Count = 0
    hidden: dict[Label, Count] = {}
    notes: list[Text] = []
    fixed: list[ReportedFinding] = []
    skipped: list[_Skip] = []
    summary: Text | None = None
    reviewed: list[_Reviewed] = []
    ran: _Ran | None = None


def read_reports(paths: Sequence[Path], directory: str, shards: int) -> JsonReport:
    """Joins reports into one, which is incomplete exactly when it has a failure. Raises SetupError.

    `directory` is where the review ran.
    """
    reports = [_read(path, directory) for path in dict.fromkeys(paths)]
    failures = [failure for report in reports for failure in report.failures]
    if len(reports) < shards:
        missing = f"{shards - len(reports)} of {counted(shards, 'report')} did not arrive"
        failures.append(ReportedFailure(critic="review", message=f"{missing}; the job's log says why"))
    findings = {finding.fingerprint: finding for report in reports for finding in report.findings}.values()
    runs = [report.ran for report in reports if report.ran]
    ran = _Ran.model_construct(tests=sum(r.tests for r in runs), cached=sum(r.cached for r in runs))
    return JsonReport.model_construct(
        version=1,
        status="incomplete" if failures else "complete",
        findings=sorted(findings, key=_worst_first),
        failures=failures,
        files=sum(report.files for report in reports),
        hidden=dict(sum((Counter(report.hidden) for report in reports), Counter())),
        notes=list(dict.fromkeys(note for report in reports for note in report.notes)),
        skipped=list({file.path: file for report in reports for file in report.skipped}.values()),
        summary=shortened(" ".join(dict.fromkeys(report.summary for report in reports if report.summary))),
        reviewed=[file for report in reports for file in report.reviewed],
        ran=ran if runs else None,
    )


def _worst_first(finding: ReportedFinding) -> tuple[bool, int, bool]:
    return finding.grounding == "unverified", SEVERITIES.index(finding.severity), finding.lead


def read_json(path: Path) -> Any:
    """Reads a file of JSON. Raises SetupError if it is unreadable, too large or malformed."""
    try:
        with path.open("rb") as file:
            raw = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}") from None
    if len(raw) > _MOST_BYTES:
        raise SetupError(f"{path} is larger than the limit of {_MOST_BYTES // 1_000_000} MB")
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
    if report.status == "incomplete" and not report.failures:
        report.failures = [ReportedFailure(critic="review", message="the report gives no reason")]
    return report
