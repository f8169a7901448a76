"""Telling a failure that the sandbox or the environment caused from a bug."""

from __future__ import annotations

import errno
import os
import socket
import sys
import tempfile
import traceback
from typing import Any

from .inputs import STARTS, Inputs
from .project import ProjectView, absolute

_NETWORK = "it needs the network, which the sandbox does not have"
_UNREACHABLE = (errno.ENETUNREACH, errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.EADDRNOTAVAIL)
_READS = ("open", "os.listdir", "os.scandir", "os.link", "os.rename", "sqlite3.connect")
_WRITING = os.O_WRONLY | os.O_RDWR
_CHANGES = ("os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.chmod", "os.chown", "os.link", "os.symlink")
_EFFECTS = (
    *_CHANGES,
    *("os.truncate", "os.utime", "os.system", "os.exec", "os.fork", "os.kill", "os.spawn", "os.posix_spawn"),
    *("os.startfile", "shutil.", "subprocess.", "socket.connect", "socket.bind", "socket.send", "socket.get"),
    *("sqlite3.connect", "webbrowser.", "winreg.", "builtins.input"),
)


class SideEffect(BaseException):
    """Generated inputs must never delete a file or start a program, with a sandbox or without."""


class Auditor:
    """Sees what the code tries, even where it swallows the error that follows."""

    def __init__(self, project: ProjectView) -> None:
        self.inputs = Inputs(project)
        self.obstacle: str | None = None
        self.forbid_effects = False
        self._project = project
        self._scratch = tuple(os.path.join(folder, "") for folder in (tempfile.gettempdir(), "/tmp", "/dev"))
        sys.addaudithook(self._hear)

    def reset(self) -> None:
        self.inputs.reset()
        self.obstacle = None

    def explain(self, error: BaseException | None) -> str | None:
        """Why a failure says nothing about the code, or None when it does."""
        chain: list[BaseException] = []
        while error is not None and error not in chain and len(chain) < 20:
            chain.append(error)
            error = error.__cause__ or error.__context__
        return next(filter(None, map(self._cause, chain)), self.obstacle)

    def _cause(self, error: BaseException) -> str | None:
        if isinstance(error, ModuleNotFoundError) and error.name and not self._is_own(error.name):
            return f"the package `{error.name.partition('.')[0]}` is not installed for {sys.executable}"
        if type(error).__name__ == "PackageNotFoundError":
            return f"the distribution `{getattr(error, 'name', '')}` is not installed for {sys.executable}"
        if isinstance(error, KeyError) and error.args:
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            if frames and frames[-1].f_globals is vars(os):
                return f"it needs the environment variable {error.args[0]}, and none is passed on"
        if type(error).__name__ == "FixtureLookupError":
            return f"the fixture `{getattr(error, 'argname', '')}` is not defined; a plugin may be missing"
        if type(error).__name__ == "Failed" and str(error).startswith("async def functions are not"):
            return "no pytest plugin takes this async test; one may be missing, or its mark"
        if not self._project.sandboxed or not isinstance(error, OSError):
            return None
        if isinstance(error, socket.gaierror) or error.errno in _UNREACHABLE:
            return _NETWORK
        if error.errno in (errno.EROFS, errno.ENOSPC, errno.EPERM):
            return f"the sandbox does not allow it ({error.strerror})"
        return self._hidden(error.filename) if error.errno in (errno.ENOENT, errno.EACCES) else None

    def _is_own(self, module: str) -> bool:
        top = module.partition(".")[0]
        return bool(self._project.relative(getattr(sys.modules.get(top), "__file__", None) or "<none>"))

    def _hidden(self, name: object) -> str | None:
        if not isinstance(name, (str, os.PathLike)):
            return None
        path = absolute(os.fsdecode(name))
        own = self._project.relative(path)
        if own is None:
            is_home = path.startswith(os.path.expanduser("~/."))
            hidden = (is_home or not path.startswith(self._scratch)) and not os.path.exists(path)
        else:
            hidden = any(part == ".git" or part.startswith(".env") for part in own.split("/"))
        return f"it reads {own or path}, which the sandbox hides" if hidden else None

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        self.inputs.hear(event, arguments)
        if self._project.hidden:
            self._guard(event, arguments)
        if event == "open":
            self._opened(arguments[0], bool(arguments[2] & _WRITING))
        elif event.startswith(_EFFECTS):
            if self.forbid_effects:
                self.obstacle = f"it has side effects ({event})"
                raise SideEffect
            self.obstacle = self.obstacle or self._refused(event, arguments)

    def _refused(self, event: str, arguments: tuple[Any, ...]) -> str | None:
        if event == "builtins.input":
            return "it reads standard input" if sys.stdin is sys.__stdin__ else None
        if not self._project.sandboxed:
            return None
        if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
            address = arguments[1] if event == "socket.connect" else arguments
            # The sandbox has a loopback interface of its own, where a test can serve itself.
            is_local = not isinstance(address, tuple) or address[0] in (None, "", "127.0.0.1", "::1")
            return None if is_local else _NETWORK
        if event == "subprocess.Popen" and isinstance(arguments[0], (str, os.PathLike)):
            import shutil

            program = os.fspath(arguments[0])
            if os.path.basename(program) == "git" or not shutil.which(program):
                return f"it runs `{program}`, which the sandbox hides, or whose data it hides"
        return None

    def _guard(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Without a sandbox, this is all that keeps a model's script from what is excluded or ignored."""
        name = arguments[0] if event in _READS else None
        path = os.path.realpath(os.fsdecode(name)) if isinstance(name, (str, bytes, os.PathLike)) else ""
        if os.path.join(path, "").startswith(self._project.hidden):
            # An import does without its cached bytecode.
            if "__pycache__" not in path:
                self.obstacle = "it reads a file that is excluded or ignored"
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        if event.startswith(STARTS) and not self._project.sandboxed:
            self.obstacle = "it starts a program, from which only a sandbox can hide what is excluded"
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    def _opened(self, name: object, writing: bool) -> None:
        if not isinstance(name, (str, os.PathLike)):
            return
        path = os.fsdecode(name)
        if writing and self.forbid_effects:
            self.obstacle = "it has side effects (it writes a file)"
            raise SideEffect
        if path.endswith((".py", ".pyc")) or "__pycache__" in path:
            return
        own = self._project.relative(absolute(path))
        if own and self._project.sandboxed and not writing:
            self.obstacle = self.obstacle or self._hidden(path)
