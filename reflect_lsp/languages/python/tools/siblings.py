"""Python looks for a script's imports in the script's own folder first. ty looks there last."""

import re
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from reflect_lsp.languages.python.kinds import has_script_header, is_script
from reflect_lsp.repo.revision import Revision
from reflect_lsp.text.snapshot import Snapshot

_IMPORT = re.compile(rb"\n[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import|import[ \t]+([\w., \t]+))")
_RELATIVE = rb"from[ \t]+\."


class Siblings:
    def __init__(self, revision: Revision, root: Path, packages: Sequence[Path]) -> None:
        self._revision = revision
        self._tops = [root, root / "src"]
        self._packages = packages
        self._names_in = cache(self._list)

    def first_folder(self, snapshot: Snapshot) -> Path | None:
        """A file's own folder, when one of its imports means a module there and ty would take it for another."""
        if snapshot.path is None:
            return None
        folder = snapshot.path.parent
        beside = (_imported(snapshot) & self._names_in(folder)) - {snapshot.path.stem}
        if not beside:
            return None
        # ty keeps such a script apart from its project.
        if has_script_header(snapshot):
            return folder
        if folder in self._tops:
            return None
        is_package = "__init__" in self._names_in(folder)
        if any(beside & self._names_in(top) for top in self._tops):
            return folder if is_script(snapshot) or not (is_package or self._is_imported(folder)) else None
        installed = set(sys.stdlib_module_names).union(*map(self._names_in, self._packages))
        return folder if beside & installed and not is_package and is_script(snapshot) else None

    def _list(self, folder: Path) -> set[str]:
        """The modules and packages in a folder."""
        revision = self._revision
        try:
            children = revision.tree.children(folder)
        except OSError:
            return set()
        plain = {child.stem for child in children if child.suffix == ".py"}
        return plain | {c.name for c in children if not c.suffix and revision.exists(c / "__init__.py")}

    def _is_imported(self, folder: Path) -> bool:
        """A package needs no `__init__.py`. Its modules then name it, or import relatively."""
        names = [
            part
            for top in self._tops
            if folder.is_relative_to(top)
            for part in folder.relative_to(top).parts[:1]
        ]
        own = rb"(?:from|import)[ \t]+(?:%b)\b" % "|".join(map(re.escape, names or [folder.name])).encode()
        pattern = re.compile(rb"(?m)^[ \t]*(?:%b|%b)" % (_RELATIVE, own))
        files = (child for child in self._revision.tree.children(folder) if child.suffix == ".py")
        return any(pattern.search(self._revision.read(file) or b"") for file in files)


def _imported(snapshot: Snapshot) -> set[str]:
    statements = _IMPORT.finditer(b"\n" + snapshot.data)
    listed = (name for found in statements for name in (found[1] or found[2]).split(b","))
    return {re.split(r"[.\s]", name.decode().strip())[0] for name in listed}
