"""Weighs the claims that the code around them decides: whether a pattern does harm, and whether a name is set."""

import builtins
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from difflib import SequenceMatcher
from functools import lru_cache

from reflect_lsp.languages import Certainty
from reflect_lsp.languages.python.nodes import CLASS, FUNCTION
from reflect_lsp.languages.python.tools.nodes import PyNode, SourceFile
from reflect_lsp.text import Span

_GROWING = ("append", "appendleft", "extend", "insert", "add", "update", "setdefault")
_SHRINKING = ("pop", "popitem", "popleft", "remove", "discard", "clear")
_HOLDERS = ("assignment", "return_statement", "expression_list")
_INPUT = frozenset({"request", "input", "argv", "stdin", "environ", "getenv", "recv", "parse_args"})
_READERS = ("open", "read_bytes", "read_text")
_JOINED = ("string", "concatenated_string", "binary_operator", "parenthesized_expression", "tuple")
_PLACEHOLDER = re.compile(r"%[srd]|%\(\w+\)s|\{\w*\}")
_HOLE = "\0"
# Before a bracket or a dot, it names a function or a table.
_WHERE_A_VALUE_GOES = re.compile(
    rf"""(?ix)
    ( [=<>]\s*["']? | \b(like|limit|offset|between)\s+["']?%* | \b(in|values)\s*\([^()]* | '%* )
    {_HOLE} (?![(.])"""
)
_LOOPS = ("for_statement", "while_statement")
_NAMESPACE = re.compile(rb"\b(?:globals|vars|locals)\(\)|\bexec\(|\bsys\.modules\[__name__\]|\bglobal_enum\b")


def _is_mutated(use: PyNode) -> bool:
    parent = use.parent
    if parent.type == "subscript" and parent["value"] == use:
        return bool(parent.binder or parent.around("delete_statement")) or _is_mutated(parent)
    if parent.type == "attribute":
        return parent["attribute"].text in (*_GROWING, *_SHRINKING, "sort", "reverse")
    return parent.type == "augmented_assignment" and parent["left"] == use


def _mutable_default(node: PyNode) -> Certainty:
    """The default is harmless for as long as the function neither changes it nor keeps it."""
    name = node.around("default_parameter", "typed_default_parameter")["name"]
    uses = list(node.around(FUNCTION)["body"].find(name.text))
    is_handed_out = any(use.parent.type in _HOLDERS and not use.binder for use in uses)
    return "sure" if is_handed_out or any(map(_is_mutated, uses)) else "unsure"


def _mutable_class_attribute(node: PyNode) -> Certainty:
    """An attribute that nothing changes is a table, or a setting that a base class reads."""
    owner = node.around(CLASS)
    uses = list(owner.find(f"self.{node.around('assignment')['left'].text}"))
    if any(use.binder.type == "assignment" for use in uses):
        return "false"
    is_empty = not (node["arguments"] or node).children
    waits_to_be_filled = is_empty and not owner["superclasses"] and owner.scope.type != CLASS
    return "sure" if waits_to_be_filled or any(map(_is_mutated, uses)) else "false"


def _late_binding(node: PyNode) -> Certainty:
    """A function that is used up within its turn of the loop sees the right value."""
    function = node.around("lambda", FUNCTION)
    if function.type != FUNCTION:
        return _is_stored(function)
    if function.text.startswith("async") or function.parent.type != "block":
        return "unsure"
    fates = {_is_stored(use) for use in function.scope.find(function["name"].text) if use != function["name"]}
    return "sure" if "sure" in fates else "unsure" if "unsure" in fates else "false"


def _is_stored(function: PyNode) -> Certainty:
    """A function is not stored when it is called, or yields a result, there and then."""
    user = function.parent.parent if function.parent.type == "keyword_argument" else function.parent
    if user.type == "call":
        return "false"
    if user.type == "assignment" and user["left"].type == "identifier":
        is_only_called = all(use.binder or use.parent.type == "call" for use in user["left"].uses())
        return "false" if is_only_called else "unsure"
    callee = user.parent["function"]
    called = (callee["attribute"] or callee).text
    if user.type != "argument_list" or called in _GROWING:
        return "sure"
    # A call that is made for its effect may register the function, and a new object may keep it.
    is_statement = user.parent.parent.type == "expression_statement"
    return "unsure" if is_statement or called[:1].isupper() or called == "submit" else "false"


def _mutated_while_iterating(node: PyNode) -> Certainty:
    """Replacing an item moves none, and a list that grows at its end is a work list."""
    if re.search(rf"^del\b|\.({'|'.join(_SHRINKING)}|insert)\b", node.text):
        return "sure"
    target = node.around("assignment", "augmented_assignment")["left"]
    return "false" if target.type == "subscript" else "unsure"


def _no_effect(node: PyNode) -> Certainty:
    """Alone under `try` or `with`, it is there to raise. At the top of a script, it is there to be shown."""
    block = node.around("expression_statement").parent
    is_tried = block.parent.type == "try_statement" and len(block.children) == 1
    managers = (parent.child(0).text for parent in block.ancestors() if parent.type == "with_statement")
    if is_tried or any(re.search(r"(?i)raises|warns|suppress", manager) for manager in managers):
        return "false"
    return "sure" if block.around(FUNCTION) else "unsure"


def _no_effect_in_a_test(node: PyNode) -> Certainty:
    """A test reads an attribute to see that it can. `mock.assert_called_once` without a call checks nothing."""
    return _no_effect(node) if node["attribute"].text.startswith("assert") else "false"


def _compared_with_itself(node: PyNode) -> Certainty:
    """`x != x` asks for NaN."""
    return "false" if node.around("comparison_operator")["operators"].text == "!=" else "sure"


def _redefinition(node: PyNode) -> Certainty:
    """A second import loses nothing, and a parameter named like an import is how a fixture is asked for."""
    if node.around("import_statement", "import_from_statement", "parameters"):
        return "false"
    # A decorator may have registered the earlier one, as a route or an overload.
    is_registered = node.parent.is_decorated and not node.text.startswith("test")
    return "sure" if node.parent.type in (FUNCTION, CLASS) and not is_registered else "unsure"


def _duplicate_key(node: PyNode) -> Certainty:
    pairs = node.around("dictionary").children
    values = {pair["value"].text for pair in pairs if pair["key"].text == node.text}
    return "unsure" if len(values) == 1 else "sure"


def _positional_count(node: PyNode) -> Certainty:
    """`re.sub(a, b, text, 1)` means the count. Only a flag in its place is a mistake."""
    extra = (p for p in node.around("call")["arguments"].children[2:] if p.type != "keyword_argument")
    return "sure" if any(re.search(r"\bre\.[A-Z]|(?i:flags)", part.text) for part in extra) else "false"


def _stripped_word(node: PyNode) -> Certainty:
    """A repeated character does no harm. A word shows that a prefix or a suffix was meant."""
    characters = (node["arguments"] or node).text.removeprefix("b")
    return "sure" if re.search(r"(?<!\\)[A-Za-z]{2}", characters) else "false"


def _jump_in_finally(node: PyNode) -> Certainty:
    """Little is left to discard after a handler that takes everything."""
    clauses = node.around("try_statement").children
    takes_all = any(re.match(r"except\s*(:|(Base)?Exception\b)", clause.text) for clause in clauses)
    return "unsure" if takes_all else "sure"


def _returned_from_init(node: PyNode) -> Certainty:
    """Another `__init__` returns None too, and so may any method, as in `return self.reset()`."""
    method = node.around("return_statement").child(0)["function"]["attribute"].text
    return "false" if method == "__init__" else "unsure" if method else "sure"


def _never_returns(hint: PyNode) -> Certainty:
    """After a last call or loop, the hint is as likely to be wrong. After a last assignment, `return` is missing."""
    last = hint.around(FUNCTION)["body"].child(-1)
    is_computed = last.type == "expression_statement" and last.child(0).type not in ("call", "await")
    return "sure" if is_computed else "unsure"


def _takes_outside_data(node: PyNode) -> Certainty:
    """A file that the program opens is most often its own, unless a user names it."""
    data = node.around("call")["arguments"].child(0)
    if not any(map(_is_raw, _pieces(data))):
        return "unsure"
    is_a_file = any(part["function"].text.endswith(_READERS) for part in data.sources())
    return "sure" if _comes_from_a_user(data) or not is_a_file else "unsure"


def _runs_outside_text(node: PyNode) -> Certainty:
    """A function that takes a whole command or program is there to run it. One that builds it has a hole."""
    text = node.around("call")["arguments"].child(0)
    is_built = any(part.type == "string" for part in text.sources())
    return _takes_outside_data(node) if is_built or _comes_from_a_user(text) else "unsure"


def _sql(node: PyNode) -> Certainty:
    """A table's or a column's name cannot be passed as a parameter, so code has to write it in."""
    if node.type == "attribute" or node.parent["function"] == node:
        node = node.parent
    if not any(map(_is_raw, _pieces(node))):
        return "false"
    outline = ""
    for part in node.walk():
        if part.type == "string_content":
            outline += _PLACEHOLDER.sub(_HOLE, part.text)
        elif part.type == "interpolation":
            outline += _HOLE if _is_raw(part.child(0)) else "name"
        elif part.type == "+" and part.parent.child(-1).type != "string":
            outline += _HOLE
    return "sure" if _WHERE_A_VALUE_GOES.search(outline) else "unsure"


def _pieces(text: PyNode) -> Iterator[PyNode]:
    """Yields the expressions that a string is put together from. Any other expression is its own only piece."""
    pending = [text]
    while pending:
        node = pending.pop()
        if node.type == "interpolation":
            yield node.child(0)
        elif node.type in _JOINED:
            pending += node.children
        elif node["function"]["attribute"].text == "format":
            pending += [node["function"]["object"], *node["arguments"].children]
        elif not node.type.startswith(("string_", "escape_")):
            yield node.argument_value


def _is_raw(piece: PyNode) -> bool:
    """Tells whether a caller or a user supplies a piece that is not quoted, a number or a row of placeholders."""
    parts = list(piece.sources())
    for part in parts:
        if re.search(r"(?i)quote|escape|^(int|float|len)$", part["function"].text):
            return False
        if part.type == "string_content" and re.fullmatch(r"[\s,(]*(\?|%s)[\s,)]*", part.text):
            return False
    # Constants and an object's own state are the program's.
    is_passed = any(p.is_variable and p.text not in ("self", "cls") and p.parameter for p in parts)
    is_a_number = piece.parameter["type"].text in ("int", "float", "bool")
    return not is_a_number and (is_passed or _comes_from_a_user(piece))


def _comes_from_a_user(expression: PyNode) -> bool:
    return any(part.type == "identifier" and part.text in _INPUT for part in expression.sources())


def resembles(name: str, others: Iterable[str]) -> bool:
    """Returns True for one slip of the fingers: a letter lost, added, changed, or swapped with its neighbour."""
    for other in others:
        if other != name and len(name) > 2 and abs(len(other) - len(name)) < 2:
            shared = sum(block.size for block in SequenceMatcher(None, name, other).get_matching_blocks())
            if shared >= max(len(name), len(other)) - 1:
                return True
    return False


# Each tool asks, for each name in the file that it cannot find.
@lru_cache(maxsize=1)
def makes_names(file: SourceFile) -> bool:
    """Returns True for a module that writes to its own namespace, or hands it to code that may."""
    for found in _NAMESPACE.finditer(file.data):
        node = file.at(Span(*found.span())).around("call", "subscript", "decorator", "string", "comment")
        is_local = node.around(FUNCTION) and found[0].startswith((b"vars", b"locals", b"exec"))
        if node.type not in ("string", "comment") and not is_local and _writes_namespace(node.parent):
            return True
    return False


def _writes_namespace(user: PyNode) -> bool:
    if user.type == "subscript":
        return bool(user.binder)
    if user.type == "attribute":
        return user["attribute"].text in ("update", "setdefault", "__dict__")
    if user.type == "argument_list":
        callee = user.parent["function"].text
        return callee in ("exec", "setattr") or not hasattr(builtins, callee)
    return user.type in ("assignment", "expression_statement", "decorated_definition")


def _undefined(name: PyNode) -> Certainty:
    if name.is_expected_to_raise("NameError"):
        return "false"
    if makes_names(name.file) and not (name.around(FUNCTION) and name.binders()):
        return "sure" if _cannot_be_made(name) else "false"
    if name.around("type") and (name.type != "identifier" or b"import annotations" in name.file.data):
        # Python never evaluates the annotation, and a framework may look it up elsewhere.
        return "unsure"
    is_probed = any(f'"{name.text}"' in test.text.replace("'", '"') for test in name.conditions())
    return "false" if is_probed else "sure"


def _undefined_in_a_test(name: PyNode) -> Certainty:
    """Tests of code that reads annotations write unresolvable ones on purpose."""
    certainty = _undefined(name)
    return "unsure" if certainty == "sure" and name.around("type") else certainty


def _cannot_be_made(name: PyNode) -> bool:
    """Returns True for a slip of a name that the code binds, and for a module of Python's that is not imported."""
    text, (words, bound) = name.text, _vocabulary(name.file)
    if text.lower() in words or (not resembles(text, bound) and words.intersection(text.lower().split("_"))):
        return False
    is_module = text in sys.stdlib_module_names and name.parent["object"] == name
    return is_module or resembles(text, bound) or resembles(text.lower(), words)


@lru_cache(maxsize=1)
def _vocabulary(file: SourceFile) -> tuple[set[str], set[str]]:
    """Returns the words in a file's strings and keywords, and the names that its code binds."""
    words, bound = set[str](), set[str]()
    for node in file.root.walk():
        if node.type == "string_content":
            words.update(re.findall(r"\w+", node.text.lower()))
        elif node.type == "keyword_argument":
            words.add(node["name"].text.lower())
        elif node.type == "identifier" and (node.binder or node.parameter or node.parent["name"] == node):
            bound.add(node.text)
    return words, bound


def _possibly_undefined(name: PyNode) -> Certainty:
    """ty takes every loop to be empty at times, and cannot tell that two conditions go together."""
    binders = name.binders()
    if not binders or name.is_expected_to_raise("NameError", "UnboundLocalError"):
        return "false"
    last = max((binder.start for binder in binders if binder.start < name.start), default=0)
    earlier = (use for use in name.uses() if last < use.start < name.start and not use.binder)
    # An earlier use that every path passes would have raised first.
    if any(use.around("block", "module").holds(name) for use in earlier):
        return "false"
    asked = {word for test in name.conditions() for word in test.names()} - {"self"}
    for binder in binders:
        loop = binder.around(*_LOOPS, FUNCTION)
        if loop.type in _LOOPS and not loop.holds(name):
            return "false"
        own_tests = (test.names() for test in binder.conditions() if not test.parent.holds(name))
        set_beside = {node.text for node in (binder.around("block") or binder).walk() if node.binder}
        if asked & set_beside.union(*own_tests):
            return "false"
    return "sure"


BY_CODE: dict[str, Callable[[PyNode], Certainty]] = {
    "B006": _mutable_default,
    "RUF012": _mutable_class_attribute,
    "B023": _late_binding,
    "B909": _mutated_while_iterating,
    **dict.fromkeys(("B015", "B018"), _no_effect),
    "PLR0124": _compared_with_itself,
    "PLW0127": lambda node: (
        "sure" if node.parent.type == "assignment" and node.around(FUNCTION) else "unsure"
    ),
    "F811": _redefinition,
    "F601": _duplicate_key,
    "B034": _positional_count,
    "B005": _stripped_word,
    # For text, B005 says the same.
    "PLE1310": lambda node: _stripped_word(node) if node.text.startswith("b") else "false",
    "B012": _jump_in_finally,
    "PLE0101": _returned_from_init,
    "invalid-implicit-return": _never_returns,
    "S608": _sql,
    **dict.fromkeys(("S307", "S301", "S506", "S611"), _takes_outside_data),
    **dict.fromkeys(("S102", "S602", "S605"), _runs_outside_text),
    # An archive may be the program's own, a template may not be HTML, and a debug server may be for development.
    **dict.fromkeys(("S202", "S701", "S201", "S610"), lambda _: "unsure"),
    # A loop may reuse its iterable's name, a group may be used once on each of two paths,
    # and Python does not check the keys of a TypedDict.
    **dict.fromkeys(("B020", "B031", "missing-typed-dict-key"), lambda _: "unsure"),
    **dict.fromkeys(("F821", "unresolved-reference"), _undefined),
    "F822": lambda export: "false" if makes_names(export.file) else "sure",
    "possibly-unresolved-reference": _possibly_undefined,
}
BY_CODE_IN_TESTS = BY_CODE | {
    "B018": _no_effect_in_a_test,
    **dict.fromkeys(("F821", "unresolved-reference"), _undefined_in_a_test),
}
