"""Sees what the code reads, starts and connects to, even where it swallows the error that follows."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import socket
import sys
from collections.abc import Callable, Iterator
from itertools import dropwhile, takewhile
from types import FrameType
from typing import Any

from .obstacles import NETWORK, OWN_PORTS, Obstacles
from .project import INSTALLED, ProjectView, absolute, lies_in
from .tracing import Footprint

_LOOKS = ("os.listdir", "os.scandir", "sqlite3.connect")
_READS = ("open", "os.link", "os.rename", *_LOOKS)
_STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "_posixsubprocess.")
_EFFECTS = (
    *("os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.chmod", "os.chown", "os.link", "os.symlink"),
    *("os.truncate", "os.utime", "os.fork", "os.kill", "os.startfile", "shutil.", "sqlite3.connect"),
    *("socket.connect", "socket.bind", "socket.send", "socket.get", "webbrowser.", "winreg."),
    *("builtins.input", *_STARTS),
)
_DRIVERS = re.compile(r"(psycopg2?|MySQLdb|pyodbc|oracledb|pycurl|grpc|zmq|confluent_kafka)\b")
"""These connect from C, where no audit event is raised."""
_LOOKING_UP = ("os", "collections.abc", "_collections_abc")
_READERS = ("environ", "environs", "decouple", "starlette", "dj_database_url", "configurations", "dynaconf")
"""These libraries read variables for the project."""
_PROGRAMS = os.path.dirname(sys.executable)
_NAME_SERVICE = 53


class SideEffect(BaseException):
    """Generated inputs must never delete a file or start a program, with a sandbox or without."""


class Auditor:
    def __init__(self, project: ProjectView) -> None:
        self.project = project
        self.footprint = Footprint()
        """It belongs to the example that is running."""
        self.read_by_libraries: set[str] = set()
        """A library may cache such a file, as Django does a template, so every later test may use it."""
        self.obstacle: str | None = None
        """It is the first thing that the running case tried, and that the sandbox does not allow."""
        self.forbids_effects = False
        self._obstacles = Obstacles(project)
        self._sandboxed: bool = project.opening["sandboxed"]
        self._may_be_serving = False
        ignored: set[str] = set()

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            """Even `id` raises an event, so most have to be passed over at once."""
            if event in ignored:
                return
            if event.startswith((*_READS, *_EFFECTS, "import")):
                self._on_event(event, arguments)
            else:
                ignored.add(event)

        sys.addaudithook(hook)
        self._watch_stat()
        self._watch_variables()

    def obstacle_behind(self, error: BaseException | None) -> dict[str, str] | None:
        """Describes a failure that says nothing about the code. Returns None for any other."""
        return self._obstacles.behind(error, self.obstacle)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._sandboxed and self.project.opening["hidden"]:
            self._keep_hidden(event, arguments)
        is_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        is_driver = event == "import" and not self._sandboxed and _DRIVERS.match(arguments[0])
        has_effects = event.startswith(_EFFECTS) or is_driver or (is_writing and _is_path(arguments[0]))
        if self.forbids_effects and has_effects:
            self.obstacle = f"it has side effects ({event})"
            raise SideEffect
        if event == "open" and not arguments[2] & os.O_WRONLY:
            self._on_open(arguments[0], bool(is_writing))
        elif event in _LOOKS:
            self._on_look("." if arguments[0] is None else arguments[0])
        elif event.startswith("os.fork"):
            # What a fork runs is traced in its own memory.
            self.footprint.partial = self._may_be_serving = True
        elif event.startswith(_STARTS):
            self._may_be_serving = True
            command = arguments[1] if event == "subprocess.Popen" else arguments[:2]
            self.footprint.spawns |= self._may_run_project(command)
        elif event == "builtins.input" and sys.stdin is sys.__stdin__:
            self.obstacle = self.obstacle or "it reads standard input"
        if self._sandboxed and (refusal := self._refusal(event, arguments)):
            self.obstacle = self.obstacle or refusal
            if event == "socket.sendto":
                # It fails as on a machine that is offline, and does not wait long for an answer.
                raise OSError(errno.ENETUNREACH, os.strerror(errno.ENETUNREACH))

    def _refusal(self, event: str, arguments: tuple[Any, ...]) -> str | None:
        """Says why the sandbox will not allow what an event announces."""
        has_own_ports = self.project.opening["has_own_ports"]
        if event == "socket.bind" and arguments[0].family != getattr(socket, "AF_NETLINK", None):
            # urllib3 binds one as it is imported, to see whether there is IPv6.
            is_probe = any(frame.f_code.co_name == "_has_ipv6" for frame in _callers())
            self._may_be_serving |= not is_probe
            return None if has_own_ports or is_probe else OWN_PORTS
        if event == "socket.connect":
            # A test may serve itself, on the sandbox's own loopback interface.
            return self._obstacles.of_address(arguments[1], has_own_ports and self._may_be_serving)
        if event == "socket.sendto" and isinstance(arguments[1], tuple) and arguments[1][1] == _NAME_SERVICE:
            return NETWORK
        if event in ("socket.getaddrinfo", "socket.gethostbyname"):
            return self._obstacles.of_address(arguments, may_be_own=True)
        if event == "subprocess.Popen" and _is_path(arguments[0]):
            import shutil

            program = os.fspath(arguments[0])
            if os.path.basename(program) == "git" or not shutil.which(program):
                return f"it runs `{program}`, which the sandbox hides, or whose data it hides"
        return None

    def _keep_hidden(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Without a sandbox, this is all that keeps a model's script from what is excluded or ignored."""
        name = arguments[0] if event in _READS else None
        path = os.path.realpath(os.fsdecode(name)) if isinstance(name, (str, bytes, os.PathLike)) else ""
        if path and lies_in(path, *self.project.opening["hidden_originals"]):
            # An import does without its cached bytecode.
            if "__pycache__" not in path:
                shown = self.project.relative(path) or path
                self.obstacle = f"it reads {shown}, which is excluded or ignored"
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        if event.startswith(_STARTS):
            self.obstacle = "it starts a program, from which only a sandbox can hide what is excluded"
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    def _may_run_project(self, command: object) -> bool:
        """Says whether a command is Python, a script in the project, or one that the environment installs."""
        words = re.findall(r"[\w./-]+", str(command))
        places = (self.project.root, _PROGRAMS)
        return any(
            re.search(r"python|\.py\b", word)
            or any(os.access(word if word[0] == "/" else f"{place}/{word}", os.X_OK) for place in places)
            for word in words[:20]
            if not word.startswith(("/bin/", "/usr/bin/")) or "python" in word
        )

    def _on_open(self, name: object, is_writing: bool) -> None:
        own = self._own_path(name)
        if own and own.endswith(".py"):
            self._on_look(name)
        elif own:
            self.footprint.files.add(own)
            filenames = (frame.f_code.co_filename for frame in _callers())
            if any(map(INSTALLED.search, takewhile(lambda each: not self.project.relative(each), filenames))):
                self.read_by_libraries.add(own)
            if self._sandboxed and not is_writing:
                self.obstacle = self.obstacle or self._obstacles.of_path(name)

    def _on_look(self, name: object) -> None:
        """Importing and collecting look into every folder, which would tie each result to every file."""
        own = self._own_path(name)
        for frame in _callers() if own else ():
            filename = frame.f_code.co_filename
            if filename.startswith("<frozen importlib") or "_pytest" in filename.split(os.sep):
                return
            if self.project.relative(filename):
                self.footprint.files.add(f"{own}/")
                return

    def _own_path(self, name: Any) -> str | None:
        # The working folder may be gone.
        with contextlib.suppress(OSError, TypeError, ValueError):
            path = absolute(os.fsdecode(name)) if _is_path(name) else ".pyc"
            if not path.endswith(".pyc") and "__pycache__" not in path:
                return "." if path == self.project.root else self.project.relative(path)
        return None

    def _watch_stat(self) -> None:
        """Asking whether a file exists raises no audit event."""

        def note(name: object) -> None:
            # Resolving `__file__` does not depend on the text of the module.
            if not (self._own_path(name) or ".py").endswith(".py"):
                self._on_look(name)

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
                self._on_unset(os.fsdecode(name))
                raise

        def listed(environment: Any) -> Any:
            self._note_pydantic_settings()
            return names(environment)

        setattr(type(os.environ), "__getitem__", noted)  # noqa: B010
        setattr(type(os.environ), "__iter__", listed)  # noqa: B010

    def _on_unset(self, name: str) -> None:
        self._obstacles.unset.add(name)
        asker = next(dropwhile(lambda frame: _module_of(frame) in _LOOKING_UP, _callers()), None)
        is_reader = asker and _module_of(asker).partition(".")[0] in _READERS
        if is_reader or (asker and self.project.relative(asker.f_code.co_filename)):
            self.footprint.unset.add(name)

    def _note_pydantic_settings(self) -> None:
        """pydantic takes all variables at once, and picks those that are named like a field."""
        inside = ("pydantic", *_LOOKING_UP)
        for frame in takewhile(lambda each: _module_of(each).startswith(inside), _callers()):
            settings = frame.f_locals.get("settings_cls")
            prefix = getattr(settings, "model_config", {}).get("env_prefix") or ""
            for field, details in getattr(settings, "model_fields", {}).items():
                alias = details.validation_alias
                name = (alias if isinstance(alias, str) else prefix + field).upper()
                if name not in os.environ:
                    self.footprint.unset.add(name)


class _Watched:
    """It is no function, since a class that holds it, as `pathlib` does before 3.10, would bind one."""

    def __init__(self, function: Callable[..., Any], note: Callable[[object], None]) -> None:
        self.__wrapped__, self.__name__, self._note = function, function.__name__, note

    def __call__(self, path: object, **named: Any) -> Any:
        self._note(path)
        return self.__wrapped__(path, **named)


def _callers() -> Iterator[FrameType]:
    """Yields the frames outside this module, the innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_path(name: object) -> bool:
    return isinstance(name, (str, os.PathLike))
