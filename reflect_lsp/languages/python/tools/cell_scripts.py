"""Notebooks that are saved as Python: those of jupytext, Databricks and marimo, and scripts with `# %%` cells."""

import re
from collections.abc import Iterator

from reflect_lsp.languages.diagnostic import PARSE_ERROR, Diagnostic
from reflect_lsp.languages.python.syntax.grammar import CLASS, FUNCTION, Node, root_of
from reflect_lsp.languages.python.syntax.nodes import ancestors, code_children, node_at, text_of
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

UNDEFINED = ("F821", "unresolved-reference", "possibly-unresolved-reference")
OUTSIDE_A_COROUTINE = ("F704", "PLE1142")
NO_EFFECT = ("B015", "B018")
REDEFINED = "F811"
LATE_FUTURE_IMPORT = "F404"
LINE = re.compile(r"\bline (\d+)")
GIVEN = re.compile(
    r"display|get_ipython|In|Out|_{1,3}|_i{1,3}|_i?\d+|_[iod]h|dbutils|displayHTML|spark|sc|sqlContext|_sqldf"
)
"""The names that IPython and Databricks define."""
MAKES_NAMES = (
    r"(?:run|pylab|load|loadpy|paste|cpaste|store +-r|cython\w*|fortran|pybind11|pythran|px|aimport)\b"
)
"""The magics that can define any name."""

_OPENS_A_NOTEBOOK = re.compile(rb"(?m)^# ?%%|^# In\[[ \d]*\]:|^# +jupytext:|^# Databricks notebook source")
_CELL = re.compile(rb"(?m)^# ?(?:%%|In\[[ \d]*\]:|COMMAND -+|[+-](?: |\r?$))")
_MAGIC = re.compile(r"\s*(?:[\w, ]+= *)?[%!]")
_MAKER = re.compile(rb"(?m)^(?:# (?:MAGIC )?)?%%?" + MAKES_NAMES.encode())
_MARIMO = re.compile(rb"(?m)^app = marimo\.App\(")


def without_idioms(snapshot: Snapshot, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """Without what is a fault in a module, and none in a cell."""
    if diagnostics and _MARIMO.search(snapshot.data):
        return [found for found in diagnostics if not _is_usual_in_marimo(snapshot, found)]
    if diagnostics and _OPENS_A_NOTEBOOK.search(snapshot.data):
        return [found for found in diagnostics if not _is_usual(snapshot, found)]
    return diagnostics


def has_magics(snapshot: Snapshot, diagnostics: list[Diagnostic]) -> bool:
    """The tools take a bare magic for a syntax error, and then see little else."""
    errors = (found.span for found in diagnostics if found.code == PARSE_ERROR)
    return any(_is_on_a_magic(snapshot, span) and _OPENS_A_NOTEBOOK.search(snapshot.data) for span in errors)


def _is_on_a_magic(snapshot: Snapshot, span: Span) -> bool:
    return bool(_MAGIC.match(snapshot.lines.text(snapshot.lines.line_of(span.start))))


def _scopes(snapshot: Snapshot, span: Span) -> Iterator[Node]:
    around = ancestors(node_at(root_of(snapshot), span))
    return (node for node in around if node.type in (FUNCTION, CLASS, "lambda"))


def _is_usual(snapshot: Snapshot, found: Diagnostic) -> bool:
    span, data = found.span, snapshot.data
    if found.code in UNDEFINED:
        return bool(GIVEN.fullmatch(snapshot.slice(span)) or _MAKER.search(data))
    if found.code == PARSE_ERROR:
        return _is_on_a_magic(snapshot, span)
    if found.code == REDEFINED and (line := LINE.search(found.message)):
        return bool(_CELL.search(data, snapshot.lines.start(int(line[1]) - 1), span.start))
    # In jupytext's light format a blank line may end a cell, so any bare value may be one that is shown.
    if found.code in (*OUTSIDE_A_COROUTINE, *NO_EFFECT) and not snapshot.slice(span).startswith("yield"):
        return not any(_scopes(snapshot, span))
    return found.code == LATE_FUTURE_IMPORT


def _is_usual_in_marimo(snapshot: Snapshot, found: Diagnostic) -> bool:
    """A cell is a function. It shows its last value, and sees all that the others define, listed or not."""
    scopes = list(_scopes(snapshot, found.span))
    if not (scopes and text_of(scopes[-1].parent).startswith("@app.cell")):
        return False
    if found.code in UNDEFINED:
        name = re.escape(snapshot.slice(found.span).encode())
        binds = rb"(?m)^    (?:(?:def|class|import|from .* import) .*\b%b\b|(?:\w+, )*%b(?:, \w+)* = )" % (
            name,
            name,
        )
        return not name.startswith(b"_") and bool(re.search(binds, snapshot.data))
    statements = [s for s in code_children(scopes[0].children[-1]) if s.type != "return_statement"]
    is_last = len(scopes) == 1 and bool(statements) and statements[-1].start_byte == found.span.start
    return found.code in OUTSIDE_A_COROUTINE or (found.code in NO_EFFECT and is_last)
