"""Reads and writes a pull request: follows pages, waits out rate limits, and turns failures into our errors.

Answers are read into our own few fields, not into githubkit's models. Those demand every field of the
newest API, which an older GitHub Enterprise Server does not send.
"""

import itertools
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar
from urllib.parse import quote

from githubkit import GitHub, TokenAuthStrategy
from githubkit.exception import GraphQLFailed, RateLimitExceeded, RequestError, RequestFailed
from githubkit.graphql import GraphQLResponse
from githubkit.response import Response
from pydantic import AfterValidator, AliasPath, BaseModel, Field, TypeAdapter

from reflect_lsp import __version__
from reflect_lsp.findings import UsageError
from reflect_lsp.github.reading import field_at, variable
from reflect_lsp.settings.loading import is_http

T = TypeVar("T")
_Reader = Callable[[Response[Any]], T]
Draft = dict[str, object]
"""A draft is a comment on lines of the head that has yet to be posted."""

_LONGEST_WAIT = 300
"""One run waits at most this many seconds for rate limits, in all."""
# What GitHub asks for after a secondary rate limit that names no time.
_USUAL_WAIT = 60
# It asks for this too, so that the limit is not reached.
_BETWEEN_WRITES = 1
_RAW = {"Accept": "application/vnd.github.raw+json"}
_HUNK = re.compile(r"^@@ -\S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
# Only in GraphQL can a thread be resolved, or a token learn which comments it wrote.
_PAGE = """
query($owner: String!, $name: String!, $number: Int!, $cursor: String) {
  repository(owner: $owner, name: $name) {
    pullRequest(number: $number) {
      page: %s(first: 100, after: $cursor) { pageInfo { hasNextPage endCursor } nodes { %s } }
    }
  }
}"""
_COMMENT = "id body viewerDidAuthor"
_THREAD = f"id path isResolved isOutdated startLine line comments(first: 1) {{ nodes {{ {_COMMENT} }} }}"
_EDIT = "mutation($id: ID!, $body: String!) { %s(input: {%s: $id, body: $body}) { clientMutationId } }"
_RESOLVE = "mutation($id: ID!) { %s(input: {threadId: $id}) { clientMutationId } }"


class GitHubError(Exception):
    """GitHub did not do what it was asked."""


class ForbiddenError(GitHubError):
    """The token lacks a permission."""


class NotFoundError(GitHubError):
    """The resource does not exist, or the token may not know that it does."""


class RejectedError(GitHubError):
    """GitHub understood the request, and refused its content."""


class UnavailableError(GitHubError):
    """No proper answer came, so a write may or may not have happened."""


class MovedError(GitHubError):
    """The report is not of the pull request's head."""


_BY_STATUS = {403: ForbiddenError, 404: NotFoundError, 422: RejectedError}
_BY_TYPE = {"FORBIDDEN": ForbiddenError, "INSUFFICIENT_SCOPES": ForbiddenError, "NOT_FOUND": NotFoundError}


@contextmanager
def connect(on_wait: Callable[[float], None]) -> Iterator["Client"]:
    """Takes the token and the addresses from the environment. Raises UsageError."""
    if not (token := variable("GITHUB_TOKEN") or variable("GH_TOKEN")):
        raise UsageError("set GITHUB_TOKEN to a token that may write to pull requests")
    if not re.fullmatch(r"[!-~]+", token):
        raise UsageError("the token holds a space, a line break or a character that is not ASCII")
    api_url, graphql_url = _url("GITHUB_API_URL"), _url("GITHUB_GRAPHQL_URL")
    if graphql_url and not api_url:
        raise UsageError("GITHUB_GRAPHQL_URL is set, so set GITHUB_API_URL too")
    api_url, agent = api_url or "https://api.github.com", f"reflect-lsp/{__version__}"
    # githubkit's own retries would send a POST again after a 502, which can post a review twice.
    github = GitHub(token, base_url=api_url, user_agent=agent, timeout=30, http_cache=False, auto_retry=False)
    with github:
        # GitHub Enterprise Server has /api/v3 and /api/graphql.
        yield Client(github, graphql_url or f"{api_url.removesuffix('/v3')}/graphql", on_wait)


@dataclass
class Client:
    """Each request raises GitHubError, or UsageError for a token that GitHub does not know."""

    _github: GitHub[TokenAuthStrategy]
    _graphql_url: str
    _on_wait: Callable[[float], None]
    _waited: float = 0
    _has_written: bool = False

    def get_all(self, path: str, shape: type[list[T]], **query: str) -> Iterator[T]:
        def read(answer: Response[list[T]]) -> tuple[list[T], bool]:
            return answer.parsed_data, "next" in answer.raw_response.links

        for page in itertools.count(1):
            params = {**query, "per_page": 100, "page": page}
            items, has_more = self.request("GET", path, read, params=params, response_model=shape)
            yield from items
            if not has_more:
                return

    def post(self, path: str, body: dict[str, Any]) -> None:
        self.request("POST", path, lambda _: None, is_write=True, json=body)

    def graphql(self, query: str, shape: type[T], **variables: object) -> T:
        def read(answer: Response[GraphQLResponse]) -> T:
            return TypeAdapter(shape).validate_python(self._github.graphql.parse_graphql_response(answer))

        # githubkit's own method guesses the address, and GitHub Enterprise states it.
        options = {"json": {"query": query, "variables": variables}, "response_model": GraphQLResponse}
        return self.request("POST", self._graphql_url, read, query.startswith("mutation"), **options)

    def request(self, method: str, url: str, read: _Reader[T], is_write: bool = False, **options: Any) -> T:
        """A request that a rate limit refused has changed nothing, so it is safe to send again."""
        if is_write and self._has_written:
            time.sleep(_BETWEEN_WRITES)
        self._has_written |= is_write
        while True:
            try:
                return read(self._github.request(method, url, **options))
            except RateLimitExceeded as error:
                self._wait(error.retry_after.total_seconds())
            except RequestFailed as error:
                status, reason = error.response.status_code, _reason(error.response)
                if status == 401:
                    raise UsageError(f"GitHub does not accept the token: {reason}") from None
                if not (status == 429 or (status == 403 and "rate limit" in reason)):
                    kind = UnavailableError if status >= 500 else _BY_STATUS.get(status, GitHubError)
                    raise kind(f"GitHub answered {status} for {error.request.url.path}: {reason}") from None
                self._wait(_USUAL_WAIT)
            except GraphQLFailed as error:
                first = (error.response.errors or [])[0]
                kind = _BY_TYPE.get(first.type or "", GitHubError)
                raise kind(f"GitHub answered: {first.message}") from None
            except RequestError as error:
                raise UnavailableError(f"GitHub cannot be reached: {error.exc}") from None
            except ValueError:
                advice = "check GITHUB_API_URL and GITHUB_GRAPHQL_URL"
                raise GitHubError(f"the answer is not from GitHub's API; {advice}") from None

    def _wait(self, seconds: float) -> None:
        # A reset that is already past by our clock must not become a busy loop.
        seconds = max(seconds, 1)
        self._waited += seconds
        if self._waited > _LONGEST_WAIT:
            raise GitHubError(f"GitHub's rate limit lasts another {seconds:.0f} s; run this again after that")
        self._on_wait(seconds)
        time.sleep(seconds)


def _url(name: str) -> str:
    url = variable(name).rstrip("/")
    if url and not is_http(url):
        raise UsageError(f"{name} must be an address that starts with https://")
    return url


def _reason(response: Response[Any]) -> str:
    with suppress(ValueError, LookupError, TypeError):
        answer = response.json()
        return "; ".join(map(str, [answer["message"], *answer.get("errors", [])]))[:500]
    return response.raw_response.reason_phrase


class Overview(BaseModel):
    number: int
    head: str = field_at("head.sha")
    repository_url: str = field_at("base.repo.html_url")
    into: str = field_at("base.repo.full_name")
    source: str | None = field_at("head.repo.full_name", None)
    """It is None once the fork is deleted."""
    author: str | None = field_at("user.login", None)

    @property
    def gets_read_only_token(self) -> bool:
        return self.source != self.into or self.author == "dependabot[bot]"


class _ChangedFile(BaseModel):
    filename: str
    patch: str | None = None
    """GitHub leaves it out for a binary file, and for a very large diff."""


class Comment(BaseModel):
    id: str
    body: Annotated[str, AfterValidator(lambda body: body.replace("\r\n", "\n").rstrip())]
    """Editing a comment in the browser turns its line ends into CRLF."""
    is_ours: bool = Field(alias="viewerDidAuthor")


class Thread(BaseModel):
    id: str
    path: str
    is_resolved: bool = field_at("isResolved")
    is_outdated: bool = field_at("isOutdated")
    start_line: int | None = field_at("startLine")
    line: int | None
    first: Comment = Field(
        Comment(id="", body="", viewerDidAuthor=False), validation_alias=AliasPath("comments", "nodes", 0)
    )

    @property
    def lines(self) -> range | None:
        """Returns its lines at the head, or None once a push has changed them."""
        if self.is_outdated or not self.line:
            return None
        return range(self.start_line or self.line, self.line + 1)


class _Page(BaseModel, Generic[T]):
    nodes: list[T] = field_at("repository.pullRequest.page.nodes")
    has_more: bool = field_at("repository.pullRequest.page.pageInfo.hasNextPage")
    cursor: str | None = field_at("repository.pullRequest.page.pageInfo.endCursor")


def draft(path: str, lines: range, body: str) -> Draft:
    start = {"start_line": lines[0], "start_side": "RIGHT"} if len(lines) > 1 else {}
    return {"path": path, "body": body, "line": lines[-1], "side": "RIGHT", **start}


class PullRequest:
    def __init__(self, client: Client, repository: str, number: int) -> None:
        self._client, self._repository, self._number = client, repository, number
        self._path = f"/repos/{repository}/pulls/{number}"

    def overview(self, commit: str) -> Overview:
        """Raises MovedError unless that commit is the head."""
        overview = self._client.request("GET", self._path, lambda a: Overview.model_validate_json(a.content))
        if not overview.head.startswith(commit):
            raise MovedError(f"the report is of {commit[:7]}, and the pull request is at {overview.head[:7]}")
        return overview

    def hunks(self) -> dict[str, list[range]]:
        """Returns the runs of lines that the diff shows, by path. A comment must lie within one."""
        hunks = {}
        for file in self._client.get_all(f"{self._path}/files", list[_ChangedFile]):
            headers = _HUNK.findall(file.patch or "")
            hunks[file.filename] = [range(int(at), int(at) + int(count or 1)) for at, count in headers]
        return hunks

    def file(self, path: str, commit: str) -> bytes:
        """A file that the commit lacks is empty, since a fix may create it."""
        url = f"/repos/{self._repository}/contents/{quote(path)}"
        with suppress(NotFoundError):
            return self._client.request("GET", url, lambda a: a.content, params={"ref": commit}, headers=_RAW)
        return b""

    def own_comments(self) -> list[Comment]:
        """Anyone can copy a marker, so only the author tells which comments are ours."""
        return [comment for comment in self._nodes("comments", _COMMENT, _Page[Comment]) if comment.is_ours]

    def own_threads(self) -> list[Thread]:
        return [one for one in self._nodes("reviewThreads", _THREAD, _Page[Thread]) if one.first.is_ours]

    def add_review(self, commit: str, body: str, drafts: Sequence[Draft]) -> None:
        review = {"commit_id": commit, "event": "COMMENT", "body": body, "comments": drafts}
        self._client.post(f"{self._path}/reviews", review)

    def add_comment(self, body: str) -> None:
        self._client.post(f"/repos/{self._repository}/issues/{self._number}/comments", {"body": body})

    def edit_comment(self, comment: Comment, body: str) -> None:
        self._client.graphql(_EDIT % ("updateIssueComment", "id"), dict, id=comment.id, body=body)

    def edit_thread(self, thread: Thread, body: str) -> None:
        mutation = _EDIT % ("updatePullRequestReviewComment", "pullRequestReviewCommentId")
        self._client.graphql(mutation, dict, id=thread.first.id, body=body)

    def set_resolved(self, thread: Thread, is_resolved: bool) -> None:
        name = "resolveReviewThread" if is_resolved else "unresolveReviewThread"
        self._client.graphql(_RESOLVE % name, dict, id=thread.id)

    def _nodes(self, connection: str, fields: str, shape: type[_Page[T]]) -> Iterator[T]:
        owner, name = self._repository.split("/")
        pull = {"owner": owner, "name": name, "number": self._number}
        cursor, has_more = None, True
        while has_more:
            page = self._client.graphql(_PAGE % (connection, fields), shape, **pull, cursor=cursor)
            yield from page.nodes
            cursor, has_more = page.cursor, page.has_more
