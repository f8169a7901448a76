"""One small edit, and how it is described."""

from dataclasses import dataclass

from reflect_lsp.languages.python.syntax.grammar import Node
from reflect_lsp.languages.python.syntax.nodes import span_of, text_of
from reflect_lsp.text.diffing import trimmed
from reflect_lsp.text.spans import Edit, Span

_QUOTE_WIDTH = 32


@dataclass(frozen=True)
class SmallEdit:
    edits: tuple[Edit, ...]
    title: str
    cost: float
    """How rare the slip is, and how easily the edit passes by luck: 1 for `<` to `<=`, 3 for a guess."""
    focus: Span
    """The code that it calls wrong."""


def quoted(code: str) -> str:
    code = " ".join(code.split())
    return f"`{code}`" if len(code) <= _QUOTE_WIDTH else f"`{code[: _QUOTE_WIDTH - 3]}...`"


def rewrite(node: Node, text: str, cost: float, within: Node | None = None) -> SmallEdit:
    """Replaces a node. A single token is described by the expression that it stands `within`."""
    shown = within or node
    source = shown.text or b""
    after = (
        source[: node.start_byte - shown.start_byte]
        + text.encode()
        + source[node.end_byte - shown.start_byte :]
    )
    old, new = quoted(text_of(shown)), quoted(after.decode())
    if "..." in old + new:
        old, new = quoted(text_of(node)), quoted(text)
    if old == new or "..." in old:
        # Both are cut short, so only the part that differs says anything.
        change = trimmed(node.text or b"", Edit(Span(0, node.end_byte - node.start_byte), text))
        gone = (node.text or b"")[change.span.start : change.span.end].decode()
        title = f"Change {quoted(gone)} to {quoted(change.text)}"
        if not gone or not change.text:
            title = f"Remove {quoted(gone)}" if gone else f"Add {quoted(change.text)}"
        return SmallEdit((Edit(span_of(node), text),), title, cost, span_of(shown))
    return SmallEdit((Edit(span_of(node), text),), f"Change {old} to {new}", cost, span_of(shown))


def exchange(first: Node, second: Node, cost: float, within: Node) -> SmallEdit:
    edits = (Edit(span_of(first), text_of(second)), Edit(span_of(second), text_of(first)))
    return SmallEdit(
        edits, f"Swap {quoted(text_of(first))} and {quoted(text_of(second))}", cost, span_of(within)
    )


def remove(node: Node, span: Span, cost: float) -> SmallEdit:
    """Removes a node, with the comma or the blanks that `span` adds."""
    return SmallEdit((Edit(span, ""),), f"Remove {quoted(text_of(node))}", cost, span_of(node))
