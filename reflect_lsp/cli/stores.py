"""Defines the commands that show what is stored: `cache` and `stats`."""

import json
import sys
from collections.abc import Iterator
from typing import Any

import click

from reflect_lsp.cli import CLEAN, INCOMPLETE
from reflect_lsp.cli.options import FOLDER, format_option
from reflect_lsp.cli.terminal import echo, say
from reflect_lsp.critique.learning import statistics
from reflect_lsp.languages.running.stage import remove_builds
from reflect_lsp.report import counted
from reflect_lsp.settings.places import absolute, cache_folder, find_root, state_folder
from reflect_lsp.store.database import SIZE_LIMIT, Cache, Memory

_DISMISSALS_FOR_A_PROPOSAL = 8


@click.command()
@click.argument("action", type=click.Choice(["show", "clear", "path"]), default="show")
def cache_command(action: str) -> None:
    """Show or clear the cache of critiques, fixes and test results.

    Clearing it keeps dismissals, memory and the run log.
    """
    cache = Cache(cache_folder())
    if action == "path":
        echo(str(cache.folder))
        return
    entries, size = cache.size()
    line = f"{cache.folder}: {counted(entries, 'result')}, {size / 2**20:.1f} of {SIZE_LIMIT // 2**20} MB"
    if action == "clear":
        cache.clear()
        remove_builds()
        line = f"Removed {counted(entries, 'result')}."
    cache.close()
    if cache.problem:
        say(cache.problem, error=True)
    if not cache.is_kept:
        sys.exit(INCOMPLETE)
    say(line)


@click.command()
@click.argument("folder", default=".", type=FOLDER)
@format_option
def stats_command(folder: str, printed: str) -> None:
    """Show what became of this project's findings, what reviews cost, and the lessons drawn."""
    memory = Memory(state_folder(), find_root(absolute(folder)))
    found = statistics(memory)
    memory.database.close()
    if memory.database.problem:
        say(memory.database.problem, error=True)
    if printed == "json":
        echo(json.dumps(found, indent=2))
    else:
        say(*list(_lines(found)) or ["Nothing is recorded for this project yet."])
    sys.exit(INCOMPLETE if memory.database.problem else CLEAN)


def _percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.0%}"


def _lines(found: dict[str, Any]) -> Iterator[str]:
    if rules := [rule for rule in found["rules"] if rule["judged"]]:
        yield f"{'Rule':<26}{'Outcomes':>9}{'Useful':>8}{'Dismissed':>11}  By"
        for rule in rules:
            rates = f"{_percent(rule['useful_rate']):>8}{_percent(rule['dismissed_rate']):>11}"
            yield f"{rule['rule']:<26}{rule['judged']:>9}{rates}  {rule['model'] or 'a tool'}"
        yield ""
    if found["weeks"]:
        yield f"{'Week':<10}{'Tokens':>12}{'Cost':>10}{'Refines':>9}{'Score':>7}"
        for week in found["weeks"]:
            score = "-" if week["score"] is None else f"{week['score']:.0f}"
            yield f"{week['week']:<10}{week['tokens']:>12,}{week['cost']:>10.4f}{week['refines']:>9}{score:>7}"
        yield ""
    refines, cache = found["refines"], found["cache"]
    if refines["runs"]:
        reasons = ", ".join(f"{count} {reason}" for reason, count in refines["stop_reasons"].items())
        yield f"Refine: {counted(refines['runs'], 'run')}, rounds on average: {refines['rounds']:g}; {reasons}."
    if cache["hit_rate"] is not None:
        units = counted(cache["units_cached"] + cache["units_reviewed"], "unit")
        yield f"Cache: {_percent(cache['hit_rate'])} of {units} cost nothing."
    for lesson in found["lessons"]:
        rates = f"{_percent(lesson['baseline'])} before, {_percent(lesson['measured'])} since"
        yield f"Lesson for the {lesson['role']} ({lesson['status']}; {rates}): {lesson['text']}"
    for rule in rules:
        dismissals = rule["outcomes"].get("dismissed", 0)
        if dismissals >= _DISMISSALS_FOR_A_PROPOSAL and rule["dismissed_rate"] > 0.8:
            yield f'Proposal: switch it off for the team, with `{rule["rule"]} = "off"` under [tool.reflect.rules].'
