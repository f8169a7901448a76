"""Weighs names that seem to be undefined, and may be made at run time or on just the path that needs them."""

import builtins
import re
import sys
from collections.abc import Callable, Iterable
from difflib import SequenceMatcher
from functools import lru_cache

from reflect_lsp.languages.diagnostic import Certainty
from reflect_lsp.languages.python.syntax.grammar import FUNCTION
from reflect_lsp.languages.python.tools.nodes import PyNode, SourceFile
from reflect_lsp.text.spans import Span

_LOOPS = ("for_statement", "while_statement")
_NAMESPACE = re.compile(rb"\b(?:globals|vars|locals)\(\)|\bexec\(|\bsys\.modules\[__name__\]|\bglobal_enum\b")


def resembles(name: str, others: Iterable[str]) -> bool:
    """Returns True for one slip of the fingers: a letter lost, added, changed, or swapped with its neighbour."""
    for other in others:
        if other != name and len(name) > 2 and abs(len(other) - len(name)) < 2:
            shared = sum(block.size for block in SequenceMatcher(None, name, other).get_matching_blocks())
            if shared >= max(len(name), len(other)) - 1:
                return True
    return False


# Each tool asks, for each name in the file that it cannot find.
@lru_cache(maxsize=1)
def makes_names(file: SourceFile) -> bool:
    """Returns True for a module that writes to its own namespace, or hands it to code that may."""
    for found in _NAMESPACE.finditer(file.data):
        node = file.at(Span(*found.span())).around("call", "subscript", "decorator", "string", "comment")
        is_local = node.around(FUNCTION) and found[0].startswith((b"vars", b"locals", b"exec"))
        if node.type not in ("string", "comment") and not is_local and _writes_namespace(node.parent):
            return True
    return False


def _writes_namespace(user: PyNode) -> bool:
    if user.type == "subscript":
        return bool(user.binder)
    if user.type == "attribute":
        return user["attribute"].text in ("update", "setdefault", "__dict__")
    if user.type == "argument_list":
        callee = user.parent["function"].text
        return callee in ("exec", "setattr") or not hasattr(builtins, callee)
    return user.type in ("assignment", "expression_statement", "decorated_definition")


def _undefined(name: PyNode) -> Certainty:
    if name.is_expected_to_raise("NameError"):
        return "false"
    if makes_names(name.file) and not (name.around(FUNCTION) and name.binders()):
        return "sure" if _cannot_be_made(name) else "false"
    if name.around("type") and (name.type != "identifier" or b"import annotations" in name.file.data):
        # Python never evaluates the annotation, and a framework may look it up elsewhere.
        return "unsure"
    is_probed = any(f'"{name.text}"' in test.text.replace("'", '"') for test in name.conditions())
    return "false" if is_probed else "sure"


def undefined_in_a_test(name: PyNode) -> Certainty:
    """Tests of code that reads annotations write unresolvable ones on purpose."""
    certainty = _undefined(name)
    return "unsure" if certainty == "sure" and name.around("type") else certainty


def _cannot_be_made(name: PyNode) -> bool:
    """Returns True for a slip of a name that the code binds, and for a module of Python's that is not imported."""
    text, words, bound = name.text, set[str](), set[str]()
    for node in name.file.root.walk():
        if node.type == "string_content":
            words.update(re.findall(r"\w+", node.text.lower()))
        elif node.type == "keyword_argument":
            words.add(node["name"].text.lower())
        elif node.type == "identifier" and (node.binder or node.parameter or node.parent["name"] == node):
            bound.add(node.text)
    if text.lower() in words or (not resembles(text, bound) and words.intersection(text.lower().split("_"))):
        return False
    is_module = text in sys.stdlib_module_names and name.parent["object"] == name
    return is_module or resembles(text, bound) or resembles(text.lower(), words)


def _possibly_undefined(name: PyNode) -> Certainty:
    """ty takes every loop to be empty at times, and cannot tell that two conditions go together."""
    binders = name.binders()
    if not binders or name.is_expected_to_raise("NameError", "UnboundLocalError"):
        return "false"
    last = max((binder.start for binder in binders if binder.start < name.start), default=0)
    earlier = (use for use in name.uses() if last < use.start < name.start and not use.binder)
    # An earlier use that every path passes would have raised first.
    if any(use.around("block", "module").holds(name) for use in earlier):
        return "false"
    asked = {word for test in name.conditions() for word in test.names()} - {"self"}
    for binder in binders:
        loop = binder.around(*_LOOPS, FUNCTION)
        if loop.type in _LOOPS and not loop.holds(name):
            return "false"
        own_tests = (test.names() for test in binder.conditions() if not test.parent.holds(name))
        set_beside = {node.text for node in (binder.around("block") or binder).walk() if node.binder}
        if asked & set_beside.union(*own_tests):
            return "false"
    return "sure"


BY_CODE: dict[str, Callable[[PyNode], Certainty]] = {
    **dict.fromkeys(("F821", "unresolved-reference"), _undefined),
    "F822": lambda export: "false" if makes_names(export.file) else "sure",
    "possibly-unresolved-reference": _possibly_undefined,
}
