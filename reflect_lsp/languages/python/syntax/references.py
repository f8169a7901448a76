"""The places where a file names things that are defined elsewhere."""

import builtins
import itertools

from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import Node, root_of
from reflect_lsp.languages.python.syntax.nodes import (
    ancestors,
    code_children,
    definition_of,
    node_at,
    span_of,
    text_of,
    walk,
)
from reflect_lsp.languages.python.syntax.outline import statement_of
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import Unit
from reflect_lsp.text.words import aliases_in, whole_words

_OPERATIONS = ("binary_operator", "augmented_assignment", "unary_operator")
_LABELLED = (
    grammar.FUNCTION,
    grammar.CLASS,
    "keyword_argument",
    "default_parameter",
    "typed_default_parameter",
)
_ANNOTATION_DEPTH = 12
_UNINFORMATIVE = frozenset({"self", "cls", *vars(builtins)})


def references(snapshot: Snapshot, span: Span) -> list[Span]:
    found = []
    for node in walk(node_at(root_of(snapshot), span), span):
        if node.type == "identifier" and _is_a_use(node):
            is_attribute = snapshot.data[node.start_byte - 1 : node.start_byte] == b"."
            if is_attribute or text_of(node) not in _UNINFORMATIVE:
                found.append(span_of(node))
        elif node.type in _OPERATIONS and (operator := node.child_by_field_name("operator")):
            found.append(span_of(operator))
    return [place for place in found if span.contains(place)]


def sites_of(snapshot: Snapshot, name: str) -> list[Span]:
    data, word = snapshot.data, name.encode(errors="replace")
    nodes = (node_at(root_of(snapshot), span) for span in whole_words(data, [word, *aliases_in(data, word)]))
    return [
        span_of(node)
        for node in nodes
        if node.type == "identifier"
        and _is_a_use(node)
        and not any(a.type in grammar.IMPORTS for a in ancestors(node))
    ]


def bases(snapshot: Snapshot, unit: Unit) -> list[Span]:
    statement = statement_of(snapshot, unit) if unit.kind == "class" else None
    listed = definition_of(statement).child_by_field_name("superclasses") if statement else None
    found = []
    for base in code_children(listed) if listed else ():
        generic = base.child_by_field_name("value") if base.type == "subscript" else base
        name = (
            generic.child_by_field_name("attribute") if generic and generic.type == "attribute" else generic
        )
        if name and name.type == "identifier":
            found.append(span_of(name))
    return found


def _is_a_use(name: Node) -> bool:
    parent = name.parent
    if parent is None or parent.type in ("parameters", "typed_parameter"):
        return False
    # An annotation says nothing of what the code does. A deep expression is none.
    if any(node.type == "type" for node in itertools.islice(ancestors(name), _ANNOTATION_DEPTH)):
        return False
    return not (parent.type in _LABELLED and parent.child_by_field_name("name") == name)
