"""Which of ty's diagnostics deserve belief."""

import re

from reflect_lsp.languages.diagnostic import PARSE_ERROR, Diagnostic
from reflect_lsp.languages.python.syntax.grammar import root_of
from reflect_lsp.languages.python.syntax.nodes import ancestors, header, node_at, tokens
from reflect_lsp.text.snapshot import Snapshot

NOT_FOUND = "import-not-found"
_UNRESOLVED = "unresolved-reference"


def credible(diagnostics: list[Diagnostic], snapshot: Snapshot) -> list[Diagnostic]:
    """Without what ty says about code that does not parse, or about names from a missing `import *`."""
    broken = {snapshot.unit_at(d.span.start) for d in diagnostics if d.code == PARSE_ERROR}
    starred = any(
        d.code == NOT_FOUND and re.match(rb"\s+import\s+\*", snapshot.data[d.span.end : d.span.end + 40])
        for d in diagnostics
    )
    return [
        diagnostic
        for diagnostic in diagnostics
        if diagnostic.code != PARSE_ERROR
        and not (broken and snapshot.unit_at(diagnostic.span.start) in broken)
        and not (starred and diagnostic.code == _UNRESOLVED)
        and not (
            diagnostic.code in (NOT_FOUND, "missing-module-member") and _is_guarded(snapshot, diagnostic)
        )
        and not (diagnostic.code == _UNRESOLVED and _is_probed(snapshot, diagnostic))
    ]


def _is_guarded(snapshot: Snapshot, diagnostic: Diagnostic) -> bool:
    """An import under `try` is allowed to fail. One at column zero is under none, which spares a parse."""
    if snapshot.lines.text(snapshot.lines.line_of(diagnostic.span.start)).startswith(("import", "from")):
        return False
    return any(
        node.type == "try_statement" for node in ancestors(node_at(root_of(snapshot), diagnostic.span))
    )


def _is_probed(snapshot: Snapshot, diagnostic: Diagnostic) -> bool:
    """`try: __IPYTHON__` with `except NameError` asks whether a name exists. ruff knows that, and ty does not."""
    if b"NameError" not in snapshot.data:
        return False
    return any(
        clause.type == "except_clause" and "NameError" in tokens(clause, header(clause))
        for body in ancestors(node_at(root_of(snapshot), diagnostic.span))
        if body.type == "block" and body.parent and body.parent.type == "try_statement"
        for clause in body.parent.named_children
    )
