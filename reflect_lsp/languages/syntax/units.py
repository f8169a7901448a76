"""Splits a file into units by its language's queries. docs/languages.md lists their captures."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from tree_sitter import Language, Node, QueryCursor

from reflect_lsp.languages.syntax.nodes import code_children, is_comment, is_prose, node_at, span_of, text_of
from reflect_lsp.languages.syntax.tree import TreeSyntax, compiled
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.syntax import Function
from reflect_lsp.text.units import MODULE, Unit

_AFTER_THE_END = re.compile(rb"[\s,;]*((//|#).*\s*|/\*.*\*/\s*)?")
_DECORATORS = ("decorator", "attribute_item")
_LONGEST_TITLE = 60


@dataclass
class Definition:
    name: str
    kind: str
    """The kind is `function`, `class`, `section`, `module`, or `group`, which counts only when it holds a unit."""
    statement: Span
    """The statement includes `export` and the like."""
    body: Span | None
    whole: Span | None
    """Covers its lines, with the comments and decorators above. It is None when other code shares a line."""
    documentation: Span | None = None
    parameters: tuple[str, ...] = ()
    owner: str = ""
    children: list["Definition"] = field(default_factory=list)

    @property
    def rank(self) -> tuple[bool, bool, bool]:
        """Where two patterns match one statement, the higher rank wins."""
        return bool(self.owner), self.kind == "function", self.body is not None


class QuerySyntax(TreeSyntax):
    """A query finds the definitions, and each becomes a unit."""

    def __init__(self, snapshot: Snapshot, language: Language, roles: str, definitions: str) -> None:
        super().__init__(snapshot, language, roles)
        self._definition_query = definitions

    def units(self) -> tuple[Unit, ...]:
        return tuple(self._units)

    def documentation(self, unit: Unit) -> Span | None:
        return self._units[unit].documentation if unit in self._units else None

    def functions_in(self, span: Span) -> list[Function]:
        return [
            Function(one.name, one.parameters, self._does_nothing(one.body))
            for one in self._definitions
            if one.kind == "function" and one.statement.overlaps(span)
        ]

    def _does_nothing(self, body: Span | None) -> bool:
        return body is not None and not self._snapshot.slice(body).strip("{} \t\r\n")

    @cached_property
    def _definitions(self) -> list[Definition]:
        """Lists the definitions in source order, with the nested ones."""
        found: dict[Span, Definition] = {}
        for _, captures in QueryCursor(compiled(self._language, self._definition_query)).matches(self._root):
            if "wrapper" not in captures:
                one = self._definition({name: nodes[0] for name, nodes in captures.items() if nodes})
                if one.statement not in found or one.rank > found[one.statement].rank:
                    found[one.statement] = one
        return sorted(found.values(), key=lambda one: (one.statement.start, -one.statement.end))

    def _definition(self, captures: dict[str, Node]) -> Definition:
        kind = next(kind for kind in ("function", "class", "group", "section") if kind in captures)
        node = captures[kind]
        value = captures.get("value", node)
        body = value.child_by_field_name("body") or captures.get("body")
        while node.parent and span_of(node.parent) in self._role("wrapper") and _is_alone(node, node.parent):
            node = node.parent
        return Definition(
            _name(captures),
            kind,
            self._snapshot.stripped(span_of(node)),
            span_of(body) if body else None,
            *_with_lines_above(self._snapshot, node),
            _parameters(value),
            text_of(captures.get("owner")),
        )

    @cached_property
    def _units(self) -> dict[Unit, Definition]:
        """Lists the module first, then the definitions in source order."""
        everything = self._snapshot.span
        module = Definition(MODULE, "module", everything, everything, everything)
        around = [module]
        for definition in self._definitions:
            while not around[-1].statement.contains(definition.statement):
                around.pop()
            if definition.whole and around[-1].kind != "function":
                around[-1].children.append(definition)
                around.append(definition)
        for definition in (*reversed(self._definitions), module):
            definition.children = [one for one in definition.children if one.kind != "group" or one.children]
        units: dict[Unit, Definition] = {}
        stack = [(MODULE, module)]
        while stack:
            symbol, definition = stack.pop()
            units[self._unit(symbol, definition)] = definition
            for child in reversed(definition.children):
                parts = ("" if definition is module else symbol, child.owner, child.name)
                stack.append((".".join(filter(None, parts)), child))
        return units

    def _unit(self, symbol: str, definition: Definition) -> Unit:
        snapshot, lines, whole = self._snapshot, self._snapshot.lines, definition.whole
        assert whole is not None
        if definition.kind == "function":
            return Unit(symbol, "function", whole, (whole,), snapshot.slice(whole), definition.body is None)
        taken = {row for child in definition.children if child.whole for row in lines.covered(child.whole)}
        # Blank lines part the pieces, so that the text stays the same when a definition moves between two.
        pieces = lines.runs(
            row
            for row in lines.covered(whole)
            if row not in taken and (lines.text(row).strip() or is_prose(self._node_at_end_of(row)))
        )
        text, is_trivial = snapshot.text_of(pieces), self._is_trivial(definition)
        return Unit(symbol, "module" if symbol == MODULE else "class", whole, pieces, text, is_trivial)

    def _is_trivial(self, definition: Definition) -> bool:
        if definition.body is None:
            return True
        body = self._root if definition.kind == "module" else node_at(self._root, definition.body)
        idle = self._role("inert") | self._role("import") | {child.statement for child in definition.children}
        return all(span_of(node) in idle or node.type == "decorator" for node in code_children(body))


def _is_alone(node: Node, parent: Node) -> bool:
    return sum(child.type == node.type for child in parent.named_children) == 1


def _name(captures: dict[str, Node]) -> str:
    """A symbol's parts are words: a model repeats them, and dots keep them apart."""
    name = text_of(captures.get("name"))
    if re.fullmatch(r"\w+(::~?\w+)+", name):
        return name.replace("::", ".")
    if "title" in captures or not re.fullmatch(r"[\w$#]+", name):
        words = re.findall(r"\w+", f"{name} {text_of(captures.get('title'))}")
        return "_".join(words)[:_LONGEST_TITLE] or "default"
    return name


def _parameters(function: Node) -> tuple[str, ...]:
    listed = function.child_by_field_name("parameters") or function.child_by_field_name("parameter")
    if listed is None:
        return ()
    names: list[str] = []
    for item in code_children(listed) if listed.child_count else [listed]:
        own = item.children_by_field_name("name") or item.children_by_field_name("pattern") or [item]
        names += ("".join(text_of(name).split()) for name in own)
    return tuple(names)


def _with_lines_above(snapshot: Snapshot, node: Node) -> tuple[Span | None, Span | None]:
    """Returns a definition's lines, and the comment among them."""
    data, lines = snapshot.data, snapshot.lines
    start, end = node.start_byte, snapshot.stripped(span_of(node)).end
    if not _AFTER_THE_END.fullmatch(data, end, max(end, lines.start(lines.line_of(end - 1) + 1))):
        return None, None
    comments, above = list[Span](), node.prev_named_sibling
    while above and (is_comment(above) or above.type in _DECORATORS):
        if is_comment(above):
            is_close = lines.line_of(start) - lines.line_of(above.end_byte - 1) <= 1
            if not (is_close and _starts_line(data, above.start_byte)):
                break
            comments.append(span_of(above))
        start, above = above.start_byte, above.prev_named_sibling
    if not _starts_line(data, start):
        return None, None
    return lines.whole(Span(start, end)), Span(comments[-1].start, comments[0].end) if comments else None


def _starts_line(data: bytes, offset: int) -> bool:
    while offset and data[offset - 1] in b" \t\f":
        offset -= 1
    return not offset or data[offset - 1] in b"\r\n"
