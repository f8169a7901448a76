"""Defines `reflect-lsp doctor`. Each check yields lines of a state, a subject and a detail."""

import json
import shutil
import sys
import tomllib
from collections.abc import AsyncIterator
from importlib.metadata import version
from importlib.resources import files
from typing import Any, Literal

import click

from reflect_lsp.app.languages import DEFAULT, LANGUAGES
from reflect_lsp.app.project import Project
from reflect_lsp.cli import CLEAN, INCOMPLETE, USAGE
from reflect_lsp.cli.options import FOLDER, setting_options
from reflect_lsp.cli.terminal import echo, run_interruptibly, say
from reflect_lsp.critique.driver import analyse
from reflect_lsp.execution.permissions import Grants
from reflect_lsp.languages.python.environment import find_environment, package_folders
from reflect_lsp.languages.servers.toolchain import NoServerError, ServerToolchain
from reflect_lsp.model.agents import offer
from reflect_lsp.model.budget import Budget, estimate_tokens
from reflect_lsp.model.client import MOST_CHARACTERS_A_TOKEN
from reflect_lsp.model.conversation import Prompt
from reflect_lsp.model.errors import BudgetError, ModelError, TooLongError
from reflect_lsp.processes import ToolError
from reflect_lsp.report import counted
from reflect_lsp.sandbox import Guarantee, SandboxError, choose_sandbox
from reflect_lsp.settings import NAMES
from reflect_lsp.settings.loading import PLANS, Flags
from reflect_lsp.settings.places import absolute, config_file, find_repository, find_root
from reflect_lsp.text import Snapshot, inert
from reflect_lsp.version import VERSION

Lines = AsyncIterator[tuple[Literal["on", "off", "FAIL"], str, object]]

_COLOURS = {"on": "green", "off": "yellow", "FAIL": "red"}
_NO_MODEL = "set REFLECT_MODEL, with REFLECT_API_KEY for a hosted one or REFLECT_BASE_URL for a local one"
_FAULTY = "print(undefined_name)\n"
_TOKENS_OF_INSTRUCTIONS = 1500


@click.command()
@click.argument("folder", default=".", type=FOLDER)
@setting_options
def doctor_command(folder: str, **settings: Any) -> None:
    """Say what is on, what is missing, and how to get it.

    With a model set, this sends it one request, which holds none of your code.
    """
    sys.exit(run_interruptibly(_examine(Project(find_root(absolute(folder)), Flags(settings)))))


async def _examine(project: Project) -> int:
    failed = set()
    async with project:
        say(f"reflect-lsp {VERSION} in {project.root}")
        for check in (_settings, _python, _languages, _git, _models, _execution, _stores):
            async for state, subject, detail in check(project):
                echo(f"{click.style(f'{state:<5}', fg=_COLOURS[state])}{subject:<12}{inert(str(detail))}")
                failed |= {subject} if state == "FAIL" else set()
    return USAGE if "settings" in failed else INCOMPLETE if failed else CLEAN


async def _settings(project: Project) -> Lines:
    problems = project.problems
    for failure in problems.failures:
        yield "FAIL", "settings", f"{failure.path}: {failure.message}" if failure.path else failure.message
    for note in problems.notes:
        yield "off", "settings", note
    if not problems.failures:
        yield "on", "settings", f"yours go in {config_file()}, the project's in [tool.reflect]"


async def _python(project: Project) -> Lines:
    probe = Snapshot.from_text(_FAULTY, DEFAULT.grammar, project.root / "reflect_probe.py")
    report = await analyse(await project.context(), [probe], strict=True)
    for tool in ("ruff", "ty"):
        error = next((failure.message for failure in report.failures if failure.critic == tool), None)
        rules = counted(len(project.rulebook.codes[tool]), "rule")
        yield ("FAIL", tool, error) if error else ("on", tool, f"{version(tool)}, {rules}")
    for note in report.notes:
        yield "off", "tools", note
    environment = find_environment(project.root, project.settings.python)
    missing = "no virtual environment found; activate one, or set `python`, to check uses of packages"
    yield "on" if environment else "off", "environment", environment or missing
    packages = package_folders(environment) if environment else []
    if packages and not any((folder / "pytest").is_dir() for folder in packages):
        yield "off", "pytest", "not in that environment, so --run runs only unittest and Django tests"


async def _languages(project: Project) -> Lines:
    names = project.settings.languages
    some = f"{', '.join(names) or 'none'}; others where a file is named"
    yield "on", "languages", "all" if set(names) == set(NAMES) else some
    for name in NAMES:
        if isinstance(toolchain := project.toolchains[name], ServerToolchain):
            (tool,) = LANGUAGES[name].analysers
            try:
                yield "on", tool, await _server(project, name, tool, toolchain)
            except (NoServerError, ToolError) as error:
                yield "off" if isinstance(error, NoServerError) else "FAIL", tool, error


async def _server(project: Project, language: str, tool: str, toolchain: ServerToolchain) -> str:
    """Describes a server that finds the fault in a rule's bad example. Raises NoServerError and ToolError."""
    program = await toolchain.find()
    rules = (rule for rule in project.rulebook.rules if rule.language == language and rule.codes[tool])
    examples = [code for rule in rules for code in rule.bad]
    probes = [Snapshot.from_text(code, LANGUAGES[language].grammar) for code in examples[:1]]
    report = await analyse(await project.context(), probes, strict=True)
    if report.failures or (probes and not report.findings):
        said = [*(failure.message for failure in report.failures), *report.notes, "it misses a planted fault"]
        raise ToolError(f"{program.path}: {said[0]}")
    return f"{program.version}, at {program.path}"


async def _git(project: Project) -> Lines:
    if shutil.which("git") and (top := find_repository(project.root)):
        yield "on", "git", f"{top}; leads show in code that differs from HEAD"
    else:
        lack = "not a repository" if shutil.which("git") else "not installed"
        yield "off", "git", f"{lack}, so all code counts as changed and every lead shows"


async def _models(project: Project) -> Lines:
    settings, budget = project.settings, project.budget()
    if not project.has_model:
        waiting = settings.model and f"{settings.model} is not asked until the settings are corrected"
        yield "off", "model", waiting or offer() or _NO_MODEL
        return
    names = (settings.model, settings.reviser_model, settings.second_opinion_model)
    for name in dict.fromkeys(filter(None, names)):
        try:
            async for line in _model(project, name, budget):
                yield line
        except ModelError as error:
            yield "off" if isinstance(error, BudgetError) else "FAIL", "model", f"{name}: {error}"
            if isinstance(error, TooLongError):
                setting = settings.named("batch_tokens")
                yield "off", "  prompt", f"requests of this size are split, unless you lower {setting}"
    if budget.usage.tokens:
        cost = f" and cost {budget.usage.cost:.4f}" if budget.usage.cost else ""
        today = f"{project.ledger.today().tokens:,} of {settings.daily_tokens:,} tokens used today"
        yield "on", "spend", f"this check took {budget.usage.tokens:,} tokens{cost}; {today}"


async def _model(project: Project, name: str, budget: Budget) -> Lines:
    """Sends it made-up code of real size, with one planted bug. Raises ModelError."""
    from reflect_lsp.critique.model.replies import CRITIQUE

    settings, client = project.settings, project.model
    assert client is not None
    # Only a compatible server may cut a long prompt, so the others are spared the cost of one.
    size = settings.batch_tokens if settings.provider == "openai" else _TOKENS_OF_INSTRUCTIONS
    texts = tomllib.loads(files(__package__).joinpath("doctor_prompt.toml").read_text("utf-8"))
    system, buggy, sound = texts["system"] + json.dumps(CRITIQUE.schema), texts["buggy"], texts["sound"]
    count = (size + _TOKENS_OF_INSTRUCTIONS - estimate_tokens(system + buggy)) // estimate_tokens(sound)
    prompt = Prompt(system, buggy + "".join(sound.format(10 * index) for index in range(count)))
    answer = await client.converse(CRITIQUE, prompt, budget, name)
    dialect, claims = client.dialect(name), answer.value.findings
    if settings.provider in PLANS:
        chosen = "its default model" if name == settings.provider else name
        yield "on", "model", f"{client.host} answers, with {chosen}"
    else:
        yield "on", "model", f"{name} answers at {client.host}"
    if answer.prompt_tokens * MOST_CHARACTERS_A_TOKEN >= len(prompt.user):
        yield "on", "  prompt", f"arrived whole, {answer.prompt_tokens:,} tokens"
    else:
        few = "too few" if answer.prompt_tokens else "no"
        yield "off", "  prompt", f"the server counts {few} tokens, so a cut prompt would go unnoticed"
    if answer.repairs:
        yield "off", "  schema", f"did not hold: the reply took {counted(answer.repairs, 'repair')}"
    else:
        is_enforced = dialect.format in ("json_schema", "unbounded")
        yield "on", "  schema", "held" if is_enforced else "held, although the server does not enforce one"
    others = sum(texts["bug"] not in claim.quote or claim.quote not in buggy for claim in claims)
    noise = f", with {counted(others, 'other claim')}" if others else ""
    if others < len(claims):
        yield "on", "  bug", f"the planted bug was found{noise}"
    else:
        yield "off", "  bug", f"the planted bug was missed{noise}; expect little from this model"
    quirks = {
        "it is asked through the Responses API": dialect.api == "responses",
        f"it needs a reply limit of {dialect.reply_tokens or 0:,} tokens": dialect.reply_tokens,
        "it does not stream": not dialect.stream,
        f"it refuses {settings.named('reasoning_effort')}, which is left out": not dialect.reasoning_effort,
    }
    if learned := "; ".join(filter(quirks.get, quirks)):
        yield "on", "  learned", learned


async def _execution(project: Project) -> Lines:
    settings = project.settings
    try:
        if settings.run and not settings.sandbox:
            yield "on", "execution", "allowed, WITHOUT a sandbox"
        else:
            sandbox = await choose_sandbox()
            lacks = "; ".join(lack.value for lack in Guarantee if lack not in sandbox.guarantees)
            works = f"the sandbox works ({sandbox.name}{lacks and f': code {lacks}'})"
            advice = "allow running code with --run, or `run-folders` in your settings"
            detail = f"allowed, and {works}" if settings.run else f"{works}; {advice}"
            yield "on" if settings.run else "off", "execution", detail
    except SandboxError as error:
        yield "FAIL" if settings.run else "off", "execution", error
    try:
        grants = Grants.of(settings, project.root)
        given = [*grants.variables, *(f"port {port}" for port in grants.ports), *map(str, grants.sockets)]
        if given:
            yield "on", "grants", f"the project's tests get {', '.join(given)}"
    except SandboxError as error:
        yield "FAIL", "grants", error


async def _stores(project: Project) -> Lines:
    cache = project.cache
    held = f"{cache.folder}, {counted(cache.size()[0], 'result')}"
    yield "on" if cache.is_kept else "off", "cache", cache.problem or held
    teams = ", ".join(critic.name for critic in project.rulebook.critics if critic.path)
    yield "on" if teams else "off", "critics", teams or "none of your own; try `reflect-lsp critics new NAME`"
