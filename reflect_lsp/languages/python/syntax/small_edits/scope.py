"""Finds a unit's statements, and the names and values that an edit in it may use."""

import re
from functools import cached_property

from reflect_lsp.languages.python.syntax import nodes
from reflect_lsp.languages.python.syntax.nodes import CLASS, CLAUSES, FUNCTION, Node, scope_statements
from reflect_lsp.languages.syntax.nodes import code_children, text_of
from reflect_lsp.text import Snapshot, Unit

_TARGET_FIELDS = {
    **dict.fromkeys(("assignment", "for_statement", "for_in_clause"), "left"),
    **dict.fromkeys(("named_expression", "default_parameter", "typed_default_parameter"), "name"),
}
_BINDERS = frozenset({"parameters", "lambda_parameters", "typed_parameter", "as_pattern_target"})
_NESTED = frozenset({"block", "type", *CLAUSES})
_MOST_CHOICES = 12


def is_field(node: Node, name: str) -> bool:
    return node.parent is not None and node.parent.child_by_field_name(name) == node


def parent_type(node: Node) -> str:
    return node.parent.type if node.parent else ""


def own_nodes(statement: Node) -> list[Node]:
    """Returns the nodes of a statement without its nested statements, its annotations and its comments."""
    found, stack = [], [statement]
    while stack:
        node = stack.pop()
        found.append(node)
        stack += [child for child in reversed(code_children(node)) if child.type not in _NESTED]
    return found


def is_binding(name: Node) -> bool:
    """Returns True for a name that is given a value there, alone or in a pattern such as `first, *rest`."""
    while name.parent and "pattern" in name.parent.type and not name.parent.type.startswith("as_"):
        name = name.parent
    kind = parent_type(name)
    return kind in _BINDERS or (kind in _TARGET_FIELDS and is_field(name, _TARGET_FIELDS[kind]))


def is_variable(name: Node) -> bool:
    """Returns False for an attribute, a keyword, or the name in a `def`."""
    is_label = parent_type(name) in ("keyword_argument", FUNCTION, CLASS) and is_field(name, "name")
    return name.type == "identifier" and not is_label and not is_field(name, "attribute")


class Scope:
    def __init__(self, snapshot: Snapshot, unit: Unit) -> None:
        self.snapshot = snapshot
        self.unit = unit
        self._top = nodes.statement_of(snapshot, unit) or nodes.root_of(snapshot)

    @cached_property
    def statements(self) -> list[Node]:
        """Lists the unit's statements and clauses without docstrings. A function's include those of its closures."""
        found = list(scope_statements(self._top))
        for statement in found:
            body = nodes.definition_of(statement).child_by_field_name("body")
            is_own = statement == self._top or self.unit.kind == "function"
            if body and is_own and statement.type not in nodes.BRANCHES:
                found += scope_statements(body)
        return [statement for statement in found if not nodes.is_docstring(statement)]

    @cached_property
    def nodes(self) -> list[Node]:
        return [node for statement in self.statements for node in own_nodes(statement)]

    @cached_property
    def _bindings(self) -> list[Node]:
        names = (node for node in self.nodes if node.type == "identifier" and is_binding(node))
        return [name for name in names if text_of(name) not in ("self", "cls", "_")]

    def names_at(self, offset: int) -> list[str]:
        """Returns the variables that are bound before an offset, the nearest first."""
        names = (text_of(name) for name in reversed(self._bindings) if name.start_byte < offset)
        return list(dict.fromkeys(names))[:_MOST_CHOICES]

    def literals(self, kind: str) -> list[str]:
        """Returns the literals of one node type that the unit holds."""
        texts = (text_of(node) for node in self.nodes if node.type == kind)
        return [text for text in dict.fromkeys(texts) if len(text) <= 30][:_MOST_CHOICES]

    def attributes(self, owner: str) -> list[str]:
        """Returns those that the unit asks of an expression. Those of `self` come from the whole class as well."""
        around = text_of(self._top) + (text_of(self._top.parent) if owner == "self" else "")
        return list(dict.fromkeys(re.findall(rf"(?<![\w.]){re.escape(owner)}\.(\w+)", around)))[
            :_MOST_CHOICES
        ]
