"""Defines the back ends that have no namespaces: Landlock, Seatbelt, and no sandbox at all."""

import importlib.util
import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.sandbox.backend import SYSTEM, Guarantee, Invocation, Sandbox, loader_variables, with_home
from reflect_lsp.sandbox.program import Program, SandboxError, mirrored

_OF_LINUX = "/proc /etc/passwd /etc/group /etc/nsswitch.conf /dev/random /dev/urandom"
_OF_MACOS = (
    "/System/Library /System/Cryptexes /Library/Developer /Library/Frameworks /private/var/db/dyld "
    "/private/var/db/timezone /opt/homebrew/Cellar /opt/homebrew/lib /opt/homebrew/opt /opt/homebrew/bin "
    "/opt/homebrew/etc/openssl@3/openssl.cnf /opt/homebrew/etc/openssl@3/cert.pem "
    "/etc/passwd /etc/hosts /dev/random /dev/urandom"
)
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full")
_WITH_NETWORK = 4
_SCOPED = 6
"""This version of Landlock, in Linux 6.12, keeps signals and abstract sockets inside."""


@dataclass(frozen=True)
class Landlock(Sandbox):
    """Confines with Landlock and seccomp, through sandlock, which comes with `pip install`.

    The code runs from a copy. sandlock's own copy-on-write layer does not behave like a file system: a new folder
    cannot be entered, and `fchmod` reaches the real file.
    """

    version: int

    name = "Landlock"
    intercepts_calls = True

    @property
    def guarantees(self) -> frozenset[Guarantee]:
        lacking = {Guarantee.OWN_PORTS, Guarantee.OWN_TMP, Guarantee.PRIVATE_METADATA}
        if self.version < _SCOPED:
            lacking.add(Guarantee.PRIVATE_PROCESSES)
        return frozenset(Guarantee) - lacking

    def invocation(self, program: Program, scratch: Path) -> Invocation:
        if self.version < _WITH_NETWORK:
            raise SandboxError("it needs Linux 6.7 or later, with Landlock switched on")
        home, mirror = _own_folders(scratch)
        program, hosts = mirrored(program, mirror), ("127.0.0.1", "[::1]")
        writable = [*_DEVICES, *map(str, (home, mirror, *program.writable, *program.sockets))]
        policy = {
            "fs_readable": _readable(program, _OF_LINUX),
            "fs_writable": list(filter(os.path.exists, writable)),
            "net_allow": [f"tcp://{host}:{port}" for port in program.ports for host in hosts],
            # Listening without binding first takes a port on every interface, and Landlock lets it.
            "extra_deny_syscalls": ["listen"],
            "cwd": str(program.folder),
            "clean_env": True,
            "env": with_home(program, home),
        }
        return _launched("sandlock", {"command": program.command, "policy": policy}, scratch, mirror)


@dataclass(frozen=True)
class Seatbelt(Sandbox):
    """Confines with Seatbelt on macOS, through nono. We have never run it there: only its probe vouches for it."""

    name = "Seatbelt, which the authors have never run"
    # nono lets name look-ups and most Mach services through, so the network is not wholly shut.
    guarantees = frozenset({Guarantee.PRIVATE_FILES, Guarantee.THROW_AWAY_WRITES})

    def invocation(self, program: Program, scratch: Path) -> Invocation:
        if program.sockets:
            raise SandboxError("this sandbox cannot grant `run-sockets`; grant a port with `run-ports`")
        home, mirror = _own_folders(scratch)
        program = mirrored(program, mirror)
        plan = {
            "command": program.command,
            "folder": str(program.folder),
            "environment": with_home(program, home),
            "readable": _readable(program, _OF_MACOS),
            "writable": [*map(str, (home, mirror, *program.writable)), os.devnull],
            "ports": program.ports,
        }
        return _launched("nono_py", plan, scratch, mirror)


class Unconfined(Sandbox):
    """The code has the user's rights, with none of their variables and a home of its own."""

    name = "no sandbox"
    guarantees = frozenset({Guarantee.OWN_PORTS, Guarantee.OWN_TMP})
    guarantees |= {Guarantee.NOTHING_LEFT} if sys.platform == "linux" else set()

    def invocation(self, program: Program, scratch: Path) -> Invocation:
        home, mirror = _own_folders(scratch)
        program, prefix = (mirrored(program, mirror), str(mirror)) if program.is_altered else (program, "")
        return Invocation(program.command, program.folder, with_home(program, home), mirror=prefix)


def landlock_version() -> int:
    """Returns less than 1 where the kernel has none."""
    import ctypes

    create_ruleset, ask_version = 444, 1
    return int(ctypes.CDLL(None).syscall(create_ruleset, None, 0, ask_version))


def _own_folders(scratch: Path) -> tuple[Path, Path]:
    """Makes the code's home, and the folder for the copies of its sources."""
    for name in ("home", "files"):
        (scratch / name).mkdir()
    return scratch / "home", scratch / "files"


def _readable(program: Program, of_system: str) -> list[str]:
    return list(filter(os.path.exists, [*SYSTEM.split(), *of_system.split(), *map(str, program.readable)]))


def _launched(library: str, plan: Mapping[str, object], scratch: Path, mirror: Path) -> Invocation:
    """A library confines the process that calls it, so it gets one of its own."""
    found = importlib.util.find_spec(library)
    if found is None or found.origin is None:
        raise SandboxError(f"the package {library} is not installed")
    plan_file, launcher = scratch / "launch.json", Path(__file__).with_name("launcher.py")
    plan_file.write_text(json.dumps(plan))
    words = (sys.executable, "-I", "-S", launcher, library, Path(found.origin).parents[1], plan_file)
    return Invocation(list(map(str, words)), scratch, loader_variables(), mirror=str(mirror))
