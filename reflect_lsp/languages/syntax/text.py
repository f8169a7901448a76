"""Reads plain text, whose units and statements follow from its lines and indentation alone.

It also makes new text look as if it had been typed into the file, with its indentation and line ends.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal
from zlib import crc32

from reflect_lsp.settings import Known
from reflect_lsp.text import MODULE, Edit, Grammar, Snapshot, Span, Tokens, Unit, cover
from reflect_lsp.text.comments import comment_marks
from reflect_lsp.text.snapshot import decode_text
from reflect_lsp.text.spans import indentation, whole_words
from reflect_lsp.text.syntax import Extent, Import, Statement, Syntax

_ONE_PARAGRAPH_IN, _ONE_LINE_IN = 4, 64
_FEWEST_LINES, _MOST_LINES, _MOST_BYTES = 10, 160, 20_000
_SHORTEST_FIRST_LINE = 8
"""A closing bracket or tag starts nothing, and the same one stands on many lines."""
_ONLY_CLOSES = re.compile(r"(?:[\s})\];,]|end\b|fi\b|done\b|</[\w:.-]+>)*")
_IGNORE = r"reflect\s*:\s*ignore\b(?:\s*\[[^\]\r\n]*\])?"
_IGNORE_COMMENT = re.compile(rb"(?i)(?:#|//-?|/\*|--|[;%!*])[ \t]*" + _IGNORE.encode())
_IMPORT = re.compile(
    r"""(?x) [ \t]*(?:import\ (?:static\ )?[\w.*]+(?:\ as\ \w+)?;? | import\ .*["'];? | \#include\ *[<"].*
    | using\ [\w. =]+; | use\ [\w:\\{}*, ]+; | require(?:_relative)?\ ["'].*
    | \{%-?\ *(?:load|import|from|use)\ [^%]*%\})"""
)
_FREE_FORM = re.compile(r"(?i)\.(html?|vue|svelte|xml|sql|scss|less|dart|proto|prisma|graphql|tf)")
_KEEPS_SPACES = re.compile(
    rb"""(?i)<pre\b|<textarea|white-?space|xml:space|CDATA|<<|\$\$|'''|\"\"\"|lang=.(pug|sass|styl)"""
)
_HEADING = re.compile(
    rb"(?m)^(?:package |namespace .*;|<\?php|declare\(|#pragma once|#!|# frozen_|//!|[ \t]*<script|\{%-? *extends )"
)
_LINE_END = re.compile(r"\r\n|\r|\n")


@dataclass(frozen=True)
class BlockStyle:
    """Describes how a language lays its blocks out."""

    start: re.Pattern[bytes]
    """Matches a line that opens a block, and the next. The second group is the step between their margins."""
    opener: re.Pattern[str]
    """Matches the end of a line after which the next is indented."""
    long_string: re.Pattern[str]
    usual_step: str


class TextSyntax(Syntax):
    """A statement is a line, and its body is the deeper lines below it."""

    _style = BlockStyle(
        start=re.compile(rb"(?m)^([ \t]*)[^\s/*#-].*\r?\n\1([ \t]+)[^\s*]"),
        opener=re.compile(r"(?:[:(\[{]|=>|\b(?:do|then|else)|\bdo \|.*\||^\s*<\w[^/]*>)\s*$"),
        long_string=re.compile(r'""".*?"""', re.DOTALL),
        usual_step="    ",
    )

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def units(self) -> tuple[Unit, ...]:
        return (empty_module(self._snapshot), *blocks(self._snapshot, range(len(self._snapshot.lines))))

    def statement_at(self, offset: int) -> Extent | None:
        return next(map(self._extent, self._heads_in(Span(offset, offset + 1))), None)

    def statements_over(self, span: Span) -> Span:
        return cover([span, *(self._heads[index] for index in self._heads_in(span))])

    def statements_in(self, span: Span) -> list[Statement]:
        found = []
        for line in map(self._extent, self._heads_in(span)):
            text = self._snapshot.slice(line.head)
            # A line that only closes a block moves with each statement that is added at the block's end.
            if not _ONLY_CLOSES.fullmatch(text):
                found.append(Statement(line.span, line.head, self.tokens(line.head) or (text,)))
        return found

    @cached_property
    def _heads(self) -> list[Span]:
        """Lists each line of code, with the lines that continue it."""
        lines, heads, first = self._snapshot.lines, [], 0
        for row in range(len(lines)):
            if row + 1 < len(lines) and lines.text(first).strip() and self._continues(row):
                continue
            head = self._snapshot.stripped(Span(lines.start(first), lines.span(row).end))
            first = row + 1
            is_empty = head.start == head.end
            if not (is_empty or any(comment.contains(head) for comment in self.comments_in(head))):
                heads.append(head)
        return heads

    @cached_property
    def _margins(self) -> list[int]:
        lines = self._snapshot.lines
        return [len(indentation(lines.text(lines.line_of(head.start))).expandtabs(4)) for head in self._heads]

    def _heads_in(self, span: Span) -> range:
        first = bisect_right(self._heads, span.start, key=lambda head: head.end)
        return range(first, bisect_left(self._heads, span.end, key=lambda head: head.start))

    def _extent(self, index: int) -> Extent:
        heads, last = self._heads, index
        while last + 1 < len(heads) and self._margins[last + 1] > self._margins[index]:
            last += 1
        return Extent(Span(heads[index].start, heads[last].end), heads[index])

    def _continues(self, row: int) -> bool:
        """Returns True when the statement on a line goes on in the next."""
        return self._snapshot.lines.text(row).endswith("\\")

    def comments_in(self, span: Span) -> list[Span]:
        """Finds those that have a line to themselves, and ours in any style. Another mark may be in a string."""
        snapshot, found = self._snapshot, list[Span]()
        for line in (snapshot.stripped(snapshot.lines.span(row)) for row in snapshot.lines.covered(span)):
            if self._comment_pattern and self._comment_pattern.fullmatch(snapshot.slice(line)):
                found.append(line)
            elif ours := _IGNORE_COMMENT.search(snapshot.data, line.start, line.end):
                found.append(Span(*ours.span()))
        return [comment for comment in found if comment.overlaps(span)]

    @cached_property
    def _comment_pattern(self) -> re.Pattern[str] | None:
        marks = comment_marks(self._snapshot, 0)
        if marks is None:
            return None
        opening, closing = map(re.escape, marks)
        return re.compile(rf"{opening}(?:(?!{closing}).)*{closing}" if closing else rf"{opening}(?!!).*")

    def comment_line(self, span: Span) -> int:
        return self._snapshot.lines.line_of(self._snapshot.head_at(span).start)

    def tokens(self, span: Span, prose: bool = True) -> Tokens:
        """Leaves out separators and the style of quotes too."""
        code = " ".join(map(self._snapshot.slice, span.gaps(self.comments_in(span))))
        return tuple(re.findall(r"\w+|[^\w\s,;]", code.replace("'", '"')))

    def normal_form(self, spans: Sequence[Span]) -> Tokens:
        """Indentation and blank lines count, unless the file's type is known and none of its strings spans lines."""
        data, path = self._snapshot.data, self._snapshot.path
        lines = [line for span in spans for line in data[span.start : span.end].splitlines()]
        if path and _FREE_FORM.fullmatch(path.suffix) and not _has_long_strings(data):
            lines = [line.strip() for line in lines if line.strip()]
        return tuple(line.decode(errors="replace") for line in lines)

    def sites_of(self, name: str) -> list[Span]:
        return whole_words(self._snapshot.data, [name.encode(errors="replace")])

    def imports(self) -> list[Import]:
        """Finds the lines outside any definition that look like an import."""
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
        """Adds the missing imports below the last that there is, or else below the lines that come first."""
        snapshot, present = self._snapshot, self.imports() if added else []
        known = {line for statement in present for line in statement.names}
        missing = [line for line in dict.fromkeys(map(str.strip, added)) if line not in known]
        if not missing:
            return []
        headings = _HEADING.finditer(snapshot.data, 0, edits[0].span.start if edits else 0)
        above = [statement.span.start for statement in present] or [found.start() for found in headings]
        at = snapshot.lines.start(snapshot.lines.line_of(above[-1]) + 1) if above else 0
        margin = indentation(snapshot.slice(present[-1].span)) if present else ""
        return [Edit(Span(at, at), "".join(f"{margin}{line}{snapshot.newline}" for line in missing))]

    def fitted(self, span: Span, quote: str, replacement: str) -> Edit:
        """Writers indent as the file does or from column zero, in tabs or spaces. All come out the same."""
        snapshot, style = self._snapshot, self._style
        whole = snapshot.lines.whole(span)
        starts_line = not snapshot.slice(Span(whole.start, span.start)).strip()
        if not replacement.strip():
            alone = starts_line and not snapshot.slice(Span(span.end, whole.end)).strip()
            return Edit(_with_line_end(snapshot, whole) if alone else span, "")
        lines = _LINE_END.split(replacement.rstrip().lstrip("\r\n"))
        margin = indentation(snapshot.slice(whole))
        lines[0] = lines[0] if starts_line else lines[0].lstrip()
        if self._in_string(span) or _is_laid_out_already(lines, quote, snapshot.slice(span), margin, style):
            return Edit(span, snapshot.newline.join(lines).lstrip())
        steps = Counter(step.decode() for _, step in style.start.findall(snapshot.data))
        layout = _Layout(lines, max(steps, key=steps.__getitem__, default=style.usual_step), style)
        quoted = layout.width(quote.lstrip("\r\n")) if starts_line else 0
        place = Span(whole.start, span.end) if starts_line else span

        def written(base: int, first: int) -> str:
            text = snapshot.newline.join(layout.reindented(base, first, margin))
            return text if starts_line else text.lstrip()

        if first := layout.width(lines[0]):
            base = quoted or (first if first % layout.step_width else layout.width(margin))
            return Edit(place, written(base, first))
        base = layout.base(quote, snapshot.slice(span), margin)
        text = written(base, base)
        # With nothing else to say, a line that lost its indentation is meant for column zero.
        return Edit(place, written(quoted, 0) if quoted and text == snapshot.slice(place) else text)

    def _in_string(self, span: Span) -> bool:
        return False


class TextGrammar(Grammar):
    suppression = re.compile(_IGNORE, re.IGNORECASE)
    import_line = _IMPORT

    def __init__(self, known: Known) -> None:
        self.name, self.comment = known.name, known.comment

    def decode(self, raw: bytes) -> tuple[str, str]:
        return decode_text(raw)

    def syntax_of(self, snapshot: Snapshot) -> Syntax:
        return TextSyntax(snapshot)


def _has_long_strings(data: bytes) -> bool:
    is_open = (line.count(quote) % 2 for line in data.splitlines() for quote in (b"'", b'"', b"`"))
    return bool(_KEEPS_SPACES.search(data)) or any(is_open)


def empty_module(snapshot: Snapshot) -> Unit:
    """Returns the module of a file whose own lines are all in blocks or cells."""
    return Unit(MODULE, "module", snapshot.span, (), "", trivial=True)


def blocks(
    snapshot: Snapshot, rows: range, symbol: str = MODULE, kind: Literal["block", "module"] = "block"
) -> Iterator[Unit]:
    """Cuts lines into units. All have one symbol, so a finding's id does not depend on where the cuts fall.

    Whether a line starts a block depends on its own text and the few lines around it, and never on its number.
    So an edit leaves the other blocks as they were.
    """
    lines = [snapshot.data[span.start : span.end].strip() for span in map(snapshot.lines.span, rows)]
    due = [0, *(index for index in range(1, len(lines) - _FEWEST_LINES // 2) if _may_start(lines, index))]
    starts = [0, *(index for above, index in pairwise(due) if index - above >= _FEWEST_LINES)]
    stack = [range(*ends) for ends in pairwise([*starts, len(lines)])][::-1]
    while stack:
        part = stack.pop()
        size = sum(len(lines[index]) for index in part)
        if len(part) > _MOST_LINES or (size > _MOST_BYTES and len(part) > 1):
            middle = part[max(1, len(part) // 4) : len(part) - len(part) // 4]
            cut = min(middle, key=lambda index: (bool(lines[index - 1]), crc32(lines[index])))
            stack += [range(cut, part.stop), range(part.start, cut)]
        elif filled := [rows[index] for index in part if lines[index]]:
            span = Span(snapshot.lines.start(filled[0]), snapshot.lines.span(filled[-1]).end)
            yield Unit(symbol, kind, span, (span,), snapshot.slice(span), trivial=False)


def _may_start(lines: list[bytes], index: int) -> bool:
    line, above = lines[index], lines[index - 1]
    closes = len(line) < _SHORTEST_FIRST_LINE or line.startswith((b"</", b"}", b")", b"{% end"))
    is_drawn = crc32(line) % (_ONE_LINE_IN if above else _ONE_PARAGRAPH_IN) == 0
    return is_drawn and not closes and not above.endswith(b"\\")


def _later_margins(text: str) -> list[str]:
    """Returns the indentation of each line of code after the first."""
    return [indentation(line) for line in text.strip().splitlines()[1:] if line.strip()]


def _is_laid_out_already(lines: list[str], quote: str, found: str, margin: str, style: BlockStyle) -> bool:
    """Returns True when the writer quotes several lines with the file's own margins, and starts its replacement alike.

    That is kept as it is, since a file may indent a list, an attribute or a template's tag in a way of its own.
    """
    new, theirs, ours = map(_later_margins, ("\n".join(lines), quote, found))
    uses_same_blanks = set("".join(new)) <= set("".join([margin, *ours]))
    if not (ours and theirs == ours and new[:1] == ours[:1] and uses_same_blanks):
        return False
    opens = {bool(style.opener.search(line)) for line in (lines[0], found.splitlines()[0])}
    return indentation(lines[0]) == margin or (not indentation(lines[0]) and len(opens) == 1)


class _Layout:
    """Knows how far the writer of a replacement indents each of its lines of code."""

    def __init__(self, lines: list[str], step: str, style: BlockStyle) -> None:
        self._lines = lines
        self._step = step
        self.step_width = 4 if "\t" in step else len(step)
        text = "\n".join(lines)
        strings = (string.span() for string in style.long_string.finditer(text))
        breaks = (range(text.count("\n", 0, start), text.count("\n", 0, end)) for start, end in strings)
        in_string = {row + 1 for rows in breaks for row in rows}
        later = (row for row, line in enumerate(lines) if row and line.strip() and row not in in_string)
        self._later = {row: self.width(lines[row]) for row in later}
        self._opens = {row for row in (0, *self._later) if style.opener.search(lines[row])}

    def width(self, line: str) -> int:
        return len(indentation(line).expandtabs(self.step_width))

    def base(self, quote: str, found: str, margin: str) -> int:
        """Infers how far the writer indents a first line that came without its indentation."""
        second, own, opens = next(iter(self._later.values()), 0), self.width(margin), 0 in self._opens
        reaches_zero = 0 in self._later.values()
        theirs, ours = ([*map(self.width, _later_margins(text))] for text in (quote, found))
        shifts = {a - b for a, b in zip(theirs, ours, strict=False)}
        # The quote tells, when its later lines are the file's, all shifted alike.
        if len(theirs) == len(ours) and len(shifts) == 1:
            base = own + shifts.pop()
            is_from_zero = base and reaches_zero and 0 not in theirs
            # The second line is deeper than the first just when the first opens a block or a bracket.
            if not is_from_zero and (not self._later or (second > base) == opens):
                return base
        if reaches_zero or (opens and second <= own):
            return 0
        in_fours = 4 * (own // self.step_width)
        return in_fours if second == in_fours + 4 * opens and second > own else own

    def reindented(self, base: int, first: int, margin: str) -> list[str]:
        """`base` is the writer's width for what the file indents by `margin`, and `first` its first line's."""
        widths, step = {0: first, **self._later}, self._step
        levels, above, fitting = {base: 0}, -1, list(self._lines)
        for row, found in widths.items():
            # However far the writer indents a block, it is one level.
            if above in self._opens and found > widths[above]:
                levels[found] = levels.get(widths[above], (widths[above] - base) // self.step_width) + 1
            known = max((other for other in levels if other <= found), default=None)
            if known is None:
                known, in_fours = found, (base - found) % 4 == 0 and base > self.width(margin)
                levels[found] = (found - base) // (4 if in_fours else self.step_width)
            own = margin + step * levels[known] if levels[known] >= 0 else margin[: levels[known] * len(step)]
            more, spaces = divmod(found - known, self.step_width)
            fitting[row], above = own + step * more + " " * spaces + fitting[row].lstrip(), row
        return fitting


def _with_line_end(snapshot: Snapshot, whole: Span) -> Span:
    """Returns whole lines with the line end before them, which keeps the span inside its unit."""
    if row := snapshot.lines.line_of(whole.start):
        return Span(snapshot.lines.span(row - 1).end, whole.end)
    return Span(0, snapshot.lines.start(snapshot.lines.line_of(whole.end) + 1))
