"""`reflect-lsp doctor`."""

import asyncio
import shutil
import sys
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any, Literal

import click

from reflect_lsp import __version__
from reflect_lsp.backends.environment import package_folders
from reflect_lsp.backends.model.client import Prompt
from reflect_lsp.backends.model.errors import ModelError, TooLongError
from reflect_lsp.backends.sandbox import probe
from reflect_lsp.cli.options import CLEAN, INCOMPLETE, USAGE, setting_options
from reflect_lsp.cli.terminal import inert, say
from reflect_lsp.critique.driver import run_tools
from reflect_lsp.critique.project import Project
from reflect_lsp.revise.summaries import counted
from reflect_lsp.settings.places import absolute, config_file, find_repository, find_root
from reflect_lsp.syntax.snapshot import Snapshot

State = Literal["on", "off", "FAIL"]
Line = tuple[State, str, str]

_COLOURS = {"on": "green", "off": "yellow", "FAIL": "red"}
_FAULTY = "print(undefined_name)\n"


@click.command()
@click.argument("folder", default=".", type=click.Path(exists=True, file_okay=False))
@setting_options
def command(folder: str, **settings: Any) -> None:
    """Say what is on, what is missing, and how to get it.

    With a model set, this sends it one short request that holds none of your code.
    """
    sys.exit(asyncio.run(_examine(folder, settings)))


async def _examine(folder: str, settings: dict[str, Any]) -> int:
    failed = set()
    async with Project(find_root(absolute(folder)), settings) as project:
        say(f"reflect-lsp {__version__} in {inert(str(project.root))}")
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
    report = await run_tools(
        project, [Snapshot.from_text(_FAULTY, project.root / "reflect_probe.py")], strict=True
    )
    for tool in ("ruff", "ty"):
        error = next((failure.message for failure in report.failures if failure.critic == tool), None)
        rules = counted(len(project.rulebook.codes(tool)), "rule")
        yield ("FAIL", tool, error) if error else ("on", tool, f"{version(tool)}, {rules}")
    for note in report.notes:
        yield "off", "tools", note
    if project.environment:
        yield "on", "environment", str(project.environment)
    else:
        yield (
            "off",
            "environment",
            "no virtual environment found; activate one, or set `python`, to check uses of packages",
        )
    if not shutil.which("git"):
        yield "off", "git", "not installed, so all code counts as changed and every lead shows"
    elif top := find_repository(project.root):
        yield "on", "git", f"{top}; leads show in code that differs from HEAD"
    else:
        yield "off", "git", "not a repository, so all code counts as changed and every lead shows"
    yield await _model(project)
    yield _execution(project)
    packages = package_folders(project.environment) if project.environment else []
    if packages and not any((folder / "pytest").is_dir() for folder in packages):
        yield "off", "pytest", "not in that environment; install it there for --run to run your tests"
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


async def _model(project: Project) -> Line:
    from reflect_lsp.critique.model.roles import VERDICT

    settings = project.settings
    if not settings.model:
        return (
            "off",
            "model",
            "set REFLECT_MODEL, with REFLECT_API_KEY for a hosted one or REFLECT_BASE_URL for a local one",
        )
    if not project.has_model:
        return "off", "model", f"{settings.model} is not asked until the settings are corrected"
    prompt = Prompt("Reply with JSON only.", 'Reply with exactly {"reason": "ready", "upheld": true}')
    for name in dict.fromkeys(
        filter(None, (settings.model, settings.reviser_model, settings.second_opinion_model))
    ):
        try:
            await project.model.ask(VERDICT, prompt, project.budget(), name)
        except ModelError as error:
            return (
                ("off" if isinstance(error, TooLongError) or error.kind != "error" else "FAIL"),
                "model",
                f"{name}: {error}",
            )
    today = f"{project.ledger.today().tokens:,} of {settings.daily_tokens:,} tokens used today"
    return "on", "model", f"{settings.model} answers at {project.model.host}; {today}"


def _execution(project: Project) -> Line:
    settings = project.settings
    if settings.run and not settings.sandbox:
        return "on", "execution", "allowed, WITHOUT a sandbox"
    if problem := probe():
        return ("FAIL" if settings.run else "off"), "execution", problem
    if settings.run:
        return "on", "execution", "allowed, and the sandbox works"
    return (
        "off",
        "execution",
        "the sandbox works; allow running code with --run, or `run-folders` in your settings",
    )
