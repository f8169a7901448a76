"""Names that seem to be undefined, and may be made at run time or on just the path that needs them."""

import builtins
import re
import sys
from functools import lru_cache

from reflect_lsp.languages.python.syntax.grammar import FUNCTION, Node
from reflect_lsp.languages.python.syntax.nodes import ancestors, text_of, walk
from reflect_lsp.languages.python.tools.doubts import Credibility
from reflect_lsp.languages.python.tools.doubts.expressions import (
    LOOPS,
    around,
    binder_of,
    binders,
    conditions_over,
    field,
    holds,
    is_expected_to_raise,
    is_in_annotation,
    module_of,
    names_in,
    occurrences,
    parameter_of,
    resembles,
    scope_of,
)

_NAMESPACE = re.compile(rb"\b(?:globals|vars|locals)\(\)|\bexec\(|\bsys\.modules\[__name__\]|\bglobal_enum\b")


# Each tool asks, for each name in the file that it cannot find.
@lru_cache(maxsize=1)
def makes_names(module: Node) -> bool:
    """True for a module that writes to its own namespace, or hands it to code that may."""
    for found in _NAMESPACE.finditer(module.text or b""):
        at = module.start_byte + found.start()
        node = around(
            module.descendant_for_byte_range(at, at + 1),
            "call",
            "subscript",
            "decorator",
            "string",
            "comment",
        )
        if node is None or node.parent is None or node.type in ("string", "comment"):
            continue
        if around(node, FUNCTION) and found[0].startswith((b"vars", b"locals", b"exec")):
            continue
        user = node.parent
        if user.type == "subscript":
            is_written = binder_of(user) is not None
        elif user.type == "attribute":
            is_written = text_of(field(user, "attribute")) in ("update", "setdefault", "__dict__")
        elif user.type == "argument_list":
            callee = text_of(field(user.parent, "function"))
            is_written = callee in ("exec", "setattr") or not hasattr(builtins, callee)
        else:
            is_written = user.type in ("assignment", "expression_statement", "decorated_definition")
        if is_written:
            return True
    return False


def undefined(name: Node) -> Credibility:
    if is_expected_to_raise(name, "NameError"):
        return "false"
    module, text = module_of(name), text_of(name)
    is_local = around(name, FUNCTION) is not None and bool(binders(name))
    if not is_local and makes_names(module):
        return _in_a_module_that_makes_names(name, module)
    if is_in_annotation(name) and (
        name.type != "identifier" or b"import annotations" in (module.text or b"")
    ):
        # Python never evaluates it, and a framework may look it up elsewhere.
        return "unsure"
    is_probed = any(f'"{text}"' in text_of(test).replace("'", '"') for test in conditions_over(name))
    return "false" if is_probed else "sure"


def undefined_in_a_test(name: Node) -> Credibility:
    """Tests of code that reads annotations write unresolvable ones on purpose."""
    verdict = undefined(name)
    return "unsure" if verdict == "sure" and is_in_annotation(name) else verdict


def undefined_export(name: Node) -> Credibility:
    return "false" if makes_names(module_of(name)) else "sure"


def _in_a_module_that_makes_names(name: Node, module: Node) -> Credibility:
    """Still undefined: a slip of a name that the code binds, and a module of Python's that is not imported."""
    text = text_of(name)
    words, bound = set(), set()
    for node in walk(module):
        if node.type == "string_content":
            words |= set(re.findall(r"\w+", text_of(node).lower()))
        elif node.type == "keyword_argument":
            words.add(text_of(field(node, "name")).lower())
        elif node.type == "identifier" and (
            binder_of(node) or parameter_of(node) or field(node.parent, "name") == node
        ):
            bound.add(text_of(node))
    if text.lower() in words or (not resembles(text, bound) and words.intersection(text.lower().split("_"))):
        return "false"
    is_module = text in sys.stdlib_module_names and field(name.parent, "object") == name
    return "sure" if is_module or resembles(text, bound) or resembles(text.lower(), words) else "false"


def possibly_undefined(name: Node) -> Credibility:
    """ty takes every loop to be empty at times, and cannot tell that two conditions go together."""
    scope = scope_of(name)
    uses = [use for use in occurrences(text_of(name), scope) if not binder_of(use)]
    bindings = binders(name)
    if not bindings or is_expected_to_raise(name, "NameError", "UnboundLocalError"):
        return "false"
    last = max((b.start_byte for b in bindings if b.start_byte < name.start_byte), default=0)
    if any(last < use.start_byte < name.start_byte and _is_on_the_way(use, name) for use in uses):
        return "false"
    asked = {part for test in conditions_over(name) for part in names_in(test)} - {"self"}
    for binding in bindings:
        loop = around(binding, *LOOPS, FUNCTION)
        if loop and loop.type in LOOPS and not holds(loop, name):
            return "false"
        own_tests = (test for test in conditions_over(binding) if not holds(test.parent, name))
        set_beside = {text_of(n) for n in walk(around(binding, "block") or binding) if binder_of(n)}
        if asked & set_beside.union(*map(names_in, own_tests)):
            return "false"
    return "sure"


def _is_on_the_way(earlier: Node, later: Node) -> bool:
    """An earlier use that every path passes would have raised first."""
    block = next(parent for parent in ancestors(earlier) if parent.type in ("block", "module"))
    return holds(block, later)
