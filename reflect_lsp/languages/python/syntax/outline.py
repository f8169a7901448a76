"""What a file defines and imports, and which of it each unit uses."""

import re
from collections import defaultdict
from functools import cached_property

from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import Node, root_of
from reflect_lsp.languages.python.syntax.nodes import (
    code_children,
    definition_of,
    header,
    is_docstring,
    span_of,
    statement_at,
    text_of,
    walk,
)
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.units import Unit

_CONSTANT_CHARACTERS = 100


def statement_of(snapshot: Snapshot, unit: Unit) -> Node | None:
    """The `def` or `class` statement of a unit, with its decorators."""
    return (
        None if unit.kind == "module" else statement_at(root_of(snapshot), snapshot.stripped(unit.span).start)
    )


def docstring_of(snapshot: Snapshot, unit: Unit) -> Node | None:
    statement = statement_of(snapshot, unit)
    body = definition_of(statement).child_by_field_name("body") if statement else root_of(snapshot)
    return next((first for first in code_children(body)[:1] if is_docstring(first)), None) if body else None


def names_used(snapshot: Snapshot, unit: Unit) -> tuple[set[str], set[str]]:
    """The plain names and the attribute names in a unit."""
    names: set[str] = set()
    attributes: set[str] = set()
    top = statement_of(snapshot, unit) or root_of(snapshot)
    for piece in unit.pieces:
        previous = ""
        for node in walk(top.descendant_for_byte_range(piece.start, piece.end) or top, piece):
            if node.type == "identifier" and previous not in ("def", "class"):
                (attributes if previous == "." else names).add(text_of(node))
            previous = node.type
    return names, attributes


def imported_names(statement: Node) -> dict[str, str]:
    """Each name that an import binds, with an import of that name alone."""
    module = statement.child_by_field_name("module_name")
    prefix = f"from {text_of(module)} import " if module else "import "
    bound = {}
    for item in statement.children_by_field_name("name"):
        name = text_of(item.child_by_field_name("alias") or item).partition(".")[0]
        bound[name] = prefix + " ".join(text_of(item).split())
    return bound


def parameters(definition: Node) -> list[str]:
    """A function's parameter names in order, with their stars and the `/` and `*` markers."""
    listed = definition.child_by_field_name("parameters")
    return [re.split(r"[:=]", text_of(item))[0].strip() for item in code_children(listed)] if listed else []


class Outline:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def context(self, unit: Unit) -> list[str]:
        """One line for each signature, import and constant of this file that a unit uses."""
        names, attributes = names_used(self._snapshot, unit)
        owner = unit.symbol.rpartition(".")[0]
        symbols = [owner] if owner else []
        for name in sorted(names):
            symbols += [name, f"{name}.__init__"]
        for name in sorted(attributes):
            own = f"{owner}.{name}"
            symbols += [own] if own in self._signatures else self._methods.get(name, [])
        found = [line for s in symbols if s != unit.symbol for line in self._signatures.get(s, [])]
        if unit.kind != "module":
            found += [line for name in sorted(names) for line in self._bindings.get(name, [])]
        return list(dict.fromkeys(found))

    @cached_property
    def _signatures(self) -> dict[str, list[str]]:
        signatures = defaultdict(list)
        for unit in self._snapshot.units:
            if statement := statement_of(self._snapshot, unit):
                line = " ".join(self._snapshot.slice(header(statement)).split()).removesuffix(":")
                keyword = "def" if definition_of(statement).type == grammar.FUNCTION else "class"
                line = line.replace(f"{keyword} {unit.name}", f"{keyword} {unit.symbol}", 1)
                signatures[unit.symbol].append(line)
        return dict(signatures)

    @cached_property
    def _methods(self) -> dict[str, list[str]]:
        methods = defaultdict(list)
        for symbol in sorted(self._signatures):
            if "." in symbol:
                methods[symbol.rpartition(".")[2]].append(symbol)
        return dict(methods)

    @cached_property
    def _bindings(self) -> dict[str, list[str]]:
        bindings = defaultdict(list)
        for statement in module_statements(self._snapshot):
            if statement.type in grammar.IMPORTS:
                for name, line in imported_names(statement).items():
                    bindings[name].append(line)
            elif assigned := assigned_name(statement):
                line = " ".join(text_of(statement).split())
                # Cutting a value short could hide from the masker that it is a credential.
                bindings[assigned].append(line if len(line) <= _CONSTANT_CHARACTERS else f"{assigned} = ...")
        return dict(bindings)


def assigned_name(statement: Node) -> str | None:
    first = statement.named_child(0) if statement.type == "expression_statement" else None
    target = first.child_by_field_name("left") if first and first.type == "assignment" else None
    return text_of(target) if target and target.type == "identifier" else None


def module_statements(snapshot: Snapshot) -> list[Node]:
    """The simple statements and definitions of the module's scope, under `if` and `try` too."""
    found, stack = [], [root_of(snapshot)]
    while stack:
        node = stack.pop()
        if node.type in grammar.BODIES:
            stack.extend(reversed(code_children(node)))
        elif node.type in grammar.BRANCHES:
            stack.extend(
                c for c in reversed(node.named_children) if c.type in grammar.CLAUSES | grammar.BODIES
            )
        elif span_of(node).end > node.start_byte:
            found.append(node)
    return found
