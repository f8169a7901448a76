"""Answers questions about a tree of any language. No function recurses: a long sum is thousands of levels deep."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from tree_sitter import Language, Node, Parser, Tree

from reflect_lsp.text import Span, Tokens

Parts = Sequence[Node | str]

_LONE_CR = re.compile(rb"\r(?!\n)")
_PROSE = re.compile(r"\w*comment|escape_sequence|\w+_(fragment|content|text)|regex_pattern")
_STRING = re.compile(r"(?!concatenated)(\w+_)?string(_literal)?")


# A tree is some thirty times its text, so a batch keeps only the latest.
@lru_cache(maxsize=24)
def tree_of(language: Language, data: bytes) -> Tree:
    # A parser is not thread-safe, and costs little to make.
    return Parser(language).parse(without_lone_returns(data))


def without_lone_returns(data: bytes) -> bytes:
    """The grammars end a line only at a line feed."""
    return _LONE_CR.sub(b"\n", data) if b"\r" in data else data


def span_of(node: Node) -> Span:
    return Span(node.start_byte, node.end_byte)


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def walk(node: Node, within: Span | None = None) -> Iterator[Node]:
    """Yields a node and its descendants in source order, optionally only those that overlap a span."""
    stack = [node] if within is None or _overlaps(node, within) else []
    while stack:
        current = stack.pop()
        yield current
        stack.extend(reversed(current.children if within is None else children_in(current, within)))


def flattened(root: Node, span: Span, parts_of: Callable[[Node], Parts]) -> Tokens:
    """Replaces each node that overlaps a span by its parts, until only words are left."""
    words: list[str] = []
    stack: list[Node | str] = [root]
    while stack:
        part = stack.pop()
        if isinstance(part, str):
            words.append(part)
        elif _overlaps(part, span):
            stack += reversed(parts_of(part))
    return tuple(words)


def _overlaps(node: Node, span: Span) -> bool:
    """Unlike `Span.overlaps`, it does not count an empty one at the edge of the other."""
    return node.start_byte < span.end and span.start < node.end_byte


def children_in(node: Node, span: Span) -> list[Node]:
    """Returns those that overlap a span. A module may have thousands, so the others are not looked at."""
    child, indices = node.child, range(node.child_count)
    first = bisect_right(indices, span.start, key=lambda index: child(index).end_byte)
    last = bisect_left(indices, span.end, key=lambda index: child(index).start_byte)
    return [child(index) for index in indices[first:last]]


def is_comment(node: Node) -> bool:
    """Returns False for a part of a comment, such as the `doc_comment` in a `line_comment`."""
    return node.type.endswith("comment") and not (node.parent and node.parent.type.endswith("comment"))


def is_name(node: Node) -> bool:
    return "identifier" in node.type and not node.child_count


def is_prose(node: Node) -> bool:
    return bool(_PROSE.fullmatch(node.type))


def is_string(node: Node) -> bool:
    return node.is_named and bool(_STRING.fullmatch(node.type))


def ancestors(node: Node | None) -> Iterator[Node]:
    """Yields a node, then its parents."""
    while node is not None:
        yield node
        node = node.parent


def code_children(node: Node) -> list[Node]:
    return [child for child in node.named_children if not child.is_extra or child.is_error]


def node_at(root: Node, span: Span) -> Node:
    """Returns the smallest named node that covers a span."""
    return root.named_descendant_for_byte_range(span.start, span.end) or root


def parameters(function: Node) -> tuple[str, ...]:
    """Returns the names of a function's parameters in order, with Python's stars and its `/` and `*` markers."""
    listed = function.child_by_field_name("parameters") or function.child_by_field_name("parameter")
    if listed is None:
        return ()
    names: list[str] = []
    for item in code_children(listed) if listed.child_count else [listed]:
        own = item.children_by_field_name("name") or item.children_by_field_name("pattern")
        names += map(text_of, own) if own else [text_of(item).partition(":")[0]]
    return tuple("".join(name.split()) for name in names)
