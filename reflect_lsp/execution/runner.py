"""Does all that takes a run of a project's code. What cannot be run is a reported failure, never an exception."""

import math
import os
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from reflect_lsp.execution.blame import on_the_stack
from reflect_lsp.execution.critic import RunCritic, describe, retold
from reflect_lsp.execution.proof_files import Guide, ProofAttempt, ProofOutcome, guide_to_tests, objection_to
from reflect_lsp.execution.proving import ProofCode, ProofJudge, script_output, unproved, witness_of
from reflect_lsp.execution.reruns import rerun
from reflect_lsp.execution.results import CRITIC, NEVER_RUN, NotCachedError, RunError, TestId, TestReport
from reflect_lsp.execution.testbed import Adapter, RunScope, Testbed, is_prose_or_metadata
from reflect_lsp.findings import Candidate, Check, Declined, Failure, Finding, Report
from reflect_lsp.jobs import Job, Target, Task
from reflect_lsp.processes import ToolError
from reflect_lsp.repo import Change
from reflect_lsp.settings import KNOWN
from reflect_lsp.text import Patch, Snapshot, listed

COMMAND = "test-command"
"""This adapter runs files of any language. Each other one has the name of its language."""
_PASSED, _NOT_RUN = Check("passed"), Check("not-run")
_STILL = "The failing example still fails"
_OUTSIDE = "it is outside the folder in which code may run"
_UNSAVED = "a buffer that was never saved belongs to no package"
_NO_SCRIPT = "no script runs among the names of such a file"
_NO_RUNNER = "no way to run such tests is known; set `test-command`"


class Runner:
    """Serves one project, in all of its languages. Where no adapter fits, its name is empty."""

    def __init__(self, root: Path, adapters: Mapping[str, Callable[[], Adapter]]) -> None:
        self.root, self._adapters = root, adapters
        self._command = COMMAND if COMMAND in adapters else ""
        self._suffixes = {known.name: tuple(known.suffixes) for known in KNOWN if known.name in adapters}

    def native(self, snapshot: Snapshot) -> str:
        return snapshot.grammar.name if snapshot.grammar.name in self._suffixes else ""

    def _by_suffix(self, name: str) -> str:
        return next((adapter for adapter, suffixes in self._suffixes.items() if name.endswith(suffixes)), "")

    def adapter_of(self, code: ProofCode, claim: Finding) -> str:
        """A test file's path decides, whatever the claim is about."""
        if code.path is None:
            return self.native(claim.snapshot)
        return self._command or self._by_suffix(code.path.name)

    async def concerned(
        self, change: Change, snapshots: Iterable[Snapshot], changed: Iterable[Path | None]
    ) -> list[str]:
        """Returns the adapters of some files' languages, or all of the project's when another file changed."""
        paths = [path for path in changed if path]
        sources = (path for path in paths if change.head.grammar_of(path))
        wanted = {*map(self.native, snapshots), *(self._by_suffix(path.name) for path in sources)}
        others = [os.path.relpath(path, self.root) for path in paths if not self._by_suffix(path.name)]
        if others and not (any(wanted) and all(map(is_prose_or_metadata, others))):
            wanted.update(await self._present(change))
        return [adapter for adapter in self._adapters if adapter == COMMAND or adapter in wanted]

    async def _present(self, change: Change) -> list[str]:
        """Returns the adapters in whose language the project has files, and reviews them."""
        try:
            paths = await change.head.paths(self.root, lambda path: bool(self._by_suffix(path.name)))
        except ToolError:
            return []
        samples = {self._by_suffix(path.name): path for path in reversed(paths)}
        grammars = {adapter: change.head.grammar_of(path) for adapter, path in samples.items()}
        return [adapter for adapter, grammar in grammars.items() if grammar and grammar.name == adapter]

    async def open(
        self, adapter: str, change: Change, snapshots: Sequence[Snapshot], may_run: bool = True
    ) -> Testbed:
        """Opens the head. Raises RunError."""
        change = change.with_head(change.head.with_buffers(snapshots))
        return await self._adapters[adapter]().open(change, snapshots, may_run)

    async def open_for(
        self, change: Change, snapshot: Snapshot, may_run: bool = True, adapter: str = ""
    ) -> Testbed:
        """Takes the adapter of the file's language, unless one is named. Raises RunError if it cannot run the file."""
        if not (adapter := adapter or self.native(snapshot)):
            raise RunError(_NO_SCRIPT)
        head = await self.open(adapter, change, [snapshot], may_run)
        if not head.name_of(snapshot.path):
            raise RunError(_OUTSIDE if snapshot.path else _UNSAVED)
        return head

    async def critique(self, change: Change, job: Job) -> AsyncGenerator[Report, None]:
        """Yields reports as they become ready."""
        targets = [target for target in job.targets if not target.snapshot.grammar.has_cells]
        yield Report(notes=tuple(self._notes_on_untestable(job, targets)))
        changed = {*change.moves, *change.gone} if change.base else set()
        changed &= changed if job.only_new else {target.snapshot.path for target in targets}
        may_run = job.budget is not None and (not job.edited_only or any(t.edited for t in job.targets))
        for adapter in await self.concerned(change, [t.snapshot for t in targets], changed):
            own = [t for t in targets if adapter in (COMMAND, t.snapshot.grammar.name)]
            try:
                head = await self.open(adapter, change, job.snapshots, may_run)
                named = [(head.name_of(target.snapshot.path), target) for target in own]
                yield _failed(job, [t for name, t in named if t.snapshot.path and not name], _OUTSIDE)
                sources = {name: target for name, target in named if name and head.is_source(name)}
                names = [name for name in head.changed if head.root / name in changed]
                suites = await _affected(head, names, set(filter(self._by_suffix, names)))
                if sources or suites:
                    async with aclosing(RunCritic(head, RunScope(sources, job, suites)).reports()) as reports:
                        async for report in reports:
                            yield report
            except RunError as error:
                yield _failed(job, own or targets, str(error))
            except NotCachedError:
                yield Report(is_run_due=True)

    def _notes_on_untestable(self, job: Job, targets: Sequence[Target]) -> Iterable[str]:
        if any(snapshot.grammar.has_cells for snapshot in job.snapshots):
            yield NEVER_RUN
        if job.budget and not job.edited_only and not self._command:
            others = (target.snapshot for target in targets if not self.native(target.snapshot))
            code = (snapshot for snapshot in others if any(u.kind == "function" for u in snapshot.units))
            if names := [snapshot.path.name for snapshot in code if snapshot.path]:
                yield f"No test in the language of {listed(names, 3)} was run; set `test-command`"

    async def users(self, change: Change, paths: Sequence[Path]) -> set[Path]:
        """Returns further source files to review, so that the tests of some changed or deleted files run."""
        found: set[Path] = set()
        for adapter in await self.concerned(change, [], paths):
            with suppress(RunError):
                head = await self.open(adapter, change, [], may_run=False)
                for name in filter(None, map(head.name_of, paths)):
                    path, users = head.root / name, set[str]()
                    if change.head.excludes(path) or change.head.why_skipped(path) or not head.snapshot(name):
                        # No review is made of it, and its tests run only in a project that has one.
                        if head.is_source(name) or await _affected(head, [name], []):
                            users = {*head.test_files[:1], *sorted(head.users(name))[:1]}
                    elif head.is_source(name) and adapter != COMMAND:
                        # Its tests run with it, and the examples in its users' own text do not.
                        users = set(filter(head.has_suite, head.users(name))).difference(head.test_files)
                    found.update(head.root / user for user in users)
        return found

    async def script(self, change: Change, snapshot: Snapshot, source: str, may_run: bool) -> str | None:
        """Runs a model's script among a file's names, and returns what it prints at the base and the head, masked.

        Returns None when that is not cached and nothing may run.
        """
        code = ProofCode(source, author="reader")
        try:
            head = await self.open_for(change, snapshot, may_run)
            after = script_output(await code.run(head, head.name_of(snapshot.path)))
            before = await code.run_at_base(head, head.name_of(snapshot.path))
        except RunError as error:
            return f"It could not be run: {error}. Judge by reading."
        except NotCachedError:
            return None
        if not (before and before.reports):
            return f"There is no earlier version. It gives:\n{after}"
        if script_output(before) == after:
            return f"The same before and after the change:\n{after}"
        return f"Before the change:\n{script_output(before)}\n\nAfter the change:\n{after}"

    async def guide(self, change: Change, snapshot: Snapshot) -> Guide | Declined:
        """Says how to test a claim in a file. A language with no tests of its own is tested as the nearest code is."""
        own, path = self._command or self.native(snapshot), snapshot.path
        if path is None or not path.is_relative_to(self.root):
            return Declined("the file is not saved in the project")
        try:
            adapters = [own] if own else await self._present(change)
            heads = [await self.open(adapter, change, [snapshot], may_run=False) for adapter in adapters]
        except RunError as error:
            return Declined(str(error))
        if own or any((h.root / name).is_relative_to(self.root) for h in heads for name in h.test_files):
            return guide_to_tests(heads, self.root, path)
        return Declined(_NO_RUNNER)

    async def prove(self, change: Change, claim: Finding, job: Job) -> ProofAttempt:
        """Tries a claim's test, or else its witness."""
        if not (claim.test or witness_of(claim)):
            return ProofAttempt(ProofOutcome.NOT_TRIED, claim)
        code = ProofCode.of(claim, claim.test, self.root)
        objection = await objection_to(claim, code.source, self.root, change.head)
        if objection or not (adapter := self.adapter_of(code, claim)):
            reason = objection or (_NO_RUNNER if claim.test else f"{_NO_SCRIPT}; write a test file")
            return unproved(claim, ProofOutcome.PROVES_NOTHING, reason)
        try:
            head = await self.open_for(change, claim.snapshot, job.budget is not None, adapter)
            seconds = job.budget.seconds_left() if job.budget else math.inf
            attempt = await ProofJudge(head, claim, code, seconds).attempt()
        except RunError as error:
            failure = Failure(claim.path, CRITIC, str(error)) if job.budget and claim.path else None
            return ProofAttempt(ProofOutcome.CANNOT_RUN, claim, f"It could not be run: {error}", failure)
        except NotCachedError:
            return ProofAttempt(ProofOutcome.NOT_TRIED, claim)
        return replace(attempt, feedback=change.head.masker([claim.snapshot]).hide(attempt.feedback))

    async def disproved(self, change: Change, claims: Sequence[Finding], job: Job) -> Sequence[Finding]:
        """Of a tool's claims that code in one file must crash, returns those whose code a passing test gets through."""
        with suppress(RunError, NotCachedError):
            head = await self.open_for(change, claims[0].snapshot, job.budget is not None)
            return await head.survivors(claims)
        return []

    async def repairs(self, change: Change, task: Task) -> Sequence[Candidate | Declined]:
        """Returns small edits that make a failing example pass, the best first."""
        finding = task.finding
        if finding.grounding != "reproduced" or not self.native(finding.snapshot):
            return []
        try:
            return await (await self.open_for(change, finding.snapshot)).repairs(finding)
        except RunError as error:
            return [Declined(str(error))]

    async def check(self, change: Change, task: Task, candidate: Candidate) -> Mapping[str, Check]:
        """Checks `witness`, `tests` and `behaviour`, and `resolved` for a finding that a run produced."""
        if task.finding.snapshot.grammar.has_cells:
            return {}
        is_models = candidate.source == "model" or task.follows_model
        return await _FixChecks(self, change, task.finding, candidate.patch, is_models).run()

    async def validate_test(self, change: Change, finding: Finding, file: Snapshot, test: str) -> str | None:
        """Says what is wrong with a test that was made of a witness. It must throw the same from the same line."""
        try:
            head = await self.open_for(change, finding.snapshot)
            expected = (await ProofCode(witness_of(finding)).run(head, head.name_of(finding.path))).worst
            if expected and expected.status == "hung":
                return "its witness never ends, so the test would hang the suite"
            if expected is None or expected.status != "failed":
                return "its witness no longer fails"
            name = head.name_of(file.path)
            version = head.edited({name: file.data})
            request = replace(version.request_for(name), only={name: (test,)}, author="prover")
            got = (await version.run(request))[name].worst
        except RunError as error:
            return f"the test could not be run: {error}"
        if got is None or got.status == "passed":
            return f"as a test, its witness {'does not fail' if got else 'is not collected'}"
        thrown, wanted = ((r.failing, r.error, on_the_stack(head, r)[:1]) for r in (got, expected))
        if thrown != wanted:
            return f"as a test, its witness does not fail in the same way ({got.detail})"
        return None


async def _affected(head: Testbed, names: Iterable[str], foreign: Collection[str]) -> list[str]:
    """Returns the suites that changed files may affect when they are no source of theirs, or are gone.

    Where we cannot tell which tests a file reaches, all those around it do. Prose, and the `foreign` files that
    another adapter runs, reach only the tests of code that names them.
    """
    found: list[str] = []
    for name in names:
        if not head.is_source(name):
            found += head.reaching([name, *head.users(name)])
            found += [] if name in foreign or is_prose_or_metadata(name) else head.around(name)
        elif not head.revision.exists(head.root / name) and (base := await head.base()):
            found += list(filter(head.has_suite, base.reaching([name]))) or head.around(name)
        elif head.snapshot(name) is None:
            found += head.reaching([name])
    return list(dict.fromkeys(found))


def _failed(job: Job, targets: Sequence[Target], message: str) -> Report:
    """Reports one failure, however many files it concerns."""
    if not (job.budget and targets):
        return Report()
    return Report(failures=(Failure(None if targets[1:] else targets[0].snapshot.path, CRITIC, message),))


@dataclass(frozen=True)
class _FixChecks:
    """Runs one fix for the checks `witness`, `tests` and `behaviour`."""

    runner: Runner
    change: Change
    finding: Finding
    patch: Patch
    is_models: bool
    """A model wrote the patch, or one that it builds on."""

    async def run(self) -> dict[str, Check]:
        """Stops at the first check that fails."""
        steps = {"witness": self._witness, "tests": self._tests, "behaviour": self._behaviour}
        checks, snapshots = dict.fromkeys(steps, _NOT_RUN), self.patch.originals
        try:
            concerned = await self.runner.concerned(self.change, snapshots, [s.path for s in snapshots])
            heads = [await self._open(adapter) for adapter in concerned]
            for name, step in steps.items():
                checks[name] = await step(heads)
                if checks[name].status == "failed":
                    break
        except RunError as error:
            # A fix for what a run found is not offered unless a run bears it out.
            if self.finding.grounding == "reproduced":
                checks["witness"] = Check("failed", f"It could not be run: {error}")
        return {**checks, "resolved": checks["witness"]} if self.finding.method == "run" else checks

    async def _witness(self, heads: list[Testbed]) -> Check:
        finding = self.finding
        code = ProofCode.of(finding, finding.proof, self.runner.root)
        adapter = self.runner.adapter_of(code, finding)
        if adapter and code.source and finding.grounding == "reproduced":
            old = await self._open(adapter)
            worst = (await code.run(self._fixed(old), old.name_of(finding.path))).worst
            what = worst.sentence(code.subject) if worst else "it no longer runs"
            return _PASSED if worst and worst.status == "passed" else Check("failed", f"{_STILL}: {what}")
        owners = [old for old in heads if finding.failing and old.has_suite(finding.failing[0][0])]
        for old in owners:
            # The tests are those from before the edit, so rewriting one proves nothing.
            new = self._fixed(old, with_tests=False)
            bad = await _bad(new, finding.failing, lambda report: report.status == "passed")
            for (suite, name), now in bad.items():
                how = await self._told(new, now) if now and now.failing else f"{name or suite} no longer runs"
                return Check("failed", f"{_STILL}: {how}")
        return _PASSED if owners else _NOT_RUN

    async def _tests(self, heads: list[Testbed]) -> Check:
        verdict = _NOT_RUN
        for old in heads:
            before, new = await self._tests_that_reach(old), self._fixed(old)

            def is_no_worse(now: TestReport, before: dict[TestId, TestReport] = before) -> bool:
                """A test with parameters may have failed for some and passed for others."""
                was = before.get(now.id)
                failed_as_much = was is not None and was.failing and now.cases <= was.cases
                return failed_as_much or now.status in ("passed", "skipped")

            broken = {test: now for test, now in (await _bad(new, before, is_no_worse)).items() if now}
            # One that fails without the edit too is flaky.
            flaky = await _bad(old, broken, is_no_worse, attempt=2)
            for test, now in broken.items():
                if test not in flaky:
                    return Check("failed", f"It breaks a test that passed: {await self._told(new, now)}")
            if any(r.status == "passed" or r.id in self.finding.failing for r in before.values()):
                verdict = _PASSED
        return verdict

    async def _told(self, new: Testbed, failure: TestReport) -> str:
        return describe(new, await retold(new, failure) if self.is_models else failure)

    async def _behaviour(self, heads: list[Testbed]) -> Check:
        native = self.runner.native(self.finding.snapshot)
        if native and (old := await self._open(native)).name_of(self.finding.path):
            return await old.behaviour(self.finding, self._fixed(old))
        return _NOT_RUN

    async def _tests_that_reach(self, old: Testbed) -> dict[TestId, TestReport]:
        """Runs the tests that may depend on what the patch edits. Any may on the statements of a module or class."""
        targets = {}
        for file in self.patch.files:
            spans = [edit.span for edit in file.edits]
            spans += [self.finding.span] if file is self.patch.files[0] else []
            edited = frozenset(file.before.unit_at(span.start) for span in spans)
            if name := old.name_of(file.before.path):
                targets[name] = Target(file.before, only=edited)
        # No test imports a new file yet, although any may use it, as all do a migration.
        sources = {name: t for name, t in targets.items() if old.is_source(name) and t.snapshot.data}
        suites = {suite for name in targets.keys() - sources.keys() for suite in old.around(name)}
        tested = await old.select(RunScope(sources, Job(tuple(sources.values())), sorted(suites)))
        places = {(name, unit.symbol) for name, target in targets.items() for unit in target.units}
        is_global = any(unit.kind != "function" for target in targets.values() for unit in target.units)
        ran = (report for report in tested.reports if report.name and report.status in ("passed", "failed"))
        return {r.id: r for r in ran if is_global or not r.executed or places & r.executed.functions}

    async def _open(self, adapter: str) -> Testbed:
        return await self.runner.open(adapter, self.change, self.patch.originals)

    def _fixed(self, old: Testbed, with_tests: bool = True) -> Testbed:
        texts = {old.name_of(file.before.path): file.after.data for file in self.patch.files}
        return old.edited({n: data for n, data in texts.items() if n and (with_tests or not old.is_test(n))})


async def _bad(
    version: Testbed, tests: Iterable[TestId], is_good: Callable[[TestReport], bool], attempt: int = 1
) -> dict[TestId, TestReport | None]:
    """Returns the tests that end badly both by themselves and with their suites. One that is absent has None."""
    bad: dict[TestId, TestReport | None] = dict.fromkeys(sorted(tests))
    for is_alone in (True, False):
        results = await rerun(version, [(suite, name if is_alone else "") for suite, name in bad], attempt)
        now = {(suite, name): results[suite].about(name) for suite, name in bad}
        bad = {t: r for t, r in now.items() if not (results[t[0]].passes(t[1]) or (r and is_good(r)))}
    return bad
