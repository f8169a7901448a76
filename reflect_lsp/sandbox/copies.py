"""A throw-away layer made by copying, for a back end that has no other."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from reflect_lsp.sandbox.program import Program


def copy_source(program: Program, source: Path, copy: Path) -> list[Path]:
    """Copies all that may be seen. Gives the folders of installed packages, which are too large to copy."""
    unseen, left_out = set(program.unseen), []

    def skipped(folder: str, names: list[str]) -> Iterator[str]:
        for path in (Path(folder, name) for name in names):
            if path in unseen or not os.access(path, os.R_OK, follow_symlinks=False):
                yield path.name
            elif _is_installed(program, path):
                left_out.append(path)
                yield path.name

    shutil.copytree(source, copy, symlinks=True, ignore=lambda folder, names: set(skipped(folder, names)))
    return left_out


def _is_installed(program: Program, path: Path) -> bool:
    return (
        (path in program.installations or path.name == "node_modules")
        and not path.is_symlink()
        and not any(hidden.is_relative_to(path) for hidden in program.hidden)
    )
