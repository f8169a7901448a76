"""What a type checker sees of a module from another one.

It infers no function's result, so a body counts only where it sets an attribute or a global name.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import Node, root_of
from reflect_lsp.languages.python.syntax.nodes import (
    code_children,
    definition_of,
    header,
    is_docstring,
    text_of,
    walk,
)
from reflect_lsp.languages.python.syntax.outline import imported_names
from reflect_lsp.text.snapshot import Snapshot

ANY = "*"
"""Stands for names that are not listed, as those of `import *`."""
WORD = re.compile(r"\w+")

_SETS_ATTRIBUTE = re.compile(
    r"(?m)\.\w+[])]? *[-+*/|&]?=(?!=)|^\s*\w+\.\w+ *[:,]|\b(?:as|for) +\w+\.|\b(?:setattr|__dict__|vars)\b"
)
_SETS_GLOBAL = re.compile(r"(?m)^\s*global\s|\bglobals\(\)")
_YIELDS = re.compile(r"\byield\b")
_CAPITALIZED = re.compile(r"\b(?!None\b)_*[A-Z]\w*")
_IS_A_DEMAND = re.compile(r"\b(?:abstract\w+|Protocol|overload)\b")
_DECIDE_ALL_NAMES = frozenset({"__all__", "__getattr__", "__path__"})


@dataclass(frozen=True)
class Declaration:
    names: frozenset[str]
    """Those that it binds in the module; for a part of a class, the class. A bare effect has none."""
    text: str
    """All that decides what they mean, with the conditions around it."""
    function: str = ""
    """For a function or a method that nobody can use without spelling its name, that name."""
    result: str = ""
    """What decides the type of that function's result."""


def declarations(snapshot: Snapshot) -> list[Declaration]:
    """In source order, but for the parts of inner classes."""
    found = []
    for statement, around in _statements(snapshot, root_of(snapshot)):
        for own in _declared(snapshot, statement):
            names = frozenset() if own.names & _DECIDE_ALL_NAMES else own.names
            found.append(Declaration(names, around + own.text, own.function, own.result))
    return found


def _statements(snapshot: Snapshot, body: Node) -> Iterator[tuple[Node, str]]:
    """Those of one scope, each with the heads of the branches that it is in."""
    stack = [(node, "") for node in reversed(code_children(body))]
    while stack:
        node, around = stack.pop()
        if not is_docstring(node):
            yield node, around
        if node.type in grammar.BRANCHES:
            head = header(node)
            parts = (code_children(c) if c.type == "block" else [c] for c in code_children(node))
            inner = [n for part in parts for n in part if n.start_byte >= head.end]
            stack += ((n, f"{around}{snapshot.slice(head)}\n") for n in reversed(inner))


def _declared(snapshot: Snapshot, statement: Node) -> Iterator[Declaration]:
    definition = definition_of(statement)
    if statement.type in grammar.IMPORTS:
        bound = imported_names(statement) or {ANY: text_of(statement)}
        yield from (Declaration(frozenset({name}), line) for name, line in bound.items())
    elif definition.type in (grammar.FUNCTION, grammar.CLASS):
        yield from _defined(snapshot, statement, frozenset({text_of(definition.child_by_field_name("name"))}))
        if _SETS_GLOBAL.search(text := text_of(statement)):
            yield Declaration(frozenset(), text)
    elif (names := _assigned(snapshot, statement)) or statement.type not in grammar.BRANCHES:
        yield Declaration(names, snapshot.slice(header(statement)))


def _defined(snapshot: Snapshot, top: Node, names: frozenset[str]) -> Iterator[Declaration]:
    """A function, or the parts of a class."""
    scopes = [([(top, "")], "")]
    while scopes:
        statements, owner = scopes.pop()
        for statement, around in statements:
            definition, head = definition_of(statement), around + snapshot.slice(header(statement))
            body, own = definition.child_by_field_name("body"), Declaration(names, head)
            if body and definition.type == grammar.CLASS:
                scopes.append((list(_statements(snapshot, body)), head))
            elif body and definition.type == grammar.FUNCTION:
                own = _function(own, definition, text_of(body), owner)
                if owner and (setting := _setting_attributes(snapshot, body)):
                    yield Declaration(names, f"{head}\n{setting}")
            yield own


def _function(own: Declaration, definition: Node, body: str, owner: str) -> Declaration:
    name, parameters = (text_of(definition.child_by_field_name(field)) for field in ("name", "parameters"))
    text = own.text + (" yield" if _YIELDS.search(body) else "")
    # An operator calls `__add__`, and an abstract method is missed, by code that spells neither.
    if name.endswith("__") or _IS_A_DEMAND.search(owner + text):
        return replace(own, text=text)
    # A type variable carries the parameters' types into the result.
    returned = _CAPITALIZED.findall(text_of(definition.child_by_field_name("return_type")))
    is_generic = not set(returned).isdisjoint(_CAPITALIZED.findall(parameters))
    return Declaration(own.names, text, name, text if is_generic else text.replace(parameters, ""))


def _setting_attributes(snapshot: Snapshot, body: Node) -> str:
    """The statements of a method that set attributes, and those that set the names which they use."""
    kept: list[str] = []
    used: set[str] = set()
    statements = list(_statements(snapshot, body)) if _SETS_ATTRIBUTE.search(text_of(body)) else []
    for statement, around in reversed(statements):
        head = snapshot.slice(header(statement))
        is_branch = statement.type in grammar.BRANCHES
        if _SETS_ATTRIBUTE.search(head) or not used.isdisjoint(
            WORD.findall(head) if is_branch else _assigned(snapshot, statement)
        ):
            kept.append(around + head)
            used |= set(WORD.findall(head)) - {"self", "cls"}
    return "\n".join(kept)


def _assigned(snapshot: Snapshot, statement: Node) -> frozenset[str]:
    """The names in its targets. For `for`, `with` and `:=`, all in its head."""
    head = header(statement)
    if statement.type in ("for_statement", "with_statement") or ":=" in snapshot.slice(head):
        return frozenset(text_of(node) for node in walk(statement, head) if node.type == "identifier")
    targets = []
    node: Node | None = statement.named_child(0) if statement.type == "expression_statement" else statement
    while node and node.type in ("assignment", "augmented_assignment", "type_alias_statement"):
        targets.append(text_of(node.child_by_field_name("left")))
        node = node.child_by_field_name("right")
    return frozenset(WORD.findall(" ".join(targets)))
