"""Sends requests to GitHub, follows pages, waits out rate limits, and turns failures into our errors.

Answers are read into our own few fields, not into githubkit's models. Those demand every field of the
newest API, which an older GitHub Enterprise Server does not send.
"""

import itertools
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from githubkit import GitHub, TokenAuthStrategy
from githubkit.exception import GraphQLFailed, RateLimitExceeded, RequestError, RequestFailed
from githubkit.graphql import GraphQLResponse
from githubkit.response import Response
from pydantic import BaseModel, TypeAdapter

from reflect_lsp import __version__
from reflect_lsp.github import errors
from reflect_lsp.github.errors import ForbiddenError, GitHubError, NotFoundError, SetupError, UnavailableError
from reflect_lsp.github.target import variable

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_LONGEST_WAIT = 300
"""One run waits at most this many seconds for rate limits, in all."""
# What GitHub asks for after a secondary rate limit that names no time.
_USUAL_WAIT = 60
# It asks for this too, so that the limit is not reached.
_BETWEEN_WRITES = 1
_BY_STATUS = {403: ForbiddenError, 404: NotFoundError, 422: errors.RejectedError}
_BY_TYPE = {"FORBIDDEN": ForbiddenError, "INSUFFICIENT_SCOPES": ForbiddenError, "NOT_FOUND": NotFoundError}


@contextmanager
def connect(on_wait: Callable[[float], None]) -> Iterator["Client"]:
    """Takes the token and the addresses from the environment. Raises SetupError."""
    if not (token := variable("GITHUB_TOKEN") or variable("GH_TOKEN")):
        raise SetupError("set GITHUB_TOKEN to a token that may write to pull requests")
    if not re.fullmatch(r"[!-~]+", token):
        raise SetupError("the token holds a space, a line break or a character that is not ASCII")
    api_url, graphql_url = _url("GITHUB_API_URL"), _url("GITHUB_GRAPHQL_URL")
    if graphql_url and not api_url:
        raise SetupError("GITHUB_GRAPHQL_URL is set, so set GITHUB_API_URL too")
    api_url, agent = api_url or "https://api.github.com", f"reflect-lsp/{__version__}"
    # githubkit's own retries would send a POST again after a 502, which can post a review twice.
    github = GitHub(token, base_url=api_url, user_agent=agent, timeout=30, http_cache=False, auto_retry=False)
    with github:
        # GitHub Enterprise Server has /api/v3 and /api/graphql.
        yield Client(github, graphql_url or f"{api_url.removesuffix('/v3')}/graphql", on_wait)


@dataclass
class Client:
    """Each request raises GitHubError, or SetupError for a token that GitHub does not know."""

    _github: GitHub[TokenAuthStrategy]
    _graphql_url: str
    _on_wait: Callable[[float], None]
    _waited: float = 0
    _has_written: bool = False

    def get(self, path: str, shape: type[M]) -> M:
        return self._request("GET", path, lambda answer: shape.model_validate_json(answer.content))

    def get_all(self, path: str, shape: type[list[T]], **query: str) -> Iterator[T]:
        def read(answer: Response[list[T]]) -> tuple[list[T], bool]:
            return answer.parsed_data, "next" in answer.raw_response.links

        for page in itertools.count(1):
            params = {**query, "per_page": 100, "page": page}
            items, has_more = self._request("GET", path, read, params=params, response_model=shape)
            yield from items
            if not has_more:
                return

    def get_raw(self, path: str, **query: str) -> bytes:
        headers = {"Accept": "application/vnd.github.raw+json"}
        return self._request("GET", path, lambda answer: answer.content, params=query, headers=headers)

    def post(self, path: str, body: dict[str, Any]) -> None:
        self._pause_between_writes()
        self._request("POST", path, lambda _: None, json=body)

    def graphql(self, query: str, shape: type[T], **variables: object) -> T:
        def read(answer: Response[GraphQLResponse]) -> T:
            return TypeAdapter(shape).validate_python(self._github.graphql.parse_graphql_response(answer))

        if query.lstrip().startswith("mutation"):
            self._pause_between_writes()
        # githubkit's own method guesses the address, and GitHub Enterprise states it.
        body = {"query": query, "variables": variables}
        return self._request("POST", self._graphql_url, read, json=body, response_model=GraphQLResponse)

    def _pause_between_writes(self) -> None:
        if self._has_written:
            time.sleep(_BETWEEN_WRITES)
        self._has_written = True

    def _request(self, method: str, url: str, read: Callable[[Response[Any]], T], **options: Any) -> T:
        """A request that a rate limit refused has changed nothing, so it is safe to send again."""
        while True:
            try:
                return read(self._github.request(method, url, **options))
            except RateLimitExceeded as error:
                self._wait(error.retry_after.total_seconds())
            except RequestFailed as error:
                status, reason = error.response.status_code, _reason(error.response)
                if status == 401:
                    raise SetupError(f"GitHub does not accept the token: {reason}") from None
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
    with suppress(ValueError):
        parts = urlsplit(url)
        if not url or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
            return url
    raise SetupError(f"{name} must be an address that starts with https://")


def _reason(response: Response[Any]) -> str:
    try:
        answer = response.json()
        return "; ".join(map(str, [answer["message"], *answer.get("errors", [])]))[:500]
    except (ValueError, LookupError, TypeError):
        return response.raw_response.reason_phrase
