"""Tests as `python -m unittest` runs them, for a project that has no pytest or does not use it."""

from __future__ import annotations

import importlib
import os
import sys
import unittest
from collections.abc import Callable, Iterator
from typing import Any

from .project import ProjectView
from .suite import Collector, unittest_values
from .trial import SharedSetUp, Trial


class _Result(unittest.TestResult):
    """Keeps the errors themselves. unittest's own account of one cuts frames out of its traceback."""

    def __init__(self) -> None:
        super().__init__()
        self.raised: list[BaseException | None] = []
        self.has_passed = False
        # Without it, a suite tears its classes down as it ends.
        self._testRunEntered = True

    def addSuccess(self, test: Any) -> None:
        self.has_passed = True

    def addError(self, test: Any, err: Any) -> None:
        self.raised.append(err[1])

    addFailure = addError

    def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
        if err:
            self.raised.append(err[1])

    def addUnexpectedSuccess(self, test: Any) -> None:
        self.raised.append(AssertionError("it passes, and is marked as an expected failure"))


class UnittestSuite(Collector):
    def __init__(self, project: ProjectView, loading: Trial) -> None:
        super().__init__(project, loading)
        self._result: Any = _Result()
        self._driver: Any = unittest.TestSuite()
        self._class_set_up = SharedSetUp()
        self._set_up_errors: list[BaseException | None] = []

    def collect(self, serve: Callable[[], None]) -> None:
        sys.argv[:] = ["python -m unittest"]
        self._loading.tracer.start()
        for name in self._imported():
            self._keep(unittest.defaultTestLoader.loadTestsFromName(name))
        serve()

    def run(self, trial: Trial, name: str, following: str | None, patience: int) -> None:
        for case in self.items[name]:
            result = self._result
            result.raised, result.has_passed = [], False
            raised = trial.attempt(lambda case=case: self._run_case(trial, case), patience)  # type: ignore[misc]
            trial.rests_on(self._class_set_up)
            errors = [raised] if raised else result.raised
            if errors:
                trial.failed(errors[0], case=name.rpartition("::")[2], **unittest_values(errors[0]))
            elif result.has_passed:
                trial.passed()
            if trial.over:
                return

    def finish(self) -> None:
        self._driver._tearDownPreviousClass(None, self._result)
        self._driver._handleModuleTearDown(self._result)

    def _run_case(self, trial: Trial, case: Any) -> None:
        result = self._result
        if type(case) is not result._previousTestClass:
            with trial.setting_up() as self._class_set_up:
                self._driver._tearDownPreviousClass(case, result)
                self._driver._handleModuleFixture(case, result)
                self._driver._handleClassSetUp(case, result)
            result._previousTestClass, self._set_up_errors = type(case), list(result.raised)
        if getattr(case, "_classSetupFailed", False) or result._moduleSetUpFailed:
            result.raised = list(self._set_up_errors)
        else:
            case(result)

    def _imported(self) -> list[str]:
        """The dotted name of each test file that can be imported."""
        names = []
        for path in sorted(self._project.tests):
            name = self._project.dotted_name(path)
            try:
                importlib.import_module(name)
            except unittest.SkipTest as skip:
                self.uncollected[path] = {"status": "skipped", "message": str(skip)}
            except (Exception, SystemExit) as error:
                self.uncollected[path] = self._loading.describe(error)
            else:
                names.append(name)
        return names

    def _keep(self, suite: Any) -> None:
        for case in _cases(suite):
            module = sys.modules.get(type(case).__module__)
            path = self._project.relative(getattr(module, "__file__", None) or os.devnull)
            if path in self._project.tests:
                cases = self.items.setdefault(f"{path}::{type(case).__name__}::{case._testMethodName}", [])
                if case not in cases:
                    cases.append(case)


def _cases(suite: Any) -> Iterator[Any]:
    for each in suite:
        yield from _cases(each) if isinstance(each, unittest.TestSuite) else [each]
