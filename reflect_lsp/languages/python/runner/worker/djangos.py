"""Django: its own test runner, and the set-up without which its models cannot be imported."""

from __future__ import annotations

import contextlib
import functools
import os
import runpy
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from .project import ProjectView
from .trial import Trial
from .unittests import UnittestSuite

NO_DATABASE = "Database access not allowed"
"""pytest-django's words."""
_may_connect = True


class DjangoSuite(UnittestSuite):
    """Runs `manage.py test` with the project's own runner, as far as the point where that would run tests."""

    def __init__(self, project: ProjectView, loading: Trial) -> None:
        super().__init__(project, loading)
        self._make_databases: Callable[[], None] | None = None
        self._drop_databases: Callable[[], None] = lambda: None

    def collect(self, serve: Callable[[], None]) -> None:
        suite, root = self._project.suite, self._project.root
        utils: Any = import_module("django.test.utils")
        get_runner = utils.get_runner
        utils.get_runner = lambda *given, **named: self._serving(get_runner(*given, **named), serve)
        script = os.path.join(root, suite["manage"]) if suite["manage"] else "django-admin"
        sys.argv[:] = [script, "test", *suite["arguments"], "--noinput", "--parallel=1"]
        self._loading.tracer.start()
        if suite["manage"]:
            sys.path.insert(0, os.path.dirname(os.path.normpath(script)))
            management: Any = import_module("django.core.management.base")
            # Django then raises what it would print, such as a failed system check.
            management.BaseCommand.run_from_argv = _with_traceback(management.BaseCommand.run_from_argv)
            runpy.run_path(script, run_name="__main__")
        else:
            import_module("django.core.management").execute_from_command_line([*sys.argv, "--traceback"])
        raise RuntimeError("Django's test runner ended before it ran a test")

    def finish(self) -> None:
        try:
            super().finish()
        finally:
            self._drop_databases()

    def _run_case(self, trial: Trial, case: Any) -> None:
        if self._make_databases:
            with trial.setting_up():
                self._make_databases()
        super()._run_case(trial, case)

    def _serving(self, runner_class: Any, serve: Callable[[], None]) -> Any:
        suite = self

        class Runner(runner_class):  # type: ignore[misc]
            def build_suite(self, test_labels: Any = None, *rest: Any, **named: Any) -> Any:
                labels = suite._imported()
                if not labels:
                    allow_databases(False)
                    serve()
                built = super().build_suite(test_labels or labels, *rest, **named)
                suite._keep(built)
                return built

            def setup_databases(self, **named: Any) -> Any:
                make = functools.partial(super().setup_databases, **named)
                if are_databases_in_memory():
                    return make()
                # A fork can share neither a connection nor a file, so each run makes its own.
                suite._put_off(make, self.teardown_databases)
                return []

            def run_checks(self, *given: Any, **named: Any) -> None:
                """Before Django 3.1 it is given no databases."""
                if suite._make_databases and (given or named):
                    given, named = ([],), {}
                super().run_checks(*given, **named)

            def run_suite(self, *_: Any, **__: Any) -> None:
                if suite._make_databases:
                    import_module("django.db").connections.close_all()
                    allow_databases(False)
                serve()

        return Runner

    def _put_off(self, make: Callable[[], Any], drop: Callable[[Any], None]) -> None:
        def made() -> None:
            allow_databases(True)
            self._drop_databases = functools.partial(drop, make())
            self._make_databases = None

        self._make_databases = made


def _with_traceback(run_from_argv: Any) -> Any:
    return lambda command, words: run_from_argv(command, [*words, "--traceback"])


def are_databases_in_memory() -> bool:
    """Then they are made once, and each fork has a copy."""
    return all(
        each.vendor == "sqlite" and each.creation.is_in_memory_db(each.creation._get_test_db_name())
        for each in import_module("django.db").connections.all()
    )


def set_up(project: ProjectView) -> None:
    """For code that runs outside any test. It gets no database, since the only one is the user's real one."""
    apps = getattr(sys.modules.get("django.apps"), "apps", None)
    settings = project.suite["django_settings"] or os.environ.get("DJANGO_SETTINGS_MODULE")
    if not settings or (apps and apps.ready):
        return
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", settings)
    sys.path.insert(0, os.path.dirname(os.path.join(project.root, project.suite["manage"])))
    allow_databases(False)
    import_module("django").setup()


def allow_databases(allowed: bool) -> None:
    global _may_connect
    _may_connect = allowed
    with contextlib.suppress(ImportError):
        _guard(import_module("django.db.backends.base.base").BaseDatabaseWrapper)


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _guard(wrapper: Any) -> None:
    connect = wrapper.connect

    def guarded(connection: Any) -> None:
        if not _may_connect:
            raise RuntimeError(NO_DATABASE)
        connect(connection)

    wrapper.connect = guarded
