"""The command line. Each command is imported only when it runs, which keeps start-up short."""

from importlib import import_module

import click

from reflect_lsp import __version__

# Each module has a click command named `command`.
_MODULES = {
    "review": "review",
    "refine": "refine",
    "serve": "serve",
    "dismiss": "dismiss",
    "baseline": "baseline",
    "critics": "critics",
    "stats": "stats",
    "eval": "evaluate",
    "cache": "cache",
    "doctor": "doctor",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = import_module(f"{__name__}.{_MODULES[cmd_name]}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="reflect-lsp")
def main() -> None:
    """Review Python code, in the editor or here. Each finding says how it is known, and each fix is checked."""
