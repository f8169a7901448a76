"""Drops the diagnostics that would be faults in a module, and are none in a notebook."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cached_property

from reflect_lsp.languages.diagnostic import PARSE_ERROR, Diagnostic
from reflect_lsp.languages.notebook.grammar import syntax_of
from reflect_lsp.languages.python.tools.cells import LINE, MAKES_NAMES, REDEFINED, UNDEFINED, CellIdioms
from reflect_lsp.text.cells import Cell
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_MAKES_NAMES = re.compile("%{0,2}" + MAKES_NAMES)
_NAMED_IN_A_TYPE = re.compile(r"def (\w+)\(|(\w+) @ ")


class NotebookIdioms(CellIdioms):
    def __init__(self, notebook: Snapshot, unread: list[Cell]) -> None:
        """`unread` are the cells that the tools were not shown."""
        self._notebook, self._syntax = notebook, syntax_of(notebook)
        super().__init__(self._syntax.python)
        hidden = (*self._syntax.twin.magics, *(cell.span for cell in unread))
        self._hidden = {span.start: notebook.slice(span) for span in hidden}

    def faults_among(self, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
        return [self._in_cells(found) for found in diagnostics if not self.allows(found)]

    def allows(self, found: Diagnostic) -> bool:
        is_usual = found.code != PARSE_ERROR and super().allows(found)
        if is_usual or self._syntax.twin.is_magic(found.span.start):
            return True
        if not found.code.islower() or found.code in (PARSE_ERROR, *UNDEFINED):
            return False
        # ty holds a function's body to every definition of a name, where one cell's replaces another's.
        names = {a or b for a, b in _NAMED_IN_A_TYPE.findall(found.message)}
        if self._scope(found.span):
            names.update(self._syntax.tokens(self._notebook.head_at(found.span)))
        return not names.isdisjoint(self._redefined)

    def _in_cells(self, found: Diagnostic) -> Diagnostic:
        """Words a diagnostic by cells, and by the lines within them."""
        notebook = self._notebook
        if found.code == REDEFINED and (line := LINE.search(found.message)):
            within = notebook.position(notebook.lines.start(int(line[1]) - 1)).line
            return replace(found, message=LINE.sub(f"line {within}", found.message))
        if found.code in UNDEFINED[:2] and (later := self._later_cell_with(found.span)):
            name = notebook.slice(found.span)
            message = f"`{name}` is first set in cell {later}, so the cells fail when they run in order"
            return replace(found, message=message, certainty="unsure")
        return found

    @cached_property
    def _redefined(self) -> set[str]:
        """Lists the functions and classes whose name is set in several cells."""
        starts, root = defaultdict[str, list[int]](list), self._file.root
        for unit in self._notebook.units:
            if unit.kind != "module" and unit.symbol == unit.name:
                assigned = (use for use in root.find(unit.name) if use.binder and use.scope == root)
                starts[unit.name] += [unit.span.start, *(use.start for use in assigned)]
        return {name for name, some in starts.items() if self._are_apart(min(some), max(some))}

    def _later_cell_with(self, use: Span) -> int | None:
        """Finds the later cell that first sets a name. The author ran that one first, and may always do so."""
        name = self._notebook.slice(use)
        places = [
            *(binder.start for binder in self._file.at(use).binders()),
            *(statement.span.start for statement in self._syntax.imports() if name in statement.names),
            *(unit.span.start for unit in self._notebook.units if unit.symbol == name),
        ]
        first = min(places, default=0)
        is_later = first > use.start and self._are_apart(use.start, first) and not self._scope(use)
        return self._notebook.position(first).cell if is_later else None

    def _may_be_made(self, name: Span) -> bool:
        """A magic or a broken cell may define it. `%%capture out` does, and `!pip install numpy` does not."""
        word = re.compile(rf"(?<![%\w]){re.escape(self._notebook.slice(name))}\b")
        for start, text in self._hidden.items():
            makes_any = _MAKES_NAMES.match(text) or "import *" in text
            if makes_any and (start < name.start or self._scope(name)):
                return True
            if word.search(text) and not re.match(r"!|%?(pip|conda)\b", text):
                return True
        return False

    def _are_apart(self, earlier: int, later: int) -> bool:
        return self._notebook.cell_at(earlier) != self._notebook.cell_at(later)

    def _is_shown(self, value: Span) -> bool:
        """Jupyter shows the value of a cell's last statement, and `%time` is after its time."""
        cell, statement = self._notebook.cell_at(value.start), self._syntax.statement_at(value.start)
        rest = Span(statement.span.end if statement else value.end, cell.span.end if cell else value.end)
        return (
            self._syntax.twin.is_magic(value.start - 1)
            or b"ast_node_interactivity" in self._notebook.data
            or not set(self._syntax.tokens(rest)) - {";"}
        )
