"""The replies that each role must give. Importing this loads pydantic, so it waits for a request."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, StrictBool

from reflect_lsp.findings import CATEGORIES, SEVERITIES, Category, Severity
from reflect_lsp.model.replies import Role
from reflect_lsp.model.schemas import Line, array, reader, record, text

MOST_FINDINGS = 8

_Word = BeforeValidator(lambda v: "-".join(v.lower().replace("_", " ").split()) if isinstance(v, str) else v)


class Claim(BaseModel):
    symbol: str = ""
    line: Line = None
    quote: str
    trigger: str | None = None
    rule: Annotated[str | None, _Word] = None
    category: Annotated[Category, _Word]
    severity: Annotated[Severity, _Word]
    confidence: float = Field(0.7, ge=0, le=1)
    message: str = Field(min_length=1)
    suggestion: str | None = None
    witness: str | None = None


class Critique(BaseModel):
    findings: list[Claim]


class Verdict(BaseModel):
    upheld: StrictBool
    reason: str = ""


_CLAIM = record(
    symbol=text(120),
    line={"type": "integer"},
    quote=text(300),
    trigger=text(240),
    rule=text(60),
    category={"type": "string", "enum": list(CATEGORIES)},
    severity={"type": "string", "enum": list(SEVERITIES)},
    confidence={"type": "number"},
    message=text(160),
    suggestion=text(240),
    witness=text(600, optional=True),
)
CRITIQUE = Role("critique", record(findings=array(MOST_FINDINGS, _CLAIM)), reader(Critique))
VERDICT = Role("verdict", record(reason=text(400), upheld={"type": "boolean"}), reader(Verdict))
