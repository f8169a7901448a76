"""One version of one file, with the means to run it."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.discovery import doctests
from reflect_lsp.languages.python.runner.masking import masked, masked_loading
from reflect_lsp.languages.python.runner.outcomes import (
    BodySwap,
    Example,
    Loading,
    Outcome,
    RunnerError,
    RunOptions,
)
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.runner.session import Session
from reflect_lsp.languages.python.runner.sources import Needs
from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import root_of
from reflect_lsp.languages.python.syntax.nodes import code_children, definition_of, span_of
from reflect_lsp.languages.python.syntax.outline import statement_of
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span, apply_edits, cover

_SAVE_EVERY = 200
"""Examples. A first run that is cancelled keeps what it has learned."""
_RERUNS = 2
_RERUN_IN_FULL = 10
_RERUN_IN_ORDER = 2
_MOST_BEFORE = 20
_SECONDS_BEFORE = 0.2
"""What is spent on the examples before a failure, one of which may set up what it needs."""
_WORLD = re.compile(
    r"\.(today|now|utcnow)\(|\btime\.(time|time_ns|localtime|ctime)\(\)|\bPath\.(home|cwd)\("
    r"|\b(expanduser|getcwd|gethostname|getuser|getlogin|getpid|cpu_count)\("
)
_WORLDLY = "its value may depend on the clock or on this machine"
_MOST_HANGS = 20


class ModuleRunner:
    def __init__(self, context: RunContext, path: str) -> None:
        self.context = context
        self.path = path
        snapshot = context.sources.snapshot(path)
        if snapshot is None:
            raise RunnerError(f"{path} cannot be read")
        self.snapshot = snapshot
        self.loading: Loading | None = None
        """From the latest session, if one was needed."""
        self.unrun = 0
        """Examples that were left after too many others ran out of time."""
        self._session: Session | None = None
        self._unmasked: Loading | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    def edited(self, snapshot: Snapshot, beside: Iterable[Snapshot] = ()) -> "ModuleRunner":
        """The runner of another version of the file, and perhaps of others."""
        return ModuleRunner(self.context.edited({self.path: snapshot}, beside), self.path)

    @cached_property
    def doctests(self) -> list[Example]:
        return doctests(self.snapshot)

    @cached_property
    def test_files(self) -> list[str]:
        return self.context.tests.related(self.path)

    @property
    def is_under_command(self) -> bool:
        """Its tests run in another process, where nothing is traced and no body can be swapped."""
        return self.context.launch.suites.around(self.path).runner == "command" and bool(self.test_files)

    async def results(self, symbols: Iterable[str]) -> list[TestResult]:
        """Every result that holds for this version, after running the examples that may reach some units."""
        symbols = set(symbols)
        if self.context.may_run and symbols:
            usable = [file for file in self.test_files if file not in self.context.uncollected]
            files = [file for file in usable if self._due("test", file, symbols) != []]
            # A test file that cannot be collected may be failing on this very module.
            is_doubtful = any(
                o.frames and o.frames[-1][0] == self.path for o in self.context.uncollected.values()
            )
            if files or is_doubtful or self._due("doctest", self.path, symbols):
                loading = await self.load(files)
                self.context.uncollected.update(loading.uncollected)
                if loading.module.status == "passed":
                    await self._update("doctest", self.path, symbols)
                for file in files:
                    if file in loading.tests:
                        self.context.records_of("test", file).list_tests(loading.tests[file])
                        await self._update("test", file, symbols)
        listed = [("doctest", self.path), *(("test", file) for file in self.test_files)]
        known = (
            self._known(source, e) for kind, source in listed for e in self._examples(kind, source) or ()
        )
        return [result for result in known if result]

    async def load(self, test_files: Iterable[str] = ()) -> Loading:
        """Has a session ready that holds these test files, and any that it held before."""
        wanted = {*test_files, *(self._session.tests if self._session else ())}
        if self._session is None or wanted != self._session.tests:
            await self.close()
            self._session = Session(
                self.context.launch, self.path, self.context.sources.unsaved(), list(wanted)
            )
        loading = await self._session.load()
        if loading is not self._unmasked:
            self._unmasked, self.loading = loading, masked_loading(loading, self.context.sources)
        assert self.loading is not None
        return self.loading

    async def run(
        self, examples: Sequence[Example], options: RunOptions, patch: BodySwap | None = None
    ) -> list[Outcome]:
        loading = await self.load(
            example.name.partition("::")[0] for example in examples if example.kind == "test"
        )
        assert self._session is not None
        outcomes = await self._session.run(examples, options, patch)
        return [
            masked(outcome, self.context.sources, [self.path, source_of(example, self.path)], loading.files)
            for example, outcome in zip(examples, outcomes, strict=False)
        ]

    async def trial(
        self, edits: Sequence[Edit], examples: Sequence[Example], options: RunOptions
    ) -> list[Outcome]:
        """Runs examples with edits swapped into the warm worker, or where that cannot be, in a new one."""
        if patch := self.patch(edits):
            return await self.run(examples, options, patch)
        async with self.edited(self.snapshot.edited(edits)) as runner:
            return await runner.run(examples, options)

    def patch(self, edits: Sequence[Edit]) -> BodySwap | None:
        """None for edits outside a function's body."""
        snapshot, span = self.snapshot, cover(edit.span for edit in edits)
        statement = statement_of(snapshot, snapshot.unit_at(span.start))
        if statement is None or definition_of(statement).type != grammar.FUNCTION or self.is_under_command:
            return None
        body = definition_of(statement).child_by_field_name("body")
        top = next(node for node in code_children(root_of(snapshot)) if node.end_byte >= statement.end_byte)
        end, own_end = (
            snapshot.lines.start(snapshot.lines.covered(span_of(n))[-1] + 1) for n in (top, statement)
        )
        if body is None or span.start < snapshot.lines.start(snapshot.lines.line_of(body.start_byte)):
            return None
        if span.end > own_end or body.start_point.row == statement.start_point.row:
            return None
        moved = [
            Edit(Span(e.span.start - top.start_byte, e.span.end - top.start_byte), e.text) for e in edits
        ]
        source = apply_edits(snapshot.data[top.start_byte : end], moved).decode()
        return BodySwap(source, top.start_point.row + 1, statement.start_point.row + 1)

    def loaded_needs(self, source: str) -> Needs:
        """What ran before the examples of a file did: the imports, but not the test files beside it."""
        assert self.loading is not None and self._session is not None
        sources, tests = self.context.sources, self.context.tests
        others = {file for file in self._session.tests - {self.path} if source not in tests.related(file)}
        reach = {path: lines for path, lines in self.loading.reach.items() if path not in others}
        return sources.needs(
            sources.places(reach), {*self.loading.files, self.path} - others, self.loading.partial
        )

    def needs_of(self, outcomes: Sequence[Outcome]) -> Needs:
        """What some traced calls into the module rest on."""
        sources, loaded = self.context.sources, self.loaded_needs(self.path)
        reach = {place for outcome in outcomes for place in sources.places(outcome.reach)}
        if any(outcome.partial for outcome in outcomes):
            reach = sources.within_reach(reach, loaded)
        own = sources.needs(reach, {file for outcome in outcomes for file in outcome.files})
        return {path: {**loaded.get(path, {}), **own.get(path, {})} for path in {*own, *loaded}}

    def _examples(self, kind: str, source: str) -> list[Example] | None:
        return self.doctests if kind == "doctest" else self.context.records_of(kind, source).tests

    def _known(self, source: str, example: Example) -> TestResult | None:
        return self.context.ran.get((source, example)) or self.context.records_of(
            example.kind, source
        ).current(example)

    def _due(self, kind: str, source: str, symbols: set[str]) -> list[Example] | None:
        """None for a test file that has to be collected first."""
        examples = self._examples(kind, source)
        return examples and [
            example
            for example in examples
            if not self._known(source, example)
            and (
                example.name in symbols
                or self.context.records_of(kind, source).may_reach(example, self.path, symbols)
            )
        ]

    async def _update(self, kind: str, source: str, symbols: set[str]) -> None:
        records, due = self.context.records_of(kind, source), self._due(kind, source, symbols) or []
        loaded, failures = self.loaded_needs(source), 0
        listed = self._examples(kind, source) or []
        for start in range(0, max(len(due), 1), _SAVE_EVERY):
            batch = due[start : start + _SAVE_EVERY]
            outcomes = (
                [] if self.unrun else await self.run(batch, RunOptions(trace="calls", hangs=_MOST_HANGS))
            )
            self.unrun += len(batch) - len(outcomes)
            for example, first in zip(batch, outcomes, strict=False):
                if first.status == "failed" and failures < _RERUN_IN_ORDER:
                    first = await self._in_order(source, listed[: listed.index(example) + 1], batch) or first
                outcome = first
                if first.status == "failed":
                    failures += 1
                    outcome = await self._confirmed(
                        example, first, _RERUNS if failures <= _RERUN_IN_FULL else 1
                    )
                elif first.status == "hung" and not first.call:
                    (glance,) = await self.run([example], RunOptions(seconds=0.1, trace="lines"))
                    outcome = first.model_copy(update={"call": glance.call * (glance.case == first.case)})
                if kind == "doctest" and outcome.actual is not None and self._reads_the_world(example, first):
                    outcome = outcome.model_copy(update={"status": "broken", "message": _WORLDLY})
                needs = {**loaded, **self._all_saved_code} if first.spawns else loaded
                if first.untraced:
                    needs = {**needs, **self.context.sources.needs([], self.context.tests.files, whole=True)}
                self.context.ran[source, example] = records.add(example, outcome, needs, first)
            records.save(listed)

    @cached_property
    def _all_saved_code(self) -> Needs:
        """What a program that an example starts may run. It is not traced, and sees no unsaved text."""
        return self.context.sources.needs([], (f"{path}/" for path in self.context.tests.files))

    def _reads_the_world(self, example: Example, outcome: Outcome) -> bool:
        sources = self.context.sources
        units = (sources.unit_at(path, line) for path, lines in outcome.reach.items() for line in lines)
        return any(map(_WORLD.search, [example.text, *(unit.text for unit in units if unit)]))

    async def _in_order(
        self, source: str, examples: Sequence[Example], batch: Sequence[Example]
    ) -> Outcome | None:
        """The last example's outcome, if it passes after those before it, which the batch left out."""
        *before, last = examples
        chosen, seconds = [last], 0.0
        for example in reversed(before[-_MOST_BEFORE:]):
            result = self._known(source, example)
            took = result.outcome.seconds if result else 0.0
            if seconds + took < _SECONDS_BEFORE and not (result and result.outcome.failing):
                chosen.insert(0, example)
                seconds += took
        if set(chosen) <= set(batch):
            return None
        outcomes = await self.run(chosen, RunOptions(trace="calls", hangs=1))
        if len(outcomes) < len(chosen) or outcomes[-1].status != "passed":
            return None
        # It rests on what they did.
        reach: dict[str, list[int]] = {}
        for outcome in outcomes:
            for path, lines in outcome.reach.items():
                reach.setdefault(path, []).extend(lines)
        return outcomes[-1].model_copy(update={"reach": reach})

    async def _confirmed(self, example: Example, outcome: Outcome, reruns: int) -> Outcome:
        """A failure counts when it also happens alone, in a fresh fork, each time."""
        # A slow failure, such as running out of memory, is not worth a third wait.
        for _ in range(reruns if outcome.seconds < 1 else 1):
            (again,) = await self.run([example], RunOptions(trace="lines"))
            # An example that shows a random value never matches, and is no test of the code.
            varies = example.kind == "doctest" and again.actual != outcome.actual
            if not again.failing or varies:
                return outcome.model_copy(update={"status": "flaky"})
            outcome = again
        return outcome


def source_of(example: Example, module: str) -> str:
    return example.name.partition("::")[0] if example.kind == "test" else module
