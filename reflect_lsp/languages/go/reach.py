"""The files that an edit can break: those of its package, and of every package that builds on that."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from reflect_lsp.languages.go.environment import directive
from reflect_lsp.repo.revision import Revision

_FIRST_DECLARATION = re.compile(rb"(?m)^(?:func|type|var|const)\b.*[({]\r?$")
_LAST_WORD = re.compile(rb"""([\w.~+-]+)["`]""")


async def reached(head: Revision, edited: Sequence[Path]) -> set[Path]:
    """An import is matched by the last word of its path alone, which errs on the side of more."""
    files: dict[Path, list[Path]] = defaultdict(list)
    importers: dict[str, set[Path]] = defaultdict(set)
    for path in (path for path in await head.files(head.top) if path.suffix == ".go"):
        files[path.parent].append(path)
        data = head.read(path) or b""
        end = _FIRST_DECLARATION.search(data, data.rfind(b"\nimport") + 1)
        for word in _LAST_WORD.findall(data, 0, end.start() if end else len(data)):
            importers[word.decode()].add(path.parent)
    waiting = {path.parent for path in edited if not path.name.endswith("_test.go")}
    folders = set(waiting)
    while waiting:
        folder = waiting.pop()
        module = directive((head.read(folder / "go.mod") or b"").decode(errors="replace"), "module")
        more = importers[module.rpartition("/")[2] or folder.name] - folders
        folders |= more
        waiting |= more
    return {path for folder in folders | {path.parent for path in edited} for path in files[folder]}
