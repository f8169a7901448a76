"""The answers that every tree-sitter grammar gives alike, and the queries that critics write."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from tree_sitter import Language, Node, Query, QueryCursor, QueryError

from reflect_lsp.languages.syntax import layout
from reflect_lsp.languages.syntax.nodes import (
    ancestors,
    is_prose,
    is_string,
    node_at,
    span_of,
    text_of,
    tree_of,
    walk,
)
from reflect_lsp.languages.syntax.text import TextSyntax
from reflect_lsp.text.snapshot import Grammar, Snapshot
from reflect_lsp.text.spans import Span, cover
from reflect_lsp.text.syntax import BadQueryError, Tokens

_PREDICATES = ("eq?", "not-eq?", "match?", "not-match?", "any-of?", "not-any-of?")
_STRING_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\])*"|;[^\n]*')
_COMMENT_MARK = re.compile(rb"#|/[/*]")
_LONGEST_BINDING = 100


@lru_cache(maxsize=256)
def compiled(language: Language, source: str) -> Query:
    """Raises BadQueryError."""
    bare = _STRING_OR_COMMENT.sub("", source)
    for found in re.finditer(r"\(\s*#([^\s()]*)", bare):
        # tree-sitter lets an unknown predicate match everything.
        if found[1] not in _PREDICATES:
            known = ", ".join(f"#{name}" for name in _PREDICATES)
            row = bare.count("\n", 0, found.start())
            raise BadQueryError(f"unknown predicate #{found[1]}; use {known}", row)
    try:
        return Query(language, source)
    except (QueryError, re.error) as error:
        place = re.search(r"at row (\d+)", str(error))
        message = re.sub(r" at row \d+, column \d+", "", str(error))
        raise BadQueryError(message, int(place[1]) if place else 0) from None


class TreeGrammar(Grammar):
    @property
    @abstractmethod
    def parsers(self) -> Sequence[Language]:
        """One for each dialect."""

    def capture_names(self, source: str) -> set[str]:
        """A query has to compile in only one dialect."""
        for parser in self.parsers:
            try:
                query = compiled(parser, source)
                return set(map(query.capture_name, range(query.capture_count)))
            except BadQueryError as error:
                refusal = error
        raise refusal


class TreeSyntax(TextSyntax):
    """It keeps spans, never nodes, so that a tree can be freed while its snapshot lives."""

    def __init__(self, snapshot: Snapshot, language: Language) -> None:
        super().__init__(snapshot)
        self._language = language

    @property
    def _root(self) -> Node:
        return tree_of(self._language, self._snapshot.data).root_node

    def _nodes_in(self, span: Span) -> Iterator[Node]:
        return walk(node_at(self._root, span), span)

    def _node_at_end_of(self, row: int) -> Node:
        """Returns the node that holds a line's line break."""
        end = self._snapshot.lines.span(row).end
        return node_at(self._root, Span(end, end + 1))

    def has_error(self, within: Span | None = None) -> bool:
        if within is None or not self._root.has_error:
            return self._root.has_error
        return any(node.is_error or node.is_missing for node in self._nodes_in(within))

    def node_at(self, span: Span) -> tuple[Span, str]:
        node = node_at(self._root, span)
        return span_of(node), node.type

    def in_prose(self, span: Span) -> bool:
        return is_prose(node_at(self._root, span))

    def _in_string(self, span: Span) -> bool:
        edge = Span(span.start - 1, span.start + 1)
        return span.start > 0 and any(map(is_string, ancestors(node_at(self._root, edge))))

    def normal_form(self, spans: Sequence[Span]) -> Tokens:
        return layout.of_tree(self._snapshot, self._root, spans)

    def matches(self, source: str) -> Iterator[dict[str, Span]]:
        # A query may name a node that only another dialect has.
        with suppress(BadQueryError):
            for _, captures in QueryCursor(compiled(self._language, source)).matches(self._root):
                yield {name: cover(map(span_of, nodes)) for name, nodes in captures.items() if nodes}

    def tree_lines(self) -> Iterator[str]:
        stack: list[tuple[int, str | None, Node]] = [(0, None, self._root)]
        while stack:
            depth, field, node = stack.pop()
            leaf = "" if node.named_child_count else f"  {text_of(node)}"
            yield f"{'  ' * depth}{f'{field}: ' if field else ''}({node.type}){leaf}"
            children = enumerate(node.named_children)
            stack += reversed([(depth + 1, node.field_name_for_named_child(i), c) for i, c in children])


class CodeSyntax(TreeSyntax):
    """The syntax of a language with tools. Its tree decides what the statements and comments are."""

    @abstractmethod
    def _can_end_in_comment(self, row: int) -> bool: ...

    def snap(self, span: Span) -> tuple[Span, str]:
        place, kind = self.node_at(span)
        run = self.statements_over(span)
        return (run, "block") if place.contains(run) and place != run else (place, kind)

    def comments_in(self, span: Span) -> list[Span]:
        marks = (mark.start() for mark in _COMMENT_MARK.finditer(self._snapshot.data, span.start, span.end))
        nodes = (node_at(self._root, Span(at, at + 1)) for at in (span.start, *marks))
        return sorted({self._snapshot.stripped(span_of(node)) for node in nodes if node.type == "comment"})

    def comment_line(self, span: Span) -> int:
        rows = range(self._snapshot.lines.line_of(span.start), len(self._snapshot.lines))
        return next(filter(self._can_end_in_comment, rows), rows[-1])

    def _on_one_line(self, span: Span) -> str:
        return " ".join(self._snapshot.slice(span).split())

    def _binding_line(self, name: str, statement: Span) -> str:
        """Shows a value whole or not at all: cutting it short could hide from the masker that it is a secret."""
        line = self._on_one_line(statement)
        return line if len(line) <= _LONGEST_BINDING else f"{name} = ..."
