"""Finding a server's program. One inside the repository is its code, and needs permission to run."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.languages import Setup
from reflect_lsp.settings.places import find_repository


@dataclass(frozen=True)
class Program:
    path: Path
    version: str


class UnavailableError(Exception):
    """There is no usable program. The message says why, and what to do."""


def search_path(setup: Setup) -> str:
    """PATH without what leads into the repository, as `npm run` and direnv make it do."""
    folders = os.environ.get("PATH", "").split(os.pathsep)
    return os.pathsep.join(f for f in folders if os.path.isabs(f) and may_run(Path(f), setup))


def may_run(path: Path, setup: Setup) -> bool:
    top = find_repository(setup.root) or setup.root
    is_personal = Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(top)
    is_inside = path.is_relative_to(top) or Path(os.path.realpath(path)).is_relative_to(top)
    return setup.settings.run or is_personal or not is_inside


def on_path(name: str, setup: Setup) -> list[Path]:
    """Every one, since the first may be too old."""
    found = (shutil.which(name, path=folder) for folder in search_path(setup).split(os.pathsep) if folder)
    return [Path(path) for path in dict.fromkeys(found) if path and may_run(Path(path), setup)]


def chosen(setting: str, setup: Setup) -> Path:
    """The program that the user named, by its path or by its name on PATH."""
    is_bare = Path(setting).name == setting
    found = on_path(setting, setup) if is_bare else [setup.root / Path(setting).expanduser()]
    if not found:
        raise UnavailableError(f"{setting} is not on PATH")
    if not (os.path.isabs(os.path.expanduser(setting)) or may_run(found[0], setup)):
        raise UnavailableError(f"{setting} is the project's own code, which needs permission to run (--run)")
    return found[0]
