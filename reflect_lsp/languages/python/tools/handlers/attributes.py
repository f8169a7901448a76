"""An attribute that ty cannot find is missing only if nothing else could have put it there."""

import re

from reflect_lsp.languages import Certainty, Diagnostic
from reflect_lsp.languages.python.tools.handlers.patterns import makes_names, resembles
from reflect_lsp.languages.python.tools.handlers.values import CALLABLE, PLAIN, VAGUE, kinds_of
from reflect_lsp.languages.python.tools.nodes import PyNode
from reflect_lsp.languages.python.tools.semantics import Lineage, PackageText, Semantics

_TYPE_TEST = re.compile(
    r"\b(?:isinstance|issubclass|hasattr|getattr|callable|type|_?is_\w+)\(|__class__|AttributeError"
)
_DEPENDS_ON_THE_SYSTEM = re.compile(r"(?i)version|platform|system|os\.name|hasattr|\bpy\d|windows")


async def missing_attribute(sema: Semantics, access: PyNode, found: Diagnostic) -> Certainty:
    if not access["object"]:
        return "sure"
    written = re.search(r"(?:of|on) type `([^`]*)`", found.message)
    types = written[1] if written else ""
    is_vague = VAGUE in kinds_of(types) and not types.startswith("type[")
    certainty = "false" if is_vague else await _on_a_value(sema, access, types, found.message)
    is_false = certainty == "false" or await sema.involves_a_field(access["object"], types)
    return "false" if is_false else certainty


async def failed_import(sema: Semantics, name: PyNode, found: Diagnostic) -> Certainty:
    """An import under `try` or `if` is allowed to fail: it is for another version, or another system."""
    is_conditional = any(not re.search("TYPE_CHECKING|__name__", test.text) for test in name.conditions())
    if is_conditional or name.around("try_statement"):
        return "false"
    source = name.around("import_from_statement")["module_name"]
    if found.code == "import-not-found" or not source:
        return "sure"
    return _in_a_module(sema, name, name.text.split()[0], await sema.declarations(source))


async def is_narrowed(sema: Semantics, access: PyNode) -> bool:
    """Tells whether a function has tested the value's type, with no `TypeIs` to tell ty so."""
    guards = list(access.conditions())
    for statement in access.ancestors():
        if statement.parent.type == "block":
            guards += (s for s in statement.parent.children if s.end <= statement.start and _is_a_guard(s))
    for call in (node for guard in guards for node in (guard["condition"] or guard).walk()):
        if any(argument.text == access["object"].text for argument in call["arguments"].children):
            declared = await sema.declarations(call["function"])
            if any(_tests_a_type(name.parent) for name in declared if not name.file.is_stub):
                return True
    return False


def _is_a_guard(statement: PyNode) -> bool:
    """Returns True for an assertion, or a branch that leaves."""
    leaves = statement["consequence"].child(-1).type.startswith(("return", "raise", "continue", "break"))
    return leaves or statement.type == "assert_statement"


def _tests_a_type(function: PyNode) -> bool:
    return "Type" not in function["return_type"].text and bool(_TYPE_TEST.search(function["body"].text))


async def _on_a_value(sema: Semantics, access: PyNode, types: str, message: str) -> Certainty:
    owner, name, kinds = access["object"], access["attribute"].text, kinds_of(types)
    if access.binder and access.binder.type != "augmented_assignment":
        # Setting a new attribute raises nothing.
        is_a_slip = any(resembles(name, lineage.members) for lineage in await sema.lineages_of(owner))
        return "unsure" if is_a_slip else "false"
    if message.startswith("Module "):
        return _in_a_module(sema, access, name, await sema.type_definitions(owner))
    if "tuple" in kinds and not hasattr(list, name) and not resembles(name, dir(tuple)):
        # A named tuple passes for a tuple.
        return "false" if "..." in types else "sure"
    if kinds <= PLAIN:
        return "sure"
    if CALLABLE in kinds or message.startswith("Function "):
        # A decorator may add to a function, whatever its hints say.
        is_decorated = any(declared.parent.is_decorated for declared in await sema.declarations(owner))
        return "false" if is_decorated or _set_on(sema.project, name) else "sure"
    each = {await _on_a_class(sema, lineage, owner, name) for lineage in await sema.lineages_of(owner)}
    return "false" if "false" in each else "sure" if each == {"sure"} else "unsure"


def _in_a_module(sema: Semantics, use: PyNode, name: str, modules: list[PyNode]) -> Certainty:
    if any(_DEPENDS_ON_THE_SYSTEM.search(test.text) for test in use.conditions()):
        return "false"
    files = [module.file for module in modules]
    for file in files:
        source = sema.read(str(file.path.with_suffix(".py"))) if file.is_stub else b""
        # Stubs leave out what is private, and lag behind their modules.
        if file.is_stub and (name.startswith("_") or re.search(rf"\b{name}\b".encode(), source)):
            return "false"
        if not file.is_standard and makes_names(file):
            return "sure" if resembles(name, re.findall(r"\w+", file.root.text)) else "false"
        if not file.is_standard and file.path.stem in _set_on(sema.project, name):
            return "false"
    is_compiled = any(file.library and b" import *" in file.data and not file.is_stub for file in files)
    return "unsure" if is_compiled or use.around("type") else "sure"


async def _on_a_class(sema: Semantics, lineage: Lineage, owner: PyNode, name: str) -> Certainty:
    definition = lineage.classes[0]
    file, title = definition.file, definition["name"].text
    if file.is_stub and name.startswith("_"):
        return "false"
    if lineage.makes_attributes and _could_be_made(sema, lineage, name):
        sema.lacks_stubs(lineage)
        return "false"
    if name in lineage.assigned or await _a_subclass_has(sema, lineage, name):
        return "false"
    holders = {holder.lower() for package in sema.packages(lineage) for holder in _set_on(package, name)}
    if any(lineage.makes_attributes or holder in f"{title} {owner.text}".lower() for holder in holders):
        return "false"
    if resembles(name, lineage.members):
        return "sure"
    if title.lower().endswith("mixin") or (lineage.sets_any_name and not lineage.declares_its_fields):
        return "false"
    is_abstract = file.is_standard and (file.path.stem == "typing" or "Exception" in title)
    return "unsure" if _set_on(sema.project, name) or lineage.makes_attributes or is_abstract else "sure"


def _could_be_made(sema: Semantics, lineage: Lineage, name: str) -> bool:
    """A name that is made at run time is written as text somewhere, or is built around another name."""
    texts = {node.file.data for node in (*lineage.makers, *lineage.classes)}
    if any(form.encode() in text for form in (f'"{name}"', f"'{name}'", f".{name} = ") for text in texts):
        return True
    words = name.split("_")
    parts = {"_".join(words[i:j]) for i in range(len(words)) for j in range(i + 1, len(words) + 1)}
    if (parts - {name}) & lineage.members and not resembles(name, lineage.members):
        return True
    # A related class lends its name, and a query may add a column by keyword.
    as_text_or_keyword = rf"""["']{name}["']|[(,\s]{name}=[^=]"""
    if any(package.search(name, as_text_or_keyword) for package in sema.packages(lineage)):
        return True
    classes = (found[1].decode().lower() for found in sema.project.search("class ", r"class (\w+)"))
    return not {part.replace("_", "") for part in parts}.isdisjoint(classes)


async def _a_subclass_has(sema: Semantics, lineage: Lineage, name: str) -> bool:
    """A value may be of any subclass, and a mixin counts on the other bases of the classes that use it."""
    defines = rf"""(?m)\b(def|class) ({name}|__getattr__)\b|(^\s+|self\.){name}\s*[:=]|["']{name}["']"""
    for subclass in sema.descendants(lineage):
        text = (subclass.parent if subclass.is_decorated else subclass).text
        if (name in text or "__getattr__" in text) and re.search(defines, text):
            return True
        if len(subclass["superclasses"].children) > 1 and not lineage.classes[0].file.is_standard:
            mixed = await sema.lineage(subclass)
            is_standard = any(one.file.is_standard for one in mixed.classes)
            is_unknown = is_standard or len(mixed.makers) > len(lineage.makers)
            if name in mixed.members or (is_unknown and not resembles(name, lineage.members)):
                return True
    return False


def _set_on(package: PackageText, name: str) -> set[str]:
    """Returns what a package's code calls the objects on which it sets an attribute from outside."""
    pattern = rf"""\b(\w+)\.{name}\s*(?::[^=]+)?=[^=]|setattr\(\s*([\w.]+),\s*["']{name}["']"""
    return {(found[1] or found[2]).decode() for found in package.search(name, pattern)} - {"self"}
