"""Runs a fix for the checks `witness`, `tests` and `behaviour`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from reflect_lsp.execution.critic import describe
from reflect_lsp.execution.frameworks import Framework, Frameworks
from reflect_lsp.execution.proving import ProofCode
from reflect_lsp.execution.reruns import rerun
from reflect_lsp.execution.results import RunError, TestId, TestReport
from reflect_lsp.execution.testbed import RunScope, Testbed
from reflect_lsp.findings import Finding
from reflect_lsp.jobs import Check, Job, Target
from reflect_lsp.repo.change import Change
from reflect_lsp.text.patch import Patch

_PASSED, _NOT_RUN = Check("passed"), Check("not-run")
_STILL = "The failing example still fails"


@dataclass(frozen=True)
class FixChecks:
    frameworks: Frameworks
    change: Change
    finding: Finding
    patch: Patch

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
                what = describe(new, now) if now and now.failing else f"{name or suite} no longer runs"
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
                    return Check("failed", f"It breaks a test that passed: {describe(new, now)}")
            if any(r.status == "passed" or r.id in self.finding.failing for r in before.values()):
                verdict = _PASSED
        return verdict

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
