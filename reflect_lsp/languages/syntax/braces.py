"""The syntax of a language with braces and tools. The captures of its `roles.scm` mark statements and names.

The statements inside a statement cut its text into parts: `if (x) {`, then `} else {`. Each part counts as a
statement, as a clause does in Python, so that all code is in exactly one.
"""

import re
from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from tree_sitter import Language, Node

from reflect_lsp.languages.syntax.fitting import Blocks
from reflect_lsp.languages.syntax.nodes import (
    Parts,
    flattened,
    is_prose,
    is_string,
    node_at,
    span_of,
    text_of,
)
from reflect_lsp.languages.syntax.tree import CodeSyntax
from reflect_lsp.languages.syntax.units import QuerySyntax, query_file
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span, cover
from reflect_lsp.text.syntax import Extent, Import, Statement, Tokens
from reflect_lsp.text.units import MODULE, Unit
from reflect_lsp.text.words import aliases_in, whole_words

_LONGEST_SIGNATURE = 300
_LAYOUT = frozenset({"(", ")", ",", ";", "\n", "\0", "'", '"', "`"})
_GROUPS = re.compile(r"(binary|ternary|unary|await|as|assignment|sequence)_expression|argument(s|_list)")
_NUMBERS = ("number", "int_literal", "float_literal")
_CLOSERS = frozenset({"}", ")", "]", ";", ",", "\n"})
_KINDS: tuple[Literal["import", "stub"], ...] = ("import", "stub")


def braces(usual_step: str) -> Blocks:
    return Blocks(
        start=re.compile(rb"(?m)^([ \t]*)[^\s/*].*\{\r?\n\1([ \t]+)\S"),
        opener=re.compile(r"(?:[:(\[{]|=>)\s*(//.*)?$"),
        long_string=re.compile(r"`[^`]*`"),
        usual_step=usual_step,
    )


@dataclass
class _Nested:
    """A statement, with the statements in it."""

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


class BraceSyntax(CodeSyntax, QuerySyntax):
    _declared: re.Pattern[str]
    """Its last group that matches holds names which a line outside any function declares."""

    def __init__(self, snapshot: Snapshot, language: Language) -> None:
        queries = (query_file(snapshot.grammar.name, name) for name in ("definitions", "roles"))
        super().__init__(snapshot, language, *queries)

    @abstractmethod
    def _import_of(self, node: Node) -> Import: ...

    def statement_at(self, offset: int) -> Extent | None:
        # The comment and the decorators above a definition lead to it.
        offset = max(offset, self._units[self._snapshot.unit_at(offset)].statement.start)
        parts = self._parts(self._file.innermost(Span(offset, offset)))
        return next((part for part in reversed(parts) if part.head.start <= offset), None)

    def statements_over(self, span: Span) -> Span:
        statement = self._file.innermost(span)
        run = [child.span for child in statement.children if child.span.overlaps(span)]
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
                # A function may be declared after the `return` that uses it.
                is_past = jumped_in == index and child.span not in self._defining
                if child.span.touches(span):
                    stack.append((child, is_dead or is_past or child.span in self._role("never")))
                if child.span in self._role("jump"):
                    jumped_in = index
        return sorted(found, key=lambda statement: statement.head)

    @cached_property
    def _unit_statements(self) -> set[Span]:
        return {one.statement for one in self._units.values() if one.kind != "module"}

    @cached_property
    def _defining(self) -> set[Span]:
        """The statements that define a unit or an inner function."""
        return self._unit_statements | {one.statement for one in self._definitions if one.kind == "function"}

    @cached_property
    def _file(self) -> _Nested:
        around = [_Nested(self._snapshot.span)]
        for span in sorted(
            self._role("statement") | self._defining, key=lambda span: (span.start, -span.end)
        ):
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
        heads = list(
            filter(None, map(self._code_in, span.gaps([child.span for child in statement.children])))
        )
        limits = [*(head.start for head in heads[1:]), span.end]
        return [
            Extent(span if head.start == span.start else Span(head.start, limit), head)
            for head, limit in zip(heads, limits, strict=False)
        ]

    def _code_in(self, gap: Span) -> Span | None:
        """Trims the comments at a gap's ends, and the brackets that close what came before."""
        if not self._snapshot.slice(gap).strip(" \t\r\n})];,"):
            return None
        leaves = [node for node in self._nodes_in(gap) if not node.child_count and node.type != "comment"]
        first = next((node for node in leaves if node.type not in _CLOSERS), None)
        return cover([span_of(first), span_of(leaves[-1])]) if first else None

    def _kind(self, span: Span) -> Literal["import", "definition", "stub", "other"]:
        own = next((kind for kind in _KINDS if span in self._role(kind)), None)
        return own or ("definition" if span in self._defining else "other")

    @cached_property
    def _targets(self) -> list[Span]:
        return sorted(self._role("binds"))

    def _binds(self, head: Span) -> frozenset[str]:
        first, last = (bisect_left(self._targets, Span(at, at)) for at in (head.start, head.end))
        return frozenset(map(self._snapshot.slice, self._targets[first:last]))

    def _words(self, head: Span) -> Tokens:
        """A head has the same words whether its block is empty or not."""
        words = list(self.tokens(head))
        while words and words[-1] == "}":
            words.pop()
        return tuple(words) or (self._snapshot.slice(head),)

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

    def _does_nothing(self, body: Span | None) -> bool:
        """True for a body that at most returns a constant, or gives up."""
        nodes = self._nodes_in(body) if body else ()
        values = (n for n in nodes if n.type == "this" or (_is_name(n) and text_of(n) != "undefined"))
        return all(any(stub.contains(span_of(value)) for stub in self._role("stub")) for value in values)

    def _can_end_in_comment(self, row: int) -> bool:
        node = self._node_at_end_of(row)
        # Between two tags, what looks like a comment is shown on the page.
        return node.type == "comment" or not (is_prose(node) or is_string(node) or node.type == "jsx_element")

    def references(self, span: Span) -> list[Span]:
        names = (span_of(node) for node in self._nodes_in(span) if _is_name(node))
        return [name for name in names if name not in self._role("declared") and span.contains(name)]

    def sites_of(self, name: str) -> list[Span]:
        data, word = self._snapshot.data, name.encode(errors="replace")
        imports = self._role("import")
        aliases = (alias for span in imports for alias in aliases_in(data[span.start : span.end], word))
        written = whole_words(data, [word, *aliases], rb"[\w$]")
        sites = (site for span in written for site in self.references(span))
        return [site for site in sites if not any(statement.contains(site) for statement in imports)]

    def names_used(self, unit: Unit) -> set[str]:
        return {self._snapshot.slice(name) for piece in unit.pieces for name in self.references(piece)}

    def names_defined(self, unit: Unit, lines: str) -> set[str]:
        # Nobody names a constructor: its callers name the class.
        own = unit.symbol.removesuffix(f".{self._snapshot.grammar.constructor}").rpartition(".")[2]
        if unit.kind == "function":
            return {own}
        declared = (found[found.lastindex or 0] for found in self._declared.finditer(lines))
        names = set(re.findall(r"[\w$]+", " ".join(declared)))
        return names if unit.kind == "module" else names | {own}

    def bases(self, unit: Unit) -> list[Span]:
        return sorted(filter(unit.overlaps, self._role("base"))) if unit.kind == "class" else []

    def uses(self, unit: Unit) -> list[str]:
        names = [unit.symbol.rpartition(".")[0], *sorted(self.names_used(unit))]
        found = (pair for name in names for pair in self._outline.get(name, ()))
        return list(dict.fromkeys(line for symbol, line in found if symbol != unit.symbol))

    @cached_property
    def _outline(self) -> dict[str, list[tuple[str, str]]]:
        """For each name, a line on each thing of that name, with the symbol of the unit that holds it."""
        outline = defaultdict(list)
        for unit, one in list(self._units.items())[1:]:
            head = Span(one.statement.start, one.body.start if one.body else one.statement.end)
            is_short = unit.kind == "class" and one.statement.end - one.statement.start < _LONGEST_SIGNATURE
            line = self._on_one_line(one.statement if is_short and not one.children else head)
            owner = "" if one.owner else unit.symbol.rpartition(".")[0]
            outline[unit.name].append((unit.symbol, f"{owner}: {line}" if owner else line))
        for statement in self.imports():
            for name, line in statement.names.items():
                outline[name].append((MODULE, line))
        for name, span in self._variables():
            outline[name].append((MODULE, self._binding_line(name, span)))
        return dict(outline)

    def imports(self) -> list[Import]:
        return [self._import_of(n) for n in self._root.named_children if span_of(n) in self._role("import")]

    def _own_statements(self) -> list[Span]:
        others = self._role("import") | self._unit_statements
        return [child.span for child in self._file.children if child.span not in others]

    def _variables(self) -> list[tuple[str, Span]]:
        """Returns each name that one of the module's own statements binds, with that statement."""
        return [
            (name, span)
            for span in self._own_statements()
            for part in self.statements_in(Span(span.start, span.start + 1))
            for name in sorted(part.binds)
        ]

    def module_statements(self) -> list[str]:
        """Leaves out the units inside them, as in a function that is called where it is written."""
        pieces = self._snapshot.units[0].pieces
        return [
            self._snapshot.text_of(piece.clipped(span) for piece in pieces if piece.overlaps(span))
            for span in self._own_statements()
        ]

    def module_names(self) -> set[str]:
        names = {name for statement in self.imports() for name in statement.names if name.isidentifier()}
        return names | {name for name, _ in self._variables()} | {unit.symbol for unit in self._units}


def _is_name(node: Node) -> bool:
    return "identifier" in node.type and not node.child_count
