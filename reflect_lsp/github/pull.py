"""One pull request: what is on it, and the few things that are written to it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import quote

from reflect_lsp.github import queries
from reflect_lsp.github.answers import ChangedFile, Comment, Overview, Page, Thread
from reflect_lsp.github.client import Client
from reflect_lsp.github.errors import NotFoundError
from reflect_lsp.github.target import PullRequestAddress

T = TypeVar("T")

_HUNK = re.compile(r"^@@ -\S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


@dataclass(frozen=True)
class Draft:
    """A comment on lines of the head."""

    path: str
    lines: range
    body: str


def find_number(client: Client, target: PullRequestAddress) -> int | None:
    """None when no open pull request has the target's branch at its commit."""
    if target.number:
        return target.number
    pulls = client.get_all(f"/repos/{target.repository}/pulls", list[Overview], head=target.branch or "")
    return next((pull.number for pull in pulls if pull.head.startswith(target.commit)), None)


class PullRequest:
    def __init__(self, client: Client, repository: str, number: int) -> None:
        self._client = client
        self._repository = repository
        self._number = number
        self._path = f"/repos/{repository}/pulls/{number}"

    def overview(self) -> Overview:
        return self._client.get(self._path, Overview)

    def hunks(self) -> dict[str, list[range]]:
        """By path, the runs of lines that the diff shows. A comment must lie within one."""
        return {
            file.filename: [
                range(int(start), int(start) + int(count or 1))
                for start, count in _HUNK.findall(file.patch or "")
            ]
            for file in self._client.get_all(f"{self._path}/files", list[ChangedFile])
        }

    def file(self, path: str, commit: str) -> bytes:
        """Empty if the commit lacks it, since a fix may create a file."""
        try:
            return self._client.get_raw(f"/repos/{self._repository}/contents/{quote(path)}", ref=commit)
        except NotFoundError:
            return b""

    def own_comments(self) -> list[Comment]:
        """Anyone can copy a marker, so only the author tells which comments are ours."""
        return [comment for comment in self._nodes(queries.COMMENTS, Page[Comment]) if comment.is_ours]

    def own_threads(self) -> list[Thread]:
        return [thread for thread in self._nodes(queries.THREADS, Page[Thread]) if thread.first.is_ours]

    def add_review(self, commit: str, body: str, drafts: Sequence[Draft]) -> None:
        comments = []
        for draft in drafts:
            comment = {"path": draft.path, "body": draft.body, "line": draft.lines[-1], "side": "RIGHT"}
            if len(draft.lines) > 1:
                comment |= {"start_line": draft.lines[0], "start_side": "RIGHT"}
            comments.append(comment)
        review = {"commit_id": commit, "event": "COMMENT", "body": body, "comments": comments}
        self._client.post(f"{self._path}/reviews", review)

    def add_comment(self, body: str) -> None:
        self._client.post(f"/repos/{self._repository}/issues/{self._number}/comments", {"body": body})

    def edit_comment(self, comment: Comment, body: str) -> None:
        self._client.graphql(queries.EDIT_COMMENT, dict, id=comment.id, body=body)

    def edit_thread(self, thread: Thread, body: str) -> None:
        self._client.graphql(queries.EDIT_THREAD, dict, id=thread.first.id, body=body)

    def set_resolved(self, thread: Thread, is_resolved: bool) -> None:
        self._client.graphql(queries.RESOLVE if is_resolved else queries.REOPEN, dict, id=thread.id)

    def _nodes(self, query: str, shape: type[Page[T]]) -> Iterator[T]:
        owner, name = self._repository.split("/")
        cursor = None
        while True:
            page = self._client.graphql(
                query, shape, owner=owner, name=name, number=self._number, cursor=cursor
            )
            yield from page.nodes
            if not page.has_more:
                return
            cursor = page.cursor
