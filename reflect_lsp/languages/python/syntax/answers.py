"""Python's answers to the questions that every grammar is asked."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from reflect_lsp.languages.python.syntax import (
    grammar,
    imports,
    nodes,
    outline,
    statements,
    tokens,
)
from reflect_lsp.languages.python.syntax.grammar import Node, root_of
from reflect_lsp.languages.python.syntax.nodes import span_of, text_of
from reflect_lsp.languages.syntax import fitting
from reflect_lsp.languages.syntax.tree import TreeSyntax, capture_names
from reflect_lsp.text.snapshot import Grammar, Snapshot
from reflect_lsp.text.spans import Edit, Span, cover
from reflect_lsp.text.syntax import Extent, Function, Import, Statement, Syntax, Tokens
from reflect_lsp.text.units import Unit

_ASSIGNED = re.compile(r"^[ \t]*(\w+)[ \t]*(?::|=(?!=))", re.MULTILINE)
_ASSIGNED_ON_SELF = re.compile(r"\b(?:self|cls)\.(\w+)[ \t]*(?::|=(?!=))")
_IMPORTED = re.compile(r"(?:\bimport |^[ \t]+(?=[\w ]+,$))(.*)", re.MULTILINE)
SUPPRESSION = re.compile(
    r"#\s*(?:noqa|nosec|(?:type|ty|reflect|pyright|ruff|flake8|pylint|mypy)\s*:\s*(?:ignore|noqa|disable|file-ignore)"
    r"|doctest\s*:\s*\+SKIP)[^#\r\n]*",
    re.IGNORECASE,
)


class PythonSyntax(TreeSyntax):
    _language = grammar.LANGUAGE

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    @property
    def _root(self) -> Node:
        return root_of(self._snapshot)

    @cached_property
    def _outline(self) -> outline.Outline:
        return outline.Outline(self._snapshot)

    def units(self) -> tuple[Unit, ...]:
        return statements.split_units(self._snapshot.data)

    def has_error(self, within: Span | None = None) -> bool:
        return (nodes.node_at(self._root, within) if within else self._root).has_error

    def snap(self, span: Span) -> tuple[Span, str]:
        place, kind = self.node_at(span)
        return (self.statements_over(span), "block") if kind in grammar.BODIES else (place, kind)

    def statement_at(self, offset: int) -> Extent | None:
        statement = nodes.statement_at(self._root, offset)
        return Extent(span_of(statement), nodes.header(statement)) if statement else None

    def statements_over(self, span: Span) -> Span:
        around = nodes.ancestors(nodes.node_at(self._root, span))
        body = next((node for node in around if node.type in grammar.BODIES), None)
        run = (
            [span_of(child) for child in body.named_children if span_of(child).overlaps(span)] if body else []
        )
        return cover(run) if run else span

    def statements_in(self, span: Span) -> list[Statement]:
        return statements.statements_in(self._snapshot, span)

    def functions_in(self, span: Span) -> list[Function]:
        return statements.functions_in(self._snapshot, span)

    def comments_in(self, span: Span) -> list[Span]:
        data, found = self._snapshot.data, list[Span]()
        at = data.find(b"#", span.start, span.end)
        while at >= 0:
            place, kind = self.node_at(Span(at, at + 1))
            if kind == "comment":
                found.append(Span(place.start, self._snapshot.lines.whole(Span(at, at)).end))
            at = data.find(b"#", place.end if kind == "comment" else at + 1, span.end)
        return found

    def comment_line(self, span: Span) -> int:
        lines = self._snapshot.lines
        for line in range(lines.line_of(span.start), len(lines)):
            end = lines.span(line).end
            is_last = end >= len(self._snapshot.data)
            around = () if is_last else nodes.ancestors(nodes.node_at(self._root, Span(end, end + 1)))
            continued = lines.text(line).endswith("\\") and not self.comments_in(lines.span(line))
            if not continued and not any(node.type == "string" for node in around):
                return line
        return len(lines) - 1

    def tokens(self, span: Span, prose: bool = True) -> Tokens:
        return tokens.tokens(self._root, span, prose)

    def plain_tokens(self, span: Span) -> Tokens:
        return tokens.plain_tokens(self._root, span)

    def spellings(self, span: Span) -> Iterable[Tokens]:
        return tokens.spellings(self._root, span)

    def names_used(self, unit: Unit) -> set[str]:
        return set.union(*outline.names_used(self._snapshot, unit))

    def names_defined(self, unit: Unit, lines: str) -> set[str]:
        names = set(_ASSIGNED_ON_SELF.findall(lines))
        if unit.kind != "function":
            names.update(_ASSIGNED.findall(lines))
        if unit.kind == "module":
            names.update(re.findall(r"\w+", " ".join(_IMPORTED.findall(lines))))
        else:
            # Nobody names `__init__`: its callers name the class.
            names.add(unit.symbol.removesuffix(".__init__").rpartition(".")[2])
        return names

    def uses(self, unit: Unit) -> list[str]:
        return self._outline.context(unit)

    def references(self, span: Span) -> list[Span]:
        return outline.references(self._snapshot, span)

    def sites_of(self, name: str) -> list[Span]:
        return outline.sites_of(self._snapshot, name)

    def bases(self, unit: Unit) -> list[Span]:
        return outline.bases(self._snapshot, unit)

    def documentation(self, unit: Unit) -> Span | None:
        docstring = outline.docstring_of(self._snapshot, unit)
        return span_of(docstring) if docstring else None

    def imports(self) -> list[Import]:
        return [
            Import(span_of(node), outline.imported_names(node) or {"*": text_of(node)})
            for node in self._root.named_children
            if node.type in grammar.IMPORTS
        ]

    def module_statements(self) -> list[str]:
        module = self._snapshot.units[0]
        return [
            text_of(statement)
            for statement in outline.module_statements(self._snapshot)
            if module.overlaps(span_of(statement)) and statement.type not in grammar.IMPORTS
        ]

    def module_names(self) -> set[str]:
        bound = (pair for statement in self.imports() for pair in statement.names.items())
        # `import os.path` beside `import os` binds the same module.
        names = {name for name, line in bound if not line.startswith(f"import {name}")}
        names.update(filter(None, map(outline.assigned_name, outline.module_statements(self._snapshot))))
        return names | {unit.symbol for unit in self._snapshot.units}

    def with_imports(self, edits: Iterable[Edit], added: Sequence[str]) -> tuple[Edit, ...]:
        return imports.with_imports(self._snapshot, edits, added)

    def fitted(self, span: Span, quote: str, replacement: str) -> Edit:
        edge = Span(span.start - 1, span.start + 1)
        around = nodes.ancestors(nodes.node_at(self._root, edge)) if span.start else ()
        in_string = any(node.type == "string" for node in around)
        return fitting.fitted(self._snapshot, span, quote, replacement, grammar.BLOCKS, in_string)


class PythonGrammar:
    name = "python"
    comment = "#"
    constructor = "__init__"
    suppression = SUPPRESSION

    def decode(self, raw: bytes) -> tuple[str, str]:
        return grammar.decode(raw)

    def check_limits(self, data: bytes) -> None:
        grammar.check_limits(data)

    def syntax_of(self, snapshot: Snapshot) -> Syntax:
        return PythonSyntax(snapshot)

    def module_name(self, path: Path) -> str:
        return (path.parent if path.stem in ("__init__", "__main__") else path).stem

    def defines(self, name: str) -> re.Pattern[bytes]:
        return re.compile(rb"(?:def|class) +%b\b" % re.escape(name.encode(errors="replace")))

    def is_import(self, line: str) -> bool:
        return imports.is_import(line)

    def capture_names(self, source: str) -> set[str]:
        return capture_names(grammar.LANGUAGE, source)


GRAMMAR: Grammar = PythonGrammar()
