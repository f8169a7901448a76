"""Makes a critic of each language's linter and type checker."""

from collections.abc import AsyncGenerator, Iterator, Sequence

from reflect_lsp.critique.context import Context, Critic
from reflect_lsp.critique.rules import MATCH, Rule, message_of, proposal_of
from reflect_lsp.findings import SYNTAX_ERROR, Evidence, Failure, Finding, Report, Reviewed
from reflect_lsp.jobs import Job
from reflect_lsp.languages import PARSE_ERROR, Diagnostic, grouped
from reflect_lsp.processes import ToolError, together
from reflect_lsp.text import Snapshot

MISSING_PACKAGE = "missing-package"
"""This rule is never shown: the gate turns its findings into one note, and the verifier counts them."""


async def _critique(context: Context, job: Job) -> AsyncGenerator[Report, None]:
    files = grouped(job.snapshots, lambda snapshot: snapshot.grammar.name)
    asked = [(name, tool) for name in files for tool in context.languages[name].analysers]
    reports = await together(*(_ask(context, tool, files[name], job.strict) for name, tool in asked))
    notes = tuple(note for name in files for note in context.toolchains[name].notes)
    yield Report.merged([*reversed(reports), Report(notes=notes)])


async def _ask(context: Context, tool: str, snapshots: Sequence[Snapshot], strict: bool) -> Report:
    try:
        results = await context.toolchain_of(snapshots[0]).analyse(tool, snapshots, context)
    except ToolError as error:
        results = dict.fromkeys(snapshots, error)
    findings: list[Finding] = []
    failures: list[Failure] = []
    reviewed: list[Reviewed] = []
    for snapshot in snapshots:
        if isinstance(result := results[snapshot], ToolError):
            failures.append(Failure(snapshot.path, tool, str(result)))
        else:
            findings += _findings(context, tool, snapshot, result, strict)
            if snapshot.path and context.toolchain_of(snapshot).judges(snapshot):
                reviewed.append(Reviewed(snapshot.path, (tool,)))
    return Report(tuple(findings), tuple(failures), reviewed=tuple(reviewed))


def _findings(
    context: Context, tool: str, snapshot: Snapshot, diagnostics: list[Diagnostic], strict: bool
) -> Iterator[Finding]:
    name, toolchain = context.name_of(snapshot), context.toolchain_of(snapshot)
    # A fix must break no test either.
    is_test = context.is_test(snapshot) and not strict
    for diagnostic in diagnostics:
        if package := diagnostic.missing_package:
            yield Finding(
                snapshot, diagnostic.span, tool, tool, MISSING_PACKAGE, "logic", "minor", "tool", package
            )
            continue
        rule = context.rulebook.for_diagnostic(tool, diagnostic.code, diagnostic.message)
        if not (rule and rule.applies_to(name, is_test)):
            continue
        audible = diagnostic.code == PARSE_ERROR or (strict and rule.severity == "critical")
        if audible or not toolchain.silences(snapshot, diagnostic.span, rule.codes, diagnostic):
            yield _finding(tool, rule, snapshot, diagnostic)


def _finding(tool: str, rule: Rule, snapshot: Snapshot, diagnostic: Diagnostic) -> Finding:
    captured = {MATCH: snapshot.slice(diagnostic.span)}
    proposal = diagnostic.fix or proposal_of(rule, snapshot, diagnostic.span, captured)
    message = message_of(rule, captured) or diagnostic.message
    return Finding(
        snapshot,
        diagnostic.span,
        critic=tool,
        engine=tool,
        rule=rule.id,
        category="edge-case" if diagnostic.certainty == "sometimes" else rule.category,
        severity=(rule.severity or "major") if diagnostic.certainty == "sure" else "minor",
        grounding="tool",
        message=f"Syntax error: {message}" if rule.id == SYNTAX_ERROR else message,
        evidence=(Evidence(tool, f"{diagnostic.code}: {diagnostic.message}", diagnostic.message),),
        why=rule.why,
        related=diagnostic.related,
        lead=rule.lead and not diagnostic.is_confirmed,
        proposal=proposal,
    )


TOOLS = Critic("tools", "analysis", _critique)
