"""Wraps Python's syntax tree, to tell where an expression's value comes from and who checks it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from reflect_lsp.languages.python.nodes import CLASS, DECORATED, FUNCTION, Node, parse
from reflect_lsp.languages.servers.client import path_of
from reflect_lsp.languages.syntax.nodes import ancestors, code_children, node_at, walk
from reflect_lsp.text import Span

_CONDITIONAL = ("if_statement", "elif_clause", "while_statement")
_TESTS = ("assert_statement", "not_operator", "boolean_operator", "conditional_expression", *_CONDITIONAL)
_BINDERS = ("assignment", "augmented_assignment", "for_statement", "for_in_clause")
_NAME_START = re.compile(rb"(?<![\w.])")


class SourceFile:
    """Holds a file of the project, of a library, or of the standard library's stubs. It is parsed on first use."""

    def __init__(self, data: bytes, uri: str = "") -> None:
        self.data, self.uri = data, uri
        self.is_stub = uri.endswith(".pyi")
        self.is_standard = "/typeshed/" in uri and "/stdlib/" in uri

    @cached_property
    def path(self) -> Path:
        return path_of(self.uri)

    @cached_property
    def library(self) -> Path | None:
        """Returns the installed package that holds the file."""
        parts = (self.path, *self.path.parents) if "-packages/" in self.uri else ()
        return next((part for part in parts if part.parent.name in ("site-packages", "dist-packages")), None)

    @cached_property
    def module(self) -> Node:
        return parse(self.data).root_node

    @property
    def root(self) -> "PyNode":
        return PyNode(self, self.module)

    def at(self, span: Span) -> "PyNode":
        return PyNode(self, node_at(self.module, span))


@dataclass(unsafe_hash=True, slots=True)
class PyNode:
    """Wraps a node, or its absence. An absent node is false, has no type or text, and has absent relatives."""

    file: SourceFile
    node: Node | None

    def __bool__(self) -> bool:
        return self.node is not None

    def __getitem__(self, field: str) -> "PyNode":
        return PyNode(self.file, self.node and self.node.child_by_field_name(field))

    @property
    def type(self) -> str:
        return self.node.type if self.node else ""

    @property
    def start(self) -> int:
        return self.node.start_byte if self.node else 0

    @property
    def end(self) -> int:
        return self.node.end_byte if self.node else 0

    @property
    def text(self) -> str:
        return self.file.data[self.start : self.end].decode(errors="replace")

    @property
    def parent(self) -> "PyNode":
        return PyNode(self.file, self.node and self.node.parent)

    @property
    def children(self) -> list["PyNode"]:
        """Lists the named children, without comments."""
        return [PyNode(self.file, child) for child in code_children(self.node)] if self.node else []

    def child(self, index: int) -> "PyNode":
        return (self.children or [PyNode(self.file, None)])[index]

    def ancestors(self) -> Iterator["PyNode"]:
        """Yields the node, then its parents."""
        return (PyNode(self.file, node) for node in ancestors(self.node))

    def walk(self) -> Iterator["PyNode"]:
        return (PyNode(self.file, node) for node in (walk(self.node) if self.node else ()))

    def around(self, *types: str) -> "PyNode":
        """Returns the innermost node of one of the types, which may be the node itself."""
        return PyNode(self.file, next((node for node in ancestors(self.node) if node.type in types), None))

    def holds(self, inner: "PyNode") -> bool:
        return bool(self) and self.start <= inner.start and inner.end <= self.end

    @property
    def scope(self) -> "PyNode":
        return self.parent.around(FUNCTION, CLASS) or self.file.root

    @property
    def is_decorated(self) -> bool:
        return self.parent.type == DECORATED

    @property
    def argument_value(self) -> "PyNode":
        """Returns an argument without its keyword."""
        return self["value"] if self.type == "keyword_argument" else self

    def names(self) -> set[str]:
        return {part.text for part in self.walk() if part.type == "identifier"}

    def find(self, text: str) -> Iterator["PyNode"]:
        """Yields the expressions in this node that are written as `text`. The `b` of `a.b` is not one."""
        word, data, at = text.encode(), self.file.data, self.start - 1
        # No pattern is made of the text: `re` would keep hundreds, and they scatter a server's memory.
        while word and (at := data.find(word, at + 1, self.end)) >= 0:
            if _NAME_START.match(data, at):
                found = self.file.at(Span(at, at + len(word)))
                if found.end - found.start == len(word) and found.type != "string_content":
                    yield found

    def uses(self) -> Iterator["PyNode"]:
        """Yields every occurrence of this expression in its scope."""
        return self.scope.find(self.text)

    @property
    def binder(self) -> "PyNode":
        """Returns the assignment, loop or `as` that gives this very occurrence a value."""
        target, parent = self, self.parent
        while parent.type.endswith(("pattern_list", "_pattern")) and parent.type != "as_pattern":
            target, parent = parent, parent.parent
        if parent.type == "as_pattern_target":
            return parent.parent
        binds = parent.type in (*_BINDERS, "named_expression") and target in (parent["left"], parent["name"])
        return parent if binds else PyNode(self.file, None)

    def binders(self) -> list["PyNode"]:
        """Lists the statements that bind this name in the scope where it is used."""
        scope = self.scope
        return [use.binder for use in self.uses() if use.binder and use.scope == scope]

    @property
    def bound_value(self) -> "PyNode":
        """Returns the value that a binder assigns."""
        return self.child(0) if self.type == "as_pattern" else self["right"] or self["value"]

    @property
    def parameter(self) -> "PyNode":
        """Returns the parameter of the enclosing function that has this name."""
        for parameter in self.scope["parameters"].children:
            if next((part.text for part in parameter.walk() if part.type == "identifier"), "") == self.text:
                return parameter
        return PyNode(self.file, None)

    @property
    def is_variable(self) -> bool:
        return self.type == "identifier" and self not in (self.parent["attribute"], self.parent["name"])

    def sources(self) -> Iterator["PyNode"]:
        """Yields every part of this expression, and of the values that its local names were given."""
        pending, seen = list[PyNode]([self]), set()
        while pending:
            for part in pending.pop().walk():
                yield part
                if part.is_variable and part.text not in seen:
                    seen.add(part.text)
                    pending += (binder.bound_value for binder in part.binders())

    def conditions(self) -> Iterator["PyNode"]:
        """Yields the tests that decide whether this node is reached, within its function."""
        scope = self.scope
        for parent in takewhile(lambda node: node != scope, self.ancestors()):
            tests = []
            if parent.type in _CONDITIONAL:
                tests = [parent["condition"]]
            elif parent.type == "boolean_operator":
                tests = [parent["left"]]
            elif parent.type == "conditional_expression":
                tests = parent.children[1:2]
            elif parent.type.endswith(("_comprehension", "generator_expression")):
                tests = [clause for clause in parent.children if clause.type == "if_clause"]
            yield from (test for test in tests if test and not test.holds(self))

    @property
    def is_tested(self) -> bool:
        """Returns True where this occurrence is what a condition or an assert asks about."""
        parent = self.parent
        if parent.type == "comparison_operator":
            return any(part.type == "none" for part in parent.children)
        if parent.type == "argument_list":
            return parent.parent["function"].text in ("isinstance", "hasattr", "callable", "type")
        return parent.type in _TESTS

    def is_expected_to_raise(self, *errors: str) -> bool:
        """Returns True under a handler, a `suppress` or a `raises` that names one of the errors."""
        for body in takewhile(lambda node: node.type != FUNCTION, self.ancestors()):
            if body.type == "block" and body.parent.type in ("try_statement", "with_statement"):
                clauses = [clause for clause in body.parent.children if clause.type == "except_clause"]
                heads = (part for clause in clauses or [body.parent] for part in clause.children)
                if any(head.type != "block" and head.names().intersection(errors) for head in heads):
                    return True
        return False
