"""The files that a model's code must not see: all that is withheld, apart from modules that the project imports."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.repo.revision import Revision
from reflect_lsp.repo.walking import is_foreign
from reflect_lsp.repo.work_tree import WorkTree
from reflect_lsp.settings.places import find_repository

_MODULES = (".py", ".so", ".pyd")
_PACKAGE_METADATA = (".egg-info", ".dist-info")
_IMPORT = re.compile(rb"(?m)^[ \t]*(?:from[ \t]+[\w.]+[ \t]+)?import[ \t]+(?:\([^)]*|.*)")
_PACKAGE_FILES = ("__init__", "__main__")


async def for_a_model(context: RunContext) -> RunContext:
    """The same revision, with those files hidden."""
    sources = context.sources
    hidden = await _withheld(sources.revision, sources.root, sources.folder)
    for editable in context.launch.interpreter.editables:
        if editable.is_dir() and not editable.is_relative_to(sources.root):
            revision = sources.revision
            if not editable.is_relative_to(revision.top):
                revision = Revision(WorkTree(find_repository(editable) or editable), revision.grammars)
            hidden += await _withheld(revision, editable, sources.checkout.place(editable))
    launch = replace(context.launch, hidden=tuple(dict.fromkeys(hidden)))
    return replace(context, launch=launch)


async def _withheld(revision: Revision, folder: Path, place: Path) -> list[Path]:
    """`place` is where the folder lies in the checkout."""
    listed = await revision.tree.files(folder, lambda path: True)
    withheld = await revision.withheld(listed)
    # No model may see a notebook's outputs.
    shown = (path for path in listed if path not in withheld and path.suffix.lower() != ".ipynb")
    visible = {place / path.relative_to(folder) for path in shown}
    holding = {parent for path in visible for parent in path.parents}
    others = list(_outermost_unlisted(place, visible, holding))
    imports: set[tuple[Path, frozenset[str]]] = set()
    modules = {file for other in others for file in _modules_in(other)}
    readers = [path for path in visible if path.suffix == ".py"] if modules else []
    needed: set[Path] = set()
    while readers:
        for reader in readers:
            for statement in _IMPORT.findall(_read(reader)):
                imports.add((reader.parent, frozenset(map(os.fsdecode, re.findall(rb"\w+", statement)))))
        found = {module for module in modules - needed if _is_imported(module, imports, holding)}
        needed |= found
        readers = [module for module in found if module.suffix == ".py"]
    holding = {parent for path in needed for parent in path.parents}
    hidden = [
        path
        for other in others
        for path in ([other] if other not in holding else _outermost_unlisted(other, needed, holding))
    ]
    hidden = [path for path in hidden if path not in needed]
    # Compiled, a module says as much as its source.
    hidden += [
        pyc
        for path in hidden
        if path.suffix == ".py"
        for pyc in path.parent.glob(f"__pycache__/{path.stem}.*")
    ]
    # A link in a checkout leads to the work tree's ignored folder.
    real = (Path(os.path.realpath(path)) for path in hidden)
    targets = [path for path in real if path.is_relative_to(revision.top) and path not in visible | holding]
    return [
        *(path for path in hidden if not path.is_symlink()),
        *(path for path in targets if not _is_listed(path, listed)),
    ]


def _is_listed(path: Path, listed: list[Path]) -> bool:
    return path.is_dir() and any(file.is_relative_to(path) for file in listed)


def _outermost_unlisted(folder: Path, files: set[Path], holding: set[Path]) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()) if folder.is_dir() else ():
        if entry in holding:
            yield from _outermost_unlisted(entry, files, holding)
        elif entry not in files and entry.name != "__pycache__" and entry.suffix not in _PACKAGE_METADATA:
            yield entry


def _modules_in(path: Path) -> Iterator[Path]:
    if path.suffix in _MODULES:
        yield path
    for parent, folders, names in os.walk(path) if path.name.isidentifier() and not is_foreign(path) else ():
        folders[:] = [name for name in folders if name.isidentifier() and not is_foreign(Path(parent, name))]
        yield from (Path(parent, name) for name in names if name.endswith(_MODULES))


def _is_imported(module: Path, imports: set[tuple[Path, frozenset[str]]], open_folders: set[Path]) -> bool:
    """`imports` are each statement's folder and words. In a folder that is withheld whole, a name is not enough."""
    name, folder = module.name.partition(".")[0], module.parent
    if name in _PACKAGE_FILES:
        name, folder = folder.name, folder.parent
    return any(
        name in words and (folder in open_folders or folder.name in words or place.is_relative_to(folder))
        for place, words in imports
    )


def _read(path: Path) -> bytes:
    try:
        return WorkTree(path.parent).read(path) or b""
    except OSError:
        return b""
