"""Builds a role's schema and reader. Importing this loads pydantic, so it waits for a request.

Schemas are written out, because strict mode wants every key required, and their bounds keep a small model from
rambling to its length limit. Reading is more lenient than they are.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ValidationError

M = TypeVar("M", bound=BaseModel)

Line = Annotated[int | None, BeforeValidator(lambda v: v if str(v).isdecimal() else None)]


def reader(model: type[M]) -> Callable[[Any], M]:
    def read(value: Any) -> M:
        try:
            return model.model_validate(value)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc'])) or 'reply'}: {e['msg']}" for e in error.errors()[:3])
            raise ValueError("; ".join(problems)) from None

    return read


def record(**properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def text(most: int, optional: bool = False) -> dict[str, Any]:
    return {"type": ["string", "null"] if optional else "string", "maxLength": most}


def array(most: int, item: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "maxItems": most, "items": item}
