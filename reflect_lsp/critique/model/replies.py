"""Defines the model's replies. Importing this loads pydantic, so it waits for a request.

Each field is annotated with the schema that the model is given for it. Strict mode wants every key required, and the
bounds keep a small model from rambling to its length limit. Reading is more lenient than the schema.
"""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, StrictBool, ValidationError

from reflect_lsp.findings import CATEGORIES, SEVERITIES, Category, ProofFile, Severity
from reflect_lsp.model.conversation import Role

M = TypeVar("M", bound=BaseModel)
Schema = dict[str, Any]

MOST_FINDINGS, MOST_LOOKUPS = 25, 12
LOOKUP_KINDS = ("read", "old", "search", "list", "definition", "callers", "subclasses", "tests", "run")
_PREDICATES = {"missing": "is missing", "model_type": "should be a JSON object"}


def role(name: str, model: type[M]) -> Role[M]:
    def read(value: Any) -> M:
        try:
            return model.model_validate(value)
        except ValidationError as error:
            problems = (_problem(e["loc"], e["type"], e["msg"]) for e in error.errors()[:3])
            raise ValueError("; ".join(problems)) from None

    return Role(name, schema_of(model), read)


def _problem(path: tuple[int | str, ...], kind: str, message: str) -> str:
    """Words one of pydantic's errors for the model and the user, with the field in place of its own subject."""
    subject = f"`{'.'.join(map(str, path))}`" if path else "it"
    return f"{subject} {_PREDICATES.get(kind) or message.removeprefix('Value ').partition(' ')[2]}"


def schema_of(model: type[BaseModel]) -> Schema:
    notes = ((name, note) for name, field in model.model_fields.items() for note in field.metadata)
    return _record({name: note for name, note in notes if isinstance(note, dict)})


def text(most: int, optional: bool = False) -> Schema:
    return {"type": ["string", "null"] if optional else "string", "maxLength": most}


def array(most: int, item: Schema) -> Schema:
    return {"type": "array", "maxItems": most, "items": item}


def _record(parts: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": parts, "required": list(parts), "additionalProperties": False}


def _or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


def _one_of(choices: tuple[str, ...]) -> Schema:
    return {"type": "string", "enum": list(choices)}


def _only(kind: type) -> BeforeValidator:
    """A value of another type reads as none."""
    return BeforeValidator(lambda value: value if isinstance(value, kind) else None)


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


_LOOKUP = _record({"kind": _one_of(LOOKUP_KINDS), "target": text(1800), "path": text(200, optional=True)})
_TEST = _or_null(_record({"path": text(200), "source": text(12_000)}))
_WORD = BeforeValidator(lambda v: "-".join(v.lower().replace("_", " ").split()) if isinstance(v, str) else v)
_Lookups = Annotated[list[Question], BeforeValidator(_questions), array(MOST_LOOKUPS, _LOOKUP)]
_Test = Annotated[ProofFile | None, BeforeValidator(_test), _TEST]
_DIGITS = BeforeValidator(lambda v: v if str(v).isdecimal() else None)
Line = Annotated[int | None, _DIGITS, {"type": "integer"}]


class Claim(BaseModel):
    path: Annotated[str | None, text(300)] = None
    symbol: Annotated[str, BeforeValidator(lambda v: v or ""), text(120)] = ""
    line: Line = None
    quote: Annotated[str, text(300)]
    trigger: str | None = None
    explanation: Annotated[str | None, _only(str), text(700)] = None
    new: Annotated[bool | None, _only(bool), {"type": "boolean"}] = None
    rule: Annotated[str | None, _WORD, text(60)] = None
    category: Annotated[Category, _WORD, _one_of(CATEGORIES)]
    severity: Annotated[Severity, _WORD, _one_of(SEVERITIES)]
    confidence: Annotated[float, Field(ge=0, le=1), {"type": "number"}] = 0.7
    message: Annotated[str, Field(min_length=1), text(160)]
    suggestion: Annotated[str | None, text(240)] = None
    witness: Annotated[str | None, text(1800, optional=True)] = None
    test: _Test = None


class Critique(BaseModel):
    findings: Annotated[list[Claim], array(MOST_FINDINGS, schema_of(Claim))] = []
    lookups: _Lookups = []
    summary: Annotated[str | None, _only(str), text(400)] = None

    @property
    def gives_findings(self) -> bool:
        """Returns True when the reply has a list of findings, even an empty one."""
        return "findings" in self.model_fields_set

    def model_post_init(self, _: Any) -> None:
        if not self.gives_findings and not self.lookups:
            raise ValueError("has no `findings`")


class Citation(BaseModel):
    path: Annotated[str | None, _only(str), text(300, optional=True)] = None
    quote: Annotated[str | None, _only(str), text(300)] = None


class Verdict(BaseModel):
    reason: Annotated[str, text(500)] = ""
    upheld: Annotated[StrictBool | None, {"type": "boolean"}] = None
    because: Annotated[Citation | None, _only(dict), _or_null(schema_of(Citation))] = None
    test: _Test = None
    lookups: _Lookups = []

    def model_post_init(self, _: Any) -> None:
        if self.upheld is None and not (self.lookups or self.test):
            raise ValueError("has no `upheld`")


CRITIQUE, VERDICT = role("critique", Critique), role("verdict", Verdict)
