"""Tells a value or a call that may be wrong from one that surely is, and finds calls that lack an `await`."""

import re
from collections.abc import Iterator

from reflect_lsp.languages import Certainty, Diagnostic
from reflect_lsp.languages.python.nodes import CLASS, FUNCTION
from reflect_lsp.languages.python.tools.nodes import PyNode, SourceFile
from reflect_lsp.languages.python.tools.semantics import Lineage, Semantics
from reflect_lsp.text import Span

SCALARS = frozenset({"number", "str", "bytes"})
CONTAINERS = frozenset({"list", "tuple", "set", "frozenset", "dict"})
PLAIN = SCALARS | CONTAINERS | {"None"}
VAGUE, CALLABLE, COROUTINE = "<vague>", "<function>", "CoroutineType"
OF_THE_WHOLE_NODE = ("not-iterable", "invalid-await", "invalid-context-manager")
"""Under these codes, ty flags the operand itself."""

_KINDS = {
    VAGUE: r"(object|Any|Unknown|Divergent|Never|Top|TypeVar|type)\b|(?!Self@)\w+@|[~.(@]|<Protocol",
    "number": r"(int|float|complex|bool)\b|Literal\[(-?\d|True|False)",
    "str": r'Literal\["|LiteralString',
    "bytes": r'Literal\[b"',
    CALLABLE: r"(async )?def |bound method |Overload\[",
}
_STATED_TYPES = {
    "unsupported-operator": r"(?: on| and) `([^`]*)`",
    "missing-union-attribute": r"in union `([^`]*)`",
    "not-iterable": r"^Object of type `([^`]*)`",
}
"""These find the operands' whole types in a message. Other messages name only the member at fault."""
_GROWS_BY = {
    ("list", "+="): CONTAINERS | {"str", "bytes"},
    ("dict", "|="): {"dict"},
    **{("set", operator): {"set", "frozenset"} for operator in ("|=", "&=", "-=", "^=")},
}
_ASSIGNED = re.compile(r"Object of type `(.*?)` is not assignable to (?:attribute `\w+` of type )?`(.*?)`")
_WEAKEST_FIRST = ("false", "sometimes", "unsure", "sure")
_SPLATS = ("list_splat", "dictionary_splat")
# How a model says that its fields may go by other names, or be filled in some other way.
_FILLS_ITSELF = re.compile(r"""alias|table=True|mode=["'](before|wrap)|pre=True|\benv_|\.default\b""")
_TEXT_AS_INDEX = re.compile(r'key of type `(str|Literal\["[^`]*)` on object of type `(list|tuple|str)\b')
_WRONG_RETURN = "invalid-explicit-return"


def kinds_of(types: str) -> set[str]:
    """Maps each member of a union, as ty writes it, to a name in PLAIN, VAGUE, CALLABLE, or the name of a class."""
    return {_kind(member) for member in _split(types, " | ")}


def _kind(member: str) -> str:
    if member.startswith("(") and member.endswith(")"):
        member = member[1:-1]
    # What a test has ruled out changes no kind. What it has added, ty cannot put together.
    first, *others = [part for part in _split(member, " & ") if not part.startswith("~")] or ["object"]
    name = first if first.startswith("<") else re.split(r"[\[ ]", first)[0]
    return VAGUE if others else next((kind for kind, start in _KINDS.items() if re.match(start, first)), name)


def _split(text: str, separator: str) -> list[str]:
    """Splits at the top level only. Strings are emptied, since they can hold brackets."""
    text = re.sub(r'"(?:[^"\\]|\\.)*"', '""', text)
    parts, depth, start = [], 0, 0
    for index, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if depth == 0 and text.startswith(" -> ", index):
            break
        if depth == 0 and text.startswith(separator, index):
            parts.append(text[start:index])
            start = index + len(separator)
    return [*parts, text[start:]]


async def wrong_value(sema: Semantics, node: PyNode, found: Diagnostic) -> Certainty:
    kinds = kinds_of(await sema.type_of(node["value"] or node))
    return "sure" if len(kinds) == 1 and kinds.isdisjoint((VAGUE, "None")) else "false"


async def unknown_key(sema: Semantics, key: PyNode, found: Diagnostic) -> Certainty:
    lookup = key.around("subscript")
    return "sure" if lookup and not lookup.binder and "did you mean" in found.message.lower() else "unsure"


async def wrong_return(sema: Semantics, value: PyNode, found: Diagnostic) -> Certainty:
    types = re.search(r"expected `(.*)`, found `(.*)`$", found.message)
    return await mismatch(sema, value, types[1], types[2]) if types else "false"


async def wrong_assignment(sema: Semantics, node: PyNode, found: Diagnostic) -> Certainty:
    """Python lets a name take any value. Only a hint beside it, or an attribute's, is a promise."""
    if found.message.startswith("Cannot assign to a subscript"):
        return await wrong_operand(sema, node, found)
    assignment, types = node.around("assignment"), _ASSIGNED.match(found.message)
    target, value = assignment["left"], assignment["right"]
    if types is None:
        return "sure" if re.search("read-only|frozen", found.message) else "false"
    is_hinted = assignment["type"] or (types[1] == "None" and value.type == "call")
    is_promised = is_hinted or (target.type == "attribute" and "None" not in types[1])
    if value.type in ("", "none") or not is_promised:
        return "false"
    certainty = await mismatch(sema, value, types[2], types[1])
    is_false = certainty == "false" or await sema.has_a_maker(target) or await sema.involves_a_field(target)
    return "false" if is_false else certainty


async def wrong_operand(sema: Semantics, node: PyNode, found: Diagnostic) -> Certainty:
    code, blames_none = found.code, "None" in found.message
    if node.around("type"):
        return "unsure"
    stated = re.findall(_STATED_TYPES[code], found.message) if code in _STATED_TYPES else []
    if code == "not-iterable" and node.parent["left"].type.endswith(("_pattern", "pattern_list")):
        # Of a union that is unpacked, ty names one member as if it were the whole type.
        if node.parent.type == "assignment":
            stated = []
        elif " | " in await sema.type_of(node):
            return "sometimes" if blames_none else "false"
    if code == "unsupported-operator":
        if certainty := _about_items(found.message):
            return certainty
        operands = node.children if node.type.endswith(("_operator", "_assignment")) else [node]
    else:
        inner = node["object"] or node["function"] or node["value"]
        operands = [inner if inner and code not in OF_THE_WHOLE_NODE else node]
    weakest: Certainty = "sure"
    for index, value in enumerate(operands):
        if weakest != "false":
            types = stated[index] if len(stated) == len(operands) else await sema.type_of(value)
            weakest = min(weakest, await operand(sema, value, types, blames_none), key=_WEAKEST_FIRST.index)
    return weakest


async def operand(sema: Semantics, value: PyNode, types: str, blames_none: bool = False) -> Certainty:
    """Weighs a value that an operation is said to fail on."""
    kinds = kinds_of(types)
    if "None" in kinds and blames_none:
        certainty = maybe_none(value, kinds)
    elif VAGUE in kinds:
        certainty = "false"
    elif len(kinds - {"None"}) > 1:
        certainty = _one_of_several(value)
    else:
        certainty = "sure" if kinds <= PLAIN | {CALLABLE} or await sema.is_exact(value) else "false"
    return "false" if certainty == "false" or await sema.involves_a_field(value, types) else certainty


def _about_items(message: str) -> Certainty | None:
    """Weighs an operation that two containers support, and that ty refuses for the types of their items."""
    found = re.match(r"Unsupported `([^`]*)` operation(.*)", message)
    kinds = [kinds_of(text) for text in re.findall(r"`([^`]*)`", found[2])] if found else []
    if not (found and kinds) or any(len(some) != 1 for some in kinds):
        return None
    (left,), (right,) = kinds[0], kinds[-1]
    if right in _GROWS_BY.get((left, found[1]), ()):
        return "false"
    return "sometimes" if found[1] in ("<", "<=", ">", ">=") and left == right in ("list", "tuple") else None


def maybe_none(value: PyNode, kinds: set[str]) -> Certainty:
    """ty forgets, from one function to the next, that state was set up or checked."""
    if value.type == "identifier" and not value.parameter:
        given = [binder.bound_value for binder in value.binders()]
        is_shared = any(use.parent.type in ("global_statement", "nonlocal_statement") for use in value.uses())
        if is_shared or not given:
            return "false"
        if len(given) == 1 and given[0].type == "attribute":
            value = given[0]
    is_state = value.type == "attribute" and (VAGUE in kinds or kinds == {"None"} or _is_managed(value))
    if is_state or value.type == "subscript":
        return "false"
    if kinds == {"None"}:
        return "sure"
    return "false" if any(value.text in test.text for test in value.conditions()) else "sometimes"


def _is_managed(attribute: PyNode) -> bool:
    """Returns True when another function of the file checks it, or gives it its value after the constructor."""
    for other in attribute.file.root.find(attribute.text):
        function = other.scope
        is_later = function.type == FUNCTION and function["name"].text != "__init__"
        if (function != attribute.scope and other.is_tested) or (is_later and other.binder):
            return True
    return False


def _one_of_several(value: PyNode) -> Certainty:
    """Code knows which member of a union it holds in more ways than ty can follow. A bare parameter has none."""
    is_bare = value.type == "identifier" and value.parameter["type"] and not value.binders()
    is_asked_about = any(value.conditions()) or any(use.is_tested for use in value.uses())
    return "sometimes" if is_bare and not is_asked_about else "false"


async def mismatch(
    sema: Semantics, value: PyNode, expected: str, found: str, is_enforced: bool = False
) -> Certainty:
    """Weighs a value that is not of the declared type. Python checks no hint, but its own functions do check."""
    certainty = await _by_kind(sema, value, expected, found, is_enforced)
    return "false" if certainty == "false" or await sema.involves_a_field(value, found) else certainty


async def _by_kind(sema: Semantics, value: PyNode, expected: str, found: str, is_enforced: bool) -> Certainty:
    wanted, given = kinds_of(expected), kinds_of(found)
    if len(given) > 1:
        return maybe_none(value, given) if "None" in given - wanted and VAGUE not in given else "false"
    (kind,) = given
    if kind == VAGUE or (VAGUE in wanted and kind not in SCALARS):
        return "false"
    if kind in wanted:
        return "unsure" if _differ_in_detail(expected, found) else "false"
    if kind == "None":
        return "false" if maybe_none(value, given) == "false" else "sure" if is_enforced else "unsure"
    if kind in CONTAINERS:
        # One container does for another, more often than not.
        return "sure" if wanted <= SCALARS | {"None"} or (is_enforced and "[" not in expected) else "false"
    if kind in SCALARS:
        # Any other name may be an alias that takes it in.
        return "sure" if is_enforced or wanted <= PLAIN else "false"
    if kind == CALLABLE:
        return "sure" if wanted <= PLAIN | {"Coroutine", "Awaitable"} else "false"
    # A library's classes stand in for one another in more ways than its hints say.
    if "[" in expected + found or not await sema.is_exact(value):
        return "false"
    libraries = (lineage.classes[0].file.library for lineage in await sema.lineages_of(value))
    return "unsure" if is_enforced or not any(libraries) else "false"


def _differ_in_detail(expected: str, found: str) -> bool:
    """Returns True for a literal that is none of those allowed, or a container of the wrong scalars."""
    if expected.startswith("Literal[") and found.startswith("Literal["):
        return True
    items = [re.fullmatch(r"\w+\[(\w+)\]", text) for text in (expected, found)]
    kinds = {kind for item in items if item for kind in kinds_of(item[1])}
    return len(kinds) == 2 and kinds <= SCALARS


def _call_of(argument: PyNode) -> PyNode:
    calls = (node.parent for node in argument.ancestors() if node.parent["arguments"] == node)
    return next(calls, PyNode(argument.file, None))


def _arguments(call: PyNode) -> list[PyNode]:
    return call["arguments"].children if call["arguments"].type == "argument_list" else []


async def uncalled(sema: Semantics, name: PyNode, found: Diagnostic) -> Certainty:
    """A variable that is hinted as a callable is often None all the same."""
    if not re.search("(?i)function|method|callable", found.message):
        return "sure"
    declared = await sema.declarations(name)
    return "sure" if declared and all(one.parent["parameters"] for one in declared) else "false"


async def wrong_arguments(sema: Semantics, node: PyNode, found: Diagnostic) -> Certainty:
    call = node if found.code == "missing-argument" else _call_of(node)
    callee, holder = call["function"], call["function"]["object"]
    if not callee:
        return "sure"
    # ty takes the length of what is unpacked from its first value, such as a default of `()`.
    if found.code == "missing-argument" and any(part.type in _SPLATS for part in _arguments(call)):
        return "false"
    for part in filter(None, (holder, callee)):
        types = await sema.type_of(part)
        # ty objects when any one of the things that it may be does not fit.
        if len(kinds_of(types) - {"None"}) > 1 and not kinds_of(types) <= PLAIN:
            return "false"
    declared = await sema.declarations(callee)
    if types.startswith("(") and not any(name.parent["name"] == name for name in declared):
        # All that ty has is a `Callable` hint.
        return "unsure"
    files, defaults = {name.file for name in declared}, f"{callee.text}.__new__.__defaults__".encode()
    if len({file.library for file in files}) > 1 or any(defaults in file.data for file in files):
        return "false"
    if not re.search(r"(?:of|to) (?:\w+ )*`", found.message):
        # The message names no function, so the constructor is a generated one.
        return "false" if any(map(_fills_itself, await sema.lineages_of(callee))) else "sure"
    if holder and all(file.library or file.is_standard for file in files):
        # A library's subclasses take arguments that its bases do not.
        method = f"def {callee['attribute'].text}("
        for lineage in await sema.lineages_of(holder):
            is_plain = kinds_of(lineage.classes[0]["name"].text) <= PLAIN
            if not is_plain and any(method in subclass.text for subclass in sema.descendants(lineage)):
                return "unsure"
    return "sure"


def _fills_itself(lineage: Lineage) -> bool:
    return lineage.makes_attributes or any(
        "Settings" in one["name"].text if one.file.library else _FILLS_ITSELF.search(one.text)
        for one in lineage.classes
        if not one.file.is_standard
    )


async def wrong_argument_type(sema: Semantics, argument: PyNode, found: Diagnostic) -> Certainty:
    if found.message.startswith("Method `__getitem__`"):
        # A sequence refuses a text as its index. A mapping just lacks the key.
        holder = argument.around("subscript")["value"]
        is_refused = holder and _TEXT_AS_INDEX.search(found.message)
        return await operand(sema, holder, await sema.type_of(holder)) if is_refused else "false"
    call, value = _call_of(argument), argument.argument_value
    types = re.search(r"Expected `(.*)`, found `(.*)`$", found.message)
    if not (call and types) or argument.type in _SPLATS:
        return "false"
    expected, given = types.groups()
    # Most fall on their types alone, which spares the questions below.
    if await mismatch(sema, value, expected, given, is_enforced=True) == "false":
        return "false"
    callees = await sema.declarations(call["function"])
    is_standard = bool(callees) and all(callee.file.is_standard for callee in callees)
    if ".__new__`" in found.message and not is_standard:
        return "false"
    if any(map(_holds_anything, callees)):
        return "unsure" if kinds_of(expected) | kinds_of(given) <= SCALARS else "false"
    certainty = await mismatch(sema, value, expected, given, is_standard)
    if certainty != "false" and found.message.startswith("Argument is incorrect"):
        # A model's constructor converts what it is given.
        for callee in callees:
            if (owner := callee.around(CLASS)) and (await sema.lineage(owner)).makers:
                return "unsure" if "None" in kinds_of(given) else "false"
    return certainty


def _holds_anything(method: PyNode) -> bool:
    """A list or a queue takes any item, whatever ty has inferred from its first ones."""
    bases = method.around(CLASS)["superclasses"].text if method.file.is_standard else ""
    return bool(re.search(r"\b_[KV]?T(_co)?\b", bases))


async def no_overload(sema: Semantics, call: PyNode, found: Diagnostic) -> Certainty:
    """ty does not say which argument is at fault, so each of them has to be beyond doubt."""
    callee, arguments = call["function"], _arguments(call)
    if not callee or any(argument.type in _SPLATS for argument in arguments):
        return "false"
    keywords = [argument["name"].text for argument in arguments if argument.type == "keyword_argument"]
    signatures = await sema.signature_of(callee) if keywords else ""
    lists_all = signatures.count("def ") > 1 and "**" not in signatures
    if lists_all and any(not re.search(rf"\b{keyword}\b", signatures) for keyword in keywords):
        return "sure"
    callees = await sema.declarations(callee)
    if not callees or not all(name.file.is_standard and not _holds_anything(name) for name in callees):
        return "false"
    for value in (argument.argument_value for argument in arguments):
        types = await sema.type_of(value)
        kinds, items = kinds_of(types), re.fullmatch(r"(?:list|set)\[(.*)\]", types)
        if COROUTINE in kinds:
            return "sure"
        if len(kinds) == 2 and "None" in kinds and kinds <= PLAIN:
            return maybe_none(value, kinds)
        inner = kinds_of(items[1]) if items else kinds
        is_simple = len(kinds) == 1 and inner <= SCALARS | {"None"}
        if COROUTINE not in inner and (not is_simple or await sema.involves_a_field(value, types)):
            return "false"
    return "sure"


async def returned_coroutines(sema: Semantics, file: SourceFile, known: list[Diagnostic]) -> list[Diagnostic]:
    """Finds the coroutines that an `async def` returns. ty objects only where a return type says otherwise."""
    reported = [file.at(one.span) for one in known if one.code == _WRONG_RETURN and COROUTINE in one.message]
    found = []
    for statement in _async_returns(file):
        for call in () if any(map(statement.holds, reported)) else _calls_returned(statement):
            # The signature is the cheaper question.
            may_be_one = COROUTINE in await sema.signature_of(call["function"])
            if may_be_one and COROUTINE in kinds_of(types := await sema.type_of(call)):
                message = f"An `async def` returns `{types}`"
                found.append(Diagnostic(_WRONG_RETURN, message, Span(call.start, call.end)))
    return found


def _async_returns(file: SourceFile) -> Iterator[PyNode]:
    """Yields the `return` statements of async functions that are not declared to return something to await."""
    for keyword in re.finditer(rb"\breturn\b(?! await\b)", file.data):
        statement = file.at(Span(*keyword.span()))
        function = statement.scope
        is_async = function.type == FUNCTION and file.data.startswith(b"async", function.start)
        may_return_one = re.search("Awaitable|Coroutine", function["return_type"].text)
        if statement.type == "return_statement" and is_async and not may_return_one:
            yield statement


def _calls_returned(statement: PyNode) -> Iterator[PyNode]:
    pending = statement.children
    while pending:
        node = pending.pop()
        if node.type == "call":
            yield node
        elif node.type in ("boolean_operator", "parenthesized_expression"):
            pending += node.children
        elif node.type == "conditional_expression":
            pending += [node.child(0), node.child(-1)]
        elif node.type == "identifier" and len(list(node.uses())) == 2:
            # The name is only given a value and returned.
            given = (binder.bound_value for binder in node.binders() if binder.type == "assignment")
            pending += [value for value in given if value.end < node.start]
