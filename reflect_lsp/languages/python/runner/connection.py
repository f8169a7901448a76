"""One worker process: it loads a module and a suite's tests once, then forks for each run."""

import asyncio
import contextlib
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

from reflect_lsp.execution.results import RunError
from reflect_lsp.languages.python.runner.launch import Launch
from reflect_lsp.languages.python.runner.outcomes import (
    OUTCOME,
    BodySwap,
    Example,
    Loading,
    Outcome,
    RunOptions,
)
from reflect_lsp.languages.python.runner.suites import Suite
from reflect_lsp.languages.python.runner.withheld import Withheld
from reflect_lsp.sandbox import Guarantee, Process, Sandbox, SandboxError
from reflect_lsp.sandbox.program import outermost
from reflect_lsp.store.memo import Codec, typed

Reply = TypeVar("Reply", Loading, Outcome)

PATIENCE = 6
"""A test, or collecting them, may take this many times the limit while no single call outlasts it."""
MAY_FORK = sys.platform not in ("darwin", "win32")
"""On macOS, the system's libraries crash in a fork."""
_LOADING: Codec[Loading] = typed(Loading)
_TEXTS = ("case", "message", "call", "actual", "expected", "arguments_after")


class WorkerConnection:
    """Starts on first use, and again when the code under review has killed it."""

    def __init__(
        self, launch: Launch, suite: Suite, subject: Mapping[str, Any], tests: Sequence[str]
    ) -> None:
        """`subject` tells the worker of the module and of unsaved text."""
        self.tests = frozenset(tests)
        self._launch = launch
        self._subject = {"suite": asdict(suite), **subject}
        self._withheld = Withheld(launch)
        self._process: Process | None = None
        self._loading: Loading | None = None
        self._held = self.tests
        """The test files that the process has loaded."""
        self._is_cold = False
        """It cannot fork, so each run takes a process of its own."""
        self._loads_apart = True

    async def load(self) -> Loading:
        if self._loading is None:
            self._loading = await self._start(self.tests)
        return self._loading

    async def run(
        self,
        examples: Sequence[Example],
        options: RunOptions,
        patch: BodySwap | None,
        so_far: Sequence[Outcome],
        on_outcome: Callable[[], None],
    ) -> list[Outcome]:
        """The outcomes of the first few examples: at least one."""
        loading, outcomes = await self.load(), []
        needed = self.tests.intersection(e.name.partition("::")[0] for e in examples if e.kind == "test")
        if self._process is None or not needed <= self._held:
            await self._restart(self.tests if patch else needed, loading)
        self._send(
            {
                **asdict(options),
                "examples": [vars(example) for example in examples],
                "patch": patch and vars(patch),
                "so_far": [outcome.status for outcome in so_far],
                "stuck": [o.frames[-1] for o in so_far if o.status == "hung" and o.frames],
            }
        )
        while (reply := await self._receive()) is not None and "outcome" in reply:
            outcomes.append(self._told(_parsed(OUTCOME, reply["outcome"]), loading.unset))
            on_outcome()
        if reply is None or not reply.get("warm"):
            self._is_cold |= reply is not None
            await self.close()
        stopped = Outcome(status="blocked", message="it stopped the process that ran it")
        return outcomes[: len(examples)] or [stopped]

    async def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            await process.close()

    async def _restart(self, needed: frozenset[str], first: Loading) -> None:
        """Where each run takes a process, loading every test file for each of them would take ever longer."""
        if self._is_cold and self._loads_apart and needed != self.tests:
            apart = await self._start(needed)
            # One file may set up the path by which the others import.
            self._loads_apart = apart.module.status == first.module.status and all(
                apart.tests.get(path) == first.tests.get(path) for path in needed
            )
            if self._loads_apart:
                return
        await self._start(self.tests)

    async def _start(self, tests: frozenset[str]) -> Loading:
        await self.close()
        self._held = tests
        sandbox = await self._launch.sandbox()
        try:
            self._process = await sandbox.spawn(self._launch.program)
        except SandboxError as error:
            raise RunError(str(error)) from None
        self._send(self._opening(sandbox, self._process))
        reply = await self._receive()
        if reply is None:
            raise RunError(await self._last_words())
        loading = _parsed(_LOADING, reply.get("loaded"))
        uncollected = {path: self._told(o, loading.unset) for path, o in loading.uncollected.items()}
        module = self._told(loading.module, loading.unset)
        return replace(loading, module=module, uncollected=uncollected)

    def _opening(self, sandbox: Sandbox, process: Process) -> dict[str, Any]:
        launch, program, checkout = self._launch, self._launch.program, self._launch.checkout
        mapped = {place for _, place in launch.interpreter.packages}
        moves: list[tuple[Path, Path]] = [(path, process.place(path)) for path in outermost(program.sources)]
        if checkout and not checkout.is_work_tree:
            moves.insert(0, (checkout.top, process.place(checkout.folder)))
        return {
            **self._subject,
            "tests": sorted(self._held),
            "laid": {
                path: data if data is None else data.decode("latin-1") for path, data in launch.laid.items()
            },
            "root": str(process.place(launch.root)),
            "moved": [(str(old), str(new)) for old, new in moves if old != new],
            "editables": [
                str(path) for path in launch.interpreter.editables if path.is_dir() and path not in mapped
            ],
            "hidden": [str(process.place(path)) for path in program.hidden],
            "guarded": [] if launch.settings.sandbox else list(map(str, program.hidden)),
            "limit": launch.settings.run_timeout,
            "patience": PATIENCE,
            "megabytes": launch.settings.run_memory,
            "sandboxed": launch.settings.sandbox,
            "forks": MAY_FORK,
            "has_own_ports": Guarantee.OWN_PORTS in sandbox.guarantees,
            "intercepts_calls": sandbox.intercepts_calls,
            "ports": program.ports,
            "sockets": list(map(str, program.sockets)),
            "shown": [str(process.place(path)) for path in program.shown],
        }

    def _told(self, outcome: Outcome, unset_on_import: Sequence[str]) -> Outcome:
        """As the rest of the program may know it: excused, and with no granted value."""
        outcome, hide = self._withheld.excused(outcome, unset_on_import), self._launch.grants.hide
        if not self._launch.grants.variables:
            return outcome
        texts: dict[str, Any] = {name: hide(text) for name in _TEXTS if (text := getattr(outcome, name))}
        samples = tuple(
            s for s in outcome.samples if all(hide(text) == text for text in s.arguments.values())
        )
        return replace(outcome, **texts, samples=samples)

    def _send(self, request: Mapping[str, Any]) -> None:
        assert self._process
        self._process.stdin.write(json.dumps(request).encode() + b"\n")

    async def _receive(self) -> dict[str, Any] | None:
        """None when the worker is gone or silent. It keeps its own limits; this is the last resort."""
        assert self._process
        silence = (2 * PATIENCE + 3) * self._launch.settings.run_timeout + 20
        with contextlib.suppress(TimeoutError, ValueError):
            async with asyncio.timeout(silence) as timer:
                while line := await self._process.stdout.readline():
                    # A process that is killed while it writes leaves half a line.
                    with contextlib.suppress(ValueError, RecursionError):
                        if isinstance(reply := json.loads(self._process.restored(line)), dict):
                            return reply
                        timer.reschedule(asyncio.get_running_loop().time() + silence)
        return None

    async def _last_words(self) -> str:
        assert self._process
        said = b""
        with contextlib.suppress(TimeoutError):
            said = self._process.restored(await asyncio.wait_for(self._process.stderr.read(20_000), 1))
        await self.close()
        if lines := said.decode(errors="replace").strip().splitlines():
            return f"{self._launch.interpreter.program} does not start: {self._launch.grants.hide(lines[-1])}"
        return "loading the module and its tests ended the interpreter, or outlasted `run-timeout`"


def _parsed(codec: Codec[Reply], reply: object) -> Reply:
    """The worker shares a process with the code under review, so what it says is outside input."""
    try:
        return codec.load(reply)
    except ValueError:
        raise RunError("the code under review garbled the runner's reply") from None
