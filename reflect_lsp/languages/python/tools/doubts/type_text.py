"""Types as ty writes them."""

import re

SCALARS = frozenset({"number", "str", "bytes"})
CONTAINERS = frozenset({"list", "tuple", "set", "frozenset", "dict"})
PLAIN = SCALARS | CONTAINERS | {"None"}
VAGUE, FUNCTION = "<vague>", "<function>"

_NUMBER = re.compile(r"(int|float|complex|bool)\b|Literal\[(-?\d|True|False)")
_VAGUE = re.compile(r"(object|Any|Unknown|Divergent|Never|Top|TypeVar|type)\b|(?!Self@)\w+@|[~.(@]|<Protocol")


def _split(text: str, separator: str) -> list[str]:
    """At the top level only. Strings are emptied, since they can hold brackets."""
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


def kinds_of(text: str) -> set[str]:
    """One for each member of a union: a name in PLAIN, VAGUE, FUNCTION, or the name of a class."""
    return {_kind(member) for member in _split(text, " | ")}


def _kind(member: str) -> str:
    if member.startswith("(") and member.endswith(")"):
        member = member[1:-1]
    # What a test has ruled out changes no kind. What it has added, ty cannot put together.
    first, *others = [part for part in _split(member, " & ") if not part.startswith("~")] or ["object"]
    if others or _VAGUE.match(first):
        return VAGUE
    if _NUMBER.match(first):
        return "number"
    if first.startswith(('Literal["', "LiteralString", 'Literal[b"')):
        return "bytes" if first.startswith("Literal[b") else "str"
    if first.startswith(("def ", "async def ", "bound method ", "Overload[")):
        return FUNCTION
    return first if first.startswith("<") else re.split(r"[\[ ]", first)[0]


def is_coroutine(text: str) -> bool:
    """The result of an `async def`, alone or in a union. A list of them is none."""
    return "CoroutineType" in kinds_of(text)
