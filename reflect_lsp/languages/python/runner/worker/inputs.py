"""What a run depends on besides the code that it calls: files, folders, variables and other processes."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .project import ProjectView, absolute

_LOOKING_UP = ("os", "collections.abc", "_collections_abc")
_READERS = ("environ", "environs", "decouple", "starlette", "dj_database_url", "configurations", "dynaconf")
"""Libraries that read a variable for the project."""
STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "_posixsubprocess.")
_PROGRAMS = os.path.dirname(sys.executable)
_PYTHON = re.compile(r"python|\.py\b")


class Dependencies:
    """A path that ends in a slash stands for all that is there: a folder's names, a file, or nothing."""

    def __init__(self, project: ProjectView) -> None:
        self.files: set[str] = set()
        self.unset: set[str] = set()
        """Environment variables that the project asked for in vain."""
        self.asked: set[str] = set()
        """Those, and the ones that libraries asked for, since the worker started."""
        self.has_ever_spawned = False
        self.has_forked = False
        self.has_spawned = False
        """It started a program that may run the project's code."""
        self._project = project
        self._watch_probes()
        self._watch_variables()

    def reset(self) -> None:
        self.files, self.unset, self.has_forked, self.has_spawned = set(), set(), False, False

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not arguments[2] & os.O_WRONLY:
            self._opened(arguments[0])
        elif event in ("os.listdir", "os.scandir"):
            self._looked_at("." if arguments[0] is None else arguments[0])
        elif event == "sqlite3.connect":
            self._looked_at(arguments[0])
        elif event.startswith("os.fork"):
            self.has_forked = self.has_ever_spawned = True
        elif event.startswith(STARTS) and not self.has_spawned:
            self.has_ever_spawned = True
            self.has_spawned = self._may_run_project(arguments[1] if event == STARTS[0] else arguments[:2])

    def _may_run_project(self, command: object) -> bool:
        """Python, a script in the project, or a command that the environment installs."""
        words = re.findall(r"[\w./-]+", str(command))
        places = (self._project.root, _PROGRAMS)
        return any(
            _PYTHON.search(word)
            or any(os.access(word if word[0] == "/" else f"{place}/{word}", os.X_OK) for place in places)
            for word in words[:20]
            if not word.startswith(("/bin/", "/usr/bin/")) or "python" in word
        )

    def _opened(self, name: object) -> None:
        own = self._own(name)
        if own and own.endswith(".py"):
            self._looked_at(name)
        elif own:
            self.files.add(own)

    def _looked_at(self, name: object) -> None:
        own = self._own(name)
        if own and self._is_asked_by_project():
            self.files.add(own + "/")

    def _own(self, name: object) -> str | None:
        if not isinstance(name, (str, os.PathLike)):
            return None
        # The working folder may be gone.
        with contextlib.suppress(OSError, TypeError, ValueError):
            path = absolute(os.fsdecode(name))
            if not path.endswith(".pyc") and "__pycache__" not in path:
                return "." if path == self._project.root else self._project.relative(path)
        return None

    def _is_asked_by_project(self) -> bool:
        """Importing and collecting look into every folder, which would tie each result to every file."""
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            filename = frame.f_code.co_filename
            if filename.startswith("<frozen importlib") or "_pytest" in filename.split(os.sep):
                return False
            if self._project.relative(filename):
                return True
            frame = frame.f_back
        return False

    def _watch_probes(self) -> None:
        """Asking whether a file exists raises no audit event."""

        def note(name: object) -> None:
            # Resolving `__file__` does not depend on the text of the module.
            if not (self._own(name) or ".py").endswith(".py"):
                self._looked_at(name)

        watched = _Watched(os.stat, note)
        for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if os.stat in abilities:
                abilities.add(watched)
        setattr(os, "stat", watched)  # noqa: B010

    def _watch_variables(self) -> None:
        look_up, names = type(os.environ).__getitem__, type(os.environ).__iter__

        def noted(environment: Any, name: Any) -> Any:
            try:
                return look_up(environment, name)
            except KeyError:
                self._note_unset(os.fsdecode(name), sys._getframe(1))
                raise

        def listed(environment: Any) -> Any:
            self._note_settings(sys._getframe(1))
            return names(environment)

        setattr(type(os.environ), "__getitem__", noted)  # noqa: B010
        setattr(type(os.environ), "__iter__", listed)  # noqa: B010

    def _note_unset(self, name: str, frame: FrameType | None) -> None:
        while frame is not None and frame.f_globals.get("__name__") in _LOOKING_UP:
            frame = frame.f_back
        self.asked.add(name)
        library = str(frame.f_globals.get("__name__")).partition(".")[0] if frame else ""
        if frame and (library in _READERS or self._project.relative(frame.f_code.co_filename)):
            self.unset.add(name)

    def _note_settings(self, frame: FrameType | None) -> None:
        """pydantic takes all variables at once, and picks those that are named like a field."""
        while frame is not None and frame.f_globals.get("__name__", "").startswith(
            ("pydantic", *_LOOKING_UP)
        ):
            settings = frame.f_locals.get("settings_cls")
            prefix = getattr(settings, "model_config", {}).get("env_prefix") or ""
            for field, details in getattr(settings, "model_fields", {}).items():
                alias = details.validation_alias
                name = (alias if isinstance(alias, str) else prefix + field).upper()
                if os.environ.encodekey(name) not in vars(os.environ)["_data"]:
                    self.asked.add(name)
                    self.unset.add(name)
            frame = frame.f_back


class _Watched:
    """No function, since a class that holds it, as `pathlib` does before 3.10, would bind it."""

    def __init__(self, function: Callable[..., Any], note: Callable[[object], None]) -> None:
        self.__wrapped__, self.__name__, self._note = function, function.__name__, note

    def __call__(self, path: object, **named: Any) -> Any:
        self._note(path)
        return self.__wrapped__(path, **named)
