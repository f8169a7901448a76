"""The configurations that are compared. Each runs the real pipeline on one program."""

import shutil
import sys
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from reflect_lsp.app.languages import DEFAULT
from reflect_lsp.app.project import Project
from reflect_lsp.critique.context import Context
from reflect_lsp.critique.driver import Review
from reflect_lsp.critique.opinions import MODEL as MODEL_CRITIC
from reflect_lsp.evaluation.cases import MODULE
from reflect_lsp.findings import GROUNDINGS, SEVERITIES, Candidate, Finding, Report
from reflect_lsp.fix.fixer import Fixer, bounds_of
from reflect_lsp.fix.refine import Refine
from reflect_lsp.jobs import Job, Target, Task
from reflect_lsp.model.errors import ModelError
from reflect_lsp.settings import Settings
from reflect_lsp.settings.places import cache_folder
from reflect_lsp.store.cache import digest
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import collide


@dataclass(frozen=True)
class Arm:
    name: str
    title: str
    runs_code: bool
    asks_model: bool


TOOLS = Arm("tools", "tools only", runs_code=False, asks_model=False)
RUN = Arm("run", "tools + run", runs_code=True, asks_model=False)
MODEL = Arm("model", "model alone", runs_code=False, asks_model=True)
FULL = Arm("full", "model + evidence + loop", runs_code=True, asks_model=True)
ARMS = (TOOLS, RUN, MODEL, FULL)


@dataclass(frozen=True)
class ArmResult:
    """What an arm says of one program."""

    findings: tuple[Finding, ...]
    """Those that are major or above, the one that a person would read first at the front."""
    fixed: str | None
    tokens: int
    failures: tuple[str, ...]


def open_project(program: str, tests: str, settings: Mapping[str, Any], arm: Arm) -> tuple[Project, Snapshot]:
    """A project of one program and its tests. Its folder's name gives nothing away, and is the same next time."""
    root = (cache_folder() / "eval" / digest(program, tests)).resolve()
    config = "[tool.reflect]\n"
    if not settings.get("python"):
        # Whatever environment is active, and whatever plugins it has, the figures are the same.
        settings = {**settings, "python": sys.executable}
        config += '[tool.pytest.ini_options]\naddopts = "--disable-plugin-autoload"\n'
    files = {"pyproject.toml": config, f"{MODULE}.py": program, "test_examples.py": tests}
    root.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        if text:
            (root / name).write_bytes(text.encode(errors="replace"))

    def restrict(chosen: Settings) -> Settings:
        model = chosen.model if arm.asks_model else None
        return replace(chosen, model=model, run=bool(settings.get("run")) and arm.runs_code)

    # What the user has dismissed or taught elsewhere must not tilt a measurement.
    project = Project(root, {**settings, "learn": False}, restrict=restrict)
    # Nor may one arm find its answers paid for by another.
    project.cache.keep_in_memory("")
    return project, Snapshot.from_text(program, DEFAULT.grammar, root / f"{MODULE}.py")


async def answer(arm: Arm, program: str, tests: str, settings: Mapping[str, Any], fix: bool) -> ArmResult:
    project, snapshot = open_project(program, tests, settings, arm)
    try:
        async with project:
            return await (_model_alone if arm is MODEL else _pipeline)(await project.context(), snapshot, fix)
    finally:
        shutil.rmtree(project.root, ignore_errors=True)


async def _pipeline(context: Context, snapshot: Snapshot, fix: bool) -> ArmResult:
    budget = context.budget()
    report = await Review(context, Job((Target(snapshot),), budget, show_all=True)).run()
    findings, fixed = _grave(report), None
    failures, tokens = list(report.failures), 0
    if fix and findings and context.model:
        refined = await Refine(context, snapshot).run()
        fixed, tokens = refined.text if refined.changed else None, refined.usage.tokens
        failures += refined.failures
    elif fix and findings:
        suggested = await Fixer(context).suggest(Report(findings), budget)
        fixed = next((f.fix.patch.files[0].after.text for f in suggested.findings if f.fix), None)
        failures += suggested.failures
    return ArmResult(
        findings, fixed, budget.usage.tokens + tokens, tuple(dict.fromkeys(f.message for f in failures))
    )


async def _model_alone(context: Context, snapshot: Snapshot, fix: bool) -> ArmResult:
    """No tool's findings go into the prompt, no claim is checked, and the first revision is taken as it is."""
    from reflect_lsp.fix.model_reviser import ModelReviser

    budget = context.budget()
    report = await MODEL_CRITIC.report(context, Job((Target(snapshot),), budget))
    findings, fixed = _grave(report), None
    failures = [failure.message for failure in (*context.problems().failures, *report.failures)]
    try:
        if fix and findings:
            task = Task(findings[0], bounds_of(findings[0]), budget)
            async with aclosing(ModelReviser(context).revise(task)) as proposals:
                first = await anext(proposals, None)
            if isinstance(first, Candidate) and not collide(first.edits):
                fixed = snapshot.edited(first.edits).text
    except ModelError as error:
        failures.append(str(error))
    return ArmResult(findings, fixed, budget.usage.tokens, tuple(failures))


def _grave(report: Report) -> tuple[Finding, ...]:
    def rank(finding: Finding) -> tuple[int, int, float]:
        return GROUNDINGS.index(finding.grounding), SEVERITIES.index(finding.severity), -finding.confidence

    return tuple(sorted((finding for finding in report.findings if finding.at_least("major")), key=rank))
