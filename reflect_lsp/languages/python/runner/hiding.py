"""The files that a model's code must not see: all that is withheld, apart from modules that the project imports."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from reflect_lsp.languages.python.runner.discovery import IMPORT, WORD
from reflect_lsp.languages.python.runner.launch import Launch
from reflect_lsp.repo.revision import Revision
from reflect_lsp.repo.walking import is_foreign
from reflect_lsp.repo.work_tree import WorkTree
from reflect_lsp.settings.places import find_repository

_METADATA = (".egg-info", ".dist-info")
_MODULES = (".py", ".so", ".pyd")


async def hidden_from_models(launch: Launch, revision: Revision) -> tuple[Path, ...]:
    hidden = await _withheld(revision, launch.root, launch.checkout.place(launch.root))
    for editable in launch.interpreter.editables:
        if editable.is_dir() and not editable.is_relative_to(launch.root):
            own = revision
            if not editable.is_relative_to(revision.top):
                own = Revision(WorkTree(find_repository(editable) or editable), revision.grammars)
            hidden += await _withheld(own, editable, launch.checkout.place(editable))
    return tuple(dict.fromkeys(hidden))


async def _withheld(revision: Revision, folder: Path, place: Path) -> list[Path]:
    """`place` is where the folder lies in the checkout."""
    listed = await revision.tree.files(folder, lambda path: True)
    withheld = await revision.withheld(listed)
    # No model may see a notebook's outputs.
    shown = (path for path in listed if path not in withheld and path.suffix.lower() != ".ipynb")
    visible = {place / path.relative_to(folder) for path in shown}
    visible |= _imported(visible, {file for other in _all_but(visible, place) for file in _modules_in(other)})
    hidden = _all_but(visible, place)
    # Compiled, a module says as much as its source.
    modules = [path for path in hidden if path.suffix == ".py"]
    hidden += (compiled for path in modules for compiled in path.parent.glob(f"__pycache__/{path.stem}.*"))
    # A link in a checkout leads to the work tree's ignored folder.
    kept = visible | _folders_of(visible) | _folders_of(set(listed))
    targets = (Path(os.path.realpath(path)) for path in hidden)
    return [
        *(path for path in hidden if not path.is_symlink()),
        *(path for path in targets if path.is_relative_to(revision.top) and path not in kept),
    ]


def _folders_of(files: set[Path]) -> set[Path]:
    return {parent for folder in {path.parent for path in files} for parent in (folder, *folder.parents)}


def _all_but(files: set[Path], top: Path) -> list[Path]:
    """Returns the outermost files and folders that hold none of some files."""
    holding = {top, *(folder for folder in _folders_of(files) if folder.is_relative_to(top))}
    entries = {entry for folder in holding if folder.is_dir() for entry in folder.iterdir()} - holding - files
    return sorted(each for each in entries if each.name != "__pycache__" and each.suffix not in _METADATA)


def _modules_in(path: Path) -> Iterator[Path]:
    if path.suffix in _MODULES:
        yield path
    for parent, folders, names in os.walk(path) if path.name.isidentifier() and not is_foreign(path) else ():
        folders[:] = [name for name in folders if name.isidentifier() and not is_foreign(Path(parent, name))]
        yield from (Path(parent, name) for name in names if name.endswith(_MODULES))


def _imported(visible: set[Path], modules: set[Path]) -> set[Path]:
    """Returns those of some modules that the visible files import, however indirectly."""
    imports: set[tuple[Path, frozenset[str]]] = set()
    open_folders = _folders_of(visible)

    def is_imported(module: Path) -> bool:
        """In a folder that is withheld whole, a module's name is not enough."""
        name, folder = module.name.partition(".")[0], module.parent
        if name in ("__init__", "__main__"):
            name, folder = folder.name, folder.parent
        return any(
            name in words and (folder in open_folders or folder.name in words or place.is_relative_to(folder))
            for place, words in imports
        )

    found: set[Path] = set()
    readers = visible if modules else set()
    while readers:
        for reader in (path for path in readers if path.suffix == ".py"):
            with contextlib.suppress(OSError):
                for statement in IMPORT.findall(WorkTree(reader.parent).read(reader) or b""):
                    imports.add((reader.parent, frozenset(map(os.fsdecode, WORD.findall(statement)))))
        readers = set(filter(is_imported, modules - found))
        found |= readers
    return found
