"""The critic that runs code, and the check that runs a model's witnesses."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from reflect_lsp.findings import Failure, Finding, Report
from reflect_lsp.languages.python.runner.crashes import search_crashes
from reflect_lsp.languages.python.runner.discovery import TestFiles
from reflect_lsp.languages.python.runner.failures import CRITIC, Failures, Subject
from reflect_lsp.languages.python.runner.interpreter import find_interpreter
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner, RunContext
from reflect_lsp.languages.python.runner.obstacles import obstacles
from reflect_lsp.languages.python.runner.outcomes import RunnerError
from reflect_lsp.languages.python.runner.session import Launch, Session
from reflect_lsp.languages.python.runner.sources import Sources
from reflect_lsp.languages.python.runner.witnesses import settle, witness_of
from reflect_lsp.review.critic import Job, Target
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.units import Unit

if TYPE_CHECKING:
    from reflect_lsp.app.project import Project

_UNTITLED = "untitled_buffer.py"
_NO_EXAMPLES = "No doctest or pytest test was found to run for this code"


class Execution:
    """No worker outlives the call that needed it. What lasts between calls is in the cache."""

    def __init__(self, project: "Project") -> None:
        self._project = project
        self._sessions: set[Session] = set()

    async def critique(self, job: Job) -> AsyncIterator[Report]:
        targets = [target for target in job.targets if self._path_of(target.snapshot)]
        if job.budget and (outside := [target for target in job.targets if target not in targets]):
            yield _failed(outside, "it is outside the folder in which code may run")
        if not targets:
            return
        try:
            context = await self._context(
                [target.snapshot for target in targets], may_run=job.budget is not None
            )
        except RunnerError as error:
            yield _failed(targets if job.budget else (), str(error))
            return
        async with AsyncExitStack() as stack:
            subjects = []
            for target in targets:
                runner = await stack.enter_async_context(
                    ModuleRunner(context, self._path_of(target.snapshot))
                )
                try:
                    results = await runner.results(_spent_on(target, job))
                    subjects.append(
                        Subject(target, runner, frozenset(u.symbol for u in target.units), results)
                    )
                except RunnerError as error:
                    yield _failed([target], str(error))
                if len(targets) > 1:
                    await runner.close()
            if job.budget and not job.edited_only and subjects and not any(s.results for s in subjects):
                yield Report(notes=(_NO_EXAMPLES,))
            try:
                async for report in Failures(subjects, self.base, job.known).reports():
                    yield report
            except RunnerError as error:
                yield _failed(targets, str(error))
            for subject in subjects:
                yield Report.merged([await self._crashes(subject, job), obstacles(subject)])
                await subject.runner.close()

    async def check(self, claims: Sequence[Finding], job: Job) -> Report:
        if not any(map(witness_of, claims)):
            return Report(tuple(claims))
        snapshot = claims[0].snapshot
        beside = [target.snapshot for target in job.targets]
        try:
            async with await self.runner_for(snapshot, beside, may_run=job.budget is not None) as runner:
                settled = [await settle(runner, claim) for claim in claims]
        except RunnerError as error:
            return Report(tuple(claims), (Failure(snapshot.path, CRITIC, str(error)),) if job.budget else ())
        refuted = settled.count(None)
        return Report(tuple(filter(None, settled)), hidden={"refuted": refuted} if refuted else {})

    async def runner_for(
        self, snapshot: Snapshot, beside: Sequence[Snapshot] = (), may_run: bool = True
    ) -> ModuleRunner:
        """Raises RunnerError when nothing can be run. The caller closes it."""
        path = self._path_of(snapshot)
        if not path:
            raise RunnerError("it is outside the folder in which code may run")
        return ModuleRunner(await self._context([*filter(self._path_of, beside), snapshot], may_run), path)

    async def base(self, snapshot: Snapshot) -> Snapshot | None:
        return await self._project.changes.base(snapshot)

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.pop().close()

    async def _context(self, snapshots: Sequence[Snapshot], may_run: bool) -> RunContext:
        root, settings = self._project.root, self._project.settings
        sources = Sources(root, {self._path_of(snapshot): snapshot for snapshot in snapshots})
        launch = Launch(root, find_interpreter(root, settings.python), settings)
        if may_run:
            await launch.sandbox()
        tests = TestFiles(sources, launch.interpreter.packages)
        return RunContext(launch, self._project.cache, sources, tests, may_run, self._sessions)

    def _path_of(self, snapshot: Snapshot) -> str:
        """Empty for a file outside the project."""
        root = self._project.root
        if snapshot.path is None:
            return _UNTITLED
        return snapshot.path.relative_to(root).as_posix() if snapshot.path.is_relative_to(root) else ""

    async def _crashes(self, subject: Subject, job: Job) -> Report:
        runner, target = subject.runner, subject.target
        if runner.context.tests.is_test_code(runner.path):
            return Report()
        base = None if job.show_all or target.selection else await self.base(runner.snapshot)
        settled = {unit.identity for unit in base.units} if base else set()
        spent_on, found = set(_spent_on(target, job) if job.budget else ()), []
        try:
            for unit in target.units:
                # Leads in settled code would be hidden, so they are not looked for.
                found += await search_crashes(
                    runner, unit, subject.results, unit.identity not in settled, unit in spent_on
                )
        except RunnerError as error:
            return Report(tuple(found), _failed([target], str(error)).failures)
        return Report(tuple(found))


def _spent_on(target: Target, job: Job) -> list[Unit]:
    return [unit for unit in target.units if not job.edited_only or unit in target.edited]


def _failed(targets: Iterable[Target], message: str) -> Report:
    """One line, however many files it concerns."""
    paths = [target.snapshot.path for target in targets]
    return Report(
        failures=(Failure(paths[0] if len(paths) == 1 else None, CRITIC, message),) if paths else ()
    )
