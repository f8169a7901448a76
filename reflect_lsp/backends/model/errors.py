"""Why a model gave no usable answer. Each message is fit to show, and holds no key."""

from pathlib import Path
from typing import ClassVar, Literal

from reflect_lsp.findings import Failure


class ModelError(Exception):
    kind: ClassVar[Literal["error", "budget", "deadline", "refusal"]] = "error"

    def failure(self, path: Path | None, critic: str, left: str = "") -> Failure:
        return Failure(path, critic, f"{self}{left}", self.kind)


class EndpointError(ModelError):
    """No request can succeed: a wrong key or model, no quota, or nothing listening."""


class TooLongError(ModelError):
    """The prompt or the reply did not fit. A smaller request may."""


class RefusedError(ModelError):
    kind = "refusal"


class BudgetError(ModelError):
    kind = "budget"


class DailyCapError(BudgetError):
    pass


class DeadlineError(BudgetError):
    kind = "deadline"
