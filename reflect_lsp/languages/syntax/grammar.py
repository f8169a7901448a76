"""A grammar made of a tree-sitter parser and the two query files beside its subclass."""

import codecs
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence

from tree_sitter import Language, Node

from reflect_lsp.languages.syntax import query
from reflect_lsp.languages.syntax.answers import QuerySyntax
from reflect_lsp.languages.syntax.fitting import Blocks
from reflect_lsp.languages.syntax.parsed import Parsed, query_file
from reflect_lsp.text.limits import UnreadableError, check_size, decode_utf8
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit
from reflect_lsp.text.syntax import BadQueryError, Import, Syntax


def braces(usual_step: str) -> Blocks:
    return Blocks(
        start=re.compile(rb"(?m)^([ \t]*)[^\s/*].*\{\r?\n\1([ \t]+)\S"),
        opener=re.compile(r"(?:[:(\[{]|=>)\s*(//.*)?$"),
        long_string=re.compile(r"`[^`]*`"),
        usual_step=usual_step,
    )


class QueryGrammar(ABC):
    name: str
    comment = "//"
    constructor: str
    suppression: re.Pattern[str]
    blocks: Blocks
    assigned: re.Pattern[str]
    parsers: Sequence[Language]
    """One for each dialect."""

    @abstractmethod
    def import_of(self, node: Node) -> Import: ...

    @abstractmethod
    def import_edits(self, snapshot: Snapshot, edits: Sequence[Edit], added: Sequence[str]) -> list[Edit]: ...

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
        return QuerySyntax(Parsed(snapshot, self.parser_of(snapshot), *queries), self)

    def capture_names(self, source: str) -> set[str]:
        """It has to compile in one dialect."""
        for parser in self.parsers[:-1]:
            try:
                return query.capture_names(parser, source)
            except BadQueryError:
                continue
        return query.capture_names(self.parsers[-1], source)
