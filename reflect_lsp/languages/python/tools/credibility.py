"""Which of ty's diagnostics deserve belief."""

import re
from pathlib import Path

from reflect_lsp.languages import Diagnostics
from reflect_lsp.languages.diagnostic import PARSE_ERROR, Diagnostic
from reflect_lsp.repo.revision import Revision
from reflect_lsp.text.snapshot import Snapshot

NOT_FOUND = "import-not-found"
_UNRESOLVED = "unresolved-reference"
_NO_UNDERSCORE = re.compile("(Undefined name|Name) `_`")
_PARSES = re.compile("outside of an asynchronous function|^__future__ imports must")
"""Syntax errors that leave the code understood. A notebook allows them."""
_INSTALLS = re.compile(rb"\.install\(|builtins(\.__dict__\[.|\.)_\b")


async def without_installed_names(results: Diagnostics, revision: Revision, root: Path) -> Diagnostics:
    """`gettext.install` makes `_` a built-in name for every module."""
    lists = [result for result in results if isinstance(result, list)]
    if not any(_NO_UNDERSCORE.match(found.message) for result in lists for found in result):
        return results
    texts = (revision.read(path) or b"" for path in await revision.checked_files(root))
    if not any(b"gettext" in text and _INSTALLS.search(text) for text in texts):
        return results
    return [
        [found for found in result if not _NO_UNDERSCORE.match(found.message)]
        if isinstance(result, list)
        else result
        for result in results
    ]


def credible(diagnostics: list[Diagnostic], snapshot: Snapshot) -> list[Diagnostic]:
    """Without what ty says about code that does not parse, or about names from a missing `import *`."""
    broken = {
        snapshot.unit_at(d.span.start)
        for d in diagnostics
        if d.code == PARSE_ERROR and not _PARSES.search(d.message)
    }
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
    ]
