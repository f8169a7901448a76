"""What every sandbox offers."""

import asyncio
import enum
import getpass
import importlib.util
import json
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

from reflect_lsp.sandbox.probes import first_breach
from reflect_lsp.sandbox.process import Invocation, Process, loader_variables
from reflect_lsp.sandbox.program import Program, SandboxError, holds_home

SYSTEM = (
    *(
        "/usr",
        "/bin",
        "/sbin",
        "/lib",
        "/lib32",
        "/lib64",
        "/nix/store",
        "/etc/alternatives",
        "/etc/ld.so.cache",
    ),
    *(
        "/etc/ssl/certs",
        "/etc/ssl/cert.pem",
        "/etc/ssl/openssl.cnf",
        "/etc/ca-certificates",
        "/etc/pki/ca-trust",
    ),
    *("/etc/pki/tls/certs", "/etc/localtime", "/etc/timezone", "/etc/mime.types", "/etc/os-release"),
    *("/etc/protocols", "/etc/services", "/etc/fonts", "/sys/devices/system/cpu"),
)
"""What any program may read. The rest of /etc can hold keys."""


class Guarantee(enum.Enum):
    """The value completes "the code ...", for a sandbox that lacks it."""

    PRIVATE_FILES = "can read your other files"
    PRIVATE_METADATA = "can tell which other files exist, and change their modes and times"
    PRIVATE_PROCESSES = "can signal your other processes and reach their abstract sockets"
    THROW_AWAY_WRITES = "can change your files"
    NO_NETWORK = "can reach some of the network, such as a name server"
    OWN_PORTS = "cannot listen on a port or socket of its own"
    OWN_TMP = "cannot write to /tmp or /dev/shm, only to $TMPDIR"
    NOTHING_LEFT = "can leave a detached process running"


class Sandbox(ABC):
    name: str
    intercepts_calls = False
    """System calls wait for a supervisor, so that a signal can interrupt even `close` and `fork`."""

    @property
    @abstractmethod
    def guarantees(self) -> frozenset[Guarantee]: ...

    @abstractmethod
    def invocation(self, program: Program, scratch: Path) -> Invocation:
        """How to start a program under these guarantees. `scratch` is an empty folder that goes when it ends."""

    async def probe(self) -> str | None:
        """None when a program starts here and finds each way out shut; else one line on what is wrong."""
        return await first_breach(self.spawn)

    async def spawn(self, program: Program) -> Process:
        """The caller closes it. Should the caller be killed, it ends all the same."""
        if Guarantee.PRIVATE_FILES in self.guarantees:
            for source in filter(holds_home, program.sources):
                raise SandboxError(
                    f"the sandbox would show all of {source}; keep the code in a folder of its own"
                )
        process = Process()
        try:
            await process.start(await asyncio.to_thread(self.invocation, program, process.scratch))
        except BaseException as error:
            await process.close()
            if isinstance(error, OSError):
                raise SandboxError(f"{program.command[0]} does not start: {error}") from None
            raise
        return process


def with_home(program: Program, home: str | Path) -> dict[str, str]:
    homes = dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), os.fspath(home))
    return {"USER": user_name(), **program.environment, **homes}


def user_name() -> str:
    """The real one, which a database on a granted socket asks for."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "user"


def launched(library: str, plan: Mapping[str, object], scratch: Path, mirror: Path) -> Invocation:
    """A library confines the process that calls it, so it gets one of its own."""
    found = importlib.util.find_spec(library)
    if found is None or found.origin is None:
        raise SandboxError(f"the package {library} is not installed")
    plan_file, launcher = scratch / "launch.json", Path(__file__).with_name("launcher.py")
    plan_file.write_text(json.dumps(plan))
    words = (sys.executable, "-I", "-S", launcher, library, Path(found.origin).parents[1], plan_file)
    return Invocation(list(map(str, words)), scratch, loader_variables(), mirror=str(mirror))
