"""Defines the commands that try the critics on examples: `critics`, which also lists them, and `eval`."""

import json
import re
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import click

from reflect_lsp.app.languages import grammar_named
from reflect_lsp.app.project import Project
from reflect_lsp.cli import CLEAN, FINDINGS, INCOMPLETE, USAGE
from reflect_lsp.cli.options import format_option, option, setting_options
from reflect_lsp.cli.terminal import echo, progress_bar, run_interruptibly, say, say_failures
from reflect_lsp.critique.context import Context
from reflect_lsp.critique.driver import MODEL, analyse
from reflect_lsp.critique.rules import DEFAULT_LANGUAGE, FOLDER, CriticFile, Rule
from reflect_lsp.findings import SYNTAX_ERROR, Report, UsageError
from reflect_lsp.fix.fixer import Fixer, bounds_of
from reflect_lsp.jobs import Job, Target, Task
from reflect_lsp.report import shown_path
from reflect_lsp.settings import CRITIC_NAMES, TEXT
from reflect_lsp.settings.places import absolute, find_root
from reflect_lsp.text import Snapshot, UnreadableError, did_you_mean, inert, shortened

_LANGUAGES = click.Choice([name for name in CRITIC_NAMES if name != TEXT.name])
_names = click.argument("names", nargs=-1, metavar="[NAME]...")
_Outcome = tuple[Literal["passed", "failed", "not-run", "error"], str]
"""It says how an example fared, and why."""
_ARMS = click.Choice(["tools", "run", "model", "full"])


@click.group(invoke_without_command=True)
@click.pass_context
def critics_command(context: click.Context) -> None:
    """Show the critics, write one of your own, and run its examples."""
    if context.invoked_subcommand is None:
        context.invoke(list_critics, names=())


def _project() -> Project:
    project = Project(find_root(absolute(".")))
    say_failures(project.problems.failures)
    return project


def _chosen(project: Project, names: tuple[str, ...]) -> list[CriticFile]:
    critics = {critic.name: critic for critic in project.rulebook.critics}
    wanted = [re.sub(r"^.*[/\\]|\.toml$", "", name.lower()) for name in names]
    if unknown := [name for name in wanted if name not in critics]:
        if project.problems.failures:
            sys.exit(USAGE)
        raise UsageError(f"there is no critic named `{unknown[0]}`{did_you_mean(unknown[0], critics)}")
    return [critics[name] for name in wanted]


@critics_command.command("list")
@_names
def list_critics(names: tuple[str, ...]) -> None:
    """Show each critic and its rules, as the settings leave them."""
    project = _project()
    rulebook = project.rulebook
    for critic in _chosen(project, names) or rulebook.critics:
        origin = f"{shown_path(critic.path) or 'built in'}, version {critic.version}"
        echo(f"{click.style(inert(critic.name), bold=True)} {inert(f'({origin}) {critic.description}')}")
        for rule in critic.rules:
            severity = rulebook.setting(rule.id) or rule.severity or ("varies" if rule.principle else "major")
            state = severity if rulebook.get(rule.id) is rule else "replaced"
            checked_by = " ".join(chain(*rule.codes.values())) or ("query" if rule.query else "model")
            say(f"  {rule.id:<26}{state:<10}{'lead' * rule.lead:<6}{shortened(checked_by, 59)}")
    sys.exit(USAGE if project.problems.failures else CLEAN)


@critics_command.command()
@click.argument("name")
def new(name: str) -> None:
    """Write a working example to .reflect/critics/NAME.toml, to edit."""
    name = name.lower().removesuffix(".toml")
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
        raise UsageError("a critic's name has letters, digits and dashes")
    project = Project(find_root(absolute(".")))
    path = project.root / FOLDER / f"{name}.toml"
    template = files("reflect_lsp.cli").joinpath("critic_template.txt").read_text("utf-8")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(template.replace("{name}", name))
    except OSError as error:
        raise UsageError(f"{shown_path(path)}: {error.strerror}") from None
    say(f"Wrote {shown_path(path)}. Edit it, then run `reflect-lsp critics test {name}`.")
    if any(critic.name == name and not critic.path for critic in project.rulebook.critics):
        say(f"It replaces all of the built-in critic `{name}`. To add to that, choose another name.")


@critics_command.command()
@_names
def test(names: tuple[str, ...]) -> None:
    """Run the examples of the named critics; by default, of the project's own."""
    project = _project()
    critics = _chosen(project, names) or [critic for critic in project.rulebook.critics if critic.path]
    rules = [rule for critic in critics for rule in critic.rules if project.rulebook.get(rule.id) is rule]
    examples = run_interruptibly(_run_examples(project, rules))
    say(*(f"{status}: {name}: {why}" for name, (status, why) in examples.items() if status != "passed"))
    say(*(f"note: {rule.id} has no bad example" for rule in rules if not rule.bad))
    counts = Counter(status for status, _ in examples.values())
    if critics or project.problems.failures:
        not_run = counts["not-run"] + counts["error"]
        say(f"{counts['passed']} passed, {counts['failed']} failed, {not_run} not run")
    else:
        say(f"No critics in {FOLDER}; `critics new NAME` writes one.")
    code = INCOMPLETE if counts["error"] else FINDINGS if counts["failed"] else CLEAN
    sys.exit(USAGE if project.problems.failures else code)


@critics_command.command()
@click.argument("code")
@click.option("--language", type=_LANGUAGES, default=DEFAULT_LANGUAGE)
def tree(code: str, language: str) -> None:
    """Show the syntax tree of some code, with the names that a query uses. `-` reads standard input."""
    text = sys.stdin.read() if code == "-" else code
    try:
        say(*Snapshot.from_text(text, grammar_named(language)).syntax.tree_lines())
    except UnreadableError as error:
        raise UsageError(f"the code {error}") from None


async def _run_examples(project: Project, rules: Sequence[Rule]) -> dict[str, _Outcome]:
    """Returns each example's outcome by its name. A bad one must be flagged and fixed, and a good one not flagged."""
    examples: dict[str, tuple[Rule, bool, Snapshot]] = {}
    for rule in rules:
        grammar = grammar_named(rule.language or DEFAULT_LANGUAGE)
        for kind, codes in (("bad", rule.bad), ("good", rule.good)):
            for number, code in enumerate(codes, 1):
                snapshot = Snapshot.from_text(code, grammar)
                examples[f"{rule.id}, {kind} example {number}"] = rule, kind == "good", snapshot
    async with project:
        context = replace(await project.context(), rulebook=project.rulebook.unrestricted())
        report = await analyse(context, [snapshot for _, _, snapshot in examples.values()])
        asked = tuple(Target(snapshot) for rule, _, snapshot in examples.values() if rule.principle)
        if asked and context.model:
            report = Report.merged([report, await MODEL.report(context, Job(asked, context.budget()))])
        return {name: await _judged(context, report, *example) for name, example in examples.items()}


async def _judged(
    context: Context, report: Report, rule: Rule, is_good: bool, snapshot: Snapshot
) -> _Outcome:
    if report.failures:
        return "error", report.failures[0].message
    first = {finding.rule: finding for finding in reversed(report.findings) if finding.snapshot is snapshot}
    if rule.id != SYNTAX_ERROR and (broken := first.get(SYNTAX_ERROR)):
        return "failed", f"line {broken.line} of the example: {broken.message}"
    if rule.principle and not context.model:
        return "not-run", "a principle needs a model"
    if not (rule.principle or rule.query or context.toolchain_of(snapshot).judges(snapshot)):
        return "not-run", "its tool is not installed"
    if not (own := first.get(rule.id)):
        return ("passed", "") if is_good else ("failed", "it is not flagged")
    if is_good:
        return "failed", f"its line {own.line} is flagged"
    if rule.fix is not None and not (attempt := await Fixer(context).fix(Task(own, bounds_of(own)))).fix:
        return "failed", attempt.reason
    return "passed", ""


@click.command()
@click.argument("data", type=Path)
@click.option("--arm", "arms", multiple=True, type=_ARMS, help="Only this configuration; may be repeated.")
@option("--clones FOLDER", "DATA lists commits, and this folder holds their repositories.", type=absolute)
@option("--requests FOLDER", "With --clones, exchange the model's requests and replies here.", type=Path)
@option("--case ID", "Only this case; may be repeated.", "ids", multiple=True)
@option("--limit N", "Only the first N cases.", type=click.IntRange(min=1))
@format_option
@setting_options
def eval_command(
    data: Path,
    arms: Sequence[str],
    clones: Path | None,
    requests: Path | None,
    ids: Sequence[str],
    limit: int | None,
    printed: str,
    **flags: Any,
) -> None:
    """Measure the reviewer, and a model, on programs or commits with known bugs.

    DATA is a HumanEvalFix file, a folder whose subfolders each hold a buggy.py and a fixed.py, or with
    --clones a manifest of commits. Caps hold for each program or commit. Exits 3 when a case is incomplete;
    run it again to resume.
    """
    from reflect_lsp.evaluation.campaign import chosen, load_commits, load_programs
    from reflect_lsp.evaluation.commits import CommitCampaign
    from reflect_lsp.evaluation.programs import ProgramCampaign

    if clones and arms:
        raise UsageError("--arm is for programs; with --clones, --run and the model decide what is measured")
    if requests and not clones:
        raise UsageError("--requests needs a manifest of commits, and --clones")
    if requests and (flags["model"] or flags["base_url"]):
        raise UsageError("--requests takes the place of --model and --base-url; give one or the other")
    campaign: CommitCampaign | ProgramCampaign
    if clones:
        commits = chosen(load_commits(data), ids, limit)
        campaign = CommitCampaign(commits, clones, requests and requests.absolute(), flags)
    else:
        campaign = ProgramCampaign(chosen(load_programs(data), ids, limit), arms, flags)
    with progress_bar("Measuring") as listeners, suppress(KeyboardInterrupt):
        run_interruptibly(campaign.run(listeners.on_progress))
    say(*campaign.failures(), error=True)
    if printed == "json":
        echo(json.dumps(campaign.json(), indent=2))
    else:
        say(*campaign.lines())
    sys.exit(CLEAN if campaign.is_complete else INCOMPLETE)
