"""These errors say why a model gave no usable answer. Each message is fit to show, and holds no key."""

from pathlib import Path
from typing import ClassVar

from reflect_lsp.findings import Failure, FailureKind


class ModelError(Exception):
    kind: ClassVar[FailureKind] = "error"

    def failure(self, path: Path | None, critic: str, *symbols: str) -> Failure:
        return Failure(path, critic, str(self), self.kind, symbols)


class EndpointError(ModelError):
    """No request can succeed: a wrong key or model, no quota, or nothing listening."""


class RequestError(ModelError):
    """One request failed. After several in a row, the run stops asking."""


class TooLongError(ModelError):
    """The prompt or the reply did not fit. A smaller request may."""


class RefusedError(ModelError):
    kind = "refusal"


class BlockedError(RefusedError, TooLongError):
    """A filter in front of the model stopped this prompt. Splitting it spares the units that are not at fault."""


class BudgetError(ModelError):
    kind: ClassVar[FailureKind] = "budget"


class DailyCapError(BudgetError):
    kind = "daily-cap"


class DeadlineError(BudgetError):
    kind = "deadline"
