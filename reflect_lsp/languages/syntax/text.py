"""The first depth: what can be told of a file from its lines alone."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from reflect_lsp.languages.syntax import fitting, layout
from reflect_lsp.languages.syntax.blocks import LineStatements, blocks, whole_file, words_in
from reflect_lsp.settings.languages import Known
from reflect_lsp.text.comments import comment_marks
from reflect_lsp.text.limits import check_size, decode_text
from reflect_lsp.text.lines import indentation
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span
from reflect_lsp.text.syntax import BadQueryError, Extent, Import, Statement, Syntax, Tokens
from reflect_lsp.text.units import MODULE, Unit
from reflect_lsp.text.words import whole_words

_IGNORE = r"reflect\s*:\s*ignore\b(?:\s*\[[^\]\r\n]*\])?"
_IGNORE_COMMENT = re.compile(rb"(?i)(?:#|//-?|/\*|--|[;%!*])[ \t]*" + _IGNORE.encode())
_IMPORT = re.compile(
    r"""[ \t]*(?:import\ (?:static\ )?[\w.*]+(?:\ as\ \w+)?;? | import\ .*["'];? | \#include\ *[<"].*
    | using\ [\w. =]+; | use\ [\w:\\{}*, ]+; | require(?:_relative)?\ ["'].*
    | \{%-?\ *(?:load|import|from|use)\ [^%]*%\})""",
    re.VERBOSE,
)
_HEADING = re.compile(
    rb"(?m)^(?:package |namespace .*;|<\?php|declare\(|#pragma once|#!|# frozen_|//!|[ \t]*<script|\{%-? *extends )"
)


class TextSyntax(Syntax):
    """A statement is a line, and its body the deeper lines below."""

    def __init__(self, snapshot: Snapshot, blocks: fitting.Blocks) -> None:
        self._snapshot = snapshot
        self._blocks = blocks

    @cached_property
    def _lines(self) -> LineStatements:
        return LineStatements(self._snapshot, self._continues, self.comments_in)

    def _continues(self, row: int) -> bool:
        """True when the statement on a line goes on in the next."""
        return self._snapshot.lines.text(row).endswith("\\")

    def units(self) -> tuple[Unit, ...]:
        return (whole_file(self._snapshot), *blocks(self._snapshot, range(len(self._snapshot.lines))))

    def in_prose(self, span: Span) -> bool:
        return any(comment.contains(span) for comment in self.comments_in(span))

    def statement_at(self, offset: int) -> Extent | None:
        return self._lines.at(offset)

    def statements_over(self, span: Span) -> Span:
        return self._lines.over(span)

    def statements_in(self, span: Span) -> list[Statement]:
        return self._lines.within(span)

    def comments_in(self, span: Span) -> list[Span]:
        """Those that have a line to themselves, and ours in any style. Another mark may well be in a string."""
        snapshot, found = self._snapshot, list[Span]()
        for line in (snapshot.stripped(snapshot.lines.span(row)) for row in snapshot.lines.covered(span)):
            if self._comment_line and self._comment_line.fullmatch(snapshot.slice(line)):
                found.append(line)
            elif ours := _IGNORE_COMMENT.search(snapshot.data, line.start, line.end):
                found.append(Span(*ours.span()))
        return [comment for comment in found if comment.overlaps(span)]

    @cached_property
    def _comment_line(self) -> re.Pattern[str] | None:
        marks = comment_marks(self._snapshot, 0)
        if marks is None:
            return None
        opening, closing = map(re.escape, marks)
        return re.compile(rf"{opening}(?:(?!{closing}).)*{closing}" if closing else rf"{opening}(?!!).*")

    def comment_line(self, span: Span) -> int:
        return self._snapshot.lines.line_of(self._snapshot.head_at(span).start)

    def tokens(self, span: Span, prose: bool = True) -> Tokens:
        return words_in(self._snapshot, span, self.comments_in(span))

    def normal_form(self, spans: Sequence[Span]) -> Tokens:
        return layout.of_lines(self._snapshot, spans)

    def sites_of(self, name: str) -> list[Span]:
        return whole_words(self._snapshot.data, [name.encode(errors="replace")])

    def imports(self) -> list[Import]:
        """The lines outside any definition that look like one."""
        snapshot = self._snapshot
        rows = (row for unit in snapshot.units if unit.symbol == MODULE for row in snapshot.rows_of(unit))
        spans = (snapshot.lines.span(row) for row in rows if _IMPORT.fullmatch(snapshot.lines.text(row)))
        return [Import(span, {(line := snapshot.slice(span).strip()): line}) for span in spans]

    def with_imports(self, edits: Iterable[Edit], added: Sequence[str]) -> tuple[Edit, ...]:
        own = sorted(set(edits))
        for new in self._import_edits(own, added):
            # Two edits may not start at one place, so an edit that starts there takes the imports in front.
            same = next((edit for edit in own if edit.span.start == new.span.start == new.span.end), None)
            own = [edit for edit in own if edit is not same]
            own.append(Edit(same.span, new.text + same.text) if same else new)
        return tuple(sorted(own))

    def _import_edits(self, edits: Sequence[Edit], added: Sequence[str]) -> list[Edit]:
        """Below the last import that there is, or else below the lines that have to come first."""
        snapshot, present = self._snapshot, self.imports() if added else []
        known = {line for statement in present for line in statement.names}
        missing = [line for line in dict.fromkeys(map(str.strip, added)) if line not in known]
        if not missing:
            return []
        above = [statement.span.start for statement in present]
        above = above or [found.start() for found in _HEADING.finditer(snapshot.data, 0, _first(edits))]
        at = snapshot.lines.start(snapshot.lines.line_of(above[-1]) + 1) if above else 0
        margin = indentation(snapshot.slice(present[-1].span)) if present else ""
        return [Edit(Span(at, at), "".join(f"{margin}{line}{snapshot.newline}" for line in missing))]

    def fitted(self, span: Span, quote: str, replacement: str) -> Edit:
        return fitting.fitted(self._snapshot, span, quote, replacement, self._blocks, self._in_string(span))

    def _in_string(self, span: Span) -> bool:
        return False


def _first(edits: Sequence[Edit]) -> int:
    return edits[0].span.start if edits else 0


class TextGrammar:
    constructor = "<none>"
    suppression = re.compile(_IGNORE, re.IGNORECASE)
    blocks = fitting.Blocks(
        start=re.compile(rb"(?m)^([ \t]*)[^\s/*#-].*\r?\n\1([ \t]+)[^\s*]"),
        opener=re.compile(r"(?:[:(\[{]|=>|\b(?:do|then|else)|\bdo \|.*\||^\s*<\w[^/]*>)\s*$"),
        long_string=re.compile(r'""".*?"""', re.DOTALL),
        usual_step="    ",
    )

    def __init__(self, known: Known) -> None:
        self.name, self.comment = known.name, known.comment

    def decode(self, raw: bytes) -> tuple[str, str]:
        return decode_text(raw)

    def check_limits(self, data: bytes) -> None:
        check_size(data)

    def syntax_of(self, snapshot: Snapshot) -> Syntax:
        return TextSyntax(snapshot, self.blocks)

    def module_name(self, path: Path) -> str:
        return path.stem

    def defines(self, name: str) -> re.Pattern[bytes]:
        return re.compile(rb"(?!)")

    def is_import(self, line: str) -> bool:
        return bool(_IMPORT.fullmatch(line.strip()))

    def capture_names(self, source: str) -> set[str]:
        raise BadQueryError("plain text has no syntax tree, so write a `principle`")
