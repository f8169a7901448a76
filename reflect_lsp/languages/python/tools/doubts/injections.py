"""A risky call is a fault when somebody else can choose what goes into it."""

import re
from collections.abc import Callable, Iterator

from reflect_lsp.languages.python.syntax.grammar import Node
from reflect_lsp.languages.python.syntax.nodes import code_children, text_of, walk
from reflect_lsp.languages.python.tools.doubts import Credibility
from reflect_lsp.languages.python.tools.doubts.expressions import (
    around,
    comes_from_a_user,
    comes_from_outside,
    field,
    parameter_of,
    sources_of,
)

_HOLE = "\0"
# Before a bracket or a dot, it names a function or a table.
_WHERE_A_VALUE_GOES = re.compile(
    rf"""(?ix)
    ( [=<>]\s*["']? | \b(like|limit|offset|between)\s+["']?%* | \b(in|values)\s*\([^()]* | '%* )
    {_HOLE} (?![(.])"""
)
_PLACEHOLDER = re.compile(r"%[srd]|%\(\w+\)s|\{\w*\}")


def _first_argument(node: Node) -> Node | None:
    arguments = field(around(node, "call"), "arguments")
    return next(iter(code_children(arguments)), None) if arguments else None


def _takes_outside_data(node: Node) -> Credibility:
    """A file that the program opens is most often its own, unless a user names it."""
    data = _first_argument(node)
    if data is None or not any(map(_is_raw, _pieces(data))):
        return "unsure"
    callees = (text_of(field(part, "function")) for part in sources_of(data))
    is_a_file = any(callee.endswith(("open", "read_bytes", "read_text")) for callee in callees)
    return "sure" if comes_from_a_user(data) or not is_a_file else "unsure"


def _runs_outside_text(node: Node) -> Credibility:
    """A function that takes a whole command or program is there to run it. One that builds it has a hole."""
    text = _first_argument(node)
    is_built = text is not None and any(part.type == "string" for part in sources_of(text))
    return _takes_outside_data(node) if text and (is_built or comes_from_a_user(text)) else "unsure"


def _pieces(text: Node) -> Iterator[Node]:
    """The expressions that a string is put together from. Any other expression is its own only piece."""
    pending = [text]
    while pending:
        node = pending.pop()
        callee = field(node, "function")
        if node.type == "interpolation":
            yield node.named_children[0]
        elif node.type in (
            "string",
            "concatenated_string",
            "binary_operator",
            "parenthesized_expression",
            "tuple",
        ):
            pending += code_children(node)
        elif callee and text_of(field(callee, "attribute")) == "format":
            pending += [callee.named_children[0], *code_children(node.named_children[-1])]
        elif not node.type.startswith(("string_", "escape_")):
            yield field(node, "value") or node if node.type == "keyword_argument" else node


def _is_raw(piece: Node) -> bool:
    """From outside, and neither quoted, nor made a number, nor a row of placeholders."""
    for part in sources_of(piece):
        callee = text_of(field(part, "function"))
        if re.search(r"(?i)quote|escape|^(int|float|len)$", callee):
            return False
        if part.type == "string_content" and re.fullmatch(r"[\s,(]*(\?|%s)[\s,)]*", text_of(part)):
            return False
    parameter = parameter_of(piece) if piece.type == "identifier" else None
    return text_of(field(parameter, "type")) not in ("int", "float", "bool") and comes_from_outside(piece)


def _sql(node: Node) -> Credibility:
    """A table's or a column's name cannot be passed as a parameter, so code has to write it in."""
    if node.type == "attribute" or (node.parent and field(node.parent, "function") == node):
        node = node.parent or node
    if not any(map(_is_raw, _pieces(node))):
        return "false"
    outline = ""
    for part in walk(node):
        if part.type == "string_content":
            outline += _PLACEHOLDER.sub(_HOLE, text_of(part))
        elif part.type == "interpolation" and _is_raw(part.named_children[0]):
            outline += _HOLE
        elif part.type == "interpolation":
            outline += "name"
        elif part.type == "+" and part.next_sibling and part.next_sibling.type != "string":
            outline += _HOLE
    return "sure" if _WHERE_A_VALUE_GOES.search(outline) else "unsure"


BY_CODE: dict[str, Callable[[Node], Credibility]] = {
    "S608": _sql,
    **dict.fromkeys(("S307", "S301", "S506", "S611"), _takes_outside_data),
    **dict.fromkeys(("S102", "S602", "S605"), _runs_outside_text),
    # An archive may be the program's own, a template may not be HTML, and a debug server may be for development.
    **dict.fromkeys(("S202", "S701", "S201", "S610"), lambda _: "unsure"),
}
