"""Makes the critics that ask no model: each language's analysers, the rules' queries, and runs of the code."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from string import Template

from reflect_lsp.critique.context import Context, Critic, Reports
from reflect_lsp.critique.rules import MATCH, Rule
from reflect_lsp.findings import SYNTAX_ERROR, Candidate, Evidence, Failure, Finding, Report, Reviewed
from reflect_lsp.jobs import Job
from reflect_lsp.languages import PARSE_ERROR, Diagnostic, grouped
from reflect_lsp.model.budget import Budget
from reflect_lsp.model.errors import DeadlineError
from reflect_lsp.processes import ToolError, together
from reflect_lsp.text import Edit, Patch, Snapshot, Span, listed
from reflect_lsp.text.spans import indentation

MISSING_PACKAGE = "missing-package"
"""This rule is never shown: the gate turns its findings into one note, and the verifier counts them."""
_PACKAGES_NAMED = 6
_Texts = dict[str, str]
"""Maps the name of each capture to its code."""


async def _run_tools(context: Context, job: Job) -> Reports:
    files = grouped(job.snapshots, lambda snapshot: snapshot.grammar.name)
    asked = [(name, tool) for name in files for tool in context.languages[name].analysers]
    reports = await together(*(_ask(context, tool, files[name], job.strict) for name, tool in asked))
    notes = tuple(note for name in files for note in context.toolchains[name].notes)
    yield Report.merged([*reversed(reports), Report(notes=notes)])


async def _ask(context: Context, tool: str, snapshots: Sequence[Snapshot], strict: bool) -> Report:
    toolchain = context.toolchain_of(snapshots[0])
    try:
        results = await toolchain.analyse(tool, snapshots, context)
    except ToolError as error:
        results = dict.fromkeys(snapshots, error)
    answers = {file: found for file in snapshots if not isinstance(found := results[file], ToolError)}
    findings = (one for file in answers for one in _findings(context, tool, file, answers[file], strict))
    failures = (Failure(file.path, tool, str(results[file])) for file in snapshots if file not in answers)
    reviewed = (Reviewed(file.path, (tool,)) for file in answers if file.path and toolchain.judges(file))
    return Report(tuple(findings), tuple(failures), reviewed=tuple(reviewed))


def _findings(
    context: Context, tool: str, snapshot: Snapshot, diagnostics: list[Diagnostic], strict: bool
) -> Iterator[Finding]:
    name, toolchain = context.name_of(snapshot), context.toolchain_of(snapshot)
    # A fix must break no test either.
    is_test = context.is_test(snapshot) and not strict
    for diagnostic in diagnostics:
        span = diagnostic.span
        if package := diagnostic.missing_package:
            yield Finding(snapshot, span, tool, tool, MISSING_PACKAGE, "logic", "minor", "tool", package)
            continue
        rule = context.rulebook.for_diagnostic(tool, diagnostic.code, diagnostic.message)
        if not (rule and rule.applies_to(name, is_test)):
            continue
        audible = diagnostic.code == PARSE_ERROR or (strict and rule.severity == "critical")
        if audible or not toolchain.silences(snapshot, span, rule.codes, diagnostic):
            yield _finding(tool, rule, snapshot, diagnostic, {MATCH: snapshot.slice(span)})


async def _run_queries(context: Context, job: Job) -> Reports:
    rules = [rule for rule in context.rulebook.rules if rule.query]
    for snapshot in job.snapshots if rules else ():
        # The tools are waiting to be fed meanwhile.
        await asyncio.sleep(0)
        name, text, is_test = context.name_of(snapshot), snapshot.text, context.is_test(snapshot)
        family = context.language_of(snapshot).family
        own = [rule for rule in rules if rule.is_for(family) and rule.applies_to(name, is_test)]
        for rule in (rule for rule in own if not rule.needs or re.search(rule.needs, text)):
            yield Report(tuple(_matches(context, rule, snapshot)))
        # The few built-in queries are no review by themselves.
        if snapshot.path and any(context.rulebook.is_the_teams(rule.id) for rule in own):
            yield Report(reviewed=(Reviewed(snapshot.path, ("queries",)),))


def _matches(context: Context, rule: Rule, snapshot: Snapshot) -> Iterator[Finding]:
    assert rule.query is not None
    critic, toolchain = context.rulebook.critic_of(rule).name, context.toolchain_of(snapshot)
    evidence = Evidence("query", f"matches the pattern `{rule.id}` of the critic `{critic}`")
    absent = dict.fromkeys(snapshot.grammar.capture_names(rule.query), "")
    for captures in snapshot.syntax.matches(rule.query):
        if MATCH not in captures or toolchain.silences(snapshot, captures[MATCH], rule.codes, None):
            continue
        texts = absent | {name: snapshot.slice(span) for name, span in captures.items()}
        found = _finding("query", rule, snapshot, Diagnostic(rule.id, "", captures[MATCH]), texts)
        yield replace(found, critic=critic, evidence=(evidence,))


def _finding(tool: str, rule: Rule, snapshot: Snapshot, diagnostic: Diagnostic, texts: _Texts) -> Finding:
    message = " ".join(Template(rule.message or "").safe_substitute(texts).split()) or diagnostic.message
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
        proposal=diagnostic.fix or _proposal(rule, snapshot, diagnostic.span, texts),
    )


def _proposal(rule: Rule, snapshot: Snapshot, span: Span, texts: _Texts) -> Candidate | None:
    """The later lines of a template are indented like the line that it starts on."""
    if rule.fix is None:
        return None
    line_break = snapshot.newline + indentation(snapshot.slice(snapshot.lines.whole(span)))
    text = Template(rule.fix.strip("\n").replace("\n", line_break)).safe_substitute(texts)
    edits = snapshot.syntax.with_imports([Edit(span, text)], rule.imports)
    return Candidate(Patch.of(snapshot, edits), "", "template", rule.safe)


def missing_notes(context: Context, findings: Sequence[Finding]) -> Iterator[str]:
    """Yields one note for the missing packages of each language."""
    imports = (finding for finding in findings if finding.rule == MISSING_PACKAGE)
    for advice, some in grouped(imports, lambda f: context.toolchain_of(f.snapshot).install_advice).items():
        packages = listed(sorted({finding.message for finding in some}), _PACKAGES_NAMED)
        yield f"Not installed, so their uses are not type-checked: {packages}. {advice}"


TOOLS = Critic("tools", "analysis", _run_tools)
QUERIES = Critic("query", "analysis", _run_queries)


@asynccontextmanager
async def within_deadline(budget: Budget | None) -> AsyncIterator[None]:
    """One command has one deadline, whatever it spends the time on. Raises DeadlineError."""
    try:
        async with asyncio.timeout(budget.seconds_left() + 0.01 if budget else None):
            yield
    except TimeoutError:
        if budget:
            budget.seconds_left()
        raise


async def _critique(context: Context, job: Job) -> Reports:
    broken = {finding.snapshot for finding in job.known if finding.rule == SYNTAX_ERROR}
    job = replace(job, targets=tuple(target for target in job.targets if target.snapshot not in broken))
    assert context.runner is not None
    try:
        async with aclosing(context.runner.critique(await context.change(), job)) as reports:
            while True:
                async with within_deadline(job.budget):
                    report = await anext(reports, None)
                if report is None:
                    break
                yield report
    except DeadlineError as error:
        yield Report(failures=tuple(error.failure(snapshot.path, "run") for snapshot in job.snapshots))


RUNS = Critic("run", "run", _critique, requires=lambda context: context.settings.run)
