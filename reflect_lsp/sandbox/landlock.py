"""Landlock and seccomp, through sandlock. It needs no program and no namespaces, so it comes with `pip install`.

The code runs from a copy. sandlock's own copy-on-write layer does not behave like a file system: a new folder
cannot be entered, and `fchmod` reaches the real file.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.sandbox.backend import SYSTEM, Guarantee, Sandbox, launched, with_home
from reflect_lsp.sandbox.copies import mirrored
from reflect_lsp.sandbox.process import Invocation
from reflect_lsp.sandbox.program import Program

_READABLE = ("/proc", "/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/dev/random", "/dev/urandom")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full")
_WITH_NETWORK = 4
_SCOPED = 6
"""The version of Landlock, in Linux 6.12, that keeps signals and abstract sockets inside."""


@dataclass(frozen=True)
class Landlock(Sandbox):
    version: int

    name = "Landlock"
    intercepts_calls = True

    @property
    def guarantees(self) -> frozenset[Guarantee]:
        lacking = {Guarantee.OWN_PORTS, Guarantee.OWN_TMP, Guarantee.PRIVATE_METADATA}
        if self.version < _SCOPED:
            lacking.add(Guarantee.PRIVATE_PROCESSES)
        return frozenset(Guarantee) - lacking

    async def probe(self) -> str | None:
        if self.version < _WITH_NETWORK:
            return "it needs Linux 6.7 or later, with Landlock switched on"
        return await super().probe()

    def invocation(self, program: Program, scratch: Path) -> Invocation:
        home, mirror = scratch / "home", scratch / "files"
        home.mkdir()
        mirror.mkdir()
        program = mirrored(program, mirror)
        readable = [*SYSTEM, *_READABLE, *map(str, program.readable)]
        writable = [*_DEVICES, *map(str, (home, mirror, *program.writable, *program.sockets))]
        policy = {
            "fs_readable": list(filter(os.path.exists, readable)),
            "fs_writable": list(filter(os.path.exists, writable)),
            "net_allow": [
                f"tcp://{host}:{port}" for port in program.ports for host in ("127.0.0.1", "[::1]")
            ],
            # Listening without binding first takes a port on every interface, and Landlock lets it.
            "extra_deny_syscalls": ["listen"],
            "cwd": str(program.folder),
            "clean_env": True,
            "env": with_home(program, home),
        }
        return launched("sandlock", {"command": program.command, "policy": policy}, scratch, mirror)


def landlock_version() -> int:
    """Below 1 where the kernel has none."""
    import ctypes

    create_ruleset, ask_version = 444, 1
    return int(ctypes.CDLL(None).syscall(create_ruleset, None, 0, ask_version))
