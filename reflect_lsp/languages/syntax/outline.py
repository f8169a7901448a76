"""Reads a language that has an outline and no tools. It needs only a grammar and one query."""

import re
from dataclasses import replace
from functools import cache
from importlib import import_module
from itertools import accumulate, groupby

from tree_sitter import Language

from reflect_lsp.languages.syntax.nodes import ancestors, is_comment, span_of
from reflect_lsp.languages.syntax.text import TextGrammar, TextSyntax, blocks, empty_module
from reflect_lsp.languages.syntax.tree import TreeGrammar, TreeSyntax, query_file
from reflect_lsp.settings import BY_NAME
from reflect_lsp.text import MODULE, Snapshot, Span, Unit
from reflect_lsp.text.syntax import Syntax

_DEEPEST = 200
_BRACKET = re.compile(rb"[(\[{}\])]")
_MARGIN = re.compile(rb"(?:^|[\r\n])((?:[ \t]|[-?:] )+)")
_MANY_HEREDOCS = re.compile(rb"<<[-~<]?\W?\w{100}|(?:<<[-~]?\W?[A-Za-z_]+\W?[ ,]+){10}")
_CPP = re.compile(
    rb"(?m)^[ \t]*(?:(?:class|namespace)\b[\w: ]*(?:[:{].*|;)?\r?$|template *<|(?:public|private):)"
)
_STRING = re.compile(r"string|heredoc_redirect|^(here|now)doc(_body)?$|_scalar|attribute_value|_tag$")
_WRAPS = re.compile(
    r"argument|parameter|invocation|call|binary|ternary|conditional|assignment|declarator|parenthesized"
    r"|(field|navigation|access)_expression|command$|pipeline|^list$|_tag$"
)
"""In these nodes a line break only wraps a statement."""


class OutlineSyntax(TreeSyntax):
    """The grammar may misread a template or a dialect, so nothing but the units and spans rests on it."""

    def units(self) -> tuple[Unit, ...]:
        """The lines between the definitions are cut as a text is. Any line may hold a fault.

        In settings and markup order counts, so all lines are cut. A section only lends its name to its blocks.
        """
        snapshot, is_code, row = self._snapshot, "@section" not in self._definition_query, 0
        units, symbols = list[Unit](), [MODULE] * len(snapshot.lines)
        for unit in list(self._units)[1:]:
            rows = snapshot.lines.covered(unit.span)
            symbols[rows.start : rows.stop] = [unit.symbol] * len(rows)
            units += [replace(unit, trivial=False)] if is_code else ()
        for symbol, run in groupby(symbols):
            rows = range(row, row := row + len(list(run)))
            if symbol == MODULE or not is_code:
                units += blocks(snapshot, rows, symbol, "module" if is_code else "block")
        return (empty_module(snapshot), *sorted(units, key=lambda unit: unit.span.start))

    def _continues(self, row: int) -> bool:
        return super()._continues(row) or bool(_WRAPS.search(self._node_at_end_of(row).type))

    def comment_line(self, span: Span) -> int:
        """A comment would become part of a string that spans lines, so it goes above that."""
        lines, row = self._snapshot.lines, super().comment_line(span)
        around = ancestors(self._node_at_end_of(max(row - 1, 0)))
        strings = [span_of(node) for node in around if _STRING.search(node.type)]
        return super().comment_line(strings[-1]) if strings and lines.start(row) < strings[-1].end else row

    def snap(self, span: Span) -> tuple[Span, str]:
        """A quote in a long text, or across several nodes, stays as it is."""
        place, kind = self.node_at(span)
        return (place, kind) if self._snapshot.lines.whole(span).contains(place) else (span, "text")

    def comments_in(self, span: Span) -> list[Span]:
        """A template's own comments, and those of a script in it, are text to the grammar."""
        found = [self._snapshot.stripped(span_of(n)) for n in self._nodes_in(span) if is_comment(n)]
        if self._snapshot.grammar.name in ("html", "php", "yaml", "json") or self.has_error():
            found += (one for one in super().comments_in(span) if not any(map(one.overlaps, found)))
        return sorted(found)


class OutlineGrammar(TreeGrammar, TextGrammar):
    definition = b"NAME"

    @property
    def parsers(self) -> list[Language]:
        return [_parser(self.name)]

    def syntax_of(self, snapshot: Snapshot) -> Syntax:
        name, data = self.name, snapshot.data
        # Kotlin's scanner would look for the end of an annotation on the last line for ever.
        if _is_too_deep(data) or (name == "kotlin" and b"@" in data.rpartition(b"\n")[2]):
            return TextSyntax(snapshot)
        # C and C++ both name their headers `.h`.
        if name == "c" and snapshot.path and snapshot.path.suffix == ".h" and _CPP.search(data):
            name = "cpp"
        query = query_file("outlines", name)
        return OutlineSyntax(snapshot, _parser(name), query, query)


@cache
def _parser(name: str) -> Language:
    """Imports a grammar when the first of its files is parsed."""
    module, _, function = (BY_NAME[name].parser or f"tree_sitter_{name}.language").partition(".")
    return Language(getattr(import_module(module), function)())


def _is_too_deep(data: bytes) -> bool:
    """Some scanners overflow a buffer, and a query takes quadratic time. Such a file is read as text."""
    depths = accumulate(1 if bracket in b"([{" else -1 for bracket in _BRACKET.findall(data))
    margins = map(len, _MARGIN.findall(data))
    return bool(_MANY_HEREDOCS.search(data)) or max([0, *depths, *margins]) > _DEEPEST
