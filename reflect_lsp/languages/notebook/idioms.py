"""What is a fault in a module, and is none in a notebook."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from reflect_lsp.languages.diagnostic import PARSE_ERROR, Diagnostic
from reflect_lsp.languages.notebook.grammar import syntax_of
from reflect_lsp.languages.python.syntax.grammar import FUNCTION, root_of
from reflect_lsp.languages.python.syntax.nodes import ancestors, node_at, text_of, walk
from reflect_lsp.languages.python.tools.cell_scripts import (
    GIVEN,
    LATE_FUTURE_IMPORT,
    LINE,
    MAKES_NAMES,
    NO_EFFECT,
    OUTSIDE_A_COROUTINE,
    REDEFINED,
    UNDEFINED,
)
from reflect_lsp.languages.python.tools.doubts.expressions import binder_of, binders, scope_of
from reflect_lsp.text.cells import Cell
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_MAKES_NAMES = re.compile("%{0,2}" + MAKES_NAMES)
_NAMED_IN_A_TYPE = re.compile(r"def (\w+)\(|(\w+) @ ")


class CellIdioms:
    """`unread` are the cells that the tools were not shown."""

    def __init__(self, notebook: Snapshot, unread: list[Cell]) -> None:
        self._notebook = notebook
        self._syntax = syntax_of(notebook)
        self._hidden = [*self._syntax.twin.magics, *(cell.span for cell in unread)]

    def filter_diagnostics(self, diagnostics: list[Diagnostic]) -> Iterator[Diagnostic]:
        for found in diagnostics:
            if self._is_usual(found):
                continue
            if found.code == REDEFINED:
                found = replace(found, message=LINE.sub(self._line_in_its_cell, found.message))
            if found.code in UNDEFINED[:2] and (later := self._later_cell_with(found.span)):
                name = self._notebook.slice(found.span)
                message = (
                    f"`{name}` is first set in cell {later.number}, so the cells fail when they run in order"
                )
                found = replace(found, message=message, standing="unsure")
            yield found

    def _is_usual(self, found: Diagnostic) -> bool:
        span, code, twin = found.span, found.code, self._syntax.twin
        if twin.is_magic(span.start) or code == LATE_FUTURE_IMPORT:
            return True
        if code in UNDEFINED:
            return self._may_be_defined(span)
        if code in OUTSIDE_A_COROUTINE:
            return self._is_at_the_top(span) and not self._notebook.slice(span).startswith("yield")
        if code in NO_EFFECT:
            return self._is_shown(span)
        if code == REDEFINED and (line := LINE.search(found.message)):
            earlier = self._notebook.lines.start(int(line[1]) - 1)
            return self._notebook.cell_at(earlier) != self._notebook.cell_at(span.start)
        is_tys = code.islower() and code != PARSE_ERROR
        return is_tys and self._rests_on_a_redefinition(found)

    def _rests_on_a_redefinition(self, found: Diagnostic) -> bool:
        """ty holds a function's body to every definition of a name, where one cell's replaces another's."""
        if not self._redefined:
            return False
        names = {a or b for a, b in _NAMED_IN_A_TYPE.findall(found.message)}
        if not self._is_at_the_top(found.span):
            names.update(self._syntax.tokens(self._notebook.head_at(found.span)))
        return not names.isdisjoint(self._redefined)

    @cached_property
    def _redefined(self) -> set[str]:
        """The functions and classes whose name is set in several cells."""
        notebook, root = self._notebook, root_of(self._syntax.python)
        cells: dict[str, set[Cell | None]] = defaultdict(set)
        for unit in notebook.units:
            if unit.kind != "module" and unit.symbol == unit.name:
                cells[unit.name].add(notebook.cell_at(unit.span.start))
        for node in walk(root):
            if (
                node.type == "identifier"
                and text_of(node) in cells
                and binder_of(node)
                and scope_of(node) == root
            ):
                cells[text_of(node)].add(notebook.cell_at(node.start_byte))
        return {name for name, some in cells.items() if len(some) > 1}

    def _later_cell_with(self, use: Span) -> Cell | None:
        """Its author ran that one first, and may always do so."""
        own, root = self._notebook.cell_at(use.start), root_of(self._syntax.python)
        if own is None or not self._is_at_the_top(use):
            return None
        name = self._notebook.slice(use)
        places = [
            *(node.start_byte for node in binders(node_at(root, use))),
            *(statement.span.start for statement in self._syntax.imports() if name in statement.names),
            *(unit.span.start for unit in self._notebook.units if unit.symbol == name),
        ]
        return self._notebook.cell_at(min(places)) if places and min(places) > own.span.end else None

    def _may_be_defined(self, span: Span) -> bool:
        name = self._notebook.slice(span)
        is_anything = self._first_maker is not None and (
            self._first_maker < span.start or not self._is_at_the_top(span)
        )
        return is_anything or bool(GIVEN.fullmatch(name)) or name in self._hidden_words

    @cached_property
    def _first_maker(self) -> int | None:
        """Where the first magic stands that can define any name, or a broken cell's `import *`."""
        texts = ((span.start, self._notebook.slice(span)) for span in self._hidden)
        return min((at for at, text in texts if _MAKES_NAMES.match(text) or "import *" in text), default=None)

    @cached_property
    def _hidden_words(self) -> set[str]:
        """`%%capture out` and `%R -o table` define one. `!pip install numpy` does not."""
        texts = (
            text
            for text in map(self._notebook.slice, self._hidden)
            if not re.match(r"!|%?(pip|conda)\b", text)
        )
        return {word for text in texts for word in re.findall(r"(?<![%\w])\w+", text)}

    def _is_at_the_top(self, span: Span) -> bool:
        around = ancestors(node_at(root_of(self._syntax.python), span))
        return not any(node.type in (FUNCTION, "lambda", "class_definition") for node in around)

    def _is_shown(self, span: Span) -> bool:
        """Jupyter shows the value of a cell's last statement, and `%time` is after its time."""
        notebook, cell = self._notebook, self._notebook.cell_at(span.start)
        if cell is None or not self._is_at_the_top(span):
            return False
        statement = self._syntax.statement_at(span.start)
        rest = Span(statement.span.end if statement else span.end, cell.span.end)
        return (
            self._syntax.twin.is_magic(span.start - 1)
            or b"ast_node_interactivity" in notebook.data
            or not set(self._syntax.tokens(rest)) - {";"}
        )

    def _line_in_its_cell(self, found: re.Match[str]) -> str:
        return f"line {self._notebook.position(self._notebook.lines.start(int(found[1]) - 1)).line}"
