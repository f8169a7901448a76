"""Which pull request and commit a report is about, from the flags and GitHub Actions' variables."""

import asyncio
import contextlib
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError

from reflect_lsp.github.errors import SetupError
from reflect_lsp.github.reading import read_json
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.git import Repository
from reflect_lsp.report.summary import digest

_PUBLIC_API = "https://api.github.com"


@dataclass(frozen=True)
class Access:
    token: str = field(repr=False)
    api_url: str
    graphql_url: str


@dataclass(frozen=True)
class PullRequestAddress:
    repository: str
    """`owner/name`."""
    number: int | None
    """None when the pull request is to be found by its branch."""
    branch: str | None
    """`owner:name`, in a `workflow_run`."""
    commit: str
    """What was reviewed."""
    is_triggered: bool
    """The push of that commit started this job, so a later push starts another."""


class _Event(BaseModel):
    """A `pull_request` event, or a `workflow_run`, which names no pull request when it is from a fork."""

    number: int | None = Field(None, validation_alias=AliasPath("pull_request", "number"))
    commit: str | None = Field(
        None,
        validation_alias=AliasChoices(
            AliasPath("pull_request", "head", "sha"), AliasPath("workflow_run", "head_sha")
        ),
    )
    owner: str | None = Field(
        None, validation_alias=AliasPath("workflow_run", "head_repository", "owner", "login")
    )
    branch: str | None = Field(None, validation_alias=AliasPath("workflow_run", "head_branch"))


def find_access() -> Access:
    """Raises SetupError."""
    token = _variable("GITHUB_TOKEN") or _variable("GH_TOKEN")
    if not token:
        raise SetupError("set GITHUB_TOKEN to a token that may write to pull requests")
    if not re.fullmatch(r"[!-~]+", token):
        raise SetupError("the token holds a space, a line break or a character that is not ASCII")
    api_url, graphql_url = _url("GITHUB_API_URL"), _url("GITHUB_GRAPHQL_URL")
    if graphql_url and not api_url:
        raise SetupError("GITHUB_GRAPHQL_URL is set, so set GITHUB_API_URL too")
    api_url = api_url or _PUBLIC_API
    # GitHub Enterprise Server has /api/v3 and /api/graphql.
    return Access(token, api_url, graphql_url or f"{api_url.removesuffix('/v3')}/graphql")


def find_target(repository: str | None, number: int | None, commit: str | None) -> PullRequestAddress:
    """Each argument is a flag, which wins over the environment. Raises SetupError."""
    repository = (repository or _variable("GITHUB_REPOSITORY")).strip()
    if not re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", repository, re.ASCII):
        raise SetupError("name the repository as OWNER/NAME, with --repository or GITHUB_REPOSITORY")
    event = _event()
    branch = f"{event.owner}:{event.branch}" if event.owner and event.branch else None
    if not (number or event.number or branch):
        raise SetupError("this is not a job for a pull request, so name one with --pull-request")
    commit = (commit or _reviewed_commit(event)).strip().lower()
    if not re.fullmatch(r"[0-9a-f]{7,64}", commit):
        raise SetupError("give the hash of the commit that was reviewed, with --commit")
    is_triggered = (event.commit or "").startswith(commit)
    return PullRequestAddress(repository, number or event.number, branch, commit, is_triggered)


def own_directory() -> str:
    """The working directory, from the top of its repository."""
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
    """The same for each run of one review, and another for any other review of the pull request."""
    workflow = Path(_variable("GITHUB_WORKFLOW_REF").partition("@")[0]).stem or _variable("GITHUB_WORKFLOW")
    whole = "/".join(part for part in (workflow, _variable("GITHUB_JOB"), *parts) if part not in ("", "."))
    name = re.sub(r"[^\w./-]+", "-", whole)[:90]
    return (name if name == whole else f"{name}-{digest(whole)[:8]}") or None


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _url(name: str) -> str:
    url = _variable(name).rstrip("/")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if url and not is_valid:
        raise SetupError(f"{name} must be an address that starts with https://")
    return url


def _event() -> _Event:
    path = _variable("GITHUB_EVENT_PATH")
    try:
        return _Event.model_validate(read_json(Path(path)) if path else {})
    except ValidationError:
        raise SetupError(f"GITHUB_EVENT_PATH names {path}, which is not an event of GitHub's") from None


def _reviewed_commit(event: _Event) -> str:
    checkout = Repository.around(Path.cwd())
    try:
        head = asyncio.run(checkout.commit("HEAD")) if checkout else None
    except ToolError:
        head = None
    is_merge = _variable("GITHUB_REF").endswith("/merge") and head == _variable("GITHUB_SHA")
    if is_merge and head != event.commit:
        raise SetupError(
            "this checkout is GitHub's merge commit, so a suggestion could replace the wrong lines; check out"
            " `ref: ${{ github.event.pull_request.head.sha }}`, or give --commit if the review was of that"
        )
    return event.commit or head or ""
