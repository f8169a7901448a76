"""Making new text look as if it had been typed into the file: its indentation and line ends."""

import re
from collections import Counter
from dataclasses import dataclass

from reflect_lsp.text.lines import indentation
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span

_LINE_END = re.compile(r"\r\n|\r|\n")


@dataclass(frozen=True)
class Blocks:
    """How a language lays its blocks out."""

    start: re.Pattern[bytes]
    """A line that opens one, and the next. The second group is the step between their margins."""
    opener: re.Pattern[str]
    """The end of a line after which the next is indented."""
    long_string: re.Pattern[str]
    usual_step: str


def indent_step(snapshot: Snapshot, blocks: Blocks) -> str:
    steps = Counter(step for _, step in blocks.start.findall(snapshot.data))
    return steps.most_common(1)[0][0].decode() if steps else blocks.usual_step


def fitted(
    snapshot: Snapshot, span: Span, quote: str, replacement: str, blocks: Blocks, in_string: bool
) -> Edit:
    """The edit that puts `replacement` where `quote` was found.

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
    margin, step = indentation(snapshot.slice(whole)), indent_step(snapshot, blocks)
    lines[0] = lines[0] if starts_line else lines[0].lstrip()
    if _is_laid_out_already(lines, quote, snapshot.slice(span), margin, blocks):
        return Edit(span, snapshot.newline.join(lines).lstrip())
    layout = _Layout(lines, step, blocks)
    quoted = layout.width(quote.lstrip("\r\n")) if starts_line else 0
    place = Span(whole.start, span.end) if starts_line else span

    def written(base: int, first: int) -> str:
        text = snapshot.newline.join(layout.reindented(base, first, margin))
        return text if starts_line else text.lstrip()

    if first := layout.width(lines[0]):
        return Edit(
            place, written(quoted or (first if first % layout.step_width else layout.width(margin)), first)
        )
    base = _base_of_quote(layout, quote, snapshot.slice(span), margin)
    base = layout.implied_base(margin) if base is None else base
    text = written(base, base)
    # With nothing else to say, a line that lost its indentation is meant for column zero.
    return Edit(place, written(quoted, 0) if quoted and text == snapshot.slice(place) else text)


def _is_laid_out_already(lines: list[str], quote: str, found: str, margin: str, blocks: Blocks) -> bool:
    """True when the writer quotes several lines with the file's own margins, and starts its replacement alike.

    That is kept as it is, since a file may indent a list, an attribute or a template's tag in a way of its own.
    """
    new, theirs, ours = (
        [indentation(line) for line in text.strip().splitlines()[1:] if line.strip()]
        for text in ("\n".join(lines), quote, found)
    )
    if (
        not ours
        or theirs != ours
        or new[:1] != ours[:1]
        or not set("".join(new)) <= set("".join([margin, *ours]))
    ):
        return False
    opens = {bool(blocks.opener.search(line)) for line in (lines[0], found.splitlines()[0])}
    return indentation(lines[0]) == margin or (not indentation(lines[0]) and len(opens) == 1)


def _base_of_quote(layout: "_Layout", quote: str, found: str, margin: str) -> int | None:
    """Where the writer has the first line, when its quote of the later ones is the file's, or that shifted."""
    theirs, ours = (
        [layout.width(line) for line in text.strip().splitlines()[1:] if line.strip()]
        for text in (quote, found)
    )
    shifts = {a - b for a, b in zip(theirs, ours, strict=True)} if len(theirs) == len(ours) else set()
    base = layout.width(margin) + shifts.pop() if len(shifts) == 1 else None
    # A replacement that reaches further left than its quote, to column zero, was written from there.
    if base is None or (base and layout.reaches_zero and 0 not in theirs):
        return None
    return base if layout.can_start_at(base) else None


class _Layout:
    """A replacement's lines of code, and how far the writer indents each."""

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
        self.reaches_zero = 0 in self._later.values()

    def width(self, line: str) -> int:
        return len(indentation(line).expandtabs(self.step_width))

    def can_start_at(self, base: int) -> bool:
        """The second line is deeper than the first just when the first opens a block or a bracket."""
        second = next(iter(self._later.values()), None)
        return second is None or (second > base) == (0 in self._opens)

    def implied_base(self, margin: str) -> int:
        """How far a first line that came without its indentation is indented, going by the line below it."""
        second, own, opens = next(iter(self._later.values()), 0), self.width(margin), 0 in self._opens
        if self.reaches_zero or (opens and second <= own):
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
    """Whole lines with the line end before them, which keeps the span inside its unit."""
    row = snapshot.lines.line_of(whole.start)
    if row:
        return Span(snapshot.lines.span(row - 1).end, whole.end)
    return Span(0, snapshot.lines.start(snapshot.lines.line_of(whole.end) + 1))
