"""Reads a notebook's twin with Python's grammar, and makes a unit of each cell's own statements."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from reflect_lsp.languages.notebook import reading
from reflect_lsp.languages.notebook.twin import Twin
from reflect_lsp.languages.python.syntax.answers import GRAMMAR, PythonGrammar, PythonSyntax
from reflect_lsp.languages.python.syntax.grammar import parse
from reflect_lsp.languages.syntax import layout
from reflect_lsp.languages.syntax.text import empty_module
from reflect_lsp.text.cells import MAX_FILE_BYTES, Cell, Cells
from reflect_lsp.text.limits import MAX_BYTES, UnreadableError, decode_utf8
from reflect_lsp.text.snapshot import CellGrammar, Snapshot
from reflect_lsp.text.spans import Edit, Span
from reflect_lsp.text.syntax import Statement, Syntax, Tokens
from reflect_lsp.text.units import MODULE, Unit

_CELL_MAGICS = re.compile(rb"(?:\s*%%[^\n]*\n)*")


class NotebookSyntax(PythonSyntax):
    def __init__(self, notebook: Snapshot) -> None:
        self._notebook = notebook
        self.twin = twin = Twin(notebook)
        # tree-sitter would run one cell's error on into the next.
        self._broken = [cell for cell in twin.suspects if parse(twin.alone(cell)).root_node.has_error]
        self.python = twin.without(self._broken)
        super().__init__(self.python)

    def units(self) -> tuple[Unit, ...]:
        """All cells have one symbol, so that an id or a dismissal outlasts moving one."""
        module, *definitions = self.python.units
        cells = [self._unit_of(cell, module.pieces) for cell in self._notebook.cells]
        inner = [replace(unit, text=self._notebook.text_of(unit.pieces)) for unit in definitions]
        return (empty_module(self.python), *sorted([*cells, *inner], key=lambda unit: unit.span.start))

    def has_error(self, within: Span | None = None) -> bool:
        """Without a span, a cell that is left out does not count: the others can be judged all the same."""
        return super().has_error(within) or any(within and c.span.overlaps(within) for c in self._broken)

    def statements_in(self, span: Span) -> list[Statement]:
        """One magic differs from another, although the twin has the same word for both."""
        found = super().statements_in(span)
        for index, statement in enumerate(found):
            if self.twin.is_magic(statement.head.end - 1):
                written = self._notebook.slice(self._notebook.lines.whole(statement.head))
                found[index] = replace(statement, tokens=tuple(written.split()))
        return found

    def normal_form(self, spans: Sequence[Span]) -> Tokens:
        """The twin lacks the magics and the broken cells."""
        if any(self.python.slice(span) != self._notebook.slice(span) for span in spans):
            return layout.of_lines(self._notebook, spans)
        return super().normal_form(spans)

    def uses(self, unit: Unit) -> list[str]:
        """Adds, for a cell, the statement that last set each of its names in the cells before it."""
        if unit.kind != "module":
            return super().uses(unit)
        names, _ = self._names_and_attributes(unit)
        latest = {name: line for at, name, line in self._bindings if at < unit.span.start and name in names}
        return list(dict.fromkeys([*super().uses(unit), *(latest[name] for name in sorted(latest))]))

    def with_imports(self, edits: Iterable[Edit], added: Sequence[str]) -> tuple[Edit, ...]:
        """Puts them into the cell that is edited, or else into the first that uses one of their names."""
        edits = sorted(set(edits))
        imports = Snapshot.from_text("\n".join(map(str.strip, added)), GRAMMAR).syntax.imports()
        uses = (site for statement in imports for name in statement.names for site in self.sites_of(name))
        place = edits[0].span if edits else min(uses, default=Span(0, 0))
        return self.with_imports_in(self._notebook.cell_at(place.start), edits, added)

    def with_imports_in(
        self, cell: Cell | None, edits: Sequence[Edit], added: Sequence[str]
    ) -> tuple[Edit, ...]:
        if cell is None or not added:
            return tuple(edits)
        known = {line for at, _, line in self._bindings if at < cell.span.start}
        # A cell magic has to stay on the first line.
        magics = _CELL_MAGICS.match(self._notebook.data, cell.span.start, cell.span.end)
        start = magics.end() if magics else cell.span.start
        code = self._notebook.slice(Span(start, cell.span.end)) + self._notebook.newline
        alone = Snapshot.from_text(code, GRAMMAR)
        own = alone.syntax.with_imports(_moved(edits, -start), [line for line in added if line not in known])
        return tuple(_moved(own, start))

    def _binding_line(self, name: str, statement: Span) -> str:
        is_magic = self.twin.is_magic(statement.end - 1)
        return f"{name} = ..." if is_magic else super()._binding_line(name, statement)

    def _unit_of(self, cell: Cell, statements: Sequence[Span]) -> Unit:
        is_broken = cell in self._broken
        pieces = (cell.span,) if is_broken else tuple(filter(cell.span.contains, statements))
        is_trivial = not is_broken and all(
            statement.kind in ("import", "docstring", "stub") or self.twin.is_magic(statement.span.start)
            for piece in pieces
            for statement in self.statements_in(piece)
        )
        return Unit(MODULE, "module", cell.span, pieces, self._notebook.text_of(pieces), is_trivial)


def _moved(edits: Iterable[Edit], by: int) -> Iterator[Edit]:
    return (Edit(Span(edit.span.start + by, edit.span.end + by), edit.text) for edit in edits)


def syntax_of(notebook: Snapshot) -> NotebookSyntax:
    assert isinstance(notebook.syntax, NotebookSyntax)
    return notebook.syntax


class NotebookGrammar(CellGrammar, PythonGrammar):
    name = "notebook"

    def decode(self, raw: bytes) -> tuple[str, str]:
        if len(raw) > MAX_FILE_BYTES:
            limit = MAX_FILE_BYTES // 1_000_000
            raise UnreadableError(f"is larger than the limit of {limit} MB for a notebook; clear its outputs")
        return decode_utf8(raw)

    def unpack(self, text: str) -> tuple[list[str], Cells]:
        return reading.unpack(text)

    def check_limits(self, data: bytes) -> None:
        if len(data) > MAX_BYTES:
            raise UnreadableError(f"holds more code than the limit of {MAX_BYTES // 1_000_000} MB")
        super().check_limits(data)

    def syntax_of(self, snapshot: Snapshot) -> Syntax:
        return NotebookSyntax(snapshot)
