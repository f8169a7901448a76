"""Knows what an import means where ty takes it otherwise, and which imports fail for want of an installed package."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from reflect_lsp.languages import Diagnostic, Pass
from reflect_lsp.languages.python.kinds import has_script_header, is_script
from reflect_lsp.languages.python.syntax.nodes import SOURCES
from reflect_lsp.repo import Change, Revision
from reflect_lsp.text import Snapshot

NOT_FOUND = "import-not-found"
IMPORT_CODES = (NOT_FOUND, "missing-module-member")
_COMPILED = (".pyx", ".c", ".cpp", ".rs", ".so", ".pyd", ".proto", ".in")
_DECLARATIONS = ("pyproject.toml", "setup.cfg", "setup.py", "Pipfile")
_IMPORT = re.compile(rb"\n[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import|import[ \t]+([\w., \t]+))")


async def with_missing_package(
    found: Diagnostic, importer: Path | None, root: Path, first: Sequence[Path], review: Pass
) -> Diagnostic:
    """Marks a failed import that names neither the project's modules nor Python's own.

    `first` are the folders that come before the root on the import path.
    """
    if found.code not in IMPORT_CODES or found.certainty == "false":
        return found
    change = await review.change()
    head, module = change.head, "".join(found.message.split("`")[1:2])
    package, dot, _ = module.partition(".")
    # A plain folder named after a dependency, such as `alembic`, is found only where that is not installed.
    folder = root / package
    is_plain = package and head.tree.is_folder(folder) and not head.exists(folder / "__init__.py")
    if is_plain and _is_declared(package, root, head):
        return replace(found, missing_package=package)
    if found.code == NOT_FOUND and importer and _is_built_later(module, importer, root, head):
        return replace(found, certainty="false")
    if found.code != NOT_FOUND or not package:
        return found
    if await _is_lost(package, importer, root, change):
        return replace(found, is_confirmed=True)
    is_pythons = dot and package in sys.stdlib_module_names
    is_ours = any(head.tree.is_folder(top / package) for top in (*first, root, root / "src"))
    return found if is_pythons or is_ours else replace(found, missing_package=package)


def _is_built_later(module: str, importer: Path, root: Path, head: Revision) -> bool:
    """Some modules of a package are in no checkout: git is told to ignore them, or their source is not Python."""
    package, dot, name = module.rpartition(".")
    if not dot or not name:
        return False
    folders = [folder for folder in importer.parents if folder.is_relative_to(head.top)]
    listed = re.compile(rf"(?m)(^|/){re.escape(name)}\.py\s*$".encode())
    if any(listed.search(head.read(folder / ".gitignore") or b"") for folder in folders):
        return True
    homes = (folder / package.lstrip(".").replace(".", "/") for folder in (*folders, root / "src"))
    sources = (child for home in homes for child in head.tree.children(home) if child.suffix in _COMPILED)
    return re.sub("_pb2(_grpc)?$", "", name) in {source.name.partition(".")[0] for source in sources}


async def _is_lost(package: str, importer: Path | None, root: Path, change: Change) -> bool:
    """Returns True for a top-level module that the project had, and has no longer."""
    places = _former_homes(package, [*change.gone, *change.unadded], change.head)
    # Of an older deletion less is known, so it counts only where Python would surely have looked.
    earlier = _former_homes(package, await change.deleted_earlier(), change.head)
    places |= earlier & {root, root / "src", importer.parent if importer else root}
    return bool(places) and not _is_declared(package, root, change.head)


def _former_homes(package: str, deleted: Iterable[Path], head: Revision) -> set[Path]:
    """Returns the folders from which a module of that name could be imported, before some files were deleted."""
    paths, folders = {path for path in deleted if path.suffix in SOURCES}, set()
    for part in {part for path in paths for part in (path, *path.parents) if part.stem == package}:
        # Any folder may be on the import path, unless it is a package.
        is_inner = part.parent / "__init__.py" in paths or head.exists(part.parent / "__init__.py")
        # A package's folder stays behind when it holds compiled files.
        left = head.tree.children(part) if head.tree.is_folder(part) else filter(head.exists, [part])
        if head.top in part.parents and not is_inner and all(file.name == "__pycache__" for file in left):
            folders.add(part.parent)
    return folders


def _is_declared(package: str, root: Path, head: Revision) -> bool:
    """Returns True for a dependency. A copy of a package may have made way for one."""
    files = [f for f in head.tree.children(root) if f.name in _DECLARATIONS or f.match("requirements*.txt")]
    name = re.escape(package).replace("_", "[-_]")
    requirement = re.compile(rf"""(?im)(?:^\s*|["']){name}\s*(?:\[|[<>=~!]=|[<>])|^{name}\s*$""")
    return any(requirement.search((head.read(file) or b"").decode(errors="replace")) for file in files)


class ImportPaths:
    """Knows the folders in which Python looks for a file's imports first, and ty last or never."""

    def __init__(self, revision: Revision, root: Path, packages: Sequence[Path]) -> None:
        self._revision, self._tops, self._packages = revision, [root, root / "src"], packages
        self._names_in, self._site_of = cache(self._list), cache(self._find_site)

    def first_folders(self, snapshot: Snapshot) -> tuple[Path, ...]:
        folder = snapshot.path and snapshot.path.parent
        found = (self._own_folder(snapshot), self._site_of(folder)) if folder else ()
        return tuple(dict.fromkeys(filter(None, found)))

    def _find_site(self, folder: Path) -> Path | None:
        """Finds the Django project around a folder. It imports from beside its `manage.py`, even in a package."""
        if folder in self._tops or not folder.is_relative_to(self._tops[0]):
            return None
        is_one = b"django" in (self._revision.read(folder / "manage.py") or b"")
        return folder if is_one else self._site_of(folder.parent)

    def _own_folder(self, snapshot: Snapshot) -> Path | None:
        """Returns a file's folder when one of its imports means a module there, and ty would take it for another."""
        assert snapshot.path is not None
        folder, statements = snapshot.path.parent, _IMPORT.finditer(b"\n" + snapshot.data)
        listed = (name for found in statements for name in (found[1] or found[2]).decode().split(","))
        imported = {re.split(r"[.\s]", name.strip())[0] for name in listed}
        beside = (imported & self._names_in(folder)) - {snapshot.path.stem}
        # ty keeps a script with a header apart from its project.
        if beside and has_script_header(snapshot):
            return folder
        if not beside or folder in self._tops:
            return None
        is_package = "__init__" in self._names_in(folder)
        if any(beside & self._names_in(top) for top in self._tops):
            return folder if is_script(snapshot) or not (is_package or self._is_imported(folder)) else None
        installed = set(sys.stdlib_module_names).union(*map(self._names_in, self._packages))
        return folder if beside & installed and not is_package and is_script(snapshot) else None

    def _list(self, folder: Path) -> set[str]:
        """Names the modules and packages in a folder."""
        try:
            children = self._revision.tree.children(folder)
        except OSError:
            return set()
        plain = {child.stem for child in children if child.suffix == ".py"}
        return plain | {c.name for c in children if not c.suffix and self._revision.exists(c / "__init__.py")}

    def _is_imported(self, folder: Path) -> bool:
        """A package needs no `__init__.py`. Its modules then name it, or import relatively."""
        names = [folder.relative_to(top).parts[0] for top in self._tops if top in folder.parents]
        own = "|".join(map(re.escape, names or [folder.name])).encode()
        pattern = re.compile(rb"(?m)^[ \t]*(?:from[ \t]+\.|(?:from|import)[ \t]+(?:%b)\b)" % own)
        files = (child for child in self._revision.tree.children(folder) if child.suffix == ".py")
        return any(pattern.search(self._revision.read(file) or b"") for file in files)
