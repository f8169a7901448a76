"""Keeps the proof of a finding as one of the project's tests."""

import asyncio
from collections.abc import Callable, Sequence

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.tools import within_deadline
from reflect_lsp.findings import Declined, Finding, ProofFile, Report
from reflect_lsp.jobs import Job
from reflect_lsp.languages import Proof
from reflect_lsp.model.errors import DeadlineError
from reflect_lsp.processes import ToolError
from reflect_lsp.store.writing import WriteError, write_sources
from reflect_lsp.text import MASK, Edit, Patch, Snapshot, UnreadableError


def has_proof(finding: Finding) -> bool:
    """It costs nothing to ask. `proof_of` may still decline."""
    return bool(finding.grounding == "reproduced" and (finding.proof or finding.witness) and finding.path)


async def proof_of(context: Context, finding: Finding) -> Proof | Declined:
    """Where running is allowed, the new test has been seen to fail as the witness does."""
    snapshot, witness = finding.snapshot, finding.witness or ""
    if finding.failing and not has_proof(finding):
        return Declined("{} holds it already, as {}".format(*finding.failing[0]))
    if not has_proof(finding):
        return Declined("only a reproduced finding in a saved file, with a witness, has a proof to keep")
    if finding.proof:
        return _as_it_is(context, finding.proof)
    if context.is_test(snapshot):
        return Declined("the finding is in the tests themselves")
    if MASK.search(witness) or context.head.masker([snapshot]).hide(witness) != witness:
        return Declined("its witness holds a credential")
    context = context.with_buffers([snapshot])
    try:
        proof = await context.language_of(snapshot).proof(finding, context.head, context.root)
        if isinstance(proof, Declined):
            return proof
        if not proof.patch.files:
            return Declined("{} holds it already, as {}".format(*proof.test.split("::", 1)))
        for file in proof.patch.files:
            file.after.check_limits()
            file.after.text.encode(file.after.encoding)
    except ToolError as error:
        return Declined(str(error))
    except UnreadableError as error:
        return Declined(f"the test file {error}")
    except UnicodeEncodeError as error:
        return Declined(f"the test file is {error.encoding}, which cannot hold the witness")
    runner, written, test = context.runner, proof.patch.files[0].after, proof.test.partition("::")[2]
    flaw = await runner.validate_test(await context.change(), finding, written, test) if runner else None
    return Declined(context.head.masker([snapshot]).hide(flaw)) if flaw else proof


def _as_it_is(context: Context, proof: ProofFile) -> Proof | Declined:
    """It has run under this very path, which was checked then."""
    head, path = context.head, context.root / proof.path
    if head.exists(path):
        is_same = head.read(path) == proof.source.encode()
        return Declined(f"{proof.path} {'holds it already' if is_same else 'exists already'}")
    empty = Snapshot(b"", head.grammar_of(path) or head.grammars.default_for(path, head.tree), path)
    return Proof(Patch.of(empty, [Edit(empty.span, proof.source)]), proof.path)


async def keep_proofs(
    context: Context, job: Job, findings: Sequence[Finding], on_written: Callable[[Patch, Report], None]
) -> Report:
    """Writes the proofs of some findings. The report says what was not kept, and why."""
    notes, failures = [], []
    for finding in (finding for finding in findings if has_proof(finding) or finding.failing):
        place = finding.position.in_file(context.name_of(finding.snapshot) or "")
        try:
            async with within_deadline(job.budget):
                proof = await proof_of(context, finding)
            if isinstance(proof, Declined):
                notes.append(f"{place}: the proof is not kept: {proof.reason}")
                continue
            # A signal cancels us only while the loop runs.
            await asyncio.sleep(0)
            write_sources(proof.patch)
        except DeadlineError as error:
            failures.append(error.failure(finding.path, "writer"))
        except WriteError as error:
            failures.append(error.failure)
        else:
            on_written(proof.patch, Report(notes=(f"{place}: the proof is kept as {proof.test}",)))
            context = context.with_buffers(file.after for file in proof.patch.files)
    return Report(failures=tuple(failures), notes=tuple(notes))
