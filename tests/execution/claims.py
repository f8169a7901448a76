"""A model's claim about the work tree, tried against its last commit."""

import asyncio

from reflect_lsp.app.project import Project
from reflect_lsp.critique.model.judge import try_claim
from reflect_lsp.findings import Finding, ProofFile
from reflect_lsp.jobs import Job
from reflect_lsp.text import Span
from tests.support.projects import dedented


def on_a_claim(folder, name, quote, work, settings, message="It is wrong", **fields):
    async def opened():
        async with Project(folder.root, {"run": True, **settings}) as project:
            context = await project.context()
            snapshot = context.head.snapshot(folder.root / name)
            start = snapshot.data.index(quote.encode())
            about = ("model", "model", "logic", "logic", "major", "unverified", message)
            claim = Finding(snapshot, Span(start, start + len(quote)), *about, method="opinion", **fields)
            return await work(context, claim)

    return asyncio.run(opened())


def tried(folder, name, quote, path, source, spend=True, message="It is wrong", **settings):
    """The attempt with a test at `path`, or with a witness where that is None."""

    def work(context, claim):
        return try_claim(context, claim, Job((), context.budget() if spend else None))

    given = {"test": ProofFile(path, dedented(source))} if path else {"witness": dedented(source)}
    return on_a_claim(folder, name, quote, work, settings, message, **given)


def guided(folder, name, **settings):
    async def work(context, claim):
        return await context.runner.guide(await context.change(), claim.snapshot)

    return on_a_claim(folder, name, "", work, settings)


def said(attempt):
    return {item.kind: item.text for item in attempt.finding.evidence}
