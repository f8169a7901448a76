"""Adding import statements to a file."""

import re
from collections.abc import Iterable, Sequence

from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import root_of
from reflect_lsp.languages.python.syntax.nodes import code_children, is_docstring
from reflect_lsp.languages.python.syntax.outline import imported_names, module_statements
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span

_IMPORT = re.compile(r"\s*(?:from +[\w.]+ +)?import +[\w.]+(?: +as +\w+)?(?: *, *[\w.]+(?: +as +\w+)?)*\s*")


def is_import(line: str) -> bool:
    return bool(_IMPORT.fullmatch(line))


def with_imports(snapshot: Snapshot, edits: Iterable[Edit], imports: Sequence[str]) -> tuple[Edit, ...]:
    """Returns the edits in order, with one that adds those of the import statements that the file lacks."""
    own = sorted(set(edits))
    statements = module_statements(snapshot) if imports else []
    present = {line for s in statements if s.type in grammar.IMPORTS for line in imported_names(s).values()}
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
    for index, statement in enumerate(code_children(root_of(snapshot))):
        if statement.type not in grammar.IMPORTS and not (index == 0 and is_docstring(statement)):
            break
        last = statement
    if last:
        row = lines.line_of(last.end_byte) + 1
        text = text if last.type in grammar.IMPORTS else newline + text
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
