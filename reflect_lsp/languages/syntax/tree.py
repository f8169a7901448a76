"""Gives the answers that every tree-sitter grammar gives alike, and runs the queries that critics write."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from importlib.resources import files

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
from reflect_lsp.text import Grammar, Snapshot, Span, Tokens, cover
from reflect_lsp.text.syntax import BadQueryError

_PREDICATES = ("eq?", "not-eq?", "match?", "not-match?", "any-of?", "not-any-of?")
_STRING_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\])*"|;[^\n]*')


@cache
def query_file(folder: str, name: str) -> str:
    return files(f"reflect_lsp.languages.{folder}").joinpath(f"{name}.scm").read_text("utf-8")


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
        """Lists a grammar for each dialect."""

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
    """Keeps spans and never nodes, so that a tree can be freed while its snapshot lives."""

    def __init__(self, snapshot: Snapshot, language: Language, roles: str) -> None:
        """`roles` is a query whose captures give nodes their roles, such as `@import`."""
        super().__init__(snapshot)
        self._language, self._role_query = language, roles

    @property
    def _root(self) -> Node:
        return tree_of(self._language, self._snapshot.data).root_node

    def _role(self, name: str) -> frozenset[Span]:
        return self._roles.get(name, frozenset())

    @cached_property
    def _roles(self) -> dict[str, frozenset[Span]]:
        return {
            name: frozenset(span_of(node) for node in nodes if node.is_error or not node.is_extra)
            for name, nodes in self._captures(self._snapshot.span).items()
        }

    def _captured(self, role: str, span: Span) -> list[Span]:
        """Finds the nodes of a role within a span, without a query of the whole file."""
        return sorted(filter(span.contains, map(span_of, self._captures(span).get(role, ()))))

    def _captures(self, span: Span) -> dict[str, list[Node]]:
        cursor = QueryCursor(compiled(self._language, self._role_query))
        cursor.set_byte_range(span.start, span.end)
        return cursor.captures(self._root)

    def _nodes_in(self, span: Span) -> Iterator[Node]:
        return walk(node_at(self._root, span), span)

    def _node_at_end_of(self, row: int) -> Node:
        """Returns the node that holds a line's line break."""
        end = self._snapshot.lines.span(row).end
        return node_at(self._root, Span(end, end + 1))

    @cached_property
    def _has_error(self) -> bool:
        return self._root.has_error

    def has_error(self, within: Span | None = None) -> bool:
        if within is None or not self._has_error:
            return self._has_error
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
