"""The replies that each role must give. Importing this loads pydantic, so it waits for a request."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, StrictBool, model_validator

from reflect_lsp.findings import CATEGORIES, SEVERITIES, Category, Severity
from reflect_lsp.model.replies import Role
from reflect_lsp.model.schemas import Line, array, reader, record, text
from reflect_lsp.review.model.lookups import IN_A_ROUND, KINDS

MOST_FINDINGS = 8

_Word = BeforeValidator(lambda v: "-".join(v.lower().replace("_", " ").split()) if isinstance(v, str) else v)


class Claim(BaseModel):
    path: str | None = None
    symbol: str = ""
    line: Line = None
    quote: str
    trigger: str | None = None
    new: Annotated[bool | None, BeforeValidator(lambda v: v if isinstance(v, bool) else None)] = None
    rule: Annotated[str | None, _Word] = None
    category: Annotated[Category, _Word]
    severity: Annotated[Severity, _Word]
    confidence: float = Field(0.7, ge=0, le=1)
    message: str = Field(min_length=1)
    suggestion: str | None = None
    witness: str | None = None


class Lookup(BaseModel):
    kind: str = ""
    target: str = ""


def _lookups(value: Any) -> list[dict[str, str]]:
    """A look-up that makes no sense is answered with a word on that, and does not spoil the reply."""
    items = value if isinstance(value, list) else [value] if value else []
    tables = (item if isinstance(item, dict) else {} for item in items)
    texts = ({name: str(table.get(name) or "") for name in ("kind", "target")} for table in tables)
    return [
        {"kind": t["kind"].strip().lower(), "target": t["target"].encode(errors="replace").decode()}
        for t in texts
    ]


class Critique(BaseModel):
    findings: list[Claim] = []
    lookups: Annotated[list[Lookup], BeforeValidator(_lookups)] = []

    @property
    def gives_findings(self) -> bool:
        """An empty list counts."""
        return "findings" in self.model_fields_set

    @model_validator(mode="after")
    def _says_something(self) -> "Critique":
        if not self.gives_findings and not self.lookups:
            raise ValueError("give `findings`")
        return self


class Verdict(BaseModel):
    upheld: StrictBool
    reason: str = ""


_CLAIM = record(
    path=text(200),
    symbol=text(120),
    line={"type": "integer"},
    quote=text(300),
    trigger=text(240),
    new={"type": "boolean"},
    rule=text(60),
    category={"type": "string", "enum": list(CATEGORIES)},
    severity={"type": "string", "enum": list(SEVERITIES)},
    confidence={"type": "number"},
    message=text(160),
    suggestion=text(240),
    witness=text(1800, optional=True),
)
_FINDINGS = array(MOST_FINDINGS, _CLAIM)
_LOOKUP = record(kind={"type": "string", "enum": list(KINDS)}, target=text(1800))
CRITIQUE = Role("critique", record(findings=_FINDINGS, lookups=array(IN_A_ROUND, _LOOKUP)), reader(Critique))
LAST_CRITIQUE = Role("critique", record(findings=_FINDINGS), reader(Critique))
VERDICT = Role("verdict", record(reason=text(400), upheld={"type": "boolean"}), reader(Verdict))
