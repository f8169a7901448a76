"""Says where things are kept, and where a project begins."""

import os
from collections.abc import Iterable
from pathlib import Path

import platformdirs

_NAME = "reflect-lsp"
PROJECT_MARKS = ("pyproject.toml", ".git", ".reflect")


def _home() -> Path | None:
    home = os.environ.get("REFLECT_HOME")
    return Path(os.path.expanduser(home)).absolute() if home else None


def config_file() -> Path:
    return (_home() or platformdirs.user_config_path(_NAME)) / "config.toml"


def cache_folder() -> Path:
    return (_home() or platformdirs.user_cache_path(_NAME)) / "cache"


def state_folder() -> Path:
    """Returns the folder of the memory, the day's spend and the run log, which `cache clear` keeps."""
    return (_home() or platformdirs.user_data_path(_NAME)) / "state"


def absolute(path: str | Path) -> Path:
    """Links among the folders are followed, as git and ty do. A linked file keeps its name."""
    path = Path(path)
    if path.name in ("", "..") or os.path.isdir(path):
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(path.parent), path.name)


def find_root(folder: Path, fallback: Path | None = None) -> Path:
    """Returns the nearest folder with a project's marks, or `fallback` if that holds the folder, or the folder."""
    usable = fallback is not None and fallback != fallback.parent and folder.is_relative_to(fallback)
    return _marked(folder) or (fallback if fallback and usable else folder)


def find_repository(folder: Path) -> Path | None:
    """Returns the top of the git work tree that holds a folder."""
    return next((parent for parent in (folder, *folder.parents) if os.path.exists(parent / ".git")), None)


def linked_out(paths: Iterable[str | Path]) -> list[Path]:
    """Says where paths lead, for those that leave a repository or a project through a linked folder in it."""
    found, current = [], _owner_of(absolute("."))
    # A link may lead anywhere in the project that the user stands in.
    own = current if current and not holds_home(current) else None
    for path in (Path(path).absolute() for path in paths):
        place = absolute(path)
        owners = (_owner_of(absolute(link.parent)) for link in (path, *path.parents) if os.path.islink(link))
        # A home folder may be a repository, but its links are the user's own.
        checkouts = (owner for owner in owners if owner and (owner == current or not holds_home(owner)))
        if not all(map(place.is_relative_to, checkouts)) and not (own and place.is_relative_to(own)):
            found.append(place)
    return found


def _owner_of(folder: Path) -> Path | None:
    """Gives a folder's repository, or its project where it has none or that is the user's home."""
    top = find_repository(folder)
    return top if top and not holds_home(top) else _marked(folder)


def comes_with(root: Path, program: Path) -> bool:
    """Returns True for a program that a project's checkout may have brought, or a link to one."""
    top, real = _owner_of(root) or root, Path(os.path.realpath(program))
    return not holds_home(top) and (program.is_relative_to(top) or real.is_relative_to(top))


def holds_home(folder: Path) -> bool:
    return Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(folder)


def _marked(folder: Path) -> Path | None:
    return next(filter(has_marks, (folder, *folder.parents)), None)


def has_marks(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in PROJECT_MARKS)


def up_to_repository(folder: Path) -> list[Path]:
    """Lists a folder, then its parents as far as they are in its repository."""
    top = find_repository(folder) or folder
    return [parent for parent in (folder, *folder.parents) if parent.is_relative_to(top)]
