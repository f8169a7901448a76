"""Failing examples as findings: one for each cause, on the likeliest statement of the code under review."""

import math
import re
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from reflect_lsp.findings import Evidence, Failure, Finding, Related, Report
from reflect_lsp.languages import run_rules
from reflect_lsp.languages.python.repair.small_edits.scope import docstring_of
from reflect_lsp.languages.python.runner.diagnosis import Diagnosis, diagnose, narrowest, symptoms_of
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.runner.sources import Place
from reflect_lsp.languages.python.runner.suspects import CHANGED
from reflect_lsp.languages.python.runner.wording import assertion_of, explained, sentence
from reflect_lsp.languages.python.syntax.nodes import definition_of, header, span_of
from reflect_lsp.languages.python.syntax.outline import assigned_name, module_statements, statement_of
from reflect_lsp.review.critic import Target
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

CRITIC = "run"
BaseOf = Callable[[Snapshot], Awaitable[Snapshot | None]]

_NAMED = 3
_MOST_FILES = 4


@dataclass(frozen=True)
class Subject:
    """A file under review, and what its examples showed."""

    target: Target
    runner: ModuleRunner
    symbols: frozenset[str]
    results: Sequence[TestResult]

    def is_reached_by(self, result: TestResult) -> bool:
        """A failure also counts when it may have read one of the file's constants."""
        path, is_test = self.runner.path, self.runner.context.tests.is_test_code
        if result.source == path and result.example.name in self.symbols:
            return True
        if any(place[0] == path and place[1] in self.symbols for place in result.reach):
            return True
        has_constants = any(
            u.symbol in self.symbols for u in self.runner.snapshot.units if u.kind != "function"
        )
        return has_constants and not is_test(path) and result.outcome.failing and result in self.results


class Failures:
    def __init__(self, subjects: Sequence[Subject], base_of: BaseOf, known: Sequence[Finding]) -> None:
        self._subjects = subjects
        self._known = [finding for finding in known if finding.at_least("major")]
        self._base_of = base_of
        self._results = list({(r.source, r.example): r for s in subjects for r in s.results}.values())

    async def reports(self) -> AsyncIterator[Report]:
        failing = [r for r in self._results if r.outcome.failing]
        left = [r for r in failing if any(subject.is_reached_by(r) for subject in self._subjects)]
        while left:
            seed = narrowest(self._subjects[0].runner, left)
            report, explains = await self._report(seed, left)
            left = [result for result in left if result is not seed and result not in explains]
            yield report

    async def _report(self, seed: TestResult, left: Sequence[TestResult]) -> tuple[Report, list[TestResult]]:
        """What there is to say about one failure, and the others that it accounts for."""
        involved = [subject for subject in self._subjects if subject.is_reached_by(seed)]
        is_test = involved[0].runner.context.tests.is_test_code
        for subject in involved:
            if refusal := self._refusal(seed, subject):
                alike = seed.outcome.error, seed.outcome.message
                return refusal, [r for r in left if (r.outcome.error, r.outcome.message) == alike]
        best: tuple[Subject, Diagnosis] | None = None
        for subject in await self._likeliest(seed, involved):
            diagnosis = await self._diagnosis(subject, seed)
            if diagnosis is None:
                return Report(), []
            if diagnosis.locations and (not best or diagnosis.strength > best[1].strength):
                best = subject, diagnosis
            if any(not cure.edit.cost for cure in diagnosis.cures):
                break
        if best is None:
            return self._at_the_example(seed, involved), []
        subject, diagnosis = best[0], _corroborated(best[1], best[0].runner.snapshot, self._known)
        top = diagnosis.locations[0]
        place = (subject.runner.path, subject.runner.snapshot.unit_at(top.span.start).symbol)
        is_sure = bool(diagnosis.cures) or CHANGED in top.reasons
        if not is_sure and (elsewhere := await self._changed_elsewhere(subject.runner, seed)):
            others = [result for result in left if elsewhere in result.reach]
            return _outside(seed, f"`{elsewhere[1]}` in {elsewhere[0]}"), others
        shared = {place} if place in seed.reach else {p for p in seed.reach if not is_test(p[0])}
        others = [
            r for r in left if r is not seed and (r.reach & shared or self._uses_constant(r, place, top.span))
        ]
        selection = subject.target.selection
        if selection and not selection.overlaps(top.span):
            line = subject.runner.snapshot.lines.line_of(top.span.start) + 1
            return _outside(seed, f"line {line} of {subject.runner.path}"), others
        return Report((_finding(subject.runner, seed, others, diagnosis),)), others

    async def _likeliest(self, seed: TestResult, involved: Sequence[Subject]) -> list[Subject]:
        """The few files that are searched: those just changed, then those whose code fewest passing tests run."""
        passes = Counter(
            p for r in self._results if r.outcome.status == "passed" for p in r.reach & seed.reach
        )
        names = involved[0].runner.context.sources.names_in(seed.reach)
        ranks = []
        for subject in involved:
            runner = subject.runner
            if runner.context.tests.is_test_code(runner.path) or (
                seed.example.kind != "test" and seed.source != runner.path
            ):
                continue
            base = await self._base_of(runner.snapshot)
            is_settled = base is None or base.data == runner.snapshot.data
            own = [passes[place] for place in seed.reach if place[0] == runner.path]
            has_constant = any(assigned_name(s) in names for s in module_statements(runner.snapshot))
            has_constant |= any(u.kind == "class" and u.name in names for u in runner.snapshot.units)
            if own or has_constant or not is_settled or len(involved) == 1:
                ranks.append(((is_settled, min(own, default=math.inf)), subject))
        return [subject for _, subject in sorted(ranks, key=lambda pair: pair[0])[:_MOST_FILES]]

    async def _diagnosis(self, subject: Subject, seed: TestResult) -> Diagnosis | None:
        runner = subject.runner
        try:
            return await diagnose(
                runner, await self._base_of(runner.snapshot), symptoms_of(runner, seed, self._results)
            )
        finally:
            if len(self._subjects) > 1:
                await runner.close()

    def _uses_constant(self, result: TestResult, place: Place, span: Span) -> bool:
        """True when the fault is outside any function, in a statement that the example's code names."""
        sources = self._subjects[0].runner.context.sources
        snapshot = sources.overlays[place[0]]
        if snapshot.unit_at(span.start).kind == "function":
            return False
        name = (
            snapshot.lines.text(snapshot.lines.line_of(span.start))
            .replace(":", "=")
            .partition("=")[0]
            .strip()
        )
        return name in sources.names_in(result.reach) or (name.isidentifier() and name in result.example.text)

    async def _changed_elsewhere(self, runner: ModuleRunner, seed: TestResult) -> Place | None:
        """A function outside the review that the failure ran, and that was just changed."""
        sources = runner.context.sources
        for path in sorted({path for path, _ in seed.reach} - sources.overlays.keys()):
            snapshot = sources.snapshot(path)
            base = (
                await self._base_of(snapshot)
                if snapshot and not runner.context.tests.is_test_code(path)
                else None
            )
            if snapshot and base and base.data != snapshot.data:
                same = {unit.identity for unit in base.units}
                for unit in snapshot.units:
                    if (path, unit.symbol) in seed.reach and unit.identity not in same:
                        return path, unit.symbol
        return None

    def _at_the_example(self, seed: TestResult, involved: Sequence[Subject]) -> Report:
        """For a failure that ran none of the product under review, the example's own text is the place."""
        own = [subject for subject in involved if subject.runner.path == seed.source]
        tests = [s for s in involved if any(path == s.runner.path for path, _ in seed.outcome.frames)]
        if not own and not tests:
            return _never_entered(seed, involved)
        runner = (own or tests)[0].runner
        snapshot, assertion = runner.snapshot, assertion_of(runner.context.sources, seed)
        lines = [line for path, line in seed.outcome.frames if path == runner.path]
        unit = next(
            (u for u in snapshot.units if seed.example.name.replace("::", ".").endswith(u.symbol)), None
        )
        if assertion and own:
            span = assertion[2]
        elif lines:
            span = snapshot.stripped(snapshot.lines.span(lines[-1] - 1))
        else:
            span = _example_line(
                snapshot, span_of(docstring_of(snapshot, unit or snapshot.units[0]) or snapshot.root), seed
            )
            span = span if seed.example.kind == "doctest" or not unit else _first_line(snapshot, unit.span)
        return Report((_finding(runner, seed, [], Diagnosis(), span),))

    def _refusal(self, seed: TestResult, subject: Subject) -> Report | None:
        """For a test that calls a function with the wrong arguments, or asks for a name that is gone."""
        runner, outcome, is_test = subject.runner, seed.outcome, subject.runner.context.tests.is_test_code
        if is_test(runner.path) or not outcome.frames or not is_test(outcome.frames[-1][0]):
            return None
        # A function that ran may be the one that should have set the attribute.
        is_absent = outcome.error == "AttributeError" and all(path != runner.path for path, _ in seed.reach)
        name = runner.path.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]
        if is_absent and re.match(rf"module '([\w.]+\.)?{re.escape(name)}' has no", outcome.message):
            return _unplaced(runner, seed)
        for unit in runner.snapshot.units:
            refuses = outcome.error == "TypeError" and outcome.message.startswith(f"{unit.symbol}() ")
            lacks = is_absent and re.match(rf"(type object )?'{re.escape(unit.name)}' ", outcome.message)
            top = statement_of(runner.snapshot, unit) if refuses or lacks else None
            if top and unit.symbol in subject.symbols:
                return Report((_finding(runner, seed, [], Diagnosis(), header(definition_of(top))),))
        return None


def _corroborated(diagnosis: Diagnosis, snapshot: Snapshot, known: Sequence[Finding]) -> Diagnosis:
    """Where no edit has shown the cause, a suspect in which a tool sees a fault goes first."""
    for location in diagnosis.locations if not diagnosis.cures else ():
        for fault in known:
            if fault.path == snapshot.path and not fault.lead and fault.span.overlaps(location.span):
                first = replace(
                    location, reasons=(f"{fault.critic} finds {fault.rule} here", *location.reasons)
                )
                return replace(
                    diagnosis, locations=(first, *(x for x in diagnosis.locations if x != location))
                )
    return diagnosis


def _never_entered(seed: TestResult, involved: Sequence[Subject]) -> Report:
    """For a failure that ran no function under review, and whose test is not under review."""
    runner = involved[0].runner
    names = runner.context.sources.names_in(seed.reach)
    is_named = any(unit.name in names for subject in involved for unit in subject.runner.snapshot.units)
    ran_others = any(not runner.context.tests.is_test_code(path) for path, _ in seed.reach)
    if seed.outcome.spawns or (is_named and not ran_others):
        return _unplaced(runner, seed)
    return _outside(seed, "code that it calls")


def _example_line(snapshot: Snapshot, docstring: Span, seed: TestResult) -> Span:
    call = seed.outcome.call.removesuffix("...").encode()
    at = snapshot.data.find(call, docstring.start, docstring.end) if call else -1
    return Span(at, at + len(call)) if at >= 0 else _first_line(snapshot, docstring)


def _first_line(snapshot: Snapshot, span: Span) -> Span:
    return snapshot.stripped(snapshot.lines.span(snapshot.lines.line_of(span.start)))


def _unplaced(runner: ModuleRunner, seed: TestResult) -> Report:
    """A test of this code fails, and no statement can be blamed. That is no clean review."""
    shown = sentence(explained(runner.context.sources, seed), runner.context.launch.settings.run_timeout)
    message = f"{seed.label} fails, and the cause could not be traced: {shown}"
    return Report(failures=(Failure(runner.snapshot.path, CRITIC, message),))


def _outside(seed: TestResult, where: str) -> Report:
    return Report(
        notes=(f"{seed.label} fails, most likely because of {where}, which is outside this review",)
    )


def _finding(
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
        more = f" and {len(others) - _NAMED} more" if len(others) > _NAMED else ""
        evidence.append(Evidence("also failing", ", ".join(other.label for other in others[:_NAMED]) + more))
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
    )
