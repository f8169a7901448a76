"""Reads the languages that have braces and tools: TypeScript, JavaScript and Go."""

import re
from collections.abc import Set
from functools import cached_property

from tree_sitter import Language, Node

from reflect_lsp.languages.syntax.code import CodeSyntax
from reflect_lsp.languages.syntax.fitting import Blocks
from reflect_lsp.languages.syntax.nodes import (
    Parts,
    flattened,
    is_name,
    is_prose,
    is_string,
    node_at,
    span_of,
    text_of,
)
from reflect_lsp.languages.syntax.outline import QuerySyntax
from reflect_lsp.languages.syntax.tree import query_file
from reflect_lsp.text import Snapshot, Span, Tokens, Unit
from reflect_lsp.text.syntax import Extent

_LONGEST_SIGNATURE = 300
_LAYOUT = frozenset({"(", ")", ",", ";", "\n", "\0", "'", '"', "`"})
_GROUPS = re.compile(r"(binary|ternary|unary|await|as|assignment|sequence)_expression|argument(s|_list)")
_NUMBERS = ("number", "int_literal", "float_literal")


def braces(usual_step: str) -> Blocks:
    return Blocks(
        start=re.compile(rb"(?m)^([ \t]*)[^\s/*].*\{\r?\n\1([ \t]+)\S"),
        opener=re.compile(r"(?:[:(\[{]|=>)\s*(//.*)?$"),
        long_string=re.compile(r"`[^`]*`"),
        usual_step=usual_step,
    )


class BraceSyntax(CodeSyntax, QuerySyntax):
    _declared: re.Pattern[str]
    """Its last group that matches holds names which a line outside any function declares."""

    def __init__(self, snapshot: Snapshot, language: Language) -> None:
        queries = (query_file(snapshot.grammar.name, name) for name in ("roles", "definitions"))
        super().__init__(snapshot, language, *queries)

    def statement_at(self, offset: int) -> Extent | None:
        # The comment and the decorators above a definition lead to it.
        offset = max(offset, self._units[self._snapshot.unit_at(offset)].statement.start)
        parts = self._parts(self._file.innermost(Span(offset, offset)))
        return next((part for part in reversed(parts) if part.head.start <= offset), None)

    @cached_property
    def _declarations(self) -> Set[Span]:
        functions = (one for one in self._definitions if one.kind == "function")
        return {one.statement for one in (*self._units.values(), *functions) if one.kind != "module"}

    def tokens(self, span: Span, prose: bool = True) -> Tokens:
        """The tree says how operands group, so brackets are left out, and each group is marked."""

        def parts_of(node: Node) -> Parts:
            if node.type == "comment":
                return []
            if is_string(node) and all(map(is_prose, node.named_children)):
                return [self._plain_string(node) if prose else '"']
            if children := node.children:
                # A union that is wrapped over lines gains a bar in front.
                children = children[1:] if children[0].type == "|" else children
                is_group = _GROUPS.fullmatch(node.type) and span.contains(span_of(node))
                return [f"<{node.type}", *children, "/>"] if is_group else children
            if is_prose(node):
                return text_of(node).split() if prose else []
            if node.type in _NUMBERS:
                return [re.sub(r"^0(?=\.)|\.0*$|(?<=\.\d)0+$|\+", "", text_of(node).lower())]
            return [] if node.type in _LAYOUT else [text_of(node)]

        return flattened(node_at(self._root, span), span, parts_of)

    def _plain_string(self, node: Node) -> str:
        """Returns what a string says, whatever its quotes. A key needs none."""
        text = re.sub(r"\\(['\"])", r"\1", text_of(node)[1:-1]).replace("\r\n", "\n")
        return text if text.isidentifier() and span_of(node) in self._role("declared") else f'"{text}"'

    def _can_end_in_comment(self, row: int) -> bool:
        node = self._node_at_end_of(row)
        # Between two tags, what looks like a comment is shown on the page.
        return node.type == "comment" or not (is_prose(node) or is_string(node) or node.type == "jsx_element")

    def _is_import(self, node: Node) -> bool:
        return span_of(node) in self._role("import")

    def _is_use(self, node: Node) -> bool:
        return is_name(node) and span_of(node) not in self._role("declared")

    def references(self, span: Span) -> list[Span]:
        return list(filter(span.contains, map(span_of, filter(self._is_use, self._nodes_in(span)))))

    def _names_and_attributes(self, unit: Unit) -> tuple[set[str], set[str]]:
        """Counts each name as both, since a plain name may mean a member of the namespace around it."""
        names = {self._snapshot.slice(name) for piece in unit.pieces for name in self.references(piece)}
        return names, names

    def names_defined(self, unit: Unit, lines: str) -> set[str]:
        # Nobody names a constructor: its callers name the class.
        own = unit.symbol.removesuffix(f".{self._snapshot.grammar.constructor}").rpartition(".")[2]
        if unit.kind == "function":
            return {own}
        declared = (found[found.lastindex or 0] for found in self._declared.finditer(lines))
        names = set(re.findall(r"[\w$]+", " ".join(declared)))
        return names if unit.kind == "module" else names | {own}

    def _signature(self, unit: Unit) -> str:
        one = self._units[unit]
        head = Span(one.statement.start, one.body.start if one.body else one.statement.end)
        is_short = unit.kind == "class" and one.statement.end - one.statement.start < _LONGEST_SIGNATURE
        line = self._on_one_line(one.statement if is_short and not one.children else head)
        owner = "" if one.owner else unit.symbol.rpartition(".")[0]
        return f"{owner}: {line}" if owner else line
