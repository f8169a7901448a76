"""Python as tokens: as they are written, and without the quotes, commas and brackets that a formatter changes."""

import itertools
import re
from collections.abc import Iterator

from reflect_lsp.languages.python.syntax.grammar import Node
from reflect_lsp.languages.syntax.nodes import Parts, children_in, flattened, is_prose, span_of, text_of, walk
from reflect_lsp.text.spans import Span
from reflect_lsp.text.syntax import Tokens

_QUOTES = ("string_start", "string_end")
_TUPLES = ("tuple", "tuple_pattern", "expression_list", "pattern_list")
_GROUPS = ("_operator", "conditional_expression", "named_expression", "lambda", "await", "argument")
_ONLY_BRACKETED = ("parenthesized_expression", "import_from_statement")
_BRACKETS_MAY_BE_SPARE = (*_ONLY_BRACKETED, "tuple", "tuple_pattern", "with_clause")


def _leaves(root: Node, span: Span) -> list[Node]:
    nodes = walk(root, span)
    return [n for n in nodes if (not n.child_count or n.type == "string_content") and not n.is_extra]


def _written(node: Node) -> str:
    return text_of(node).replace("\r\n", "\n")


def tokens(root: Node, span: Span, prose: bool = True) -> Tokens:
    return tuple(_written(node) for node in _leaves(root, span) if prose or not is_prose(node))


def plain_tokens(root: Node, span: Span) -> Tokens:
    """The tree says how operands group, so brackets around them are left out, and each group is marked."""

    def parts_of(node: Node) -> Parts:
        kind = "tuple" if node.type in _TUPLES else node.type
        if node.is_extra:
            return []
        if kind in ("string", "concatenated_string"):
            return [_plain_string(node)]
        if kind in ("integer", "float"):
            return [re.sub(r"^0(?=\.)|(?<=\.)0$|\+", "", text_of(node).lower())]
        if not node.child_count:
            return [text_of(node)]
        spare = ("(", ")", ",") if node.type in _BRACKETS_MAY_BE_SPARE else (",",)
        parts = [child for child in children_in(node, span) if child.type not in spare or kind == "subscript"]
        is_group = (kind == "tuple" or kind.endswith(_GROUPS)) and span.contains(span_of(node))
        return [f"<{kind}", *parts, ">"] if is_group else parts

    return flattened(root, span, parts_of)


def _plain_string(node: Node) -> str:
    """Returns what a string says, whatever its quotes and however it is split."""
    text = "".join(text_of(part) for part in walk(node) if part.type in ("string_content", "interpolation"))
    prefixes = "".join(text_of(part).lower() for part in walk(node) if part.type == "string_start")
    prefix = "".join(letter for letter in "br" if letter in prefixes)
    return prefix + "'" + re.sub(r"\\?['\"]", "'", "".join(text.split()))


def spellings(root: Node, span: Span) -> Iterator[Tokens]:
    """Yields the tokens with each kind of quote, with and without the commas and brackets that formatters add."""
    leaves = _leaves(root, span)
    commas = {a for a, b in itertools.pairwise(leaves) if a.type == "," and b.type in (")", "]", "}")}
    brackets = {n for n in leaves if n.type in ("(", ")") and n.parent and n.parent.type in _ONLY_BRACKETED}
    for quote, spare in itertools.product(("", "'", '"'), (set(), brackets, commas, commas | brackets)):
        yield tuple(
            re.sub("['\"]", quote, text_of(node)) if quote and node.type in _QUOTES else _written(node)
            for node in leaves
            if node not in spare
        )
