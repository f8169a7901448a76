"""What the code around an expression says of it: where it comes from, and who checks it."""

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher

from reflect_lsp.languages.python.syntax.grammar import CLASS, FUNCTION, Node
from reflect_lsp.languages.python.syntax.nodes import ancestors, header, text_of, walk

LOOPS = ("for_statement", "while_statement")
_CONDITIONAL = ("if_statement", "elif_clause", "while_statement")
_NAME_START = re.compile(rb"(?<![\w.])")
_INPUT = frozenset({"request", "input", "argv", "stdin", "environ", "getenv", "recv", "parse_args"})


def field(node: Node | None, name: str) -> Node | None:
    return node.child_by_field_name(name) if node else None


def around(node: Node | None, *types: str) -> Node | None:
    """The innermost node of some types, which may be the node itself."""
    return next((parent for parent in ancestors(node) if parent.type in types), None)


def module_of(node: Node) -> Node:
    return list(ancestors(node))[-1]


def scope_of(node: Node) -> Node:
    return around(node.parent, FUNCTION, CLASS) or module_of(node)


def holds(outer: Node | None, inner: Node) -> bool:
    return outer is not None and outer.start_byte <= inner.start_byte and inner.end_byte <= outer.end_byte


def names_in(node: Node | None) -> set[str]:
    return {text_of(part) for part in walk(node) if part.type == "identifier"} if node else set()


def occurrences(text: str, within: Node) -> Iterator[Node]:
    """The expressions that are written as some text. The `b` of `a.b` is none."""
    word, data, at = text.encode(), within.text or b"", -1
    # No pattern is made of the text: `re` would keep hundreds, and they scatter a server's memory.
    while (at := data.find(word, at + 1)) >= 0:
        if not _NAME_START.match(data, at):
            continue
        start, end = within.start_byte + at, within.start_byte + at + len(word)
        node = within.named_descendant_for_byte_range(start, end)
        if node and (node.start_byte, node.end_byte) == (start, end) and node.type != "string_content":
            yield node


def binder_of(target: Node) -> Node | None:
    """The assignment, loop or `as` that gives this very occurrence a value."""
    node = target
    while (
        node.parent
        and node.parent.type.endswith(("pattern_list", "_pattern"))
        and node.parent.type != "as_pattern"
    ):
        node = node.parent
    parent = node.parent
    if parent and parent.type == "as_pattern_target":
        return parent.parent
    if parent and parent.type == "named_expression":
        return parent if field(parent, "name") == node else None
    binds = parent and parent.type in ("assignment", "augmented_assignment", "for_statement", "for_in_clause")
    return parent if binds and field(parent, "left") == node else None


def binders(name: Node) -> list[Node]:
    """All that bind a name in the scope where it is used."""
    scope = scope_of(name)
    found = (binder_of(node) for node in occurrences(text_of(name), scope) if scope_of(node) == scope)
    return [binder for binder in found if binder]


def value_of(binder: Node) -> Node | None:
    return (
        binder.named_children[0]
        if binder.type == "as_pattern"
        else field(binder, "right") or field(binder, "value")
    )


def parameter_of(name: Node) -> Node | None:
    parameters = field(scope_of(name), "parameters")
    for parameter in parameters.named_children if parameters else ():
        if text_of(next((n for n in walk(parameter) if n.type == "identifier"), None)) == text_of(name):
            return parameter
    return None


def sources_of(expression: Node) -> Iterator[Node]:
    """Every part of an expression, and of the values that its local names were given."""
    pending, seen = [expression], set()
    while pending:
        for node in walk(pending.pop()):
            yield node
            if _is_variable(node) and text_of(node) not in seen:
                seen.add(text_of(node))
                pending += filter(None, map(value_of, binders(node)))


def comes_from_a_user(expression: Node) -> bool:
    return any(node.type == "identifier" and text_of(node) in _INPUT for node in sources_of(expression))


def comes_from_outside(expression: Node) -> bool:
    """True when a caller or a user supplies some of it. Constants and an object's own state are the program's."""
    variables = (node for node in sources_of(expression) if _is_variable(node))
    given = (name for name in variables if text_of(name) not in ("self", "cls"))
    return any(map(parameter_of, given)) or comes_from_a_user(expression)


def _is_variable(node: Node) -> bool:
    return node.type == "identifier" and node not in (
        field(node.parent, "attribute"),
        field(node.parent, "name"),
    )


def conditions_over(node: Node) -> Iterator[Node]:
    """The tests that decide whether a node is reached, within its function."""
    scope = scope_of(node)
    for parent in ancestors(node):
        if parent == scope:
            return
        tests: list[Node | None] = []
        if parent.type in _CONDITIONAL:
            tests = [field(parent, "condition")]
        elif parent.type == "boolean_operator":
            tests = [field(parent, "left")]
        elif parent.type == "conditional_expression":
            tests = [parent.named_children[1]]
        elif parent.type.endswith(("_comprehension", "generator_expression")):
            tests = [clause for clause in parent.named_children if clause.type == "if_clause"]
        yield from (test for test in tests if test and not holds(test, node))


def is_tested(node: Node) -> bool:
    """True where this occurrence is what a condition or an assert asks about."""
    parent = node.parent
    if parent is None:
        return False
    if parent.type == "comparison_operator":
        return any(part.type == "none" for part in parent.named_children)
    if parent.type == "argument_list":
        return text_of(field(parent.parent, "function")) in ("isinstance", "hasattr", "callable", "type")
    tests = ("assert_statement", "not_operator", "boolean_operator", "conditional_expression", *_CONDITIONAL)
    return parent.type in tests


def is_expected_to_raise(node: Node, *errors: str) -> bool:
    """Under a handler, a `suppress` or a `raises` that names one of some errors."""
    for body in ancestors(node):
        statement = body.parent
        if body.type == FUNCTION or statement is None:
            break
        if body.type == "block" and statement.type in ("try_statement", "with_statement"):
            clauses = [clause for clause in statement.named_children if clause.type == "except_clause"]
            for head in clauses or [statement]:
                if any(text_of(name) in errors for name in walk(head, header(head))):
                    return True
    return False


def is_in_annotation(node: Node) -> bool:
    return around(node, "type") is not None


def resembles(name: str, others: Iterable[str]) -> bool:
    """True for one slip of the fingers: a letter lost, added, changed, or swapped with its neighbour."""
    for other in others:
        if other != name and len(name) > 2 and abs(len(other) - len(name)) < 2:
            shared = sum(block.size for block in SequenceMatcher(None, name, other).get_matching_blocks())
            if shared >= max(len(name), len(other)) - 1:
                return True
    return False
