"""Tree-sitter queries, as critics write them."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tree_sitter import Language, Node, Query, QueryCursor, QueryError

from reflect_lsp.languages.syntax.nodes import span_of, text_of
from reflect_lsp.text.spans import Span, cover
from reflect_lsp.text.syntax import BadQueryError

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


def matches(language: Language, source: str, root: Node) -> Iterator[dict[str, Span]]:
    """The span of each capture, for each match."""
    for _, captures in QueryCursor(compiled(language, source)).matches(root):
        yield {name: cover(map(span_of, nodes)) for name, nodes in captures.items() if nodes}


def outline_of(root: Node) -> Iterator[str]:
    """A line for each named node, indented by its depth, with its field and the text of a leaf."""
    stack: list[tuple[int, str | None, Node]] = [(0, None, root)]
    while stack:
        depth, field, node = stack.pop()
        leaf = "" if node.named_child_count else f"  {text_of(node)}"
        yield f"{'  ' * depth}{f'{field}: ' if field else ''}({node.type}){leaf}"
        children = [
            (depth + 1, node.field_name_for_named_child(i), c) for i, c in enumerate(node.named_children)
        ]
        stack += reversed(children)
