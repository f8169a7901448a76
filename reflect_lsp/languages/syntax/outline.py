"""Splits a file into units by a tree-sitter query. docs/languages.md lists the query's captures.

A language that has an outline needs only a grammar and that query.
"""

import re
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib import import_module
from itertools import accumulate, groupby

from tree_sitter import Language, Node, QueryCursor

from reflect_lsp.languages.syntax.nodes import (
    ancestors,
    code_children,
    is_comment,
    is_prose,
    node_at,
    span_of,
    text_of,
)
from reflect_lsp.languages.syntax.text import TextGrammar, TextSyntax, blocks, empty_module
from reflect_lsp.languages.syntax.tree import TreeGrammar, TreeSyntax, compiled, query_file
from reflect_lsp.settings.languages import BY_NAME
from reflect_lsp.text import MODULE, Snapshot, Span, Unit
from reflect_lsp.text.syntax import Function, Syntax

_AFTER_THE_END = re.compile(rb"[\s,;]*((//|#).*\s*|/\*.*\*/\s*)?")
_DECORATORS = ("decorator", "attribute_item")
_LONGEST_TITLE = 60
_DEEPEST = 200
_BRACKET = re.compile(rb"[(\[{}\])]")
_MARGIN = re.compile(rb"(?:^|[\r\n])((?:[ \t]|[-?:] )+)")
_MANY_HEREDOCS = re.compile(rb"<<[-~<]?\W?\w{100}|(?:<<[-~]?\W?[A-Za-z_]+\W?[ ,]+){10}")
_CPP = re.compile(
    rb"(?m)^[ \t]*(?:(?:class|namespace)\b[\w: ]*(?:[:{].*|;)?\r?$|template *<|(?:public|private):)"
)
_STRING = re.compile(r"string|heredoc_redirect|^(here|now)doc(_body)?$|_scalar|attribute_value|_tag$")
_WRAPS = re.compile(
    r"argument|parameter|invocation|call|binary|ternary|conditional|assignment|declarator|parenthesized"
    r"|(field|navigation|access)_expression|command$|pipeline|^list$|_tag$"
)
"""In these nodes a line break only wraps a statement."""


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


class OutlineSyntax(QuerySyntax):
    """The grammar may misread a template or a dialect, so nothing but the units and spans rests on it."""

    def units(self) -> tuple[Unit, ...]:
        """The lines between the definitions are cut as a text is. Any line may hold a fault."""
        snapshot, row, units = self._snapshot, 0, [empty_module(self._snapshot)]
        for unit in list(self._units)[1:]:
            rows = snapshot.lines.covered(unit.span)
            units += [*blocks(snapshot, range(row, rows[0]), kind="module"), replace(unit, trivial=False)]
            row = max(row, rows[-1] + 1)
        return (*units, *blocks(snapshot, range(row, len(snapshot.lines)), kind="module"))

    def _continues(self, row: int) -> bool:
        return super()._continues(row) or bool(_WRAPS.search(self._node_at_end_of(row).type))

    def comment_line(self, span: Span) -> int:
        """A comment would become part of a string that spans lines, so it goes above that."""
        lines, row = self._snapshot.lines, super().comment_line(span)
        around = ancestors(self._node_at_end_of(max(row - 1, 0)))
        strings = [span_of(node) for node in around if _STRING.search(node.type)]
        return super().comment_line(strings[-1]) if strings and lines.start(row) < strings[-1].end else row

    def snap(self, span: Span) -> tuple[Span, str]:
        """A quote in a long text, or across several nodes, stays as it is."""
        place, kind = self.node_at(span)
        return (place, kind) if self._snapshot.lines.whole(span).contains(place) else (span, "text")

    def comments_in(self, span: Span) -> list[Span]:
        """A template's own comments, and those of a script in it, are text to the grammar."""
        found = [self._snapshot.stripped(span_of(n)) for n in self._nodes_in(span) if is_comment(n)]
        if self._snapshot.grammar.name in ("html", "php", "yaml", "json") or self.has_error():
            found += (one for one in super().comments_in(span) if not any(map(one.overlaps, found)))
        return sorted(found)


class SectionSyntax(OutlineSyntax):
    """Reads settings and markup, where order counts. A section only lends its name to the blocks in it."""

    def units(self) -> tuple[Unit, ...]:
        snapshot, row, units = self._snapshot, 0, [empty_module(self._snapshot)]
        symbols = [MODULE] * len(snapshot.lines)
        for section in self._units:
            rows = snapshot.lines.covered(section.span)
            symbols[rows.start : rows.stop] = [section.symbol] * len(rows)
        for symbol, run in groupby(symbols):
            rows = range(row, row := row + len(list(run)))
            units += blocks(snapshot, rows, symbol)
        return tuple(units)


class OutlineGrammar(TreeGrammar, TextGrammar):
    definition = b"NAME"

    @property
    def parsers(self) -> list[Language]:
        return [_parser(self.name)]

    def syntax_of(self, snapshot: Snapshot) -> Syntax:
        name, data = self.name, snapshot.data
        # Kotlin's scanner would look for the end of an annotation on the last line for ever.
        if _is_too_deep(data) or (name == "kotlin" and b"@" in data.rpartition(b"\n")[2]):
            return TextSyntax(snapshot)
        # C and C++ both name their headers `.h`.
        if name == "c" and snapshot.path and snapshot.path.suffix == ".h" and _CPP.search(data):
            name = "cpp"
        query = query_file("outlines", name)
        syntax = SectionSyntax if "@section" in query else OutlineSyntax
        return syntax(snapshot, _parser(name), query, query)


@cache
def _parser(name: str) -> Language:
    """Imports a grammar when the first of its files is parsed."""
    module, _, function = (BY_NAME[name].parser or f"tree_sitter_{name}.language").partition(".")
    return Language(getattr(import_module(module), function)())


def _is_too_deep(data: bytes) -> bool:
    """Some scanners overflow a buffer, and a query takes quadratic time. Such a file is read as text."""
    depths = accumulate(1 if bracket in b"([{" else -1 for bracket in _BRACKET.findall(data))
    if _MANY_HEREDOCS.search(data):
        return True
    return max(depths, default=0) > _DEEPEST or max(map(len, _MARGIN.findall(data)), default=0) > _DEEPEST
