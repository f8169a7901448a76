"""A tree of any language, and the queries that critics write for it."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from tree_sitter import Language, Node, Query, QueryCursor, QueryError

from reflect_lsp.languages.syntax.nodes import is_prose, node_at, span_of, text_of
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span, cover
from reflect_lsp.text.syntax import BadQueryError, Syntax, Tokens

_PREDICATES = ("eq?", "not-eq?", "match?", "not-match?", "any-of?", "not-any-of?")
_STRING_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\])*"|;[^\n]*')


@lru_cache(maxsize=256)
def compiled(language: Language, source: str) -> Query:
    """Raises BadQueryError."""
    bare = _STRING_OR_COMMENT.sub("", source)
    for found in re.finditer(r"\(\s*#([^\s()]*)", bare):
        # tree-sitter lets an unknown predicate match everything.
        if found[1] not in _PREDICATES:
            known = ", ".join(f"#{name}" for name in _PREDICATES)
            raise BadQueryError(
                f"unknown predicate #{found[1]}; use {known}", bare.count("\n", 0, found.start())
            )
    try:
        return Query(language, source)
    except (QueryError, re.error) as error:
        row = re.search(r"at row (\d+)", str(error))
        raise BadQueryError(
            re.sub(r" at row \d+, column \d+", "", str(error)), int(row[1]) if row else 0
        ) from None


def capture_names(language: Language, source: str) -> set[str]:
    """Raises BadQueryError when the query does not compile."""
    query = compiled(language, source)
    return {query.capture_name(index) for index in range(query.capture_count)}


class TreeSyntax(Syntax):
    """The answers that any tree-sitter grammar gives in the same way."""

    _snapshot: Snapshot
    _language: Language

    @property
    @abstractmethod
    def _root(self) -> Node: ...

    def node_at(self, span: Span) -> tuple[Span, str]:
        node = node_at(self._root, span)
        return span_of(node), node.type

    def in_prose(self, span: Span) -> bool:
        return is_prose(node_at(self._root, span))

    def normal_form(self, spans: Sequence[Span]) -> Tokens:
        from reflect_lsp.languages.syntax import layout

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
