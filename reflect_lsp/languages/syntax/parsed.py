"""One text, and what a language's queries find in it.

One says what the units are, and one what part other nodes play. docs/languages.md lists their captures.
"""

from collections.abc import Iterator
from functools import cache, cached_property
from importlib.resources import files

from tree_sitter import Language, Node, Query, QueryCursor

from reflect_lsp.languages.syntax.nodes import node_at, span_of, tree_of, walk
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span


@cache
def query_file(package: str, name: str) -> str:
    return files(package).joinpath(f"{name}.scm").read_text("utf-8")


@cache
def _query(language: Language, source: str) -> Query:
    return Query(language, source)


class Parsed:
    """It keeps spans, never nodes, so that a tree can be freed while its snapshot lives."""

    def __init__(self, snapshot: Snapshot, language: Language, definitions: str, roles: str = "") -> None:
        self.snapshot = snapshot
        self.language = language
        self._definitions, self._role_source = definitions, roles or definitions

    @property
    def root(self) -> Node:
        return tree_of(self.language, self.snapshot.data).root_node

    def definitions(self) -> Iterator[dict[str, Node]]:
        query = _query(self.language, self._definitions)
        for _, captures in QueryCursor(query).matches(self.root):
            if "wrapper" not in captures:
                yield {name: nodes[0] for name, nodes in captures.items() if nodes}

    def role(self, name: str) -> frozenset[Span]:
        return self._roles.get(name, frozenset())

    def nodes_in(self, span: Span) -> Iterator[Node]:
        return walk(node_at(self.root, span), span)

    @cached_property
    def _roles(self) -> dict[str, frozenset[Span]]:
        captures = QueryCursor(_query(self.language, self._role_source)).captures(self.root)
        return {
            name: frozenset(span_of(node) for node in nodes if node.type != "comment")
            for name, nodes in captures.items()
        }
