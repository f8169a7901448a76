"""Splitting a file into units by its language's queries. docs/languages.md lists their captures."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.resources import files

from tree_sitter import Language, Node, Query, QueryCursor

from reflect_lsp.languages.syntax.nodes import (
    code_children,
    is_comment,
    is_prose,
    node_at,
    span_of,
    text_of,
    tree_of,
    walk,
)
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import MODULE, Unit

_AFTER_THE_END = re.compile(rb"[\s,;]*((//|#).*\s*|/\*.*\*/\s*)?")
_DECORATORS = ("decorator", "attribute_item")
_LONGEST_TITLE = 60


@cache
def query_file(package: str, name: str) -> str:
    return files(package).joinpath(f"{name}.scm").read_text("utf-8")


@cache
def _query(language: Language, source: str) -> Query:
    return Query(language, source)


class Parsed:
    """It keeps spans, never nodes, so that a tree can be freed while its snapshot lives."""

    def __init__(self, snapshot: Snapshot, language: Language, definitions: str, roles: str = "") -> None:
        self.snapshot = snapshot
        self.language = language
        self._definitions, self._role_source = definitions, roles or definitions

    @property
    def root(self) -> Node:
        return tree_of(self.language, self.snapshot.data).root_node

    def definitions(self) -> Iterator[dict[str, Node]]:
        query = _query(self.language, self._definitions)
        for _, captures in QueryCursor(query).matches(self.root):
            if "wrapper" not in captures:
                yield {name: nodes[0] for name, nodes in captures.items() if nodes}

    def role(self, name: str) -> frozenset[Span]:
        return self._roles.get(name, frozenset())

    def nodes_in(self, span: Span) -> Iterator[Node]:
        return walk(node_at(self.root, span), span)

    @cached_property
    def _roles(self) -> dict[str, frozenset[Span]]:
        captures = QueryCursor(_query(self.language, self._role_source)).captures(self.root)
        return {
            name: frozenset(span_of(node) for node in nodes if node.type != "comment")
            for name, nodes in captures.items()
        }


@dataclass
class Definition:
    name: str
    kind: str
    """`function`, `class`, `section`, `module`, or `group`, which counts only when it holds a unit."""
    statement: Span
    """With `export` and the like."""
    body: Span | None = None
    parameters: tuple[str, ...] = ()
    owner: str = ""
    documentation: Span | None = None
    whole: Span | None = None
    """Its lines, with the comments and decorators above. None when it shares one with other code."""
    children: list["Definition"] = field(default_factory=list)


def definitions(parsed: Parsed) -> list[Definition]:
    """In source order, nested ones too. Where two patterns match one statement, a function wins."""
    found: dict[Span, Definition] = {}
    for captures in parsed.definitions():
        kind = next(kind for kind in ("function", "class", "group", "section") if kind in captures)
        node = captures[kind]
        while node.parent and span_of(node.parent) in parsed.role("wrapper") and _is_alone(node, node.parent):
            node = node.parent
        value = captures.get("value", captures[kind])
        body = value.child_by_field_name("body") or captures.get("body")
        definition = Definition(
            _name(captures),
            kind,
            parsed.snapshot.stripped(span_of(node)),
            span_of(body) if body else None,
            _parameters(value),
            text_of(captures.get("owner")),
        )
        definition.whole, definition.documentation = _with_lines_above(parsed, node)
        other = found.get(definition.statement)
        if other is None or _rank(definition) > _rank(other):
            found[definition.statement] = definition
    return sorted(found.values(), key=lambda one: (one.statement.start, -one.statement.end))


def _rank(definition: Definition) -> tuple[bool, bool, bool]:
    return bool(definition.owner), definition.kind == "function", definition.body is not None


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
    for item in code_children(listed) or [listed] * (not listed.child_count):
        own = item.children_by_field_name("name") or item.children_by_field_name("pattern") or [item]
        names += ("".join(text_of(name).split()) for name in own)
    return tuple(names)


def _with_lines_above(parsed: Parsed, node: Node) -> tuple[Span | None, Span | None]:
    """A definition's lines, and the comment among them."""
    data, lines = parsed.snapshot.data, parsed.snapshot.lines
    start, end = node.start_byte, parsed.snapshot.stripped(span_of(node)).end
    if not _AFTER_THE_END.fullmatch(data, end, max(end, lines.start(lines.line_of(end - 1) + 1))):
        return None, None
    comments, above = list[Span](), node.prev_named_sibling
    while above and (is_comment(above) or above.type in _DECORATORS):
        if is_comment(above):
            is_close = lines.line_of(start) - lines.line_of(above.end_byte - 1) <= 1
            if not (is_close and _starts_line(parsed, above.start_byte)):
                break
            comments.append(span_of(above))
        start, above = above.start_byte, above.prev_named_sibling
    if not _starts_line(parsed, start):
        return None, None
    documentation = Span(comments[-1].start, comments[0].end) if comments else None
    return lines.whole(Span(start, end)), documentation


def _starts_line(parsed: Parsed, offset: int) -> bool:
    data = parsed.snapshot.data
    while offset and data[offset - 1] in b" \t\f":
        offset -= 1
    return not offset or data[offset - 1] in b"\r\n"


def split_units(parsed: Parsed, found: list[Definition]) -> dict[Unit, Definition]:
    """The module first, then the definitions in source order."""
    everything = parsed.snapshot.span
    module = Definition(MODULE, "module", everything, everything, whole=everything)
    around = [module]
    for definition in found:
        while not around[-1].statement.contains(definition.statement):
            around.pop()
        if definition.whole and around[-1].kind != "function":
            around[-1].children.append(definition)
            around.append(definition)
    for definition in (*reversed(found), module):
        definition.children = [one for one in definition.children if one.kind != "group" or one.children]
    units: dict[Unit, Definition] = {}
    stack = [(MODULE, module)]
    while stack:
        symbol, definition = stack.pop()
        units[_unit(parsed, symbol, definition)] = definition
        for child in reversed(definition.children):
            parts = ("" if definition is module else symbol, child.owner, child.name)
            stack.append((".".join(filter(None, parts)), child))
    return units


def _unit(parsed: Parsed, symbol: str, definition: Definition) -> Unit:
    snapshot, whole = parsed.snapshot, definition.whole
    assert whole is not None
    if definition.kind == "function":
        return Unit(symbol, "function", whole, (whole,), snapshot.slice(whole), definition.body is None)
    pieces = _own_lines(parsed, whole, [child.whole for child in definition.children if child.whole])
    return Unit(
        symbol,
        "module" if definition.kind == "module" else "class",
        whole,
        tuple(pieces),
        "\n".join(map(snapshot.slice, pieces)),
        _is_trivial(parsed, definition),
    )


def _own_lines(parsed: Parsed, whole: Span, taken: list[Span]) -> list[Span]:
    """Blank lines part the pieces, so that the text stays the same when a definition moves between two."""
    lines, pieces = parsed.snapshot.lines, list[Span]()
    others = {row for span in taken for row in lines.covered(span)}
    previous = -2
    for row in (row for row in lines.covered(whole) if row not in others):
        line = lines.span(row)
        if parsed.snapshot.slice(line).strip() or is_prose(
            node_at(parsed.root, Span(line.end, line.end + 1))
        ):
            pieces.append(Span(pieces.pop().start, line.end) if previous == row - 1 else line)
            previous = row
    return pieces


def _is_trivial(parsed: Parsed, definition: Definition) -> bool:
    if definition.body is None:
        return True
    body = parsed.root if definition.kind == "module" else node_at(parsed.root, definition.body)
    idle = parsed.role("inert") | parsed.role("import") | {child.statement for child in definition.children}
    return all(span_of(node) in idle or node.type == "decorator" for node in code_children(body))
