"""ruff matches a pattern. Whether it does harm there depends on the code around it."""

import re
from collections.abc import Callable

from reflect_lsp.languages.python.syntax.grammar import CLASS, FUNCTION, Node
from reflect_lsp.languages.python.syntax.nodes import ancestors, code_children, text_of, walk
from reflect_lsp.languages.python.tools.doubts import Credibility
from reflect_lsp.languages.python.tools.doubts.expressions import (
    around,
    binder_of,
    field,
    occurrences,
    scope_of,
)

_GROWING = ("append", "appendleft", "extend", "insert", "add", "update", "setdefault")
_SHRINKING = ("pop", "popitem", "popleft", "remove", "discard", "clear")
_HOLDERS = ("assignment", "return_statement", "expression_list")


def _is_mutated(use: Node) -> bool:
    parent = use.parent
    if parent is None:
        return False
    if parent.type == "subscript" and field(parent, "value") == use:
        return bool(binder_of(parent) or around(parent, "delete_statement")) or _is_mutated(parent)
    if parent.type == "attribute":
        return text_of(field(parent, "attribute")) in (*_GROWING, *_SHRINKING, "sort", "reverse")
    return parent.type == "augmented_assignment" and field(parent, "left") == use


def _mutable_default(node: Node) -> Credibility:
    """Harmless for as long as the function neither changes it nor keeps it."""
    body = field(around(node, FUNCTION), "body")
    name = field(around(node, "default_parameter", "typed_default_parameter"), "name")
    if body is None or name is None:
        return "sure"
    uses = list(occurrences(text_of(name), body))
    is_handed_out = any(use.parent and use.parent.type in _HOLDERS and not binder_of(use) for use in uses)
    return "sure" if is_handed_out or any(map(_is_mutated, uses)) else "unsure"


def _mutable_class_attribute(node: Node) -> Credibility:
    """One that nothing changes is a table, or a setting that a base class reads."""
    owner = around(node, CLASS)
    name = text_of(field(around(node, "assignment"), "left"))
    if owner is None:
        return "sure"
    uses = list(occurrences(f"self.{name}", owner))
    if any(binder and binder.type == "assignment" for binder in map(binder_of, uses)):
        return "false"
    is_empty = not code_children(field(node, "arguments") or node)
    is_nested = scope_of(owner).type == CLASS
    waits_to_be_filled = is_empty and not field(owner, "superclasses") and not is_nested
    return "sure" if waits_to_be_filled or any(map(_is_mutated, uses)) else "false"


def _late_binding(node: Node) -> Credibility:
    """A function that is used up within its turn of the loop sees the right value."""
    function = around(node, "lambda", FUNCTION)
    if function is None:
        return "sure"
    if function.type == "lambda":
        return _fate(function)
    if text_of(function).startswith("async") or (function.parent and function.parent.type != "block"):
        return "unsure"
    name = field(function, "name")
    fates = {_fate(use) for use in occurrences(text_of(name), scope_of(function)) if use != name}
    return "sure" if "sure" in fates else "unsure" if "unsure" in fates else "false"


def _fate(function: Node) -> Credibility:
    """`sure` when a function is stored, `false` when it is called or yields a result there and then."""
    user = function.parent
    if user and user.type == "keyword_argument":
        user = user.parent
    if user and user.type == "call":
        return "false"
    if user and user.type == "assignment" and (name := field(user, "left")) and name.type == "identifier":
        uses = [use for use in occurrences(text_of(name), scope_of(user)) if not binder_of(use)]
        return "false" if all(use.parent and use.parent.type == "call" for use in uses) else "unsure"
    if user is None or user.type != "argument_list" or user.parent is None:
        return "sure"
    callee = field(user.parent, "function")
    called = text_of(field(callee, "attribute") or callee)
    if called in _GROWING:
        return "sure"
    # A call that is made for its effect may register the function, and a new object may keep it.
    is_statement = user.parent.parent is not None and user.parent.parent.type == "expression_statement"
    return "unsure" if is_statement or called[:1].isupper() or called == "submit" else "false"


def _mutated_while_iterating(node: Node) -> Credibility:
    """Replacing an item moves none, and a list that grows at its end is a work list."""
    text = text_of(node)
    if re.match(r"del\b", text) or re.search(rf"\.({'|'.join(_SHRINKING)}|insert)\b", text):
        return "sure"
    statement = around(node, "assignment", "augmented_assignment")
    target = field(statement, "left")
    return "false" if target and target.type == "subscript" else "unsure"


def _no_effect(node: Node) -> Credibility:
    """Alone under `try` or `with`, it is there to raise. At the top of a script, it is there to be shown."""
    statement = around(node, "expression_statement")
    block = statement.parent if statement else None
    if block is None or block.parent is None:
        return "unsure"
    owner = block.parent
    if owner.type == "try_statement" and len(code_children(block)) == 1:
        return "false"
    for parent in ancestors(block):
        if parent.type == "with_statement" and re.search(
            r"(?i)raises|warns|suppress", text_of(parent.named_children[0])
        ):
            return "false"
    return "sure" if around(node, FUNCTION) else "unsure"


def no_effect_in_a_test(node: Node) -> Credibility:
    """A test reads an attribute to see that it can. `mock.assert_called_once` without a call checks nothing."""
    return _no_effect(node) if text_of(field(node, "attribute")).startswith("assert") else "false"


def _compared_with_itself(node: Node) -> Credibility:
    """`x != x` asks for NaN."""
    comparison = around(node, "comparison_operator")
    return "false" if text_of(field(comparison, "operators")) == "!=" else "sure"


def _assigned_to_itself(node: Node) -> Credibility:
    return "sure" if node.parent and node.parent.type == "assignment" and around(node, FUNCTION) else "unsure"


def _redefinition(node: Node) -> Credibility:
    """A second import loses nothing, and a parameter named like an import is how a fixture is asked for."""
    if around(node, "import_statement", "import_from_statement", "parameters"):
        return "false"
    definition = node.parent
    if definition is None or definition.type not in (FUNCTION, CLASS):
        return "unsure"
    # A decorator may have registered the earlier one, as a route or an overload.
    is_decorated = definition.parent is not None and definition.parent.type == "decorated_definition"
    return "unsure" if is_decorated and not text_of(node).startswith("test") else "sure"


def _duplicate_key(node: Node) -> Credibility:
    table = around(node, "dictionary")
    pairs = [pair for pair in walk(table) if pair.parent == table] if table else []
    values = {text_of(field(pair, "value")) for pair in pairs if text_of(field(pair, "key")) == text_of(node)}
    return "unsure" if len(values) == 1 else "sure"


def _positional_count(node: Node) -> Credibility:
    """`re.sub(a, b, text, 1)` means the count. Only a flag in its place is a mistake."""
    call = node if node.type == "call" else around(node, "call")
    arguments = field(call, "arguments")
    extra = (
        [part for part in code_children(arguments)[2:] if part.type != "keyword_argument"]
        if arguments
        else []
    )
    return "sure" if any(re.search(r"\bre\.[A-Z]|(?i:flags)", text_of(part)) for part in extra) else "false"


def _stripped_word(node: Node) -> Credibility:
    """A repeated character does no harm. A word shows that a prefix or a suffix was meant."""
    characters = text_of(field(node, "arguments") or node).removeprefix("b")
    return "sure" if re.search(r"(?<!\\)[A-Za-z]{2}", characters) else "false"


def _jump_in_finally(node: Node) -> Credibility:
    """Little is left to discard after a handler that takes everything."""
    statement = around(node, "try_statement")
    clauses = (
        [clause for clause in statement.named_children if clause.type == "except_clause"] if statement else []
    )
    takes_all = any(re.match(r"except\s*(:|(Base)?Exception\b)", text_of(clause)) for clause in clauses)
    return "unsure" if takes_all else "sure"


def never_returns(hint: Node) -> Credibility:
    """After a last call or loop, the hint is as likely to be wrong. After a last assignment, `return` is missing."""
    body = field(around(hint, FUNCTION), "body")
    last = code_children(body)[-1] if body else None
    is_computed = (
        last and last.type == "expression_statement" and last.named_children[0].type not in ("call", "await")
    )
    return "sure" if is_computed else "unsure"


BY_CODE: dict[str, Callable[[Node], Credibility]] = {
    "B006": _mutable_default,
    "RUF012": _mutable_class_attribute,
    "B023": _late_binding,
    "B909": _mutated_while_iterating,
    "B015": _no_effect,
    "B018": _no_effect,
    "PLR0124": _compared_with_itself,
    "PLW0127": _assigned_to_itself,
    "F811": _redefinition,
    "F601": _duplicate_key,
    "B034": _positional_count,
    "B005": _stripped_word,
    # For text, B005 says the same.
    "PLE1310": lambda node: _stripped_word(node) if text_of(node).startswith("b") else "false",
    "B012": _jump_in_finally,
    # A loop may reuse its iterable's name, and a group may be used once on each of two paths.
    **dict.fromkeys(("B020", "B031"), lambda _: "unsure"),
}
