"""The project's pytest, stopped after collection so that each run can fork from there."""

from __future__ import annotations

import ast
import contextlib
import io
import os
import sys
import tempfile
import traceback
import types
import unittest.case
from collections.abc import Callable, Generator
from typing import Any

import pytest

from .project import ProjectView
from .tracing import Tracer
from .trial import Trial, summary
from .values import shown


class Suite:
    """A pytest plugin. It narrows the project's own collection, so all of its configuration holds."""

    def __init__(self, project: ProjectView, loading: Trial) -> None:
        self.items: dict[str, list[Any]] = {}
        self.uncollected: dict[str, dict[str, Any]] = {}
        self._project = project
        self._loading = loading
        self._wanted = {os.path.join(project.root, *path.split("/")) for path in project.tests}
        self._error: BaseException | None = None
        self._compared: dict[str, str] = {}
        self._statuses: set[str] = set()
        self._trial = loading
        self._shared: dict[str, tuple[dict[int, types.CodeType], set[str], bool]] = {}
        """For each fixture that outlives a test: the code that made it, its files, and if more may have run."""
        self._serve: Callable[[], None] = lambda: None

    def collect(self, serve: Callable[[], None]) -> None:
        """Calls `serve` once the tests are collected. Returns only when pytest did not get that far."""
        self._serve = serve
        _adapt_rewriting(self._project, self._loading.tracer)
        # unittest's diff of two long lists can take minutes, and only their values are reported.
        setattr(unittest.case, "difflib", types.SimpleNamespace(ndiff=lambda *_: ()))  # noqa: B010
        cache = os.path.join(tempfile.gettempdir(), "pytest-cache")
        arguments = ["--capture=no", "--tb=no", "-qq", "-o", f"cache_dir={cache}"]
        said = io.StringIO()
        with contextlib.redirect_stderr(said):
            pytest.main([*arguments, "--rootdir", self._project.root], plugins=[self])
        lines = said.getvalue().strip().splitlines() or ["it gave no reason"]
        reason = next((line for line in reversed(lines) if "error" in line.lower()), lines[-1]).strip()
        cause = self._loading.describe(getattr(self._error, "cause", self._error))
        if cause["status"] == "failed" and not cause.get("frames"):
            cause = {"status": "blocked", "message": f"pytest does not start: {reason}"}
        self.uncollected = dict.fromkeys(self._project.tests, cause)

    def run(self, trial: Trial, name: str, following: str | None, patience: int) -> None:
        items = self.items.get(name)
        if items is None:
            trial.broken("it is not collected")
            return
        self._trial = trial
        # pytest keeps the fixtures that the next test shares.
        successors = [*items[1:], self.items.get(following or "", [None])[0]]
        for index, item in enumerate(items):
            self._error, self._compared, self._statuses = None, {}, set()

            def protocol(item: Any = item, successor: Any = successors[index]) -> None:
                item.ihook.pytest_runtest_protocol(item=item, nextitem=successor)

            shared = [self._shared[n] for n in getattr(item, "fixturenames", ()) if n in self._shared]
            raised = trial.attempt(protocol, patience)
            for codes, files, partial in shared:
                trial.tracer.include(codes)
                trial.files |= files
                trial.tracer.partial |= partial
            if raised is not None or "failed" in self._statuses:
                error = raised or self._error
                compared = self._compared if isinstance(error, AssertionError) else {}
                trial.failed(error, case=item.name, **(_unittest_values(error) or compared))
            elif "passed" in self._statuses:
                trial.passed()
            if trial.over:
                return

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, None]:
        early_config.known_args_namespace.no_cov = True
        self._loading.tracer.start()
        result = yield
        self._error = result.excinfo and result.excinfo[1]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        """Every test runs in this process, and none stops the others."""
        vars(config.option).update(numprocesses=0, dist="no", tx=[], maxfail=0, usepdb=False, no_cov=True)
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        """A shared fixture is made during one test, and every test that uses it depends on how."""
        yield
        if fixturedef.scope != "function":
            tracer, files = self._trial.tracer, self._trial.auditor.inputs.files
            self._shared[fixturedef.argname] = tracer.codes(), set(files), tracer.partial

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
                    self.uncollected[path] = self._loading.describe(cause)

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped and report.nodeid in self._project.tests:
            reason = str(report.longrepr[-1]).replace("Skipped: ", "", 1)
            self.uncollected[report.nodeid] = {"status": "skipped", "message": reason}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        for item in session.items:
            path = self._path_of(item)
            if path in self._project.tests:
                name = item.nodeid.partition("::")[2].partition("[")[0]
                self.items.setdefault(f"{path}::{name}", []).append(item)
        self._serve()
        return True

    def pytest_assertrepr_compare(self, op: str, left: object, right: object) -> list[str]:
        if "failed" not in self._statuses:
            self._compared = {"operator": op, "actual": shown(left), "expected": shown(right)}
        return [f"{shown(left, 60)} {op} {shown(right, 60)}"]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        # pytest's own account of a failure parses the test's file, which takes longer than most tests.
        item.repr_failure = item._repr_failure_py = lambda *_, **__: "failed"
        report = (yield).get_result()
        if report.failed and "failed" not in self._statuses:
            self._error = call.excinfo.value if call.excinfo else None
        if report.failed or report.when == "call":
            self._statuses.add(report.outcome)


def _unittest_values(error: BaseException | None) -> dict[str, str]:
    for frame, _ in traceback.walk_tb(error.__traceback__ if isinstance(error, AssertionError) else None):
        names = frame.f_code.co_varnames[1:3]
        is_equality = frame.f_code.co_name.endswith("Equal") and "Not" not in frame.f_code.co_name
        if "__unittest" in frame.f_globals and is_equality and names[0] != "a":
            actual, expected = (shown(frame.f_locals.get(name)) for name in names)
            return {"operator": "==", "actual": actual, "expected": expected}
    return {}


def _adapt_rewriting(project: ProjectView, tracer: Tracer) -> None:
    """pytest reads test files itself, to rewrite their asserts, and offers no hook for their text."""
    from _pytest.assertion import rewrite

    execute, rewrite_asserts = rewrite.AssertionRewritingHook.exec_module, rewrite.rewrite_asserts

    def untraced(*arguments: Any, **named: Any) -> None:
        """Rewriting runs none of the project's code, and tracing makes it three times as slow."""
        was_on = sys.gettrace() is not None
        tracer.stop()
        rewrite_asserts(*arguments, **named)
        if was_on:
            tracer.start()

    def overlaid(hook: Any, module: Any) -> None:
        filename = module.__spec__.origin
        data = project.overlay(filename)
        if data is None:
            execute(hook, module)
            return
        tree = ast.parse(data, filename)
        rewrite.rewrite_asserts(tree, data.encode(), filename, hook.config)
        code = compile(tree, filename, "exec", dont_inherit=True)
        exec(code, vars(module))  # reflect: ignore[code-injection]

    setattr(rewrite, "rewrite_asserts", untraced)  # noqa: B010
    setattr(rewrite.AssertionRewritingHook, "exec_module", overlaid)  # noqa: B010
