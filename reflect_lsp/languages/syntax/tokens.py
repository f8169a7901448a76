"""Code as words, without all that a formatter may change."""

import re

from tree_sitter import Node

from reflect_lsp.languages.syntax.nodes import node_at, span_of, text_of
from reflect_lsp.languages.syntax.parsed import Parsed
from reflect_lsp.text.spans import Span
from reflect_lsp.text.syntax import Tokens

_LAYOUT = frozenset({"(", ")", ",", ";", "\n", "\0", "'", '"', "`"})
_GROUPS = re.compile(
    r"(binary|ternary|unary|await|as|assignment|sequence)_expression|arguments|argument_list"
)
_PROSE = re.compile(r"\w*comment|escape_sequence|\w+_(fragment|content|text)|regex_pattern")
_STRING = re.compile(r"(\w+_)?string(_literal)?")
_NUMBER = re.compile(r"number|(int|float)_literal")


def is_prose(node: Node) -> bool:
    return bool(_PROSE.fullmatch(node.type))


def is_string(node: Node) -> bool:
    return node.is_named and bool(_STRING.fullmatch(node.type))


def is_name(node: Node) -> bool:
    return "identifier" in node.type and not node.child_count


def tokens(parsed: Parsed, span: Span, prose: bool = True) -> Tokens:
    """The tree says how operands group, so brackets are left out, and each group is marked."""
    words: list[str] = []
    stack: list[Node | str] = [node_at(parsed.root, span)]
    while stack:
        node = stack.pop()
        if isinstance(node, str):
            words.append(node)
        elif node.type == "comment" or node.start_byte >= span.end or node.end_byte <= span.start:
            continue
        elif is_string(node) and all(map(is_prose, node.named_children)):
            words.append(_plain_string(node, parsed) if prose else '"')
        elif node.child_count:
            is_group = _GROUPS.fullmatch(node.type) and span.contains(span_of(node))
            children = node.children
            # A union that is wrapped over lines gains a bar in front.
            children = children[1:] if children[0].type == "|" else children
            stack += reversed([f"<{node.type}", *children, "/>"] if is_group else children)
        elif is_prose(node):
            words += text_of(node).split() if prose else ()
        elif _NUMBER.fullmatch(node.type):
            words.append(re.sub(r"^0(?=\.)|\.0*$|(?<=\.\d)0+$|\+", "", text_of(node).lower()))
        elif node.type not in _LAYOUT:
            words.append(text_of(node))
    return tuple(words)


def _plain_string(node: Node, parsed: Parsed) -> str:
    """What it says, whatever its quotes. A key needs none."""
    text = re.sub(r"\\(['\"])", r"\1", text_of(node)[1:-1]).replace("\r\n", "\n")
    is_key = text.isidentifier() and span_of(node) in parsed.role("declared")
    return text if is_key else f'"{text}"'
