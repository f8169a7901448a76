"""Reads what a job is given: the JSON report, and the flags and variables that name its pull request and commit.

The report is untrusted input, since the job that wrote it had read somebody's code.
"""

import asyncio
import contextlib
import json
import os
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasPath, BaseModel, Field, ValidationError, ValidationInfo

from reflect_lsp.findings import SEVERITIES, Evidence, Grounding, ProofFile, Severity, UsageError
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.git import Repository
from reflect_lsp.report import counted, digest
from reflect_lsp.report.escaping import well_formed
from reflect_lsp.text import shortened

_MOST_BYTES = 50_000_000
clipped = partial(shortened, most=2000)


def _from_top(path: str, info: ValidationInfo) -> str:
    return path and well_formed(clipped(posixpath.normpath(posixpath.join(info.context or "", path))))


Text = Annotated[str, AfterValidator(clipped)]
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
    checks: dict[Text, Literal["passed", "not-run"]] = {}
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
    """Joins reports into one, which is incomplete exactly when it has a failure. Raises UsageError.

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
        findings=sorted(findings, key=_worst_first),
        failures=failures,
        files=sum(report.files for report in reports),
        hidden=dict(sum((Counter(report.hidden) for report in reports), Counter())),
        notes=list(dict.fromkeys(note for report in reports for note in report.notes)),
        skipped=list({file.path: file for report in reports for file in report.skipped}.values()),
        summary=clipped(" ".join(dict.fromkeys(report.summary for report in reports if report.summary))),
        reviewed=[file for report in reports for file in report.reviewed],
        ran=ran if runs else None,
    )


def _worst_first(finding: ReportedFinding) -> tuple[bool, int, bool]:
    return finding.grounding == "unverified", SEVERITIES.index(finding.severity), finding.lead


def read_json(path: Path) -> Any:
    """Reads a file of JSON. Raises UsageError if it is unreadable, too large or malformed."""
    try:
        with path.open("rb") as file:
            raw = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from None
    if len(raw) > _MOST_BYTES:
        raise UsageError(f"{path} is larger than the limit of {_MOST_BYTES // 1_000_000} MB")
    try:
        return json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}") from None


def _read(path: Path, directory: str) -> JsonReport:
    document = read_json(path)
    if isinstance(document, dict) and "estimate" in document:
        raise UsageError(f"{path} is from --dry-run, which reviews nothing")
    try:
        report = JsonReport.model_validate(document, context=directory)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))[:200]
        problem = f"{place}: {first['msg']}" if place else "it is not an object"
        raise UsageError(f"{path} is not a report of `review --format json`: {problem}") from None
    if report.fixed:
        raise UsageError(f"{path} is from --fix, so its lines are not the commit's; review with --suggest")
    if report.status == "incomplete" and not report.failures:
        report.failures = [ReportedFailure(critic="review", message="the report gives no reason")]
    return report


@dataclass(frozen=True)
class PullRequestAddress:
    repository: str
    number: int | None
    """It is None when the pull request is to be found by its branch."""
    branch: str | None
    """A `workflow_run` names the branch, as `owner:name`."""
    commit: str
    """This commit was reviewed."""
    is_triggered: bool
    """The push of that commit started this job, so a later push starts another."""


class _Event(BaseModel):
    """The event is a `pull_request` or a `workflow_run`, which names no pull request from a fork."""

    number: int | None = field_at("pull_request.number", None)
    pull_commit: str | None = field_at("pull_request.head.sha", None)
    run_commit: str | None = field_at("workflow_run.head_sha", None)
    owner: str | None = field_at("workflow_run.head_repository.owner.login", None)
    branch: str | None = field_at("workflow_run.head_branch", None)


def find_target(repository: str | None, number: int | None, commit: str | None) -> PullRequestAddress:
    """Each argument is a flag, which wins over the environment. Raises UsageError."""
    repository = (repository or variable("GITHUB_REPOSITORY")).strip()
    if not re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", repository, re.ASCII):
        raise UsageError("name the repository as OWNER/NAME, with --repository or GITHUB_REPOSITORY")
    path = variable("GITHUB_EVENT_PATH")
    try:
        event = _Event.model_validate(read_json(Path(path)) if path else {})
    except ValidationError:
        raise UsageError(f"GITHUB_EVENT_PATH names {path}, which is not an event of GitHub's") from None
    pushed = event.pull_commit or event.run_commit or ""
    branch = f"{event.owner}:{event.branch}" if event.owner and event.branch else None
    if not (number or event.number or branch):
        raise UsageError("this is not a job for a pull request, so name one with --pull-request")
    commit = (commit or _reviewed_commit(pushed)).strip().lower()
    if not re.fullmatch(r"[0-9a-f]{7,64}", commit):
        raise UsageError("give the hash of the commit that was reviewed, with --commit")
    return PullRequestAddress(repository, number or event.number, branch, commit, pushed.startswith(commit))


def own_directory() -> str:
    """Names the working directory from the top of its repository."""
    here = Path.cwd()
    checkout = Repository.around(here)
    return checkout.name(here) if checkout else "."


def expect_committed(paths: Collection[str]) -> None:
    """Raises UsageError if the checkout has edits in any of these files, which count from its top."""
    checkout = Repository.around(Path.cwd())
    if checkout is None or not paths:
        return
    # Without git, or without a commit, there is nothing to compare with.
    with contextlib.suppress(ToolError, OSError):
        for path in asyncio.run(checkout.changed("HEAD")):
            if (name := checkout.name(path)) not in paths or path.is_symlink():
                continue
            # git also lists a file that was only touched.
            if path.read_bytes().splitlines() != (checkout.blob(f"HEAD:{name}") or b"").splitlines():
                raise UsageError(
                    f"{name} has uncommitted edits, so a suggestion could replace the wrong lines; "
                    "review a clean checkout, or give --commit if the review was of that"
                )


def default_name(*parts: str) -> str | None:
    """The name is the same for each run of one review, and another for any other review of the pull request."""
    workflow = Path(variable("GITHUB_WORKFLOW_REF").partition("@")[0]).stem or variable("GITHUB_WORKFLOW")
    whole = "/".join(part for part in (workflow, variable("GITHUB_JOB"), *parts) if part not in ("", "."))
    name = re.sub(r"[^\w./-]+", "-", whole)[:90]
    return (name if name == whole else f"{name}-{digest(whole)[:8]}") or None


def variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _reviewed_commit(pushed: str) -> str:
    head = None
    if checkout := Repository.around(Path.cwd()):
        with contextlib.suppress(ToolError):
            head = asyncio.run(checkout.commit("HEAD"))
    is_merge = variable("GITHUB_REF").endswith("/merge") and head == variable("GITHUB_SHA")
    if is_merge and head != pushed:
        raise UsageError(
            "this checkout is GitHub's merge commit, so a suggestion could replace the wrong lines; check out"
            " `ref: ${{ github.event.pull_request.head.sha }}`, or give --commit if the review was of that"
        )
    return pushed or head or ""
