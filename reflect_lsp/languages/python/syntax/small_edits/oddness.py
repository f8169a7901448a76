"""How unnatural a unit reads. An edit that passes the tests by luck tends to leave such traces."""

from collections import Counter

from reflect_lsp.languages.python.syntax.grammar import Node
from reflect_lsp.languages.python.syntax.nodes import code_children, text_of
from reflect_lsp.languages.python.syntax.small_edits.scope import Scope, is_binding, is_field, is_variable

_NEUTRAL = {"+": "0", "-": "0", "*": "1", "/": "1", "//": "1", "**": "1"}
_LITERALS = frozenset({"integer", "float", "string", "true", "false", "none"})
_WITHOUT_EFFECT = ("identifier", "attribute", "subscript", "binary_operator", "comparison_operator")
_JUMPS = ("return_statement", "raise_statement", "break_statement", "continue_statement")


def oddness(scope: Scope) -> int:
    """Counts variables that nothing reads, operations that do nothing, and statements that cannot run."""
    bound, read = Counter[str](), Counter[str]()
    for node in scope.nodes:
        if is_variable(node) and not _is_only_updated(node):
            (bound if is_binding(node) else read)[text_of(node)] += 1
    unread = [name for name in bound if not read[name] and name[0] != "_" and name not in ("self", "cls")]
    dead = [s for s in scope.statements if s.prev_named_sibling and s.prev_named_sibling.type in _JUMPS]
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
