"""A unit's statements, and the names and values that an edit in it may use."""

import re
from collections import defaultdict
from functools import cached_property

from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import Node, root_of
from reflect_lsp.languages.python.syntax.nodes import (
    code_children,
    definition_of,
    is_docstring,
    span_of,
    text_of,
    walk,
)
from reflect_lsp.languages.python.syntax.outline import docstring_of, statement_of
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.units import Unit

_TARGET_FIELDS = {
    "assignment": "left",
    "for_statement": "left",
    "for_in_clause": "left",
    "named_expression": "name",
    "default_parameter": "name",
    "typed_default_parameter": "name",
}
_BINDERS = frozenset({"parameters", "lambda_parameters", "typed_parameter", "as_pattern_target"})
_PATTERNS = frozenset(
    {"pattern_list", "tuple_pattern", "list_pattern", "list_splat_pattern", "dictionary_splat_pattern"}
)
_PRIVATE_SCOPES = ("comprehension", "generator_expression", "lambda", grammar.FUNCTION)
_NUMBER = re.compile(r"(?<![\w.])\d{1,9}(?:\.\d+)?(?![\w])")
_MOST_CHOICES = 12


def is_field(node: Node, name: str) -> bool:
    return node.parent is not None and node.parent.child_by_field_name(name) == node


def own_nodes(statement: Node) -> list[Node]:
    """The nodes of a statement without its nested statements, its annotations and its comments."""
    found, stack = [], [statement]
    while stack:
        node = stack.pop()
        found.append(node)
        stack += [
            child
            for child in reversed(code_children(node))
            if child.type not in ("block", "type") and child.type not in grammar.CLAUSES
        ]
    return found


def is_binding(name: Node) -> bool:
    """True for an identifier that is given a value there."""
    while name.parent is not None and name.parent.type in _PATTERNS:
        name = name.parent
    kind = name.parent.type if name.parent else ""
    return kind in _BINDERS or (kind in _TARGET_FIELDS and is_field(name, _TARGET_FIELDS[kind]))


def is_variable(name: Node) -> bool:
    """False for an attribute, a keyword, or the name in a `def`."""
    kind = name.parent.type if name.parent else ""
    is_label = kind in ("keyword_argument", grammar.FUNCTION, grammar.CLASS) and is_field(name, "name")
    return (
        name.type == "identifier"
        and not is_label
        and not (kind == "attribute" and is_field(name, "attribute"))
    )


class Scope:
    def __init__(self, snapshot: Snapshot, unit: Unit) -> None:
        self.snapshot = snapshot
        self.unit = unit
        self.top = statement_of(snapshot, unit) or root_of(snapshot)

    @cached_property
    def statements(self) -> list[Node]:
        """The unit's statements and clauses in order, nested ones included, without docstrings."""
        found, stack = [], [self.top]
        while stack:
            node = stack.pop()
            if not self.unit.overlaps(span_of(node)):
                continue
            in_block = node.parent is not None and node.parent.type in grammar.BODIES
            if (in_block or node.type in grammar.CLAUSES) and not is_docstring(node):
                found.append(node)
            parts = code_children(definition_of(node))
            if node.type not in grammar.BODIES:
                parts = [part for part in parts if part.type == "block" or part.type in grammar.CLAUSES]
            stack += reversed(parts)
        return found

    @cached_property
    def nodes(self) -> list[Node]:
        return [node for statement in self.statements for node in own_nodes(statement)]

    def names_at(self, node: Node) -> list[str]:
        """The variables that can be read at a node, the nearest first."""
        visible = [
            name
            for name, reach in self._bindings
            if reach.start_byte <= node.start_byte < reach.end_byte
            and (name.start_byte < node.start_byte or reach != self.top)
        ]
        visible.sort(key=lambda name: abs(name.start_byte - node.start_byte))
        names = dict.fromkeys(text for text in map(text_of, visible) if text not in ("self", "cls", "_"))
        return list(names)[:_MOST_CHOICES]

    def attributes_of(self, owner: str) -> list[str]:
        return self._attributes.get(owner, [])[:_MOST_CHOICES]

    def literals(self, kind: str) -> list[str]:
        """The literals of one node type that the unit holds."""
        texts = (text_of(node) for node in self.nodes if node.type == kind)
        return [text for text in dict.fromkeys(texts) if len(text) <= 30][:_MOST_CHOICES]

    @cached_property
    def documented_numbers(self) -> list[str]:
        """The numbers in the prose of its docstring, which ends where examples begin."""
        text = text_of(docstring_of(self.snapshot, self.unit))
        prose = re.split(rf">>>|\b{re.escape(self.unit.name)}\(", text)[0]
        return list(dict.fromkeys(_NUMBER.findall(prose)))[:_MOST_CHOICES]

    @cached_property
    def _bindings(self) -> list[tuple[Node, Node]]:
        """Each name that is bound, with the node in which it is known."""
        found = []
        for node in self.nodes:
            if node.type == "identifier" and is_binding(node):
                reach = node
                while reach.parent and reach != self.top and not reach.type.endswith(_PRIVATE_SCOPES):
                    reach = reach.parent
                found.append((node, self.top if reach == definition_of(self.top) else reach))
        return found

    @cached_property
    def _attributes(self) -> dict[str, list[str]]:
        """By the name of their owner. Those of `self` come from the whole class."""
        found: dict[str, dict[str, None]] = defaultdict(dict)
        outer = self.top.parent if self.top.parent and self.top.parent.type == "block" else self.top
        for node in (*self.nodes, *(walk(outer) if outer != self.top else ())):
            if node.type == "attribute":
                owner = text_of(node.child_by_field_name("object"))
                if owner == "self" or self.unit.span.contains(span_of(node)):
                    found[owner][text_of(node.child_by_field_name("attribute"))] = None
        return {owner: list(names) for owner, names in found.items()}
