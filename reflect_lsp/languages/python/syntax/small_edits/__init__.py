"""Proposes small edits to one statement. Each undoes a slip that programmers make."""

from reflect_lsp.languages.python.syntax.nodes import Node
from reflect_lsp.languages.python.syntax.small_edits.edit import SmallEdit, undoing_edits
from reflect_lsp.languages.python.syntax.small_edits.expressions import expression_edits
from reflect_lsp.languages.python.syntax.small_edits.scope import Scope, oddness, own_nodes
from reflect_lsp.languages.python.syntax.small_edits.statements import statement_edits
from reflect_lsp.text import apply_edits, cover

__all__ = ["Scope", "SmallEdit", "oddness", "own_nodes", "small_edits", "undoing_edits"]

_MOST_NODES = 400


def small_edits(scope: Scope, statement: Node) -> list[SmallEdit]:
    """Returns edits with distinct results, the likeliest first. Only the header of a compound statement is edited."""
    found = list(statement_edits(scope, statement))
    for node in own_nodes(statement)[:_MOST_NODES]:
        found += expression_edits(scope, node)
    if not found:
        return []
    data = scope.snapshot.data
    window = cover(edit.span for small in found for edit in small.edits)
    distinct: dict[bytes, SmallEdit] = {}
    for small in sorted(found, key=lambda small: small.cost):
        result = apply_edits(data[: window.end], small.edits)[window.start :]
        distinct.setdefault(result, small)
    distinct.pop(data[window.start : window.end], None)
    return list(distinct.values())
