"""Seatbelt on macOS, through nono. We have never run it there: only its probe vouches for it."""

import os
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.sandbox.backend import SYSTEM, Guarantee, Sandbox, launched, with_home
from reflect_lsp.sandbox.copies import mirrored
from reflect_lsp.sandbox.process import Invocation
from reflect_lsp.sandbox.program import Program, SandboxError

_READABLE = (
    *(
        "/System/Library",
        "/System/Cryptexes",
        "/Library/Developer",
        "/Library/Frameworks",
        "/private/var/db/dyld",
    ),
    *("/private/var/db/timezone", "/opt/homebrew/Cellar", "/opt/homebrew/lib", "/opt/homebrew/opt"),
    *("/opt/homebrew/bin", "/opt/homebrew/etc/openssl@3/openssl.cnf", "/opt/homebrew/etc/openssl@3/cert.pem"),
    *("/etc/passwd", "/etc/hosts", "/dev/random", "/dev/urandom"),
)


@dataclass(frozen=True)
class Seatbelt(Sandbox):
    name = "Seatbelt, which the authors have never run"

    @property
    def guarantees(self) -> frozenset[Guarantee]:
        """nono lets name look-ups and most Mach services through, so the network is not wholly shut."""
        return frozenset({Guarantee.PRIVATE_FILES, Guarantee.THROW_AWAY_WRITES})

    def invocation(self, program: Program, scratch: Path) -> Invocation:
        if program.sockets:
            raise SandboxError("this sandbox cannot grant `run-sockets`; grant a port with `run-ports`")
        home, mirror = scratch / "home", scratch / "files"
        home.mkdir()
        mirror.mkdir()
        program = mirrored(program, mirror)
        plan = {
            "command": program.command,
            "folder": str(program.folder),
            "environment": with_home(program, home),
            "readable": list(filter(os.path.exists, [*SYSTEM, *_READABLE, *map(str, program.readable)])),
            "writable": [*map(str, (home, mirror, *program.writable)), os.devnull],
            "ports": program.ports,
        }
        return launched("nono_py", plan, scratch, mirror)
