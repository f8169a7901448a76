"""All that is done by running a project's code. What could not be run is a failure in a report, never an exception."""

import asyncio
import math
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from pathlib import Path

from reflect_lsp.execution.attempts import Guide, NoTests, ProofAttempt, ProofOutcome
from reflect_lsp.execution.checks import run_checks
from reflect_lsp.execution.critic import RunCritic
from reflect_lsp.execution.frameworks import NO_RUNNER, OUTSIDE, Framework, Frameworks
from reflect_lsp.execution.guiding import guide
from reflect_lsp.execution.proof_files import objection_to
from reflect_lsp.execution.proving import Exhibit, ProofJudge, unproved, witness_of
from reflect_lsp.execution.reach import affected_by
from reflect_lsp.execution.results import NotCachedError, RunError
from reflect_lsp.execution.scripts import differs_as_a_test, on_both_versions
from reflect_lsp.execution.sentences import CRITIC, some_of
from reflect_lsp.execution.suspects import changed_names
from reflect_lsp.execution.testbed import RunScope
from reflect_lsp.findings import Candidate, Failure, Finding, Report
from reflect_lsp.jobs import Check, Declined, Job, Target, Task
from reflect_lsp.repo.change import Change
from reflect_lsp.text.snapshot import Snapshot

_NO_SCRIPT = "no script runs among the names of such a file"
_SHARE_OF_TESTS = 0.9
"""Of the time that is left, what the project's tests may take to second a proof."""


class Runner:
    """For one project, and all of its languages."""

    def __init__(self, frameworks: Frameworks, never_run: Mapping[str, str]) -> None:
        """`never_run` has the note for each language whose files are only read."""
        self.frameworks, self._never_run = frameworks, never_run

    async def critique(self, change: Change, job: Job) -> AsyncGenerator[Report, None]:
        """Reports as they become ready."""
        targets = [target for target in job.targets if target.snapshot.grammar.name not in self._never_run]
        yield Report(notes=tuple(self._not_run(job)))
        changed = {*change.moves, *change.gone} if change.base else set()
        changed &= changed if job.only_new else {target.snapshot.path for target in targets}
        for framework in await self.frameworks.concerned(change, [t.snapshot for t in targets], changed):
            own = [t for t in targets if framework.language in ("", t.snapshot.grammar.name)]
            try:
                async with aclosing(self._reports(framework, change, job, own, changed)) as reports:
                    async for report in reports:
                        yield report
            except RunError as error:
                yield _failed((own or targets) if job.budget else (), str(error))
            except NotCachedError:
                yield Report(is_run_due=True)

    async def _reports(
        self, framework: Framework, change: Change, job: Job, targets: Sequence[Target], changed: set[Path]
    ) -> AsyncGenerator[Report, None]:
        may_run = job.budget is not None and (not job.edited_only or any(t.edited for t in job.targets))
        dating = await framework.open(change, job.snapshots, may_run)
        head, saved = dating.head, [target for target in targets if target.snapshot.path]
        yield _failed([t for t in saved if job.budget and not head.name_of(t.snapshot.path)], OUTSIDE)
        names = [name for name in changed_names(dating.change, head) if head.root / name in changed]
        suites = await affected_by(dating, names, set(filter(self.frameworks.by_suffix, names)))
        named = {name: t for t in targets if (name := head.name_of(t.snapshot.path)) and head.is_source(name)}
        if named or suites:
            async with aclosing(RunCritic(dating, RunScope(named, job, suites)).reports()) as reports:
                async for report in reports:
                    yield report

    def _not_run(self, job: Job) -> list[str]:
        """Notes on code that nothing here can test."""
        notes, names, frameworks = dict[str, None](), list[str](), self.frameworks
        for snapshot in job.snapshots:
            if note := self._never_run.get(snapshot.grammar.name):
                notes[note] = None
            elif (
                job.budget and not job.edited_only and not (frameworks.command or frameworks.native(snapshot))
            ):
                is_code = snapshot.path and any(unit.kind == "function" for unit in snapshot.units)
                names += [snapshot.path.name] if snapshot.path and is_code else []
        return [
            *notes,
            *([f"No test in the language of {some_of(names)} was run; set `test-command`"] if names else []),
        ]

    async def users(self, change: Change, paths: Sequence[Path]) -> set[Path]:
        """Further source files to review, so that the tests of some changed or deleted files run."""
        found: set[Path] = set()
        for framework in await self.frameworks.concerned(change, [], paths):
            with suppress(RunError):
                dating = await framework.open(change, [], may_run=False)
                head = dating.head
                for name in filter(None, map(head.name_of, paths)):
                    path, users = head.root / name, set[str]()
                    is_skipped = change.head.excludes(path) or change.head.why_skipped(path)
                    if is_skipped or head.snapshot(name) is None:
                        # No review is made of it, and its tests run only in a project that has one.
                        if head.is_source(name) or await affected_by(dating, [name], []):
                            users = {*head.test_files[:1], *sorted(head.users(name))[:1]}
                    elif head.is_source(name) and framework.language:
                        # Its tests run with it, and the examples in its users' own text do not.
                        users = set(filter(head.has_suite, head.users(name))).difference(head.test_files)
                    found.update(head.root / user for user in users)
        return found

    async def guide(self, change: Change, claim: Finding) -> Guide | NoTests:
        return await guide(self.frameworks, change, claim.snapshot)

    async def attempt(self, change: Change, claim: Finding, job: Job) -> ProofAttempt:
        """Tries a claim's test, or else its witness."""
        frameworks = self.frameworks
        if not (claim.test or witness_of(claim)):
            return ProofAttempt(ProofOutcome.NOT_TRIED, claim)
        exhibit = Exhibit.of(claim, claim.test, frameworks.root)
        objection = await objection_to(claim, exhibit.source, frameworks.root, change.head)
        framework = exhibit.framework(frameworks, claim)
        if objection or framework is None:
            reason = objection or (NO_RUNNER if claim.test else f"{_NO_SCRIPT}; write a test file")
            return unproved(claim, ProofOutcome.PROVES_NOTHING, reason)
        seconds = job.budget.seconds_left() if job.budget else math.inf
        tests_end = (
            None if seconds == math.inf else asyncio.get_running_loop().time() + _SHARE_OF_TESTS * seconds
        )
        try:
            dating = await framework.open_for(change, claim.snapshot, job.budget is not None)
            attempt = await ProofJudge(dating, claim, exhibit, tests_end).attempt()
        except RunError as error:
            failure = Failure(claim.path, CRITIC, str(error)) if job.budget and claim.path else None
            return ProofAttempt(ProofOutcome.CANNOT_RUN, claim, f"It could not be run: {error}", failure)
        except NotCachedError:
            return ProofAttempt(ProofOutcome.NOT_TRIED, claim)
        return replace(attempt, feedback=change.head.masker([claim.snapshot]).hide(attempt.feedback))

    async def script(self, change: Change, snapshot: Snapshot, source: str, may_run: bool) -> str | None:
        """What a model's script shows at the base and at the head, masked. It runs among a file's names.

        None when that is not cached and nothing may run.
        """
        framework = self.frameworks.native(snapshot)
        if framework is None:
            return f"It could not be run: {_NO_SCRIPT}. Judge by reading."
        try:
            dating = await framework.open_for(change, snapshot, may_run)
            return await on_both_versions(dating, dating.head.name_of(snapshot.path), source)
        except RunError as error:
            return f"It could not be run: {error}"
        except NotCachedError:
            return None

    async def disproved(self, change: Change, claims: Sequence[Finding], job: Job) -> Sequence[Finding]:
        """Of a tool's claims that code in one file must crash, those whose code a passing test gets through."""
        with suppress(RunError, NotCachedError):
            if framework := self.frameworks.native(claims[0].snapshot):
                dating = await framework.open_for(change, claims[0].snapshot, job.budget is not None)
                return await dating.head.survivors(claims)
        return []

    async def repairs(self, change: Change, task: Task) -> Sequence[Candidate | Declined]:
        """Small edits that make a failing example pass, the best first."""
        finding = task.finding
        framework = self.frameworks.native(finding.snapshot) if finding.grounding == "reproduced" else None
        try:
            return (
                await (await framework.open_for(change, finding.snapshot)).head.repairs(finding)
                if framework
                else []
            )
        except RunError as error:
            return [Declined(str(error))]

    async def check(self, change: Change, task: Task, candidate: Candidate) -> Mapping[str, Check]:
        """`witness`, `tests` and `behaviour`, and `resolved` for a finding that a run produced."""
        if task.finding.snapshot.grammar.name in self._never_run:
            return {}
        return await run_checks(self.frameworks, change, task.finding, candidate.patch)

    async def doubt(self, change: Change, finding: Finding, file: Snapshot, test: str) -> str | None:
        """None when a test that was made of a finding's witness fails as that does. Else what it does."""
        framework = self.frameworks.native(finding.snapshot)
        try:
            dating = await framework.open_for(change, finding.snapshot) if framework else None
            return await differs_as_a_test(dating.head, finding, file, test) if dating else _NO_SCRIPT
        except RunError as error:
            return f"the test could not be run: {error}"


def _failed(targets: Iterable[Target], message: str) -> Report:
    """One line, however many files it concerns."""
    paths = [target.snapshot.path for target in targets]
    return Report(
        failures=(Failure(paths[0] if len(paths) == 1 else None, CRITIC, message),) if paths else ()
    )
