"""The one scorer: what counts as detected, localized, rightly fixed and a false alarm."""

import ast
import shutil
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, Literal

from reflect_lsp.evaluation.arms import RUN, Arm, answer, open_project
from reflect_lsp.evaluation.cases import Case
from reflect_lsp.execution.results import RunError, RunRequest

Verdict = Literal["none", "right", "wrong", "unjudged"]


@dataclass(frozen=True)
class Score:
    """One arm on one case."""

    case: str
    detected: bool
    """A finding that is major or above on the buggy program."""
    reproduced: bool
    localized: bool
    """The first of them starts on a line that the true fix changes."""
    false_alarm: bool
    """A finding that is major or above on the fixed program."""
    fix: Verdict
    tokens: int
    failures: tuple[str, ...]


def changed_lines(buggy: str, fixed: str) -> set[int]:
    """The buggy program's lines that the fix alters or removes. A fix that only inserts changes none."""
    old, new = ([line.rstrip() for line in text.split("\n")] for text in (buggy, fixed))
    changes = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return {line + 1 for tag, start, end, _, _ in changes if tag != "equal" for line in range(start, end)}


async def score(arm: Arm, case: Case, settings: Mapping[str, Any]) -> Score:
    buggy = await answer(arm, case.buggy, case.examples, settings, fix=True)
    fixed = await answer(arm, case.fixed, case.examples, settings, fix=False)
    failures = [*buggy.failures, *fixed.failures]
    verdict: Verdict = "unjudged"
    try:
        verdict = await judge(case, buggy.fixed, settings)
    except RunError as error:
        failures.append(f"its fix could not be judged: {error}")
    first = buggy.findings[0] if buggy.findings else None
    return Score(
        case.name,
        detected=first is not None,
        reproduced=first is not None and first.grounding == "reproduced",
        localized=first is not None and first.line in changed_lines(case.buggy, case.fixed),
        false_alarm=bool(fixed.findings),
        fix=verdict,
        tokens=buggy.tokens + fixed.tokens,
        failures=tuple(dict.fromkeys(failures)),
    )


async def judge(case: Case, text: str | None, settings: Mapping[str, Any]) -> Verdict:
    """Right when it is the true fix, or passes the hidden tests. Raises RunError."""
    if text is None or text == case.buggy:
        return "none"
    tree = _tree(text)
    if tree is None or tree == _tree(case.fixed):
        return "wrong" if tree is None else "right"
    if not case.hidden or not settings.get("run"):
        return "unjudged"
    if await _passes(text, case.hidden, settings):
        return "right"
    if not await _passes(case.fixed, case.hidden, settings):
        raise RunError("the fixed program does not pass its own hidden tests")
    return "wrong"


async def _passes(program: str, tests: str, settings: Mapping[str, Any]) -> bool:
    project, snapshot = open_project(program, tests, settings, RUN)
    try:
        async with project:
            context = await project.context()
            assert context.runner is not None
            (framework,) = await context.runner.frameworks.concerned(await context.change(), [snapshot], [])
            head = (await framework.open_for(await context.change(), snapshot)).head
            results = await head.run(RunRequest(tuple(head.test_files)))
    finally:
        shutil.rmtree(project.root, ignore_errors=True)
    reports = (report for result in results.values() for report in result.reports)
    return {report.status for report in reports} - {"skipped"} == {"passed"}


def _tree(source: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.dump(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError):
        return None


def totals(scores: Sequence[Score]) -> dict[str, int]:
    return {
        "cases": len(scores),
        "detected": sum(each.detected for each in scores),
        "reproduced": sum(each.reproduced for each in scores),
        "localized": sum(each.localized for each in scores),
        "false_alarms": sum(each.false_alarm for each in scores),
        "right_fixes": sum(each.fix == "right" for each in scores),
        "wrong_fixes": sum(each.fix == "wrong" for each in scores),
        "unjudged_fixes": sum(each.fix == "unjudged" for each in scores),
        "tokens": sum(each.tokens for each in scores),
        "incomplete": sum(bool(each.failures) for each in scores),
    }
