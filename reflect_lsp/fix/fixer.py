"""Finds a verified edit for a finding: a fix, by asking the revisers in turn, or a test that keeps its proof."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.tools import within_deadline
from reflect_lsp.findings import SYNTAX_ERROR, Candidate, Declined, Failure, Finding, Fix, ProofFile, Report
from reflect_lsp.fix.scope import changed_parameters, objection
from reflect_lsp.fix.verifier import Rejected, UncheckedError, Verifier
from reflect_lsp.jobs import Job, Task
from reflect_lsp.languages import Proof
from reflect_lsp.model.budget import Budget
from reflect_lsp.model.errors import DeadlineError, ModelError
from reflect_lsp.processes import ToolError, together
from reflect_lsp.store.writing import WriteError, write_sources
from reflect_lsp.text import MASK, Edit, FileEdits, Patch, Snapshot, Span, UnreadableError, cover
from reflect_lsp.text.spans import written

_LINES_AROUND_A_SYNTAX_ERROR = 12
# What is remembered of a failed check. The details hold code, and concern one finding only.
_GENERAL = {
    "scope": "they changed more than the flagged unit, or hid the fault",
    "syntax": "they did not parse",
    "lint": "they brought in a new lint finding, such as an undefined name",
    "types": "they brought in a type error",
    "resolved": "they left the fault in place",
    "witness": "the failing example still failed",
    "tests": "they broke a passing test",
    "behaviour": "they changed behaviour that had to stay",
}

Contents = frozenset[bytes]
"""A version is known again by what its files hold."""


@dataclass(frozen=True)
class Attempt:
    """Holds a fix, or the reason why there is none."""

    fix: Fix | None = None
    declined: Declined | None = None
    failure: Failure | None = None
    is_withheld: bool = False
    """There is a fix, but a person has to decide on it."""

    @property
    def reason(self) -> str:
        return self.failure.message if self.failure else self.declined.reason if self.declined else ""


def contents_of(snapshots: Iterable[Snapshot]) -> Contents:
    return frozenset(snapshot.data for snapshot in snapshots)


def bounds_of(finding: Finding) -> Span:
    snapshot = finding.snapshot
    if finding.rule != SYNTAX_ERROR:
        return cover([snapshot.unit_at(finding.span.start).span, finding.span])
    # Units are a guess where the code does not parse, and a parser notices a fault late.
    first = max(1, finding.line - _LINES_AROUND_A_SYNTAX_ERROR)
    return snapshot.line_range(first, min(finding.line + 2, len(snapshot.lines)))


class Fixer:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._verifier = Verifier(context)

    async def _proposals(self, task: Task) -> AsyncGenerator[Candidate | Declined, None]:
        """Yields the cheapest first. The next is asked for only when one was rejected."""
        context, snapshot = self._context, task.finding.snapshot
        for candidate in context.language_of(snapshot).candidates(task.finding):
            yield candidate
        if task.budget and (runner := context.runner):
            async with within_deadline(task.budget):
                repairs = await runner.repairs(await context.with_buffers([snapshot]).change(), task)
            for repair in repairs:
                yield repair
        if task.budget and context.model:
            from reflect_lsp.fix.model_reviser import revisions

            async with aclosing(revisions(context, task)) as proposals:
                async for proposal in proposals:
                    yield proposal

    async def fix(self, task: Task, avoid: Collection[Contents] = ()) -> Attempt:
        """Returns the first candidate that passes, and whose result is not one of `avoid`."""
        context, finding = self._context, task.finding
        if finding.ambiguous:
            return Attempt(declined=Declined("its quote fits several places, so the place is unsure"))
        declined = Declined("no tool has a fix for it" + ("" if context.model else ", and no model is set"))
        try:
            async with aclosing(self._proposals(task)) as proposals:
                async for proposal in proposals:
                    if isinstance(proposal, Declined):
                        declined = proposal
                    elif isinstance(verdict := await self._judge(task, proposal, avoid), Fix):
                        if reason := await objection(context, task, verdict):
                            verdict = replace(verdict, notes=(*verdict.notes, reason), objection=reason)
                        return Attempt(verdict)
                    else:
                        task.lessons.append(f"Tried {described(proposal.patch)}. It failed {verdict}.")
                        name = f'the fix "{proposal.title}"' if proposal.title else "its fix"
                        declined = Declined(f"{name} failed {verdict}")
        except ModelError as error:
            return Attempt(failure=error.failure(finding.path, "reviser", finding.symbol))
        except UncheckedError as error:
            return Attempt(failure=error.failure)
        return Attempt(declined=declined)

    async def _judge(self, task: Task, candidate: Candidate, avoid: Collection[Contents]) -> Fix | Rejected:
        verdict = await self._verifier.verify(task, candidate)
        if candidate.source == "model" and isinstance(verdict, Rejected):
            self._context.learning.record(task.finding, "rejected", _GENERAL[verdict.check])
        elif candidate.source == "model":
            self._context.learning.record(task.finding, "verified")
        if isinstance(verdict, Fix) and contents_of(verdict.patch.results) in avoid:
            return Rejected("scope", "that version is known already; find another way")
        return verdict

    async def suggest(self, report: Report, budget: Budget, among: Iterable[Finding] | None = None) -> Report:
        """Gives each of a report's findings, or each of those `among` them, a verified fix where there is one."""
        wanted = set(map(id, report.findings if among is None else among))
        spent_before, slots = budget.usage, asyncio.Semaphore(self._context.settings.concurrency)

        async def with_fix(finding: Finding) -> Report:
            if id(finding) not in wanted:
                return Report((finding,))
            async with slots:
                attempt = await self.fix(Task(finding, bounds_of(finding), budget, try_again=False))
            return Report((finding.with_fix(attempt.fix),), (attempt.failure,) if attempt.failure else ())

        fixed = await together(*map(with_fix, report.findings))
        self._context.learning.memory.add_usage(spent := budget.usage - spent_before)
        return Report.merged([replace(report, findings=()), *fixed, Report(usage=spent)])


def described(patch: Patch) -> str:
    if patch.collides:
        return "edits that overlap"
    return " with ".join(_described(file) for file in patch.files if file.edits)


def _described(file: FileEdits) -> str:
    """Quotes the lines that edits produce, never cut short, so that the masker still knows a credential in them."""
    lines = file.after.lines
    rows = sorted({row for span in written(file.edits) for row in lines.covered(span)})
    result = " / ".join(filter(None, (lines.text(row).strip() for row in rows)))
    return f"`{result}`" if 0 < len(result) <= 300 else "a long edit" if result else "an empty edit"


def why_only_suggested(finding: Finding, fix: Fix) -> str | None:
    """Says why `--fix` does not write a fix, or returns None."""
    if finding.rests_on_model:
        return "only the model says what the right result is"
    changes = (change for file in fix.patch.files[1:] for change in changed_parameters(file))
    if any(new[: len(old)] != old for _, old, new in changes):
        return "it renames or drops a parameter, and a caller that no tool can follow may pass that"
    guess = "a search over small edits found it, and an edit can pass the tests without being right"
    return fix.objection or (guess if fix.source == "search" else None)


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
