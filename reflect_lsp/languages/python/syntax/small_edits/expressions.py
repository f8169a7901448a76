"""Proposes edits inside an expression: operators, off-by-one, values, names, arguments and conditions."""

from collections.abc import Iterator
from itertools import combinations

from reflect_lsp.languages.python.syntax.nodes import Node
from reflect_lsp.languages.python.syntax.small_edits.edit import SmallEdit, exchange, remove, rewrite
from reflect_lsp.languages.python.syntax.small_edits.scope import Scope, is_binding, is_field, is_variable
from reflect_lsp.languages.syntax.nodes import code_children, span_of, text_of
from reflect_lsp.text import Span

Edits = Iterator[SmallEdit]

_ATOMS = frozenset({"identifier", "attribute", "call", "subscript"})
_CONDITIONALS = ("if_statement", "elif_clause", "while_statement")
_COMMUTATIVE = ("*", "==", "!=", "&", "|", "^")

# What is written in place of what. A lower cost is a commoner slip.
_OPERATORS: dict[str, dict[str, float]] = {
    "<": {"<=": 1.0, ">": 1.2, ">=": 1.4, "==": 2.0, "!=": 2.2},
    "<=": {"<": 1.0, ">=": 1.2, ">": 1.4, "==": 1.8, "!=": 2.2},
    ">": {">=": 1.0, "<": 1.2, "<=": 1.4, "==": 2.0, "!=": 2.2},
    ">=": {">": 1.0, "<=": 1.2, "<": 1.4, "==": 1.8, "!=": 2.2},
    "==": {"!=": 1.0, "<=": 1.8, ">=": 1.8, "<": 2.0, ">": 2.0, "in": 2.2},
    "!=": {"==": 1.0, "<": 2.0, ">": 2.0, "<=": 2.2, ">=": 2.2},
    "in": {"not in": 1.0, "==": 2.2},
    "not in": {"in": 1.0, "!=": 2.2},
    "is": {"is not": 1.0, "==": 1.4},
    "is not": {"is": 1.0, "!=": 1.4},
    "and": {"or": 1.0},
    "or": {"and": 1.0},
    "+": {"-": 1.0, "*": 1.6, "//": 2.2, "/": 2.2},
    "-": {"+": 1.0, "*": 2.0, "//": 2.0, "/": 2.0, "%": 2.2},
    "*": {"+": 1.4, "/": 1.4, "//": 1.5, "**": 1.5, "-": 2.0, "%": 2.2},
    "/": {"//": 1.0, "*": 1.3, "%": 1.8, "-": 2.0, "+": 2.2},
    "//": {"/": 1.0, "%": 1.3, "*": 1.4, "-": 2.0},
    "%": {"//": 1.3, "/": 1.6, "*": 2.0, "-": 2.2},
    "**": {"*": 1.2},
    "&": {"|": 1.0, "^": 1.4},
    "|": {"&": 1.0, "^": 1.4},
    "^": {"&": 1.3, "|": 1.3, "**": 1.3},
    "<<": {">>": 1.0},
    ">>": {"<<": 1.0},
}

_AUGMENTED: dict[str, dict[str, float]] = {
    "=": {"+=": 1.4, "-=": 1.8, "*=": 1.8},
    **{
        f"{operator}=": {"=": 1.5, **{f"{other}=": cost for other, cost in _OPERATORS[operator].items()}}
        for operator in ("+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>")
    },
}

_CONSTANTS = {"true": {"False": 1.0}, "false": {"True": 1.0}, "none": {"False": 2.5, "0": 2.5}}

_LOOKALIKES: tuple[tuple[str, ...], ...] = (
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
    ("append", "extend"),
    ("append", "appendleft"),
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


def expression_edits(scope: Scope, node: Node) -> Edits:
    parts, parent = code_children(node), node.parent
    match node.type:
        case "binary_operator" | "boolean_operator" | "comparison_operator":
            yield from _operators(node)
        case "assignment" | "augmented_assignment":
            yield from _replaced_tokens(node, _AUGMENTED)
        case "unary_operator" | "not_operator":
            yield rewrite(node, text_of(parts[-1]), 1.2)
        case "parenthesized_expression" if parts and parent and parent.type == parts[0].type:
            if "\n" not in text_of(node):
                yield rewrite(node, text_of(parts[0]), 2.2, parent)
        case "integer" | "float":
            yield from _number(scope, node)
        case "true" | "false" | "none":
            yield from (rewrite(node, text, cost, parent) for text, cost in _CONSTANTS[node.type].items())
        case "string":
            yield from _string(scope, node)
        case "identifier":
            yield from _name(scope, node)
        case "call":
            yield from _call(node)
        case "argument_list" | "tuple" | "list" | "set" | "dictionary" | "expression_list" | "pattern_list":
            yield from _items(node)
        case "subscript" if _is_value(node):
            yield rewrite(node, text_of(node.child_by_field_name("value")), 1.9)
        case "slice":
            yield from _slice(node)
        case "conditional_expression" if len(parts) == 3:
            yield exchange(parts[0], parts[2], 1.5, node)
            yield from (rewrite(node, text_of(part), 2.1) for part in (parts[0], parts[2]))
        case "if_clause" if node.prev_sibling:
            yield remove(node, Span(node.prev_sibling.end_byte, node.end_byte), 2.0)
    if _is_condition(node):
        yield from _condition(scope, node)
    if node.type in _ATOMS | {"binary_operator", "list_comprehension"} and _is_value(node):
        yield from _value(node)


def _replaced_tokens(node: Node, slips: dict[str, dict[str, float]]) -> Edits:
    for token in node.children:
        yield from (rewrite(token, other, cost, node) for other, cost in slips.get(token.type, {}).items())


def _operators(node: Node) -> Edits:
    operands = code_children(node)
    tokens = [child for child in node.children if not child.is_named]
    yield from _replaced_tokens(node, _OPERATORS)
    if len(operands) != 2 or not tokens:
        return
    left, right = operands
    if node.type != "comparison_operator":
        yield rewrite(node, text_of(left), 1.2 if text_of(right).lstrip("-") in ("1", "1.0") else 1.6)
        yield rewrite(node, text_of(right), 1.7)
    if node.type != "boolean_operator" and tokens[0].type not in _COMMUTATIVE:
        yield exchange(left, right, 1.8, node)
    # Brackets that were forgotten around a weaker operator.
    sign, inner_left, inner_right = text_of(tokens[0]), code_children(left), code_children(right)
    if right.type == node.type and len(inner_right) == 2:
        rest = (right.text or b"")[inner_right[0].end_byte - right.start_byte :].decode()
        yield rewrite(node, f"({text_of(left)} {sign} {text_of(inner_right[0])}){rest}", 1.8)
    if left.type == node.type and len(inner_left) == 2:
        rest = (left.text or b"")[: inner_left[1].start_byte - left.start_byte].decode()
        yield rewrite(node, f"{rest}({text_of(inner_left[1])} {sign} {text_of(right)})", 1.8)


def _number(scope: Scope, node: Node) -> Edits:
    text, within = text_of(node), node.parent
    try:
        value = int(text, 0) if node.type == "integer" else float(text)
    except ValueError:
        return
    is_negated = within is not None and within.type == "unary_operator" and text_of(within)[0] == "-"
    options = [(value + 1, 1.2), (value - 1, 1.2), (0 * value, 1.5), (0 * value + 1, 1.5), (-value, 1.8)]
    options += [(value + 2, 2.3), (value - 2, 2.3), (value * 10, 2.3), (0 * value + 2, 2.2)]
    options += [(value // 10, 2.3)] if value % 10 == 0 else []
    # A slip of one is common in a bound or an index, and rare in a table of values.
    in_table = within is not None and within.type in ("tuple", "list", "set") and within.named_child_count > 3
    for other, cost in ((other, cost + 0.9 * in_table) for other, cost in options):
        if not is_negated:
            yield rewrite(node, repr(other or abs(other)), cost + (0.3 if other < 0 else 0), within)
        elif within is not None:
            yield rewrite(within, repr(-other if other else abs(other)), cost, within.parent)
    yield from (rewrite(node, number, 1.5, within) for number in scope.documented_numbers)
    yield from (rewrite(node, number, 2.0, within) for number in scope.literals(node.type))
    yield from (rewrite(node, name, 2.4, within) for name in scope.names_at(node))


def _string(scope: Scope, node: Node) -> Edits:
    text = text_of(node)
    if len(text) > 80 or text[0] not in "'\"" or text[:3] in ('"""', "'''"):
        return
    quote, content = text[0], text[1:-1]
    options = [("", 1.8), (" ", 1.8), (content.strip(), 1.8), (content.lower(), 2.2), (content.upper(), 2.2)]
    options += [(content[1:], 2.4), (content[:-1], 2.4), (content + " ", 2.4)]
    if content.isalpha() and content.islower():
        options.append((content + content.upper(), 2.4))
    yield from (rewrite(node, quote + other + quote, cost, node.parent) for other, cost in options)
    yield from (rewrite(node, other, 2.0, node.parent) for other in scope.literals("string"))


def _name(scope: Scope, node: Node) -> Edits:
    text, parent = text_of(node), node.parent
    if parent is None or text in ("self", "cls"):
        return
    names = scope.names_at(node)
    if text not in names or not is_variable(node):
        for group in _LOOKALIKES:
            if text in group:
                yield from (rewrite(node, other, 1.0 + len(group) / 8, parent) for other in group)
    if parent.type == "attribute" and is_field(node, "attribute"):
        owner = text_of(parent.child_by_field_name("object"))
        yield from (rewrite(node, other, 1.8, parent) for other in scope.attributes.get(owner, []))
    elif is_variable(node) and not is_binding(node):
        is_called = parent.type == "call"
        if text in names or not (is_called or parent.type == "attribute"):
            yield from (rewrite(node, other, 1.6, parent) for other in names)
        if text in names and not is_called and parent.type != "attribute":
            yield from (rewrite(node, number, 2.7, parent) for number in ("0", "1"))
    elif parent.type == "assignment":
        yield from (rewrite(node, other, 2.0, parent) for other in names)


def _call(node: Node) -> Edits:
    function, listed = node.child_by_field_name("function"), node.child_by_field_name("arguments")
    if function is None or listed is None or listed.type != "argument_list":
        return
    arguments = code_children(listed)
    if node.parent is not None and node.parent.type != "expression_statement":
        for argument in arguments[:2]:
            if argument.type != "keyword_argument":
                yield rewrite(node, _bracketed(argument, node), 1.7 if len(arguments) == 1 else 2.1)
        if function.type == "attribute":
            yield rewrite(node, text_of(function.child_by_field_name("object")), 1.7)
    if text_of(function).rpartition(".")[2] in ("sorted", "sort") and "reverse" not in text_of(listed):
        yield rewrite(listed, f"{text_of(listed)[:-1]}{', ' if arguments else ''}reverse=True)", 1.8, node)
    if text_of(function) in ("range", "enumerate") and len(arguments) == 1:
        first = text_of(arguments[0])
        yield rewrite(listed, f"(1, {first})" if text_of(function) == "range" else f"({first}, 1)", 1.8, node)


def _items(node: Node) -> Edits:
    """Edits arguments, and the items of a tuple, a list or a dictionary."""
    items = code_children(node)
    within = node.parent if node.type == "argument_list" and node.parent else node
    if len(items) <= 4 and node.type not in ("dictionary", "set"):
        for first, second in combinations([item for item in items if item.type != "keyword_argument"], 2):
            yield exchange(first, second, 1.5, within)
    for index, item in enumerate(items[:30]):
        if len(items) > 1 and index == 0:
            yield remove(item, Span(item.start_byte, items[1].start_byte), 2.0)
        elif len(items) > 1:
            yield remove(item, Span(items[index - 1].end_byte, item.end_byte), 1.9)
        elif node.type == "argument_list":
            yield remove(item, span_of(item), 1.9)


def _slice(node: Node) -> Edits:
    yield from (remove(bound, span_of(bound), 1.9) for bound in code_children(node))
    text = text_of(node)
    if text.count(":") == 1 and (text[0] == ":" or text[-1] == ":"):
        yield rewrite(node, text[1:] + ":" if text[0] == ":" else ":" + text[:-1], 1.6, node.parent)
        yield rewrite(node, "1" + text if text[0] == ":" else text + "-1", 2.2, node.parent)


def _condition(scope: Scope, node: Node) -> Edits:
    text = text_of(node)
    if node.type not in ("comparison_operator", "not_operator"):
        yield rewrite(node, f"not ({text})" if node.type == "boolean_operator" else f"not {text}", 1.5)
    if node.type == "identifier":
        yield rewrite(node, f"{text} is not None", 1.6)
    if node.type == "not_operator" and code_children(node)[-1].type == "identifier":
        yield rewrite(node, f"{text_of(code_children(node)[-1])} is None", 1.6)
    if node.parent is not None and node.parent.type != "boolean_operator":
        for name in scope.names_at(node)[:6]:
            yield rewrite(node, f"{name} and {_bracketed(node, None)}", 3.0)
            yield rewrite(node, f"not {name} or {text}", 3.0)


def _value(node: Node) -> Edits:
    """Adds something that was left off a value: one more or less, a sign, an order or a case."""
    text, parent = text_of(node), node.parent
    assert parent is not None
    callee = text_of(parent.prev_named_sibling) if parent.type == "argument_list" else ""
    is_bound = callee == "range" or parent.type == "slice" or is_field(node, "subscript")
    if node.type != "list_comprehension":
        for step in ("+", "-"):
            stepped = f"({text} {step} 1)" if parent.type.endswith("ary_operator") else f"{text} {step} 1"
            yield rewrite(node, stepped, 1.4 if is_bound else 2.3)
        yield rewrite(node, f"abs({text})", 1.8 if node.type == "binary_operator" and " - " in text else 2.3)
    if is_bound or parent.type == "unary_operator":
        return
    is_result = parent.type in ("return_statement", "assignment", "for_statement", "for_in_clause")
    for wrapper in ("sorted", "list", "set", "len", "int") if is_result else ("len",):
        yield rewrite(node, f"{wrapper}({text})", 2.2 if wrapper == "sorted" else 2.6)
    if node.type != "binary_operator":
        endings = (".lower()", ".strip()", "[::-1]", "[1:]", "[:-1]", ".copy()")
        yield from (rewrite(node, text + ending, 2.7) for ending in endings)
        yield rewrite(node, f"-{text}", 2.7)


def _is_condition(node: Node) -> bool:
    parent = node.parent
    if parent is None:
        return False
    if parent.type == "conditional_expression":
        return code_children(parent)[1] == node
    in_header = parent.type in _CONDITIONALS and is_field(node, "condition")
    return in_header or parent.type in ("if_clause", "boolean_operator")


def _is_value(node: Node) -> bool:
    """Returns True for an expression whose value is read and used."""
    kind = node.parent.type if node.parent else ""
    if kind in ("expression_statement", "attribute", "call", "decorator", "dotted_name", "raise_statement"):
        return False
    is_target = kind == "augmented_assignment" and is_field(node, "left")
    return not is_target and not is_binding(node) and (node.type != "identifier" or is_variable(node))


def _bracketed(node: Node, replaced: Node | None) -> str:
    """Returns a node's text, in brackets where it would otherwise bind too weakly."""
    if replaced is None:
        operator = text_of(node.child_by_field_name("operator"))
        is_weak = node.type == "conditional_expression" or operator == "or"
    else:
        around = replaced.parent.type if replaced.parent else ""
        is_tight = around in ("binary_operator", "unary_operator", "attribute", "subscript")
        is_weak = is_tight and node.type.endswith(("_operator", "conditional_expression"))
    return f"({text_of(node)})" if is_weak else text_of(node)
