"""Weighs calls that do not fit a signature, where ty may have the wrong one, and finds calls that lack an `await`."""

import re
from collections.abc import Iterator

from reflect_lsp.languages import Certainty, Diagnostic
from reflect_lsp.languages.python.syntax.nodes import CLASS, FUNCTION
from reflect_lsp.languages.python.tools.handlers import values
from reflect_lsp.languages.python.tools.handlers.values import COROUTINE, PLAIN, SCALARS, kinds_of
from reflect_lsp.languages.python.tools.nodes import PyNode, SourceFile
from reflect_lsp.languages.python.tools.semantics import DeclaredName, Lineage, Semantics
from reflect_lsp.text import Span

_SPLATS = ("list_splat", "dictionary_splat")
# How a model says that its fields may go by other names, or be filled in some other way.
_FILLS_ITSELF = re.compile(r"""alias|table=True|mode=["'](before|wrap)|pre=True|\benv_|\.default\b""")
_TEXT_AS_INDEX = re.compile(r'key of type `(str|Literal\["[^`]*)` on object of type `(list|tuple|str)\b')
_WRONG_RETURN = "invalid-explicit-return"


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
    return "sure" if declared and all(one.node.parent["parameters"] for one in declared) else "false"


async def wrong_arguments(sema: Semantics, node: PyNode, found: Diagnostic) -> Certainty:
    call = node if found.code == "missing-argument" else _call_of(node)
    callee, holder = call["function"], call["function"]["object"]
    if not callee:
        return "sure"
    for part in filter(None, (holder, callee)):
        types = await sema.type_of(part)
        # ty objects when any one of the things that it may be does not fit.
        if len(kinds_of(types) - {"None"}) > 1 and not kinds_of(types) <= PLAIN:
            return "false"
    declared = await sema.declarations(callee)
    if types.startswith("(") and not any(name.node.parent["name"] == name.node for name in declared):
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
        return await values.operand(sema, holder, await sema.type_of(holder)) if is_refused else "false"
    call, value = _call_of(argument), argument.argument_value
    types = re.search(r"Expected `(.*)`, found `(.*)`$", found.message)
    if not (call and types) or argument.type in _SPLATS:
        return "false"
    expected, given = types.groups()
    # Most fall on their types alone, which spares the questions below.
    if await values.mismatch(sema, value, expected, given, is_enforced=True) == "false":
        return "false"
    callees = await sema.declarations(call["function"])
    is_standard = bool(callees) and all(callee.file.is_standard for callee in callees)
    if ".__new__`" in found.message and not is_standard:
        return "false"
    if any(map(_holds_anything, callees)):
        return "unsure" if kinds_of(expected) | kinds_of(given) <= SCALARS else "false"
    certainty = await values.mismatch(sema, value, expected, given, is_standard)
    if certainty != "false" and found.message.startswith("Argument is incorrect"):
        # A model's constructor converts what it is given.
        for callee in callees:
            if (owner := callee.node.around(CLASS)) and (await sema.lineage(owner)).makers:
                return "unsure" if "None" in kinds_of(given) else "false"
    return certainty


def _holds_anything(method: DeclaredName) -> bool:
    """A list or a queue takes any item, whatever ty has inferred from its first ones."""
    bases = method.node.around(CLASS)["superclasses"].text if method.file.is_standard else ""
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
            return values.maybe_none(value, kinds)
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
