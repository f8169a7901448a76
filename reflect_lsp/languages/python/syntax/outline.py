"""What a file defines and imports, which of it each unit uses, and where it names what is defined elsewhere."""

import builtins
import itertools
import re
from collections import defaultdict
from functools import cached_property

from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import Node, root_of
from reflect_lsp.languages.python.syntax.nodes import (
    ancestors,
    code_children,
    definition_of,
    header,
    is_docstring,
    node_at,
    scope_statements,
    span_of,
    statement_at,
    text_of,
    walk,
)
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import Unit
from reflect_lsp.text.words import aliases_in, whole_words

_CONSTANT_CHARACTERS = 100
_OPERATIONS = ("binary_operator", "augmented_assignment", "unary_operator")
_LABELLED = (
    grammar.FUNCTION,
    grammar.CLASS,
    "keyword_argument",
    "default_parameter",
    "typed_default_parameter",
)
_ANNOTATION_DEPTH = 12
_UNINFORMATIVE = frozenset({"self", "cls", *vars(builtins)})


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
    found = scope_statements(root_of(snapshot))
    return [node for node in found if node.type not in grammar.BRANCHES and node.end_byte > node.start_byte]


def references(snapshot: Snapshot, span: Span) -> list[Span]:
    found = []
    for node in walk(node_at(root_of(snapshot), span), span):
        if node.type == "identifier" and _is_a_use(node):
            is_attribute = snapshot.data[node.start_byte - 1 : node.start_byte] == b"."
            if is_attribute or text_of(node) not in _UNINFORMATIVE:
                found.append(span_of(node))
        elif node.type in _OPERATIONS and (operator := node.child_by_field_name("operator")):
            found.append(span_of(operator))
    return [place for place in found if span.contains(place)]


def sites_of(snapshot: Snapshot, name: str) -> list[Span]:
    data, word = snapshot.data, name.encode(errors="replace")
    nodes = (node_at(root_of(snapshot), span) for span in whole_words(data, [word, *aliases_in(data, word)]))
    return [
        span_of(node)
        for node in nodes
        if node.type == "identifier"
        and _is_a_use(node)
        and not any(a.type in grammar.IMPORTS for a in ancestors(node))
    ]


def bases(snapshot: Snapshot, unit: Unit) -> list[Span]:
    statement = statement_of(snapshot, unit) if unit.kind == "class" else None
    listed = definition_of(statement).child_by_field_name("superclasses") if statement else None
    found = []
    for base in code_children(listed) if listed else ():
        generic = base.child_by_field_name("value") if base.type == "subscript" else base
        name = (
            generic.child_by_field_name("attribute") if generic and generic.type == "attribute" else generic
        )
        if name and name.type == "identifier":
            found.append(span_of(name))
    return found


def _is_a_use(name: Node) -> bool:
    parent = name.parent
    if parent is None or parent.type in ("parameters", "typed_parameter"):
        return False
    # An annotation says nothing of what the code does. A deep expression is none.
    if any(node.type == "type" for node in itertools.islice(ancestors(name), _ANNOTATION_DEPTH)):
        return False
    return not (parent.type in _LABELLED and parent.child_by_field_name("name") == name)
