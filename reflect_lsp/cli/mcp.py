"""`reflect-lsp mcp`."""

import os
from pathlib import Path
from typing import Any

import click

from reflect_lsp.cli import importing
from reflect_lsp.cli.options import OneLineError, run_interruptibly, setting_options
from reflect_lsp.settings.loading import Flags
from reflect_lsp.settings.places import absolute


@click.command()
@click.option(
    "--project",
    metavar="FOLDER",
    type=click.Path(exists=True, file_okay=False),
    default=".",
    help="The folder that the agent may ask about.  [default: this one]",
)
@setting_options
def command(project: str, **settings: Any) -> None:
    """Serve a coding agent, by the Model Context Protocol on standard input and output.

    The agent gets what these flags and your settings allow, and cannot ask for more.
    """
    root = absolute(project)
    # Some clients start their servers in / or in the home folder.
    if absolute(Path.home()).is_relative_to(root):
        raise OneLineError(f"{root} holds your home folder; start the server in a project, or give --project")
    os.chdir(root)
    with importing():
        from reflect_lsp.mcp.server import serve
    run_interruptibly(lambda interrupt: serve(root, Flags(settings), interrupt))
