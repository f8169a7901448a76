"""The fields of GitHub's answers that we read."""

from typing import Generic, TypeVar

from pydantic import AliasPath, BaseModel, Field, field_validator

T = TypeVar("T")

_PAGE = ("repository", "pullRequest", "page")


class Overview(BaseModel):
    """A pull request."""

    number: int
    head: str = Field(validation_alias=AliasPath("head", "sha"))
    repository_url: str = Field(validation_alias=AliasPath("base", "repo", "html_url"))
    into: str = Field(validation_alias=AliasPath("base", "repo", "full_name"))
    source: str | None = Field(None, validation_alias=AliasPath("head", "repo", "full_name"))
    """None once a fork is deleted."""
    author: str | None = Field(None, validation_alias=AliasPath("user", "login"))

    @property
    def gets_read_only_token(self) -> bool:
        return self.source != self.into or self.author == "dependabot[bot]"


class ChangedFile(BaseModel):
    filename: str
    patch: str | None = None
    """GitHub leaves it out for a binary file, and for a very large diff."""


class Comment(BaseModel):
    id: str
    body: str
    is_ours: bool = Field(alias="viewerDidAuthor")

    @field_validator("body")
    @classmethod
    def _as_written(cls, body: str) -> str:
        """Editing a comment in the browser turns its line ends into CRLF."""
        return body.replace("\r\n", "\n").rstrip()


class Thread(BaseModel):
    id: str
    path: str
    is_resolved: bool = Field(validation_alias="isResolved")
    is_outdated: bool = Field(validation_alias="isOutdated")
    start_line: int | None = Field(validation_alias="startLine")
    line: int | None
    first: Comment = Field(
        Comment(id="", body="", viewerDidAuthor=False), validation_alias=AliasPath("comments", "nodes", 0)
    )

    @property
    def lines(self) -> range | None:
        """Where it is at the head. None once a push has changed those lines."""
        if self.is_outdated or not self.line:
            return None
        return range(self.start_line or self.line, self.line + 1)


class Page(BaseModel, Generic[T]):
    nodes: list[T] = Field(validation_alias=AliasPath(*_PAGE, "nodes"))
    has_more: bool = Field(validation_alias=AliasPath(*_PAGE, "pageInfo", "hasNextPage"))
    cursor: str | None = Field(validation_alias=AliasPath(*_PAGE, "pageInfo", "endCursor"))
