"""Does all that takes a run of a project's code. What cannot be run is a reported failure, never an exception."""

from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from reflect_lsp.execution.blame import on_the_stack
from reflect_lsp.execution.critic import RunCritic, describe
from reflect_lsp.execution.frameworks import OUTSIDE, Framework, Frameworks, is_prose_or_metadata
from reflect_lsp.execution.proving import ProofCode, script_output, witness_of
from reflect_lsp.execution.reruns import Versions, rerun
from reflect_lsp.execution.results import NotCachedError, RunError, RunRequest, TestId, TestReport
from reflect_lsp.execution.sentences import CRITIC, some_of
from reflect_lsp.execution.testbed import RunScope, Testbed
from reflect_lsp.findings import Candidate, Failure, Finding, Report
from reflect_lsp.jobs import Check, Declined, Job, Target, Task
from reflect_lsp.repo import Change
from reflect_lsp.text import Patch, Snapshot

_PASSED, _NOT_RUN = Check("passed"), Check("not-run")
_STILL = "The failing example still fails"


class Runner:
    """Serves one project, in all of its languages."""

    def __init__(self, frameworks: Frameworks, never_run: Mapping[str, str]) -> None:
        """`never_run` has the note for each language whose files are only read."""
        self.frameworks, self._never_run = frameworks, never_run

    async def critique(self, change: Change, job: Job) -> AsyncGenerator[Report, None]:
        """Yields reports as they become ready."""
        targets = [target for target in job.targets if target.snapshot.grammar.name not in self._never_run]
        yield Report(notes=tuple(self._notes_on_untestable(job, targets)))
        changed = {*change.moves, *change.gone} if change.base else set()
        changed &= changed if job.only_new else {target.snapshot.path for target in targets}
        may_run = job.budget is not None and (not job.edited_only or any(t.edited for t in job.targets))
        for framework in await self.frameworks.concerned(change, [t.snapshot for t in targets], changed):
            own = [t for t in targets if framework.language in ("", t.snapshot.grammar.name)]
            try:
                versions = await framework.open(change, job.snapshots, may_run)
                head, saved = versions.head, [target for target in own if target.snapshot.path]
                yield _failed(job, [t for t in saved if not head.name_of(t.snapshot.path)], OUTSIDE)
                if scope := await self._scope(versions, job, own, changed):
                    async with aclosing(RunCritic(versions, scope).reports()) as reports:
                        async for report in reports:
                            yield report
            except RunError as error:
                yield _failed(job, own or targets, str(error))
            except NotCachedError:
                yield Report(is_run_due=True)

    async def _scope(
        self, versions: Versions, job: Job, targets: Sequence[Target], changed: set[Path]
    ) -> RunScope | None:
        """Returns None when the adapter has nothing to run."""
        head = versions.head
        names = [name for name in versions.changed if head.root / name in changed]
        suites = await _affected(versions, names, set(filter(self.frameworks.by_suffix, names)))
        named = {name: t for t in targets if (name := head.name_of(t.snapshot.path)) and head.is_source(name)}
        return RunScope(named, job, suites) if named or suites else None

    def _notes_on_untestable(self, job: Job, targets: Sequence[Target]) -> Iterable[str]:
        languages = {snapshot.grammar.name for snapshot in job.snapshots}
        yield from (note for language, note in self._never_run.items() if language in languages)
        if job.budget and not job.edited_only and not self.frameworks.command:
            others = (target.snapshot for target in targets if not self.frameworks.native(target.snapshot))
            code = (snapshot for snapshot in others if any(u.kind == "function" for u in snapshot.units))
            if names := [snapshot.path.name for snapshot in code if snapshot.path]:
                yield f"No test in the language of {some_of(names)} was run; set `test-command`"

    async def users(self, change: Change, paths: Sequence[Path]) -> set[Path]:
        """Returns further source files to review, so that the tests of some changed or deleted files run."""
        found: set[Path] = set()
        for framework in await self.frameworks.concerned(change, [], paths):
            with suppress(RunError):
                versions = await framework.open(change, [], may_run=False)
                head = versions.head
                for name in filter(None, map(head.name_of, paths)):
                    path, users = head.root / name, set[str]()
                    if change.head.excludes(path) or change.head.why_skipped(path) or not head.snapshot(name):
                        # No review is made of it, and its tests run only in a project that has one.
                        if head.is_source(name) or await _affected(versions, [name], []):
                            users = {*head.test_files[:1], *sorted(head.users(name))[:1]}
                    elif head.is_source(name) and framework.language:
                        # Its tests run with it, and the examples in its users' own text do not.
                        users = set(filter(head.has_suite, head.users(name))).difference(head.test_files)
                    found.update(head.root / user for user in users)
        return found

    async def script(self, change: Change, snapshot: Snapshot, source: str, may_run: bool) -> str | None:
        """Runs a model's script among a file's names, and returns what it prints at the base and the head, masked.

        Returns None when that is not cached and nothing may run.
        """
        request = RunRequest((), author="reader")
        try:
            versions = await self.frameworks.open_native(change, snapshot, may_run)
            name = versions.head.name_of(snapshot.path)
            after = script_output(await versions.head.script(name, source, request))
            before = await versions.run_at_base(name, lambda base, old: base.script(old, source, request))
        except RunError as error:
            return f"It could not be run: {error}. Judge by reading."
        except NotCachedError:
            return None
        if not (before and before.reports):
            return f"There is no earlier version. It gives:\n{after}"
        if script_output(before) == after:
            return f"The same before and after the change:\n{after}"
        return f"Before the change:\n{script_output(before)}\n\nAfter the change:\n{after}"

    async def disproved(self, change: Change, claims: Sequence[Finding], job: Job) -> Sequence[Finding]:
        """Of a tool's claims that code in one file must crash, returns those whose code a passing test gets through."""
        with suppress(RunError, NotCachedError):
            versions = await self.frameworks.open_native(change, claims[0].snapshot, job.budget is not None)
            return await versions.head.survivors(claims)
        return []

    async def repairs(self, change: Change, task: Task) -> Sequence[Candidate | Declined]:
        """Returns small edits that make a failing example pass, the best first."""
        finding = task.finding
        if finding.grounding != "reproduced" or not self.frameworks.native(finding.snapshot):
            return []
        try:
            return await (await self.frameworks.open_native(change, finding.snapshot)).head.repairs(finding)
        except RunError as error:
            return [Declined(str(error))]

    async def check(self, change: Change, task: Task, candidate: Candidate) -> Mapping[str, Check]:
        """Checks `witness`, `tests` and `behaviour`, and `resolved` for a finding that a run produced."""
        if task.finding.snapshot.grammar.name in self._never_run:
            return {}
        return await _FixChecks(
            self.frameworks, change, task.finding, candidate.patch, candidate.source
        ).run()

    async def validate_test(self, change: Change, finding: Finding, file: Snapshot, test: str) -> str | None:
        """Says what is wrong with a test that was made of a witness. It must throw the same from the same line."""
        try:
            head = (await self.frameworks.open_native(change, finding.snapshot)).head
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


async def _affected(versions: Versions, names: Iterable[str], foreign: Collection[str]) -> list[str]:
    """Returns the suites that changed files may affect when they are no source of theirs, or are gone.

    Where we cannot tell which tests a file reaches, all those around it do. Prose, and the `foreign` files that
    another adapter runs, reach only the tests of code that names them.
    """
    head, found = versions.head, list[str]()
    for name in names:
        if not head.is_source(name):
            found += head.reaching([name, *head.users(name)])
            found += [] if name in foreign or is_prose_or_metadata(name) else head.around(name)
        elif not versions.change.head.exists(head.root / name) and (base := await versions.base()):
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

    frameworks: Frameworks
    change: Change
    finding: Finding
    patch: Patch
    source: str

    async def run(self) -> dict[str, Check]:
        """Stops at the first check that fails."""
        steps = {"witness": self._witness, "tests": self._tests, "behaviour": self._behaviour}
        checks, snapshots = dict.fromkeys(steps, _NOT_RUN), self.patch.originals
        try:
            concerned = await self.frameworks.concerned(self.change, snapshots, [s.path for s in snapshots])
            heads = [await self._open(framework) for framework in concerned]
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
        code = ProofCode.of(finding, finding.proof, self.frameworks.root)
        framework = code.framework(self.frameworks, finding)
        if framework and code.source and finding.grounding == "reproduced":
            old = await self._open(framework)
            worst = (await code.run(self._fixed(old), old.name_of(finding.path))).worst
            what = worst.sentence(code.subject) if worst else "it no longer runs"
            return _PASSED if worst and worst.status == "passed" else Check("failed", f"{_STILL}: {what}")
        owners = [old for old in heads if finding.failing and old.has_suite(finding.failing[0][0])]
        for old in owners:
            # The tests are those from before the edit, so rewriting one proves nothing.
            new = self._fixed(old, with_tests=False)
            bad = await _bad(new, finding.failing, lambda report: report.status == "passed")
            for (suite, name), now in bad.items():
                what = (
                    await self._told(new, now) if now and now.failing else f"{name or suite} no longer runs"
                )
                return Check("failed", f"{_STILL}: {what}")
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
        """A model's fix can put what it reads into a message, so the one for the model is from a run as its own."""
        if self.source != "model":
            return describe(new, failure)
        results = await new.run(RunRequest((failure.suite,), author="prover"))
        again = results[failure.suite].of(failure.name)
        if again and (again.status, again.error) == (failure.status, failure.error):
            return describe(new, again)
        return (
            f"{failure.label} fails, and its message is withheld, since it rests on what a model may not see"
        )

    async def _behaviour(self, heads: list[Testbed]) -> Check:
        native = self.frameworks.native(self.finding.snapshot)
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

    async def _open(self, framework: Framework) -> Testbed:
        return (await framework.open(self.change, self.patch.originals, may_run=True)).head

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
        bad = {t: r for t, r in now.items() if not (is_good(r) if r else results[t[0]].passes(t[1]))}
    return bad
