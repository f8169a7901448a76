"""Starts a program in a sandbox, and defines the back ends that have no namespaces: Landlock, Seatbelt and none."""

import asyncio
import contextlib
import enum
import getpass
import importlib.util
import json
import os
import shutil
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import PIPE
from typing import IO

from reflect_lsp.sandbox.program import Program, SandboxError, mirrored
from reflect_lsp.settings.places import holds_home

SYSTEM = (
    "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /etc/alternatives /etc/ld.so.cache /etc/ssl/certs "
    "/etc/ssl/cert.pem /etc/ssl/openssl.cnf /etc/ca-certificates /etc/pki/ca-trust /etc/pki/tls/certs "
    "/etc/localtime /etc/timezone /etc/mime.types /etc/os-release /etc/protocols /etc/services /etc/fonts "
    "/sys/devices/system/cpu"
)
"""Any program may read these. The rest of /etc can hold keys."""
_OF_LINUX = "/proc /etc/passwd /etc/group /etc/nsswitch.conf /dev/random /dev/urandom"
_OF_MACOS = (
    "/System/Library /System/Cryptexes /Library/Developer /Library/Frameworks /private/var/db/dyld "
    "/private/var/db/timezone /opt/homebrew/Cellar /opt/homebrew/lib /opt/homebrew/opt /opt/homebrew/bin "
    "/opt/homebrew/etc/openssl@3/openssl.cnf /opt/homebrew/etc/openssl@3/cert.pem "
    "/etc/passwd /etc/hosts /dev/random /dev/urandom"
)
_WITH_NETWORK = 4
_SCOPED = 6
"""This version of Landlock, in Linux 6.12, keeps signals and abstract sockets inside."""
_KEEPER = str(Path(__file__).with_name("keeper.py"))
_LONGEST_LINE = 32 * 2**20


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


@dataclass(frozen=True)
class Invocation:
    """Describes a command as it runs outside the sandbox."""

    command: Sequence[str]
    folder: Path
    environment: Mapping[str, str]
    files: Sequence[IO[bytes]] = ()
    """It inherits these, and our copies are closed."""
    mirror: str = ""
    """Where it runs from copies of the sources, this comes before each of their paths."""
    companion: Callable[[], Coroutine[None, None, None]] | None = None
    """It runs in our process for as long as it does."""
    rules: Mapping[str, object] = field(default_factory=lambda: {"library": None})
    """The keeper has a library confine it by these."""


class Process(contextlib.AbstractAsyncContextManager["Process"]):
    """Holds a started program, with all that it starts in turn."""

    def __init__(self, child: asyncio.subprocess.Process, mirror: str, cleanup: contextlib.AsyncExitStack):
        assert child.stdin and child.stdout and child.stderr
        self.stdin, self.stdout, self.stderr = child.stdin, child.stdout, child.stderr
        self._mirror, self.close = mirror, cleanup.aclose
        self.wait = child.wait
        """Returns the exit code, or 128 plus a signal's number."""

    def place(self, path: Path) -> Path:
        """Returns where the program finds one of its sources. Some back ends run it from a copy."""
        return Path(f"{self._mirror}{path}")

    def restored(self, output: bytes) -> bytes:
        """Returns what the program wrote, with the paths that the user knows."""
        return output.replace(os.fsencode(self._mirror), b"")

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Sandbox(ABC):
    name: str
    intercepts_calls = False
    """System calls wait for a supervisor, so that a signal can interrupt even `close` and `fork`."""

    @property
    @abstractmethod
    def guarantees(self) -> frozenset[Guarantee]: ...

    @abstractmethod
    def invocation(self, program: Program, scratch: Path) -> Invocation:
        """Says how to start a program under these guarantees. `scratch` is an empty folder that goes when it ends."""

    async def spawn(self, program: Program) -> Process:
        """The caller closes the process. Should the caller be killed, it ends all the same."""
        for home in filter(holds_home, program.sources) if Guarantee.PRIVATE_FILES in self.guarantees else ():
            raise SandboxError(f"the sandbox would show all of {home}; keep the code in a folder of its own")
        async with contextlib.AsyncExitStack() as cleanup:
            scratch = Path(tempfile.mkdtemp(prefix="reflect-")).resolve()
            cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
            try:
                invocation = await asyncio.to_thread(self.invocation, program, scratch)
                return await _start(invocation, scratch, cleanup)
            except OSError as error:
                raise SandboxError(f"{program.command[0]} does not start: {error}") from None


async def _start(invocation: Invocation, scratch: Path, cleanup: contextlib.AsyncExitStack) -> Process:
    """Starts a command under the keeper, which ends it when its lifeline closes. The process takes over `cleanup`."""
    command, environment, lifeline = list(invocation.command), dict(invocation.environment), None
    with contextlib.ExitStack() as files:
        inherited = [files.enter_context(file).fileno() for file in invocation.files]
        if sys.platform != "win32":
            # Variables go in a file: `ps` shows arguments, and the keeper must not obey them itself.
            plan = scratch / "plan.json"
            plan.write_text(json.dumps({"command": command, "environment": environment, **invocation.rules}))
            theirs, ours = os.pipe()
            files.callback(os.close, theirs)
            lifeline = cleanup.enter_context(os.fdopen(ours, "wb"))
            command = [sys.executable, "-I", "-S", _KEEPER, str(theirs), str(plan)]
            environment, inherited = loader_variables(), [*inherited, theirs]
        child = await asyncio.create_subprocess_exec(
            *command,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            cwd=invocation.folder,
            env=environment,
            pass_fds=inherited,
            start_new_session=True,
            limit=_LONGEST_LINE,
        )
    if invocation.companion:
        companion = asyncio.create_task(invocation.companion())
        cleanup.push_async_callback(asyncio.wait, [companion])
        cleanup.callback(companion.cancel)
    cleanup.push_async_callback(_end, child, lifeline)
    return Process(child, invocation.mirror, cleanup.pop_all())


async def _end(child: asyncio.subprocess.Process, lifeline: IO[bytes] | None) -> None:
    if lifeline:
        lifeline.close()
    elif child.returncode is None:
        child.kill()
    # The pipes close when the last process that holds them is gone.
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(child.communicate(b""), 5)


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
        return _under("sandlock", program, scratch, _OF_LINUX, "/dev/null /dev/zero /dev/full")


@dataclass(frozen=True)
class Seatbelt(Sandbox):
    """Confines with Seatbelt on macOS, through nono. We have never run it there: only its probe vouches for it."""

    name = "Seatbelt, which the authors have never run"
    # nono lets name look-ups and most Mach services through, so the network is not wholly shut.
    guarantees = frozenset({Guarantee.PRIVATE_FILES, Guarantee.THROW_AWAY_WRITES})

    def invocation(self, program: Program, scratch: Path) -> Invocation:
        if program.sockets:
            raise SandboxError("this sandbox cannot grant `run-sockets`; grant a port with `run-ports`")
        return _under("nono_py", program, scratch, _OF_MACOS, os.devnull)


class Unconfined(Sandbox):
    """The code has the user's rights, with none of their variables and a home of its own."""

    name = "no sandbox"
    guarantees = frozenset({Guarantee.OWN_PORTS, Guarantee.OWN_TMP})
    guarantees |= {Guarantee.NOTHING_LEFT} if sys.platform == "linux" else set()

    def invocation(self, program: Program, scratch: Path) -> Invocation:
        (home := scratch / "home").mkdir()
        mirror = str(scratch / "files") if program.is_altered else ""
        program = mirrored(program, mirror) if mirror else program
        return Invocation(program.command, program.folder, with_home(program, home), mirror=mirror)


def _under(library: str, program: Program, scratch: Path, of_system: str, devices: str) -> Invocation:
    """A library can only allow or deny a path, so the program runs from copies of its sources."""
    found = importlib.util.find_spec(library)
    if found is None or found.origin is None:
        raise SandboxError(f"the package {library} is not installed")
    (home := scratch / "home").mkdir()
    program = mirrored(program, mirror := str(scratch / "files"))
    readable = (*SYSTEM.split(), *of_system.split(), *program.readable)
    writable = (*devices.split(), home, mirror, *program.writable, *program.sockets)
    rules = {
        "library": library,
        "library_folder": str(Path(found.origin).parents[1]),
        "folder": str(program.folder),
        "readable": list(filter(os.path.exists, map(str, readable))),
        "writable": list(filter(os.path.exists, map(str, writable))),
        "ports": program.ports,
    }
    return Invocation(program.command, scratch, with_home(program, home), mirror=mirror, rules=rules)


def with_home(program: Program, home: str | Path) -> dict[str, str]:
    homes = dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), os.fspath(home))
    return {"USER": user_name(), **program.environment, **homes}


def user_name() -> str:
    """Returns the real name, which a database on a granted socket asks for."""
    with contextlib.suppress(KeyError, OSError):
        return getpass.getuser()
    return "user"


def loader_variables() -> dict[str, str]:
    """Some builds of our own interpreter find their library only through this."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}


def our_python() -> tuple[str, tuple[Path, ...]]:
    """Returns the interpreter that runs our own scripts in a sandbox, and the folders that it needs there."""
    return os.path.realpath(sys.executable), (Path(os.path.realpath(sys.base_prefix)), Path(sys.prefix))
