"""Defines what a language's grammar tells of a file, in spans and text. No tree leaves a language."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from reflect_lsp.text.spans import Edit, Span

MODULE = "<module>"
Tokens = tuple[str, ...]
StatementKind = Literal["other", "import", "docstring", "stub", "definition"]
"""A `stub` stands in for code that is not written. Where a query gives a statement two kinds, the first wins."""


class BadQueryError(Exception):
    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row
        """The error is on this line of the query, counted from 0."""


@dataclass(frozen=True)
class Unit:
    """A unit is a function with its decorators, a class's or the module's own statements, or a block.

    Units are the grain of the model's review and of its cache. Every statement is in exactly one.
    Text, settings and markup are cut into blocks of lines, which never nest. Several may have one symbol.
    """

    symbol: str
    kind: Literal["function", "class", "module", "block"]
    span: Span
    """Covers whole lines, including the units nested in a class or module."""
    pieces: tuple[Span, ...]
    """These runs of whole lines are the unit's own. They lack their last line ends."""
    text: str
    """Joins the pieces by LF, and so stays the same when definitions move around the unit."""
    trivial: bool
    """The unit holds only imports, docstrings or `...`, so a model has nothing to judge."""

    @property
    def name(self) -> str:
        return self.symbol.rpartition(".")[2]

    @property
    def identity(self) -> tuple[str, str]:
        """Stays the same for a unit that is unchanged, wherever it moved and whatever its line ends."""
        return self.symbol, self.text.replace("\r\n", "\n")

    def overlaps(self, span: Span) -> bool:
        return any(piece.overlaps(span) for piece in self.pieces)

    def relative(self, offset: int) -> int:
        """Returns an offset in the file as one in `text`."""
        sizes = {piece.start: piece.end - piece.start + 1 for piece in self.pieces}
        before = sum(min(max(offset - start, 0), size) for start, size in sizes.items())
        return max(0, min(before, sum(sizes.values()) - 1))

    def absolute(self, offset: int) -> int:
        """Returns an offset in `text` as one in the file."""
        for piece in self.pieces:
            if piece.start + offset <= piece.end:
                return piece.start + offset
            offset -= piece.end - piece.start + 1
        return self.span.end


@dataclass(frozen=True)
class Extent:
    """Says where a statement lies."""

    span: Span
    """Includes the statement's body, if it has one."""
    head: Span


@dataclass(frozen=True)
class Statement(Extent):
    tokens: Tokens
    """The tokens of the head stay the same when it is only indented or wrapped anew."""
    kind: StatementKind = "other"
    binds: frozenset[str] = frozenset()
    """The statement assigns these plain names."""
    is_unreachable: bool = False


@dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[str, ...]
    does_nothing: bool


@dataclass(frozen=True)
class Import:
    span: Span
    names: Mapping[str, str]
    """Maps each name that it binds to an import of that name alone. `*` stands for names that it does not list."""
    must_be_used: bool = False
    """A build may refuse a name that nothing uses, so a fix may remove one with its last use."""


class Syntax(Protocol):
    """Answers questions about one text. The default answers are those for a text that no grammar divides.

    It is no syntax check: a language's tools judge that.
    """

    def units(self) -> tuple[Unit, ...]:
        """Returns the module first, then the definitions in source order."""

    def has_error(self, within: Span | None = None) -> bool:
        return False

    def node_at(self, span: Span) -> tuple[Span, str]:
        """Returns the smallest named node that covers a span, and its type."""
        return span, "text"

    def snap(self, span: Span) -> tuple[Span, str]:
        """Does as `node_at`, but a run of statements stands for its block."""
        return self.node_at(span)

    def in_prose(self, span: Span) -> bool:
        """Returns True inside a comment or the text of a string."""
        return any(comment.contains(span) for comment in self.comments_in(span))

    def statement_at(self, offset: int) -> Extent | None:
        """Returns the innermost statement or clause."""

    def statements_over(self, span: Span) -> Span:
        """Returns a span grown to the shortest run of whole statements in one block."""

    def statements_in(self, span: Span) -> list[Statement]:
        """Returns the statements and clauses whose heads overlap a span, in source order."""

    def functions_in(self, span: Span) -> list[Function]:
        return []

    def comments_in(self, span: Span) -> list[Span]: ...

    def comment_line(self, span: Span) -> int:
        """Finds the first line from a span's start that can end in a comment, or without tools have one above it."""

    def tokens(self, span: Span, prose: bool = True) -> Tokens:
        """Leaves out comments and layout, and what strings say unless `prose` is set."""

    def plain_tokens(self, span: Span) -> Tokens:
        """Leaves out all that a formatter may change: quotes, trailing commas and spare brackets."""
        return self.tokens(span)

    def spellings(self, span: Span) -> Iterable[Tokens]:
        """Returns the tokens that the same code may have had before a formatter ran."""
        return [self.tokens(span)]

    def normal_form(self, spans: Sequence[Span]) -> Tokens:
        """Returns a form of some lines that two texts share only if a formatter could make one from the other."""

    def names_used(self, unit: Unit) -> set[str]:
        """Returns plain names and attributes."""
        return set()

    def names_defined(self, unit: Unit, lines: str) -> set[str]:
        """Returns the names whose meaning may change with some of a unit's lines."""
        return set()

    def uses(self, unit: Unit) -> list[str]:
        """Returns one line for each signature, import and constant of this file that a unit uses."""
        return []

    def references(self, span: Span) -> list[Span]:
        """Returns the names and operators in a span that may stand for a definition elsewhere."""
        return []

    def sites_of(self, name: str) -> list[Span]:
        """Returns where the file uses a name, or what it imports that name as."""

    def bases(self, unit: Unit) -> list[Span]:
        """Returns the names of the types that a class builds on."""
        return []

    def documentation(self, unit: Unit) -> Span | None:
        return None

    def imports(self) -> list[Import]:
        """Returns those at the top level."""

    def module_statements(self) -> list[str]:
        """Returns the text of the module's own statements, without its imports."""
        return []

    def module_names(self) -> set[str]:
        """Returns the names that a new import would take from other code."""
        return set()

    def with_imports(self, edits: Iterable[Edit], added: Sequence[str]) -> tuple[Edit, ...]:
        """Returns the edits in order, with one that adds those of the import statements that the file lacks."""

    def fitted(self, span: Span, quote: str, replacement: str) -> Edit:
        """Returns the edit that puts `replacement` where `quote` was found, laid out as the file is."""

    def matches(self, source: str) -> Iterator[dict[str, Span]]:
        """Yields the span of each capture, for each match of a tree-sitter query."""
        return iter(())

    def tree_lines(self) -> Iterator[str]:
        """Yields a line for each named node, for people who write queries."""
        return iter(())
