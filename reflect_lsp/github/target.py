"""Finds which pull request and commit a report is about, from the flags and GitHub Actions' variables."""

import asyncio
import contextlib
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from reflect_lsp.github.errors import SetupError
from reflect_lsp.github.reading import field_at, read_json
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.git import Repository
from reflect_lsp.report import digest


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
    """Each argument is a flag, which wins over the environment. Raises SetupError."""
    repository = (repository or variable("GITHUB_REPOSITORY")).strip()
    if not re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", repository, re.ASCII):
        raise SetupError("name the repository as OWNER/NAME, with --repository or GITHUB_REPOSITORY")
    path = variable("GITHUB_EVENT_PATH")
    try:
        event = _Event.model_validate(read_json(Path(path)) if path else {})
    except ValidationError:
        raise SetupError(f"GITHUB_EVENT_PATH names {path}, which is not an event of GitHub's") from None
    pushed = event.pull_commit or event.run_commit or ""
    branch = f"{event.owner}:{event.branch}" if event.owner and event.branch else None
    if not (number or event.number or branch):
        raise SetupError("this is not a job for a pull request, so name one with --pull-request")
    commit = (commit or _reviewed_commit(pushed)).strip().lower()
    if not re.fullmatch(r"[0-9a-f]{7,64}", commit):
        raise SetupError("give the hash of the commit that was reviewed, with --commit")
    return PullRequestAddress(repository, number or event.number, branch, commit, pushed.startswith(commit))


def own_directory() -> str:
    """Names the working directory from the top of its repository."""
    here = Path.cwd()
    checkout = Repository.around(here)
    return checkout.name(here) if checkout else "."


def expect_committed(paths: Collection[str]) -> None:
    """Raises SetupError if the checkout has edits in any of these files, which count from its top."""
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
                raise SetupError(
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
    checkout = Repository.around(Path.cwd())
    try:
        head = asyncio.run(checkout.commit("HEAD")) if checkout else None
    except ToolError:
        head = None
    is_merge = variable("GITHUB_REF").endswith("/merge") and head == variable("GITHUB_SHA")
    if is_merge and head != pushed:
        raise SetupError(
            "this checkout is GitHub's merge commit, so a suggestion could replace the wrong lines; check out"
            " `ref: ${{ github.event.pull_request.head.sha }}`, or give --commit if the review was of that"
        )
    return pushed or head or ""
