"""`reflect-lsp doctor`. Each check prints its lines as it goes: a state, a subject and a detail."""

import asyncio
import json
import shutil
import sys
from importlib.metadata import version
from typing import Any, Literal

import click

from reflect_lsp.app.languages import DEFAULT, LANGUAGES
from reflect_lsp.app.project import Project
from reflect_lsp.cli import CLEAN, INCOMPLETE, USAGE
from reflect_lsp.cli.options import FOLDER, setting_options
from reflect_lsp.cli.terminal import echo, say
from reflect_lsp.critique.driver import analyse
from reflect_lsp.languages.python.environment import find_environment, package_folders
from reflect_lsp.languages.servers.toolchain import NoServerError, ServerToolchain
from reflect_lsp.model.agent_programs import offer
from reflect_lsp.model.budget import Budget, estimate_tokens
from reflect_lsp.model.client import Prompt
from reflect_lsp.model.cuts import MOST_CHARACTERS_A_TOKEN
from reflect_lsp.model.errors import BudgetError, ModelError, TooLongError
from reflect_lsp.processes import ToolError
from reflect_lsp.report.sentences import counted
from reflect_lsp.sandbox import Grants, Guarantee, SandboxError, choose_sandbox
from reflect_lsp.settings.languages import NAMES
from reflect_lsp.settings.loading import PLANS, Flags
from reflect_lsp.settings.places import absolute, config_file, find_repository, find_root
from reflect_lsp.text.printing import inert
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.version import VERSION

_COLOURS = {"on": "green", "off": "yellow", "FAIL": "red"}
_FAULTY = "print(undefined_name)\n"
_SYSTEM = """\
You review Python. Report only faults that make the code misbehave, and quote the wrong expression exactly.
Reply with one JSON object and no other text. Leave its other lists empty, and give "findings" by this schema:
"""
# It comes first, because a server that cuts a prompt keeps the end.
_BUGGY = '''\
Unit total
def total(prices: list[int]) -> int:
    """The sum of all the prices."""
    result = 0
    for index in range(len(prices) - 1):
        result += prices[index]
    return result
'''
_BUG = "len(prices)"
_SOUND = '''
Unit count_over_{0}
def count_over_{0}(prices: list[int]) -> int:
    """How many of the prices are over {0}."""
    return sum(1 for price in prices if price > {0})
'''
_TOKENS_OF_INSTRUCTIONS = 1500


@click.command()
@click.argument("folder", default=".", type=FOLDER)
@setting_options
def doctor_command(folder: str, **settings: Any) -> None:
    """Say what is on, what is missing, and how to get it.

    With a model set, this sends it one request, which holds none of your code.
    """
    sys.exit(asyncio.run(_Doctor(Project(find_root(absolute(folder)), Flags(settings))).run()))


class _Doctor:
    def __init__(self, project: Project) -> None:
        self._project, self._settings = project, project.settings
        self._has_failed = False

    async def run(self) -> int:
        """Gives the exit code."""
        async with self._project as project:
            say(f"reflect-lsp {VERSION} in {project.root}")
            problems = project.problems
            for failure in problems.failures:
                self._say("FAIL", "settings", f"{failure.path}: " * bool(failure.path) + failure.message)
            for note in problems.notes:
                self._say("off", "settings", note)
            if not problems.failures:
                self._say("on", "settings", f"yours go in {config_file()}, the project's in [tool.reflect]")
            await self._python()
            await self._languages()
            self._git()
            await self._models()
            await self._execution()
            self._grants()
            self._stores()
        return USAGE if problems.failures else INCOMPLETE if self._has_failed else CLEAN

    def _say(self, state: Literal["on", "off", "FAIL"], subject: str, detail: object) -> None:
        self._has_failed |= state == "FAIL"
        echo(f"{click.style(f'{state:<5}', fg=_COLOURS[state])}{subject:<12}{inert(str(detail))}")

    async def _python(self) -> None:
        project = self._project
        probe = Snapshot.from_text(_FAULTY, DEFAULT.grammar, project.root / "reflect_probe.py")
        report = await analyse(await project.context(), [probe], strict=True)
        for tool in ("ruff", "ty"):
            if error := next(
                (failure.message for failure in report.failures if failure.critic == tool), None
            ):
                self._say("FAIL", tool, error)
            else:
                self._say(
                    "on", tool, f"{version(tool)}, {counted(len(project.rulebook.codes[tool]), 'rule')}"
                )
        for note in report.notes:
            self._say("off", "tools", note)
        environment = find_environment(project.root, self._settings.python)
        missing = "no virtual environment found; activate one, or set `python`, to check uses of packages"
        self._say("on" if environment else "off", "environment", environment or missing)
        packages = package_folders(environment) if environment else []
        if packages and not any((folder / "pytest").is_dir() for folder in packages):
            self._say(
                "off", "pytest", "not in that environment, so --run runs only unittest and Django tests"
            )

    async def _languages(self) -> None:
        names = self._settings.languages
        some = f"{', '.join(names) or 'none'}; others where a file is named"
        self._say("on", "languages", "all" if set(names) == set(NAMES) else some)
        for name in NAMES:
            if isinstance(toolchain := self._project.toolchains[name], ServerToolchain):
                (tool,) = LANGUAGES[name].analysers
                try:
                    self._say("on", tool, await self._server(name, tool, toolchain))
                except (NoServerError, ToolError) as error:
                    self._say("off" if isinstance(error, NoServerError) else "FAIL", tool, error)

    async def _server(self, language: str, tool: str, toolchain: ServerToolchain) -> str:
        """Describes a server that finds the fault in a rule's bad example. Raises NoServerError and ToolError."""
        program = await toolchain.find()
        rules = (r for r in self._project.rulebook.rules if r.language == language and r.codes[tool])
        examples = [code for rule in rules for code in rule.bad]
        probes = [Snapshot.from_text(code, LANGUAGES[language].grammar) for code in examples[:1]]
        report = await analyse(await self._project.context(), probes, strict=True)
        if report.failures or (probes and not report.findings):
            said = [*(f.message for f in report.failures), *report.notes, "it misses a planted fault"]
            raise ToolError(f"{program.path}: {said[0]}")
        return f"{program.version}, at {program.path}"

    def _git(self) -> None:
        if shutil.which("git") and (top := find_repository(self._project.root)):
            self._say("on", "git", f"{top}; leads show in code that differs from HEAD")
        else:
            lack = "not a repository" if shutil.which("git") else "not installed"
            self._say("off", "git", f"{lack}, so all code counts as changed and every lead shows")

    async def _models(self) -> None:
        project, settings = self._project, self._settings
        if not settings.model:
            advice = (
                "set REFLECT_MODEL, with REFLECT_API_KEY for a hosted one or REFLECT_BASE_URL for a local one"
            )
            return self._say("off", "model", offer() or advice)
        if not project.has_model:
            return self._say(
                "off", "model", f"{settings.model} is not asked until the settings are corrected"
            )
        budget, names = (
            project.budget(),
            (settings.model, settings.reviser_model, settings.second_opinion_model),
        )
        for name in dict.fromkeys(filter(None, names)):
            try:
                await self._model(name, budget)
            except ModelError as error:
                self._say("off" if isinstance(error, BudgetError) else "FAIL", "model", f"{name}: {error}")
                if isinstance(error, TooLongError):
                    setting = settings.named("batch_tokens")
                    self._say(
                        "off", "  prompt", f"requests of this size are split, unless you lower {setting}"
                    )
        if budget.usage.tokens:
            cost = f" and cost {budget.usage.cost:.4f}" if budget.usage.cost else ""
            today = f"{project.ledger.today().tokens:,} of {settings.daily_tokens:,} tokens used today"
            self._say("on", "spend", f"this check took {budget.usage.tokens:,} tokens{cost}; {today}")
        return None

    async def _model(self, name: str, budget: Budget) -> None:
        """Sends it made-up code of real size, with one planted bug. Raises ModelError."""
        from reflect_lsp.critique.model.replies import CRITIQUE

        settings, client = self._settings, self._project.model
        assert client is not None
        # Only a compatible server may cut a long prompt, so the others are spared the cost of one.
        size = settings.batch_tokens if settings.provider == "openai" else _TOKENS_OF_INSTRUCTIONS
        system = _SYSTEM + json.dumps(CRITIQUE.schema)
        count = (size + _TOKENS_OF_INSTRUCTIONS - estimate_tokens(system + _BUGGY)) // estimate_tokens(_SOUND)
        prompt = Prompt(system, _BUGGY + "".join(_SOUND.format(10 * index) for index in range(count)))
        answer = await client.converse(CRITIQUE, prompt, budget, name)
        dialect, claims = client.dialect(name), answer.value.findings
        if settings.provider in PLANS:
            chosen = "its default model" if name == settings.provider else name
            self._say("on", "model", f"{client.host} answers, with {chosen}")
        else:
            self._say("on", "model", f"{name} answers at {client.host}")
        if answer.prompt_tokens * MOST_CHARACTERS_A_TOKEN >= len(prompt.user):
            self._say("on", "  prompt", f"arrived whole, {answer.prompt_tokens:,} tokens")
        else:
            few = "too few" if answer.prompt_tokens else "no"
            self._say(
                "off", "  prompt", f"the server counts {few} tokens, so a cut prompt would go unnoticed"
            )
        if answer.repairs:
            self._say("off", "  schema", f"did not hold: the reply took {counted(answer.repairs, 'repair')}")
        elif dialect.format in ("json_schema", "unbounded"):
            self._say("on", "  schema", "held")
        else:
            self._say("on", "  schema", "held, although the server does not enforce one")
        others = sum(_BUG not in claim.quote or claim.quote not in _BUGGY for claim in claims)
        noise = f", with {counted(others, 'other claim')}" if others else ""
        if others < len(claims):
            self._say("on", "  bug", f"the planted bug was found{noise}")
        else:
            self._say("off", "  bug", f"the planted bug was missed{noise}; expect little from this model")
        quirks = {
            "it is asked through the Responses API": dialect.api == "responses",
            f"it needs a reply limit of {dialect.reply_tokens or 0:,} tokens": dialect.reply_tokens,
            "it does not stream": not dialect.stream,
            f"it refuses {settings.named('reasoning_effort')}, which is left out": not dialect.reasoning_effort,
        }
        if learned := "; ".join(filter(quirks.get, quirks)):
            self._say("on", "  learned", learned)

    async def _execution(self) -> None:
        if self._settings.run and not self._settings.sandbox:
            return self._say("on", "execution", "allowed, WITHOUT a sandbox")
        try:
            sandbox = await choose_sandbox()
        except SandboxError as error:
            return self._say("FAIL" if self._settings.run else "off", "execution", error)
        lacks = "; ".join(lack.value for lack in Guarantee if lack not in sandbox.guarantees)
        works = f"the sandbox works ({sandbox.name}{lacks and f': code {lacks}'})"
        if self._settings.run:
            return self._say("on", "execution", f"allowed, and {works}")
        advice = "allow running code with --run, or `run-folders` in your settings"
        return self._say("off", "execution", f"{works}; {advice}")

    def _grants(self) -> None:
        try:
            grants = Grants.of(self._settings, self._project.root)
        except SandboxError as error:
            self._say("FAIL", "grants", error)
            return
        if given := [
            *grants.variables,
            *(f"port {port}" for port in grants.ports),
            *map(str, grants.sockets),
        ]:
            self._say("on", "grants", f"the project's tests get {', '.join(given)}")

    def _stores(self) -> None:
        cache = self._project.cache
        held = f"{cache.folder}, {counted(cache.size()[0], 'result')}"
        self._say("on" if cache.is_kept else "off", "cache", cache.problem or held)
        teams = ", ".join(critic.name for critic in self._project.rulebook.critics if critic.path)
        advice = "none of your own; try `reflect-lsp critics new NAME`"
        self._say("on" if teams else "off", "critics", teams or advice)
