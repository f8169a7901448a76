"""Puts code into a normal form, which only a formatter's changes leave the same. In doubt, a difference counts."""

import re
from collections.abc import Sequence
from functools import partial

from tree_sitter import Node

from reflect_lsp.languages.syntax.nodes import Parts, children_in, flattened, is_comment, span_of
from reflect_lsp.text import Snapshot, Span, Tokens, cover

_SPACE_NOT_IN_TREE = {"html": re.compile(b""), "php": re.compile(rb"\?>"), "yaml": re.compile(rb"[|>]\d?\+")}
"""In these files, space between two nodes has a meaning: a page shows it, and a `|+` string keeps it."""
_LITERAL = re.compile(r"string|heredoc|nowdoc|scalar|regex|text|char|quoted|_value$")
_NO_LITERAL = frozenset({"concatenated_string", "literal_value", "jsx_text"})
_QUOTED = re.compile(rb"""([a-zA-Z]{0,2})(['"])([^'"\r\n]*)\2""")
_SAME_QUOTES = frozenset({"python", "notebook", "typescript", "css"})
"""In these languages both quotes mean the same, and brackets around an expression only group it."""
_SAME_QUOTES_IF_PLAIN = frozenset({"ruby", "php", "shell", "yaml", "toml"})
_EXPANDS = re.compile(rb"[\\$#`!]")
_SPARE_BRACKETS = frozenset({"parenthesized_expression", "import_from_statement", "with_clause"})
_CLAUSES = ("elif_clause", "else_clause", "except_clause", "finally_clause")
_COMMA_COUNTS = frozenset({"subscript", "token_tree", "tuple_expression", "tuple_type", "block_parameters"})


def normal_form(snapshot: Snapshot, root: Node, spans: Sequence[Span]) -> Tokens | None:
    """Returns the tokens, and where each node starts and ends. So indentation counts wherever it shapes the tree.

    Returns None where the tree does not tell.
    """
    blind = _SPACE_NOT_IN_TREE.get(snapshot.grammar.name)
    if not spans or (blind and blind.search(snapshot.data)) or root.has_error:
        return None
    whole, words = snapshot.stripped(cover(spans)), list[str]()
    for span in map(snapshot.stripped, spans):
        words += flattened(root, span, partial(_marked_parts, snapshot, span, whole))
    return tuple(words)


def _marked_parts(snapshot: Snapshot, span: Span, whole: Span, node: Node) -> Parts:
    own = span_of(node).clipped(span)
    if is_comment(node):
        return ["<comment", *snapshot.slice(own).split(), ">"]
    if not node.child_count or (_LITERAL.search(node.type) and node.type not in _NO_LITERAL):
        return [_literal(snapshot, node, own)]
    parts = _parts(snapshot, node, own)
    only_groups = node.type == "parenthesized_expression" and _has_spare_brackets(snapshot, node)
    if only_groups or span_of(node).contains(whole):
        return parts
    return [f"<{node.type}"] * (node.start_byte >= span.start) + parts + [">"] * (node.end_byte <= span.end)


def _parts(snapshot: Snapshot, node: Node, own: Span) -> list[Node | str]:
    """Returns its children without spare punctuation, and the text between them that a grammar gives no node."""
    children, parts, at = children_in(node, own), list[Node | str](), own.start
    spare = {"line_continuation", *("()" if _has_spare_brackets(snapshot, node) else ())}
    if snapshot.grammar.name == "typescript" and not node.type.startswith(("for", "empty")):
        spare.add(";")
    for index, child in enumerate(children):
        if (gap := snapshot.slice(Span(at, max(at, child.start_byte)))).strip():
            parts.append(gap)
        at = child.end_byte
        if snapshot.grammar.name in ("python", "notebook") and _is_out_of_line(snapshot, node, child):
            parts.append("<indent>")
        is_trailing = child.type == "," and index and children[index - 1].is_named and _is_last(child)
        if child.type not in spare and not (is_trailing and node.type not in _COMMA_COUNTS):
            parts.append(child)
    gap = snapshot.slice(Span(min(at, own.end), own.end))
    return [*parts, gap] if gap.strip() else parts


def _is_out_of_line(snapshot: Snapshot, parent: Node, child: Node) -> bool:
    """Python refuses an indentation that opens no block. Its grammar lets that through."""
    is_aligned = parent.type in ("module", "block", "decorated_definition") or child.type.endswith(_CLAUSES)
    if not is_aligned or is_comment(child):
        return False
    first = parent.start_byte - parent.start_point.column
    margin = b"" if parent.type == "module" else snapshot.data[first : parent.start_byte]
    own = snapshot.data[child.start_byte - child.start_point.column : child.start_byte]
    return not own.strip() and own != margin


def _is_last(comma: Node) -> bool:
    return comma.next_sibling is not None and comma.next_sibling.type in (")", "]", "}")


def _has_spare_brackets(snapshot: Snapshot, node: Node) -> bool:
    """Brackets end an optional chain, and make `"use strict"` an ordinary string."""
    if snapshot.grammar.name not in _SAME_QUOTES or node.type not in _SPARE_BRACKETS:
        return False
    text = snapshot.slice(span_of(node))
    return "?." not in text and "use " not in text


def _literal(snapshot: Snapshot, node: Node, own: Span) -> str:
    text, language = snapshot.data[own.start : own.end].replace(b"\r\n", b"\n"), snapshot.grammar.name
    quoted = _QUOTED.fullmatch(text) if node.is_named and not node.type.endswith("text") else None
    are_alike = language in _SAME_QUOTES or (language in _SAME_QUOTES_IF_PLAIN and not _EXPANDS.search(text))
    if quoted and are_alike:
        text = b'%b"%b"' % (quoted[1], quoted[3])
    return f"={text.decode(errors='replace')}"
