"""Reads a pull request's diff, threads and comments, and writes ours."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Generic, TypeVar
from urllib.parse import quote

from pydantic import AfterValidator, AliasPath, BaseModel, Field

from reflect_lsp.github.client import Client
from reflect_lsp.github.errors import NotFoundError
from reflect_lsp.github.reading import field_at

T = TypeVar("T")
Draft = dict[str, object]
"""A draft is a comment on lines of the head that has yet to be posted."""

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

    def overview(self) -> Overview:
        return self._client.get(self._path, Overview)

    def hunks(self) -> dict[str, list[range]]:
        """Returns the runs of lines that the diff shows, by path. A comment must lie within one."""
        hunks = {}
        for file in self._client.get_all(f"{self._path}/files", list[_ChangedFile]):
            headers = _HUNK.findall(file.patch or "")
            hunks[file.filename] = [range(int(at), int(at) + int(count or 1)) for at, count in headers]
        return hunks

    def file(self, path: str, commit: str) -> bytes:
        """A file that the commit lacks is empty, since a fix may create it."""
        try:
            return self._client.get_raw(f"/repos/{self._repository}/contents/{quote(path)}", ref=commit)
        except NotFoundError:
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
        query, pull, cursor = _PAGE % (connection, fields), {"owner": owner, "name": name}, None
        while True:
            page = self._client.graphql(query, shape, **pull, number=self._number, cursor=cursor)
            yield from page.nodes
            if not page.has_more:
                return
            cursor = page.cursor
