"""Tells a failure that the sandbox or the environment caused from a bug."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import socket
import sys
import tempfile
import traceback

from .project import ProjectView, absolute, lies_in

NETWORK = "it needs the network, which the sandbox does not have"
OWN_PORTS = (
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


class Obstacles:
    def __init__(self, project: ProjectView) -> None:
        self.unset: set[str] = set()
        """Some code has asked for these variables in vain since the worker started."""
        self._project, self._opening = project, project.opening
        self._scratch = (tempfile.gettempdir(), "/tmp", "/dev")

    def behind(self, error: BaseException | None, tried: str | None) -> dict[str, str] | None:
        """Returns the fields of a blocked outcome. `tried` is what the code was seen to try in vain."""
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
        if isinstance(address, (str, os.PathLike)):
            path = absolute(os.fspath(address))
            is_own = lies_in(path, *self._scratch) or self._project.relative(path)
            is_open = path in self._opening["sockets"] or (is_own and self._opening["has_own_ports"])
            return None if is_open else f"it needs the socket {path}; grant it with `--run-sockets {path}`"
        if not isinstance(address, tuple):
            return None
        if address[0] not in _LOCAL and address[0] != socket.gethostname():
            return NETWORK
        return None if may_be_own or address[1] in self._opening["ports"] else self._of_port(address[1])

    def of_path(self, name: object) -> str | None:
        path = absolute(os.fsdecode(name)) if isinstance(name, (str, os.PathLike)) else None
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
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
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
        if isinstance(error, FileNotFoundError) and isinstance(error.filename, (str, os.PathLike)):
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
            return NETWORK
        is_own = isinstance(error.filename, str) and self._project.relative(error.filename)
        denials = (errno.EROFS, errno.ENOSPC, errno.EPERM, *(() if is_own else [errno.EACCES]))
        where = f": {error.filename}" if error.filename else ""
        return f"the sandbox does not allow it ({error.strerror}{where})" if error.errno in denials else None

    def _is_from_a_driver(self, error: BaseException) -> bool:
        """The error is not the project's own, nor from a mock that plays a server which is down."""
        files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
        module = type(error).__module__
        is_mocked = bool(files) and files[-1].endswith("mock.py")
        return not is_mocked and module != "builtins" and not self._project.owns_module(module)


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
