"""Defines `reflect-lsp serve`."""

import click

from reflect_lsp.cli import importing


@click.command()
@click.option("--stdio", is_flag=True, help="The only transport. Accepted because editors pass it.")
@click.option("--clientProcessId", hidden=True)
def serve_command(**_: object) -> None:
    """Run the language server on standard input and output."""
    with importing():
        from reflect_lsp.server.stdio import serve
    serve()
