"""Gives the answers that every tree-sitter grammar gives alike, and runs the queries that critics write.

A query splits a file into units. docs/languages.md lists its captures.
"""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from importlib.resources import files

from tree_sitter import Language, Node, Query, QueryCursor, QueryError

from reflect_lsp.languages.syntax import layout, nodes
from reflect_lsp.languages.syntax.nodes import node_at, span_of, text_of
from reflect_lsp.languages.syntax.text import TextSyntax
from reflect_lsp.text import MODULE, Grammar, Snapshot, Span, Tokens, Unit, cover
from reflect_lsp.text.syntax import BadQueryError, Function

_AFTER_THE_END = re.compile(rb"[\s,;]*((//|#).*\s*|/\*.*\*/\s*)?")
_DECORATORS = ("decorator", "attribute_item")
_LONGEST_TITLE = 60
_PREDICATES = ("eq?", "not-eq?", "match?", "not-match?", "any-of?", "not-any-of?")
_STRING_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\])*"|;[^\n]*')


@cache
def query_file(folder: str, name: str) -> str:
    return files(f"reflect_lsp.languages.{folder}").joinpath(f"{name}.scm").read_text("utf-8")


@lru_cache(maxsize=256)
def compiled(language: Language, source: str) -> Query:
    """Raises BadQueryError."""
    bare = _STRING_OR_COMMENT.sub("", source)
    for found in re.finditer(r"\(\s*#([^\s()]*)", bare):
        # tree-sitter lets an unknown predicate match everything.
        if found[1] not in _PREDICATES:
            known = ", ".join(f"#{name}" for name in _PREDICATES)
            row = bare.count("\n", 0, found.start())
            raise BadQueryError(f"unknown predicate #{found[1]}; use {known}", row)
    try:
        return Query(language, source)
    except (QueryError, re.error) as error:
        place = re.search(r"at row (\d+)", str(error))
        message = re.sub(r" at row \d+, column \d+", "", str(error))
        raise BadQueryError(message, int(place[1]) if place else 0) from None


class TreeGrammar(Grammar):
    @property
    @abstractmethod
    def parsers(self) -> Sequence[Language]:
        """Lists a grammar for each dialect."""

    def capture_names(self, source: str) -> set[str]:
        """A query has to compile in only one dialect."""
        for parser in self.parsers:
            try:
                query = compiled(parser, source)
                return set(map(query.capture_name, range(query.capture_count)))
            except BadQueryError as error:
                refusal = error
        raise refusal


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


class TreeSyntax(TextSyntax):
    """Keeps spans and never nodes, so that a tree can be freed while its snapshot lives."""

    def __init__(self, snapshot: Snapshot, language: Language, roles: str, definitions: str) -> None:
        """The captures of `roles` give nodes their roles, such as `@import`. Those of `definitions` make units."""
        super().__init__(snapshot)
        self._language, self._role_query, self._definition_query = language, roles, definitions

    @property
    def _root(self) -> Node:
        return nodes.tree_of(self._language, self._snapshot.data).root_node

    @cached_property
    def _roles(self) -> defaultdict[str, set[Span]]:
        roles = defaultdict[str, set[Span]](set)
        for name, some in self._captures(self._snapshot.span).items():
            roles[name].update(span_of(node) for node in some if node.is_error or not node.is_extra)
        return roles

    def _captured(self, role: str, span: Span) -> list[Span]:
        """Finds the nodes of a role within a span, without a query of the whole file."""
        return sorted(filter(span.contains, map(span_of, self._captures(span).get(role, ()))))

    def _captures(self, span: Span) -> dict[str, list[Node]]:
        cursor = QueryCursor(compiled(self._language, self._role_query))
        cursor.set_byte_range(span.start, span.end)
        return cursor.captures(self._root)

    def _nodes_in(self, span: Span) -> Iterator[Node]:
        return nodes.walk(node_at(self._root, span), span)

    def _node_at_end_of(self, row: int) -> Node:
        """Returns the node that holds a line's line break."""
        end = self._snapshot.lines.span(row).end
        return node_at(self._root, Span(end, end + 1))

    @cached_property
    def _has_error(self) -> bool:
        return self._root.has_error

    def has_error(self, within: Span | None = None) -> bool:
        if within is None or not self._has_error:
            return self._has_error
        return any(node.is_error or node.is_missing for node in self._nodes_in(within))

    def node_at(self, span: Span) -> tuple[Span, str]:
        node = node_at(self._root, span)
        return span_of(node), node.type

    def in_prose(self, span: Span) -> bool:
        return nodes.is_prose(node_at(self._root, span))

    def _in_string(self, span: Span) -> bool:
        edge = Span(span.start - 1, span.start + 1)
        return span.start > 0 and any(map(nodes.is_string, nodes.ancestors(node_at(self._root, edge))))

    def normal_form(self, spans: Sequence[Span]) -> Tokens:
        form = layout.normal_form(self._snapshot, self._root, spans)
        return super().normal_form(spans) if form is None else form

    def matches(self, source: str) -> Iterator[dict[str, Span]]:
        # A query may name a node that only another dialect has.
        with suppress(BadQueryError):
            for _, captures in QueryCursor(compiled(self._language, source)).matches(self._root):
                yield {name: cover(map(span_of, some)) for name, some in captures.items() if some}

    def tree_lines(self) -> Iterator[str]:
        stack: list[tuple[int, str | None, Node]] = [(0, None, self._root)]
        while stack:
            depth, label, node = stack.pop()
            leaf = "" if node.named_child_count else f"  {text_of(node)}"
            yield f"{'  ' * depth}{f'{label}: ' if label else ''}({node.type}){leaf}"
            children = enumerate(node.named_children)
            stack += reversed([(depth + 1, node.field_name_for_named_child(i), c) for i, c in children])

    def units(self) -> tuple[Unit, ...]:
        return tuple(self._units)

    def documentation(self, unit: Unit) -> Span | None:
        return self._units[unit].documentation if unit in self._units else None

    def functions_in(self, span: Span) -> list[Function]:
        found = (one for one in self._definitions if one.kind == "function" and one.statement.overlaps(span))
        return [Function(one.name, one.parameters, self._does_nothing(one.body)) for one in found]

    def _does_nothing(self, body: Span | None) -> bool:
        return body is not None and not self._snapshot.slice(body).strip("{} \t\r\n")

    @cached_property
    def _definitions(self) -> list[Definition]:
        """Lists the definitions in source order, with the nested ones."""
        found: dict[Span, Definition] = {}
        for _, captures in QueryCursor(compiled(self._language, self._definition_query)).matches(self._root):
            if "wrapper" not in captures:
                one = self._definition({name: some[0] for name, some in captures.items() if some})
                if one.statement not in found or one.rank > found[one.statement].rank:
                    found[one.statement] = one
        return sorted(found.values(), key=lambda one: (one.statement.start, -one.statement.end))

    def _definition(self, captures: dict[str, Node]) -> Definition:
        kind = next(kind for kind in ("function", "class", "group", "section") if kind in captures)
        node = captures[kind]
        value = captures.get("value", node)
        body = value.child_by_field_name("body") or captures.get("body")
        while node.parent and span_of(node.parent) in self._roles["wrapper"] and _is_alone(node, node.parent):
            node = node.parent
        statement = self._snapshot.stripped(span_of(node))
        inside = span_of(body) if body else None
        whole, documentation = _with_lines_above(self._snapshot, node)
        parameters = nodes.parameters(value)
        owner = text_of(captures.get("owner"))
        return Definition(_name(captures), kind, statement, inside, whole, documentation, parameters, owner)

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
        own = (row for row in lines.covered(whole) if row not in taken)
        filled = (row for row in own if lines.text(row).strip() or nodes.is_prose(self._node_at_end_of(row)))
        pieces = lines.runs(filled)
        text, is_trivial = snapshot.text_of(pieces), self._is_trivial(definition)
        return Unit(symbol, "module" if symbol == MODULE else "class", whole, pieces, text, is_trivial)

    def _is_trivial(self, definition: Definition) -> bool:
        if definition.body is None:
            return True
        body = self._root if definition.kind == "module" else node_at(self._root, definition.body)
        nested = {child.statement for child in definition.children}
        idle = self._roles["inert"] | self._roles["import"] | nested
        return all(span_of(node) in idle or node.type == "decorator" for node in nodes.code_children(body))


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


def _with_lines_above(snapshot: Snapshot, node: Node) -> tuple[Span | None, Span | None]:
    """Returns a definition's lines, and the comment among them."""
    data, lines = snapshot.data, snapshot.lines
    start, end = node.start_byte, snapshot.stripped(span_of(node)).end
    if not _AFTER_THE_END.fullmatch(data, end, max(end, lines.start(lines.line_of(end - 1) + 1))):
        return None, None
    comments, above = list[Span](), node.prev_named_sibling
    while above and (nodes.is_comment(above) or above.type in _DECORATORS):
        if nodes.is_comment(above):
            is_close = lines.line_of(start) - lines.line_of(above.end_byte - 1) <= 1
            if not (is_close and _starts_line(snapshot, above.start_byte)):
                break
            comments.append(span_of(above))
        start, above = above.start_byte, above.prev_named_sibling
    if not _starts_line(snapshot, start):
        return None, None
    return lines.whole(Span(start, end)), Span(comments[-1].start, comments[0].end) if comments else None


def _starts_line(snapshot: Snapshot, offset: int) -> bool:
    start = snapshot.lines.start(snapshot.lines.line_of(offset))
    return not snapshot.data[start:offset].strip(b" \t\f")
