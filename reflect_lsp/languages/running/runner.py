"""The `Runner` of a language whose tests are run by a tool of its own."""

import os
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from reflect_lsp.findings import Candidate, Failure, Finding, Report
from reflect_lsp.jobs import Check, Declined, Job, Task
from reflect_lsp.languages import Proof, Setup
from reflect_lsp.languages.running.adapter import Adapter
from reflect_lsp.languages.running.checks import run_checks, unrunnable
from reflect_lsp.languages.running.critic import RunCritic
from reflect_lsp.languages.running.dating import Dating
from reflect_lsp.languages.running.permissions import may_run_in
from reflect_lsp.languages.running.results import NotCachedError, RunError
from reflect_lsp.languages.running.sentences import CRITIC, OUTSIDE, failed
from reflect_lsp.languages.running.verdicts import judged, witness_text
from reflect_lsp.languages.running.version import Tools, Version
from reflect_lsp.languages.running.witnesses import on_both_versions, verdict_on
from reflect_lsp.repo.change import Change
from reflect_lsp.settings.places import up_to_repository
from reflect_lsp.text.snapshot import Snapshot

_UNSAVED = "a buffer that was never saved belongs to no package, so it cannot be run"


class ToolRunner:
    def __init__(self, setup: Setup, adapter: Adapter[Any]) -> None:
        tops = [
            folder
            for folder in up_to_repository(setup.root)[1:]
            if may_run_in(folder, setup.root, setup.settings)
            and any(os.path.exists(folder / name) for name in adapter.manifests)
        ]
        self._root = tops[-1] if tops else setup.root
        self._tools = Tools(replace(setup, root=self._root), adapter)

    async def critique(self, change: Change, job: Job) -> AsyncGenerator[Report, None]:
        targets = [target for target in job.targets if not self._refusal(target.snapshot)]
        if job.budget and (outside := [t for t in job.targets if t.snapshot.path and t not in targets]):
            yield failed(outside, OUTSIDE)
        if not targets:
            return
        may_run = job.budget is not None and (not job.edited_only or any(t.edited for t in targets))
        try:
            dating = await self._open(change, job.snapshots, may_run)
            named = {dating.head.sources.name_of(target.snapshot.path): target for target in targets}
            async with aclosing(RunCritic(dating, job, named).reports()) as reports:
                async for report in reports:
                    yield report
        except RunError as error:
            yield failed(targets if job.budget else (), str(error))
        except NotCachedError:
            return

    async def settle(self, change: Change, claims: Sequence[Finding], job: Job) -> Report:
        settled: list[Finding | None] = list(claims)
        snapshot, failures = claims[0].snapshot, []
        try:
            dating = await self._open(change, [snapshot], job.budget is not None)
            for index, claim in enumerate(claims):
                if witness := witness_text(claim):
                    with suppress(NotCachedError):
                        settled[index] = judged(claim, await verdict_on(dating, claim, witness))
        except RunError as error:
            failures = [Failure(snapshot.path, CRITIC, str(error))] if job.budget and snapshot.path else []
        refuted = settled.count(None)
        return Report(
            tuple(filter(None, settled)), tuple(failures), hidden={"refuted": refuted} if refuted else {}
        )

    async def script(self, change: Change, snapshot: Snapshot, source: str, may_run: bool) -> str | None:
        try:
            return await on_both_versions(await self._open(change, [snapshot], may_run), snapshot, source)
        except RunError as error:
            return f"It could not be run: {error}"
        except NotCachedError:
            return None

    async def users(self, change: Change, paths: Sequence[Path]) -> set[Path]:
        """The tests of a source file that is still there run with it."""
        suffixes, head = self._tools.adapter.layout.suffixes, change.head
        inside = {path for path in paths if path.is_relative_to(self._root)}
        gone = {path for path in inside if path.suffix in suffixes and not head.exists(path)}
        data = {path for path in inside if path.suffix not in suffixes}
        found: list[str] = []
        with suppress(RunError):
            if gone or data:
                dating = await self._open(change, [], may_run=False)
                layout, sources = dating.head.layout, dating.head.sources
                if gone and (base := await dating.base()):
                    found += (user for path in gone for user in base.layout.users(sources.name_of(path)))
                names = b"|".join(re.escape(os.fsencode(path.name)) for path in data)
                mention = re.compile(rb"[\"'`/](?:%b)[\"'`]|go:embed.*(?:%b)" % (names, names))
                found += (name for name in layout.source_files if data and mention.search(sources.read(name)))
        return {self._root / name for name in found}

    async def check(self, change: Change, task: Task, candidate: Candidate) -> Mapping[str, Check]:
        try:
            dating = await self._open(change, [task.finding.snapshot], may_run=True)
            return await run_checks(dating.head, task.finding, candidate.patch)
        except RunError as error:
            return unrunnable(task.finding, error)

    async def repairs(self, change: Change, task: Task) -> Sequence[Candidate | Declined]:
        reason = f"small edits are not searched in {self._tools.adapter.title}, so this takes a model"
        return [Declined(reason)] if task.finding.method == "run" else []

    async def disproved(self, change: Change, claims: Sequence[Finding], job: Job) -> Sequence[Finding]:
        """Passing tests are not traced, so none is known to get through a line."""
        return []

    async def new_crashes(self, change: Change, job: Job) -> Sequence[Finding]:
        """No inputs are generated."""
        return []

    async def doubt(self, change: Change, finding: Finding, proof: Proof) -> str | None:
        return f"a witness is not kept as a test in {self._tools.adapter.title}"

    async def _open(self, change: Change, snapshots: Sequence[Snapshot], may_run: bool) -> Dating:
        """Raises RunError."""
        if len(snapshots) == 1 and (refusal := self._refusal(snapshots[0])):
            raise RunError(refusal)
        change = change.with_head(change.head.with_buffers(snapshots))
        return Dating(change, await Version.open(self._tools, change.head, may_run, {}))

    def _refusal(self, snapshot: Snapshot) -> str:
        if snapshot.path is None:
            return _UNSAVED
        return "" if snapshot.path.is_relative_to(self._root) else OUTSIDE
