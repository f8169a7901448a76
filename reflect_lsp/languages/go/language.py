"""Go, as the rest of the product sees it."""

import re
from collections import defaultdict
from pathlib import Path
from types import MappingProxyType

from reflect_lsp.languages import Edits, Language
from reflect_lsp.languages.go.environment import directive
from reflect_lsp.languages.go.grammar import GRAMMAR
from reflect_lsp.languages.go.toolchain import GoToolchain
from reflect_lsp.repo.revision import Revision
from reflect_lsp.text.snapshot import Snapshot

_FIRST_DECLARATION = re.compile(rb"(?m)^(?:func|type|var|const)\b.*[({]\r?$")
_CONSTRAINT = re.compile(rb"(?m)^//go:build .*")
_LAST_WORD = re.compile(rb"""([\w.~+-]+)["`]""")


class Go(Language):
    toolchain = GoToolchain
    analysers = MappingProxyType({"gopls": "types"})
    test_files, test_folders = r".*_test\.go", "testdata"

    async def reverse_dependencies(self, head: Revision, edits: Edits) -> set[Path]:
        """An edit can break its own package and, when it changes a declaration, every package that builds on it.

        An import is matched by the last word of its path alone, which errs on the side of more.
        """
        files: dict[Path, list[Path]] = defaultdict(list)
        importers: dict[str, set[Path]] = defaultdict(set)
        for path in await head.files(head.top, lambda grammar: grammar.name == "go"):
            files[path.parent].append(path)
            data = head.read(path) or b""
            end = _FIRST_DECLARATION.search(data, data.rfind(b"\nimport") + 1)
            for word in _LAST_WORD.findall(data, 0, end.start() if end else len(data)):
                importers[word.decode()].add(path.parent)
        waiting = {
            path.parent
            for path, (before, after) in edits.items()
            if not path.name.endswith("_test.go")
            and not (before and after and before.path == path and _declared(before) == _declared(after))
        }
        folders = set(waiting)
        while waiting:
            folder = waiting.pop()
            module = directive((head.read(folder / "go.mod") or b"").decode(errors="replace"), "module")
            more = importers[module.rpartition("/")[2] or folder.name] - folders
            folders |= more
            waiting |= more
        return {path for folder in folders | {path.parent for path in edits} for path in files[folder]}


def _declared(snapshot: Snapshot) -> set[object]:
    """All that another package can see of a file. Go infers nothing from a function's body."""
    found: set[object] = {snapshot.syntax.has_error(), *_CONSTRAINT.findall(snapshot.data)}
    found.update(pair for statement in snapshot.syntax.imports() for pair in statement.names.items())
    found.add(tuple(snapshot.syntax.module_statements()))
    for unit in snapshot.units[1:]:
        if unit.kind != "function":
            found.add(snapshot.syntax.tokens(unit.span))
        else:
            found.add(snapshot.syntax.tokens(snapshot.head_at(snapshot.stripped(unit.span))))
    return found


LANGUAGE = Go(GRAMMAR)
