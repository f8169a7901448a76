"""A coroutine that an `async def` returns. ty objects only where a return type says otherwise."""

import re
from collections.abc import Iterator

from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.languages.python.syntax.grammar import FUNCTION, Node
from reflect_lsp.languages.python.syntax.nodes import code_children, span_of, text_of
from reflect_lsp.languages.python.tools.doubts.expressions import (
    binders,
    field,
    occurrences,
    scope_of,
    value_of,
)
from reflect_lsp.languages.python.tools.doubts.type_text import is_coroutine
from reflect_lsp.languages.python.tools.inspector import FileNode, Inspector

_CODE = "invalid-explicit-return"


async def returned_coroutines(
    inspector: Inspector, module: FileNode, known: list[Diagnostic]
) -> list[Diagnostic]:
    """Those that are not `known` to ty, silenced or not."""
    found = []
    for statement in _returns(module):
        if any(
            d.code == _CODE and "CoroutineType[" in d.message and d.span.overlaps(span_of(statement))
            for d in known
        ):
            continue
        for call in map(module.at, _calls_returned(statement)):
            # The signature is the cheaper question.
            if "CoroutineType[" not in await inspector.signature_of(call.at(call.node.children[0])):
                continue
            if is_coroutine(types := await inspector.type_of(call)):
                message = f"An `async def` returns `{types}`"
                found.append(Diagnostic(_CODE, message, span_of(call.node)))
    return found


def _returns(module: FileNode) -> Iterator[Node]:
    """Those of async functions that are not declared to return something to await."""
    for found in re.finditer(rb"\breturn\b(?! await\b)", module.data):
        keyword = module.node.descendant_for_byte_range(*found.span())
        if keyword and keyword.type == "return" and keyword.parent:
            function = scope_of(keyword)
            is_async = function.type == FUNCTION and function.children[0].type == "async"
            if is_async and not re.search("Awaitable|Coroutine", text_of(field(function, "return_type"))):
                yield keyword.parent


def _calls_returned(statement: Node) -> Iterator[Node]:
    pending = code_children(statement)
    while pending:
        node = pending.pop()
        parts = code_children(node)
        if node.type == "call":
            yield node
        elif node.type in ("boolean_operator", "parenthesized_expression"):
            pending += parts
        elif node.type == "conditional_expression":
            pending += [parts[0], parts[-1]]
        elif node.type == "identifier" and len(list(occurrences(text_of(node), scope_of(node)))) == 2:
            # A name that is only given a value and returned.
            given = (value_of(binder) for binder in binders(node) if binder.type == "assignment")
            pending += [value for value in given if value and value.end_byte < node.start_byte]
