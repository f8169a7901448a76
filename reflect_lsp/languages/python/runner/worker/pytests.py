"""The project's pytest, stopped after collection so that each run can fork from there."""

from __future__ import annotations

import _imp
import ast
import contextlib
import gc
import io
import os
import sys
import tempfile
from collections.abc import Callable, Generator
from types import ModuleType
from typing import Any

import pytest
from _pytest import runner
from _pytest.assertion import rewrite

from .cases import ExampleRun, compared_by_unittest, shown, summary
from .project import ProjectView
from .tracing import Footprint
from .unittests import are_databases_in_memory, holds_an_error

_DATABASE_FIXTURES = ("django_db_setup", "django_db_modify_db_settings", "django_db_use_migrations")


class PytestCollector:
    """It is a pytest plugin that narrows the project's own collection, so all of its configuration holds."""

    def __init__(self, loading: ExampleRun, uncollected: dict[str, dict[str, Any]]) -> None:
        self.items: dict[str, list[Any]] = {}
        self._project, self._run, self._uncollected = loading.project, loading, uncollected
        self._wanted = {os.path.join(self._project.root, *path.split("/")) for path in self._project.tests}
        self._shared: dict[str, Footprint] = {}
        """It holds what made each fixture that outlives a test."""
        self._fixtures: set[str] = set()
        self._session: Any = None
        self._error: BaseException | None = None
        self._compared: dict[str, str] = {}
        self._statuses: set[str] = set()

    def collect(self, serve: Callable[[], None]) -> None:
        self._serve = serve
        _adapt_rewriting(self._project)
        suite, cache = self._project.suite, os.path.join(tempfile.gettempdir(), "pytest-cache")
        arguments = [*suite["arguments"], "--capture=no", "--tb=no", "-qq", "-o", f"cache_dir={cache}"]
        home = os.path.dirname(os.path.join(self._project.root, suite["config"]))
        if not suite["config"] and not suite["arguments"]:
            arguments += ["--rootdir", os.getcwd()]
        elif suite["config"] and not os.path.samefile(home, "."):
            arguments.append(home)
        if suite["manage"] and suite["django_settings"] and not suite["config"]:
            os.environ.setdefault("DJANGO_SETTINGS_MODULE", suite["django_settings"])
        # Settings look here to tell that they are under test.
        sys.argv[:] = ["pytest"]
        said = io.StringIO()
        with contextlib.redirect_stderr(said):
            pytest.main(arguments, plugins=[self])
        lines = said.getvalue().strip().splitlines() or ["it gave no reason"]
        reason = next((line for line in reversed(lines) if "error" in line.lower()), lines[-1]).strip()
        cause = self._run.describe(getattr(self._error, "cause", self._error))
        if cause["status"] == "failed" and not cause.get("frames"):
            cause = {"status": "blocked", "message": f"pytest does not start: {reason}"}
        self._uncollected.update(dict.fromkeys(self._project.tests, cause))

    def run_case(self, run: ExampleRun, item: Any, following: Any, patience: int) -> None:
        """pytest keeps the fixtures that the following case shares."""
        self._run, self._fixtures = run, set(getattr(item, "fixturenames", ()))
        self.pytest_runtest_setup()
        run.tracer.has_failed = lambda: self._error is not None or holds_an_error(item)
        protocol = item.ihook.pytest_runtest_protocol
        raised = run.attempt(lambda: protocol(item=item, nextitem=following), patience)
        for fixture in self._shared.keys() & self._fixtures:
            run.footprint.add(self._shared[fixture])
        if raised is not None or "failed" in self._statuses:
            error = raised or self._error
            compared = self._compared if isinstance(error, AssertionError) else {}
            run.failed(error, case=item.name, **(compared_by_unittest(error) or compared))
        elif "passed" in self._statuses:
            run.ended()

    def finish(self) -> None:
        runner.pytest_sessionfinish(self._session)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, None]:
        early_config.known_args_namespace.no_cov = True
        self._run.tracer.start()
        result = yield
        self._error = result.excinfo and result.excinfo[1]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        """Every test runs in this process, and none stops the others."""
        vars(config.option).update(numprocesses=0, dist="no", tx=[], maxfail=0, usepdb=False, no_cov=True)
        # With xdist installed, it would start a server for the workers that we do not have.
        vars(sys.modules.get("pytest_rerunfailures", self)).update(HAS_PYTEST_HANDLECRASHITEM=False)
        yield

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self) -> bool:
        """Tracing slows a test down, and the timer is the watchdog's."""
        return True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        """A shared fixture is made during one test, and every test that uses it depends on how."""
        if fixturedef.scope == "function":
            yield
            return
        # It is torn down during another test. Finalizers run in reverse, so these two enclose the fixture's own.
        fixturedef.addfinalizer((teardown := contextlib.ExitStack()).close)
        with self._run.setting_up() as self._shared[fixturedef.argname]:
            yield
        fixturedef.addfinalizer(lambda: teardown.enter_context(self._run.setting_up()))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        """A warning from the collector fails whichever test is running. In a rerun, it fails the leaking one."""
        yield
        if self._run.tracer.follows_lines:
            gc.collect()

    def pytest_plugin_registered(self, plugin: object) -> None:
        """Of two modules named `conftest`, only the last stays among those that are loaded."""
        path = self._project.path_of(plugin) if isinstance(plugin, ModuleType) else None
        self._run.footprint.files.update([path] if path else [])

    def pytest_internalerror(self, excinfo: Any) -> None:
        print(f"internal error: {summary(excinfo.value)}", file=sys.stderr)

    def _path_of(self, node: Any) -> str | None:
        """Before pytest 7 there is only `fspath`; since then a project can switch it off."""
        return self._project.relative(str(getattr(node, "path", None) or node.fspath))

    def _is_unwanted(self, path: str) -> bool | None:
        inside = os.path.join(os.path.dirname(path) if path.endswith("__init__.py") else path, "")
        return None if any(file == path or file.startswith(inside) for file in self._wanted) else True

    if int(pytest.__version__.partition(".")[0]) >= 7:

        def pytest_ignore_collect(self, collection_path: object) -> bool | None:
            return self._is_unwanted(str(collection_path))

    else:

        def pytest_ignore_collect(self, path: object) -> bool | None:  # type: ignore[misc]
            return self._is_unwanted(str(path))

    def pytest_exception_interact(self, node: Any, call: Any, report: Any) -> None:
        if report.when == "collect":
            error = call.excinfo.value
            place = self._path_of(node) or ""
            for path in self._project.tests:
                if not place or path == place or path.startswith(place + "/"):
                    cause = getattr(error, "cause", None) or error.__cause__ or error
                    self._uncollected[path] = self._run.describe(cause)

    def pytest_sessionstart(self, session: Any) -> None:
        self._session = session

    def pytest_collectreport(self, report: Any) -> None:
        path = self._project.relative(os.path.join(str(self._session.config.rootpath), report.nodeid))
        if report.skipped and path and path in self._project.tests:
            reason = str(report.longrepr[-1]).replace("Skipped: ", "", 1)
            self._uncollected[path] = {"status": "skipped", "message": reason}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> None:
        for item in session.items:
            path = self._path_of(item)
            if path in self._project.tests:
                name = item.nodeid.partition("::")[2].partition("[")[0]
                self.items.setdefault(f"{path}::{name}", []).append(item)
        self._make_databases([item for items in self.items.values() for item in items])
        self._serve()

    def _make_databases(self, items: list[Any]) -> None:
        """Migrating takes seconds. Where only pytest-django has a say in it, it is done once for all forks."""
        item = next(filter(_uses_database, items), None)
        if item is None or "pytest_django" not in sys.modules:
            return
        # What goes wrong here goes wrong again in each test, and is told there.
        with contextlib.suppress(Exception, pytest.skip.Exception):
            find = self._session._fixturemanager.getfixturedefs
            version = tuple(map(int, pytest.version_tuple[:2]))
            place = item if version >= (8, 1) else item.nodeid
            names = {*item.fixturenames, *_DATABASE_FIXTURES}
            used = [each for name in names for each in find(name, place) or ()]
            files = [each.func.__code__.co_filename for each in used if each.scope == "session"]
            if not any(map(self._project.relative, files)) and are_databases_in_memory():
                self._session._setupstate.setup(self._session)
                item._request.getfixturevalue("django_db_setup")
                item._initrequest()

    def pytest_assertrepr_compare(self, op: str, left: object, right: object) -> list[str]:
        if self._error is None:
            self._compared = {"operator": op, "actual": shown(left), "expected": shown(right)}
        return [f"{shown(left, 60)} {op} {shown(right, 60)}"]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        # pytest's own account of a failure parses the test's file, which takes longer than most tests.
        item.repr_failure = item._repr_failure_py = lambda *_, **__: "failed"
        # The test may have asked for more fixtures as it ran.
        self._fixtures.update(getattr(getattr(item, "_request", None), "fixturenames", ()))
        report = (yield).get_result()
        if report.failed and self._error is None:
            self._error = call.excinfo.value if call.excinfo else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        """A plugin may run a test again, and then its last attempt counts."""
        self._error, self._compared, self._statuses = None, {}, set()

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed or report.when == "call":
            self._statuses.add(report.outcome)


def _uses_database(item: Any) -> bool:
    is_django_case = hasattr(getattr(item, "cls", None), "_databases_names")
    has_fixture = not {"db", "transactional_db"}.isdisjoint(getattr(item, "fixturenames", ()))
    return is_django_case or has_fixture or item.get_closest_marker("django_db") is not None


def _adapt_rewriting(project: ProjectView) -> None:
    """pytest reads test files itself, to rewrite their asserts, and offers no hook for their text."""
    read_pyc, rewrite_asserts = rewrite._read_pyc, rewrite.rewrite_asserts

    def untraced(*arguments: Any, **named: Any) -> None:
        """Rewriting runs none of the project's code, and tracing makes it three times as slow."""
        tracer = sys.gettrace()
        sys.settrace(None)
        rewrite_asserts(*arguments, **named)
        sys.settrace(tracer)

    def read_cached(source: Any, *rest: Any) -> Any:
        if (text := project.overlay(source)) is not None:
            tree = ast.parse(text, str(source))
            untraced(tree, text.encode(), str(source))
            return compile(tree, str(source), "exec", dont_inherit=True)
        # Bytecode that was copied along with the project names the file that it was made from.
        if code := read_pyc(source, *rest):
            _imp._fix_co_filename(code, str(source))  # type: ignore[attr-defined]
        return code

    vars(rewrite).update(_read_pyc=read_cached, rewrite_asserts=untraced)
