"""Making new text look as if it had been typed into the file: its indentation and line ends."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from reflect_lsp.syntax import python
from reflect_lsp.syntax.nodes import ancestors, code_children, is_docstring, node_at
from reflect_lsp.syntax.outline import imported_names, module_statements
from reflect_lsp.syntax.snapshot import Snapshot
from reflect_lsp.syntax.spans import Edit, Span

_LINE_END = re.compile(r"\r\n|\r|\n")
_IMPORT = re.compile(r"\s*(?:from +[\w.]+ +)?import +[\w.]+(?: +as +\w+)?(?: *, *[\w.]+(?: +as +\w+)?)*\s*")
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
    around = ancestors(node_at(snapshot.root, Span(span.start - 1, span.start + 1))) if span.start else ()
    if any(node.type == "string" for node in around):
        return Edit(span, snapshot.newline.join(lines).lstrip())
    quoted = indentation(quote.lstrip("\r\n")) if starts_line else ""
    lines[0] = lines[0] if starts_line else lines[0].lstrip()
    text = snapshot.newline.join(
        _reindented(lines, quoted, indentation(snapshot.slice(whole)), indent_step(snapshot))
    )
    return Edit(Span(whole.start, span.end), text) if starts_line else Edit(span, text.lstrip())


def _reindented(lines: list[str], quoted: str, margin: str, step: str) -> list[str]:
    """`quoted` is the writer's indentation of the line that the file indents by `margin`, if it gave one."""
    step_width = 4 if "\t" in step else len(step)

    def width(line: str) -> int:
        return len(indentation(line).expandtabs(step_width))

    text = "\n".join(lines)
    in_string = {
        row + 1
        for string in _LONG_STRING.finditer(text)
        for row in range(text.count("\n", 0, string.start()), text.count("\n", 0, string.end()))
    }
    widths = {row: width(line) for row, line in enumerate(lines) if line.strip() and row not in in_string}
    opens = {row for row in widths if re.search(r"[:(\[{]\s*(#.*)?$", lines[row])}
    if widths.get(0):
        base = width(quoted) or widths[0]
    else:
        base = _implied_base(
            [found for row, found in widths.items() if row], 0 in opens, width(margin), step_width
        )
        widths = {0: base, **{row: found for row, found in widths.items() if row}}
    levels, above, fitting = {base: 0}, -1, list(lines)
    for row, found in widths.items():
        # However far the writer indents a block, it is one level.
        if above in opens and found > widths[above]:
            levels[found] = levels.get(widths[above], 0) + 1
        known = max((other for other in levels if other <= found), default=None)
        if known is None:
            known = found
            levels[found] = (found - base) // (
                4 if (base - found) % 4 == 0 and base > width(margin) else step_width
            )
        own = margin + step * levels[known] if levels[known] >= 0 else margin[: levels[known] * len(step)]
        more, spaces = divmod(found - known, step_width)
        fitting[row], above = own + step * more + " " * spaces + lines[row].lstrip(), row
    return fitting


def _implied_base(rest: list[int], opens_block: bool, margin: int, step: int) -> int:
    """How far a first line that came without its indentation is indented, going by the lines below it."""
    if not rest or 0 in rest or (opens_block and rest[0] <= margin):
        return 0
    in_fours = 4 * (margin // step)
    return in_fours if rest[0] == in_fours + 4 * opens_block and rest[0] > margin else margin


def _with_line_end(snapshot: Snapshot, whole: Span) -> Span:
    """Whole lines with the line end before them, which keeps the span inside its unit."""
    row = snapshot.lines.line_of(whole.start)
    if row:
        return Span(snapshot.lines.span(row - 1).end, whole.end)
    return Span(0, snapshot.lines.start(snapshot.lines.line_of(whole.end) + 1))


def is_import(line: str) -> bool:
    return bool(_IMPORT.fullmatch(line))


def with_imports(snapshot: Snapshot, edits: Iterable[Edit], imports: Sequence[str]) -> tuple[Edit, ...]:
    """Edits in order, with one that adds those of the import statements that the file lacks."""
    own = sorted(set(edits))
    statements = module_statements(snapshot) if imports else []
    present = {line for s in statements if s.type in python.IMPORTS for line in imported_names(s).values()}
    wanted = []
    for statement in imports:
        head, _, names = " ".join(statement.split()).rpartition("import ")
        wanted += [f"{head}import {name.strip()}" for name in names.split(",")]
    if not (missing := [line for line in dict.fromkeys(wanted) if line not in present]):
        return tuple(own)
    added = _import_edit(snapshot, missing)
    # Two edits may not start at one place, so an edit that starts there takes the imports in front.
    if same := next((edit for edit in own if edit.span.start == added.span.start), None):
        own.remove(same)
        added = Edit(same.span, added.text + same.text)
    return tuple(sorted([*own, added]))


def _import_edit(snapshot: Snapshot, statements: list[str]) -> Edit:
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
