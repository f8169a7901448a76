"""The replies that each role must give. Importing this loads pydantic, so it waits for a request."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, StrictBool, ValidationError, model_validator

from reflect_lsp.findings import CATEGORIES, SEVERITIES, Category, Severity
from reflect_lsp.model.replies import Role

M = TypeVar("M", bound=BaseModel)

MOST_FINDINGS = 8

_Word = BeforeValidator(lambda v: "-".join(v.lower().replace("_", " ").split()) if isinstance(v, str) else v)
_Line = Annotated[int | None, BeforeValidator(lambda v: v if str(v).isdecimal() else None)]


class Claim(BaseModel):
    symbol: str = ""
    line: _Line = None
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


class Replacement(BaseModel):
    quote: str
    replacement: str
    line: _Line = None


class RevisionReply(BaseModel):
    edits: list[Replacement] = []
    imports: list[str] | None = None
    declined: str | None = None
    lesson: str | None = None

    @model_validator(mode="after")
    def _says_something(self) -> "RevisionReply":
        if not self.model_fields_set & {"edits", "declined"}:
            raise ValueError("give `edits`, or a reason in `declined`")
        return self


def _reader(model: type[M]) -> Callable[[Any], M]:
    def read(value: Any) -> M:
        try:
            return model.model_validate(value)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc'])) or 'reply'}: {e['msg']}" for e in error.errors()[:3])
            raise ValueError("; ".join(problems)) from None

    return read


# The schemas are written out, because strict mode wants every key required, and their bounds keep a
# small model from rambling to its length limit. Reading is more lenient than they are.
def _record(**properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _text(most: int, optional: bool = False) -> dict[str, Any]:
    return {"type": ["string", "null"] if optional else "string", "maxLength": most}


def _list(most: int, item: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "maxItems": most, "items": item}


_CLAIM = _record(
    symbol=_text(120),
    line={"type": "integer"},
    quote=_text(300),
    trigger=_text(240),
    rule=_text(60),
    category={"type": "string", "enum": list(CATEGORIES)},
    severity={"type": "string", "enum": list(SEVERITIES)},
    confidence={"type": "number"},
    message=_text(160),
    suggestion=_text(240),
    witness=_text(600, optional=True),
)
CRITIQUE = Role("critique", _record(findings=_list(MOST_FINDINGS, _CLAIM)), _reader(Critique))
VERDICT = Role("verdict", _record(reason=_text(400), upheld={"type": "boolean"}), _reader(Verdict))
REVISION = Role(
    "revision",
    _record(
        lesson=_text(240, optional=True),
        # A replacement may be a whole function, and llama.cpp refuses a bound above 2,000.
        edits=_list(
            6, _record(quote={"type": "string"}, line={"type": "integer"}, replacement={"type": "string"})
        ),
        imports=_list(4, _text(120)),
        declined=_text(240, optional=True),
    ),
    _reader(RevisionReply),
)
