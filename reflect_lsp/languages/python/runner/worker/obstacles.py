"""Telling a failure that the sandbox or the environment caused from a bug."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import socket
import sys
import tempfile
import traceback
from typing import Any

from .project import ProjectView, absolute

NETWORK = "it needs the network, which the sandbox does not have"
_SERVER = (
    "it needs a server that the sandbox cannot reach; grant a local one with `--run-ports` or `--run-sockets`"
)
OWN_PORTS = (
    "it listens on a port or socket of its own, which this sandbox cannot allow; one with namespaces can"
)
_UNREACHABLE = (errno.ENETUNREACH, errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.EADDRNOTAVAIL)
_LOCAL = (None, "", "localhost", b"localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
# Drivers that are written in C raise no audit event and no OSError.
_NO_SERVER = re.compile(
    r"Connection refused|Network is unreachable|[Cc]ould not (connect|translate host)|Can't connect to"
    r"|connection (to server .* )?failed|connection is bad|name resolution|(failed to|not) resolve host"
)
_PORT = re.compile(r"""(?:localhost|127\.0\.0\.1|::1)\W*(?:\(.*?\), )?(?:port[ =])?(\d{2,5})\b""")
_SOCKET = re.compile(r"""socket ["'](/[^"']+)["']""")


def blocked(message: str) -> dict[str, Any]:
    return {"status": "blocked", "message": message}


class Obstacles:
    def __init__(self, project: ProjectView) -> None:
        self._project = project
        self._scratch = tuple(os.path.join(folder, "") for folder in (tempfile.gettempdir(), "/tmp", "/dev"))

    def of_error(self, error: BaseException | None, asked: set[str]) -> dict[str, Any] | None:
        """The outcome for an error that says nothing about the code. `asked` are variables that were not set."""
        chain = [error] if error else []
        for link in chain:
            variable = _missing_variable(link, asked)
            if variable:
                return {"status": "blocked", "needs": variable}
            lack = self._lack(link)
            if lack:
                return {**blocked(lack[1]), "lacks": lack[0], "error": type(link).__name__}
            cause = self._cause(link)
            if cause:
                return blocked(cause)
            members = (
                getattr(link, "exceptions", ()) if type(link).__name__.endswith("ExceptionGroup") else ()
            )
            for inner in (link.__cause__ or link.__context__, *members):
                if inner is not None and len(chain) < 20 and not any(inner is seen for seen in chain):
                    chain.append(inner)  # reflect: ignore[mutated-while-iterating]
        return None

    def of_address(self, address: object) -> str | None:
        """Why the sandbox keeps a connection from being made, if it does."""
        if isinstance(address, (str, os.PathLike)):
            path = absolute(os.fspath(address))
            is_own = path.startswith(self._scratch) or self._project.relative(path)
            is_open = path in self._project.sockets or (is_own and self._project.has_own_ports)
            return None if is_open else f"it needs the socket {path}; grant it with `--run-sockets {path}`"
        if isinstance(address, tuple) and address[0] not in _LOCAL and address[0] != socket.gethostname():
            return NETWORK
        return None

    def of_port(self, port: int) -> str:
        if port in self._project.ports:
            return f"it needs a server on localhost:{port}, and none answers there"
        return f"it needs the network, at localhost:{port}; grant that with `--run-ports {port}`"

    def of_path(self, name: object) -> str | None:
        if not isinstance(name, (str, os.PathLike)):
            return None
        path = absolute(os.fsdecode(name))
        own = self._project.relative(path)
        if path in self._project.shown:
            return None
        if own is None:
            is_home = path.startswith(os.path.expanduser("~/."))
            is_hidden = (is_home or not path.startswith(self._scratch)) and not os.access(path, os.R_OK)
        else:
            is_hidden = any(part == ".git" or part.startswith(".env") for part in own.split("/"))
        grant = f"; grant it with `--run-env-file {own or path}`" if "/.env" in path else ""
        return f"it reads {own or path}, which the sandbox hides{grant}" if is_hidden else None

    def _lack(self, error: BaseException) -> tuple[str, str] | None:
        """The name of a package or a fixture that is not there, and what is said of it."""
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

    def _cause(self, error: BaseException) -> str | None:
        kind, text = type(error).__name__, _text(error)
        if kind == "Failed" and text.startswith("async def functions are not"):
            return "no pytest plugin takes this async test; one may be missing, or its mark"
        if kind == "RuntimeError" and text.startswith("Database access not allowed"):
            return "it uses the database, which only a test that asks for one is given"
        if kind == "ImproperlyConfigured" and "settings are not configured" in text:
            return "Django has no settings; set DJANGO_SETTINGS_MODULE, or name them in `test-command`"
        if isinstance(error, FileNotFoundError) and isinstance(error.filename, (str, os.PathLike)):
            path = absolute(os.fspath(error.filename))
            if os.path.join(path, "").startswith(self._project.hidden):
                return f"it needs {self._project.relative(path) or path}, which is excluded or ignored"
        if isinstance(error, OSError):
            return self._refusal(error) if self._project.sandboxed else None
        return self._no_server(text) if _NO_SERVER.search(text) and self._is_from_a_driver(error) else None

    def _refusal(self, error: OSError) -> str | None:
        if isinstance(error, socket.gaierror) or error.errno in _UNREACHABLE:
            return NETWORK
        # Seatbelt answers EPERM where Linux says EACCES.
        is_unseen = error.errno in (errno.ENOENT, errno.EACCES, errno.EPERM)
        hidden = self.of_path(error.filename) if is_unseen else None
        is_own = isinstance(error.filename, str) and self._project.relative(error.filename)
        is_denied = error.errno in (errno.EROFS, errno.ENOSPC, errno.EPERM)
        if hidden or not (is_denied or (error.errno == errno.EACCES and not is_own)):
            return hidden
        where = f": {error.filename}" if error.filename else ""
        return f"the sandbox does not allow it ({error.strerror}{where})"

    def _no_server(self, text: str) -> str:
        port, path = _PORT.search(text), _SOCKET.search(text)
        if not self._project.sandboxed:
            return "it needs a server that does not answer"
        return self.of_port(int(port[1])) if port else (path and self.of_address(path[1])) or _SERVER

    def _is_from_a_driver(self, error: BaseException) -> bool:
        """Not from the project, nor from a mock that plays a server which is down."""
        files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
        module = type(error).__module__
        is_mocked = bool(files) and files[-1].endswith("mock.py")
        return not is_mocked and module != "builtins" and not self._project.owns_module(module)


def _missing_variable(error: BaseException, asked: set[str]) -> str | None:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, KeyError) and error.args and frames and frames[-1].f_globals is vars(os):
        return str(error.args[0])
    if isinstance(error, AssertionError):
        return None
    # pydantic names the field, in lower case, on a line of its own.
    is_settings = type(error).__name__ == "ValidationError"
    words = re.findall(r"(?m)^\w+$" if is_settings else r"\w+", _text(error)[:5000])
    if is_settings:
        return next((name for word in words for name in asked if name.upper().endswith(word.upper())), None)
    return next((word for word in words if word in asked and word.isupper()), None)


def _text(error: BaseException) -> str:
    with contextlib.suppress(Exception):
        return str(error)
    return ""
