"""Crash search: a function that fails on generated inputs, or breaks its declared return type."""

import ast
import builtins
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from reflect_lsp.findings import Evidence, Finding
from reflect_lsp.languages import run_rules
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunOptions
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.runner.shapes import Signature, signature_of
from reflect_lsp.languages.python.runner.sources import Needs
from reflect_lsp.languages.python.runner.wording import sentence
from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import root_of
from reflect_lsp.languages.python.syntax.nodes import (
    ancestors,
    definition_of,
    header,
    span_of,
    statement_at,
    text_of,
)
from reflect_lsp.languages.python.syntax.outline import statement_of
from reflect_lsp.languages.python.syntax.small_edits.scope import Scope, is_binding
from reflect_lsp.languages.running.sentences import CRITIC, clipped
from reflect_lsp.store.memo import Codec, Recording, typed
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import Unit

INPUTS = 60
CALL = RunOptions(seconds=0.2, hangs=4)

_HANG, _WRONG_TYPE = "<hang>", "<type>"
_EDGE_HANG_SECONDS = 2.0
_BLIND = ("NameError", "UnboundLocalError", "AttributeError", "TypeError")
"""No value of the right type excuses these."""
_UNLESS_TEXT = ("IndexError", "ZeroDivisionError", "RecursionError", "MemoryError", _HANG)
"""Nor these, unless the function reads the module's state, or parses text, which random text never fits."""


@dataclass(frozen=True)
class _Fault:
    rule: str
    is_major: bool
    start: int
    end: int
    """Offsets in the unit, which hold when it moves."""
    message: str
    evidence: str
    call: str


_CODEC: Codec[list[_Fault]] = typed(list[_Fault])


def signature_for(runner: ModuleRunner, unit: Unit, results: Sequence[TestResult]) -> Signature | None:
    """With the arguments that examples gave it."""
    place = (runner.path, unit.symbol)
    usable = (result for result in results if result.outcome.status == "passed" or result.outcome.failing)
    samples = [arguments for result in usable for where, arguments in result.samples if where == place]
    return signature_of(runner.snapshot, unit, samples[:40])


def fault_of(signature: Signature, outcome: Outcome) -> str | None:
    """The fault that a call shows: an exception's class, a hang or a wrong type. A `raise` is none."""
    if outcome.status == "hung":
        # Code that waits is not stuck: it may be meant to sleep or to serve.
        return None if outcome.waiting else _HANG
    if outcome.status == "failed":
        is_documented = bool(outcome.error) and re.search(
            rf"\b{re.escape(outcome.error)}\b", signature.docstring
        )
        is_meant = outcome.deliberate or bool(is_documented) or outcome.error == "SystemExit"
        is_meant |= (signature.is_guessed or not signature.is_hinted) and outcome.error in (
            "TypeError",
            "AttributeError",
            "KeyError",
        )
        return None if is_meant or not outcome.frames else outcome.error or "a crash"
    try:
        value = ast.literal_eval(outcome.actual or "<>")
    except (SyntaxError, ValueError, TypeError, RecursionError):
        return None
    # Only a result of built-in types is judged: another class may print like one.
    return (
        _WRONG_TYPE
        if outcome.is_plain and not signature.is_guessed and not signature.returns.admits(value)
        else None
    )


def _is_the_systems(outcome: Outcome) -> bool:
    error = getattr(builtins, outcome.error, None)
    return isinstance(error, type) and issubclass(error, OSError)


async def search_crashes(
    runner: ModuleRunner, unit: Unit, results: Sequence[TestResult], wants_leads: bool, may_run: bool
) -> list[Finding]:
    reaching = [result for result in results if (runner.path, unit.symbol) in result.reach]
    if any(result.outcome.failing for result in reaching):
        return []
    is_proven = any(result.outcome.status == "passed" for result in reaching)
    if is_proven and not wants_leads and "->" not in unit.text:
        return []
    signature = signature_for(runner, unit, reaching)
    if signature is None or signature.returns_text.endswith(("NoReturn", "Never")):
        return []
    if is_proven and not wants_leads and signature.returns.kind == "unknown":
        return []
    context = runner.context
    key = context.key(
        "crashes", runner.path, unit.identity, repr(signature.parameters), is_proven, wants_leads
    )

    async def search(recording: Recording) -> list[_Fault]:
        if (await runner.load()).module.status != "passed":
            recording.lasts = False
            return []
        searching = _Search(runner, unit, signature, is_proven)
        found = await searching.faults(wants_leads)
        context.sources.record(recording, searching.needs)
        return found

    faults = await context.memo.get(key, _CODEC, search if may_run else None, context.sources)
    return [_finding(runner.snapshot, unit, fault) for fault in faults or ()]


class _Search:
    def __init__(self, runner: ModuleRunner, unit: Unit, signature: Signature, is_proven: bool) -> None:
        self.needs: Needs = {}
        self._runner, self._unit, self._signature = runner, unit, signature
        self._is_proven = is_proven

    async def faults(self, wants_leads: bool) -> list[_Fault]:
        from reflect_lsp.languages.python.runner.inputs import generate

        runner, signature = self._runner, self._signature
        inputs = await generate(signature, INPUTS)
        options = RunOptions(CALL.seconds, "calls", hangs=CALL.hangs)
        outcomes = await runner.run([Example("call", signature.symbol, text) for text in inputs], options)
        self.needs = runner.needs_of(outcomes)
        kinds: dict[str, set[str]] = defaultdict(set)
        # A made-up text names no file or host, in whichever way the line that asks for one refuses it.
        outward = {outcome.frames[-1:] for outcome in outcomes if outcome.frames and _is_the_systems(outcome)}
        for text, outcome in zip(inputs, outcomes, strict=False):
            if (kind := fault_of(signature, outcome)) and outcome.frames[-1:] not in outward:
                kinds[kind].add(text)
        returned = sum(outcome.status == "passed" for outcome in outcomes)
        crashed = sum(len(texts) for kind, texts in kinds.items() if kind != _WRONG_TYPE)
        always = not returned and not self._is_proven and 2 * crashed >= len(outcomes)
        found = []
        crashes = [kind for kind in kinds if kind != _WRONG_TYPE]
        if crashes:
            kind = max(crashes, key=lambda kind: len(kinds[kind]))
            first = outcomes[inputs.index(min(kinds[kind], key=len))]
            is_major = always and self._is_inexcusable(kind, first)
            if is_major or wants_leads:
                rule = run_rules.ALWAYS_CRASHES if is_major else run_rules.EDGE_CRASH
                found.append(
                    await self._fault(rule, is_major, kind, kinds[kind], f"{crashed} of {len(outcomes)}")
                )
        if wrong := kinds.get(_WRONG_TYPE):
            # On a few inputs only, they may be inputs that it was never meant for.
            is_major = len(wrong) == returned or (not self._takes_text and 2 * len(wrong) > returned)
            count = f"{len(wrong)} of {len(outcomes)}"
            found.append(await self._fault(run_rules.WRONG_RETURN_TYPE, is_major, _WRONG_TYPE, wrong, count))
        return [fault for fault in found if fault]

    @property
    def _takes_text(self) -> bool:
        return any(shape.holds("str", "bytes") for shape in self._signature.parameters.values())

    def _is_inexcusable(self, kind: str, outcome: Outcome) -> bool:
        """False where the right input, some set-up or another system might make the function work."""
        runner, signature = self._runner, self._signature
        sources = runner.context.sources
        used = sources.names_in({(runner.path, self._unit.symbol), *sources.places(outcome.reach)})
        variables = {
            text_of(n) for n in Scope(runner.snapshot, runner.snapshot.units[0]).nodes if is_binding(n)
        }
        has_state = bool(used & {*variables, "argv"}) or bool(
            re.search(rb"(?m)^\s+global ", runner.snapshot.data)
        )
        if kind == "NameError":
            # A name that the module binds only on another system, or that some set-up declares global.
            elsewhere = runner.snapshot.units[0].text + " ".join(
                re.findall(r"\bglobal .*", runner.snapshot.text)
            )
            return set(re.findall(r"'(\w+)'", outcome.message)).isdisjoint(re.findall(r"\w+", elsewhere))
        if outcome.message.startswith("module ") or ("getattr" in used and self._takes_text):
            return False
        if kind in _BLIND and "NoneType" not in outcome.message:
            return True
        needs_more = any(isinstance(constant, int) and constant > 8 for constant in signature.constants)
        is_free = not has_state and not self._takes_text and bool(signature.parameters)
        return is_free and (
            kind in _BLIND or (kind in _UNLESS_TEXT and not (needs_more and kind == "IndexError"))
        )

    async def _fault(
        self, rule: str, is_major: bool, kind: str, failing: set[str], count: str
    ) -> _Fault | None:
        from reflect_lsp.languages.python.runner.inputs import shrink

        async def fails(arguments: str) -> bool:
            return fault_of(self._signature, await self._call(arguments, CALL)) == kind

        limit = self._runner.context.launch.settings.run_timeout
        seconds = limit if is_major else min(limit, _EDGE_HANG_SECONDS)
        arguments = (
            min(sorted(failing), key=len)
            if kind == _HANG
            else await shrink(self._signature, INPUTS, failing, fails)
        )
        outcome = await self._call(arguments, RunOptions(seconds, "lines"))
        # A loop that polls is busy for some of the time.
        if fault_of(self._signature, outcome) != kind or (kind == _HANG and "sleep" in self._unit.text):
            return None
        if kind == _WRONG_TYPE:
            outcome = replace(outcome, expected=clipped(self._signature.returns_text, 40))
        span = self._place(outcome)
        start, end = self._unit.relative(span.start), self._unit.relative(span.end)
        evidence = f"{sentence(outcome, seconds)}; it fails on {count} generated inputs"
        return _Fault(
            rule, is_major, start, end, sentence(outcome, seconds, headline=True), evidence, outcome.call
        )

    async def _call(self, arguments: str, options: RunOptions) -> Outcome:
        return (await self._runner.run([Example("call", self._signature.symbol, arguments)], options))[0]

    def _place(self, outcome: Outcome) -> Span:
        """The statement that raised, the loop that ran on, or the `return` that gave the value."""
        snapshot, unit = self._runner.snapshot, self._unit
        lines = [line for path, line in outcome.frames if path == self._runner.path]
        lines = lines or [line for _, ran in outcome.spectra for line in ran]
        starts = [snapshot.stripped(snapshot.lines.span(line - 1)).start for line in lines]
        statements = [
            statement_at(root_of(snapshot), at) for at in starts if unit.span.start <= at < unit.span.end
        ]
        top = statement_of(snapshot, unit)
        assert top is not None
        if outcome.status == "passed":
            returns = [
                s
                for s in statements
                if s and s.type == "return_statement" and _owner(s) == definition_of(top)
            ]
            return span_of(
                returns[-1] if returns else definition_of(top).child_by_field_name("return_type") or top
            )
        last = statements[-1] if statements else None
        loops = [
            node for node in ancestors(last) if node.type == "while_statement" and outcome.status == "hung"
        ]
        return header(loops[0] if loops else last or top)


def _owner(node: grammar.Node) -> grammar.Node | None:
    return next((parent for parent in ancestors(node) if parent.type == grammar.FUNCTION), None)


def _finding(snapshot: Snapshot, unit: Unit, fault: _Fault) -> Finding:
    return Finding(
        snapshot,
        Span(unit.absolute(fault.start), unit.absolute(fault.end)),
        CRITIC,
        "run",
        fault.rule,
        "logic" if fault.is_major else "edge-case",
        "major" if fault.is_major else "minor",
        "reproduced",
        fault.message,
        evidence=(Evidence("generated input", fault.evidence),),
        witness=fault.call,
        lead=not fault.is_major,
        method="run",
    )
