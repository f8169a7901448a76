"""Tests as `python -m unittest` and `manage.py test` run them."""

from __future__ import annotations

import contextlib
import functools
import os
import runpy
import sys
import unittest
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from .cases import ExampleRun, compared_by_unittest
from .project import ProjectView
from .tracing import Footprint


class _Result(unittest.TestResult):
    """Keeps the errors themselves. unittest's own account of one cuts frames out of its traceback."""

    def __init__(self) -> None:
        super().__init__()
        self.raised: list[BaseException] = []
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
            self.addError(test, err)

    def addUnexpectedSuccess(self, test: Any) -> None:
        self.raised.append(AssertionError("it passes, and is marked as an expected failure"))


class UnittestCollector:
    """Each collector has these public members."""

    def __init__(self, loading: ExampleRun, uncollected: dict[str, dict[str, Any]]) -> None:
        """It adds the test files that do not load to `uncollected`."""
        self.items: dict[str, list[Any]] = {}
        """It holds each test's cases, by `path::Class::name`."""
        self._project, self._loading, self._uncollected = loading.project, loading, uncollected
        self._result: Any = _Result()
        self._driver: Any = unittest.TestSuite()
        self._class_set_up = Footprint()
        self._set_up_errors: list[BaseException] = []
        setattr(unittest.defaultTestLoader, "loadTestsFromModule", _marked_tests_of)  # noqa: B010

    def collect(self, serve: Callable[[], None]) -> None:
        """Calls `serve` once the tests are collected. Returns only when it did not get that far."""
        sys.argv[:] = ["python -m unittest"]
        self._loading.tracer.start()
        self._keep(unittest.defaultTestLoader.loadTestsFromNames(self._import_files()))
        serve()

    def run_case(self, run: ExampleRun, case: Any, following: Any, patience: int) -> None:
        result = self._result
        result.raised, result.has_passed = [], False
        run.tracer.has_failed = lambda: bool(result.raised) or holds_an_error(case)
        raised = run.attempt(lambda: self._run_with_set_up(run, case, following), patience)
        run.footprint.add(self._class_set_up)
        if errors := [raised] if raised else result.raised:
            run.failed(errors[0], case=case._testMethodName, **compared_by_unittest(errors[0]))
        elif result.has_passed:
            run.ended()

    def finish(self) -> None:
        """Undoes the set-up that a run has left, such as a database on the user's server."""
        self._tear_down(None)

    def _run_with_set_up(self, run: ExampleRun, case: Any, following: Any) -> None:
        result = self._result
        if type(case) is not result._previousTestClass:
            with run.setting_up() as self._class_set_up:
                self._driver._handleModuleFixture(case, result)
                self._driver._handleClassSetUp(case, result)
            result._previousTestClass, self._set_up_errors = type(case), list(result.raised)
        if getattr(case, "_classSetupFailed", False) or result._moduleSetUpFailed:
            result.raised = list(self._set_up_errors)
        else:
            case(result)
        if type(following) is not type(case):
            with run.setting_up():
                self._tear_down(following)

    def _tear_down(self, following: Any) -> None:
        """As in pytest, an error here fails the last test that used the class or the module."""
        result = self._result
        self._driver._tearDownPreviousClass(following, result)
        if type(following).__module__ != self._driver._get_previous_module(result):
            self._driver._handleModuleTearDown(result)
            result._previousTestClass = None

    def _import_files(self) -> list[str]:
        """Returns the dotted name of each test file that can be imported."""
        names = []
        for path in sorted(self._project.tests):
            try:
                names.append(import_module(self._project.module_name(path)).__name__)
            except unittest.SkipTest as skip:
                self._uncollected[path] = {"status": "skipped", "message": str(skip)}
            except (Exception, SystemExit) as error:
                self._uncollected[path] = self._loading.describe(error)
        return names

    def _keep(self, suite: Any) -> None:
        """A case belongs to the test file that defines it, or else to the one that imports or makes it."""
        for case in _cases(suite):
            loaded_by = getattr(case, "_loaded_by", None)
            path = self._project.path_of(sys.modules.get(type(case).__module__))
            if not os.path.basename(path or "").startswith("test"):
                path = self._project.path_of(loaded_by)
            # We run docstrings ourselves, and then know the call and its value.
            if path in self._project.tests and type(case).__name__ != "DocTestCase":
                cases = self.items.setdefault(f"{path}::{type(case).__name__}::{case._testMethodName}", [])
                if not cases or getattr(cases[0], "_loaded_by", None) is loaded_by:
                    cases.append(case)


def holds_an_error(test: object) -> bool:
    """pytest, and unittest before Python 3.11, report the failure of a TestCase only after its `tearDown`."""
    outcome = getattr(getattr(test, "_testcase", test), "_outcome", None)
    return bool(getattr(test, "_excinfo", None)) or any(error for _, error in getattr(outcome, "errors", ()))


def _marked_tests_of(module: Any, *rest: Any, **named: Any) -> Any:
    suite = unittest.TestLoader.loadTestsFromModule(unittest.defaultTestLoader, module, *rest, **named)
    for case in _cases([suite] if suite else ()):
        vars(case).setdefault("_loaded_by", module)
    return unittest.TestSuite([suite]) if isinstance(suite, unittest.TestCase) else suite


def _cases(suite: Any) -> Iterator[Any]:
    for each in suite:
        yield from _cases(each) if isinstance(each, unittest.TestSuite) else [each]


class DjangoCollector(UnittestCollector):
    """Runs `manage.py test` with the project's own runner, as far as the point where that would run tests."""

    _make_databases: Callable[[], Any] | None = None
    _drop_databases: Callable[[Any], None]
    _databases: Any = None

    def collect(self, serve: Callable[[], None]) -> None:
        suite = self._project.suite
        utils: Any = import_module("django.test.utils")
        get_runner = utils.get_runner
        utils.get_runner = lambda *given, **named: self._serving(get_runner(*given, **named), serve)
        script = os.path.join(self._project.root, suite["manage"]) if suite["manage"] else "django-admin"
        # With `--traceback`, Django raises what it would print, such as a failed system check.
        sys.argv[:] = [script, "test", *suite["arguments"], "--noinput", "--parallel=1", "--traceback"]
        self._loading.tracer.start()
        if suite["manage"]:
            sys.path.insert(0, os.path.dirname(os.path.normpath(script)))
            runpy.run_path(script, run_name="__main__")
        else:
            import_module("django.core.management").execute_from_command_line(sys.argv)
        raise RuntimeError("Django's test runner ended before it ran a test")

    def finish(self) -> None:
        try:
            super().finish()
        finally:
            if self._databases is not None:
                self._drop_databases(self._databases)

    def _run_with_set_up(self, run: ExampleRun, case: Any, following: Any) -> None:
        if self._make_databases and self._databases is None:
            with run.setting_up():
                _allow_databases(True)
                self._databases = self._make_databases()
        super()._run_with_set_up(run, case, following)

    def _serving(self, runner_class: Any, serve: Callable[[], None]) -> Any:
        collector = self

        class ServingRunner(runner_class):  # type: ignore[misc]
            def build_suite(self, test_labels: Any = None, *rest: Any, **named: Any) -> Any:
                labels = collector._import_files()
                if not labels:
                    _allow_databases(False)
                    serve()
                built = super().build_suite(test_labels or labels, *rest, **named)
                collector._keep(built)
                return built

            def setup_databases(self, **named: Any) -> Any:
                make = functools.partial(super().setup_databases, **named)
                if are_databases_in_memory():
                    return make()
                # A fork can share neither a connection nor a file, so each run makes its own.
                collector._make_databases, collector._drop_databases = make, self.teardown_databases
                return []

            def run_checks(self, *given: Any, **named: Any) -> None:
                """Before Django 3.1 it is given no databases."""
                if collector._make_databases and (given or named):
                    given, named = ([],), {}
                super().run_checks(*given, **named)

            def run_suite(self, *_: Any, **__: Any) -> None:
                if collector._make_databases:
                    import_module("django.db").connections.close_all()
                    _allow_databases(False)
                serve()

        return ServingRunner


def are_databases_in_memory() -> bool:
    """Such databases are made once, and each fork has a copy."""
    return all(
        each.vendor == "sqlite" and each.creation.is_in_memory_db(each.creation._get_test_db_name())
        for each in import_module("django.db").connections.all()
    )


def set_up_django(project: ProjectView, settings: str) -> None:
    """Prepares for code outside any test. It gets no database, since the only one is the user's real one."""
    apps = getattr(sys.modules.get("django.apps"), "apps", None)
    if not (apps and apps.ready):
        os.environ.setdefault("DJANGO_SETTINGS_MODULE", settings)
        sys.path.insert(0, os.path.dirname(os.path.join(project.root, project.suite["manage"])))
        _allow_databases(False)
        import_module("django").setup()


def _allow_databases(allowed: bool) -> None:
    def refuse(_connection: object) -> None:
        # These are pytest-django's words, so that one rule explains both.
        raise RuntimeError("Database access not allowed")

    with contextlib.suppress(ImportError):
        wrapper = import_module("django.db.backends.base.base").BaseDatabaseWrapper
        connect = vars(refuse)["original"] = getattr(wrapper.connect, "original", wrapper.connect)
        wrapper.connect = connect if allowed else refuse
