"""Proposes other texts for an expression: operators, off-by-one, values, names, arguments and conditions."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations, pairwise

from reflect_lsp.languages.python import nodes
from reflect_lsp.languages.python.nodes import CLASS, CLAUSES, FUNCTION, Node, scope_statements
from reflect_lsp.languages.syntax.nodes import code_children, text_of
from reflect_lsp.text import Snapshot, Unit

_TARGET_FIELDS = {
    **dict.fromkeys(("assignment", "for_statement", "for_in_clause"), "left"),
    **dict.fromkeys(("named_expression", "default_parameter", "typed_default_parameter"), "name"),
}
_BINDERS = frozenset({"parameters", "lambda_parameters", "typed_parameter", "as_pattern_target"})
_NESTED = frozenset({"block", "type", *CLAUSES})
_MOST_CHOICES = 12
_Texts = Iterator[tuple[str, float]]
"""Each text comes with the cost of its edit."""

_VALUES = ("identifier", "attribute", "call", "subscript", "binary_operator", "list_comprehension")
_UNUSED_IN = ("expression_statement", "attribute", "call", "decorator", "dotted_name", "raise_statement")
_COMMUTATIVE = ("*", "==", "!=", "&", "|", "^", "and", "or")
_ONE_MORE = {"range": "1, {}", "enumerate": "{}, 1", "sorted": "{}, reverse=True"}
"""These calls often lack a further argument."""

# These are mistaken for one another. The smaller a group is, the commoner the slip.
_LOOKALIKES: tuple[tuple[str, ...], ...] = (
    ("<", "<="),
    (">", ">="),
    ("==", "!="),
    ("<", "<=", ">", ">="),
    ("<", "<=", ">", ">=", "==", "!=", "in"),
    ("in", "not in"),
    ("is", "is not", "==", "!="),
    ("and", "or"),
    ("+", "-"),
    ("/", "//"),
    ("+", "*", "**"),
    ("*", "/", "//", "%"),
    ("+", "-", "*", "/", "//", "%"),
    ("&", "|", "^", "**"),
    ("<<", ">>"),
    ("=", "+=", "-=", "*="),
    ("True", "False"),
    ("min", "max"),
    ("any", "all"),
    ("sum", "len", "max", "min"),
    ("int", "float", "round", "abs", "str"),
    ("list", "set", "tuple", "sorted", "reversed"),
    ("floor", "ceil", "trunc"),
    ("ord", "chr"),
    ("lower", "upper"),
    ("islower", "isupper"),
    ("lower", "upper", "swapcase", "title", "capitalize"),
    ("islower", "isupper", "isalpha", "isdigit", "isalnum"),
    ("startswith", "endswith"),
    ("strip", "lstrip", "rstrip"),
    ("removeprefix", "removesuffix"),
    ("find", "rfind", "index", "count"),
    ("split", "rsplit"),
    ("partition", "rpartition"),
    ("ljust", "rjust"),
    ("append", "extend", "appendleft"),
    ("add", "update"),
    ("remove", "discard"),
    ("pop", "popleft"),
    ("sort", "reverse"),
    ("keys", "values", "items"),
    ("get", "pop", "setdefault"),
    ("union", "intersection", "difference"),
    ("issubset", "issuperset"),
    ("match", "search", "fullmatch"),
    ("bisect_left", "bisect_right"),
    ("nsmallest", "nlargest"),
    ("takewhile", "dropwhile"),
    ("filter", "filterfalse"),
    ("zip", "zip_longest"),
    ("combinations", "permutations"),
    ("copy", "deepcopy"),
)


def _is_field(node: Node, name: str) -> bool:
    return node.parent is not None and node.parent.child_by_field_name(name) == node


def _parent_type(node: Node) -> str:
    return node.parent.type if node.parent else ""


def own_nodes(statement: Node) -> list[Node]:
    """Returns the nodes of a statement without its nested statements, its annotations and its comments."""
    found, stack = [], [statement]
    while stack:
        node = stack.pop()
        found.append(node)
        stack += [child for child in reversed(code_children(node)) if child.type not in _NESTED]
    return found


def _is_binding(name: Node) -> bool:
    """Returns True for a name that is given a value there, alone or in a pattern such as `first, *rest`."""
    while name.parent and "pattern" in name.parent.type and not name.parent.type.startswith("as_"):
        name = name.parent
    kind = _parent_type(name)
    return kind in _BINDERS or (kind in _TARGET_FIELDS and _is_field(name, _TARGET_FIELDS[kind]))


def is_variable(name: Node) -> bool:
    """Returns False for an attribute, a keyword, or the name in a `def`."""
    is_label = _parent_type(name) in ("keyword_argument", FUNCTION, CLASS) and _is_field(name, "name")
    return name.type == "identifier" and not is_label and not _is_field(name, "attribute")


class Scope:
    """Knows a unit's statements, and the names and values that an edit in it may use."""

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
                found += scope_statements(body)  # reflect: ignore[mutated-while-iterating]
        return [statement for statement in found if not nodes.is_docstring(statement)]

    @cached_property
    def nodes(self) -> list[Node]:
        return [node for statement in self.statements for node in own_nodes(statement)]

    @cached_property
    def _bindings(self) -> list[Node]:
        names = (node for node in self.nodes if node.type == "identifier" and _is_binding(node))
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
        names = re.findall(rf"(?<![\w.]){re.escape(owner)}\.(\w+)", around)
        return list(dict.fromkeys(names))[:_MOST_CHOICES]


def replacements(scope: Scope, node: Node, names: Sequence[str]) -> _Texts:
    """Yields what may have been meant by a node, where some variables can be read."""
    text, parts, around = text_of(node), code_children(node), _parent_type(node)
    match node.type:
        case "binary_operator" | "boolean_operator" | "comparison_operator":
            yield from _operation(node)
        case "assignment" | "augmented_assignment":
            yield from _operators(node)
        case "unary_operator" | "not_operator":
            yield text_of(parts[-1]), 1.2
            yield from _number(text)
        case "parenthesized_expression" if parts and around == parts[0].type and "\n" not in text:
            yield text_of(parts[0]), 2.2
        case "integer" | "float" if around != "unary_operator":
            yield from _number(text)
            yield from ((other, 2.0) for other in scope.literals(node.type))
            yield from ((name, 2.4) for name in names)
        case "true" | "false":
            yield from _lookalikes(text)
        case "string" if len(text) <= 80 and text[0] in "'\"" and text[:3] not in ('"""', "'''"):
            old = text[1:-1]
            others = ("", " ", old.strip(), old.lower(), old.upper(), old[1:], old[:-1], old + " ")
            yield from ((text[0] + other + text[0], 1.8 + rank / 10) for rank, other in enumerate(others))
            yield from ((other, 2.0) for other in scope.literals("string"))
        case "identifier" if text not in ("self", "cls"):
            yield from _name(scope, node, names)
        case "call" if parts[-1].type == "argument_list":
            yield from _call(node, parts[0], parts[-1])
        case "argument_list" | "tuple" | "list" | "set" | "dictionary" | "expression_list" | "pattern_list":
            yield from _items(node)
        case "subscript" if _is_value(node):
            yield text_of(parts[0]), 1.9
        case "slice":
            yield from ((_with(node, bound, ""), 1.9) for bound in parts)
            if text.count(":") == 1 and len(parts) == 1:
                yield ":".join(reversed(text.split(":"))), 1.6
        case "conditional_expression" if len(parts) == 3:
            yield _swapped(node, parts[0], parts[2]), 1.5
            yield from ((text_of(branch), 2.1) for branch in (parts[0], parts[2]))
    if parts and parts[-1].type == "if_clause":
        yield _with(node, parts[-2], text_of(parts[-2]), parts[-1]), 2.0
    if _is_condition(node):
        yield from _condition(node, names)
    if _is_value(node):
        yield from _value(node)


def _with(node: Node, first: Node, text: str, last: Node | None = None) -> str:
    """Returns a node's text with another in place of one of its parts, or of a run of them."""
    source, at = node.text or b"", node.start_byte
    return source[: first.start_byte - at].decode() + text + source[(last or first).end_byte - at :].decode()


def _swapped(node: Node, first: Node, second: Node) -> str:
    between = (node.text or b"")[first.end_byte - node.start_byte : second.start_byte - node.start_byte]
    return _with(node, first, text_of(second) + between.decode() + text_of(first), second)


def _lookalikes(word: str) -> _Texts:
    return ((other, 0.7 + len(group) / 6) for group in _LOOKALIKES if word in group for other in group)


def _operators(node: Node) -> _Texts:
    for token in (child for child in node.children if not child.is_named):
        others = list(_lookalikes(token.type))
        if node.type == "augmented_assignment":
            others += [(f"{other}=", cost) for other, cost in _lookalikes(token.type[:-1])]
        yield from ((_with(node, token, other), cost) for other, cost in others)


def _operation(node: Node) -> _Texts:
    yield from _operators(node)
    if len(operands := code_children(node)) != 2:
        return
    left, right = operands
    if node.type != "comparison_operator":
        yield text_of(left), 1.2 if text_of(right) in ("1", "1.0", "-1") else 1.6
        yield text_of(right), 1.7
    if node.children[1].type not in _COMMUTATIVE:
        yield _swapped(node, left, right), 1.8
    # Brackets may have been forgotten around a weaker operator.
    if right.type == node.type:
        yield "(" + _with(node, inner := right.children[0], f"{text_of(inner)})"), 1.8
    if left.type == node.type:
        yield _with(node, inner := left.children[-1], f"({text_of(inner)}") + ")", 1.8


def _number(text: str) -> _Texts:
    try:
        value = float(text) if "." in text else int(text, 0)
    except ValueError:
        return
    for other, cost in ((value + 1, 1.2), (value - 1, 1.2), (0, 1.5), (1, 1.5), (0 - value, 1.8)):
        yield repr(type(value)(other)), cost + 0.3 * (other < 0 <= value)


def _name(scope: Scope, node: Node, names: Sequence[str]) -> _Texts:
    text, around = text_of(node), _parent_type(node)
    if text not in names or not is_variable(node):
        yield from _lookalikes(text)
    if _is_field(node, "attribute"):
        yield from ((other, 1.8) for other in scope.attributes(text_of(node.prev_named_sibling)))
    elif _is_binding(node):
        yield from ((other, 2.0) for other in names if around == "assignment")
    # A function or a module is not mistaken for a variable.
    elif is_variable(node) and (text in names or around not in ("call", "attribute")):
        yield from ((other, 1.6) for other in names)


def _call(node: Node, function: Node, listed: Node) -> _Texts:
    arguments = [each for each in code_children(listed) if each.type != "keyword_argument"]
    is_tight = _parent_type(node) in ("binary_operator", "unary_operator", "attribute", "subscript")
    if _parent_type(node) != "expression_statement":
        for argument in arguments[:2]:
            is_weak = is_tight and argument.type.endswith(("_operator", "conditional_expression"))
            yield f"({text_of(argument)})" if is_weak else text_of(argument), 1.3 + 0.4 * len(arguments)
        if function.type == "attribute":
            yield text_of(function.children[0]), 1.7
    if len(arguments) == 1 and (form := _ONE_MORE.get(text_of(function))):
        yield _with(node, arguments[0], form.format(text_of(arguments[0]))), 1.8


def _items(node: Node) -> _Texts:
    """Swaps or drops arguments, or the items of a tuple, a list or a dictionary."""
    items = code_children(node)
    if len(items) <= 4 and node.type not in ("dictionary", "set"):
        for first, second in combinations([item for item in items if item.type != "keyword_argument"], 2):
            yield _swapped(node, first, second), 1.5
    for first, second in pairwise(items[:30]):
        yield from ((_with(node, first, text_of(kept), second), 1.9) for kept in (first, second))
    if len(items) == 1 and node.type == "argument_list":
        yield "()", 1.9


def _condition(node: Node, names: Sequence[str]) -> _Texts:
    text = text_of(node)
    if node.type not in ("comparison_operator", "not_operator"):
        yield f"not ({text})" if node.type == "boolean_operator" else f"not {text}", 1.5
    if text.removeprefix("not ").isidentifier():
        yield f"{text[4:]} is None" if node.type == "not_operator" else f"{text} is not None", 1.6
    if _parent_type(node) != "boolean_operator":
        for name in names[:6]:
            yield from [(f"{name} and {text}", 3.0), (f"not {name} or {text}", 3.0)]


def _value(node: Node) -> _Texts:
    """Adds something that was left off a value: one more or less, a sign, an order or a case."""
    text, around = text_of(node), _parent_type(node)
    is_in_range = around == "argument_list" and node.parent and text_of(node.parent.prev_sibling) == "range"
    is_bound = is_in_range or around == "slice" or _is_field(node, "subscript")
    for step in (f"{text} + 1", f"{text} - 1"):
        yield f"({step})" if around.endswith("ary_operator") else step, 1.4 if is_bound else 2.3
    yield f"abs({text})", 1.8 if node.type == "binary_operator" and " - " in text else 2.3
    if is_bound or around == "unary_operator":
        return
    is_result = around in ("return_statement", "assignment", "for_statement", "for_in_clause")
    for wrapper in ("sorted", "list", "set", "len", "int") if is_result else ("len",):
        yield f"{wrapper}({text})", 2.2 if wrapper == "sorted" else 2.6
    if node.type != "binary_operator":
        endings = (".lower()", ".strip()", "[::-1]", "[1:]", "[:-1]", ".copy()")
        yield from ((other, 2.7) for other in (*(text + ending for ending in endings), f"-{text}"))


def _is_condition(node: Node) -> bool:
    follows_if = node.prev_sibling is not None and node.prev_sibling.type in ("if", "elif", "while")
    return follows_if or _parent_type(node) == "boolean_operator"


def _is_value(node: Node) -> bool:
    """Returns True for an expression whose value is read and used."""
    is_used = node.type in _VALUES and _parent_type(node) not in _UNUSED_IN
    is_updated = _parent_type(node) == "augmented_assignment" and _is_field(node, "left")
    is_read = not is_updated and not _is_binding(node)
    return is_used and is_read and (node.type != "identifier" or is_variable(node))
