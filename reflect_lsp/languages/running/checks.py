"""The checks that run a candidate: `witness` and `tests`."""

from collections.abc import Mapping

from reflect_lsp.findings import Finding
from reflect_lsp.jobs import Check
from reflect_lsp.languages.running.critic import is_about, told
from reflect_lsp.languages.running.results import Outcome, RunError
from reflect_lsp.languages.running.verdicts import witness_text
from reflect_lsp.languages.running.version import Tested, Version
from reflect_lsp.languages.running.witnesses import run_script
from reflect_lsp.text.patch import Patch

_NOT_RUN = Check("not-run")
_STILL = "The failing example still fails"


async def run_checks(old: Version, finding: Finding, patch: Patch) -> Mapping[str, Check]:
    """Raises RunError."""
    return _named(finding, *await _checks(old, finding, patch))


def unrunnable(finding: Finding, error: RunError) -> Mapping[str, Check]:
    """A fix for what a run found is not offered unless a run bears it out."""
    is_needed = finding.grounding == "reproduced"
    return _named(
        finding, Check("failed", f"It could not be run: {error}") if is_needed else _NOT_RUN, _NOT_RUN
    )


def _named(finding: Finding, witness: Check, tests: Check) -> Mapping[str, Check]:
    checks = {"witness": witness, "tests": tests, "behaviour": _NOT_RUN}
    return {**checks, "resolved": witness} if finding.method == "run" else checks


async def _checks(old: Version, finding: Finding, patch: Patch) -> tuple[Check, Check]:
    names = {old.sources.name_of(file.before.path): file.after for file in patch.files}
    new, witness = old.edited(list(names.values())), _NOT_RUN
    if finding.grounding == "reproduced" and (source := witness_text(finding)):
        (outcome,) = (await run_script(new, old.sources.name_of(finding.path), source)).outcomes
        if outcome.status != "passed":
            return Check("failed", f"{_STILL}: {outcome.sentence('the witness')}"), _NOT_RUN
        witness = Check("passed")
    suites = old.layout.reaching(filter(None, names))
    before = await old.test(suites)
    if finding.method == "run":
        # The tests are those from before the edit, so rewriting one proves nothing.
        product = old.edited([after for name, after in names.items() if not old.layout.is_test(name)])
        witness = await _now_pass(product, [o for o in before.outcomes if o.failing and is_about(finding, o)])
        if witness.status == "failed":
            return witness, _NOT_RUN
    return witness, await _still_pass(new, before)


async def _now_pass(new: Version, failures: list[Outcome]) -> Check:
    if not failures:
        return Check(
            "failed", "The test that failed does not reach the edited code, or passes without the edit"
        )
    after = await new.test([failure.suite for failure in failures])
    for failure in failures:
        result = after.results[failure.suite]
        if not result.passes(failure.name):
            now = result.of(failure.name) or result.of("") or failure
            return Check("failed", f"{_STILL}: {told(now, new.layout.is_test)}")
    return Check("passed")


async def _still_pass(new: Version, before: Tested) -> Check:
    passed = [outcome for outcome in before.outcomes if outcome.status == "passed"]
    after = await new.test(list(dict.fromkeys(outcome.suite for outcome in passed)))
    for was in passed:
        result = after.results[was.suite]
        now = result.of(was.name) or result.of("")
        if now and now.status not in ("passed", "skipped", "flaky"):
            return Check("failed", f"It breaks a test that passed: {told(now, new.layout.is_test)}")
    for suite, result in after.results.items():
        if (whole := result.of("")) and whole.failing and not before.results[suite].of(""):
            return Check("failed", f"It breaks a test that passed: {told(whole, new.layout.is_test)}")
    return Check("passed") if any(outcome.status == "passed" for outcome in after.outcomes) else _NOT_RUN
