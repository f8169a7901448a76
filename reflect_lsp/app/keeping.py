"""Writes the proofs of a report's findings into the project's tests."""

import asyncio
from collections.abc import Callable, Sequence

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.runs import within_deadline
from reflect_lsp.findings import Failure, Finding, Report
from reflect_lsp.fix.proofs import has_proof, proof_of
from reflect_lsp.jobs import Declined, Job
from reflect_lsp.model.errors import DeadlineError
from reflect_lsp.store.writing import WriteError, write_sources
from reflect_lsp.text.patch import Patch


async def keep_proofs(
    context: Context,
    job: Job,
    findings: Sequence[Finding],
    interrupt: asyncio.Event,
    on_written: Callable[[Patch, Report], None],
) -> Report:
    """Says what was not kept, and why."""
    if not context.settings.run:
        return Report(notes=("No proof is kept, because only a run reproduces a finding; add --run",))
    notes, failures = [], []
    for finding in filter(has_proof, findings):
        place = finding.position.in_file(context.name_of(finding.snapshot) or "")
        try:
            async with within_deadline(job.budget):
                proof = await proof_of(context, finding)
            if isinstance(proof, Declined):
                notes.append(f"{place}: the proof is not kept: {proof.reason}")
                continue
            # A signal reaches its event only while the loop runs.
            await asyncio.sleep(0)
            if interrupt.is_set():
                raise asyncio.CancelledError
            write_sources(proof.patch)
        except DeadlineError as error:
            failures.append(error.failure(finding.path, "writer"))
        except WriteError as error:
            failures.append(Failure(error.path, "writer", str(error)))
        else:
            on_written(proof.patch, Report(notes=(f"{place}: the proof is kept as {proof.test}",)))
            context = context.with_buffers(file.after for file in proof.patch.files)
    return Report(failures=tuple(failures), notes=tuple(notes))
