"""Reads the review guidance that a team already wrote for other tools."""

import contextlib
import os
import re
from collections.abc import Collection
from pathlib import Path

from reflect_lsp.settings.files import Files
from reflect_lsp.settings.tables import TableError, decode_text

FILES = ("AGENTS.md", "CLAUDE.md", ".github/copilot-instructions.md")
MAX_CHARACTERS = 4000
_REVIEW_SECTION = re.compile(
    r"^(#+) [^\n]*review.*?(?=^(?!\1#)#+ |\Z)", re.IGNORECASE | re.MULTILINE | re.DOTALL
)


def read_guidance(root: Path, files: Files, withheld: Collection[Path]) -> str:
    """Returns the sections headed "review", or all of a file that has none, cut to fit the cap."""
    texts = []
    for path in (root / name for name in FILES):
        if path not in withheld and Path(os.path.realpath(path)).is_relative_to(root):
            with contextlib.suppress(OSError, TableError):
                text = decode_text(files.read(path) or b"")
                texts.append(
                    "".join(found[0] for found in _REVIEW_SECTION.finditer(text)).strip() or text.strip()
                )
    joined = "\n\n".join(filter(None, dict.fromkeys(texts)))
    return joined if len(joined) <= MAX_CHARACTERS else joined[:MAX_CHARACTERS].rsplit(maxsplit=1)[0]
