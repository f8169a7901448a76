"""`reflect-lsp serve`."""

import click


@click.command()
@click.option("--stdio", is_flag=True, help="The only transport. Accepted because editors pass it.")
@click.option("--clientProcessId", hidden=True)
def command(**_: object) -> None:
    """Run the language server on standard input and output."""
    from reflect_lsp.server.app import serve

    serve()
