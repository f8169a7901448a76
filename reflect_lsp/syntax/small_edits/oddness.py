"""How unnatural a unit reads. An edit that passes the tests by luck tends to leave such traces."""

from collections import Counter

from reflect_lsp.syntax.nodes import code_children, text_of
from reflect_lsp.syntax.python import Node
from reflect_lsp.syntax.small_edits.scope import Scope, is_binding, is_field, is_variable

_NEUTRAL = {"+": "0", "-": "0", "*": "1", "/": "1", "//": "1", "**": "1", "%": "1"}
_LITERALS = frozenset({"integer", "float", "string", "true", "false", "none"})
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
    if node.type == "call" and text_of(parts[0]) in ("min", "max"):
        arguments = [text_of(argument) for argument in code_children(parts[-1])]
        return len(set(arguments)) < len(arguments)
    if len(parts) != 2 or not node.type.endswith(("_operator", "assignment")):
        return False
    left, right = map(text_of, parts)
    operator = text_of(node.children[1])
    if node.type == "comparison_operator" and all(part.type in _LITERALS for part in parts):
        return True
    operator = operator.removesuffix("=") if node.type == "augmented_assignment" else operator
    is_same = left == right and operator != "*"
    return is_same or _NEUTRAL.get(operator) == right or (operator == "*" and "0" in (left, right))
