"""`reflect-lsp doctor`."""

import asyncio
import shutil
import sys
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any

import click

from reflect_lsp.app.languages import DEFAULT
from reflect_lsp.app.project import Project
from reflect_lsp.cli.doctor.execution import execution_lines
from reflect_lsp.cli.doctor.languages import language_lines
from reflect_lsp.cli.doctor.lines import Line
from reflect_lsp.cli.doctor.model import model_lines
from reflect_lsp.cli.options import CLEAN, INCOMPLETE, USAGE, setting_options
from reflect_lsp.cli.terminal import say
from reflect_lsp.critique.driver import analyse
from reflect_lsp.languages.python.environment import find_environment
from reflect_lsp.report.sentences import counted
from reflect_lsp.settings.loading import Flags
from reflect_lsp.settings.places import absolute, config_file, find_repository, find_root
from reflect_lsp.text.printing import inert
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.version import VERSION

_COLOURS = {"on": "green", "off": "yellow", "FAIL": "red"}
_FAULTY = "print(undefined_name)\n"


@click.command()
@click.argument("folder", default=".", type=click.Path(exists=True, file_okay=False))
@setting_options
def command(folder: str, **settings: Any) -> None:
    """Say what is on, what is missing, and how to get it.

    With a model set, this sends it one request, which holds none of your code.
    """
    sys.exit(asyncio.run(_examine(folder, Flags(settings))))


async def _examine(folder: str, settings: dict[str, Any]) -> int:
    failed = set()
    async with Project(find_root(absolute(folder)), settings) as project:
        say(f"reflect-lsp {VERSION} in {inert(str(project.root))}")
        async for state, name, detail in _lines(project):
            say(f"{click.style(f'{state:<5}', fg=_COLOURS[state])}{name:<12}{inert(detail)}")
            failed |= {name} if state == "FAIL" else set()
    return USAGE if "settings" in failed else INCOMPLETE if failed else CLEAN


async def _lines(project: Project) -> AsyncIterator[Line]:
    problems = project.problems
    for failure in problems.failures:
        yield "FAIL", "settings", ": ".join(filter(None, [str(failure.path or ""), failure.message]))
    for note in problems.notes:
        yield "off", "settings", note
    if not problems.failures:
        yield "on", "settings", f"yours go in {config_file()}, the project's in [tool.reflect]"
    report = await analyse(
        await project.context(),
        [Snapshot.from_text(_FAULTY, DEFAULT.grammar, project.root / "reflect_probe.py")],
        strict=True,
    )
    for tool in ("ruff", "ty"):
        error = next((failure.message for failure in report.failures if failure.critic == tool), None)
        rules = counted(len(project.rulebook.codes[tool]), "rule")
        yield ("FAIL", tool, error) if error else ("on", tool, f"{version(tool)}, {rules}")
    for note in report.notes:
        yield "off", "tools", note
    if environment := find_environment(project.root, project.settings.python):
        yield "on", "environment", str(environment)
    else:
        yield (
            "off",
            "environment",
            "no virtual environment found; activate one, or set `python`, to check uses of packages",
        )
    async for line in language_lines(project):
        yield line
    if not shutil.which("git"):
        yield "off", "git", "not installed, so all code counts as changed and every lead shows"
    elif top := find_repository(project.root):
        yield "on", "git", f"{top}; leads show in code that differs from HEAD"
    else:
        yield "off", "git", "not a repository, so all code counts as changed and every lead shows"
    async for line in model_lines(project):
        yield line
    async for line in execution_lines(project):
        yield line
    entries, _ = project.cache.size()
    cache = project.cache
    yield (
        ("on" if cache.is_kept else "off"),
        "cache",
        cache.problem or f"{cache.folder}, {counted(entries, 'result')}",
    )
    teams = [critic.name for critic in project.rulebook.critics if critic.path]
    yield (
        ("on", "critics", ", ".join(teams))
        if teams
        else ("off", "critics", "none of your own; try `reflect-lsp critics new NAME`")
    )
