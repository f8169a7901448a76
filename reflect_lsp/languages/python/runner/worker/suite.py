"""What the runners of tests have in common."""

from __future__ import annotations

import traceback
import types
import unittest.case
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from .project import ProjectView
from .trial import Trial
from .values import shown


class Collector(ABC):
    def __init__(self, project: ProjectView, loading: Trial) -> None:
        self.items: dict[str, list[Any]] = {}
        """Each test's cases, by `path::Class::name`."""
        self.uncollected: dict[str, dict[str, Any]] = {}
        self._project = project
        self._loading = loading
        # unittest's diff of two long lists can take minutes, and only their values are reported.
        setattr(unittest.case, "difflib", types.SimpleNamespace(ndiff=lambda *_: ()))  # noqa: B010

    @abstractmethod
    def collect(self, serve: Callable[[], None]) -> None:
        """Calls `serve` once the tests are collected. Returns only when it did not get that far."""

    @abstractmethod
    def run(self, trial: Trial, name: str, following: str | None, patience: int) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Undoes the set-up that a run has left, such as a database on the user's server."""


def unittest_values(error: BaseException | None) -> dict[str, str]:
    for frame, _ in traceback.walk_tb(error.__traceback__ if isinstance(error, AssertionError) else None):
        names = frame.f_code.co_varnames[1:3]
        is_equality = frame.f_code.co_name.endswith("Equal") and "Not" not in frame.f_code.co_name
        if "__unittest" in frame.f_globals and is_equality and names[0] != "a":
            actual, expected = (shown(frame.f_locals.get(name)) for name in names)
            return {"operator": "==", "actual": actual, "expected": expected}
    return {}
