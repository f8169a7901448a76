"""Reads a notebook with Python's grammar, and makes a unit of each cell's own statements.

The grammar reads the notebook's twin: plain Python with every offset as it was, in which IPython's own syntax is
written over.
"""

import ast
import re
import warnings
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from reflect_lsp.languages.notebook import reading
from reflect_lsp.languages.python.grammar import GRAMMAR, PythonGrammar, PythonSyntax
from reflect_lsp.languages.python.nodes import LANGUAGE, parse
from reflect_lsp.languages.syntax.text import TextSyntax, empty_module
from reflect_lsp.text import MODULE, Edit, Snapshot, Span, Tokens, Unit, UnreadableError
from reflect_lsp.text.snapshot import MAX_BYTES, MAX_FILE_BYTES, Cell, decode_utf8
from reflect_lsp.text.syntax import Statement, Syntax

UNKNOWN = b"__"
"""This name stands for a magic. The tools know nothing of its value, and what they say of it is dropped."""

_REST = rb"(?:\\\r?\n|[^\r\n])*"
_NAME = rb"[\w\x80-\xff.*]+"
_MAGIC = re.compile(
    rb"[ \t]*+(?:[\w\x80-\xff.,*()\[\]'\" \t]+=[ \t]*(?=%%[A-Za-z]|![^=]))?"
    rb"(?P<magic>[%%!?]%b|[,;/][A-Za-z]%b|%b\?\??(?=[ \t]*(?:[#\r\n]|\Z)))" % (_REST, _REST, _NAME)
)
_AROUND_PYTHON = re.compile(
    rb"%%?(?:time|timeit|prun|memit|lprun|mprun)(?: +-[nrplsTDf] *[\w.]+| +-[oqtc]+\b)* +"
)
_CELL_MAGIC = re.compile(rb"(?:[ \t]*\r?\n)*[ \t]*(?P<magic>%%(?P<name>\w*)[^\r\n]*)")
_RUN_AS_PYTHON = frozenset(b"time timeit capture prun debug memit snakeviz pyinstrument ipytest".split())
# IPython takes these without their `%` when they are all of a cell.
_AUTOMAGIC = re.compile(
    rb"\s*(?P<magic>(?:cat|cd|conda|cp|env|history|ll|load|load_ext|ls|mamba|man|matplotlib|mkdir|more|mv|pip|pwd"
    rb"|pylab|reset|rm|rmdir|run|time|timeit|uv|who|whos)(?:[ \t]+(?![=(,\[]|[-+*/]=|[-+*/] |\.\w)[^\r\n]*)?)\s*"
)
_LANGUAGE_MAGIC = re.compile(
    rb"(?s)\s*(?P<magic>%(?:sql|md|md-sandbox|sh|r|scala|fs|spark\.sql)\b(?P<line>[^\r\n]*)(?P<rest>.*))"
)
_PROMPT = re.compile(rb"\s*(?P<magic>(?:>>> |In \[\d+\]: ).*)", re.DOTALL)
_TOKEN = re.compile(
    rb"""(?s)(?P<skip>'''(?:\\.|[^\\])*?(?:'''|\Z)|\"\"\"(?:\\.|[^\\])*?(?:\"\"\"|\Z)"""
    rb"""|'(?:\\\r\n|\\.|[^\\'\n])*'|"(?:\\\r\n|\\.|[^\\"\n])*"|#[^\n]*|\\\r?\n)"""
    rb"|(?P<opens>[(\[{])|(?P<closes>[)\]}])|\n"
)
_FIRST_CODE = re.compile(rb"(?m)^([ \t]*)[^\s#]")
_OPENS_A_BLOCK = b"if 1:"
_CELL_MAGICS = re.compile(rb"(?:\s*%%[^\n]*\n)*")


@dataclass(frozen=True)
class PlainCell:
    data: bytes
    magics: tuple[Span, ...]
    """These parts of the cell were written over."""

    @property
    def is_indented(self) -> bool:
        """IPython removes the indentation that a cell starts with."""
        first = _FIRST_CODE.search(self.data)
        return bool(first and first[1])


def blank(data: bytes) -> bytes:
    return re.sub(rb"[^\r\n]", b" ", data)


@lru_cache(maxsize=4096)
def plain_cell(source: bytes) -> PlainCell:
    start, magics = 0, []
    while opening := _CELL_MAGIC.match(source, start):
        is_python = opening["name"] in _RUN_AS_PYTHON
        start = opening.end() if is_python else len(source)
        magics.append(Span(opening.start("magic"), start))
    data = bytearray(blank(source[:start]) + source[start:])
    if whole := _AUTOMAGIC.fullmatch(source) or _PROMPT.fullmatch(source) or _in_another_language(source):
        return PlainCell(blank(source), (Span(*whole.span("magic")),))
    for magic in _magics(source, start):
        text = source[magic.start : magic.end]
        around = _AROUND_PYTHON.match(text)
        is_statement = not source[source.rfind(b"\n", 0, magic.start) + 1 : magic.start].strip()
        if around and is_statement and parses(UNKNOWN + b";" + text[around.end() :]):
            magic, stand_in = Span(magic.start, magic.start + around.end()), UNKNOWN + b";"
        else:
            stand_in = UNKNOWN[: len(text)]
        data[magic.start : magic.end] = stand_in + blank(source[magic.start + len(stand_in) : magic.end])
        magics.append(magic)
    return PlainCell(bytes(data), tuple(magics))


def _in_another_language(source: bytes) -> re.Match[bytes] | None:
    """For Databricks and Zeppelin one `%` names the whole cell's language. For IPython, Python follows that line."""
    found = _LANGUAGE_MAGIC.fullmatch(source)
    return found if found and not (found["line"].strip() and parses(found["rest"])) else None


def _magics(source: bytes, at: int) -> Iterator[Span]:
    """Finds the magics, which start a statement: inside brackets or a string, `%` and `!` are Python's."""
    while at < len(source):
        magic = _MAGIC.match(source, at)
        if magic and parses(source[at : magic.start("magic")].lstrip() + UNKNOWN):
            start, at = magic.span("magic")
            # The Python after `%time` may go on inside brackets.
            if _AROUND_PYTHON.match(source, start):
                at = len(source[: _next_statement(source, start)].rstrip(b"\r\n"))
            yield Span(start, at)
        at = _next_statement(source, at)


def _next_statement(source: bytes, at: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(source, at):
        depth += (token.lastgroup == "opens") - (token.lastgroup == "closes")
        if token.lastgroup is None and depth <= 0:
            return token.end()
    return len(source)


@lru_cache(maxsize=4096)
def parses(code: bytes) -> bool:
    """Asks our own interpreter. A refusal proves nothing, since the syntax may be newer than that."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(code.decode())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


class Twin:
    """Each cell runs by itself, so one that does not parse can be left out, and the others still judged."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._data = data = snapshot.data
        self._path = snapshot.path and snapshot.path.with_name(f"{snapshot.path.name}.py")
        self._cells = {cell: plain_cell(data[cell.span.start : cell.span.end]) for cell in snapshot.cells}

    @cached_property
    def magics(self) -> list[Span]:
        return [magic.moved(cell.span.start) for cell, plain in self._cells.items() for magic in plain.magics]

    def is_magic(self, offset: int) -> bool:
        index = bisect_right(self.magics, offset, key=lambda magic: magic.start)
        return index > 0 and offset < self.magics[index - 1].end

    @cached_property
    def suspects(self) -> list[Cell]:
        """Lists the cells that may not parse."""
        return [cell for cell in self._cells if not parses(self.alone(cell))]

    def alone(self, cell: Cell) -> bytes:
        plain = self._cells[cell]
        return _OPENS_A_BLOCK + b"\n" + plain.data if plain.is_indented else plain.data

    def only(self, cell: Cell) -> Snapshot:
        """Returns a twin of one cell. It ends with that cell, as a bracket that is left open must."""
        whole = self.without(other for other in self._cells if other != cell)
        return Snapshot(whole.data[: cell.span.end] + b"\n", GRAMMAR, self._path)

    def without(self, left_out: Iterable[Cell]) -> Snapshot:
        data, blanked = bytearray(self._data), set(left_out)
        for cell, plain in self._cells.items():
            data[cell.span.start : cell.span.end] = blank(plain.data) if cell in blanked else plain.data
            if plain.is_indented and cell not in blanked:
                marker = self._data.rfind(b"\n", 0, cell.span.start - 1) + 1
                rest = blank(self._data[marker + len(_OPENS_A_BLOCK) : cell.span.start])
                data[marker : cell.span.start] = _OPENS_A_BLOCK + rest
        return Snapshot(bytes(data), GRAMMAR, self._path)


class NotebookSyntax(PythonSyntax):
    def __init__(self, notebook: Snapshot) -> None:
        self._notebook = notebook
        self.twin = twin = Twin(notebook)
        # tree-sitter would run one cell's error on into the next.
        self._broken = [cell for cell in twin.suspects if parse(twin.alone(cell)).root_node.has_error]
        self.python = twin.without(self._broken)
        super().__init__(self.python, LANGUAGE)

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
            return TextSyntax(self._notebook).normal_form(spans)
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
        own = (statement for piece in pieces for statement in self.statements_in(piece))
        code = (statement for statement in own if statement.kind not in ("import", "docstring", "stub"))
        is_trivial = not is_broken and all(self.twin.is_magic(statement.span.start) for statement in code)
        return Unit(MODULE, "module", cell.span, pieces, self._notebook.text_of(pieces), is_trivial)


def _moved(edits: Iterable[Edit], by: int) -> Iterator[Edit]:
    return (Edit(edit.span.moved(by), edit.text) for edit in edits)


def syntax_of(notebook: Snapshot) -> NotebookSyntax:
    assert isinstance(notebook.syntax, NotebookSyntax)
    return notebook.syntax


class NotebookGrammar(PythonGrammar):
    name = "notebook"
    has_cells = True
    unpack = staticmethod(reading.unpack)

    def decode(self, raw: bytes) -> tuple[str, str]:
        if len(raw) > MAX_FILE_BYTES:
            limit = MAX_FILE_BYTES // 1_000_000
            raise UnreadableError(f"is larger than the limit of {limit} MB for a notebook; clear its outputs")
        return decode_utf8(raw)

    def check_limits(self, data: bytes) -> None:
        if len(data) > MAX_BYTES:
            raise UnreadableError(f"holds more code than the limit of {MAX_BYTES // 1_000_000} MB")
        super().check_limits(data)

    def syntax_of(self, snapshot: Snapshot) -> Syntax:
        return NotebookSyntax(snapshot)
