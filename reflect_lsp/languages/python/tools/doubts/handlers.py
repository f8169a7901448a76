"""Sends each diagnostic to the module that knows its kind."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.languages.python.syntax.grammar import Node, root_of
from reflect_lsp.languages.python.syntax.nodes import code_children, node_at, text_of
from reflect_lsp.languages.python.tools.doubts import Credibility, calls, injections, names, patterns, values
from reflect_lsp.languages.python.tools.doubts.attributes import (
    is_narrowed,
    missing_attribute,
    missing_member,
)
from reflect_lsp.languages.python.tools.doubts.classes import Classes
from reflect_lsp.languages.python.tools.doubts.expressions import (
    around,
    binder_of,
    conditions_over,
    field,
    is_expected_to_raise,
    is_in_annotation,
    names_in,
    scope_of,
)
from reflect_lsp.languages.python.tools.doubts.type_text import VAGUE, kinds_of
from reflect_lsp.languages.python.tools.inspector import FileNode
from reflect_lsp.text.snapshot import Snapshot

_BY_SYNTAX = {
    **patterns.BY_CODE,
    **injections.BY_CODE,
    "F821": names.undefined,
    "F822": names.undefined_export,
    "unresolved-reference": names.undefined,
    "possibly-unresolved-reference": names.possibly_undefined,
    "invalid-implicit-return": patterns.never_returns,
    # Python does not check the keys of a TypedDict.
    "missing-typed-dict-key": lambda _: "unsure",
}
_IN_TESTS = {
    "B018": patterns.no_effect_in_a_test,
    "F821": names.undefined_in_a_test,
    "unresolved-reference": names.undefined_in_a_test,
}
_ATTRIBUTES = ("missing-attribute", "missing-union-attribute")
_OPERATIONS = (
    "unsupported-operator",
    "not-subscriptable",
    "not-iterable",
    "not-callable",
    "invalid-await",
    "invalid-context-manager",
)
_ARGUMENTS = ("missing-argument", "too-many-positional-arguments", "unknown-argument")
_MISMATCHES = (
    "invalid-argument-type",
    "no-matching-overload",
    "invalid-explicit-return",
    "invalid-assignment",
)
_OF_ONE_VALUE = ("invalid-raise", "invalid-exception-caught", "index-out-of-bounds")
_ALWAYS_TRUE = ("redundant-condition", "truthiness-test-of-callable")
_ABOUT_TYPES = (
    *_ATTRIBUTES,
    *_OPERATIONS,
    *_ARGUMENTS,
    *_MISMATCHES,
    *_OF_ONE_VALUE,
    "invalid-typed-dict-key",
)
_IMPORTS = ("missing-module-member", "import-not-found")
_COROUTINE = re.compile(
    r"(?i)(?<!expected )(?<!assignable to )`(?:Coroutine|(?:[^`]* \| )?\(?CoroutineType)\["
)


def _kept(judged: Iterable[tuple[Diagnostic, Credibility]]) -> list[Diagnostic]:
    return [replace(found, standing=verdict) for found, verdict in judged if verdict != "false"]


def _by_syntax(root: Node, diagnostic: Diagnostic, is_test: bool) -> Credibility:
    judge = (is_test and _IN_TESTS.get(diagnostic.code)) or _BY_SYNTAX.get(diagnostic.code)
    return judge(node_at(root, diagnostic.span)) if judge else "sure"


def filter_by_syntax(snapshot: Snapshot, diagnostics: list[Diagnostic], is_test: bool) -> list[Diagnostic]:
    if not any(found.code in _BY_SYNTAX or found.code in _IN_TESTS for found in diagnostics):
        return diagnostics
    return _kept((found, _by_syntax(root_of(snapshot), found, is_test)) for found in diagnostics)


async def filter_by_types(
    classes: Classes, module: FileNode, diagnostics: list[Diagnostic], among: list[Diagnostic], is_test: bool
) -> list[Diagnostic]:
    """`among` is all that ty says of the module, silenced or not.

    Of the claims about types, no built-in rule takes any in a test, so no time is spent on them there.
    """
    judged: list[tuple[Diagnostic, Credibility]] = []
    retyped = [] if is_test else list(_retyped(module.node, among))
    for diagnostic in diagnostics:
        code = diagnostic.code
        if code in (*_IMPORTS, *_ALWAYS_TRUE) or (code in _ABOUT_TYPES and not is_test):
            place = module.at(node_at(module.node, diagnostic.span))
            if not any(_follows(place.node, name) for name in retyped):
                judged.append((diagnostic, await _by_types(classes, place, code, diagnostic.message)))
        else:
            judged.append((diagnostic, _by_syntax(module.node, diagnostic, is_test)))
    return _kept(judged)


def _retyped(root: Node, diagnostics: list[Diagnostic]) -> Iterator[Node]:
    """The names that are given a value against their hint. ty goes on believing the hint."""
    for diagnostic in diagnostics:
        if diagnostic.code == "invalid-assignment" and "Coroutine" not in diagnostic.message:
            target = field(around(node_at(root, diagnostic.span), "assignment"), "left")
            if target and target.type == "identifier":
                yield target


def _follows(use: Node, target: Node) -> bool:
    statement = target.parent or target
    is_later = use.start_byte >= statement.end_byte and scope_of(use) == scope_of(target)
    return is_later and text_of(target) in names_in(use)


async def _by_types(classes: Classes, place: FileNode, code: str, message: str) -> Credibility:
    node = place.node
    if _COROUTINE.search(message):
        return "sure"
    if code in _IMPORTS:
        return await _import(classes, place, code)
    if code in _ALWAYS_TRUE:
        return await _uncalled(classes, place, message)
    if code == "invalid-typed-dict-key":
        lookup = around(node, "subscript")
        return "sure" if lookup and not binder_of(lookup) and "did you mean" in message.lower() else "unsure"
    if code in _OF_ONE_VALUE:
        kinds = kinds_of(await classes.inspector.type_of(place.at(field(node, "value") or node)))
        return "sure" if len(kinds) == 1 and VAGUE not in kinds and "None" not in kinds else "false"
    if is_expected_to_raise(node, "AttributeError" if code in _ATTRIBUTES else "TypeError"):
        return "false"
    # To ty every `float` may be an `int`, even what `sqrt` returns.
    if message.endswith("on `int` in union `float`"):
        return "false"
    if code in _ATTRIBUTES and await is_narrowed(classes, place):
        return "false"
    if code == "missing-attribute":
        return await missing_attribute(classes, place, message)
    if code in _ARGUMENTS:
        call = node if code == "missing-argument" else calls.call_of(node)
        return await calls.wrong_arguments(classes, place.at(call), message) if call else "sure"
    if code == "no-matching-overload":
        return await calls.no_overload(classes, place)
    if code == "invalid-argument-type" and message.startswith("Method `__getitem__`"):
        return await values.wrong_key(classes, place.at(around(node, "subscript") or node), message)
    if code == "invalid-argument-type":
        return await calls.wrong_argument_type(classes, place, message)
    if code == "invalid-explicit-return":
        pair = re.search(r"expected `(.*)`, found `(.*)`$", message)
        return await values.mismatch(classes, place, pair[1], pair[2], False) if pair else "false"
    if code == "invalid-assignment" and not message.startswith("Cannot assign to a subscript"):
        return await _assignment(classes, place, message)
    if is_in_annotation(node):
        return "unsure"
    if code == "not-iterable" and (verdict := await _unpacking(classes, place, message)):
        return verdict
    if code == "unsupported-operator" and (verdict := values.about_items(message)):
        return verdict
    verdicts: list[Credibility] = []
    operands = _operands(node, code)
    stated = _stated_types(code, message)
    for index, value in enumerate(map(place.at, operands)):
        types = stated[index] if len(stated) == len(operands) else await classes.inspector.type_of(value)
        verdicts.append(await values.operand(classes, value, types, "None" in message))
        if verdicts[-1] == "false":
            break
    return values.weakest(verdicts)


async def _unpacking(classes: Classes, source: FileNode, message: str) -> Credibility | None:
    """Of a union that is unpacked, ty names one member as if it were the whole type. None when it is no union."""
    statement = source.node.parent
    target = field(statement, "left")
    if not (statement and target and target.type.endswith(("_pattern", "pattern_list"))):
        return None
    types = await classes.inspector.type_of(source)
    if statement.type == "assignment":
        return await values.operand(classes, source, types, "None" in message)
    return None if " | " not in types else "sometimes" if "None" in message else "false"


def _stated_types(code: str, message: str) -> list[str]:
    """The operands' whole types, where the message gives them. The others name only the member at fault."""
    if code == "unsupported-operator":
        return re.findall(r"(?: on| and) `([^`]*)`", message)
    if code == "missing-union-attribute":
        return re.findall(r"in union `([^`]*)`", message)
    return re.findall(r"^Object of type `([^`]*)`", message) if code == "not-iterable" else []


def _operands(node: Node, code: str) -> list[Node]:
    if code == "unsupported-operator":
        return code_children(node) if node.type.endswith(("_operator", "_assignment")) else [node]
    if code in ("not-iterable", "invalid-await", "invalid-context-manager"):
        return [node]
    return [field(node, "object") or field(node, "function") or field(node, "value") or node]


async def _uncalled(classes: Classes, place: FileNode, message: str) -> Credibility:
    """A variable that is hinted as a callable is often None all the same."""
    if not re.search("(?i)function|method|callable", message):
        return "sure"
    declared = await classes.inspector.declarations(place)
    return "sure" if declared and all(field(d.node.parent, "parameters") for d in declared) else "false"


async def _assignment(classes: Classes, place: FileNode, message: str) -> Credibility:
    """Python lets a name take any value. Only a hint beside it, or an attribute's, is a promise."""
    assignment = around(place.node, "assignment")
    target, value = field(assignment, "left"), field(assignment, "right")
    types = re.match(
        r"Object of type `(.*?)` is not assignable to (?:attribute `\w+` of type )?`(.*?)`", message
    )
    if types is None:
        return "sure" if re.search("read-only|frozen", message) else "false"
    if target is None or value is None or value.type == "none":
        return "false"
    is_hinted = field(assignment, "type") is not None or (types[1] == "None" and value.type == "call")
    if not is_hinted and (target.type != "attribute" or "None" in types[1]):
        return "false"
    verdict = await values.mismatch(classes, place.at(value), types[2], types[1], False)
    if verdict == "false" or await classes.has_a_maker(place.at(target)):
        return "false"
    return "false" if await classes.involves_a_field(place.at(target), "") else verdict


async def _import(classes: Classes, place: FileNode, code: str) -> Credibility:
    """An import under `try` or `if` is allowed to fail: it is for another version, or another system."""
    tests = [text_of(test) for test in conditions_over(place.node)]
    if around(place.node, "try_statement") or any(
        not re.search("TYPE_CHECKING|__name__", test) for test in tests
    ):
        return "false"
    source = field(around(place.node, "import_from_statement"), "module_name")
    if code == "import-not-found" or source is None:
        return "sure"
    modules = await classes.inspector.declarations(place.at(source))
    name = text_of(place.node).split()[0]
    return missing_member(classes, place, name, modules)
