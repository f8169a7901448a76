"""Lists what a type checker sees of a module from another one.

It infers no function's result, so a body counts only where it sets an attribute or a global name.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from reflect_lsp.languages.python.syntax.grammar import BRANCHES, CLASS, FUNCTION, IMPORTS
from reflect_lsp.languages.python.syntax.nodes import header
from reflect_lsp.languages.python.syntax.outline import imported_names
from reflect_lsp.languages.python.tools.nodes import PyNode, SourceFile
from reflect_lsp.text.spans import Span

ANY = "*"
"""This stands for names that are not listed, as those of `import *` are not."""
WORD = re.compile(r"\w+")

_SETS_ATTRIBUTE = re.compile(
    r"(?m)\.\w+[])]? *[-+*/|&]?=(?!=)|^\s*\w+\.\w+ *[:,]|\b(?:as|for) +\w+\.|\b(?:setattr|__dict__|vars)\b"
)
_GLOBAL = re.compile(r"global(?<!\wglobal) ([\w, ]+?) *(?:#.*)?\r?$", re.MULTILINE)
_CAPITALIZED = re.compile(r"\b(?!None\b)_*[A-Z]\w*")
_IS_A_DEMAND = re.compile(r"\b(?:abstract\w+|Protocol|overload)\b")
_DECIDE_ALL_NAMES = frozenset({"__all__", "__getattr__", "__path__"})
_REACHES_THE_MODULE = re.compile(r"__all__|__path__|\b(?:globals|locals|vars|exec|setattr|modules|_?exit)\b")


@dataclass(frozen=True)
class Declaration:
    names: frozenset[str]
    """It binds these in the module. A part of a class binds the class, and one that may affect any name has none."""
    head: str
    """Holds its text, after the conditions around it."""
    function: str = ""
    """Holds the name of a function or a method that nobody can use without spelling it."""
    result: str = ""
    """Holds what decides the type of that function's result."""
    body: str = ""
    """Holds the body of a function that may set names or attributes. Few of these are ever looked into."""
    place: tuple[bytes, int] = field(default=(b"", 0), compare=False)
    """Holds the file's text, and where that function starts."""

    @cached_property
    def text(self) -> str:
        """Returns all that decides what its names mean. It is empty for a body that sets nothing."""
        if not self.body:
            return self.head
        data, start = self.place
        setting = _assignments(SourceFile(data).at(Span(start, start + 1))["body"], self.names)
        return setting and f"{self.head}\n{setting}"

    def uses(self, word: str) -> bool:
        return (word in self.head or word in self.body) and word in WORD.findall(self.text)


def declarations(data: bytes) -> list[Declaration]:
    """Lists a module's declarations in source order. The parts of its classes come last."""
    found: list[Declaration] = []
    scopes = [(SourceFile(data).root, frozenset[str](), "")]
    while scopes:
        body, owner, owners_head = scopes.pop()
        for statement, conditions in _statements(body):
            definition, head = statement["definition"] or statement, conditions + _head(statement)
            own = frozenset({definition["name"].text})
            if definition.type == CLASS:
                scopes.append((definition["body"], owner or own, head))
                found.append(Declaration(owner or own, head))
            elif definition.type == FUNCTION:
                found += _of_function(definition, head, owner or own - _DECIDE_ALL_NAMES, owners_head)
            else:
                found += [Declaration(owner, head)] if owner else _of_statement(statement, conditions)
    return found


def _statements(body: PyNode) -> Iterator[tuple[PyNode, str]]:
    """Yields the statements of one scope but for docstrings, each with the heads of the branches that it is in."""
    stack = [(node, "") for node in reversed(body.children)]
    while stack:
        node, conditions = stack.pop()
        if node.type != "expression_statement" or not node.child(0).type.endswith("string"):
            yield node, conditions
        if node.type in BRANCHES:
            inner = [
                n for child in node.children for n in (child.children if child.type == "block" else [child])
            ]
            head = f"{conditions}{_head(node)}\n"
            stack += ((one, head) for one in reversed(inner) if one.type in BRANCHES or one.parent != node)


def _head(statement: PyNode) -> str:
    """Returns a compound statement up to its colon, or all of a simple one."""
    end = header(statement.node).end if statement.node else 0
    return statement.file.data[statement.start : end].decode(errors="replace")


def _of_statement(statement: PyNode, conditions: str) -> list[Declaration]:
    if statement.node and statement.type in IMPORTS:
        bound = imported_names(statement.node) or {ANY: statement.text}
        lines = ((frozenset({name}) - _DECIDE_ALL_NAMES, line) for name, line in bound.items())
        return [Declaration(names, conditions + line) for names, line in lines]
    names, head = _assigned(statement), _head(statement)
    is_a_call = statement.type == "expression_statement" and statement.child(0).type == "call"
    if not names and (statement.type in BRANCHES or (is_a_call and not _REACHES_THE_MODULE.search(head))):
        return []
    return [Declaration(frozenset() if names & _DECIDE_ALL_NAMES else names, conditions + head)]


def _of_function(definition: PyNode, head: str, names: frozenset[str], owner: str) -> Iterator[Declaration]:
    name, parameters, body = (definition[part].text for part in ("name", "parameters", "body"))
    text = head + (" yield" if "yield" in body and re.search(r"\byield\b", body) else "")
    # An operator calls `__add__`, and an abstract method is missed, by code that spells neither.
    if name.endswith("__") or _IS_A_DEMAND.search(owner + text):
        yield Declaration(names, text)
    else:
        # A type variable carries the parameters' types into the result.
        returned = _CAPITALIZED.findall(definition["return_type"].text)
        is_generic = not set(returned).isdisjoint(_CAPITALIZED.findall(parameters))
        yield Declaration(names, text, name, text if is_generic else text.replace(parameters, ""))
    if it_sets := frozenset(WORD.findall(" ".join(_GLOBAL.findall(body)))).union(names if owner else ()):
        yield Declaration(it_sets, head, body=body, place=(definition.file.data, definition.start))
    if "globals()" in body:
        yield Declaration(frozenset(), "".join(line for line in body.splitlines() if "globals()" in line))


def _assignments(body: PyNode, names: frozenset[str]) -> str:
    """Returns a function's statements that set attributes or some names, and those on which they depend."""
    kept, used = list[str](), set(names)
    for statement, conditions in reversed(list(_statements(body))):
        head = _head(statement)
        own = WORD.findall(head) if statement.type in BRANCHES and kept else _assigned(statement)
        if _SETS_ATTRIBUTE.search(head) or not used.isdisjoint(own):
            kept.append(conditions + head)
            used |= set(WORD.findall(head)) - {"self", "cls"}
    return "\n".join(kept)


def _assigned(statement: PyNode) -> frozenset[str]:
    """Returns the names in a statement's targets. For `for`, `with` and `:=`, it returns all in its head."""
    if statement.type in ("for_statement", "with_statement") or ":=" in _head(statement):
        parts = (part for part in statement.children if part.type not in ("block", *BRANCHES))
        return frozenset(name for part in parts for name in part.names())
    targets, node = [], statement.child(0) if statement.type == "expression_statement" else statement
    while node.type in ("assignment", "augmented_assignment", "type_alias_statement"):
        targets.append(node["left"].text)
        node = node["right"]
    return frozenset(WORD.findall(" ".join(targets)))
