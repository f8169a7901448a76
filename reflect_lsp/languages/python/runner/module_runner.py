"""Runs examples again and again, against one version of one file and against small edits of it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from itertools import groupby

from reflect_lsp.execution.permissions import Grants
from reflect_lsp.execution.results import Author, Place, RunError
from reflect_lsp.languages.python.nodes import FUNCTION, definition_of, root_of, statement_of
from reflect_lsp.languages.python.runner.connection import Worker
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.records import Example, ExampleResult, Outcome, RunOptions
from reflect_lsp.languages.python.runner.selection import Scheduler
from reflect_lsp.languages.python.runner.suites import Suite
from reflect_lsp.languages.syntax.nodes import code_children, span_of
from reflect_lsp.text import Edit, Snapshot, apply_edits


class ModuleRunner(AbstractAsyncContextManager["ModuleRunner"]):
    """Keeps its workers warm until it is closed. Its methods raise RunError."""

    def __init__(self, context: RunContext, path: str) -> None:
        if (snapshot := context.sources.snapshot(path)) is None:
            raise RunError(f"{path} cannot be read")
        self.context: RunContext = context
        self.path: str = path
        self.snapshot: Snapshot = snapshot
        self.imports: dict[Suite | Author, Outcome] = {}
        """It says how importing the module ended in each worker."""
        self._workers: dict[Suite | Author, Worker] = {}

    async def __aexit__(self, *_: object) -> None:
        for worker in self._workers.values():
            await worker.close()

    @property
    def run_on_import(self) -> set[Place]:
        """What these functions returned stays in a warm worker, whatever body they are given later."""
        return set().union(*(self.context.sources.places(each.executed) for each in self.imports.values()))

    async def results(self, symbols: Iterable[str] = ()) -> list[ExampleResult]:
        """Runs the examples that may reach some units, and returns every result that holds for this version."""
        context, wanted = self.context, set(symbols)
        stores = context.stores(context.tests.importers(self.path), [self.path])
        if context.may_run and wanted:
            await Scheduler(context, {self.path: wanted}).run(stores)
        return [result for store in stores for result in store.results()]

    def can_run(self, result: ExampleResult) -> bool:
        """A doctest runs only among the names of its own module."""
        return result.example.kind == "test" or result.example.source == self.path

    async def load(self, examples: Iterable[Example]) -> list[Outcome]:
        """Has the workers ready that some examples need, and says how importing the module ends in each."""
        files: dict[Suite | Author, set[str]] = defaultdict(set)
        for example in examples:
            files[self._home_of(example)].update([example.source] if example.kind == "test" else [])
        for home, tests in files.items():
            if old := self._workers.get(home):
                if tests <= old.tests:
                    continue
                await old.close()
                tests |= old.tests
            context = self.context if isinstance(home, Suite) else self.context.for_author(home)
            worker = self._workers[home] = Worker(context, tests, self.path)
            self.imports[home] = (await (worker.load() if tests else worker.import_module())).module
        return [self.imports[home] for home in files]

    async def run(self, examples: Sequence[Example], options: RunOptions) -> list[Outcome]:
        """Returns an outcome for each example in order, until `options` say to stop."""
        outcomes: list[Outcome] = []
        for home, some in groupby(examples, self._home_of):
            if not options.stop_after(outcomes):
                await self.load(example for example in examples if self._home_of(example) == home)
                outcomes += await self._workers[home].run(list(some), options)
        return outcomes

    async def trial(
        self, edit: Edit, examples: Sequence[Example], options: RunOptions, is_cold: bool = False
    ) -> list[Outcome]:
        """Runs examples with an edit swapped into the warm workers, or where that cannot be, in new ones."""
        if not is_cold and (swap := self.swap_for(edit)):
            return await self.run(examples, replace(options, swap=swap))
        version = self.context.edited({self.path: apply_edits(self.snapshot.data, [edit])})
        async with ModuleRunner(version, self.path) as runner:
            return await runner.run(examples, options)

    def swap_for(self, edit: Edit) -> tuple[str, int] | None:
        """Returns the `swap` of `RunOptions`, or None for an edit outside a function's body."""
        snapshot, lines, span = self.snapshot, self.snapshot.lines, edit.span
        statement = statement_of(snapshot, snapshot.unit_at(span.start))
        function = definition_of(statement) if statement else None
        body = function.child_by_field_name("body") if function and function.type == FUNCTION else None
        if statement is None or body is None or body.start_point.row == statement.start_point.row:
            return None
        top = next(node for node in code_children(root_of(snapshot)) if node.end_byte >= statement.end_byte)
        end, own_end = (lines.start(lines.covered(span_of(node)).stop) for node in (top, statement))
        if span.start < lines.start(lines.line_of(body.start_byte)) or span.end > own_end:
            return None
        source = apply_edits(snapshot.data[:end], [edit])[top.start_byte :].decode()
        return "\n" * top.start_point.row + source, statement.start_point.row + 1

    def _home_of(self, example: Example) -> Suite | Author:
        """Only the project's own tests and doctests get the user's grants, and see what is withheld from models."""
        launch = self.context.launch
        if example.kind == "test":
            return launch.suites.of(example.source)
        is_harmless = example.kind == "call" and launch.grants == Grants()
        return "project" if example.kind == "doctest" or is_harmless else "reader"


def quick_limit(results: Iterable[ExampleResult]) -> float:
    """Returns processor seconds that are ample for examples which ended, and short for one that does not."""
    outcomes = (result.outcome for result in results)
    return max((0.1 if each.status == "hung" else 0.03 + 3 * each.seconds for each in outcomes), default=0.1)


def quickest(results: Iterable[ExampleResult], count: int | None = None) -> list[ExampleResult]:
    """Returns the first few that are quick enough to run again and again. Whole tenths keep the order steady."""
    ordered = sorted(results, key=lambda result: int(result.outcome.seconds * 10))
    return [result for result in ordered[:count] if result.outcome.seconds < 0.5]
