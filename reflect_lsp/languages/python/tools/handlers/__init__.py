"""Weighs what ruff and ty say. Each diagnostic goes to the handler for its code, which says how far it holds."""

import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

from reflect_lsp.languages import Certainty, Diagnostic
from reflect_lsp.languages.python.tools.handlers import attributes, values
from reflect_lsp.languages.python.tools.handlers.patterns import BY_CODE, BY_CODE_IN_TESTS
from reflect_lsp.languages.python.tools.nodes import PyNode, SourceFile
from reflect_lsp.languages.python.tools.semantics import Semantics

TypeHandler = Callable[[Semantics, PyNode, Diagnostic], Awaitable[Certainty]]

_BY_TYPES_IN_TESTS: dict[str, TypeHandler] = {
    **dict.fromkeys(("missing-module-member", "import-not-found"), attributes.failed_import),
    **dict.fromkeys(("redundant-condition", "truthiness-test-of-callable"), values.uncalled),
}
_MAY_BE_CAUGHT: dict[str, TypeHandler] = {
    "missing-attribute": attributes.missing_attribute,
    **dict.fromkeys(("missing-argument", "unknown-argument"), values.wrong_arguments),
    "too-many-positional-arguments": values.wrong_arguments,
    "invalid-argument-type": values.wrong_argument_type,
    "no-matching-overload": values.no_overload,
    "invalid-explicit-return": values.wrong_return,
    "invalid-assignment": values.wrong_assignment,
    **dict.fromkeys(("unsupported-operator", "not-subscriptable", "not-callable"), values.wrong_operand),
    **dict.fromkeys(("missing-union-attribute", *values.OF_THE_WHOLE_NODE), values.wrong_operand),
}
"""These raise an AttributeError or a TypeError, which the code may expect."""
_BY_TYPES: dict[str, TypeHandler] = {
    **_BY_TYPES_IN_TESTS,
    **_MAY_BE_CAUGHT,
    **dict.fromkeys(("invalid-raise", "invalid-exception-caught", "index-out-of-bounds"), values.wrong_value),
    "invalid-typed-dict-key": values.unknown_key,
}
_COROUTINE = re.compile(r"(?i)(?<!expected )(?<!assignable to )`(Coroutine|([^`]* \| )?\(?CoroutineType)\[")


def weigh_by_syntax(file: SourceFile, diagnostic: Diagnostic, is_test: bool) -> Diagnostic:
    handler = (BY_CODE_IN_TESTS if is_test else BY_CODE).get(diagnostic.code)
    return replace(diagnostic, certainty=handler(file.at(diagnostic.span))) if handler else diagnostic


async def weigh_by_types(
    sema: Semantics, file: SourceFile, diagnostics: list[Diagnostic], among: list[Diagnostic], is_test: bool
) -> list[Diagnostic]:
    """Gives each diagnostic its certainty. `among` is all that ty says of the file, silenced or not.

    Of the claims about types, no built-in rule takes any in a test, so no time is spent on them there.
    """
    handlers, retyped = (_BY_TYPES_IN_TESTS, []) if is_test else (_BY_TYPES, list(_retyped(file, among)))
    weighed = []
    for found in diagnostics:
        if found.code not in handlers:
            weighed.append(weigh_by_syntax(file, found, is_test))
        elif not any(_follows(file.at(found.span), name) for name in retyped):
            weighed.append(replace(found, certainty=await _by_types(sema, file.at(found.span), found)))
    return weighed


async def _by_types(sema: Semantics, node: PyNode, found: Diagnostic) -> Certainty:
    if _COROUTINE.search(found.message):
        return "sure"
    error = "AttributeError" if found.code.endswith("-attribute") else "TypeError"
    if found.code in _MAY_BE_CAUGHT and node.is_expected_to_raise(error):
        return "false"
    # To ty every `float` may be an `int`, even what `sqrt` returns.
    if found.message.endswith("on `int` in union `float`"):
        return "false"
    certainty = await _BY_TYPES[found.code](sema, node, found)
    is_shown_attribute = certainty != "false" and error == "AttributeError"
    return "false" if is_shown_attribute and await attributes.is_narrowed(sema, node) else certainty


def _retyped(file: SourceFile, diagnostics: list[Diagnostic]) -> Iterator[PyNode]:
    """Yields the names that are given a value against their hint. ty goes on believing the hint."""
    for found in diagnostics:
        is_retyping = found.code == "invalid-assignment" and "Coroutine" not in found.message
        if is_retyping and (target := file.at(found.span).around("assignment")["left"]).type == "identifier":
            yield target


def _follows(use: PyNode, target: PyNode) -> bool:
    return use.start >= target.parent.end and use.scope == target.scope and target.text in use.names()
