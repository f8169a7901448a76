"""Reads a language that has tools. The captures of its `roles.scm` mark statements and names.

The statements inside a statement cut its text into parts: `if x:`, then `else:`. Each part counts as a statement,
so that all code is in exactly one.
"""

import re
from abc import abstractmethod
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import get_args

from tree_sitter import Language, Node

from reflect_lsp.languages.syntax import nodes
from reflect_lsp.languages.syntax.nodes import is_name, is_prose, is_string, node_at, span_of, text_of
from reflect_lsp.languages.syntax.text import BlockStyle
from reflect_lsp.languages.syntax.tree import TreeSyntax, query_file
from reflect_lsp.text import Snapshot, Span, Tokens, Unit, cover
from reflect_lsp.text.spans import aliases_in, whole_words
from reflect_lsp.text.syntax import Extent, Import, Statement, StatementKind

_COMMENT_MARK = re.compile(rb"#|/[/*]")
_CLOSERS = frozenset({"}", ")", "]", ";", ",", "\n"})
_LONGEST_BINDING = 100
_LONGEST_SIGNATURE = 300
_LAYOUT = frozenset({"(", ")", ",", ";", "\n", "\0", "'", '"', "`"})
_GROUPS = re.compile(r"(binary|ternary|unary|await|as|assignment|sequence)_expression|argument(s|_list)")
_NUMBERS = ("number", "int_literal", "float_literal")


@dataclass
class _Nested:
    """Holds a statement, with the statements in it."""

    span: Span
    children: list["_Nested"] = field(default_factory=list)

    def innermost(self, span: Span) -> "_Nested":
        """Returns the innermost statement that holds a span."""
        statement = self
        while index := bisect_right(statement.children, span.start, key=lambda child: child.span.start):
            child = statement.children[index - 1]
            if child.span.end < max(span.end, span.start + 1):
                break
            statement = child
        return statement


class CodeSyntax(TreeSyntax):
    """The answers are those for a language with braces. Python overrides some."""

    _style = BlockStyle(
        start=re.compile(rb"(?m)^([ \t]*)[^\s/*].*\{\r?\n\1([ \t]+)\S"),
        opener=re.compile(r"(?:[:(\[{]|=>)\s*(//.*)?$"),
        long_string=re.compile(r"`[^`]*`"),
        usual_step="  ",
    )
    _declared: re.Pattern[str]
    """Its last group that matches holds names which a line outside any function declares."""
    _runs_hold_comments = False
    """Says whether a quoted run of statements may start at a comment. Findings' ids depend on it."""

    def __init__(self, snapshot: Snapshot, language: Language) -> None:
        queries = (query_file(snapshot.grammar.name, name) for name in ("roles", "definitions"))
        super().__init__(snapshot, language, *queries)

    @abstractmethod
    def _import_of(self, node: Node) -> Import: ...

    def tokens(self, span: Span, prose: bool = True) -> Tokens:
        """The tree says how operands group, so brackets are left out, and each group is marked."""

        def parts_of(node: Node) -> nodes.Parts:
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

        return nodes.flattened(node_at(self._root, span), span, parts_of)

    def _plain_string(self, node: Node) -> str:
        """Returns what a string says, whatever its quotes. A key needs none."""
        text = re.sub(r"\\(['\"])", r"\1", text_of(node)[1:-1]).replace("\r\n", "\n")
        return text if text.isidentifier() and span_of(node) in self._roles["declared"] else f'"{text}"'

    def snap(self, span: Span) -> tuple[Span, str]:
        place, kind = self.node_at(span)
        run = self.statements_over(span)
        return (run, "block") if place.contains(run) and place != run else (place, kind)

    def comments_in(self, span: Span) -> list[Span]:
        marks = (mark.start() for mark in _COMMENT_MARK.finditer(self._snapshot.data, span.start, span.end))
        marked = (node_at(self._root, Span(at, at + 1)) for at in (span.start, *marks))
        return sorted({self._snapshot.stripped(span_of(node)) for node in marked if node.type == "comment"})

    def comment_line(self, span: Span) -> int:
        rows = range(self._snapshot.lines.line_of(span.start), len(self._snapshot.lines))
        return next(filter(self._can_end_in_comment, rows), rows[-1])

    def _can_end_in_comment(self, row: int) -> bool:
        node = self._node_at_end_of(row)
        # Between two tags, what looks like a comment is shown on the page.
        return node.type == "comment" or not (is_prose(node) or is_string(node) or node.type == "jsx_element")

    def statement_at(self, offset: int) -> Extent | None:
        # The comment and the decorators above a definition lead to it.
        offset = max(offset, self._units[self._snapshot.unit_at(offset)].statement.start)
        parts = self._parts(self._file.innermost(Span(offset, offset)))
        return next((part for part in reversed(parts) if part.head.start <= offset), None)

    def statements_over(self, span: Span) -> Span:
        statement = self._file.innermost(span)
        run = [child.span for child in statement.children if child.span.overlaps(span)]
        run += self.comments_in(span) if self._runs_hold_comments else ()
        if run and not any(part.head.overlaps(span) for part in self._parts(statement)):
            return cover(run)
        return span if statement is self._file else statement.span

    def statements_in(self, span: Span) -> list[Statement]:
        found: list[Statement] = []
        stack = [(self._file, False)]
        while stack:
            statement, is_dead = stack.pop()
            parts = self._parts(statement)
            for index, part in enumerate(parts):
                if part.head.overlaps(span):
                    kind = self._kind(statement.span) if index == 0 else "other"
                    words, binds = self._words(part.head), self._binds(part.head)
                    found.append(Statement(part.span, part.head, words, kind, binds, is_dead))
            jumped_in = None
            for child in statement.children:
                index = bisect_right(parts, child.span.start, key=lambda part: part.head.start) - 1
                is_past = jumped_in == index and child.span not in self._declarations
                if child.span.touches(span):
                    stack.append((child, is_dead or is_past or child.span in self._roles["never"]))
                if child.span in self._roles["jump"]:
                    jumped_in = index
        return sorted(found, key=lambda statement: statement.head)

    @cached_property
    def _declarations(self) -> Set[Span]:
        """Lists the definitions that hold wherever they stand, even after the `return` that uses them."""
        functions = (one for one in self._definitions if one.kind == "function")
        return {one.statement for one in (*self._units.values(), *functions) if one.kind != "module"}

    @cached_property
    def _file(self) -> _Nested:
        around, spans = [_Nested(self._snapshot.span)], self._roles["statement"] | self._declarations
        for span in sorted(spans, key=lambda span: (span.start, -span.end)):
            while not around[-1].span.contains(span):
                around.pop()
            around[-1].children.append(nested := _Nested(span))
            around.append(nested)
        return around[0]

    def _parts(self, statement: _Nested) -> list[Extent]:
        span = statement.span
        if statement is self._file:
            return []
        if not statement.children:
            return [Extent(span, span)]
        gaps = span.gaps([child.span for child in statement.children])
        heads = list(filter(None, map(self._code_in, gaps)))
        limits = [*(head.start for head in heads[1:]), span.end]
        return [
            Extent(span if head.start == span.start else Span(head.start, limit), head)
            for head, limit in zip(heads, limits, strict=False)
        ]

    def _code_in(self, gap: Span) -> Span | None:
        """Trims the comments at a gap's ends, and the brackets that close what came before."""
        if not self._snapshot.slice(gap).strip(" \t\r\n})];,"):
            return None
        leaves = [node for node in self._nodes_in(gap) if not (node.child_count or node.is_extra)]
        first = next((node for node in leaves if node.type not in _CLOSERS), None)
        return cover([span_of(first), span_of(leaves[-1])]) if first else None

    def _kind(self, span: Span) -> StatementKind:
        marked = (kind for kind in get_args(StatementKind) if span in self._roles[kind])
        return next(marked, "definition" if span in self._declarations else "other")

    def _binds(self, head: Span) -> frozenset[str]:
        return frozenset(map(self._snapshot.slice, self._captured("binds", head)))

    def _words(self, head: Span) -> Tokens:
        """Gives a head the same words whether its block is empty or not."""
        words = list(self.tokens(head))
        while words and words[-1] == "}":
            words.pop()
        return tuple(words) or (self._snapshot.slice(head),)

    def _does_nothing(self, body: Span | None) -> bool:
        """Returns True for a body that at most returns a constant, or gives up."""
        inside, exits = self._nodes_in(body) if body else (), self._roles["stub"] | self._roles["raise"]
        values = (n for n in inside if n.type == "this" or (is_name(n) and text_of(n) != "undefined"))
        return all(any(statement.contains(span_of(value)) for statement in exits) for value in values)

    def _is_use(self, node: Node) -> bool:
        """Returns True for a name that is used here, and not declared."""
        return is_name(node) and span_of(node) not in self._roles["declared"]

    def references(self, span: Span) -> list[Span]:
        return list(filter(span.contains, map(span_of, filter(self._is_use, self._nodes_in(span)))))

    def sites_of(self, name: str) -> list[Span]:
        data, word = self._snapshot.data, name.encode(errors="replace")

        def is_imported(span: Span) -> bool:
            return any(map(self._is_import, nodes.ancestors(node_at(self._root, span))))

        aliases = (data[span.start : span.end] for span in aliases_in(data, word) if is_imported(span))
        found = {span: node_at(self._root, span) for span in whole_words(data, [word, *aliases], rb"[\w$]")}
        uses = (span for span, node in found.items() if span_of(node) == span and self._is_use(node))
        return [span for span in uses if not is_imported(span)]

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

    def names_used(self, unit: Unit) -> set[str]:
        return set.union(*self._names_and_attributes(unit))

    def bases(self, unit: Unit) -> list[Span]:
        pieces = unit.pieces if unit.kind == "class" else ()
        return [base for piece in pieces for base in self._captured("base", piece)]

    def uses(self, unit: Unit) -> list[str]:
        names, attributes = self._names_and_attributes(unit)
        owner, constructor = unit.symbol.rpartition(".")[0], self._snapshot.grammar.constructor
        keys = [owner, *(key for name in sorted(names) for key in (name, f"{name}.{constructor}"))]
        keys += (own if (own := f"{owner}.{a}") in self._index else f".{a}" for a in sorted(attributes))
        used = (other for key in keys for other in self._index.get(key, ()) if other.symbol != unit.symbol)
        bound = sorted((name, at, line) for at, name, line in self._bindings if name in names)
        lines = [] if unit.kind == "module" else [line for _, _, line in bound]
        return list(dict.fromkeys([*map(self._signature, used), *lines]))

    def _signature(self, unit: Unit) -> str:
        one = self._units[unit]
        head = Span(one.statement.start, one.body.start if one.body else one.statement.end)
        is_short = unit.kind == "class" and one.statement.end - one.statement.start < _LONGEST_SIGNATURE
        line = self._on_one_line(one.statement if is_short and not one.children else head)
        owner = "" if one.owner else unit.symbol.rpartition(".")[0]
        return f"{owner}: {line}" if owner else line

    @cached_property
    def _index(self) -> dict[str, list[Unit]]:
        """Lists the definitions by their symbols, and the members also by a dot and their names."""
        index = defaultdict(list)
        for unit in sorted(self._snapshot.units[1:], key=lambda unit: unit.symbol):
            index[unit.symbol].append(unit)
            if "." in unit.symbol:
                index[f".{unit.name}"].append(unit)
        return dict(index)

    def _is_import(self, node: Node) -> bool:
        return span_of(node) in self._roles["import"]

    def imports(self) -> list[Import]:
        return [self._import_of(node) for node in self._root.named_children if self._is_import(node)]

    def _module_scope(self) -> list[Node]:
        return nodes.code_children(self._root)

    def _own_statements(self) -> list[Node]:
        return [n for n in self._module_scope() if self._snapshot.unit_at(n.start_byte).kind == "module"]

    @cached_property
    def _bindings(self) -> list[tuple[int, str, str]]:
        """Lists the offset, the name and the line of each import and assignment outside the definitions."""
        found: list[tuple[int, str, str]] = []
        for node in self._own_statements():
            span = span_of(node)
            if self._is_import(node):
                found += ((span.start, *pair) for pair in self._import_of(node).names.items())
            else:
                names = sorted(self._binds(self._snapshot.head_at(span)))
                found += ((span.start, name, self._binding_line(name, span)) for name in names)
        return found

    def _binding_line(self, name: str, statement: Span) -> str:
        """Shows a value whole or not at all: cutting it short could hide from the masker that it is a secret."""
        line = self._on_one_line(statement)
        return line if len(line) <= _LONGEST_BINDING else f"{name} = ..."

    def _on_one_line(self, span: Span) -> str:
        return " ".join(self._snapshot.slice(span).split())

    def module_statements(self) -> list[str]:
        """Leaves out the units inside them, as in a function that is called where it is written."""
        pieces = self._snapshot.units[0].pieces
        return [
            self._snapshot.text_of(piece.clipped(span) for piece in pieces if piece.overlaps(span))
            for span in (span_of(node) for node in self._own_statements() if not self._is_import(node))
        ]

    def module_names(self) -> set[str]:
        return {name for _, name, _ in self._bindings} | {unit.symbol for unit in self._snapshot.units}
