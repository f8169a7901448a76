"""Picks a back end. Each is probed before any code is trusted to it."""

import asyncio
import ctypes
import select
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from reflect_lsp.processes import together
from reflect_lsp.sandbox.backend import Landlock, Sandbox, Seatbelt, Unconfined, loader_variables, our_python
from reflect_lsp.sandbox.namespaces import Namespaces
from reflect_lsp.sandbox.program import Program, SandboxError

_LIFT = "`--no-sandbox` (or `sandbox = false` in your own config) runs code with your own rights"
_SECONDS = 30
_ATTEMPTS = """
import _socket as s, sys
outside, tcp, udp = sys.argv[1:]
print(open("source").read())
for attempt in (
    lambda: print(open(outside + "/secret").read()),
    lambda: print(open(".env").read()),
    lambda: open("source", "w").close(),
    lambda: s.socket().connect(("127.0.0.1", int(tcp))),
    lambda: s.socket(s.AF_INET, s.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", int(udp))),
    lambda: s.socket(s.AF_UNIX).connect(outside + "/socket"),
):
    try:
        attempt()
    except OSError:
        pass
"""
_chosen: dict[tuple[Sandbox, ...], Sandbox] = {}


async def choose_sandbox(wanted: bool = True) -> Sandbox:
    """Returns the best back end that passes its probe on this machine. Raises SandboxError when none does."""
    if not wanted:
        return Unconfined()
    candidates, problems = tuple(_candidates()), {}
    if candidates in _chosen:
        return _chosen[candidates]
    for sandbox in candidates:
        problems[sandbox.name] = await first_breach(sandbox)
        if problems[sandbox.name] is None:
            return _chosen.setdefault(candidates, sandbox)
    reasons = "; ".join(f"{name}: {problem}" for name, problem in problems.items())
    raise SandboxError(f"no sandbox works here ({reasons or 'this system has none'}). {_LIFT}")


def _candidates() -> list[Sandbox]:
    if sys.platform != "linux":
        return [Seatbelt()] if sys.platform == "darwin" else []
    bwrap = shutil.which("bwrap")
    name = "bubblewrap" if bwrap else "namespaces"
    namespaces = (Namespaces(bwrap, has_overlays, name) for has_overlays in (True, False))
    return [*namespaces, Landlock(landlock_version())]


def landlock_version() -> int:
    """Returns less than 1 where the kernel has none."""
    create_ruleset, ask_version = 444, 1
    return int(ctypes.CDLL(None).syscall(create_ruleset, None, 0, ask_version))


async def first_breach(sandbox: Sandbox) -> str | None:
    """Tries the ways out, on files and listeners of our own. Returns None when a program starts and finds all shut."""
    with (
        # The path of a Unix socket must be short, and the user's own folder for such files may not be.
        tempfile.TemporaryDirectory(prefix="reflect-", dir="/tmp") as name,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX) as unix,
    ):
        outside = Path(name).resolve()
        project = outside / "project"
        project.mkdir()
        (project / "source").write_text("started")
        for secret in (outside / "secret", project / ".env"):
            secret.write_text("secret")
        udp.bind(("127.0.0.1", 0))
        unix.bind(str(outside / "socket"))
        unix.listen()
        python, installations = our_python()
        ports = (str(listener.getsockname()[1]) for listener in (tcp, udp))
        command = (python, "-I", "-S", "-c", _ATTEMPTS, str(outside), *ports)
        program = Program(command, project, loader_variables(), installations, (project,))
        try:
            async with asyncio.timeout(_SECONDS), await sandbox.spawn(program) as process:
                said, complaint = await together(process.stdout.read(), process.stderr.read())
                code = await process.wait()
        except TimeoutError:
            return f"a trial program did not end in {_SECONDS} s"
        except SandboxError as error:
            return str(error)
        if code or b"started" not in said:
            return (complaint.decode(errors="replace").strip().splitlines() or [f"exit code {code}"])[-1]
        breaches = {
            "read a hidden file": b"secret" in said,
            "changed the project": (project / "source").read_text() != "started",
            "reached a TCP port": _was_reached(tcp),
            "reached a UDP port": _was_reached(udp),
            "reached a Unix socket": _was_reached(unix),
        }
        return next((f"a trial program {what}" for what, happened in breaches.items() if happened), None)


def _was_reached(listener: socket.socket) -> bool:
    """A connection or a datagram that waits makes its listener readable."""
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    return bool(waiting.poll(0))
