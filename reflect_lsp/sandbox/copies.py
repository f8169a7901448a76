"""Makes a throw-away layer by copying, for a back end that has no other."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reflect_lsp.sandbox.program import Program, SandboxError, outermost

LARGEST_FILE = 32 * 2**20
MOST_BYTES = 2**30
MOST_FILES = 100_000


def check_size(source: Path, files: int, size: int) -> None:
    if size > MOST_BYTES or files > MOST_FILES:
        raise SandboxError(
            f"{source} has over {MOST_FILES:,} files or 1 GB, which is too much to copy for each run"
        )


def mirrored(program: Program, mirror: Path) -> Program:
    """Returns the program, to be run from copies that lie below `mirror` as its sources do below `/`."""
    sources = outermost(program.sources)

    def moved(text: str) -> str:
        is_source = any(Path(text).is_relative_to(source) for source in sources)
        is_installed = any(
            Path(text).is_relative_to(folder) and not any(s.is_relative_to(folder) for s in sources)
            for folder in program.installations
        )
        return f"{mirror}{text}" if is_source and not is_installed else text

    in_place = []
    for source in sources:
        for path in copy_source(program, source, Path(f"{mirror}{source}")) if source.is_dir() else [source]:
            link = Path(f"{mirror}{path}")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
            in_place.append(path)
    return replace(
        program,
        command=tuple(map(moved, program.command)),
        folder=Path(moved(str(program.folder))),
        environment={
            name: os.pathsep.join(map(moved, value.split(os.pathsep)))
            for name, value in program.environment.items()
        },
        installations=(*program.installations, *in_place),
    )


def copy_source(program: Program, source: Path, copy: Path) -> list[Path]:
    """Copies what may be seen. Returns what is to be read in place: installed packages and very large files."""
    copied, in_place, size = [], [], 0
    for path in _entries(program, source):
        if _stays(program, path):
            in_place.append(path)
            continue
        copied.append(path)
        size += path.lstat().st_size
        check_size(source, len(copied), size)
    copy.mkdir(parents=True)
    for path in copied:
        new = copy / path.relative_to(source)
        if path.is_dir() and not path.is_symlink():
            new.mkdir()
        else:
            shutil.copy2(path, new, follow_symlinks=False)
    return in_place


def _entries(program: Program, source: Path) -> Iterator[Path]:
    """Each folder comes before what it holds."""
    unseen, folders = set(program.unseen), [source]
    while folders:
        for path in folders.pop().iterdir():
            if path.is_symlink() and path not in unseen:
                yield path
            elif path not in unseen and os.access(path, os.R_OK):
                yield path
                if path.is_dir() and not _stays(program, path):
                    folders.append(path)


def is_environment(folder: Path) -> bool:
    """A cache that marks itself as one counts too."""
    return any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"))


def _stays(program: Program, path: Path) -> bool:
    if path.is_symlink():
        return False
    if not path.is_dir():
        return path.stat().st_size > LARGEST_FILE
    is_installed = path in program.installations or path.name == "node_modules" or is_environment(path)
    return is_installed and not any(unseen.is_relative_to(path) for unseen in program.unseen)
