"""Sees what the code reads, starts and connects to, and tells a failure that its surroundings caused from a bug."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from itertools import dropwhile, takewhile
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import Any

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
_STAT = os.stat
_PATH = (str, os.PathLike)
_NETWORK = "it needs the network, which the sandbox does not have"
_OWN_PORTS = (
    "it listens on a port or socket of its own, which this sandbox cannot allow; one with namespaces can"
)
_SERVER = (
    "it needs a server that the sandbox cannot reach; grant a local one with `--run-ports` or `--run-sockets`"
)
_KNOWN_ERRORS = {
    "Failed: async def functions are not": "no pytest plugin takes this async test; one may be missing, or its mark",
    "RuntimeError: Database access not allowed": "it uses the database, which only a test that asks for one is given",
    "ImproperlyConfigured: .*settings are not configured": (
        "Django has no settings; set DJANGO_SETTINGS_MODULE, or name them in `test-command`"
    ),
}
_UNREACHABLE = (errno.ENETUNREACH, errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.EADDRNOTAVAIL)
_LOCAL = (None, "", "localhost", b"localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
# Drivers that are written in C raise no audit event and no OSError.
_NO_SERVER = re.compile(
    r"Connection refused|Network is unreachable|[Cc]ould not (connect|translate host)|Can't connect to"
    r"|connection (to server .* )?failed|connection is bad|name resolution|(failed to|not) resolve host"
)
_PORT = re.compile(r"""(?:localhost|127\.0\.0\.1|::1)\W*(?:\(.*?\), )?(?:port[ =])?(\d{2,5})\b""")
_SOCKET = re.compile(r"""socket ["'](/[^"']+)["']""")


class SideEffect(BaseException):
    """Generated inputs must never delete a file or start a program, with a sandbox or without."""


class Auditor:
    """It sees an attempt even where the code swallows the error that follows."""

    def __init__(self, project: ProjectView) -> None:
        self.project = project
        self.footprint = Footprint()
        """It belongs to the example that is running."""
        self.read_by_libraries: set[str] = set()
        """A library may cache such a file, as Django does a template, so every later test may use it."""
        self.obstacle: str | None = None
        """It is the first thing that the running case tried, and that the sandbox does not allow."""
        self.forbids_effects = False
        self.obstacles = _Obstacles(project)
        self._sandboxed: bool = project.opening["sandboxed"]
        self._may_be_serving = False
        matters = functools.lru_cache(None)(lambda event: event.startswith((*_READS, *_EFFECTS, "import")))

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            """Even `id` raises an event, so most have to be passed over at once."""
            if matters(event):
                self._on_event(event, arguments)

        sys.addaudithook(hook)
        for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if _STAT in abilities:
                abilities.add(self.stat)
        setattr(os, "stat", self.stat)  # noqa: B010
        self._watch_variables()

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._sandboxed and self.project.opening["hidden"]:
            self._keep_hidden(event, arguments)
        is_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        is_driver = event == "import" and not self._sandboxed and _DRIVERS.match(arguments[0])
        writes_file = is_writing and isinstance(arguments[0], _PATH)
        if self.forbids_effects and (event.startswith(_EFFECTS) or is_driver or writes_file):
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
            return None if has_own_ports or is_probe else _OWN_PORTS
        if event == "socket.connect":
            # A test may serve itself, on the sandbox's own loopback interface.
            return self.obstacles.of_address(arguments[1], has_own_ports and self._may_be_serving)
        if event == "socket.sendto" and isinstance(arguments[1], tuple) and arguments[1][1] == _NAME_SERVICE:
            return _NETWORK
        if event in ("socket.getaddrinfo", "socket.gethostbyname"):
            return self.obstacles.of_address(arguments, may_be_own=True)
        if event == "subprocess.Popen" and isinstance(arguments[0], _PATH):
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
                self.obstacle = self.obstacle or self.obstacles.of_path(name)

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
            path = absolute(os.fsdecode(name)) if isinstance(name, _PATH) else ".pyc"
            if not path.endswith(".pyc") and "__pycache__" not in path:
                return "." if path == self.project.root else self.project.relative(path)
        return None

    def stat(self, path: Any, **named: Any) -> os.stat_result:
        """Replaces `os.stat`, which raises no audit event. A class such as `pathlib`'s would bind a function."""
        # Resolving `__file__` does not depend on the text of the module.
        if not (self._own_path(path) or ".py").endswith(".py"):
            self._on_look(path)
        return _STAT(path, **named)

    def __deepcopy__(self, _memo: object) -> Auditor:
        """A deep copy of whatever holds `os.stat` leads here."""
        return self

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
        self.obstacles.unset.add(name)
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


class _Obstacles:
    def __init__(self, project: ProjectView) -> None:
        self.unset: set[str] = set()
        """Some code has asked for these variables in vain since the worker started."""
        self._project, self._opening = project, project.opening
        self._scratch = (tempfile.gettempdir(), "/tmp", "/dev")

    def behind(self, error: BaseException | None, tried: str | None) -> dict[str, str] | None:
        """Returns the fields of a blocked outcome, if it is one. `tried` is what the code was seen to try in vain."""
        chain = _causes(error)
        for link in chain:
            if variable := self._missing_variable(link):
                return {"needs": variable}
            if lack := self._lack(link):
                return {"lacks": lack[0], "message": lack[1], "error": type(link).__name__}
            if message := self._exact_cause(link):
                return {"message": message}
        # What was tried is more exact than the system's error that came of it.
        message = tried or next(filter(None, map(self._refusal, chain)), None)
        return {"message": message} if message else None

    def of_address(self, address: object, may_be_own: bool = False) -> str | None:
        """Says why the sandbox keeps a connection from being made, if it does."""
        if isinstance(address, _PATH):
            path = absolute(os.fspath(address))
            is_own = lies_in(path, *self._scratch) or self._project.relative(path)
            is_open = path in self._opening["sockets"] or (is_own and self._opening["has_own_ports"])
            return None if is_open else f"it needs the socket {path}; grant it with `--run-sockets {path}`"
        if not isinstance(address, tuple):
            return None
        if address[0] not in _LOCAL and address[0] != socket.gethostname():
            return _NETWORK
        return None if may_be_own or address[1] in self._opening["ports"] else self._of_port(address[1])

    def of_path(self, name: object) -> str | None:
        path = absolute(os.fsdecode(name)) if isinstance(name, _PATH) else None
        if path is None or path in self._opening["shown"]:
            return None
        own = self._project.relative(path)
        if own is None:
            is_home = path.startswith(os.path.expanduser("~/."))
            is_hidden = (is_home or not lies_in(path, *self._scratch)) and not os.access(path, os.R_OK)
        else:
            is_hidden = any(part == ".git" or part.startswith(".env") for part in own.split("/"))
        grant = f"; grant it with `--run-env-file {own or path}`" if "/.env" in path else ""
        return f"it reads {own or path}, which the sandbox hides{grant}" if is_hidden else None

    def _of_port(self, port: int) -> str:
        if port in self._opening["ports"]:
            return f"it needs a server on localhost:{port}, and none answers there"
        return f"it needs the network, at localhost:{port}; grant that with `--run-ports {port}`"

    def _missing_variable(self, error: BaseException) -> str | None:
        frames = [frame for frame, _ in walk_tb(error.__traceback__)]
        if isinstance(error, KeyError) and error.args and frames and frames[-1].f_globals is vars(os):
            return str(error.args[0])
        text = "" if isinstance(error, AssertionError) else _text(error)[:5000]
        if type(error).__name__ == "ValidationError":
            # pydantic names the field, in lower case, on a line of its own.
            fields = re.findall(r"(?m)^\w+$", text.upper())
            names = [name for field in fields for name in self.unset if name.upper().endswith(field)]
        else:
            names = [word for word in re.findall(r"\w+", text) if word in self.unset and word.isupper()]
        return names[0] if names else None

    def _lack(self, error: BaseException) -> tuple[str, str] | None:
        """Returns the name of a package or a fixture that is not there, and what is said of it."""
        kind, name = type(error).__name__, str(getattr(error, "name", None) or "")
        if kind == "FixtureLookupError":
            name = getattr(error, "argname", "")
            return name, f"the fixture `{name}` is not defined; a plugin may be missing"
        if kind == "PackageNotFoundError":
            return name, f"the distribution `{name}` is not installed for {sys.executable}"
        if not isinstance(error, ModuleNotFoundError) or not name or self._project.owns_module(name):
            return None
        top = name.partition(".")[0]
        return top, f"the package `{top}` is not installed for {sys.executable}"

    def _exact_cause(self, error: BaseException) -> str | None:
        text, sandboxed = _text(error), self._opening["sandboxed"]
        for pattern, message in _KNOWN_ERRORS.items():
            if re.match(pattern, f"{type(error).__name__}: {text}"):
                return message
        if isinstance(error, FileNotFoundError) and isinstance(error.filename, _PATH):
            path = absolute(os.fspath(error.filename))
            if lies_in(path, *self._opening["hidden"]):
                return f"it needs {self._project.relative(path) or path}, which is excluded or ignored"
        if isinstance(error, OSError):
            # Seatbelt answers EPERM where Linux says EACCES.
            is_unseen = error.errno in (errno.ENOENT, errno.EACCES, errno.EPERM)
            return self.of_path(error.filename) if sandboxed and is_unseen else None
        if not (_NO_SERVER.search(text) and self._is_from_a_driver(error)):
            return None
        if not sandboxed:
            return "it needs a server that does not answer"
        port, named = _PORT.search(text), _SOCKET.search(text)
        return self._of_port(int(port[1])) if port else (named and self.of_address(named[1])) or _SERVER

    def _refusal(self, error: BaseException) -> str | None:
        if not (isinstance(error, OSError) and self._opening["sandboxed"]):
            return None
        if isinstance(error, socket.gaierror) or error.errno in _UNREACHABLE:
            return _NETWORK
        is_own = isinstance(error.filename, str) and self._project.relative(error.filename)
        denials = (errno.EROFS, errno.ENOSPC, errno.EPERM, *(() if is_own else [errno.EACCES]))
        where = f": {error.filename}" if error.filename else ""
        return f"the sandbox does not allow it ({error.strerror}{where})" if error.errno in denials else None

    def _is_from_a_driver(self, error: BaseException) -> bool:
        """The error is not the project's own, nor from a mock that plays a server which is down."""
        files = [frame.f_code.co_filename for frame, _ in walk_tb(error.__traceback__)]
        module = type(error).__module__
        is_mocked = bool(files) and files[-1].endswith("mock.py")
        return not is_mocked and module != "builtins" and not self._project.owns_module(module)


def _callers() -> Iterator[FrameType]:
    """Yields the frames outside this module, the innermost first."""
    return (frame for frame, _ in walk_stack(sys._getframe(1)) if frame.f_globals is not globals())


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _causes(error: BaseException | None) -> list[BaseException]:
    """Returns an error, those that led to it, and the members of any group among them."""
    found: list[BaseException] = []
    pending = [error]
    while pending and len(found) < 20:
        link = pending.pop(0)
        if link is not None and not any(link is seen for seen in found):
            found.append(link)
            is_group = type(link).__name__.endswith("ExceptionGroup")
            pending.append(link.__cause__ or link.__context__)
            pending += getattr(link, "exceptions", ()) if is_group else ()
    return found


def _text(error: BaseException) -> str:
    with contextlib.suppress(Exception):
        return str(error)
    return ""
