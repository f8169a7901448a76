"""All that is done by running Python: reviews, witnesses, repairs and the checks of a fix."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from pathlib import Path

from reflect_lsp.findings import Candidate, Failure, Finding, Report
from reflect_lsp.jobs import Check, Declined, Job, Task
from reflect_lsp.languages import Proof, Setup
from reflect_lsp.languages.python.repair.proof_check import doubt_about
from reflect_lsp.languages.python.repair.run_checks import run_checks, unrunnable
from reflect_lsp.languages.python.repair.search import is_searchable, repairs
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.critic import RunCritic
from reflect_lsp.languages.python.runner.dating import UNTITLED, Dating
from reflect_lsp.languages.python.runner.disproof import disproved
from reflect_lsp.languages.python.runner.hiding import for_a_model
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.new_crashes import new_crash
from reflect_lsp.languages.python.runner.outcomes import RunnerError
from reflect_lsp.languages.python.runner.scripts import on_both_versions
from reflect_lsp.languages.python.runner.turns import Turns
from reflect_lsp.languages.python.runner.witnesses import Witnesses, witness_of
from reflect_lsp.languages.python.runner.workspaces import workspace_of
from reflect_lsp.languages.running.sentences import CRITIC, OUTSIDE, failed
from reflect_lsp.repo.change import Change
from reflect_lsp.repo.revision import Revision
from reflect_lsp.text.snapshot import Snapshot


class PythonRunner:
    def __init__(self, setup: Setup) -> None:
        self._setup = replace(setup, root=workspace_of(setup.root, setup.settings))
        self._turns = Turns()

    async def critique(self, change: Change, job: Job) -> AsyncGenerator[Report, None]:
        targets = {path: target for target in job.targets if (path := self._path_of(target.snapshot))}
        if job.budget and (outside := [t for t in job.targets if not self._path_of(t.snapshot)]):
            yield failed(outside, OUTSIDE)
        if not targets:
            return
        try:
            context = await self._context(change.head, job.snapshots, may_run=job.budget is not None)
        except RunnerError as error:
            yield failed(targets.values() if job.budget else (), str(error))
            return
        critic = RunCritic(context, change, Dating(self._setup, change, context), job)
        async with aclosing(critic.reports(targets)) as reports:
            async for report in reports:
                yield report

    async def settle(self, change: Change, claims: Sequence[Finding], job: Job) -> Report:
        if not any(map(witness_of, claims)):
            return Report(tuple(claims))
        snapshot = claims[0].snapshot
        try:
            project = await self.runner_for(change.head, snapshot, may_run=job.budget is not None)
            async with project, await _for_a_model(project) as runner:
                witnesses = Witnesses(runner, project, change, Dating(self._setup, change, runner.context))
                settled = await witnesses.settle(claims, job.budget.seconds_left() if job.budget else 0)
        except RunnerError as error:
            return Report(tuple(claims), (Failure(snapshot.path, CRITIC, str(error)),) if job.budget else ())
        refuted = settled.count(None)
        return Report(tuple(filter(None, settled)), hidden={"refuted": refuted} if refuted else {})

    async def disproved(self, change: Change, claims: Sequence[Finding], job: Job) -> Sequence[Finding]:
        try:
            async with await self.runner_for(
                change.head, claims[0].snapshot, job.budget is not None
            ) as runner:
                return await disproved(runner, claims)
        except RunnerError:
            return []

    async def script(self, change: Change, snapshot: Snapshot, source: str, may_run: bool) -> str | None:
        try:
            async with await _for_a_model(await self.runner_for(change.head, snapshot, may_run)) as runner:
                return await on_both_versions(
                    runner, change, Dating(self._setup, change, runner.context), source
                )
        except RunnerError as error:
            return f"It could not be run: {error}"

    async def new_crashes(self, change: Change, job: Job) -> Sequence[Finding]:
        found = []
        # The review's own runs say when nothing can be run.
        with suppress(RunnerError):
            context = await self._context(change.head, job.snapshots, may_run=True)
            dating = Dating(self._setup, change, context)
            for target in job.targets:
                if (path := self._path_of(target.snapshot)) and not context.tests.is_test_code(path):
                    async with ModuleRunner(context, path) as runner:
                        known = await runner.results([])
                        found += [
                            await new_crash(runner, u, known, change, dating, True) for u in target.units
                        ]
        return list(filter(None, found))

    async def users(self, change: Change, paths: Sequence[Path]) -> set[Path]:
        root = self._setup.root
        try:
            context = await RunContext.open(self._setup, change.head, {}, False, self._turns)
        except RunnerError:
            return set()
        names = [path.relative_to(root).as_posix() for path in paths if path.is_relative_to(root)]
        found = set()
        for name in names:
            # The tests of a module that is still there run with it. Its users' doctests do not.
            has_own_run = change.head.exists(root / name) and change.head.grammar_of(root / name)
            for user in context.tests.nearest_users(name):
                if not has_own_run or context.tests.has_doctests(user):
                    found.add(root / user)
        return found

    async def repairs(self, change: Change, task: Task) -> Sequence[Candidate | Declined]:
        snapshot = task.finding.snapshot
        if not is_searchable(task.finding):
            return []
        try:
            async with await self.runner_for(change.head, snapshot) as runner:
                return await repairs(runner, change.before(snapshot.path), task.finding)
        except RunnerError as error:
            return [Declined(str(error))]

    async def check(self, change: Change, task: Task, candidate: Candidate) -> Mapping[str, Check]:
        try:
            async with await self.runner_for(change.head, task.finding.snapshot) as runner:
                return await run_checks(runner, task.finding, candidate.patch)
        except RunnerError as error:
            return unrunnable(task.finding, error)

    async def doubt(self, change: Change, finding: Finding, proof: Proof) -> str | None:
        try:
            async with await _for_a_model(await self.runner_for(change.head, finding.snapshot)) as runner:
                return await doubt_about(runner, finding, proof)
        except RunnerError as error:
            return f"the test could not be run: {error}"

    async def runner_for(self, head: Revision, snapshot: Snapshot, may_run: bool = True) -> ModuleRunner:
        """Raises RunnerError when nothing can be run. The caller closes it."""
        path = self._path_of(snapshot)
        if not path:
            raise RunnerError(OUTSIDE)
        return ModuleRunner(await self._context(head, [snapshot], may_run), path)

    async def _context(self, head: Revision, snapshots: Sequence[Snapshot], may_run: bool) -> RunContext:
        overlays = {path: snapshot for snapshot in snapshots if (path := self._path_of(snapshot))}
        return await RunContext.open(self._setup, head, overlays, may_run, self._turns)

    def _path_of(self, snapshot: Snapshot) -> str:
        """Empty for a file outside the project."""
        root = self._setup.root
        if snapshot.path is None:
            return UNTITLED
        return snapshot.path.relative_to(root).as_posix() if snapshot.path.is_relative_to(root) else ""


async def _for_a_model(runner: ModuleRunner) -> ModuleRunner:
    context = runner.context
    return ModuleRunner(await for_a_model(context) if context.may_run else context, runner.path)
