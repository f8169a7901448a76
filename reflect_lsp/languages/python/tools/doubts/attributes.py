"""An attribute that ty cannot find is missing only if nothing else could have put it there."""

import re

from reflect_lsp.languages.python.syntax.grammar import Node
from reflect_lsp.languages.python.syntax.nodes import ancestors, code_children, text_of, walk
from reflect_lsp.languages.python.tools.doubts import Credibility
from reflect_lsp.languages.python.tools.doubts.classes import Classes, Lineage, Package, name_of
from reflect_lsp.languages.python.tools.doubts.expressions import (
    binder_of,
    conditions_over,
    field,
    is_in_annotation,
    module_of,
    resembles,
)
from reflect_lsp.languages.python.tools.doubts.names import makes_names
from reflect_lsp.languages.python.tools.doubts.type_text import FUNCTION, PLAIN, VAGUE, kinds_of
from reflect_lsp.languages.python.tools.inspector import FileNode

_TYPE_TEST = re.compile(
    r"\b(?:isinstance|issubclass|hasattr|getattr|callable|type|_?is_\w+)\(|__class__|AttributeError"
)
_DEPENDS_ON_THE_SYSTEM = re.compile(r"(?i)version|platform|system|os\.name|hasattr|\bpy\d|windows")


async def missing_attribute(classes: Classes, access: FileNode, message: str) -> Credibility:
    holder = field(access.node, "object")
    if holder is None:
        return "sure"
    owner, written = access.at(holder), re.search(r"(?:of|on) type `([^`]*)`", message)
    types = written[1] if written else ""
    is_vague = bool(types) and VAGUE in kinds_of(types) and not types.startswith("type[")
    if is_vague or await classes.names_a_field(types):
        return "false"
    verdict = await _on_a_value(classes, access, owner, types, message)
    return "false" if verdict == "false" or await classes.involves_a_field(owner, "") else verdict


async def is_narrowed(classes: Classes, access: FileNode) -> bool:
    """A function that tests the type of its argument has passed the value, and has no `TypeIs` to tell ty so."""
    holder = field(access.node, "object")
    if holder is None:
        return False
    guards = list(conditions_over(access.node))
    for statement in ancestors(access.node):
        earlier = (
            statement.parent.named_children if statement.parent and statement.parent.type == "block" else ()
        )
        guards += (s for s in earlier if s.end_byte <= statement.start_byte and _is_a_guard(s))
    for call in (node for guard in guards for node in walk(field(guard, "condition") or guard)):
        arguments, callee = field(call, "arguments"), field(call, "function")
        if arguments and callee and text_of(holder) in map(text_of, arguments.named_children):
            declared = await classes.inspector.declarations(access.at(callee))
            if any(_tests_a_type(place) for place in declared):
                return True
    return False


def _is_a_guard(statement: Node) -> bool:
    """An assertion, or a branch that leaves."""
    branch = field(statement, "consequence")
    last = code_children(branch)[-1].type if branch and code_children(branch) else ""
    return statement.type == "assert_statement" or last.startswith(("return", "raise", "continue", "break"))


def _tests_a_type(name: FileNode) -> bool:
    function = name.node.parent
    if function is None or name.is_stub or "Type" in text_of(field(function, "return_type")):
        return False
    return bool(_TYPE_TEST.search(text_of(field(function, "body"))))


async def _on_a_value(
    classes: Classes, access: FileNode, owner: FileNode, types: str, message: str
) -> Credibility:
    name, kinds = text_of(field(access.node, "attribute")), kinds_of(types) if types else set()
    binder = binder_of(access.node)
    if binder and binder.type != "augmented_assignment":
        # Setting a new attribute raises nothing.
        lineages = [await classes.lineage(definition) for definition in await classes.of(owner)]
        return "unsure" if any(resembles(name, lineage.members) for lineage in lineages) else "false"
    if message.startswith("Module "):
        return missing_member(classes, access, name, await classes.inspector.classes_of(owner))
    if "tuple" in kinds and not hasattr(list, name) and not resembles(name, dir(tuple)):
        # A named tuple passes for a tuple.
        return "false" if "..." in types else "sure"
    if kinds and kinds <= PLAIN:
        return "sure"
    if FUNCTION in kinds or message.startswith("Function "):
        # A decorator may add to a function, whatever its hints say.
        declared = await classes.inspector.declarations(owner)
        is_decorated = any(_is_decorated(place.at(place.node.parent or place.node)) for place in declared)
        return "false" if is_decorated or _attachments([classes.project], name) else "sure"
    verdicts = {await _on_a_class(classes, definition, owner, name) for definition in await classes.of(owner)}
    return "false" if "false" in verdicts else "sure" if verdicts == {"sure"} else "unsure"


def missing_member(classes: Classes, use: FileNode, name: str, modules: list[FileNode]) -> Credibility:
    if any(_DEPENDS_ON_THE_SYSTEM.search(text_of(test)) for test in conditions_over(use.node)):
        return "false"
    for module in modules:
        source = classes.inspector.read(module.uri.removesuffix("i")) if module.is_stub else b""
        # Stubs leave out what is private, and lag behind their modules.
        if module.is_stub and (name.startswith("_") or re.search(rf"\b{name}\b".encode(), source)):
            return "false"
        if not module.is_standard and makes_names(module_of(module.node)):
            return (
                "sure"
                if resembles(name, re.findall(r"\w+", module.data.decode(errors="replace")))
                else "false"
            )
        if not module.is_standard and module.path.stem in _attachments([classes.project], name):
            return "false"
    is_compiled = any(
        module.library and b" import *" in module.data and not module.is_stub for module in modules
    )
    return "unsure" if is_compiled or is_in_annotation(use.node) else "sure"


async def _on_a_class(classes: Classes, definition: FileNode, owner: FileNode, name: str) -> Credibility:
    lineage = await classes.lineage(definition)
    if definition.is_stub and name.startswith("_"):
        return "false"
    is_made = bool(lineage.makers) and not lineage.declares_its_fields
    key = (f"{definition.uri}:{name_of(definition)}", name)
    if is_made and (key in classes.made or _could_be_made(classes, lineage, name)):
        classes.made.add(key)
        for maker in lineage.makers:
            classes.is_unstubbed(maker)
        return "false"
    if await _a_subclass_has(classes, lineage, name):
        return "false"
    holders = _attachments(classes.packages(lineage), name)
    spelled = f"{name_of(definition)} {text_of(owner.node)}".lower()
    if holders and (is_made or any(holder.lower() in spelled for holder in holders)):
        return "false"
    if resembles(name, lineage.members):
        return "sure"
    is_mixin = name_of(definition).lower().endswith("mixin")
    if is_mixin or (lineage.sets_any_name and not lineage.declares_its_fields):
        return "false"
    is_abstract = definition.is_standard and (
        definition.path.stem == "typing" or "Exception" in name_of(definition)
    )
    return "unsure" if _attachments([classes.project], name) or is_made or is_abstract else "sure"


def _could_be_made(classes: Classes, lineage: Lineage, name: str) -> bool:
    """A name that is made at run time is written as text somewhere, or is built around another name."""
    quoted = rf"""["']{name}["']|\.{name}\s*=[^=]""".encode()
    if any(re.search(quoted, place.data) for place in (*lineage.makers, *lineage.classes)):
        return True
    members = lineage.members
    words = name.split("_")
    parts = {"_".join(words[i:j]) for i in range(len(words)) for j in range(i + 1, len(words) + 1)}
    if not resembles(name, members) and (parts - {name}) & members:
        return True
    # A related class lends its name, and a query may add a column by keyword.
    written = rf"""["']{name}["']|[(,\s]{name}=[^=]"""
    if any(next(package.search(name, written), None) for package in classes.packages(lineage)):
        return True
    named = (found[1].decode().lower() for _, found in classes.project.search("class ", r"class (\w+)"))
    return not {part.replace("_", "") for part in parts}.isdisjoint(named)


async def _a_subclass_has(classes: Classes, lineage: Lineage, name: str) -> bool:
    """A value may be of any subclass, and a mixin counts on the other bases of the classes that use it."""
    defines = re.compile(
        rf"""(?m)\b(def|class) ({name}|__getattr__)\b|(^\s+|self\.){name}\s*[:=]|["']{name}["']"""
    )
    for subclass in classes.descendants(lineage):
        whole = (
            subclass.node.parent
            if subclass.node.prev_named_sibling and _is_decorated(subclass)
            else subclass.node
        )
        if defines.search(text_of(whole)):
            return True
        bases = field(subclass.node, "superclasses")
        if bases and len(code_children(bases)) > 1 and not lineage.classes[0].is_standard:
            mixed = await classes.lineage(subclass)
            is_unknown = len(mixed.makers) > len(lineage.makers) or any(c.is_standard for c in mixed.classes)
            if name in mixed.members or (is_unknown and not resembles(name, lineage.members)):
                return True
    return False


def _is_decorated(definition: FileNode) -> bool:
    return definition.node.parent is not None and definition.node.parent.type == "decorated_definition"


def _attachments(packages: list[Package], name: str) -> set[str]:
    """What code calls the objects on which it sets an attribute from outside."""
    pattern = rf"""(\w+)\.{name}\s*(?::[^=]+)?=[^=]|setattr\(\s*([\w.]+),\s*["']{name}["']"""
    found = {
        (match[1] or match[2]).decode() for package in packages for _, match in package.search(name, pattern)
    }
    return found - {"self"}
