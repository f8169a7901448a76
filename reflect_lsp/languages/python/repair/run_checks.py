"""The checks that run a candidate, freshly imported: `witness`, `tests` and `behaviour`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from reflect_lsp.findings import Finding
from reflect_lsp.jobs import Check
from reflect_lsp.languages import run_rules
from reflect_lsp.languages.python.repair.search import FROM_EXAMPLES, failing_for
from reflect_lsp.languages.python.runner.behaviour import COMPARE, calls_for, described, differences
from reflect_lsp.languages.python.runner.crashes import CALL, INPUTS, fault_of, signature_for
from reflect_lsp.languages.python.runner.diagnosis import narrowest, symptoms_of
from reflect_lsp.languages.python.runner.experiments import required
from reflect_lsp.languages.python.runner.hiding import for_a_model
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunnerError, RunOptions
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.runner.witnesses import witness_of
from reflect_lsp.languages.python.runner.wording import explained, sentence
from reflect_lsp.languages.running.sentences import clipped
from reflect_lsp.text.patch import FileEdits, Patch
from reflect_lsp.text.units import Unit

_NAMES = ("witness", "tests", "behaviour")
_NOT_RUN = Check("not-run")
_MUST_KEEP_BEHAVIOUR = ("style", "performance")


async def run_checks(old: ModuleRunner, finding: Finding, patch: Patch) -> Mapping[str, Check]:
    """Raises RunnerError."""
    own, *others = patch.files
    checks = dict.fromkeys(_NAMES, _NOT_RUN)
    results, covering = await _results(old, own, finding.snapshot.unit_at(finding.span.start))
    root = old.context.sources.root
    for file in others:
        if file.before.path and file.before.path.is_relative_to(root):
            async with ModuleRunner(old.context, file.before.path.relative_to(root).as_posix()) as other:
                theirs = (await _results(other, file))[1]
            covering += (r for r in theirs if r.example.kind == "test" and r not in covering)
    hide = old.context.sources.masker([old.path, *(result.source for result in covering)]).hide
    async with old.edited(own.after, [file.after for file in others]) as new:
        comparison = _Comparison(finding, old, new, results, covering)
        await comparison.load()
        for name, check in zip(
            _NAMES, (comparison.witness, comparison.tests, comparison.behaviour), strict=True
        ):
            verdict = await check()
            checks[name] = Check(verdict.status, hide(verdict.detail))
            if verdict.status == "failed":
                break
    return {**checks, "resolved": checks["witness"]} if finding.method == "run" else checks


def unrunnable(finding: Finding, error: RunnerError) -> Mapping[str, Check]:
    """A fix for what a run found is not offered unless a run bears it out."""
    checks = dict.fromkeys(_NAMES, _NOT_RUN)
    failure = Check("failed", f"It could not be run: {error}")
    return {**checks, "witness": failure, "resolved": failure} if finding.method == "run" else checks


async def _results(
    runner: ModuleRunner, file: FileEdits, *flagged: Unit
) -> tuple[list[TestResult], list[TestResult]]:
    """All of a file's results, and those that its edits may change."""
    units = {*flagged, *(file.before.unit_at(edit.span.start) for edit in file.edits)}
    results = await runner.results(unit.symbol for unit in units)
    places = {(runner.path, unit.symbol) for unit in units}
    # Any example may depend on the statements of a module or a class.
    everything = any(unit.kind != "function" for unit in units)
    return results, [result for result in results if everything or result.reach & places]


class _Comparison:
    def __init__(
        self,
        finding: Finding,
        old: ModuleRunner,
        new: ModuleRunner,
        results: Sequence[TestResult],
        covering: Sequence[TestResult],
    ) -> None:
        self._finding, self._old, self._new = finding, old, new
        self._results, self._covering = results, covering
        self._unit = finding.snapshot.unit_at(finding.span.start)
        self._seconds = old.context.launch.settings.run_timeout

    async def load(self) -> None:
        if tests := {result.source for result in self._covering if result.example.kind == "test"}:
            await self._new.load(tests)

    async def witness(self) -> Check:
        finding = self._finding
        if finding.method == "run" and finding.rule == run_rules.IMPORT_CRASH:
            module = (await self._new.load()).module
            return self._verdict([("importing it", module)], "The module still cannot be imported")
        if finding.method == "run" and finding.rule not in FROM_EXAMPLES:
            return await self._crash_is_gone()
        if finding.grounding == "reproduced" and (witness := witness_of(finding)):
            # The reviser is told what it shows, so it sees no more than when the critic wrote it.
            async with ModuleRunner(await for_a_model(self._new.context), self._new.path) as runner:
                (outcome,) = await runner.run([witness], RunOptions())
            return self._verdict([("the witness", outcome)], "The failing example still fails")
        failing = failing_for(self._old, finding, self._results) if finding.method == "run" else []
        if failing:
            symptoms = symptoms_of(self._old, narrowest(self._old, failing), self._results)
            failing = required(self._old, symptoms, self._unit.symbol)
        # The examples are those from before the edit, so rewriting a docstring proves nothing.
        outcomes = await self._new.run([result.example for result in failing], RunOptions(failures=1))
        return self._verdict(list(map(self._told, failing, outcomes)), "The failing example still fails")

    async def tests(self) -> Check:
        passed = [result for result in self._covering if result.outcome.status == "passed"]
        # A test with parameters may have failed for some and passed for others.
        partly = [result for result in self._covering if result.outcome.status == "failed"]
        if not passed and not partly:
            return _NOT_RUN
        outcomes = await self._new.run([result.example for result in passed], RunOptions(failures=1))
        for result, outcome in zip(passed, outcomes, strict=False):
            if outcome.status != "passed":
                (before,) = await self._old.run([result.example], RunOptions())
                if before.status == "passed":
                    return self._verdict([self._told(result, outcome)], "It breaks an example that passed")
        rest = [*passed[len(outcomes) :], *partly]
        outcomes = await self._new.run([result.example for result in rest], RunOptions(hangs=1))
        for result, outcome in zip(rest, outcomes, strict=False):
            if outcome.failures > result.outcome.failures or outcome.status == "broken":
                return self._verdict([self._told(result, outcome)], "It breaks an example that passed")
        return Check("passed") if passed or any(o.status == "passed" for o in outcomes) else _NOT_RUN

    async def behaviour(self) -> Check:
        signature = signature_for(self._old, self._unit, self._results)
        if signature is None or (await self._old.load()).module.status != "passed":
            return _NOT_RUN
        if (module := (await self._new.load()).module).status != "passed":
            return self._verdict([("importing it", module)], "The module can no longer be imported")
        calls = await calls_for(signature)
        before, again, after = [
            await runner.run(calls, COMPARE) for runner in (self._old, self._old, self._new)
        ]
        # A function that reads the clock or draws lots differs even from itself.
        if differences(before, again) or not any(o.status == "passed" for o in (*before, *after)):
            return _NOT_RUN
        is_faster = self._finding.category == "performance"
        apart = [i for i in differences(before, after) if not (is_faster and before[i].status == "hung")]
        if not apart:
            return Check("passed")
        index = min(
            apart,
            key=lambda i: (after[i].status == "passed", before[i].status != "passed", len(calls[i].text)),
        )
        was, now = (clipped(described(outcomes[index]), 70) for outcomes in (before, after))
        change = f"now {now} (before: {was})" if was != now else "now leaves its arguments in another state"
        count = f"{len(apart)} of {min(len(before), len(after))} generated inputs"
        call = clipped(f"{signature.symbol}({calls[index].text})", 80)
        detail = f"Behaviour changes on {count}: {call} {change}"
        return Check("failed" if self._finding.category in _MUST_KEEP_BEHAVIOUR else "passed", detail)

    async def _crash_is_gone(self) -> Check:
        """The call that showed the fault no longer does, and the function has not just become a `raise`."""
        signature, call = signature_for(self._old, self._unit, self._results), self._finding.witness or ""
        if signature is None or not call:
            return _NOT_RUN
        shown = Example("call", signature.symbol, call.removeprefix(f"{signature.symbol}(").removesuffix(")"))
        calls = [shown, *await calls_for(signature, INPUTS)]
        (before,), after = await self._old.run([shown], CALL), await self._new.run(calls, CALL)
        kind = fault_of(signature, before)
        for index, outcome in enumerate(after):
            now = fault_of(signature, outcome)
            is_strict = index == 0 or self._finding.rule != run_rules.ALWAYS_CRASHES
            if now and is_strict and (index == 0 or now == kind):
                return Check("failed", f"It still fails: {sentence(outcome, CALL.seconds or 0)}")
        if not any(outcome.status == "passed" for outcome in after):
            return Check("failed", "The function now returns on no input at all")
        return Check("passed")

    def _told(self, result: TestResult, outcome: Outcome) -> tuple[str, Outcome]:
        return result.label, explained(self._new.context.sources, replace(result, outcome=outcome))

    def _verdict(self, outcomes: Sequence[tuple[str, Outcome]], lesson: str) -> Check:
        for label, outcome in outcomes:
            if outcome.status != "passed":
                shown = outcome if outcome.call else replace(outcome, call=label)
                where = "" if shown.call == label else f", in {label}"
                return Check("failed", f"{lesson}: {sentence(shown, self._seconds)}{where}")
        return Check("passed") if outcomes else _NOT_RUN
