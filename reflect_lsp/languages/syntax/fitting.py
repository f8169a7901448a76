"""Makes new text look as if it had been typed into the file, with its indentation and line ends."""

import re
from collections import Counter
from dataclasses import dataclass

from reflect_lsp.text import Edit, Snapshot, Span
from reflect_lsp.text.spans import indentation

_LINE_END = re.compile(r"\r\n|\r|\n")


@dataclass(frozen=True)
class Blocks:
    """Describes how a language lays its blocks out."""

    start: re.Pattern[bytes]
    """Matches a line that opens a block, and the next. The second group is the step between their margins."""
    opener: re.Pattern[str]
    """Matches the end of a line after which the next is indented."""
    long_string: re.Pattern[str]
    usual_step: str


def fitted(
    snapshot: Snapshot, span: Span, quote: str, replacement: str, blocks: Blocks, in_string: bool
) -> Edit:
    """Returns the edit that puts `replacement` where `quote` was found.

    Writers indent as the file does or from column zero, in tabs or spaces. All come out the same.
    """
    whole = snapshot.lines.whole(span)
    starts_line = not snapshot.slice(Span(whole.start, span.start)).strip()
    if not replacement.strip():
        alone = starts_line and not snapshot.slice(Span(span.end, whole.end)).strip()
        return Edit(_with_line_end(snapshot, whole) if alone else span, "")
    lines = _LINE_END.split(replacement.rstrip().lstrip("\r\n"))
    if in_string:
        return Edit(span, snapshot.newline.join(lines).lstrip())
    margin = indentation(snapshot.slice(whole))
    lines[0] = lines[0] if starts_line else lines[0].lstrip()
    if _is_laid_out_already(lines, quote, snapshot.slice(span), margin, blocks):
        return Edit(span, snapshot.newline.join(lines).lstrip())
    steps = Counter(step.decode() for _, step in blocks.start.findall(snapshot.data))
    layout = _Layout(lines, max(steps, key=steps.__getitem__, default=blocks.usual_step), blocks)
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


def _later_margins(text: str) -> list[str]:
    """Returns the indentation of each line of code after the first."""
    return [indentation(line) for line in text.strip().splitlines()[1:] if line.strip()]


def _is_laid_out_already(lines: list[str], quote: str, found: str, margin: str, blocks: Blocks) -> bool:
    """Returns True when the writer quotes several lines with the file's own margins, and starts its replacement alike.

    That is kept as it is, since a file may indent a list, an attribute or a template's tag in a way of its own.
    """
    new, theirs, ours = map(_later_margins, ("\n".join(lines), quote, found))
    uses_same_blanks = set("".join(new)) <= set("".join([margin, *ours]))
    if not (ours and theirs == ours and new[:1] == ours[:1] and uses_same_blanks):
        return False
    opens = {bool(blocks.opener.search(line)) for line in (lines[0], found.splitlines()[0])}
    return indentation(lines[0]) == margin or (not indentation(lines[0]) and len(opens) == 1)


class _Layout:
    """Knows how far the writer of a replacement indents each of its lines of code."""

    def __init__(self, lines: list[str], step: str, blocks: Blocks) -> None:
        self._lines = lines
        self._step = step
        self.step_width = 4 if "\t" in step else len(step)
        text = "\n".join(lines)
        in_string = {
            row + 1
            for string in blocks.long_string.finditer(text)
            for row in range(text.count("\n", 0, string.start()), text.count("\n", 0, string.end()))
        }
        self._later = {
            row: self.width(line)
            for row, line in enumerate(lines)
            if row and line.strip() and row not in in_string
        }
        self._opens = {row for row in (0, *self._later) if blocks.opener.search(lines[row])}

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
    row = snapshot.lines.line_of(whole.start)
    if row:
        return Span(snapshot.lines.span(row - 1).end, whole.end)
    return Span(0, snapshot.lines.start(snapshot.lines.line_of(whole.end) + 1))
