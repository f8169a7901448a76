"""Defines the replies of a critic and a judge. Importing this loads pydantic, so it waits for a request."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, StrictBool, model_validator

from reflect_lsp.findings import CATEGORIES, SEVERITIES, Category, ProofFile, Severity
from reflect_lsp.model.replies import Role
from reflect_lsp.model.schemas import Line, array, reader, record, text

MOST_FINDINGS, MOST_LOOKUPS = 25, 12
LOOKUP_KINDS = ("read", "old", "search", "list", "definition", "callers", "subclasses", "tests", "run")

_Word = BeforeValidator(lambda v: "-".join(v.lower().replace("_", " ").split()) if isinstance(v, str) else v)


@dataclass(frozen=True)
class Question:
    kind: str
    target: str
    path: str = ""
    """This glob narrows a search."""

    @property
    def search_text(self) -> str:
        """A text of several lines is sought by its longest."""
        return max(map(str.strip, self.target.splitlines()), key=len, default="")


def _texts(value: Any, *names: str) -> list[str]:
    table = value if isinstance(value, dict) else {}
    return [str(table.get(name) or "").encode(errors="replace").decode() for name in names]


def _questions(value: Any) -> list[Question]:
    """A look-up that makes no sense is answered with a word on that, and does not spoil the reply."""
    items = value if isinstance(value, list) else [value] if value else []
    fields = (_texts(item, "kind", "target", "path") for item in items)
    return [Question(kind.strip().lower(), target.strip(), path.strip()) for kind, target, path in fields]


def _test(value: Any) -> ProofFile | None:
    path, source = _texts(value, "path", "source")
    return ProofFile(path, source) if source.strip() else None


_Test = Annotated[ProofFile | None, BeforeValidator(_test)]
_Text = Annotated[str | None, BeforeValidator(lambda v: v if isinstance(v, str) else None)]


class Claim(BaseModel):
    path: str | None = None
    symbol: Annotated[str, BeforeValidator(lambda v: v or "")] = ""
    line: Line = None
    quote: str
    trigger: str | None = None
    explanation: _Text = None
    new: Annotated[bool | None, BeforeValidator(lambda v: v if isinstance(v, bool) else None)] = None
    rule: Annotated[str | None, _Word] = None
    category: Annotated[Category, _Word]
    severity: Annotated[Severity, _Word]
    confidence: float = Field(0.7, ge=0, le=1)
    message: str = Field(min_length=1)
    suggestion: str | None = None
    witness: str | None = None
    test: _Test = None


class RoleReply(BaseModel):
    lookups: Annotated[list[Question], BeforeValidator(_questions)] = []


class Critique(RoleReply):
    summary: _Text = None
    findings: list[Claim] = []

    @property
    def gives_findings(self) -> bool:
        """Returns True when the reply has a list of findings, even an empty one."""
        return "findings" in self.model_fields_set

    @model_validator(mode="after")
    def _says_something(self) -> "Critique":
        if not self.gives_findings and not self.lookups:
            raise ValueError("give `findings`")
        return self


class Citation(BaseModel):
    path: _Text = None
    quote: _Text = None


class Verdict(RoleReply):
    upheld: StrictBool | None = None
    reason: str = ""
    because: Annotated[Citation | None, BeforeValidator(lambda v: v if isinstance(v, dict) else None)] = None
    test: _Test = None

    @model_validator(mode="after")
    def _says_something(self) -> "Verdict":
        if self.upheld is None and not (self.lookups or self.test):
            raise ValueError("give `upheld`")
        return self


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [schema, {"type": "null"}]}


def _one_of(choices: tuple[str, ...]) -> dict[str, Any]:
    return {"type": "string", "enum": list(choices)}


_TEST = _or_null(record(path=text(200), source=text(12_000)))
_CLAIM = record(
    path=text(300),
    symbol=text(120),
    line={"type": "integer"},
    quote=text(300),
    explanation=text(700),
    new={"type": "boolean"},
    rule=text(60),
    category=_one_of(CATEGORIES),
    severity=_one_of(SEVERITIES),
    confidence={"type": "number"},
    message=text(160),
    suggestion=text(240),
    witness=text(1800, optional=True),
    test=_TEST,
)
_LOOKUP = record(kind=_one_of(LOOKUP_KINDS), target=text(1800), path=text(200, optional=True))
_LOOKUPS = array(MOST_LOOKUPS, _LOOKUP)
_CRITIQUE = record(findings=array(MOST_FINDINGS, _CLAIM), lookups=_LOOKUPS, summary=text(400))
_BECAUSE = _or_null(record(path=text(300, optional=True), quote=text(300)))
_VERDICT = record(
    reason=text(500), upheld={"type": "boolean"}, because=_BECAUSE, test=_TEST, lookups=_LOOKUPS
)
CRITIQUE = Role("critique", _CRITIQUE, reader(Critique))
VERDICT = Role("verdict", _VERDICT, reader(Verdict))
