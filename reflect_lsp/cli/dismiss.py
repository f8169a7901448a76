"""`reflect-lsp dismiss`."""

import asyncio
from pathlib import Path

import click

from reflect_lsp.api import review_async
from reflect_lsp.app.project import Project
from reflect_lsp.cli.options import OneLineError
from reflect_lsp.cli.terminal import say
from reflect_lsp.critique.dismissing import Shown, dismiss, is_outgrown, recall, undo
from reflect_lsp.report.contract import shown_path
from reflect_lsp.settings.languages import NAMES
from reflect_lsp.settings.places import absolute, find_root
from reflect_lsp.store.dismissals import FILE
from reflect_lsp.store.writing import WriteError
from reflect_lsp.text.printing import inert


@click.command()
@click.argument("ids", nargs=-1, metavar="ID...")
@click.option(
    "--reason", default="", metavar="TEXT", help="Why it is not a problem. The model learns from these."
)
@click.option("--list", "listing", is_flag=True, help="Show what is dismissed.")
@click.option("--undo", "undoing", is_flag=True, help="Bring the findings back.")
def command(ids: tuple[str, ...], reason: str, listing: bool, undoing: bool) -> None:
    """Hide findings, for everyone and in CI, until the statement under them changes.

    A review prints each finding's ID. Dismissals are kept in .reflect/dismissed.jsonl, which you commit.
    """
    if listing == bool(ids):
        raise OneLineError("give the id of a finding, as a review prints it, or --list")
    try:
        asyncio.run(_run([id_.strip().lower() for id_ in ids], reason, undoing))
    except WriteError as error:
        raise OneLineError(f"{FILE} {error}") from None


async def _run(ids: list[str], reason: str, undoing: bool) -> None:
    async with Project(find_root(absolute("."))) as project:
        dismissed = {entry.id: entry for entry in project.dismissed.entries}
        if not ids:
            _list(project)
        elif undoing:
            if unknown := [id_ for id_ in ids if id_ not in dismissed]:
                raise OneLineError(
                    inert(f"{unknown[0]} is not dismissed in {project.root}; --list shows what is")
                )
            for id_ in ids:
                undo(await project.context(), id_)
                say(inert(f"Restored {dismissed[id_].rule} in {dismissed[id_].path}."))
        else:
            context = await project.context()
            done = [id_ for id_ in ids if id_ in dismissed and not is_outgrown(context, dismissed[id_])]
            for id_ in done:
                say(f"{id_} is dismissed already.")
            for shown in await _find(project, [id_ for id_ in ids if id_ not in done]):
                async with Project(Path(shown.root)) as owner:
                    dismiss(await owner.context(), shown, reason)
                say(
                    inert(
                        f"Dismissed {shown.entry.rule} in {shown.entry.path}: commit {shown_path(owner.root / FILE)}."
                    )
                )


def _list(project: Project) -> None:
    dismissed = project.dismissed
    for entry in dismissed.entries:
        say(inert(f"{entry.id}  {entry.path}  {entry.symbol}  {entry.rule}  {entry.reason}".rstrip()))
    if dismissed.problems:
        raise OneLineError(f"{FILE}: {dismissed.problems[0]}")
    if not dismissed.entries:
        say("Nothing is dismissed.")


async def _find(project: Project, ids: list[str]) -> list[Shown]:
    context = await project.context()
    found = {id_: shown for id_ in ids if (shown := recall(context, id_))}
    # A file that is named is reviewed although its language is switched off.
    for languages in dict.fromkeys([project.settings.languages, NAMES]):
        if set(ids) <= set(found):
            break
        # A budget of nothing brings the tools' findings and the cached ones.
        settings = {"max_tokens": 0, "languages": list(languages)}
        for finding in (await review_async(project.root, show_all=True, settings=settings)).findings:
            if finding.id in ids and finding.path:
                async with Project(find_root(finding.path.parent, project.root)) as owner:
                    found.setdefault(finding.id, Shown.of(await owner.context(), finding))
    if missing := [id_ for id_ in ids if id_ not in found]:
        raise OneLineError(
            inert(f"no finding has the id {missing[0]}; review again, since an edit changes it")
        )
    return list(found.values())
