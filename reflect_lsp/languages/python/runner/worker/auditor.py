"""Sees what the code tries, even where it swallows the error that follows."""

from __future__ import annotations

import errno
import os
import socket
import sys
from typing import Any

from .inputs import STARTS, Dependencies
from .obstacles import NETWORK, OWN_PORTS, Obstacles, blocked
from .project import ProjectView, absolute

_READS = ("open", "os.listdir", "os.scandir", "os.link", "os.rename", "sqlite3.connect")
_WRITING = os.O_WRONLY | os.O_RDWR
_CHANGES = ("os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.chmod", "os.chown", "os.link", "os.symlink")
_EFFECTS = (
    *_CHANGES,
    *("os.truncate", "os.utime", "os.system", "os.exec", "os.fork", "os.kill", "os.spawn", "os.posix_spawn"),
    *("os.startfile", "shutil.", "subprocess.", "socket.connect", "socket.bind", "socket.send", "socket.get"),
    *("sqlite3.connect", "webbrowser.", "winreg.", "builtins.input"),
)
_NAME_SERVICE = 53
_HEEDED = (*_READS, *_EFFECTS, *STARTS, "import")
_DRIVERS = (
    "psycopg",
    "psycopg2",
    "MySQLdb",
    "pyodbc",
    "oracledb",
    "pycurl",
    "grpc",
    "zmq",
    "confluent_kafka",
)
"""They connect from C, where no audit event is raised."""


class SideEffect(BaseException):
    """Generated inputs must never delete a file or start a program, with a sandbox or without."""


class Auditor:
    def __init__(self, project: ProjectView) -> None:
        self.inputs = Dependencies(project)
        self.obstacle: str | None = None
        self.forbid_effects = False
        self._project = project
        self._obstacles = Obstacles(project)
        self._has_listened = False
        unheeded: set[str] = set()

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            """Even `id` raises an event, so most have to be passed over at once."""
            if event in unheeded:
                return
            if event.startswith(_HEEDED):
                self._hear(event, arguments)
            else:
                unheeded.add(event)

        sys.addaudithook(hook)

    def reset(self) -> None:
        self.inputs.reset()
        self.obstacle = None

    def explain(self, error: BaseException | None) -> dict[str, Any] | None:
        """The outcome of a failure that says nothing about the code, or None when it does."""
        found = self._obstacles.of_error(error, self.inputs.asked)
        # What was tried is more exact than the error that came of it.
        is_vague = found is None or found.get("message", "").startswith(
            (NETWORK, "the sandbox does not allow")
        )
        return blocked(self.obstacle) if self.obstacle and is_vague else found

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        self.inputs.hear(event, arguments)
        if self._project.guarded:
            self._guard(event, arguments)
        if event == "open":
            self._opened(arguments[0], bool(arguments[2] & _WRITING))
        elif event.startswith(_EFFECTS) or (event == "import" and self._is_unheard(arguments[0])):
            if self.forbid_effects:
                self.obstacle = f"it has side effects ({event})"
                raise SideEffect
            refusal = self._refused(event, arguments)
            self.obstacle = self.obstacle or refusal
            if event == "socket.sendto" and refusal:
                # As on a machine that is offline. It would otherwise wait long for an answer.
                raise OSError(errno.ENETUNREACH, os.strerror(errno.ENETUNREACH))

    def _is_unheard(self, module: str) -> bool:
        return not self._project.sandboxed and module.partition(".")[0] in _DRIVERS

    def _refused(self, event: str, arguments: tuple[Any, ...]) -> str | None:
        if event == "builtins.input":
            return "it reads standard input" if sys.stdin is sys.__stdin__ else None
        if not self._project.sandboxed:
            return None
        if event == "socket.bind" and arguments[0].family != getattr(socket, "AF_NETLINK", None):
            # urllib3 binds one as it is imported, to see whether there is IPv6.
            is_trial = sys._getframe(2).f_code.co_name == "_has_ipv6"
            self._has_listened |= not is_trial
            return None if self._project.has_own_ports or is_trial else OWN_PORTS
        if event == "socket.connect":
            return self._obstacles.of_address(arguments[1]) or self._closed_port(arguments[1])
        if event == "socket.sendto" and isinstance(arguments[1], tuple) and arguments[1][1] == _NAME_SERVICE:
            return NETWORK
        if event in ("socket.getaddrinfo", "socket.gethostbyname"):
            return self._obstacles.of_address(arguments)
        if event == "subprocess.Popen" and isinstance(arguments[0], (str, os.PathLike)):
            import shutil

            program = os.fspath(arguments[0])
            if os.path.basename(program) == "git" or not shutil.which(program):
                return f"it runs `{program}`, which the sandbox hides, or whose data it hides"
        return None

    def _closed_port(self, address: object) -> str | None:
        """A test may serve itself, on the sandbox's own loopback interface."""
        if not isinstance(address, tuple) or address[1] in self._project.ports:
            return None
        may_be_own = self._project.has_own_ports and (self._has_listened or self.inputs.has_ever_spawned)
        return None if may_be_own else self._obstacles.of_port(address[1])

    def _guard(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Without a sandbox, this is all that keeps a model's script from what is excluded or ignored."""
        name = arguments[0] if event in _READS else None
        path = os.path.realpath(os.fsdecode(name)) if isinstance(name, (str, bytes, os.PathLike)) else ""
        if os.path.join(path, "").startswith(self._project.guarded):
            # An import does without its cached bytecode.
            if "__pycache__" not in path:
                self.obstacle = (
                    f"it reads {self._project.relative(path) or path}, which is excluded or ignored"
                )
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        if event.startswith(STARTS):
            self.obstacle = "it starts a program, from which only a sandbox can hide what is excluded"
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    def _opened(self, name: object, writing: bool) -> None:
        if not isinstance(name, (str, os.PathLike)):
            return
        path = os.fsdecode(name)
        if writing and self.forbid_effects:
            self.obstacle = "it has side effects (it writes a file)"
            raise SideEffect
        if writing or path.endswith((".py", ".pyc")) or "__pycache__" in path:
            return
        if self._project.sandboxed and self._project.relative(absolute(path)):
            self.obstacle = self.obstacle or self._obstacles.of_path(path)
