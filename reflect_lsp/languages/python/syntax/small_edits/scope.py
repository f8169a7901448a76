"""Finds a unit's statements, the names and values that an edit in it may use, and how natural it reads."""

import re
from collections import Counter, defaultdict
from functools import cached_property

from reflect_lsp.languages.python.syntax import nodes
from reflect_lsp.languages.python.syntax.nodes import Node, docstring_of, root_of, statement_of
from reflect_lsp.languages.syntax.nodes import code_children, span_of, text_of, walk
from reflect_lsp.text import Snapshot, Unit

_TARGET_FIELDS = {
    **dict.fromkeys(("assignment", "for_statement", "for_in_clause"), "left"),
    **dict.fromkeys(("named_expression", "default_parameter", "typed_default_parameter"), "name"),
}
_BINDERS = frozenset({"parameters", "lambda_parameters", "typed_parameter", "as_pattern_target"})
_PATTERNS = (
    "pattern_list",
    "tuple_pattern",
    "list_pattern",
    "list_splat_pattern",
    "dictionary_splat_pattern",
)
_PRIVATE_SCOPES = ("comprehension", "generator_expression", "lambda", nodes.FUNCTION)
_NESTED = frozenset({"block", "type", *nodes.CLAUSES})
_NUMBER = re.compile(r"(?<![\w.])\d{1,9}(?:\.\d+)?(?![\w])")
_MOST_CHOICES = 12
_NEUTRAL = {"+": "0", "-": "0", "*": "1", "/": "1", "//": "1", "**": "1"}
_LITERALS = frozenset({"integer", "float", "string", "true", "false", "none"})
_WITHOUT_EFFECT = ("identifier", "attribute", "subscript", "binary_operator", "comparison_operator")
JUMPS = ("return_statement", "raise_statement", "break_statement", "continue_statement")


def is_field(node: Node, name: str) -> bool:
    return node.parent is not None and node.parent.child_by_field_name(name) == node


def own_nodes(statement: Node) -> list[Node]:
    """Returns the nodes of a statement without its nested statements, its annotations and its comments."""
    found, stack = [], [statement]
    while stack:
        node = stack.pop()
        found.append(node)
        stack += [child for child in reversed(code_children(node)) if child.type not in _NESTED]
    return found


def is_binding(name: Node) -> bool:
    """Returns True for an identifier that is given a value there."""
    while name.parent is not None and name.parent.type in _PATTERNS:
        name = name.parent
    kind = name.parent.type if name.parent else ""
    return kind in _BINDERS or (kind in _TARGET_FIELDS and is_field(name, _TARGET_FIELDS[kind]))


def is_variable(name: Node) -> bool:
    """Returns False for an attribute, a keyword, or the name in a `def`."""
    kind = name.parent.type if name.parent else ""
    is_label = kind in ("keyword_argument", nodes.FUNCTION, nodes.CLASS) and is_field(name, "name")
    is_attribute = kind == "attribute" and is_field(name, "attribute")
    return name.type == "identifier" and not is_label and not is_attribute


class Scope:
    def __init__(self, snapshot: Snapshot, unit: Unit) -> None:
        self.snapshot = snapshot
        self.unit = unit
        self.top = statement_of(snapshot, unit) or root_of(snapshot)

    @cached_property
    def statements(self) -> list[Node]:
        """Lists the unit's statements and clauses in order, nested ones included, without docstrings."""
        found, stack = [], [self.top]
        while stack:
            node = stack.pop()
            if not self.unit.overlaps(span_of(node)):
                continue
            in_block = node.parent is not None and node.parent.type in nodes.BODIES
            if (in_block or node.type in nodes.CLAUSES) and not nodes.is_docstring(node):
                found.append(node)
            parts = code_children(nodes.definition_of(node))
            if node.type not in nodes.BODIES:
                parts = [part for part in parts if part.type == "block" or part.type in nodes.CLAUSES]
            stack += reversed(parts)
        return found

    @cached_property
    def nodes(self) -> list[Node]:
        return [node for statement in self.statements for node in own_nodes(statement)]

    def names_at(self, node: Node) -> list[str]:
        """Returns the variables that can be read at a node, the nearest first."""
        visible = [
            name
            for name, extent in self._bindings
            if extent.start_byte <= node.start_byte < extent.end_byte
            and (name.start_byte < node.start_byte or extent != self.top)
        ]
        visible.sort(key=lambda name: abs(name.start_byte - node.start_byte))
        names = dict.fromkeys(text for text in map(text_of, visible) if text not in ("self", "cls", "_"))
        return list(names)[:_MOST_CHOICES]

    def literals(self, kind: str) -> list[str]:
        """Returns the literals of one node type that the unit holds."""
        texts = (text_of(node) for node in self.nodes if node.type == kind)
        return [text for text in dict.fromkeys(texts) if len(text) <= 30][:_MOST_CHOICES]

    @cached_property
    def documented_numbers(self) -> list[str]:
        """Lists the numbers in the prose of its docstring, which ends where examples begin."""
        text = text_of(docstring_of(self.snapshot, self.unit))
        prose = re.split(rf">>>|\b{re.escape(self.unit.name)}\(", text)[0]
        return list(dict.fromkeys(_NUMBER.findall(prose)))[:_MOST_CHOICES]

    @cached_property
    def _bindings(self) -> list[tuple[Node, Node]]:
        """Pairs each name that is bound with the node in which it is known."""
        found = []
        for node in self.nodes:
            if node.type == "identifier" and is_binding(node):
                extent = node
                while extent.parent and extent != self.top and not extent.type.endswith(_PRIVATE_SCOPES):
                    extent = extent.parent
                found.append((node, self.top if extent == nodes.definition_of(self.top) else extent))
        return found

    @cached_property
    def attributes(self) -> dict[str, list[str]]:
        """Lists attributes by the name of their owner. Those of `self` come from the whole class."""
        found: dict[str, dict[str, None]] = defaultdict(dict)
        outer = self.top.parent if self.top.parent and self.top.parent.type == "block" else self.top
        for node in (*self.nodes, *(walk(outer) if outer != self.top else ())):
            if node.type == "attribute":
                owner = text_of(node.child_by_field_name("object"))
                if owner == "self" or self.unit.span.contains(span_of(node)):
                    found[owner][text_of(node.child_by_field_name("attribute"))] = None
        return {owner: list(names)[:_MOST_CHOICES] for owner, names in found.items()}


def oddness(scope: Scope) -> int:
    """Counts variables that nothing reads, operations that do nothing, and statements that cannot run.

    An edit that passes the tests by luck tends to leave such traces.
    """
    bound, read = Counter[str](), Counter[str]()
    for node in scope.nodes:
        if is_variable(node) and not _is_only_updated(node):
            (bound if is_binding(node) else read)[text_of(node)] += 1
    unread = [name for name in bound if not read[name] and name[0] != "_" and name not in ("self", "cls")]
    dead = [s for s in scope.statements if s.prev_named_sibling and s.prev_named_sibling.type in JUMPS]
    return len(unread) * (scope.unit.kind == "function") + len(dead) + sum(map(_is_idle, scope.nodes))


def _is_only_updated(name: Node) -> bool:
    return name.parent is not None and name.parent.type == "augmented_assignment" and is_field(name, "left")


def _is_idle(node: Node) -> bool:
    parts = code_children(node)
    texts = [text_of(part).removesuffix(".0") for part in parts]
    if node.type == "expression_statement":
        return parts[0].type in _WITHOUT_EFFECT
    if node.type == "argument_list" and text_of(node.prev_named_sibling) in ("min", "max"):
        return len(set(texts)) < len(texts)
    if node.type in ("tuple", "list", "set") and node.prev_sibling and node.prev_sibling.type.endswith("in"):
        return len(set(texts)) < len(texts)
    operators = [child.type for child in node.children if not child.is_named]
    if node.type == "comparison_operator":
        is_zigzag = {"<", ">"} <= {operator[0] for operator in operators}
        return is_zigzag or len(set(texts)) < len(texts) or all(part.type in _LITERALS for part in parts)
    if len(parts) != 2 or not operators or not node.type.endswith(("_operator", "assignment")):
        return False
    (left, right), operator = texts, operators[0]
    if node.type == "augmented_assignment":
        operator = operator.removesuffix("=")
    is_neutral = _NEUTRAL.get(operator) == right or (operator in ("+", "*") and _NEUTRAL[operator] == left)
    return is_neutral or (left == right and operator != "*") or (operator == "*" and "0" in texts)
