"""What is said of a failing example, and where it is said when no statement can be blamed."""

import re
from collections.abc import Sequence
from dataclasses import replace

from reflect_lsp.findings import Evidence, Failure, Finding, Related, Report
from reflect_lsp.languages import run_rules
from reflect_lsp.languages.python.runner.dating import Dated
from reflect_lsp.languages.python.runner.diagnosis import (
    Diagnosis,
)
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.runner.subjects import Subject
from reflect_lsp.languages.python.runner.wording import assertion_of, explained, sentence
from reflect_lsp.languages.python.syntax.grammar import root_of
from reflect_lsp.languages.python.syntax.nodes import definition_of, header, span_of
from reflect_lsp.languages.python.syntax.outline import (
    docstring_of,
    statement_of,
)
from reflect_lsp.languages.running.sentences import (
    AT_THE_BASE,
    CRITIC,
    caused_outside,
    some_of,
)
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_MOST_FILES = 4


def failure_finding(
    runner: ModuleRunner,
    seed: TestResult,
    others: Sequence[TestResult],
    diagnosis: Diagnosis,
    span: Span | None = None,
) -> Finding:
    sources, seconds = runner.context.sources, runner.context.launch.settings.run_timeout
    outcome, assertion = explained(sources, seed), assertion_of(sources, seed)
    where = f"{seed.label} (line {assertion[1]})" if assertion else seed.label
    evidence = [Evidence(seed.example.kind, f"{sentence(outcome, seconds)}, in {where}")]
    if outcome.frames and outcome.frames[-1][0] not in (runner.path, seed.source):
        evidence.append(Evidence("traceback", "it ends at {}:{}".format(*outcome.frames[-1])))
    if others:
        evidence.append(Evidence("also failing", some_of([other.label for other in others])))
    locations = diagnosis.locations
    if locations and locations[0].reasons:
        evidence.append(Evidence("why here", "; ".join(locations[0].reasons)))
    has_test = any(result.example.kind == "test" for result in (seed, *others))
    return Finding(
        runner.snapshot,
        span or locations[0].span,
        CRITIC,
        "run",
        run_rules.FAILING_TEST if has_test else run_rules.FAILING_DOCTEST,
        "logic",
        # A docstring that nothing checks may be the one that is wrong.
        "critical" if has_test else "major",
        "reproduced",
        sentence(outcome, seconds, headline=True),
        evidence=tuple(evidence),
        related=tuple(
            Related(other.span, f"Or here: {'; '.join(other.reasons)}") for other in locations[1:4]
        ),
        method="run",
    )


def with_date(finding: Finding, dated: Dated) -> Finding:
    said = AT_THE_BASE.get(dated.since or "")
    evidence = (
        (*finding.evidence[:1], Evidence("before", said), *finding.evidence[1:]) if said else finding.evidence
    )
    return replace(finding, since=dated.since, evidence=evidence)


def as_illustration(finding: Finding) -> Finding:
    """An example that nobody runs, and that failed already, often assumes what only its prose says."""
    if finding.rule != run_rules.FAILING_DOCTEST:
        return finding
    caveat = Evidence("caveat", "the project's own tests leave this docstring out, so it may only illustrate")
    return replace(finding, severity="minor", lead=True, evidence=(*finding.evidence, caveat))


def at_the_example(seed: TestResult, involved: Sequence[Subject]) -> Report:
    """For a failure that ran none of the product under review, the example's own text is the place."""
    own = [subject for subject in involved if subject.runner.path == seed.source]
    tests = [s for s in involved if any(path == s.runner.path for path, _ in seed.outcome.frames)]
    if not own and not tests:
        return _never_entered(seed, involved)
    runner = (own or tests)[0].runner
    snapshot, assertion = runner.snapshot, assertion_of(runner.context.sources, seed)
    lines = [line for path, line in seed.outcome.frames if path == runner.path]
    unit = next((u for u in snapshot.units if seed.example.name.replace("::", ".").endswith(u.symbol)), None)
    if assertion and own:
        span = assertion[2]
    elif lines:
        span = snapshot.stripped(snapshot.lines.span(lines[-1] - 1))
    else:
        span = _example_line(
            snapshot,
            span_of(docstring_of(snapshot, unit or snapshot.units[0]) or root_of(snapshot)),
            seed,
        )
        span = span if seed.example.kind == "doctest" or not unit else _first_line(snapshot, unit.span)
    return Report((failure_finding(runner, seed, [], Diagnosis(), span),))


def wrong_call(seed: TestResult, subject: Subject) -> Report | None:
    """For a test that calls a function with the wrong arguments, or asks for a name that is gone."""
    runner, outcome, is_test = subject.runner, seed.outcome, subject.runner.context.tests.is_test_code
    if is_test(runner.path) or not outcome.frames or not is_test(outcome.frames[-1][0]):
        return None
    # A function that ran may be the one that should have set the attribute.
    is_absent = outcome.error == "AttributeError" and all(path != runner.path for path, _ in seed.reach)
    name = runner.path.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]
    if is_absent and re.match(rf"module '([\w.]+\.)?{re.escape(name)}' has no", outcome.message):
        return unplaced(runner, seed)
    for unit in runner.snapshot.units:
        refuses = outcome.error == "TypeError" and outcome.message.startswith(f"{unit.symbol}() ")
        lacks = is_absent and re.match(rf"(type object )?'{re.escape(unit.name)}' ", outcome.message)
        top = statement_of(runner.snapshot, unit) if refuses or lacks else None
        if top and unit.symbol in subject.symbols:
            return Report((failure_finding(runner, seed, [], Diagnosis(), header(definition_of(top))),))
    return None


def _never_entered(seed: TestResult, involved: Sequence[Subject]) -> Report:
    """For a failure that ran no function under review, and whose test is not under review."""
    runner = involved[0].runner
    names = runner.context.sources.names_in(seed.reach)
    is_named = any(unit.name in names for subject in involved for unit in subject.runner.snapshot.units)
    ran_others = any(not runner.context.tests.is_test_code(path) for path, _ in seed.reach)
    if seed.outcome.spawns or (is_named and not ran_others):
        return unplaced(runner, seed)
    return caused_outside(seed.label, "code that it calls")


def _example_line(snapshot: Snapshot, docstring: Span, seed: TestResult) -> Span:
    call = seed.outcome.call.removesuffix("...").encode()
    at = snapshot.data.find(call, docstring.start, docstring.end) if call else -1
    return Span(at, at + len(call)) if at >= 0 else _first_line(snapshot, docstring)


def _first_line(snapshot: Snapshot, span: Span) -> Span:
    return snapshot.stripped(snapshot.lines.span(snapshot.lines.line_of(span.start)))


def unplaced(runner: ModuleRunner, seed: TestResult) -> Report:
    """A test of this code fails, and no statement can be blamed. That is no clean review."""
    shown = sentence(explained(runner.context.sources, seed), runner.context.launch.settings.run_timeout)
    message = f"{seed.label} fails, and the cause could not be traced: {shown}"
    return Report(failures=(Failure(runner.snapshot.path, CRITIC, message),))
