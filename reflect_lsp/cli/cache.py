"""`reflect-lsp cache`."""

import sys

import click

from reflect_lsp.cli.options import INCOMPLETE
from reflect_lsp.cli.terminal import say
from reflect_lsp.languages.running.folders import remove_builds
from reflect_lsp.report.sentences import counted
from reflect_lsp.settings.places import cache_folder
from reflect_lsp.store.cache import SIZE_LIMIT, Cache


@click.command()
@click.argument("action", type=click.Choice(["show", "clear", "path"]), default="show")
def command(action: str) -> None:
    """Show or clear the cache of critiques, fixes and test results.

    Clearing it keeps dismissals, memory and the run log.
    """
    cache = Cache(cache_folder())
    if action == "path":
        say(str(cache.folder))
        return
    entries, size = cache.size()
    if action == "clear":
        cache.clear()
        remove_builds()
    cache.close()
    if cache.problem:
        say(cache.problem, error=True)
    if not cache.is_kept:
        sys.exit(INCOMPLETE)
    held = counted(entries, "result")
    say(
        f"Removed {held}."
        if action == "clear"
        else f"{cache.folder}: {held}, {size / 2**20:.1f} of {SIZE_LIMIT // 2**20} MB"
    )
