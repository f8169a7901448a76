"""Prove this: one finding goes to the prover, and what comes of it replaces it."""

from reflect_lsp.findings import Finding
from reflect_lsp.jobs import Job
from reflect_lsp.server.documents import Document
from reflect_lsp.server.editor import CommandError
from reflect_lsp.server.session import Session


async def prove_finding(session: Session, document: Document, finding: Finding) -> dict[str, object]:
    """Raises RefusedError."""
    from reflect_lsp.critique.model.judge import prove

    async with session.workspace.project_of(document) as project:
        context = await session.context(project, document)
        if not (context.runner and context.model and finding.method == "opinion"):
            raise CommandError("a model's claim is proved by a model, where `runFolders` lets code run")
        with session.editor.progress("Proving") as progress:
            progress.follow(budget := project.budget(), finding.message)
            judged = await prove(context, finding, Job((), budget, on_step=progress.count_step))
            project.memory.add_usage(budget.usage)
    if judged.failures:
        raise CommandError(f"{judged.failures[0].message.rstrip('.')}, so the finding stays as it was")
    now = judged.finding.masked(context.head.masker([finding.snapshot]).for_report)
    session.results.rewrite(finding.id, None if judged.is_refuted else now)
    outcome = "refuted" if judged.is_refuted else now.grounding
    why = "" if outcome == "reproduced" or not now.evidence else f". {now.evidence[-1].text}"
    session.editor.say(f"{finding.rule} at {finding.position.words} is {outcome}{why}")
    return {"outcome": outcome}
