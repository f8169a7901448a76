"""The second depth: a tree-sitter grammar, and one query that says what the units are."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from itertools import accumulate, groupby

from tree_sitter import Language, Node

from reflect_lsp.languages.syntax import layout
from reflect_lsp.languages.syntax.blocks import blocks, whole_file
from reflect_lsp.languages.syntax.fitting import Blocks
from reflect_lsp.languages.syntax.nodes import ancestors, is_comment, is_string, node_at, span_of
from reflect_lsp.languages.syntax.text import TextGrammar, TextSyntax
from reflect_lsp.languages.syntax.tree import TreeSyntax, capture_names
from reflect_lsp.languages.syntax.units import Definition, Parsed, definitions, query_file, split_units
from reflect_lsp.settings.languages import BY_NAME, Known
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.syntax import Function, Syntax, Tokens
from reflect_lsp.text.units import MODULE, Unit

_DEEPEST = 200
_BRACKET = re.compile(rb"[(\[{}\])]")
_MARGIN = re.compile(rb"(?:^|[\r\n])((?:[ \t]|[-?:] )+)")
_MANY_HEREDOCS = re.compile(rb"<<[-~<]?\W?\w{100}|(?:<<[-~]?\W?[A-Za-z_]+\W?[ ,]+){10}")
_CPP = re.compile(
    rb"(?m)^[ \t]*(?:(?:class|namespace)\b[\w: ]*(?:[:{].*|;)?\r?$|template *<|(?:public|private):)"
)
_SPACE_NOT_IN_TREE = {"html": re.compile(b""), "php": re.compile(rb"\?>"), "yaml": re.compile(rb"[|>]\d?\+")}
"""Files in which space between two nodes has a meaning: a page shows it, and a `|+` string keeps it."""
_STRING = re.compile(r"string|heredoc_redirect|^(here|now)doc(_body)?$|_scalar|attribute_value|_tag$")
_WRAPS = re.compile(
    r"argument|parameter|invocation|call|binary|ternary|conditional|assignment|declarator|parenthesized"
    r"|(field|navigation|access)_expression|command$|pipeline|^list$|_tag$"
)
"""The nodes in which a line break only wraps a statement."""


class OutlineSyntax(TreeSyntax, TextSyntax):
    """The grammar may misread a template or a dialect, so nothing but the units and spans rests on it."""

    def __init__(self, parsed: Parsed, blocks: Blocks) -> None:
        TextSyntax.__init__(self, parsed.snapshot, blocks)
        self._parsed, self._language = parsed, parsed.language

    @property
    def _root(self) -> Node:
        return self._parsed.root

    @cached_property
    def _definitions(self) -> list[Definition]:
        return definitions(self._parsed)

    @cached_property
    def _units(self) -> dict[Unit, Definition]:
        return split_units(self._parsed, self._definitions)

    def units(self) -> tuple[Unit, ...]:
        """The lines between the definitions are cut as a text is. Any line may hold a fault."""
        snapshot, row, units = self._snapshot, 0, [whole_file(self._snapshot)]
        for unit in list(self._units)[1:]:
            rows = snapshot.lines.covered(unit.span)
            units += [*blocks(snapshot, range(row, rows[0]), kind="module"), replace(unit, trivial=False)]
            row = max(row, rows[-1] + 1)
        return (*units, *blocks(snapshot, range(row, len(snapshot.lines)), kind="module"))

    def _continues(self, row: int) -> bool:
        return super()._continues(row) or bool(_WRAPS.search(self._around_end_of(row).type))

    def _around_end_of(self, row: int) -> Node:
        end = self._snapshot.lines.span(row).end
        return node_at(self._parsed.root, Span(end, end + 1))

    def comment_line(self, span: Span) -> int:
        """A comment would become part of a string that spans lines, so it goes above that."""
        lines, row = self._snapshot.lines, super().comment_line(span)
        strings = [
            node for node in ancestors(self._around_end_of(max(row - 1, 0))) if _STRING.search(node.type)
        ]
        return (
            super().comment_line(span_of(strings[-1]))
            if strings and lines.start(row) < strings[-1].end_byte
            else row
        )

    def has_error(self, within: Span | None = None) -> bool:
        if within is None:
            return self._parsed.root.has_error
        return any(node.is_error or node.is_missing for node in self._parsed.nodes_in(within))

    def snap(self, span: Span) -> tuple[Span, str]:
        """A quote in a long text, or across several nodes, stays as it is."""
        place, kind = self.node_at(span)
        return (place, kind) if self._snapshot.lines.whole(span).contains(place) else (span, "text")

    def functions_in(self, span: Span) -> list[Function]:
        functions = (one for one in self._definitions if one.kind == "function")
        return [
            Function(one.name, one.parameters, self._does_nothing(one))
            for one in functions
            if one.statement.overlaps(span)
        ]

    def _does_nothing(self, function: Definition) -> bool:
        return function.body is not None and not self._snapshot.slice(function.body).strip("{} \t\r\n")

    def comments_in(self, span: Span) -> list[Span]:
        """A template's own comments, and those of a script in it, are text to the grammar."""
        found = [self._snapshot.stripped(span_of(n)) for n in self._parsed.nodes_in(span) if is_comment(n)]
        if self._snapshot.grammar.name in ("html", "php", "yaml", "json") or self.has_error():
            found += (one for one in super().comments_in(span) if not any(map(one.overlaps, found)))
        return sorted(found)

    def normal_form(self, spans: Sequence[Span]) -> Tokens:
        blind = _SPACE_NOT_IN_TREE.get(self._snapshot.grammar.name)
        if blind and blind.search(self._snapshot.data):
            return layout.of_lines(self._snapshot, spans)
        return super().normal_form(spans)

    def documentation(self, unit: Unit) -> Span | None:
        return self._units[unit].documentation if unit in self._units else None

    def _in_string(self, span: Span) -> bool:
        edge = node_at(self._parsed.root, Span(max(span.start - 1, 0), span.start + 1))
        return any(map(is_string, ancestors(edge)))


class SectionSyntax(OutlineSyntax):
    """Of settings and markup, where order counts. A section only lends its name to the blocks in it."""

    def units(self) -> tuple[Unit, ...]:
        snapshot, row, units = self._snapshot, 0, [whole_file(self._snapshot)]
        symbols = [MODULE] * len(snapshot.lines)
        for section in self._units:
            rows = snapshot.lines.covered(section.span)
            symbols[rows.start : rows.stop] = [section.symbol] * len(rows)
        for symbol, run in groupby(symbols):
            rows = range(row, row := row + len(list(run)))
            units += blocks(snapshot, rows, symbol)
        return tuple(units)


class OutlineGrammar(TextGrammar):
    """Its parser is imported when the first of its files is parsed."""

    def __init__(self, known: Known) -> None:
        super().__init__(known)
        self._function = known.parser or f"tree_sitter_{known.name}.language"

    @cached_property
    def _parser(self) -> Language:
        module, _, function = self._function.partition(".")
        return Language(getattr(import_module(module), function)())

    def syntax_of(self, snapshot: Snapshot) -> Syntax:
        if _is_too_deep(snapshot.data) or (self.name == "kotlin" and _ends_in_annotation(snapshot.data)):
            return super().syntax_of(snapshot)
        # C and C++ both name their headers `.h`.
        if self.name == "c" and snapshot.path and snapshot.path.suffix == ".h" and _CPP.search(snapshot.data):
            return _CPP_GRAMMAR.syntax_of(snapshot)
        source = query_file("reflect_lsp.languages.outlines", self.name)
        syntax = SectionSyntax if "@section" in source else OutlineSyntax
        return syntax(Parsed(snapshot, self._parser, source), self.blocks)

    def defines(self, name: str) -> re.Pattern[bytes]:
        return re.compile(re.escape(name.encode(errors="replace")))

    def capture_names(self, source: str) -> set[str]:
        return capture_names(self._parser, source)


_CPP_GRAMMAR = OutlineGrammar(BY_NAME["cpp"])


def _is_too_deep(data: bytes) -> bool:
    """Some scanners overflow a buffer, and a query takes quadratic time. Such a file is read as text."""
    depths = accumulate(1 if bracket in b"([{" else -1 for bracket in _BRACKET.findall(data))
    if _MANY_HEREDOCS.search(data):
        return True
    return max(depths, default=0) > _DEEPEST or max(map(len, _MARGIN.findall(data)), default=0) > _DEEPEST


def _ends_in_annotation(data: bytes) -> bool:
    """Kotlin's scanner would look for its end for ever."""
    return b"@" in data[data.rfind(b"\n") + 1 :]
