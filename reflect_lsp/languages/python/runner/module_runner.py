"""One version of one file, with the means to run it."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from reflect_lsp.languages.python.runner.due_examples import DueExamples, Listener
from reflect_lsp.languages.python.runner.loaded_module import LoadedModule
from reflect_lsp.languages.python.runner.outcomes import BodySwap, Example, Outcome, RunOptions
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.runner.sources import Needs
from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import root_of
from reflect_lsp.languages.python.syntax.nodes import code_children, definition_of, span_of
from reflect_lsp.languages.python.syntax.outline import statement_of
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span, apply_edits, cover


class ModuleRunner(LoadedModule):
    unrun = 0
    """Examples that were left after too many others ran out of time."""

    def edited(self, snapshot: Snapshot, beside: Iterable[Snapshot] = ()) -> "ModuleRunner":
        """The runner of another version of the file, and perhaps of others."""
        return ModuleRunner(self.context.edited({self.path: snapshot}, beside), self.path)

    @cached_property
    def test_files(self) -> list[str]:
        return self.context.tests.related(self.path)

    @property
    def is_under_command(self) -> bool:
        """Its tests run in another process, where nothing is traced and no body can be swapped."""
        return self.context.launch.suites.around(self.path).runner == "command" and bool(self.test_files)

    async def results(self, symbols: Iterable[str], listener: Listener | None = None) -> list[TestResult]:
        """Every result that holds for this version, after running the examples that may reach some units."""
        symbols = set(symbols)
        if self.context.may_run and symbols:
            async with self.context.turns.at_module(self.path):
                self.unrun += await DueExamples(self, symbols, listener or Listener()).run(self.test_files)
        listed = [("doctest", self.path), *(("test", file) for file in self.test_files)]
        known = (
            self.known(source, e) for kind, source in listed for e in self.examples_of(kind, source) or ()
        )
        return [result for result in known if result]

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

    def needs_of(self, outcomes: Sequence[Outcome]) -> Needs:
        """What some traced calls into the module rest on."""
        sources, loaded = self.context.sources, self.loaded_needs(self.path)
        reach = {place for outcome in outcomes for place in sources.places(outcome.reach)}
        if any(outcome.partial for outcome in outcomes):
            reach = sources.within_reach(reach, loaded)
        own = sources.needs(reach, {file for outcome in outcomes for file in outcome.files})
        return {path: {**loaded.get(path, {}), **own.get(path, {})} for path in {*own, *loaded}}
