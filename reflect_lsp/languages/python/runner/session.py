"""One worker process: it loads a module and its tests once, then forks for each run."""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from reflect_lsp.languages.python.runner.interpreter import Interpreter
from reflect_lsp.languages.python.runner.outcomes import (
    BodySwap,
    Example,
    Loading,
    Outcome,
    RunnerError,
    RunOptions,
)
from reflect_lsp.repo.places import Checkout
from reflect_lsp.sandbox import Process, Program, Sandbox, SandboxError, choose_sandbox
from reflect_lsp.settings import Settings

Reply = TypeVar("Reply", Loading, Outcome)

_WORKER = Path(__file__).with_name("worker")
PATIENCE = 6
"""A test, or collecting them, may take this many times the limit while no single call outlasts it."""


@dataclass(frozen=True)
class Launch:
    """How workers start for one project."""

    root: Path
    """In the checkout."""
    interpreter: Interpreter
    settings: Settings
    checkout: Checkout | None = None
    """Editable installs of the repository are imported from here, and not from the work tree."""
    hidden: tuple[Path, ...] = ()
    """Files and folders that the code must not see, besides those that no code sees."""
    for_project_tests: bool = True
    """False for a model's script and for generated inputs, which get nothing that the user granted."""

    @property
    def moved(self) -> tuple[str, str] | None:
        checkout = self.checkout
        return (str(checkout.top), str(checkout.folder)) if checkout and not checkout.is_work_tree else None

    async def sandbox(self) -> Sandbox:
        """Raises RunnerError when there is none that works."""
        try:
            return await choose_sandbox(self.settings.sandbox)
        except SandboxError as error:
            raise RunnerError(f"no code was run: {error}") from None

    @cached_property
    def program(self) -> Program:
        installations = (*self.interpreter.installations, _WORKER)
        sources = [self.root, *self.interpreter.editables]
        if self.checkout:
            copies = filter(os.path.exists, map(self.checkout.place, self.interpreter.editables))
            sources = [self.root, *copies, *self.checkout.borrowed]
        # The environment is git-ignored too, and nothing runs without it.
        hidden = [path for path in self.hidden if not any(i.is_relative_to(path) for i in installations)]
        command = (str(self.interpreter.program), "-B", "-s", str(_WORKER / "__main__.py"))
        return Program(command, self.root, self._environment(), installations, tuple(sources), tuple(hidden))

    def _environment(self) -> dict[str, str]:
        """None of ours is passed on, with or without a sandbox: it holds keys."""
        path = "/usr/local/bin:/usr/bin:/bin" if self.settings.sandbox else os.environ.get("PATH", "")
        return {
            **{name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ},
            "PATH": f"{self.interpreter.program.parent}{os.pathsep}{path}",
            "USER": "sandbox",
            "LANG": "C.UTF-8",
            "PYTHONHASHSEED": "0",
            "PYTHONDONTWRITEBYTECODE": "1",
            # A pool of threads neither survives a fork nor fits the memory limit.
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }


class Session:
    """Starts on first use, and again when the code under review has killed it."""

    def __init__(
        self, launch: Launch, module: str, overlays: Mapping[str, str], tests: Sequence[str]
    ) -> None:
        self.tests = frozenset(tests)
        self._launch = launch
        self._limit = launch.settings.run_timeout
        self._opening = {
            "root": str(launch.root),
            "module": module,
            "moved": launch.moved,
            "hidden": list(map(str, launch.program.hidden)),
            "overlays": dict(overlays),
            "tests": sorted(tests),
            "limit": self._limit,
            "patience": PATIENCE,
            "megabytes": launch.settings.run_memory,
            "sandboxed": launch.settings.sandbox,
        }
        self._process: Process | None = None
        self._loading: Loading | None = None

    async def load(self) -> Loading:
        if self._process is None or self._loading is None:
            await self._start()
            self._send(self._opening)
            reply = await self._receive()
            if reply is None:
                raise RunnerError(await self._last_words())
            loading = _parsed(Loading, reply.get("loaded"))
            self._loading = loading.model_copy(update={"module": _excused(loading.module, ())})
        return self._loading

    async def run(
        self, examples: Sequence[Example], options: RunOptions, patch: BodySwap | None = None
    ) -> list[Outcome]:
        """An outcome for each example in order, until `watch` says to stop."""
        outcomes: list[Outcome] = []
        while len(outcomes) < len(examples) and not _enough(outcomes, options):
            loading = await self.load()
            before, rest = len(outcomes), examples[len(outcomes) :]
            self._send(
                {
                    **asdict(options),
                    "examples": [vars(example) for example in rest],
                    "patch": patch and vars(patch),
                    "so_far": [outcome.status for outcome in outcomes],
                    "stuck": [o.frames[-1] for o in outcomes if o.status == "hung" and o.frames],
                }
            )
            while (reply := await self._receive()) is not None and "outcome" in reply:
                outcomes.append(_excused(_parsed(Outcome, reply["outcome"]), loading.unset))
            if reply is None or not reply.get("warm"):
                await self.close()
            if len(outcomes) == before:
                outcomes.append(Outcome(status="blocked", message="it stopped the process that ran it"))
        return outcomes[: len(examples)]

    async def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            await process.close()

    async def _start(self) -> None:
        await self.close()
        sandbox = await self._launch.sandbox()
        try:
            self._process = await sandbox.spawn(self._launch.program)
        except SandboxError as error:
            raise RunnerError(str(error)) from None

    def _send(self, request: Mapping[str, Any]) -> None:
        assert self._process
        self._process.stdin.write(json.dumps(request).encode() + b"\n")

    async def _receive(self) -> dict[str, Any] | None:
        """None when the worker is gone or silent. It keeps its own limits; this is the last resort."""
        assert self._process
        silence = (PATIENCE + 3) * self._limit + 20
        with contextlib.suppress(TimeoutError, ValueError):
            async with asyncio.timeout(silence) as timer:
                while line := await self._process.stdout.readline():
                    # A process that is killed while it writes leaves half a line.
                    with contextlib.suppress(ValueError, RecursionError):
                        if isinstance(reply := json.loads(line), dict):
                            return reply
                        timer.reschedule(asyncio.get_running_loop().time() + silence)
        return None

    async def _last_words(self) -> str:
        assert self._process
        said = b""
        with contextlib.suppress(TimeoutError):
            said = await asyncio.wait_for(self._process.stderr.read(20_000), 1)
        await self.close()
        if lines := said.decode(errors="replace").strip().splitlines():
            return f"{self._launch.interpreter.program} does not start: {lines[-1]}"
        return "loading the module and its tests ended the interpreter, or outlasted `run-timeout`"


def _enough(outcomes: Sequence[Outcome], options: RunOptions) -> bool:
    failures = sum(outcome.status not in ("passed", "skipped") for outcome in outcomes)
    hangs = sum(outcome.status in ("hung", "slow") for outcome in outcomes)
    return failures >= (options.failures or sys.maxsize) or hangs >= (options.hangs or sys.maxsize)


def _excused(outcome: Outcome, unset_on_import: Sequence[str]) -> Outcome:
    """A failure is no bug when it may come from a variable that was held back. Only we know which those are."""
    if outcome.status != "failed":
        return outcome
    names = [name for name in outcome.unset if name in os.environ]
    if "NoneType" in outcome.message or outcome.actual == "None":
        names += [name for name in unset_on_import if name in os.environ]
    if "NoneType" in outcome.message:
        names += outcome.unset
    if not names:
        return outcome
    message = f"it needs the environment variable {names[0]}, and none is passed on"
    return outcome.model_copy(update={"status": "blocked", "message": message})


def _parsed(kind: type[Reply], reply: object) -> Reply:
    try:
        return kind.model_validate(reply)
    except ValidationError:
        raise RunnerError("the code under review garbled the runner's reply") from None
