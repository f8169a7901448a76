"""Python as tokens: as they are written, and without the quotes, commas and brackets that a formatter changes."""

import itertools
import re
from collections.abc import Iterator

from reflect_lsp.languages.python.syntax.grammar import Node
from reflect_lsp.languages.python.syntax.nodes import children_in, span_of, text_of, walk
from reflect_lsp.languages.syntax.nodes import is_prose
from reflect_lsp.text.spans import Span
from reflect_lsp.text.syntax import Tokens

_QUOTES = ("string_start", "string_end")
_TUPLES = ("tuple", "tuple_pattern", "expression_list", "pattern_list")
_GROUPS = ("_operator", "conditional_expression", "named_expression", "lambda", "await", "argument")
_CLOSERS = (")", "]", "}")
_BRACKETS_MAY_BE_SPARE = (
    "parenthesized_expression",
    "tuple",
    "tuple_pattern",
    "import_from_statement",
    "with_clause",
)


def _leaves(root: Node, span: Span) -> list[Node]:
    nodes = walk(root, span)
    return [n for n in nodes if (not n.child_count or n.type == "string_content") and not n.is_extra]


def tokens(root: Node, span: Span, prose: bool = True) -> Tokens:
    """Without comments and layout."""
    return tuple(
        text_of(node).replace("\r\n", "\n") for node in _leaves(root, span) if prose or not is_prose(node)
    )


def _is_bracket(node: Node, kinds: tuple[str, ...]) -> bool:
    return node.type in ("(", ")") and node.parent is not None and node.parent.type in kinds


def _is_trailing_comma(leaves: list[Node], index: int) -> bool:
    return leaves[index].type == "," and any(
        after.type in _CLOSERS for after in leaves[index + 1 : index + 2]
    )


def plain_tokens(root: Node, span: Span) -> Tokens:
    """The tree says how operands group, so brackets around them are left out, and each group is marked."""
    words: list[str] = []
    stack: list[Node | str] = [root]
    while stack:
        node = stack.pop()
        if isinstance(node, str):
            words.append(node)
        elif node.is_extra or node.start_byte >= span.end or node.end_byte <= span.start:
            continue
        elif node.type in ("string", "concatenated_string"):
            words.append(_plain_string(node))
        elif node.child_count:
            children = [c for c in children_in(node, span) if not _is_bracket(c, _BRACKETS_MAY_BE_SPARE)]
            parts: list[Node | str] = [c for c in children if c.type != "," or node.type == "subscript"]
            kind = "tuple" if node.type in _TUPLES else node.type
            is_group = (kind == "tuple" or kind.endswith(_GROUPS)) and span.contains(span_of(node))
            stack += reversed([f"<{kind}", *parts, ">"] if is_group else parts)
        elif node.type in ("integer", "float"):
            words.append(re.sub(r"^0(?=\.)|(?<=\.)0$|\+", "", text_of(node).lower()))
        else:
            words.append(text_of(node))
    return tuple(words)


def _plain_string(node: Node) -> str:
    """What it says, whatever its quotes and however it is split."""
    inner = (part for part in walk(node) if part.type in ("string_content", "interpolation"))
    text = "".join(text_of(part) for part in inner)
    prefixes = "".join(text_of(part).lower() for part in walk(node) if part.type == "string_start")
    return (
        "".join(letter for letter in "br" if letter in prefixes)
        + "'"
        + re.sub(r"\\?['\"]", "'", "".join(text.split()))
    )


def spellings(root: Node, span: Span) -> Iterator[Tokens]:
    """With one kind of quote throughout, and with or without the commas and brackets that formatters add."""
    leaves = _leaves(root, span)
    for quote, commas, brackets in itertools.product(("", "'", '"'), (True, False), (True, False)):
        yield tuple(
            re.sub("['\"]", quote, text_of(node))
            if quote and node.type in _QUOTES
            else text_of(node).replace("\r\n", "\n")
            for index, node in enumerate(leaves)
            if (commas or not _is_trailing_comma(leaves, index))
            and (brackets or not _is_bracket(node, ("parenthesized_expression", "import_from_statement")))
        )
