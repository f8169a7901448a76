"""Requests to GitHub: the token, paging, rate limits, and what each failure means.

Answers are read into our own few fields, not into githubkit's models. Those demand every field of the
newest API, which an older GitHub Enterprise Server does not send.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from githubkit import GitHub, TokenAuthStrategy
from githubkit.exception import GraphQLFailed, RateLimitExceeded, RequestError, RequestFailed
from githubkit.graphql import GraphQLResponse
from githubkit.response import Response
from pydantic import TypeAdapter

from reflect_lsp import __version__
from reflect_lsp.github.errors import (
    ForbiddenError,
    GitHubError,
    NotFoundError,
    RejectedError,
    SetupError,
    UnavailableError,
)

T = TypeVar("T")

LONGEST_WAIT = 300
"""Seconds that one run spends on rate limits, in all."""
_TIMEOUT = 30
# What GitHub asks for after a secondary rate limit that names no time.
_USUAL_WAIT = 60
# It asks for this too, so that the limit is not reached.
_BETWEEN_WRITES = 1
_BY_STATUS = {403: ForbiddenError, 404: NotFoundError, 422: RejectedError}
_BY_TYPE = {"FORBIDDEN": ForbiddenError, "INSUFFICIENT_SCOPES": ForbiddenError, "NOT_FOUND": NotFoundError}


@contextmanager
def connect(
    token: str, api_url: str, graphql_url: str, on_wait: Callable[[float], None]
) -> Iterator["Client"]:
    # githubkit's own retries would send a POST again after a 502, which can post a review twice.
    github = GitHub(
        token,
        base_url=api_url,
        user_agent=f"reflect-lsp/{__version__}",
        timeout=_TIMEOUT,
        http_cache=False,
        auto_retry=False,
    )
    with github:
        yield Client(github, graphql_url, on_wait)


class Client:
    """Raises GitHubError, or SetupError for a token that GitHub does not know."""

    def __init__(
        self, github: GitHub[TokenAuthStrategy], graphql_url: str, on_wait: Callable[[float], None]
    ) -> None:
        self._github = github
        self._graphql_url = graphql_url
        self._on_wait = on_wait
        self._waited = 0.0
        self._has_written = False

    def get(self, path: str, shape: type[T]) -> T:
        return self._attempt(lambda: self._github.request("GET", path, response_model=shape).parsed_data)

    def get_all(self, path: str, shape: type[list[T]], **query: str) -> Iterator[T]:
        def page(number: int) -> tuple[list[T], bool]:
            params: dict[str, str | int] = {**query, "per_page": 100, "page": number}
            response = self._github.request("GET", path, params=params, response_model=shape)
            return response.parsed_data, "next" in response.raw_response.links

        for number in itertools.count(1):
            items, has_more = self._attempt(page, number)
            yield from items
            if not has_more:
                return

    def get_raw(self, path: str, **query: str) -> bytes:
        headers = {"Accept": "application/vnd.github.raw+json"}
        return self._attempt(lambda: self._github.request("GET", path, params=query, headers=headers).content)

    def post(self, path: str, body: dict[str, Any]) -> None:
        self._pace()
        self._attempt(lambda: self._github.request("POST", path, json=body))

    def graphql(self, query: str, shape: type[T], **variables: object) -> T:
        def ask() -> T:
            # githubkit's own method guesses the address, and GitHub Enterprise states it.
            body = {"query": query, "variables": variables}
            response = self._github.request(
                "POST", self._graphql_url, json=body, response_model=GraphQLResponse
            )
            return TypeAdapter(shape).validate_python(self._github.graphql.parse_graphql_response(response))

        if query.lstrip().startswith("mutation"):
            self._pace()
        return self._attempt(ask)

    def _pace(self) -> None:
        if self._has_written:
            time.sleep(_BETWEEN_WRITES)
        self._has_written = True

    def _attempt(self, request: Callable[..., T], *arguments: object) -> T:
        """A request that a rate limit refused has changed nothing, so it is safe to send again."""
        while True:
            try:
                return request(*arguments)
            except RateLimitExceeded as error:
                self._wait(error.retry_after.total_seconds())
            except RequestFailed as error:
                status, reason = error.response.status_code, _reason(error.response)
                if status == 429 or (status == 403 and "rate limit" in reason):
                    self._wait(_USUAL_WAIT)
                    continue
                if status == 401:
                    raise SetupError(f"GitHub does not accept the token: {reason}") from None
                kind = UnavailableError if status >= 500 else _BY_STATUS.get(status, GitHubError)
                raise kind(f"GitHub answered {status} for {error.request.url.path}: {reason}") from None
            except GraphQLFailed as error:
                first = (error.response.errors or [])[0]
                raise _BY_TYPE.get(first.type or "", GitHubError)(
                    f"GitHub answered: {first.message}"
                ) from None
            except RequestError as error:
                raise UnavailableError(f"GitHub cannot be reached: {error.exc}") from None
            except ValueError:
                raise GitHubError(
                    "the answer is not from GitHub's API; check GITHUB_API_URL and GITHUB_GRAPHQL_URL"
                ) from None

    def _wait(self, seconds: float) -> None:
        # A reset that is already past by our clock must not become a busy loop.
        seconds = max(seconds, 1)
        self._waited += seconds
        if self._waited > LONGEST_WAIT:
            raise GitHubError(f"GitHub's rate limit lasts another {seconds:.0f} s; run this again after that")
        self._on_wait(seconds)
        time.sleep(seconds)


def _reason(response: Response[Any]) -> str:
    try:
        answer = response.json()
        return "; ".join(map(str, [answer["message"], *answer.get("errors", [])]))[:500]
    except (ValueError, LookupError, TypeError):
        return response.raw_response.reason_phrase
