"""A value that may be of the wrong type, against one that surely is."""

import re

from reflect_lsp.languages.python.syntax.grammar import FUNCTION as DEFINITION
from reflect_lsp.languages.python.syntax.grammar import Node
from reflect_lsp.languages.python.syntax.nodes import text_of
from reflect_lsp.languages.python.tools.doubts import Credibility
from reflect_lsp.languages.python.tools.doubts.classes import Classes
from reflect_lsp.languages.python.tools.doubts.expressions import (
    around,
    binder_of,
    binders,
    conditions_over,
    field,
    is_tested,
    module_of,
    occurrences,
    parameter_of,
    scope_of,
    value_of,
)
from reflect_lsp.languages.python.tools.doubts.type_text import (
    CONTAINERS,
    FUNCTION,
    PLAIN,
    SCALARS,
    VAGUE,
    kinds_of,
)
from reflect_lsp.languages.python.tools.inspector import FileNode

_TEXT_AS_INDEX = re.compile(r'key of type `(str|Literal\["[^`]*)` on object of type `(list|tuple|str)\b')
_OPERATION = re.compile(r"Unsupported `([^`]*)` operation(.*)")
_GROWS_BY = {
    ("list", "+="): CONTAINERS | {"str", "bytes"},
    ("dict", "|="): {"dict"},
    **{("set", operator): {"set", "frozenset"} for operator in ("|=", "&=", "-=", "^=")},
}
_ORDER: list[Credibility] = ["false", "sometimes", "unsure", "sure"]


def weakest(verdicts: list[Credibility]) -> Credibility:
    return min(verdicts, key=_ORDER.index, default="sure")


async def operand(classes: Classes, value: FileNode, types: str, blames_none: bool) -> Credibility:
    """For a value that an operation is said to fail on."""
    kinds = kinds_of(types)
    if "None" in kinds and blames_none:
        verdict = maybe_none(value.node, kinds)
    elif VAGUE in kinds:
        verdict = "false"
    elif len(kinds - {"None"}) > 1:
        verdict = _one_of_several(value.node)
    else:
        verdict = "sure" if kinds <= PLAIN | {FUNCTION} or await classes.is_exact(value) else "false"
    return "false" if verdict == "false" or await classes.involves_a_field(value, types) else verdict


def about_items(message: str) -> Credibility | None:
    """For an operation that two containers support, and that ty refuses for the types of their items."""
    found = _OPERATION.match(message)
    kinds = [kinds_of(text) for text in re.findall(r"`([^`]*)`", found[2])] if found else []
    if not (found and kinds) or any(len(some) != 1 for some in kinds):
        return None
    (left,), (right,) = kinds[0], kinds[-1]
    if right in _GROWS_BY.get((left, found[1]), ()):
        return "false"
    return "sometimes" if found[1] in ("<", "<=", ">", ">=") and left == right in ("list", "tuple") else None


def maybe_none(value: Node, kinds: set[str]) -> Credibility:
    """ty forgets, from one function to the next, that state was set up or checked."""
    if value.type == "identifier" and around(value, "lambda") and binders(value):
        return "false"
    if value.type == "identifier" and not parameter_of(value):
        given = [value_of(binder) for binder in binders(value)]
        if not given or _is_shared(value):
            return "false"
        if len(given) == 1 and given[0] and given[0].type == "attribute":
            value = given[0]
    if value.type == "attribute" and (VAGUE in kinds or kinds == {"None"} or _is_managed(value)):
        return "false"
    if kinds == {"None"}:
        return "sure" if value.type != "subscript" else "false"
    is_guarded = any(text_of(value) in text_of(test) for test in conditions_over(value))
    return "false" if is_guarded or value.type == "subscript" else "sometimes"


def _is_shared(name: Node) -> bool:
    uses = occurrences(text_of(name), scope_of(name))
    return any(use.parent and use.parent.type in ("global_statement", "nonlocal_statement") for use in uses)


def _is_managed(attribute: Node) -> bool:
    """Some other function of the file checks it, or gives it its value after the constructor."""
    here = scope_of(attribute)
    for other in occurrences(text_of(attribute), module_of(attribute)):
        function = scope_of(other)
        is_later = function.type == DEFINITION and text_of(field(function, "name")) != "__init__"
        if (function != here and is_tested(other)) or (is_later and binder_of(other)):
            return True
    return False


def _one_of_several(value: Node) -> Credibility:
    """Code knows which member of a union it holds in more ways than ty can follow. A bare parameter has none."""
    if value.type != "identifier" or not field(parameter_of(value), "type") or binders(value):
        return "false"
    is_asked_about = any(map(is_tested, occurrences(text_of(value), scope_of(value))))
    return "false" if is_asked_about or next(conditions_over(value), None) else "sometimes"


async def wrong_key(classes: Classes, lookup: FileNode, message: str) -> Credibility:
    """A sequence refuses a text as its index. A mapping just lacks the key."""
    holder = field(lookup.node, "value")
    if holder is None or not _TEXT_AS_INDEX.search(message):
        return "false"
    value = lookup.at(holder)
    return await operand(classes, value, await classes.inspector.type_of(value), blames_none=False)


async def mismatch(
    classes: Classes, value: FileNode, expected: str, found: str, is_enforced: bool
) -> Credibility:
    """For a value that is not of the declared type. Python checks no hint, but its own functions do check."""
    verdict = await _mismatch(classes, value, expected, found, is_enforced)
    return (
        "false"
        if verdict == "false" or await classes.involves_a_field(value, f"{expected} {found}")
        else verdict
    )


async def _mismatch(
    classes: Classes, value: FileNode, expected: str, found: str, is_enforced: bool
) -> Credibility:
    wanted, given = kinds_of(expected), kinds_of(found)
    if len(given) > 1:
        return maybe_none(value.node, given) if "None" in given - wanted and VAGUE not in given else "false"
    (kind,) = given
    if kind == VAGUE or (VAGUE in wanted and kind not in SCALARS):
        return "false"
    if kind in wanted:
        return "unsure" if _differ_in_detail(expected, found) else "false"
    if kind == "None":
        return weakest([maybe_none(value.node, given), "sure" if is_enforced else "unsure"])
    if kind in CONTAINERS:
        # One container does for another, more often than not.
        if wanted <= SCALARS | {"None"}:
            return "sure"
        return "sure" if is_enforced and "[" not in expected else "false"
    if kind in SCALARS:
        if is_enforced or wanted <= PLAIN:
            return "sure"
        # Any other name may be an alias that takes it in.
        return "false"
    if kind == FUNCTION:
        return "sure" if wanted <= PLAIN | {"Coroutine", "Awaitable"} else "false"
    # A library's classes stand in for one another in more ways than its hints say.
    if "[" in expected + found or await classes.names_a_field(found) or not await classes.is_exact(value):
        return "false"
    return "unsure" if is_enforced or not any(place.library for place in await classes.of(value)) else "false"


def _differ_in_detail(expected: str, found: str) -> bool:
    """A literal that is none of those allowed, or a container of the wrong scalars."""
    if expected.startswith("Literal[") and found.startswith("Literal["):
        return True
    items = [re.fullmatch(r"\w+\[(\w+)\]", text) for text in (expected, found)]
    kinds = {kind for item in items if item for kind in kinds_of(item[1])}
    return len(kinds) == 2 and kinds <= SCALARS
