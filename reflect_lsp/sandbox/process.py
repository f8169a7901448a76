"""A started program, with all that it starts in turn."""

import asyncio
import contextlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

_KEEPER = str(Path(__file__).with_name("keeper.py"))
_LONGEST_LINE = 32 * 2**20
_PIPE = asyncio.subprocess.PIPE


@dataclass(frozen=True)
class Invocation:
    """A command as it runs outside the sandbox."""

    command: Sequence[str]
    folder: Path
    environment: Mapping[str, str]
    files: Sequence[IO[bytes]] = ()
    """It inherits these, and our copies are closed."""
    mirror: str = ""
    """Where it runs from copies of the sources: what comes before each of their paths."""
    companion: Callable[[], Coroutine[None, None, None]] | None = None
    """Runs in our process for as long as it does."""


class Process:
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader

    def __init__(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="reflect-")).resolve()
        self._child: asyncio.subprocess.Process | None = None
        self._lifeline: IO[bytes] | None = None
        self._companion: asyncio.Task[None] | None = None
        self._mirror = ""

    def place(self, path: Path) -> Path:
        """Where the program finds one of its sources. Some back ends run it from a copy."""
        return Path(f"{self._mirror}{path}")

    def restored(self, output: bytes) -> bytes:
        """What the program wrote, with the paths that the user knows."""
        return output.replace(os.fsencode(self._mirror), b"")

    async def start(self, invocation: Invocation) -> None:
        with contextlib.ExitStack() as files:
            for file in invocation.files:
                files.enter_context(file)
            child = self._child = await self._started(invocation, files)
        self._mirror = invocation.mirror
        if invocation.companion:
            self._companion = asyncio.create_task(invocation.companion())
        assert child.stdin and child.stdout and child.stderr
        self.stdin, self.stdout, self.stderr = child.stdin, child.stdout, child.stderr

    async def wait(self) -> int:
        """The exit code. For a signal, 128 plus its number."""
        assert self._child
        return await self._child.wait()

    async def close(self) -> None:
        child, self._child = self._child, None
        if self._lifeline:
            self._lifeline.close()
        elif child and child.returncode is None:
            child.kill()
        if child:
            # The pipes close when the last process that holds them is gone.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(child.communicate(b""), 5)
        if self._companion:
            self._companion.cancel()
            await asyncio.wait([self._companion])
        shutil.rmtree(self.scratch, ignore_errors=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _started(
        self, invocation: Invocation, files: contextlib.ExitStack
    ) -> asyncio.subprocess.Process:
        command, environment = list(invocation.command), dict(invocation.environment)
        inherited = [file.fileno() for file in invocation.files]
        if sys.platform != "win32":
            # Variables go in a file: `ps` shows arguments, and the keeper must not obey them itself.
            plan = self.scratch / "plan.json"
            plan.write_text(json.dumps({"command": command, "environment": environment}))
            theirs, ours = os.pipe()
            files.callback(os.close, theirs)
            self._lifeline = os.fdopen(ours, "wb")
            command = [sys.executable, "-I", "-S", _KEEPER, str(theirs), str(plan)]
            environment, inherited = loader_variables(), [*inherited, theirs]
        return await asyncio.create_subprocess_exec(
            *command,
            stdin=_PIPE,
            stdout=_PIPE,
            stderr=_PIPE,
            cwd=invocation.folder,
            env=environment,
            pass_fds=inherited,
            start_new_session=True,
            limit=_LONGEST_LINE,
        )


def loader_variables() -> dict[str, str]:
    """Some builds of our own interpreter find their library only through this."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
