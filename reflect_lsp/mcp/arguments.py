"""What each tool takes. An agent reads these descriptions, and nothing else, before it calls one."""

import contextlib
import json
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from reflect_lsp.critique.model.replies import Claim
from reflect_lsp.findings import Category, ProofFile, Severity

MOST_CLAIMS = 20


def _decoded(value: Any) -> Any:
    """Clients send a list or an object as a string of JSON too."""
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        if isinstance(decoded := json.loads(value), list | dict | None):
            return decoded
    return value


def _listed(value: Any) -> Any:
    value = _decoded(value)
    return [value] if value and isinstance(value, str | dict) else value or []


_Path = Annotated[str, Field(max_length=1000)]
_Paths = Annotated[
    list[_Path],
    BeforeValidator(_listed),
    Field(max_length=1000, description="Files or folders, from the project's folder. By default all of it."),
]
_Ref = Annotated[
    Annotated[str, Field(max_length=250)] | None,
    Field(
        description="A git ref, not a patch: HEAD for uncommitted work, or a branch such as origin/main. "
        "The change is all that was done since the merge base with it."
    ),
]
_Goal = Annotated[
    Annotated[str, Field(max_length=4000)] | None, Field(description="What the change is meant to do.")
]


class Arguments(BaseModel):
    # An argument that is dropped in silence would let a caller believe that it was granted.
    model_config = ConfigDict(extra="forbid")


class ReviewArguments(Arguments):
    paths: _Paths = []
    diff: _Ref = None
    goal: _Goal = None


class ChangeArguments(ReviewArguments):
    page: int = Field(1, ge=1, description="A large change comes in pages.")


class PatchArguments(Arguments):
    patch: str = Field(
        description="A unified diff against the files as they are now, as `git diff` prints it. "
        "It may add, delete and rename files."
    )


class AgentClaim(Claim):
    """One fault that you suspect."""

    path: _Path = Field(description="The file, from the project's folder.")
    symbol: str = Field("", max_length=200, description="The function, or Class.method.")
    quote: str = Field(
        min_length=1,
        max_length=2000,
        description="The shortest wrong code that is there now, copied exactly.",
    )
    message: str = Field(min_length=1, max_length=500, description="The consequence, in one line.")
    witness: str | None = Field(
        None,
        max_length=4000,
        description="A short script that fails now and passes once the fault is fixed, such as "
        "`assert total([5]) == 5`. It runs among the names of that file, may import, and has no network.",
    )
    test: Annotated[ProofFile | None, BeforeValidator(_decoded)] = Field(
        None,
        description="In place of a witness, a new test file in the project's own framework that fails now and passes "
        "once the fault is fixed: its `path` beside the project's tests, and its whole `source`. It is not saved.",
    )
    trigger: str | None = Field(None, max_length=500, description="The input or state that shows the fault.")
    suggestion: str | None = Field(None, max_length=500)
    category: Category = "logic"
    severity: Severity = "major"


class ClaimsArguments(Arguments):
    claims: Annotated[list[AgentClaim], Field(min_length=1, max_length=MOST_CLAIMS), BeforeValidator(_listed)]
    diff: _Ref = None
    goal: _Goal = None


def complaint(error: ValidationError, arguments: type[Arguments]) -> str:
    problems = []
    for problem in error.errors()[:5]:
        name = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            problems.append(
                f"there is no argument `{name}`, only {', '.join(arguments.model_fields)}. Permission to run "
                "code, the model and the limits are set by the user, where the server is started"
            )
        else:
            problems.append(f"`{name}`: {problem['msg']}")
    return "; ".join(problems)
