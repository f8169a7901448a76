"""Tells whether a Python file is a module, a script, a test or a notebook's cells, and which Python it is for.

Some habits are faults in a module and none in a cell, even one that is saved as Python.
"""

import re
from pathlib import Path

from reflect_lsp.languages import PARSE_ERROR, Diagnostic, is_test_path
from reflect_lsp.languages.python.nodes import CLASS, FUNCTION
from reflect_lsp.languages.python.tools.nodes import PyNode, SourceFile
from reflect_lsp.text import Snapshot, Span

SHEBANG = re.compile(rb"#![^\r\n]*?[ \t/!]?\b(?:(?:python|pypy)(?:3(?:\.(\d+))?)?t?|(?:uv|pipx) run)(?!\S)")
_HEADER = re.compile(rb"(?m)^# /// script\r?\n((?:#(?: [^\r\n]*)?\r?\n)+?)# ///\r?$")
_MAIN_GUARD = re.compile(rb"""(?m)^if __name__ == ["']__main__["']""")
_TEST_FILE = r"(?i)(tests?|conftest|tests?_.*|.*_tests?)\.py"
_TEST_FOLDER = r"(?i)_*tests?_*|tests_\w+|\w+_tests|unit_?tests?"
_TEST_CLASS = re.compile(rb"(?m)^class \w+\([^)]*TestCase\b")

UNDEFINED = ("F821", "unresolved-reference", "possibly-unresolved-reference")
REDEFINED = "F811"
LINE = re.compile(r"\bline (\d+)")
MAKES_NAMES = r"(?:run|pylab|load|loadpy|c?paste|store +-r|cython\w*|fortran|pybind11|pythran|px|aimport)\b"
"""Matches the magics that can define any name."""

_OUTSIDE_A_COROUTINE = ("F704", "PLE1142")
_NO_EFFECT = ("B015", "B018")
_LATE_FUTURE_IMPORT = "F404"
_GIVEN = re.compile(
    r"display|get_ipython|In|Out|_{1,3}|_i{1,3}|_i?\d+|_[iod]h|dbutils|displayHTML|spark|sc|sqlContext|_sqldf"
)
"""Matches the names that IPython and Databricks define."""
_OPENS_A_NOTEBOOK = re.compile(rb"\n#(?: ?%%| In\[[ \d]*\]:| +jupytext:| Databricks notebook source)")
_CELL = re.compile(rb"(?m)^# ?(?:%%|In\[[ \d]*\]:|COMMAND -+|[+-](?: |\r?$))")
_MAGIC = re.compile(r"\s*(?:[\w, ]+= *)?[%!]")
_MAKER = re.compile(rb"(?m)^(?:# (?:MAGIC )?)?%%?" + MAKES_NAMES.encode())


def is_test(snapshot: Snapshot, root: Path) -> bool:
    by_name = is_test_path(snapshot.path, root, _TEST_FILE, _TEST_FOLDER)
    return bool(by_name or (b"TestCase" in snapshot.data and _TEST_CLASS.search(snapshot.data)))


def has_script_header(snapshot: Snapshot) -> bool:
    """Returns True for a file with the header of PEP 723."""
    return b"# /// script" in snapshot.data and bool(_HEADER.search(snapshot.data))


def is_script(snapshot: Snapshot) -> bool:
    """Returns True for a file that says that it is run by its path."""
    data = snapshot.data
    return bool(SHEBANG.match(data) or _MAIN_GUARD.search(data)) or has_script_header(snapshot)


def own_requirement(snapshot: Snapshot) -> str | None:
    """Returns the versions of Python that a script asks for, whatever its project supports."""
    header = _HEADER.search(snapshot.data) if has_script_header(snapshot) else None
    if header and (asked := re.search(rb"""(?m)^# +requires-python *= *["']([^"']*)""", header[1])):
        return asked[1].decode()
    shebang = SHEBANG.match(snapshot.data)
    return f"==3.{shebang[1].decode()}" if shebang and shebang[1] else None


class CellIdioms:
    """Knows the habits of a Python file of jupytext or Databricks, or of one with `# %%` cells."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._file = snapshot, SourceFile(snapshot.data)

    def allows(self, found: Diagnostic) -> bool:
        span, text = found.span, self._snapshot.slice(found.span)
        if found.code in UNDEFINED:
            return bool(_GIVEN.fullmatch(text)) or self._may_be_made(span)
        if found.code == REDEFINED and (line := LINE.search(found.message)):
            return self._are_apart(self._snapshot.lines.start(int(line[1]) - 1), span.start)
        if found.code in (*_OUTSIDE_A_COROUTINE, *_NO_EFFECT):
            is_meant = found.code in _OUTSIDE_A_COROUTINE or self._is_shown(span)
            return is_meant and not self._scope(span) and not text.startswith("yield")
        return found.code == _LATE_FUTURE_IMPORT or self.is_about_a_magic(found)

    def is_about_a_magic(self, found: Diagnostic) -> bool:
        """The tools take a bare magic for a syntax error, and then see little else."""
        lines = self._snapshot.lines
        return found.code == PARSE_ERROR and bool(_MAGIC.match(lines.text(lines.line_of(found.span.start))))

    def _scope(self, span: Span) -> PyNode:
        """Returns the definition around a span, or an absent node at the top of a cell."""
        return self._file.at(span).around(FUNCTION, CLASS, "lambda")

    def _may_be_made(self, name: Span) -> bool:
        return bool(_MAKER.search(self._snapshot.data))

    def _are_apart(self, earlier: int, later: int) -> bool:
        return bool(_CELL.search(self._snapshot.data, earlier, later))

    def _is_shown(self, value: Span) -> bool:
        """In jupytext's light format a blank line may end a cell, so any bare value may be one that is shown."""
        return True


class MarimoIdioms(CellIdioms):
    """A cell is a function. It shows its last value, and sees all that the others define, listed or not."""

    def allows(self, found: Diagnostic) -> bool:
        node = self._file.at(found.span)
        cell = next((top.child(-1) for top in node.ancestors() if top.text.startswith("@app.cell")), None)
        if cell and found.code in UNDEFINED:
            name = re.escape(node.text)
            binds = rf"(?m)^    (?:(?:def|class|import|from .* import) .*\b{name}\b|(?:\w+, )*{name}(?:, \w+)* = )"
            return not name.startswith("_") and bool(re.search(binds, self._snapshot.text))
        if cell and found.code in _NO_EFFECT:
            starts = [one.start for one in cell["body"].children if one.type != "return_statement"]
            return starts[-1:] == [found.span.start]
        return bool(cell) and found.code in _OUTSIDE_A_COROUTINE


def idioms_of(snapshot: Snapshot) -> CellIdioms | None:
    """Returns None for a plain module."""
    if b"\napp = marimo.App(" in snapshot.data:
        return MarimoIdioms(snapshot)
    return CellIdioms(snapshot) if _OPENS_A_NOTEBOOK.search(b"\n" + snapshot.data) else None
