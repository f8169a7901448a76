"""Measures on programs: each arm runs the real pipeline on the buggy and on the fixed version."""

import ast
import shutil
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import asdict, replace
from difflib import SequenceMatcher
from functools import partial
from typing import Any, Literal

from reflect_lsp.app.languages import DEFAULT
from reflect_lsp.app.project import Project
from reflect_lsp.critique.context import Context
from reflect_lsp.critique.driver import MODEL, Review
from reflect_lsp.evaluation.campaign import MODULE, BuggyProgram, Campaign, Score, aligned
from reflect_lsp.execution.results import RunError, RunRequest
from reflect_lsp.findings import GROUNDINGS, SEVERITIES, Candidate, Report, UsageError
from reflect_lsp.fix.fixer import Fixer, bounds_of
from reflect_lsp.fix.model_reviser import revisions
from reflect_lsp.fix.refine import Refine
from reflect_lsp.jobs import Job, Target, Task
from reflect_lsp.languages.python.runner.suites import parsed
from reflect_lsp.model.budget import Budget
from reflect_lsp.model.errors import ModelError
from reflect_lsp.settings.places import cache_folder
from reflect_lsp.store.database import digest
from reflect_lsp.text import Snapshot

_ARMS = {
    "tools": "tools only",
    "run": "tools + run",
    "model": "model alone",
    "full": "model + evidence + loop",
}
_WITH_RUNS, _WITH_MODEL = ("run", "full"), ("model", "full")
_ROWS = {
    "detected": ("Bugs detected", "cases"),
    "reproduced": ("  by a run", "cases"),
    "localized": ("  on a line that the fix changes", "detected"),
    "false_alarms": ("False alarms on fixed programs", "cases"),
    "right_fixes": ("Right fixes", "cases"),
    "wrong_fixes": ("Wrong fixes", "offered"),
    "unjudged_fixes": ("Fixes that could not be judged", "offered"),
    "tokens": ("Tokens", ""),
    "incomplete": ("Incomplete cases", "cases"),
}
"""It gives the label of each total, and the total that it is a share of."""


class ProgramCampaign(Campaign[BuggyProgram]):
    def __init__(self, cases: list[BuggyProgram], arms: Sequence[str], flags: Mapping[str, Any]) -> None:
        """With no `arms`, it measures all that the settings allow. Raises UsageError."""
        super().__init__(cases, flags)
        needs = {} if flags["run"] else {"run": "--run"}
        if not self._settings.model:
            needs |= dict.fromkeys(_WITH_MODEL, "a model: set REFLECT_MODEL or give --model")
        if arm := next((arm for arm in arms if arm in needs), None):
            raise UsageError(f"--arm {arm} needs {needs[arm]}")
        self._scores = {arm: [] for arm in _ARMS if arm in (arms or _ARMS.keys() - needs)}
        for arm in self._scores:
            unused = {} if arm in _WITH_MODEL else {"model": None, "base_url": None}
            self._inputs[arm] = asdict(self._settings) | unused

    async def _score(self, case: BuggyProgram, arm: str) -> Score:
        async with self._opened(case.buggy, case.examples, arm) as (context, snapshot):
            buggy = await _reviewed(context, snapshot, arm, budget := context.budget())
            revising, text = await _revised(context, buggy, arm, budget)
        async with self._opened(case.fixed, case.examples, arm) as (context, snapshot):
            fixed = await _reviewed(context, snapshot, arm, other_budget := context.budget())
        failures = [failure.message for failure in (*buggy.failures, *revising.failures, *fixed.failures)]
        try:
            verdict = await self._judged(case, text)
        except RunError as error:
            verdict = "unjudged"
            failures.append(f"its fix could not be judged: {error}")
        first = buggy.findings[0] if buggy.findings else None
        return {
            "case": case.id,
            "detected": first is not None,
            "reproduced": first is not None and first.grounding == "reproduced",
            "localized": first is not None and first.line in changed_lines(case.buggy, case.fixed),
            "false_alarm": bool(fixed.findings),
            "fix": verdict,
            "tokens": (budget.usage + other_budget.usage + revising.usage).tokens,
            "failures": list(dict.fromkeys(failures)),
        }

    @asynccontextmanager
    async def _opened(self, program: str, tests: str, arm: str) -> AsyncIterator[tuple[Context, Snapshot]]:
        """Opens a project of one program and its tests, in a folder whose name is constant and gives nothing away."""
        root = (cache_folder() / "eval" / digest(program, tests)).resolve()
        flags, config = self._flags, "[tool.reflect]\n"
        if not flags["python"]:
            # Whatever environment is active, and whatever plugins it has, the figures are the same.
            flags = {**flags, "python": sys.executable}
            config += '[tool.pytest.ini_options]\naddopts = "--disable-plugin-autoload"\n'
        files = {"pyproject.toml": config, f"{MODULE}.py": program, "test_examples.py": tests}
        try:
            root.mkdir(parents=True, exist_ok=True)
            for name in filter(files.get, files):
                (root / name).write_bytes(files[name].encode(errors="replace"))
        except OSError as error:
            raise UsageError(f"the cases cannot be laid out in {cache_folder()}: {error.strerror}") from None
        model = self._settings.model if arm in _WITH_MODEL else None
        restrict = partial(replace, model=model, run=bool(flags["run"]) and arm in _WITH_RUNS)
        try:
            async with Project(root, flags, restrict=restrict) as project:
                # One arm must not find its answers paid for by another.
                project.cache.keep_in_memory("")
                snapshot = Snapshot.from_text(program, DEFAULT.grammar, root / f"{MODULE}.py")
                yield await project.context(), snapshot
        finally:
            shutil.rmtree(root, ignore_errors=True)

    async def _judged(self, case: BuggyProgram, text: str) -> Literal["none", "right", "wrong", "unjudged"]:
        """A fix is right when it is the true one, or passes the hidden tests. Raises RunError."""
        if text in ("", case.buggy):
            return "none"
        tree, true_tree = (list(map(ast.dump, parsed(source))) for source in (text, case.fixed))
        if not tree or tree == true_tree:
            return "right" if tree else "wrong"
        if not case.hidden or not self._flags["run"]:
            return "unjudged"
        if await self._passes(text, case.hidden):
            return "right"
        if not await self._passes(case.fixed, case.hidden):
            raise RunError("the fixed program does not pass its own hidden tests")
        return "wrong"

    async def _passes(self, program: str, tests: str) -> bool:
        async with self._opened(program, tests, "run") as (context, snapshot):
            assert context.runner is not None
            (adapter,) = await context.runner.concerned(await context.change(), [snapshot], [])
            head = await context.runner.open_for(await context.change(), snapshot, adapter=adapter)
            results = await head.run(RunRequest(tuple(head.test_files)))
        reports = (report for result in results.values() for report in result.reports)
        return {report.status for report in reports} - {"skipped"} == {"passed"}

    def json(self) -> dict[str, Any]:
        model = self._settings.model if any(arm in _WITH_MODEL for arm in self._scores) else None
        arms = {
            arm: {"title": _ARMS[arm], "totals": _totals(scores), "scores": scores}
            for arm, scores in self._scores.items()
        }
        return super().json() | {"model": model, "arms": arms}

    def lines(self) -> list[str]:
        def cell(totals: Mapping[str, int], name: str, among: str) -> str:
            offered = totals["right_fixes"] + totals["wrong_fixes"] + totals["unjudged_fixes"]
            whole = {**totals, "offered": offered}.get(among)
            return f"{totals[name]}/{whole} ({totals[name] / whole:.0%})" if whole else f"{totals[name]:,}"

        columns = list(map(_totals, self._scores.values()))
        rows = [["", *(_ARMS[arm] for arm in self._scores)]]
        for name, (label, among) in _ROWS.items():
            if name not in ("unjudged_fixes", "incomplete") or any(totals[name] for totals in columns):
                rows.append([label, *(cell(totals, name, among) for totals in columns)])
        return [*aligned(rows), "", " ".join(self._notes())]


async def _reviewed(context: Context, snapshot: Snapshot, arm: str, budget: Budget) -> Report:
    """Keeps the findings that are major or above, with the one that a person would read first at the front."""
    if arm == "model":
        # No tool's findings go into the prompt, and no claim is checked.
        claims = await MODEL.report(context, Job((Target(snapshot),), budget))
        report = Report.merged([context.problems(), claims])
    else:
        report = await Review(context, Job((Target(snapshot),), budget, show_all=True)).run()
    grave = [finding for finding in report.findings if finding.at_least("major")]
    grave.sort(key=lambda f: (GROUNDINGS.index(f.grounding), SEVERITIES.index(f.severity), -f.confidence))
    return replace(report, findings=tuple(grave))


async def _revised(context: Context, review: Report, arm: str, budget: Budget) -> tuple[Report, str]:
    """Gives what failed or was spent beyond the budget, and the arm's fixed program, which is empty if it has none."""
    if not (found := review.findings):
        return Report(), ""
    if arm == "model":
        task = Task(found[0], bounds_of(found[0]), budget)
        try:
            async with aclosing(revisions(context, task)) as proposals:
                first = await anext(proposals, None)
        except ModelError as error:
            return Report(failures=(error.failure(None, "reviser"),)), ""
        patch = first.patch if isinstance(first, Candidate) else None
        return Report(), patch.results[0].text if patch and not patch.collides else ""
    if context.model:
        refined = await Refine(context, found[0].snapshot).run()
        return Report(failures=refined.failures, usage=refined.usage), refined.text
    report = await Fixer(context).suggest(Report(found), budget)
    return report, next((f.fix.patch.results[0].text for f in report.findings if f.fix), "")


def changed_lines(buggy: str, fixed: str) -> set[int]:
    """Returns the buggy program's lines that the fix alters or removes. A fix that only inserts changes none."""
    old, new = ([line.rstrip() for line in text.split("\n")] for text in (buggy, fixed))
    changes = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return {line + 1 for tag, start, end, _, _ in changes if tag != "equal" for line in range(start, end)}


def _totals(scores: Sequence[Score]) -> dict[str, int]:
    fixes = [score["fix"] for score in scores]
    return {
        "cases": len(scores),
        **{key: sum(score[key] for score in scores) for key in ("detected", "reproduced", "localized")},
        "false_alarms": sum(score["false_alarm"] for score in scores),
        **{f"{verdict}_fixes": fixes.count(verdict) for verdict in ("right", "wrong", "unjudged")},
        "tokens": sum(score["tokens"] for score in scores),
        "incomplete": sum(bool(score["failures"]) for score in scores),
    }
