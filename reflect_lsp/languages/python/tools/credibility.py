"""Which of ty's diagnostics deserve belief, and which imports fail only because nobody installed a package."""

import re
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from reflect_lsp.languages import Diagnostics
from reflect_lsp.languages.diagnostic import PARSE_ERROR, Diagnostic
from reflect_lsp.languages.python.syntax.grammar import SOURCES
from reflect_lsp.repo.change import Change
from reflect_lsp.repo.revision import Revision
from reflect_lsp.text.snapshot import Snapshot

NOT_FOUND = "import-not-found"
_UNRESOLVED = "unresolved-reference"
_NO_UNDERSCORE = re.compile("(Undefined name|Name) `_`")
_PARSES = re.compile("outside of an asynchronous function|^__future__ imports must")
"""Syntax errors that leave the code understood. A notebook allows them."""
_INSTALLS = re.compile(rb"\.install\(|builtins(\.__dict__\[.|\.)_\b")
IMPORT_CODES = (NOT_FOUND, "missing-module-member")
_COMPILED = (".pyx", ".c", ".cpp", ".rs", ".so", ".pyd", ".proto", ".in")
_DECLARATIONS = ("pyproject.toml", "setup.cfg", "setup.py", "Pipfile")
_STUBS = {"django": "django-stubs", "rest_framework": "djangorestframework-stubs", "peewee": "types-peewee"}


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


def stub_notes(libraries: Iterable[str]) -> list[str]:
    """For the libraries that ty could not follow, where a stub package is known to exist."""
    return [
        f"{name} makes attributes at run time, so their uses are not type-checked; install {_STUBS[name]} for that"
        for name in sorted(libraries)
        if name in _STUBS
    ]


async def with_missing_packages(
    diagnostics: list[Diagnostic], importer: Path | None, root: Path, change: Change
) -> list[Diagnostic]:
    """Marks the unresolved imports that name neither the project's modules nor Python's own."""
    marked = []
    for diagnostic in diagnostics:
        module = re.search(r"`([^`]*)`", diagnostic.message) if diagnostic.code in IMPORT_CODES else None
        package, dot, _ = module[1].partition(".") if module else ("", "", "")
        if package and _is_a_namesake(package, root, change):
            marked.append(replace(diagnostic, missing_package=package))
            continue
        if diagnostic.code != NOT_FOUND:
            marked.append(diagnostic)
            continue
        is_pythons = bool(dot) and package in sys.stdlib_module_names
        if module and importer and _is_built_later(module[1], importer, root, change.head):
            continue
        if package and await is_lost(package, importer, root, change):
            diagnostic = replace(diagnostic, is_certain=True)
        elif package and not is_pythons and not _is_a_folder(package, root, change):
            diagnostic = replace(diagnostic, missing_package=package)
        marked.append(diagnostic)
    return marked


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


def _is_a_namesake(package: str, root: Path, change: Change) -> bool:
    """A plain folder named after a dependency, such as `alembic`, is found only where that is not installed."""
    folder = root / package
    is_plain = change.head.tree.is_folder(folder) and not change.head.exists(folder / "__init__.py")
    return is_plain and _is_declared(package, root, change)


def _is_a_folder(package: str, root: Path, change: Change) -> bool:
    return any(change.head.tree.is_folder(folder / package) for folder in (root, root / "src"))


async def is_lost(package: str, importer: Path | None, root: Path, change: Change) -> bool:
    """True for a top-level module that the project had, and has no longer."""
    folders = {root, root / "src"}
    places = _lost(package, [*change.gone, *change.unadded], change)
    # Of an older deletion less is known, so it counts only where Python would surely have looked.
    earlier = _lost(package, await change.deleted_earlier(), change)
    places |= earlier & {*folders, importer.parent if importer else root}
    return bool(places) and not _is_declared(package, root, change)


def _lost(package: str, paths: Iterable[Path], change: Change) -> set[Path]:
    """The folders from which a module of that name could be imported, before these files went."""
    paths = {path for path in paths if path.suffix in SOURCES}
    folders = set()
    for part in {part for path in paths for part in (path, *path.parents) if part.stem == package}:
        # Any folder may be on the import path, unless it is a package.
        mark = part.parent / "__init__.py"
        is_inner = mark in paths or change.head.exists(mark)
        if change.head.top in part.parents and not is_inner and not _holds_code(part, change):
            folders.add(part.parent)
    return folders


def _holds_code(path: Path, change: Change) -> bool:
    """A package's folder stays behind when it holds compiled files."""
    tree = change.head.tree
    if not tree.is_folder(path):
        return change.head.exists(path)
    return any(child.name != "__pycache__" for child in tree.children(path))


def _is_declared(package: str, root: Path, change: Change) -> bool:
    """A copy of a package may have made way for a dependency on it."""
    head = change.head
    files = [f for f in head.tree.children(root) if f.name in _DECLARATIONS or f.match("requirements*.txt")]
    name = re.escape(package).replace("_", "[-_]")
    requirement = re.compile(rf"""(?im)(?:^\s*|["']){name}\s*(?:\[|[<>=~!]=|[<>])|^{name}\s*$""")
    return any(requirement.search((head.read(file) or b"").decode(errors="replace")) for file in files)
