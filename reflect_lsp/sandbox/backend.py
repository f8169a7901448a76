"""What every sandbox offers."""

import asyncio
import enum
import os
from abc import ABC, abstractmethod
from pathlib import Path

from reflect_lsp.sandbox.probes import first_breach
from reflect_lsp.sandbox.process import Invocation, Process
from reflect_lsp.sandbox.program import Program, SandboxError, holds_home


class Guarantee(enum.Enum):
    """The value completes "the code ...", for a sandbox that lacks it."""

    PRIVATE_FILES = "can read your other files"
    UNTOUCHED_SOURCES = "can change your files"
    NO_NETWORK = "can use the network"
    THROW_AWAY_WRITES = "has no throw-away layer to write to"
    OWN_PORTS = "cannot use a localhost port that it binds itself"
    NOTHING_LEFT = "can leave a detached process running"


class Sandbox(ABC):
    name: str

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
    return {
        **program.environment,
        **dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), os.fspath(home)),
    }
