"""The reply that the reviser must give."""

from pydantic import BaseModel, model_validator

from reflect_lsp.model.replies import Role
from reflect_lsp.model.schemas import Line, array, reader, record, text


class Replacement(BaseModel):
    quote: str
    replacement: str
    line: Line = None
    path: str | None = None


class NewFile(BaseModel):
    path: str
    content: str


class RevisionReply(BaseModel):
    edits: list[Replacement] = []
    new_files: list[NewFile] | None = None
    imports: list[str] | None = None
    declined: str | None = None
    lesson: str | None = None

    @model_validator(mode="after")
    def _says_something(self) -> "RevisionReply":
        if not self.model_fields_set & {"edits", "new_files", "declined"}:
            raise ValueError("give `edits`, or a reason in `declined`")
        return self


REVISION = Role(
    "revision",
    record(
        lesson=text(240, optional=True),
        # A replacement may be a whole function, and llama.cpp refuses a bound above 2,000.
        edits=array(
            8,
            record(
                path=text(200, optional=True),
                quote={"type": "string"},
                line={"type": "integer"},
                replacement={"type": "string"},
            ),
        ),
        new_files=array(3, record(path=text(240), content={"type": "string"})),
        imports=array(4, text(240)),
        declined=text(240, optional=True),
    ),
    reader(RevisionReply),
)
