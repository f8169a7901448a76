"""A file as a flat list of statements, by the captures of `roles.scm`.

The statements inside a statement cut its text into parts: `if (x) {`, then `} else {`. Each part counts as a
statement, as a clause does in Python, so that all code is in exactly one.
"""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from typing import Literal

from tree_sitter import Node

from reflect_lsp.languages.syntax.nodes import is_prose, is_string, node_at, span_of, text_of
from reflect_lsp.languages.syntax.units import Parsed
from reflect_lsp.text.spans import Span, cover
from reflect_lsp.text.syntax import Extent, Statement, Tokens

_LAYOUT = frozenset({"(", ")", ",", ";", "\n", "\0", "'", '"', "`"})
_GROUPS = re.compile(
    r"(binary|ternary|unary|await|as|assignment|sequence)_expression|arguments|argument_list"
)
_NUMBER = re.compile(r"number|(int|float)_literal")
_CLOSERS = frozenset({"}", ")", "]", ";", ",", "\n"})
_KINDS: tuple[Literal["import", "stub"], ...] = ("import", "stub")


def tokens(parsed: Parsed, span: Span, prose: bool = True) -> Tokens:
    """The tree says how operands group, so brackets are left out, and each group is marked."""
    words: list[str] = []
    stack: list[Node | str] = [node_at(parsed.root, span)]
    while stack:
        node = stack.pop()
        if isinstance(node, str):
            words.append(node)
        elif node.type == "comment" or node.start_byte >= span.end or node.end_byte <= span.start:
            continue
        elif is_string(node) and all(map(is_prose, node.named_children)):
            words.append(_plain_string(node, parsed) if prose else '"')
        elif node.child_count:
            is_group = _GROUPS.fullmatch(node.type) and span.contains(span_of(node))
            children = node.children
            # A union that is wrapped over lines gains a bar in front.
            children = children[1:] if children[0].type == "|" else children
            stack += reversed([f"<{node.type}", *children, "/>"] if is_group else children)
        elif is_prose(node):
            words += text_of(node).split() if prose else ()
        elif _NUMBER.fullmatch(node.type):
            words.append(re.sub(r"^0(?=\.)|\.0*$|(?<=\.\d)0+$|\+", "", text_of(node).lower()))
        elif node.type not in _LAYOUT:
            words.append(text_of(node))
    return tuple(words)


def _plain_string(node: Node, parsed: Parsed) -> str:
    """What it says, whatever its quotes. A key needs none."""
    text = re.sub(r"\\(['\"])", r"\1", text_of(node)[1:-1]).replace("\r\n", "\n")
    is_key = text.isidentifier() and span_of(node) in parsed.role("declared")
    return text if is_key else f'"{text}"'


@dataclass
class _Nested:
    span: Span
    children: list["_Nested"] = field(default_factory=list)

    def child_at(self, offset: int) -> "_Nested | None":
        index = bisect_right(self.children, offset, key=lambda child: child.span.start) - 1
        return self.children[index] if index >= 0 and offset < self.children[index].span.end else None


class Statements:
    def __init__(self, parsed: Parsed, definitions: set[Span]) -> None:
        self._parsed = parsed
        self._definitions = definitions
        self._bound = sorted(parsed.role("binds"))
        self._top = _Nested(parsed.snapshot.span)
        around = [self._top]
        for span in sorted(parsed.role("statement") | definitions, key=lambda span: (span.start, -span.end)):
            while not around[-1].span.contains(span):
                around.pop()
            around[-1].children.append(nested := _Nested(span))
            around.append(nested)

    @property
    def outermost(self) -> list[Span]:
        return [child.span for child in self._top.children]

    def at(self, offset: int) -> Extent | None:
        statement = self._top
        while child := statement.child_at(offset):
            statement = child
        parts = self._parts(statement) if statement is not self._top else []
        return next((part for part in reversed(parts) if part.head.start <= offset), None)

    def over(self, span: Span) -> Span:
        """A span grown to the shortest run of whole statements in one block."""
        statement = self._top
        while (child := statement.child_at(span.start)) and child.span.contains(span):
            statement = child
        run = [child.span for child in statement.children if child.span.overlaps(span)]
        if statement is self._top:
            return cover(run) if run else span
        is_in_a_block = run and not any(part.head.overlaps(span) for part in self._parts(statement))
        return cover(run) if is_in_a_block else statement.span

    def within(self, span: Span) -> list[Statement]:
        found: list[Statement] = []
        stack: list[tuple[_Nested, bool]] = [(self._top, False)]
        while stack:
            statement, is_dead = stack.pop()
            parts = self._parts(statement) if statement is not self._top else []
            for index, part in enumerate(parts):
                if part.head.overlaps(span):
                    kind = self._kind(statement.span) if index == 0 else "other"
                    words, binds = self._words(part.head), self._binds(part.head)
                    found.append(Statement(part.span, part.head, words, kind, binds, is_dead))
            jumped_in = None
            for child in statement.children:
                index = bisect_right(parts, child.span.start, key=lambda part: part.head.start) - 1
                # A function may be declared after the `return` that uses it.
                is_past = jumped_in == index and child.span not in self._definitions
                if child.span.touches(span):
                    dead = is_dead or is_past or child.span in self._parsed.role("never")
                    stack.append((child, dead))
                if child.span in self._parsed.role("jump"):
                    jumped_in = index
        return sorted(found, key=lambda statement: statement.head)

    def _kind(self, span: Span) -> Literal["import", "definition", "stub", "other"]:
        own = next((kind for kind in _KINDS if span in self._parsed.role(kind)), None)
        return own or ("definition" if span in self._definitions else "other")

    def _binds(self, head: Span) -> frozenset[str]:
        first, last = (bisect_left(self._bound, Span(at, at)) for at in (head.start, head.end))
        return frozenset(map(self._parsed.snapshot.slice, self._bound[first:last]))

    def _words(self, head: Span) -> Tokens:
        """The same whether its block is empty or not."""
        words = list(tokens(self._parsed, head))
        while words and words[-1] == "}":
            words.pop()
        return tuple(words) or (self._parsed.snapshot.slice(head),)

    def _parts(self, statement: _Nested) -> list[Extent]:
        span, children = statement.span, statement.children
        if not children:
            return [Extent(span, span)]
        starts = [span.start, *(child.span.end for child in children)]
        ends = [*(child.span.start for child in children), span.end]
        heads = [head for gap in map(Span, starts, ends) if (head := self._code_in(gap))]
        limits = [*(head.start for head in heads[1:]), span.end]
        return [
            Extent(span if head.start == span.start else Span(head.start, limit), head)
            for head, limit in zip(heads, limits, strict=False)
        ]

    def _code_in(self, gap: Span) -> Span | None:
        """Without comments at its ends, and without the brackets that close what came before."""
        if not self._parsed.snapshot.slice(gap).strip(" \t\r\n})];,"):
            return None
        nodes = self._parsed.nodes_in(gap)
        leaves = [node for node in nodes if not node.child_count and node.type != "comment"]
        first = next((node for node in leaves if node.type not in _CLOSERS), None)
        return cover([span_of(first), span_of(leaves[-1])]) if first else None
