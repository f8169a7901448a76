"""Talks to one worker process, which loads a module and a suite's tests once, then forks for each run."""

import asyncio
import contextlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from reflect_lsp.execution.permissions import starting
from reflect_lsp.execution.results import RunError
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.launch import PATIENCE, hidden_from_models
from reflect_lsp.languages.python.runner.records import Example, Loading, Outcome, RunOptions
from reflect_lsp.sandbox import Process, choose_sandbox
from reflect_lsp.store.database import from_json

Reply = TypeVar("Reply", Loading, Outcome)

_TEXTS = ("case", "message", "call", "assertion", "actual", "expected", "arguments_after")


class Worker(contextlib.AbstractAsyncContextManager["Worker"]):
    """It starts on first use, and again when the code under review has ended it. Its methods raise RunError."""

    def __init__(
        self, context: RunContext, tests: Iterable[str] = (), module: str = "", imports: bool = True
    ) -> None:
        """`tests` are files of one suite, and `module` is the file whose lines can be traced.

        Without `imports`, only the tests may import it: to do so before they run can change them.
        """
        self.context, self.tests, self.module = context, frozenset(tests), module
        self._launch, self._imports = context.launch, imports and bool(module)
        self._process: Process | None = None
        self._loading: Loading | None = None
        self._may_load_apart = True
        # Before Python 3.12, tracing doubles the time that imports and migrations take. But where what runs on import
        # matters, it bears on every result, so it is traced for as long as can be afforded.
        self._on_load = RunOptions(trace="calls" if imports or module else "off", is_thorough=True)

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            async with process:
                # An idle worker ends with its input, and the system then counts its processor time as ours.
                process.stdin.close()
                task = asyncio.current_task()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), 0.1 if task and task.cancelling() else 2)

    async def load(self) -> Loading:
        if self._loading is None:
            self._loading = await self._start(self.tests)
        return self._loading

    async def import_module(self) -> Loading:
        """A module that does not import by itself may do so among its tests, which set up paths and variables."""
        has_failed = (await self.load()).module.status != "passed"
        if tests := self.context.tests.importers(self.module) if has_failed else []:
            self.tests, self._loading = frozenset(tests[:1]), None
        return await self.load()

    async def run(
        self, examples: Sequence[Example], options: RunOptions, on_outcome: Callable[[], None] = lambda: None
    ) -> list[Outcome]:
        """Returns an outcome for each example in order, until `options` say to stop."""
        outcomes: list[Outcome] = []
        while (rest := examples[len(outcomes) :]) and not options.stop_after(outcomes):
            loading, done = await self.load(), len(outcomes)
            needed = self.tests if options.swap else self.tests.intersection(each.source for each in rest)
            if self._process is None or not needed <= self._loaded:
                await self._restart(needed if rest[0].kind == "test" else self.tests, loading)
            stuck = [each.frames[-1] for each in outcomes if each.status == "hung" and each.frames]
            self._send({**vars(options), "examples": list(map(vars, rest)), "stuck": stuck})
            while (reply := await self._receive()) is not None and "outcome" in reply:
                own = (self.module, rest[0].source)
                outcomes.append(self._cleaned(_parsed(Outcome, reply["outcome"]), own, loading.module))
                on_outcome()
            if reply is None or not reply.get("warm"):
                await self.close()
            if len(outcomes) == done:
                outcomes.append(Outcome("blocked", message="it stopped the process that ran it"))
        return outcomes[: len(examples)]

    async def _restart(self, needed: frozenset[str], first: Loading) -> None:
        """Where each run takes a process, loading every test file for each of them would take ever longer."""
        if self._may_load_apart and needed != self.tests:
            apart = await self._start(needed)
            # One file may set up the path by which the others import.
            has_same_tests = all(apart.tests.get(path) == first.tests.get(path) for path in needed)
            self._may_load_apart = has_same_tests and apart.module.status == first.module.status
            if self._may_load_apart:
                return
        await self._start(self.tests)

    async def _start(self, tests: frozenset[str]) -> Loading:
        await self.close()
        launch, sources, self._loaded = self._launch, self.context.sources, tests
        if launch.author != "project" and not launch.hidden:
            launch = self._launch = replace(launch, hidden=await hidden_from_models(launch, sources.revision))
        with starting():
            sandbox = await choose_sandbox(launch.settings.sandbox)
            process = self._process = await sandbox.spawn(launch.program)
        suite = launch.suites.of(min(self.tests)) if self.tests else launch.suites.around(self.module)
        unsaved = {path: s.text for path, s in sources.overlays.items() if not sources.is_saved(path, s)}
        subject = {"module": self.module, "imports": self._imports, "tests": sorted(tests)}
        subject |= {"overlays": unsaved, "suite": vars(suite), "loading": vars(self._on_load)}
        self._send({**launch.opening(sandbox, process), **subject})
        if (reply := await self._receive()) is None:
            raise RunError(await self._why_it_ended(process))
        loading = _parsed(Loading, reply.get("loaded"))
        module, failures = loading.module, loading.uncollected
        uncollected = {path: self._cleaned(each, [path], module) for path, each in failures.items()}
        return Loading(self._cleaned(module, [], module), loading.tests, uncollected)

    def _send(self, request: Mapping[str, Any]) -> None:
        assert self._process
        self._process.stdin.write(json.dumps(request).encode() + b"\n")

    async def _receive(self) -> dict[str, Any] | None:
        """Returns None when the worker is gone or silent. It keeps its own limits, and this is the last resort."""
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

    async def _why_it_ended(self, process: Process) -> str:
        """A model may be told this, so it quotes only what came before the worker's mark."""
        said = b""
        with contextlib.suppress(TimeoutError):
            said = process.restored(await asyncio.wait_for(process.stderr.read(20_000), 1))
        await self.close()
        if lines := said.partition(b"\0")[0].decode(errors="replace").strip().splitlines():
            return f"{self._launch.interpreter.program} does not start: {self._launch.grants.hide(lines[-1])}"
        return "loading the module and its tests ended the interpreter, or outlasted `run-timeout`"

    def _cleaned(self, outcome: Outcome, own: Iterable[str], on_import: Outcome) -> Outcome:
        """Hides credentials before anything is shown, sent or stored."""
        outcome = self._with_withheld_variables(outcome, on_import)
        files = (*own, *outcome.files, *(path for path, _ in outcome.frames))

        def hide(text: str) -> str:
            return self._launch.hide(text, *map(self.context.masker, (on_import.files, files)))

        texts: dict[str, Any] = {name: hide(text) for name in _TEXTS if (text := getattr(outcome, name))}
        samples = {line: [s for s in some if hide(s) == s] for line, some in outcome.samples.items()}
        return replace(outcome, **texts, samples=samples) if texts or samples else outcome

    def _with_withheld_variables(self, outcome: Outcome, on_import: Outcome) -> Outcome:
        """The worker says which variables were asked for in vain, and only we know which of them the user has."""
        launch = self._launch
        if outcome.needs:
            return replace(outcome, message=f"it needs {launch.how_to_grant(outcome.needs)}")
        names = list(filter(launch.withholds, (*outcome.unset, *on_import.unset)))
        names += [name for name in outcome.unset if name.isupper() and "NoneType" in outcome.message]
        is_in_doubt = names and outcome.status == "failed"
        caveat = f"it may need {launch.how_to_grant(names[0])}" if is_in_doubt else ""
        return replace(outcome, unset=tuple(names), caveat=caveat)


def _parsed(kind: type[Reply], reply: object) -> Reply:
    """The worker shares a process with the code under review, so what it says is outside input."""
    try:
        return from_json(reply, kind)
    except ValueError:
        raise RunError("the code under review garbled the runner's reply") from None
