"""Making new text look as if it had been typed into the file: its indentation and line ends."""

import re
from collections import Counter
from itertools import pairwise

from reflect_lsp.syntax import python
from reflect_lsp.syntax.nodes import ancestors, code_children, is_docstring, node_at
from reflect_lsp.syntax.snapshot import Snapshot
from reflect_lsp.syntax.spans import Edit, Span

_LINE_END = re.compile(r"\r\n|\r|\n")
_LONG_STRING = re.compile(r'""".*?"""|\'\'\'.*?\'\'\'', re.DOTALL)
_BLOCK_START = re.compile(
    rb"^([ \t]*)(?:def|class|if|for|while|with|try)\b.*:\r?\n\1([ \t]+)\S", re.MULTILINE
)


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def indent_step(snapshot: Snapshot) -> str:
    steps = Counter(step for _, step in _BLOCK_START.findall(snapshot.data))
    return steps.most_common(1)[0][0].decode() if steps else "    "


def fitted(snapshot: Snapshot, span: Span, quote: str, replacement: str) -> Edit:
    """The edit that puts `replacement` where `quote` was found.

    Writers indent as the file does or from column zero, in tabs or spaces. All come out the same.
    """
    whole = snapshot.lines.whole(span)
    starts_line = not snapshot.slice(Span(whole.start, span.start)).strip()
    if not replacement.strip():
        alone = starts_line and not snapshot.slice(Span(span.end, whole.end)).strip()
        return Edit(_with_line_end(snapshot, whole) if alone else span, "")
    lines = _LINE_END.split(replacement.rstrip().lstrip("\r\n"))
    if span.start and any(
        n.type == "string" for n in ancestors(node_at(snapshot.root, Span(span.start - 1, span.start + 1)))
    ):
        return Edit(span, snapshot.newline.join(lines).lstrip())
    margin, step = indentation(snapshot.slice(whole)), indent_step(snapshot)
    step_width = 4 if "\t" in step else len(step)

    def width(line: str) -> int:
        return len(indentation(line).expandtabs(step_width))

    text = "\n".join(lines)
    in_string = {
        row + 1
        for found in _LONG_STRING.finditer(text)
        for row in range(text.count("\n", 0, found.start()), text.count("\n", 0, found.end()))
    }
    code = [row for row, line in enumerate(lines) if line.strip() and row not in in_string]
    widths = {row: width(lines[row]) for row in code}
    opens = [row for row in code if re.search(r"[:(\[{]\s*(#.*)?$", lines[row])]
    if widths[0] and starts_line:
        base = width(quote.lstrip("\r\n")) or widths[0]
    else:
        rest = [widths[row] for row in code[1:]]
        from_zero = bool(rest) and (min(rest) == 0 or (0 in opens and rest[0] <= width(margin)))
        base = widths[0] = 0 if from_zero else width(margin)
    deeper = (widths[after] - widths[row] for row, after in pairwise(code) if row in opens)
    their_step = next((gain for gain in deeper if gain in (2, 4, 8)), step_width)
    for row in code:
        levels, extra = divmod(widths[row] - base, their_step)
        own = margin + step * levels if levels >= 0 else margin[: levels * len(step)]
        lines[row] = own + " " * extra + lines[row].lstrip()
    text = snapshot.newline.join(lines)
    return Edit(Span(whole.start, span.end), text) if starts_line else Edit(span, text.lstrip())


def _with_line_end(snapshot: Snapshot, whole: Span) -> Span:
    """Whole lines with the line end before them, which keeps the span inside its unit."""
    row = snapshot.lines.line_of(whole.start)
    if row:
        return Span(snapshot.lines.span(row - 1).end, whole.end)
    return Span(0, snapshot.lines.start(snapshot.lines.line_of(whole.end) + 1))


def import_edit(snapshot: Snapshot, statements: list[str]) -> Edit:
    """Adds imports after those that open the file, or else after its docstring or opening comments."""
    lines, newline = snapshot.lines, snapshot.newline
    text = "".join(statement + newline for statement in statements)
    last = None
    for index, statement in enumerate(code_children(snapshot.root)):
        if statement.type not in python.IMPORTS and not (index == 0 and is_docstring(statement)):
            break
        last = statement
    if last:
        row = lines.line_of(last.end_byte) + 1
        text = text if last.type in python.IMPORTS else newline + text
    else:
        row = next(row for row in range(len(lines) + 1) if not lines.text(row).startswith("#"))
        # A comment right above a definition belongs to it; a shebang or a coding line must stay on top.
        if lines.text(row).strip():
            row = max(
                (r + 1 for r in range(min(row, 2)) if re.match(r"#!|#.*coding[:=]", lines.text(r))), default=0
            )
            text += newline * (2 if re.match(r"(async |def |class |@|#)", lines.text(row)) else 1)
    at = lines.start(row)
    return Edit(Span(at, at), text if row < len(lines) else newline + text)
