"""The checks that run a candidate: `witness`, `tests` and `behaviour`."""

from collections.abc import Callable, Sequence
from itertools import groupby

from reflect_lsp.execution.critic import told
from reflect_lsp.execution.frameworks import Framework, Frameworks
from reflect_lsp.execution.proving import Exhibit
from reflect_lsp.execution.results import RunError, RunRequest, TestReport
from reflect_lsp.execution.testbed import RunScope, Testbed, Tested
from reflect_lsp.findings import Finding
from reflect_lsp.jobs import Check, Job, Target
from reflect_lsp.repo.change import Change
from reflect_lsp.text.patch import Patch

_NOT_RUN = Check("not-run")
_STILL = "The failing example still fails"


async def run_checks(
    frameworks: Frameworks, change: Change, finding: Finding, patch: Patch
) -> dict[str, Check]:
    """Those after the first that fails are not run."""
    snapshots = patch.originals
    checks = dict.fromkeys(("witness", "tests", "behaviour"), _NOT_RUN)

    async def head_of(framework: Framework) -> Testbed:
        return (await framework.open(change, snapshots, may_run=True)).head

    async def witness() -> Check:
        exhibit = Exhibit.of(finding, finding.proof, frameworks.root)
        framework = exhibit.framework(frameworks, finding)
        if not (framework and exhibit.source and finding.grounding == "reproduced"):
            return _worst([await own.now_pass() for own in suites if own.is_its_own])
        head = await head_of(framework)
        worst = (await exhibit.run(_fixed(head, patch), head.name_of(finding.path))).worst
        if worst and worst.status == "passed":
            return Check("passed")
        return Check(
            "failed", f"{_STILL}: {worst.sentence(exhibit.subject) if worst else 'it no longer runs'}"
        )

    async def tests() -> Check:
        return _worst([await own.still_pass() for own in suites])

    async def behaviour() -> Check:
        head = await head_of(native) if (native := frameworks.native(finding.snapshot)) else None
        is_runnable = head and head.name_of(finding.path)
        return await head.behaviour(finding, _fixed(head, patch)) if head and is_runnable else _NOT_RUN

    try:
        concerned = await frameworks.concerned(change, snapshots, [s.path for s in snapshots])
        suites = [_TestChecks(await head_of(each), finding, patch) for each in concerned]
        for name, check in zip(list(checks), (witness, tests, behaviour), strict=True):
            checks[name] = await check()
            if checks[name].status == "failed":
                break
    except RunError as error:
        # A fix for what a run found is not offered unless a run bears it out.
        if finding.grounding == "reproduced":
            checks["witness"] = Check("failed", f"It could not be run: {error}")
    return {**checks, "resolved": checks["witness"]} if finding.method == "run" else checks


def _worst(checks: Sequence[Check]) -> Check:
    return min(
        checks, key=lambda check: ("failed", "passed", "not-run").index(check.status), default=_NOT_RUN
    )


def _fixed(old: Testbed, patch: Patch, with_tests: bool = True) -> Testbed:
    names = {old.name_of(file.before.path): file.after.data for file in patch.files}
    return old.edited({n: data for n, data in names.items() if n and (with_tests or not old.is_test(n))})


class _TestChecks:
    """The project's own tests, before and after an edit, for one adapter. Its methods raise RunError."""

    def __init__(self, old: Testbed, finding: Finding, patch: Patch) -> None:
        self._old, self._finding, self._patch = old, finding, patch
        self._targets: dict[str, Target] = {}
        for file in patch.files:
            units = {file.before.unit_at(edit.span.start) for edit in file.edits}
            units |= {file.before.unit_at(finding.span.start)} if file is patch.files[0] else set()
            if name := old.name_of(file.before.path):
                self._targets[name] = Target(file.before, only=frozenset(units))
        self._tested: Tested | None = None

    @property
    def is_its_own(self) -> bool:
        """True when the finding tells of this adapter's tests."""
        return any(self._old.has_suite(suite) for suite, _ in self._finding.failing[:1])

    async def now_pass(self) -> Check:
        """The tests are those from before the edit, so rewriting one proves nothing."""
        old, wanted = self._old, self._finding.failing
        new = _fixed(old, self._patch, with_tests=False)
        for (suite, name), now in (
            await _settled(new, wanted, lambda report: report.status == "passed")
        ).items():
            what = told(new, now) if now and now.failing else f"{name or suite} no longer runs"
            return Check("failed", f"{_STILL}: {what}")
        return Check("passed")

    async def still_pass(self) -> Check:
        before = await self._before()
        # A test with parameters may have failed for some and passed for others.
        ran = {
            r.id: r for r in before.reports if r.name and r.status in ("passed", "failed") and self._covers(r)
        }
        new = _fixed(self._old, self._patch)

        def is_no_worse(now: TestReport) -> bool:
            was = ran.get(now.id)
            return now.status in ("passed", "skipped") or bool(was and was.failing and now.cases <= was.cases)

        worse = await _settled(new, list(ran), is_no_worse)
        broken = {each: now for each, now in worse.items() if now}
        # One that fails without the edit too is flaky.
        flaky = await _settled(self._old, list(broken), is_no_worse, attempt=2)
        for each, now in broken.items():
            if each not in flaky:
                return Check("failed", f"It breaks a test that passed: {told(new, now)}")
        has_passed = any(r.status == "passed" or r.id in self._finding.failing for r in ran.values())
        return Check("passed") if has_passed else _NOT_RUN

    async def _before(self) -> Tested:
        old = self._old
        if self._tested is None:
            # No test imports a new file yet, although any may use it, as all do a migration.
            sources = {n: one for n, one in self._targets.items() if old.is_source(n) and one.snapshot.data}
            suites = [suite for name in self._targets.keys() - sources.keys() for suite in old.around(name)]
            self._tested = await old.select(
                RunScope(sources, Job(tuple(sources.values())), sorted(set(suites)))
            )
        return self._tested

    def _covers(self, report: TestReport) -> bool:
        """Any test may depend on the statements of a module or a class."""
        places = ((name, unit) for name, target in self._targets.items() for unit in target.units)
        ran = report.executed
        return ran is None or any(u.kind != "function" or (n, u.symbol) in ran.functions for n, u in places)


async def _settled(
    version: Testbed,
    tests: Sequence[tuple[str, str]],
    is_good: Callable[[TestReport], bool],
    attempt: int = 1,
) -> dict[tuple[str, str], TestReport | None]:
    """Those of some tests that do not end well, by themselves or after the others of their suites. None is absent."""
    bad: dict[tuple[str, str], TestReport | None] = dict.fromkeys(tests)
    names = {
        suite: tuple(name for _, name in some) for suite, some in groupby(sorted(tests), lambda test: test[0])
    }
    for only in ({suite: some for suite, some in names.items() if all(some)}, {}):
        suites = tuple(dict.fromkeys(suite for suite, _ in bad))
        results = await version.run(RunRequest(suites, {s: only[s] for s in suites if s in only}, attempt))
        now = {(suite, name): results[suite].of(name) or results[suite].of("") for suite, name in bad}
        bad = {t: r for t, r in now.items() if not (is_good(r) if r else results[t[0]].passes(t[1]))}
    return bad
