"""Calls that do not fit a signature, where ty may have the wrong signature."""

import re

from reflect_lsp.languages.python.syntax.grammar import CLASS, Node
from reflect_lsp.languages.python.syntax.nodes import ancestors, code_children, text_of
from reflect_lsp.languages.python.tools.doubts import Credibility
from reflect_lsp.languages.python.tools.doubts.classes import Classes, name_of
from reflect_lsp.languages.python.tools.doubts.expressions import around, field
from reflect_lsp.languages.python.tools.doubts.type_text import PLAIN, SCALARS, is_coroutine, kinds_of
from reflect_lsp.languages.python.tools.doubts.values import maybe_none, mismatch
from reflect_lsp.languages.python.tools.inspector import FileNode

_SPLATS = ("list_splat", "dictionary_splat")
# How a model says that its fields may go by other names, or be filled in some other way.
_FILLS_ITSELF = re.compile(r"""alias|table=True|mode=["'](before|wrap)|pre=True|\benv_|\.default\b""")


def call_of(argument: Node) -> Node | None:
    return next((n.parent for n in ancestors(argument) if field(n.parent, "arguments") == n), None)


def _arguments(call: Node) -> list[Node]:
    listed = field(call, "arguments")
    return code_children(listed) if listed and listed.type == "argument_list" else []


async def _callees(classes: Classes, call: FileNode) -> list[FileNode]:
    callee = field(call.node, "function")
    return await classes.inspector.declarations(call.at(callee)) if callee else []


async def wrong_arguments(classes: Classes, call: FileNode, message: str) -> Credibility:
    callee = field(call.node, "function")
    if callee is None:
        return "sure"
    if message.startswith("No argument") and any(part.type in _SPLATS for part in _arguments(call.node)):
        return "false"
    holder = field(callee, "object")
    for part in filter(None, (holder, callee)):
        types = await classes.inspector.type_of(call.at(part))
        # ty objects when any one of the things that it may be does not fit.
        if len(kinds_of(types) - {"None"}) > 1 and not kinds_of(types) <= PLAIN:
            return "false"
    declared = await _callees(classes, call)
    if types.startswith("(") and not any(
        field(place.node.parent, "name") == place.node for place in declared
    ):
        # All that ty has is a `Callable` hint.
        return "unsure"
    if len({place.uri for place in declared}) > 1 and len({place.library for place in declared}) > 1:
        return "false"
    if f"{text_of(callee)}.__new__.__defaults__".encode() in b"".join(place.data for place in declared):
        return "false"
    if not re.search(r"(?:of|to) (?:\w+ )*`", message):
        return await _generated_constructor(classes, call.at(callee))
    if holder and all(place.library or place.is_standard for place in declared):
        # A library's subclasses take arguments that its bases do not.
        own = f"def {text_of(field(callee, 'attribute'))}("
        for definition in await classes.of(call.at(holder)):
            others = classes.descendants(await classes.lineage(definition))
            if not kinds_of(name_of(definition)) <= PLAIN and any(
                own in text_of(other.node) for other in others
            ):
                return "unsure"
    return "sure"


async def _generated_constructor(classes: Classes, callee: FileNode) -> Credibility:
    for definition in await classes.of(callee):
        lineage = await classes.lineage(definition)
        if lineage.makers and not lineage.declares_its_fields:
            return "false"
        own = [place for place in lineage.classes if not place.library and not place.is_standard]
        if any(_FILLS_ITSELF.search(text_of(place.node)) for place in own):
            return "false"
        if any(
            "Settings" in text_of(field(place.node, "name")) for place in lineage.classes if place.library
        ):
            return "false"
    return "sure"


async def wrong_argument_type(classes: Classes, argument: FileNode, message: str) -> Credibility:
    call = call_of(argument.node)
    types = re.search(r"Expected `(.*)`, found `(.*)`$", message)
    if call is None or types is None or argument.node.type in _SPLATS:
        return "false"
    value = (
        argument.at(field(argument.node, "value") or argument.node) if _is_named(argument.node) else argument
    )
    # Most fall on their types alone, which spares the questions below.
    if await mismatch(classes, value, types[1], types[2], is_enforced=True) == "false":
        return "false"
    callees = await _callees(classes, argument.at(call))
    is_standard = bool(callees) and all(place.is_standard for place in callees)
    if ".__new__`" in message and not is_standard:
        return "false"
    if any(map(_holds_anything, callees)):
        return "unsure" if kinds_of(types[1]) | kinds_of(types[2]) <= SCALARS else "false"
    verdict = await mismatch(classes, value, types[1], types[2], is_standard)
    if verdict != "false" and message.startswith("Argument is incorrect"):
        # A model's constructor converts what it is given.
        for place in callees:
            if (owner := around(place.node, CLASS)) and (await classes.lineage(place.at(owner))).makers:
                return "unsure" if "None" in kinds_of(types[2]) else "false"
    return verdict


def _holds_anything(method: FileNode) -> bool:
    """A list or a queue takes any item, whatever ty has inferred from its first ones."""
    bases = text_of(field(around(method.node, CLASS), "superclasses"))
    return method.is_standard and bool(re.search(r"\b_[KV]?T(_co)?\b", bases))


def _is_named(argument: Node) -> bool:
    return argument.type == "keyword_argument"


async def no_overload(classes: Classes, call: FileNode) -> Credibility:
    """ty does not say which argument is at fault, so each of them has to be beyond doubt."""
    callee, arguments = field(call.node, "function"), _arguments(call.node)
    if callee is None or any(argument.type in _SPLATS for argument in arguments):
        return "false"
    keywords = [text_of(field(argument, "name")) for argument in arguments if _is_named(argument)]
    signatures = await classes.inspector.signature_of(call.at(callee)) if keywords else ""
    lists_all = signatures.count("def ") > 1 and "**" not in signatures
    if lists_all and any(not re.search(rf"\b{keyword}\b", signatures) for keyword in keywords):
        return "sure"
    callees = await _callees(classes, call)
    if not callees or not all(place.is_standard and not _holds_anything(place) for place in callees):
        return "false"
    for argument in arguments:
        value = field(argument, "value") or argument if _is_named(argument) else argument
        types = await classes.inspector.type_of(call.at(value))
        kinds = kinds_of(types)
        if is_coroutine(types):
            return "sure"
        if len(kinds) == 2 and "None" in kinds and kinds <= PLAIN:
            return maybe_none(value, kinds)
        items = re.fullmatch(r"(?:list|set)\[(.*)\]", types)
        if items and is_coroutine(items[1]):
            continue
        if len(kinds) > 1 or not (kinds_of(items[1]) if items else kinds) <= SCALARS | {"None"}:
            return "false"
        if await classes.involves_a_field(call.at(value), types):
            return "false"
    return "sure"
