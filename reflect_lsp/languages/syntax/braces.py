"""The syntax of a language with braces and tools. Beyond an outline, it knows statements, names and imports."""

import codecs
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from tree_sitter import Language, Node

from reflect_lsp.languages.syntax.fitting import Blocks
from reflect_lsp.languages.syntax.nodes import is_name, is_prose, is_string, node_at, span_of, text_of
from reflect_lsp.languages.syntax.outline import OutlineSyntax
from reflect_lsp.languages.syntax.statements import Statements, tokens
from reflect_lsp.languages.syntax.tree import capture_names
from reflect_lsp.languages.syntax.units import Definition, Parsed, query_file
from reflect_lsp.text.limits import UnreadableError, check_size, decode_utf8
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span
from reflect_lsp.text.syntax import BadQueryError, Extent, Import, Statement, Syntax, Tokens
from reflect_lsp.text.units import Unit
from reflect_lsp.text.words import aliases_in, whole_words

_LONGEST_CONSTANT, _LONGEST_SIGNATURE = 100, 300


class BraceSyntax(OutlineSyntax):
    def __init__(self, parsed: Parsed, grammar: "BraceGrammar") -> None:
        super().__init__(parsed, grammar.blocks)
        self._grammar = grammar

    @cached_property
    def _statements(self) -> Statements:
        spans = {one.statement for one in self._units.values() if one.kind != "module"}
        return Statements(
            self._parsed, spans | {d.statement for d in self._definitions if d.kind == "function"}
        )

    def units(self) -> tuple[Unit, ...]:
        return tuple(self._units)

    def snap(self, span: Span) -> tuple[Span, str]:
        place, kind = self.node_at(span)
        run = self.statements_over(span)
        return (run, "block") if place.contains(run) and place != run else (place, kind)

    def statement_at(self, offset: int) -> Extent | None:
        """The comment and the decorators above a definition lead to it."""
        own = self._units[self._snapshot.unit_at(offset)]
        return self._statements.at(max(offset, own.statement.start))

    def statements_over(self, span: Span) -> Span:
        return self._statements.over(span)

    def statements_in(self, span: Span) -> list[Statement]:
        return self._statements.within(span)

    def _does_nothing(self, function: Definition) -> bool:
        """It at most returns a constant, or gives up."""
        body, stubs = function.body, self._parsed.role("stub")
        names = (span_of(node) for node in self._parsed.nodes_in(body) if _is_a_value(node)) if body else ()
        return all(any(stub.contains(name) for stub in stubs) for name in names)

    def comments_in(self, span: Span) -> list[Span]:
        found = (span_of(node) for node in self._parsed.nodes_in(span) if node.type == "comment")
        return [self._snapshot.stripped(comment) for comment in found]

    def comment_line(self, span: Span) -> int:
        lines = self._snapshot.lines
        for line in range(lines.line_of(span.start), len(lines)):
            end = lines.span(line).end
            node = node_at(self._parsed.root, Span(end, end + 1))
            # Between two tags, what looks like a comment is shown on the page.
            if (
                not (is_prose(node) or is_string(node) or node.type == "jsx_element")
                or node.type == "comment"
            ):
                return line
        return len(lines) - 1

    def tokens(self, span: Span, prose: bool = True) -> Tokens:
        return tokens(self._parsed, span, prose)

    def names_used(self, unit: Unit) -> set[str]:
        return {self._snapshot.slice(name) for piece in unit.pieces for name in self._uses_in(piece)}

    def _uses_in(self, span: Span) -> list[Span]:
        names = (span_of(node) for node in self._parsed.nodes_in(span) if is_name(node))
        return [name for name in names if name not in self._parsed.role("declared") and span.contains(name)]

    def names_defined(self, unit: Unit, lines: str) -> set[str]:
        # Nobody names a constructor: its callers name the class.
        own = unit.symbol.removesuffix(f".{self._snapshot.grammar.constructor}").rpartition(".")[2]
        if unit.kind == "function":
            return {own}
        declared = (found[found.lastindex or 0] for found in self._grammar.assigned.finditer(lines))
        names = set(re.findall(r"[\w$]+", " ".join(declared)))
        return names if unit.kind == "module" else names | {own}

    def uses(self, unit: Unit) -> list[str]:
        names = [unit.symbol.rpartition(".")[0], *sorted(self.names_used(unit))]
        found = (pair for name in names for pair in self._outline.get(name, ()))
        return list(dict.fromkeys(line for symbol, line in found if symbol != unit.symbol))

    @cached_property
    def _outline(self) -> dict[str, list[tuple[str, str]]]:
        """For each name, a line on each thing of that name, with the symbol of the unit that holds it."""
        outline: dict[str, list[tuple[str, str]]] = defaultdict(list)
        module, *others = self._units
        for unit in others:
            one = self._units[unit]
            head = Span(one.statement.start, one.body.start if one.body else one.statement.end)
            is_short = unit.kind == "class" and one.statement.end - one.statement.start < _LONGEST_SIGNATURE
            line = self._on_one_line(one.statement if is_short and not one.children else head)
            owner = "" if one.owner else unit.symbol.rpartition(".")[0]
            outline[unit.name].append((unit.symbol, f"{owner}: {line}" if owner else line))
        for statement in self.imports():
            for name, line in statement.names.items():
                outline[name].append((module.symbol, line))
        for span in self._own_statements():
            line = self._on_one_line(span)
            for name in self._bound_by(span):
                # Cutting a value short could hide from the masker that it is a credential.
                outline[name].append(
                    (module.symbol, line if len(line) <= _LONGEST_CONSTANT else f"{name} = ...")
                )
        return dict(outline)

    def _on_one_line(self, span: Span) -> str:
        return " ".join(self._snapshot.slice(span).split())

    def _bound_by(self, statement: Span) -> list[str]:
        first = self._statements.within(Span(statement.start, statement.start + 1))
        return sorted(name for part in first for name in part.binds)

    def references(self, span: Span) -> list[Span]:
        return self._uses_in(span)

    def sites_of(self, name: str) -> list[Span]:
        data, word = self._snapshot.data, name.encode(errors="replace")
        imports = [statement.span for statement in self.imports()]
        aliases = (alias for s in imports for alias in aliases_in(data[s.start : s.end], word))
        written = whole_words(data, [word, *aliases], rb"[\w$]")
        spans = (site for span in written for site in self._uses_in(span))
        return [span for span in spans if not any(statement.contains(span) for statement in imports)]

    def bases(self, unit: Unit) -> list[Span]:
        return sorted(
            base for base in self._parsed.role("base") if unit.kind == "class" and unit.overlaps(base)
        )

    def imports(self) -> list[Import]:
        spans, root = self._parsed.role("import"), self._parsed.root
        return [self._grammar.import_of(node) for node in root.named_children if span_of(node) in spans]

    def _own_statements(self) -> list[Span]:
        others = self._parsed.role("import") | {
            one.statement for one in self._units.values() if one.kind != "module"
        }
        return [span for span in self._statements.outermost if span not in others]

    def module_statements(self) -> list[str]:
        """Without the units inside them, as in a function that is called where it is written."""
        pieces = self._snapshot.units[0].pieces
        return [
            "\n".join(
                self._snapshot.slice(Span(max(piece.start, span.start), min(piece.end, span.end)))
                for piece in pieces
                if piece.overlaps(span)
            )
            for span in self._own_statements()
        ]

    def module_names(self) -> set[str]:
        names = {name for statement in self.imports() for name in statement.names if name.isidentifier()}
        names.update(name for span in self._own_statements() for name in self._bound_by(span))
        return names | {unit.symbol for unit in self._units}

    def _import_edits(self, edits: Sequence[Edit], added: Sequence[str]) -> list[Edit]:
        return self._grammar.import_edits(self._snapshot, edits, added)


def _is_a_value(node: Node) -> bool:
    return node.type == "this" or (is_name(node) and text_of(node) != "undefined")


def braces(usual_step: str) -> Blocks:
    return Blocks(
        start=re.compile(rb"(?m)^([ \t]*)[^\s/*].*\{\r?\n\1([ \t]+)\S"),
        opener=re.compile(r"(?:[:(\[{]|=>)\s*(//.*)?$"),
        long_string=re.compile(r"`[^`]*`"),
        usual_step=usual_step,
    )


class BraceGrammar(ABC):
    """A parser, the two query files beside the subclass, and what no query can say."""

    name: str
    comment = "//"
    constructor: str
    suppression: re.Pattern[str]
    blocks: Blocks
    assigned: re.Pattern[str]
    """Its last group that matches holds names which a line outside any function declares."""
    parsers: Sequence[Language]
    """One for each dialect."""

    @abstractmethod
    def import_of(self, node: Node) -> Import: ...

    @abstractmethod
    def import_edits(self, snapshot: Snapshot, edits: Sequence[Edit], added: Sequence[str]) -> list[Edit]:
        """What the imports need beside some edits: those of `added` that the file lacks."""

    def parser_of(self, snapshot: Snapshot) -> Language:
        return self.parsers[0]

    def decode(self, raw: bytes) -> tuple[str, str]:
        if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
            raise UnreadableError("is saved as UTF-16 or UTF-32; save it as UTF-8")
        # A string may hold a NUL, but not every other byte does.
        if raw.count(b"\0") * 8 > len(raw):
            raise UnreadableError("is binary, or UTF-16 without a BOM: it holds NUL bytes")
        return decode_utf8(raw)

    def check_limits(self, data: bytes) -> None:
        check_size(data)

    def syntax_of(self, snapshot: Snapshot) -> Syntax:
        package = type(self).__module__.rpartition(".")[0]
        queries = (query_file(package, name) for name in ("definitions", "roles"))
        return BraceSyntax(Parsed(snapshot, self.parser_of(snapshot), *queries), self)

    def capture_names(self, source: str) -> set[str]:
        """It has to compile in one dialect."""
        for parser in self.parsers[:-1]:
            try:
                return capture_names(parser, source)
            except BadQueryError:
                continue
        return capture_names(self.parsers[-1], source)
