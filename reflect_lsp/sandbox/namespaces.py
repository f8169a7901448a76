"""Confines in namespaces, through bubblewrap, or through a script of ours that takes the same arguments.

Only what is listed is visible. Binding all of `/` read-only would leave files and Unix sockets reachable.
"""

import asyncio
import contextlib
import os
import re
import socket
import stat
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

from reflect_lsp.processes import together
from reflect_lsp.sandbox import backend
from reflect_lsp.sandbox.backend import Guarantee, Invocation, Sandbox
from reflect_lsp.sandbox.program import Program, copy_source, outermost

_UNSHARE = (sys.executable, "-I", "-S", str(Path(__file__).with_name("unshare.py")))
_HOME = "/run/scratch"
_LOOPBACK = ("127.0.0.1", "::1")
_EMPTY_FOLDER = ("--size", str(512 * 2**20), "--tmpfs")
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--clearenv")
# It runs first in the sandbox, hands us a listener for each address, and becomes the command.
_LISTEN = """
import os, signal, socket, sys
with socket.socket(fileno=int(sys.argv[1])) as channel:
    for address in sys.argv[2].split():
        host, _, port = address.rpartition(":")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            with socket.create_server((host, int(port)), family=family) as listener:
                socket.send_fds(channel, [b"."], [listener.fileno()])
        except OSError as error:
            sys.exit(f"the sandbox cannot offer port {port}: {error}")
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execvp(sys.argv[3], sys.argv[3:])
"""


@dataclass(frozen=True)
class Namespaces(Sandbox):
    bwrap: str | None
    has_overlays: bool
    """They came with bubblewrap 0.11. Without them, the sources are copied."""
    name: str = "bubblewrap"

    guarantees = frozenset(Guarantee)

    def invocation(self, program: Program, scratch: Path) -> Invocation:
        if not program.ports:
            return self._invocation(program, scratch)
        ours, theirs = socket.socketpair()
        channel: IO[bytes] = os.fdopen(theirs.detach(), "rb")
        python, folders = backend.our_python()
        # Where the user has no server, the port is refused as it would be outside.
        served = " ".join(f"{h}:{port}" for port in program.ports for h in _LOOPBACK if _answers(h, port))
        command = (python, "-I", "-S", "-c", _LISTEN, str(channel.fileno()), served, *program.command)
        program = replace(program, command=command, installations=(*program.installations, *folders))
        plain = self._invocation(program, scratch)
        return replace(plain, files=[*plain.files, channel], companion=partial(_forward, ours))

    def _invocation(self, program: Program, scratch: Path) -> Invocation:
        words = [*_system(), *_names(scratch), *self._mounts(program, scratch)]
        for path in program.sockets:
            # /var/run is a link to /run, in there as well.
            words += ["--ro-bind", str(path), re.sub(r"^/var/run/", "/run/", str(path))]
        for name, value in backend.with_home(program, _HOME).items():
            # The code reads UTF-8, whatever our own locale is.
            words += ["--setenv", name, os.fsdecode(value.encode(errors="surrogateescape"))]
        words += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", str(program.folder)]
        # `ps` would show the variables.
        options = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        options.write(b"".join(os.fsencode(word) + b"\0" for word in words))
        options.seek(0)
        launcher = [self.bwrap, *_ISOLATION] if self.bwrap else _UNSHARE
        command = [*launcher, "--args", str(options.fileno()), "--", *program.command]
        return Invocation(command, scratch, backend.loader_variables(), [options])

    def _mounts(self, program: Program, scratch: Path) -> Iterator[str]:
        sources = outermost(filter(os.path.isdir, program.sources))
        for path in outermost([*program.installations, *program.sources]):
            if path.is_symlink() and not path.is_dir():
                yield from ("--symlink", os.path.realpath(path), str(path))
            elif path not in sources:
                yield from ("--ro-bind", str(path), str(path))
        for path in program.hidden_in_installations:
            yield from (*_EMPTY_FOLDER, str(path)) if path.is_dir() else ("--ro-bind", os.devnull, str(path))
        for path in program.writable:
            yield from ("--bind", str(path), str(path))
        for index, source in enumerate(sources):
            layer = scratch / f"layer-{index}"
            if self.has_overlays and not _holds_mounts(source):
                _white_out(program, source, layer)
                yield from ("--overlay-src", str(source), "--overlay-src", str(layer))
                yield from ("--tmp-overlay", str(source))
                continue
            yield from ("--bind", str(layer), str(source))
            for path in copy_source(program, source, layer):
                yield from ("--ro-bind", str(path), str(path))


def _system() -> Iterator[str]:
    yield from ("--proc", "/proc", "--dev", "/dev", "--symlink", "../run", "/var/run")
    for name in backend.SYSTEM.split():
        if os.path.islink(name) and os.path.realpath(name).startswith("/usr/"):
            yield from ("--symlink", os.readlink(name), name)
        elif os.path.exists(name):
            yield from ("--ro-bind", name, name)
    for name in (_HOME, "/tmp", "/var/tmp", "/dev/shm"):
        yield from (*_EMPTY_FOLDER, name)


def _names(scratch: Path) -> Iterator[str]:
    """Programs look up their user and `localhost`, and some refuse to go on without a name server's address."""
    user, uid, gid = backend.user_name(), os.getuid(), os.getgid()
    files = {
        "passwd": f"{user}:x:{uid}:{gid}::{_HOME}:/bin/sh",
        "group": f"{user}:x:{gid}:",
        "hosts": f"127.0.0.1 localhost {socket.gethostname()}\n::1 localhost",
        "resolv.conf": "nameserver 127.0.0.1",
    }
    for name, text in files.items():
        (scratch / name).write_text(text + "\n")
        yield from ("--ro-bind", str(scratch / name), f"/etc/{name}")


def _holds_mounts(source: Path) -> bool:
    """An overlay cannot lie over them. A container's volume for `node_modules` is one."""
    inside = os.fsencode(source).replace(b" ", rb"\040") + b"/"
    mounts = Path("/proc/self/mountinfo").read_bytes().splitlines()
    return any(line.split()[4].startswith(inside) for line in mounts)


def _white_out(program: Program, source: Path, layer: Path) -> None:
    """In an overlay, the device 0/0 stands for a file that is not there."""
    layer.mkdir()
    for mark in (layer / path.relative_to(source) for path in program.unseen if path.is_relative_to(source)):
        mark.parent.mkdir(parents=True, exist_ok=True)
        os.mknod(mark, stat.S_IFCHR, 0)


async def _forward(channel: socket.socket) -> None:
    """Leads granted ports from the sandbox's own loopback interface to the user's, until it is cancelled."""

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relays.create_task(_relay(reader, writer))

    async with asyncio.TaskGroup() as relays:
        with channel, contextlib.ExitStack() as servers:
            while files := (await asyncio.to_thread(socket.recv_fds, channel, 1, 1))[1]:
                server = await asyncio.start_server(accept, sock=socket.socket(fileno=files[0]))
                servers.callback(server.close)
            await asyncio.Event().wait()


async def _relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        answers, onward = await asyncio.open_connection(*writer.get_extra_info("sockname")[:2])
        with contextlib.closing(onward):
            await together(_pour(reader, onward), _pour(answers, writer))


async def _pour(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
    with contextlib.suppress(OSError, RuntimeError):
        writer.write_eof()


def _answers(host: str, port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((host, port), timeout=2):
        return True
    return False
