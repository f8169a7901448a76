"""One version of one file, with the means to run it."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from reflect_lsp.execution.results import RunError
from reflect_lsp.languages.python.runner.due_examples import DueExamples, known_results
from reflect_lsp.languages.python.runner.loaded_module import LoadedModule
from reflect_lsp.languages.python.runner.outcomes import BodySwap, Example, Outcome, RunOptions
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import root_of
from reflect_lsp.languages.python.syntax.nodes import code_children, definition_of, span_of
from reflect_lsp.languages.python.syntax.outline import statement_of
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span, apply_edits, cover


class ModuleRunner(LoadedModule):
    @cached_property
    def snapshot(self) -> Snapshot:
        snapshot = self.context.sources.snapshot(self.path)
        if snapshot is None:
            raise RunError(f"{self.path} cannot be read")
        return snapshot

    def edited(self, snapshot: Snapshot) -> "ModuleRunner":
        """The runner of another version of the file."""
        return ModuleRunner(self.context.edited({self.path: snapshot}), self.path)

    async def results(self, symbols: Iterable[str]) -> list[TestResult]:
        """Every result that holds for this version, after running the examples that may reach some units."""
        context, wanted, files = self.context, set(symbols), self.context.tests.related(self.path)
        if context.may_run and wanted:
            await DueExamples(context, {self.path: wanted}).run(files, [self.path])
        return known_results(context, files, [self.path])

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
        if statement is None or definition_of(statement).type != grammar.FUNCTION:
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
