"""Namespaces, through bubblewrap.

Only what is listed is visible. Binding all of `/` read-only would leave files and Unix sockets reachable.
"""

import os
import re
import socket
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

from reflect_lsp.sandbox.backend import SYSTEM, Guarantee, Sandbox, user_name, with_home
from reflect_lsp.sandbox.copies import copy_source
from reflect_lsp.sandbox.ports import forward, listening_first
from reflect_lsp.sandbox.probes import our_python
from reflect_lsp.sandbox.process import Invocation, loader_variables
from reflect_lsp.sandbox.program import Program, outermost

_HOME = "/run/scratch"
_SCRATCH_BYTES = 512 * 2**20
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--clearenv")


@dataclass(frozen=True)
class Bubblewrap(Sandbox):
    bwrap: str
    has_overlays: bool
    """They came with bubblewrap 0.11. Without them, the sources are copied."""

    name = "bubblewrap"

    @property
    def guarantees(self) -> frozenset[Guarantee]:
        return frozenset(Guarantee)

    def invocation(self, program: Program, scratch: Path) -> Invocation:
        if not program.ports:
            return self._invocation(program, scratch)
        ours, theirs = socket.socketpair()
        channel: IO[bytes] = os.fdopen(theirs.detach(), "rb")
        python, installations = our_python()
        first = listening_first(python, channel.fileno(), program.ports)
        program = replace(
            program,
            command=(*first, *program.command),
            installations=(*program.installations, *installations),
        )
        plain = self._invocation(program, scratch)
        return replace(plain, files=[*plain.files, channel], companion=partial(forward, ours))

    def _invocation(self, program: Program, scratch: Path) -> Invocation:
        words = [*_ISOLATION, *_system(), *_names(scratch), *self._mounts(program, scratch)]
        for path in program.sockets:
            # /var/run is a link to /run, in there as well.
            words += ["--ro-bind", str(path), re.sub(r"^/var/run/", "/run/", str(path))]
        for name, value in with_home(program, _HOME).items():
            # The code reads UTF-8, whatever our own locale is.
            words += ["--setenv", name, os.fsdecode(value.encode(errors="surrogateescape"))]
        words += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", str(program.folder)]
        # `ps` would show the variables.
        options = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        options.write(b"".join(os.fsencode(word) + b"\0" for word in words))
        options.seek(0)
        command = [*self._launcher, "--args", str(options.fileno()), "--", *program.command]
        return Invocation(command, scratch, loader_variables(), [options])

    @property
    def _launcher(self) -> list[str]:
        return [self.bwrap]

    def _mounts(self, program: Program, scratch: Path) -> Iterator[str]:
        sources = outermost(filter(os.path.isdir, program.sources))
        for path in outermost([*program.installations, *program.sources]):
            if path.is_symlink() and not path.is_dir():
                yield from ("--symlink", os.path.realpath(path), str(path))
            elif path not in sources:
                yield from ("--ro-bind", str(path), str(path))
        for path in program.hidden_in_installations:
            yield from ("--tmpfs", str(path)) if path.is_dir() else ("--ro-bind", os.devnull, str(path))
        for path in program.writable:
            yield from ("--bind", str(path), str(path))
        for index, source in enumerate(sources):
            layer = scratch / f"layer-{index}"
            if self.has_overlays and not _holds_mounts(source):
                _white_out(program, source, layer)
                yield from ("--overlay-src", str(source), "--overlay-src", str(layer))
                yield from ("--tmp-overlay", str(source))
                continue
            left_out = copy_source(program, source, layer)
            yield from ("--bind", str(layer), str(source))
            for path in left_out:
                yield from ("--ro-bind", str(path), str(path))


class Namespaces(Bubblewrap):
    """The same, started by a script of ours. `bwrap` is the interpreter that runs it."""

    name = "namespaces"

    @property
    def _launcher(self) -> list[str]:
        return [self.bwrap, "-I", "-S", str(Path(__file__).with_name("unshare.py"))]


def _system() -> Iterator[str]:
    yield from ("--proc", "/proc", "--dev", "/dev", "--symlink", "../run", "/var/run")
    for name in SYSTEM:
        if os.path.islink(name) and os.path.realpath(name).startswith("/usr/"):
            yield from ("--symlink", os.readlink(name), name)
        else:
            yield from ("--ro-bind-try", name, name)
    for name in (_HOME, "/tmp", "/var/tmp", "/dev/shm"):
        yield from ("--size", str(_SCRATCH_BYTES), "--tmpfs", name)


def _names(scratch: Path) -> Iterator[str]:
    """Programs look up their user and `localhost`, and some refuse to go on without a name server's address."""
    user, uid, gid = user_name(), os.getuid(), os.getgid()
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
    return any(
        line.split()[4].startswith(inside) for line in Path("/proc/self/mountinfo").read_bytes().splitlines()
    )


def _white_out(program: Program, source: Path, layer: Path) -> None:
    """In an overlay, the device 0/0 stands for a file that is not there."""
    layer.mkdir()
    for path in program.unseen:
        if path.is_relative_to(source):
            mark = layer / path.relative_to(source)
            mark.parent.mkdir(parents=True, exist_ok=True)
            os.mknod(mark, stat.S_IFCHR, 0)
